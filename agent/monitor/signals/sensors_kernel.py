"""The per-frame loop that judges each sensor's health."""

from typing import Any

import cython
from cython.cimports.libc.math import NAN, isnan

from agent.monitor.signals.timing_kernel import STOPPED

# A sensor's health. A doubted one has repeated itself unusually often, but is not yet called stuck.
SOUND, DOUBTED, STUCK, SILENT, OUT_OF_RANGE = range(5)


@cython.cclass
class SensorCheck:
    """Finds stuck, silent and out-of-range sensors. `state` is (ROWS, inputs), and starts as zeros."""

    ROWS = 8

    last: cython.double[::1]
    repeats: cython.double[::1]
    usual_repeats: cython.double[::1]
    gap: cython.double[::1]
    usual_gap: cython.double[::1]
    changes: cython.double[::1]
    frames: cython.double[::1]
    age: cython.double[::1]
    low: cython.double[::1]
    high: cython.double[::1]
    stuck_after: cython.double
    silent_after: cython.double
    young_frames: cython.double
    young_seconds: cython.double
    first_burst: cython.Py_ssize_t  # the columns from here on are waveforms' features

    def __init__(
        self,
        state: Any,
        low: Any,
        high: Any,
        stuck_after: float,
        silent_after: float,
        young_frames: float,
        young_seconds: float,
        first_burst: int,
    ) -> None:
        self.last, self.repeats, self.usual_repeats, self.gap, self.usual_gap = state[:5]
        self.changes, self.frames, self.age = state[5:]
        self.low, self.high, self.stuck_after, self.silent_after = low, high, stuck_after, silent_after
        self.young_frames, self.young_seconds, self.first_burst = young_frames, young_seconds, first_burst

    def check(
        self,
        readings: cython.double[:, ::1],
        elapsed: cython.double[::1],
        phases: cython.uchar[::1],
        health: cython.uchar[:, ::1],
    ) -> None:
        """Fill `health`, which starts as SOUND, and blank the readings that cannot be true."""
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        stopped: cython.uchar = STOPPED
        for row in range(readings.shape[0]):
            for channel in range(readings.shape[1]):
                value: cython.double = readings[row, channel]
                if value < self.low[channel] or value > self.high[channel]:
                    readings[row, channel] = NAN
                    health[row, channel] = OUT_OF_RANGE
                elif phases[row] != stopped:
                    self.frames[channel] += 1
                    self.age[channel] += elapsed[row]
                    health[row, channel] = (
                        self._absent(channel) if isnan(value) else self._present(channel, value)
                    )

    @cython.cfunc
    def _young(self, channel: cython.Py_ssize_t) -> cython.bint:
        return self.frames[channel] < self.young_frames or self.age[channel] < self.young_seconds

    @cython.cfunc
    def _absent(self, channel: cython.Py_ssize_t) -> cython.uchar:
        self.gap[channel] += 1
        if channel >= self.first_burst and self.changes[channel] < 2 and self._young(channel):
            return SOUND  # It takes two bursts to know how often they come.
        return SILENT if self.gap[channel] >= max(self.silent_after, 4 * self.usual_gap[channel]) else SOUND

    @cython.cfunc
    def _present(self, channel: cython.Py_ssize_t, value: cython.double) -> cython.uchar:
        # While a sensor is young, any gap or run of equal values that ends is taken as its habit.
        young: cython.bint = self._young(channel)
        if young or self.gap[channel] < self.silent_after:
            self.usual_gap[channel] = max(self.usual_gap[channel], self.gap[channel])
        self.gap[channel] = 0
        limit: cython.double = max(self.stuck_after, 4 * self.usual_repeats[channel])
        if value != self.last[channel]:
            if young or self.repeats[channel] < limit:
                self.usual_repeats[channel] = max(self.usual_repeats[channel], self.repeats[channel])
            self.last[channel], self.repeats[channel] = value, 0
            self.changes[channel] += 1
            return 0
        self.repeats[channel] += 1
        # Set points and status flags hold still by nature, so only a lively channel can be stuck.
        readings_before: cython.double = (
            self.frames[channel] / (1 + self.usual_gap[channel]) - self.repeats[channel]
        )
        if self.changes[channel] < max(50, (0.9 if young else 0.05) * readings_before):
            return SOUND
        if self.repeats[channel] >= limit:
            return STUCK
        return DOUBTED if self.repeats[channel] > 2 * self.usual_repeats[channel] + 1 else SOUND
