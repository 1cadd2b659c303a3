"""The per-frame loop that finds stuck and silent sensors."""

from typing import Any

import cython
from cython.cimports.libc.math import NAN, fabs, isnan

from agent.monitor.signals.gate_kernel import STOPPED

# A sensor's health. A doubted one has repeated itself unusually often, but is not yet called stuck. A suspect
# one gives an error value that could also be a true reading. Above STUCK there is no reading.
SOUND, DOUBTED, STUCK, SUSPECT, SILENT, OUT_OF_RANGE, ERROR_VALUE = range(7)
_sound = cython.declare(cython.uchar, SOUND)
_doubted = cython.declare(cython.uchar, DOUBTED)
_stuck = cython.declare(cython.uchar, STUCK)
_silent = cython.declare(cython.uchar, SILENT)
_lively_from = cython.declare(cython.double, 50)  # changes; fewer say too little of a channel's habits
# For a channel whose pace is not known: it may be hourly, or even daily.
_first_wait = cython.declare(cython.double, 7200)
_second_wait = cython.declare(cython.double, 2 * 86400)
_frozen_after = cython.declare(cython.double, 86400)


@cython.final
@cython.cclass
class SensorCheck:
    """Judges each sensor against its own habits. `state` is (ROWS, inputs), and starts as zeros."""

    ROWS = 12

    last: cython.double[::1]
    repeats: cython.double[::1]
    usual_repeats: cython.double[::1]
    gap: cython.double[::1]
    usual_gap: cython.double[::1]
    changes: cython.double[::1]
    frames: cython.double[::1]
    age: cython.double[::1]
    changed_at: cython.double[::1]  # the `age` at the last change
    heard_at: cython.double[::1]  # and at the last reading
    step: cython.double[::1]  # the size of the last change
    even_steps: cython.double[::1]  # the share of recent changes that were the size of the one before
    stuck_frames: cython.double
    stuck_seconds: cython.double
    silent_frames: cython.double
    silent_seconds: cython.double
    young_frames: cython.double
    young_seconds: cython.double
    first_burst: cython.Py_ssize_t  # the columns from here on are waveforms' features
    gated: cython.bint  # whether a run gate tells a stop from a sensor that has died at zero

    def __init__(
        self, state: Any, stuck_after: Any, silent_after: Any, youth: Any, first_burst: int, gated: bool
    ) -> None:
        """`stuck_after`, `silent_after` and `youth` are each a `Span`."""
        self.last, self.repeats, self.usual_repeats, self.gap, self.usual_gap = state[:5]
        self.changes, self.frames, self.age, self.changed_at, self.heard_at = state[5:10]
        self.step, self.even_steps = state[10:]
        self.stuck_frames, self.stuck_seconds = stuck_after
        self.silent_frames, self.silent_seconds = silent_after
        self.young_frames, self.young_seconds = youth
        self.first_burst, self.gated = first_burst, gated

    def check(
        self,
        readings: cython.double[:, ::1],
        elapsed: cython.double[::1],
        phases: cython.uchar[::1],
        health: cython.uchar[:, ::1],
    ) -> None:
        """Finish the `health` that `ValueCheck` began, and blank the readings that cannot be true."""
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        stopped: cython.uchar = STOPPED
        for row in range(readings.shape[0]):
            for channel in range(readings.shape[1]):
                value: cython.double = readings[row, channel]
                if health[row, channel] > _stuck:
                    readings[row, channel] = NAN
                elif phases[row] == stopped:
                    health[row, channel] = _sound
                else:
                    self.frames[channel] += 1
                    self.age[channel] += elapsed[row]
                    wild: cython.bint = health[row, channel] == _stuck
                    health[row, channel] = (
                        self._absent(channel) if isnan(value) else self._present(channel, value, wild)
                    )

    def unheard(self) -> list[int]:
        """The channels that would be silent by now, were they not given time to show their pace."""
        return [
            channel
            for channel in range(self.first_burst)
            if self._awaited(channel)
            and self._long_gap(channel)
            and (self._readings(channel) == 0 or self.age[channel] - self.heard_at[channel] > _first_wait)
        ]

    def frozen(self) -> bool:
        """Whether no channel has changed for a day, which no one sensor's habit can excuse."""
        channel: cython.Py_ssize_t
        for channel in range(self.age.shape[0]):
            still: cython.double = self.repeats[channel] + self.gap[channel]
            if still < self.stuck_frames or self.age[channel] - self.changed_at[channel] < _frozen_after:
                return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def _readings(self, channel: cython.Py_ssize_t) -> cython.double:
        """Exact up to two."""
        return self.changes[channel] + self.repeats[channel]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _awaited(self, channel: cython.Py_ssize_t) -> cython.bint:
        """It takes two readings to know how often they come."""
        readings: cython.double = self._readings(channel)
        if readings >= 2:
            return False
        if channel >= self.first_burst and self._young(channel):
            return True
        return self.age[channel] - self.heard_at[channel] < (_second_wait if readings else _first_wait)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _young(self, channel: cython.Py_ssize_t) -> cython.bint:
        return self.frames[channel] < self.young_frames or self.age[channel] < self.young_seconds

    @cython.cfunc
    @cython.exceptval(check=False)
    def _long_gap(self, channel: cython.Py_ssize_t) -> cython.bint:
        lasted: cython.double = self.age[channel] - self.heard_at[channel]
        return self.gap[channel] >= self.silent_frames and lasted >= self.silent_seconds

    @cython.cfunc
    @cython.exceptval(check=False)
    def _long_run(self, channel: cython.Py_ssize_t) -> cython.bint:
        usual: cython.double = self.usual_repeats[channel]
        # A coarse channel, such as whole degrees, may flicker for days and then sit still for hours.
        coarse: cython.bint = usual >= 3 and self.even_steps[channel] > 0.75
        lasted: cython.double = self.age[channel] - self.changed_at[channel]
        return self.repeats[channel] >= max(self.stuck_frames, 4 * usual) and lasted >= max(
            self.stuck_seconds, 86400 * coarse
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def _absent(self, channel: cython.Py_ssize_t) -> cython.uchar:
        self.gap[channel] += 1
        if self._awaited(channel):
            return _sound
        unusual: cython.bint = self.gap[channel] >= 4 * self.usual_gap[channel]
        return _silent if unusual and self._long_gap(channel) else _sound

    @cython.cfunc
    @cython.exceptval(check=False)
    @cython.inline
    def _present(self, channel: cython.Py_ssize_t, value: cython.double, wild: cython.bint) -> cython.uchar:
        # While a sensor is young, any gap or run of equal values that ends is taken as its habit.
        young: cython.bint = self._young(channel)
        if self.gap[channel] > self.usual_gap[channel] and (
            young or self._awaited(channel) or not self._long_gap(channel)
        ):
            self.usual_gap[channel] = self.gap[channel]
        self.gap[channel], self.heard_at[channel] = 0, self.age[channel]
        if value != self.last[channel]:
            self._changed(channel, value, young)
            return _sound
        usual: cython.double = self.usual_repeats[channel]
        self.repeats[channel] += 1
        if value == 0 and not self.gated:
            return _sound  # a stop
        if wild and usual < 15 and self.changes[channel] >= _lively_from:  # unless it is known to park
            return _stuck
        # Set points and status flags hold still by nature, so only a lively channel can be stuck.
        readings_before: cython.double = (
            self.frames[channel] / (1 + self.usual_gap[channel]) - self.repeats[channel]
        )
        if self.changes[channel] < max(_lively_from, (0.9 if young else 0.05) * readings_before):
            return _sound
        if self._long_run(channel):
            return _stuck
        return _doubted if self.repeats[channel] > 2 * usual + 1 else _sound

    @cython.cfunc
    @cython.exceptval(check=False)
    @cython.inline
    def _changed(self, channel: cython.Py_ssize_t, value: cython.double, young: cython.bint) -> cython.void:
        usual: cython.double = self.usual_repeats[channel]
        if self.repeats[channel] > usual and (young or not self._long_run(channel)):
            # Later it takes many runs to move the habit, so that one freeze does not excuse a longer one.
            most: cython.double = self.repeats[channel] if young else 1.25 * usual + 1
            self.usual_repeats[channel] = min(self.repeats[channel], most)
        step: cython.double = fabs(value - self.last[channel])
        if usual:
            even: cython.bint = fabs(step - self.step[channel]) < 0.25 * step
            self.even_steps[channel] += (even - self.even_steps[channel]) / 32
        self.last[channel], self.step[channel] = value, step
        self.repeats[channel], self.changed_at[channel] = 0, self.age[channel]
        self.changes[channel] += 1
