"""Per-frame loops that prepare readings: the asset's clock, the run gate, sensor checks and windows."""

from dataclasses import dataclass
from typing import Any

import cython
from cython.cimports.libc.math import NAN, fabs, isnan, sqrt

from agent.times import CALENDAR_END, CALENDAR_START

# A frame's phase. Only a steady frame is judged against the baseline.
STOPPED, STARTING, SHIFTING, STEADY = range(4)
# A sensor's health. A doubted one has repeated itself unusually often, but is not yet called stuck.
SOUND, DOUBTED, STUCK, SILENT, OUT_OF_RANGE = range(5)

_calendar_start = cython.declare(cython.double, CALENDAR_START)
_calendar_end = cython.declare(cython.double, CALENDAR_END)


@cython.cclass
@dataclass
class Clock:
    """An asset's time, taken from its frames."""

    now: cython.double = NAN
    interval: cython.double = NAN  # the usual time between frames
    steps_back: cython.double = 0
    leaps: cython.double = 0
    uptime: cython.double = NAN  # the board's last millis(), in seconds
    uptime_offset: cython.double = 0
    uptime_proven: cython.double = 0  # how long the uptime has kept pace with arrivals

    def advance(
        self, ts: cython.double[::1], arrival: cython.double[::1], elapsed: cython.double[::1]
    ) -> None:
        """Rewrite `ts` as the asset's time. `elapsed` gets the time that each frame stands for."""
        row: cython.Py_ssize_t
        for row in range(ts.shape[0]):
            time: cython.double = ts[row]
            unstamped: cython.double = arrival[row]
            if isnan(unstamped):
                unstamped = 0 if isnan(self.now) else self.now + 60
            # After 11.6 days millis() looks like a date, but it still keeps pace with arrivals.
            counts_on: cython.bint = (
                time / 1000 >= self.uptime and fabs(time / 1000 + self.uptime_offset - unstamped) < 86400
            )
            if _calendar_start <= time <= _calendar_end and not counts_on:
                self.uptime = NAN
            else:
                is_uptime: cython.bint = 0 <= time < 1e11
                time = self._from_uptime(time / 1000, arrival[row], unstamped) if is_uptime else unstamped
            elapsed[row] = self._credit(time - self.now)
            ts[row] = self.now = time

    @cython.cfunc
    def _from_uptime(
        self, uptime: cython.double, arrival: cython.double, unstamped: cython.double
    ) -> cython.double:
        step: cython.double = uptime - self.uptime
        self.uptime = uptime
        lag: cython.double = arrival - uptime - self.uptime_offset
        # A late frame is a backlog only from a counter that is known to count milliseconds.
        if not step >= 0 or lag > (86400 if self.uptime_proven > 10 else 2):
            self.uptime_offset, self.uptime_proven = unstamped - uptime, 0
        else:
            self.uptime_proven += step
            if not isnan(lag):  # Never ahead of arrival; and a board's oscillator may be 1% slow.
                self.uptime_offset += min(lag, 0.01 * step)
        return uptime + self.uptime_offset

    @cython.cfunc
    def _credit(self, gap: cython.double) -> cython.double:
        if not gap > 0:
            self.steps_back += gap < 0
            return 0
        if isnan(self.interval):
            self.interval = min(gap, 3600)
        credited: cython.double = min(gap, max(60, 10 * self.interval))  # an outage is not running time
        self.leaps += gap > max(credited, 3600)
        self.interval += 0.05 * (credited - self.interval)
        return credited


@cython.cclass
@dataclass
class Gate:
    """Whether the machine runs, in which regime, and how long until it has settled."""

    running: cython.double = 1
    regime: cython.double = -1
    starting_for: cython.double = 0
    shifting_for: cython.double = 0

    def advance(
        self,
        readings: cython.double[:, ::1],
        elapsed: cython.double[::1],
        run_column: cython.int,
        above: cython.double,
        start_settle: cython.double,
        regime_column: cython.int,
        edges: cython.double[::1],
        shift_settle: cython.double,
        phases: cython.uchar[::1],
        regimes: cython.uchar[::1],
    ) -> None:
        """Fill `phases` and `regimes`. A column of -1 is unused; a missing reading changes nothing."""
        row: cython.Py_ssize_t
        for row in range(readings.shape[0]):
            self.starting_for -= elapsed[row]
            self.shifting_for -= elapsed[row]
            if run_column >= 0 and not isnan(readings[row, run_column]):
                running: cython.bint = readings[row, run_column] > above
                if running and not self.running:
                    self.starting_for = start_settle
                self.running = running
            if regime_column >= 0 and not isnan(readings[row, regime_column]):
                regime: cython.int = 0
                while regime < edges.shape[0] and readings[row, regime_column] >= edges[regime]:
                    regime += 1
                if regime != self.regime and self.regime >= 0:
                    self.shifting_for = shift_settle
                self.regime = regime
            regimes[row] = cython.cast(cython.uchar, max(self.regime, 0))
            if not self.running:
                phases[row] = STOPPED
            elif self.starting_for > 0:
                phases[row] = STARTING
            else:
                phases[row] = SHIFTING if self.shifting_for > 0 else STEADY


@cython.cclass
class Screen:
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


def roll_window(values: cython.double[::1], length: cython.Py_ssize_t, out: cython.double[:, :]) -> None:
    """Mean, spread and slope per frame of the `length` values from each row on."""
    row: cython.Py_ssize_t
    step: cython.Py_ssize_t
    for row in range(out.shape[0]):
        count: cython.double = 0
        origin: cython.double = 0  # sums about a nearby value keep their digits
        sum_x: cython.double = 0
        sum_xx: cython.double = 0
        sum_t: cython.double = 0
        sum_tt: cython.double = 0
        sum_tx: cython.double = 0
        for step in range(length):
            if isnan(values[row + step]):
                continue
            if count == 0:
                origin = values[row + step]
            x: cython.double = values[row + step] - origin
            count += 1
            sum_x += x
            sum_xx += x * x
            sum_t += step
            sum_tt += step * step
            sum_tx += step * x
        out[row, 0] = origin + sum_x / count if count else NAN
        out[row, 1] = sqrt(fabs(sum_xx - sum_x * sum_x / count) / (count - 1)) if count > 1 else NAN
        out[row, 2] = (
            (count * sum_tx - sum_t * sum_x) / (count * sum_tt - sum_t * sum_t) if count > 1 else NAN
        )


def hold_last(values: cython.double[:, :], health: cython.uchar[:, :], last: cython.double[::1]) -> None:
    """Fill each gap in `values` with the column's last value, until its sensor is at fault."""
    row: cython.Py_ssize_t
    column: cython.Py_ssize_t
    stuck: cython.uchar = STUCK
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            if health[row, column] >= stuck or not isnan(values[row, column]):
                last[column] = values[row, column]
            values[row, column] = last[column]
