"""The synthetic machine behind the stored fixtures. Changing its levels would make them look faulty."""

import random

START, INTERVAL = 1_767_225_600.0, 60.0
LOW, HIGH = 30.0, 70.0  # a load in each of the regime's two bands


class Machine:
    """A seeded stream that goes on from frame number `sent`. Load raises `temp` and `vib`."""

    def __init__(self, seed, sent=0):
        self._noise, self.sent = random.Random(seed).gauss, sent

    def run(self, count, load=HIGH, *, speed=1450.0, temp=0.0, vib=0.0):
        """`temp` and `vib` are added to the healthy readings, whose noise is 1 and 0.1."""
        first, self.sent = self.sent, self.sent + count
        return [
            {
                "ts": START + number * INTERVAL,
                "speed": round(self._noise(speed, 5), 1),
                "load": round(self._noise(load, 2), 2),
                "temp": round(self._noise(45 + 0.3 * load + temp, 1), 2),
                "vib": round(self._noise(0.6 + 0.01 * load + vib, 0.1), 3),
            }
            for number in range(first, self.sent)
        ]
