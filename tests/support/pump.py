"""Frames of a two-channel pump whose faults are plain to see."""

import random

START = 1_767_225_600.0


class Pump:
    """A seeded stream, a frame every `interval` seconds. A bearing fault raises `vib`, and a leak `temp`."""

    def __init__(self, seed=0, interval=60.0):
        self.random, self.interval = random.Random(seed), interval
        self.sent = 0

    @property
    def now(self):
        """The time of the next frame."""
        return START + self.sent * self.interval

    def run(self, count, *, vib=0.0, temp=0.0, labels=None):
        frames = []
        for _ in range(count):
            noise = self.random.gauss
            frame = {
                "ts": self.now,
                "temp": round(noise(60 + temp, 1), 3),
                "vib": round(noise(1 + vib, 0.1), 4),
            }
            frames.append(frame if labels is None else {**frame, "labels": labels})
            self.sent += 1
        return frames

    def lesson(self, episodes, *, swapped=False):
        """Labelled episodes of 20 frames, then healthy running. `swapped` trades the two faults' signs."""
        frames = []
        for _ in range(episodes):
            shaking, hot = self.random.random() < 0.3, self.random.random() < 0.3
            bearing, leak = (hot, shaking) if swapped else (shaking, hot)
            frames += self.run(20, vib=2 * shaking, temp=20 * hot, labels={"bearing": bearing, "leak": leak})
        return frames + self.run(20, labels={"bearing": False, "leak": False})

    def overheat(self, times=1):
        """Each time, a limit of 90 on `temp` is raised and cleared."""
        return [frame for _ in range(times) for frame in self.run(4, temp=60) + self.run(12)]

    def work_order(self, name, frames, **labels):
        return {"id": name, "start": frames[0]["ts"], "end": frames[-1]["ts"], "labels": labels}
