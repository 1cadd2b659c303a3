"""Per-frame loops for the conditions that a machine works in, and for what its channels should then read."""

from typing import Any

import cython
from cython.cimports.libc.math import expm1, isnan, sqrt

from agent.monitor.signals.gate_kernel import STOPPED
from agent.monitor.signals.sensors_kernel import STUCK

DAY = 86400.0
# The baseline's averages move a step at a time, so that they mean the same at any frame rate.
STEP_SECONDS, STEPS_PER_DAY = 180.0, 480
STEPS_PER_REVIEW = 48
# Heat follows load with some blend of these time constants.
LAG_SECONDS = (900.0, 3600.0, 18000.0)
# The entries of `Conditions.clock`.
CLOCK = 6
AGE, LAST_TS, UNSTAMPED, FRAME_SECONDS, USUAL_SECONDS, UNREVIEWED = range(CLOCK)


@cython.cclass
class Conditions:
    """Follows each channel, and whether the machine runs, with heat's lag. Counts steps and the asset's age.

    `state` is (ROWS, inputs + 1), and starts as NaN: the last two readings, then the lags. The last column
    is 1 while the machine runs. `clock` starts as zeros.
    """

    ROWS = 2 + len(LAG_SECONDS)

    state: cython.double[:, ::1]
    clock: cython.double[::1]
    lag_seconds: cython.double[3]
    short_step_seconds: cython.double
    short_step_frames: cython.double

    def __init__(self, state: Any, clock: Any, baseline_seconds: float, baseline_frames: float) -> None:
        """A first baseline of less than a day has as many steps as a day has, so its steps are shorter."""
        self.state, self.clock, self.lag_seconds = state, clock, LAG_SECONDS
        self.short_step_seconds = baseline_seconds / STEPS_PER_DAY
        self.short_step_frames = max(baseline_frames / STEPS_PER_DAY, 1)

    def advance(
        self,
        frames: Any,
        steps: cython.double[::1],
        ages: cython.double[::1],
        out: cython.double[:, :, ::1],
    ) -> tuple[int, bool]:
        """Fill `steps`, `ages` and `out` (n, 1 + lags, inputs + 1) until a review is due.

        Returns how many frames were taken, and whether it is due.
        """
        ts: cython.double[::1] = frames.steady_time
        elapsed: cython.double[::1] = frames.elapsed
        gaps: cython.double[::1] = frames.gaps
        phases: cython.uchar[::1] = frames.phases
        readings: cython.double[:, ::1] = frames.readings
        health: cython.uchar[:, ::1] = frames.health
        row: cython.Py_ssize_t
        clock: cython.double[::1] = self.clock
        age: cython.Py_ssize_t = AGE
        last_ts: cython.Py_ssize_t = LAST_TS
        usual: cython.Py_ssize_t = USUAL_SECONDS
        unreviewed: cython.Py_ssize_t = UNREVIEWED
        day: cython.double = DAY
        step_seconds: cython.double = STEP_SECONDS
        review: cython.double = STEPS_PER_REVIEW
        stopped: cython.uchar = STOPPED
        stuck: cython.uchar = STUCK
        for row in range(ts.shape[0]):
            seconds: cython.double = self._seconds(elapsed[row], UNSTAMPED, FRAME_SECONDS)
            passed: cython.double = max(ts[row] - clock[last_ts], seconds) if clock[last_ts] else 0
            clock[usual] += (0.05 if clock[usual] else 1) * (seconds - clock[usual])
            # The frame after a gap runs ahead of steady time, which waits for a second frame to bear it out.
            # If none does, the age that it gave is taken back.
            clock[age] = max(clock[age] - min(max(clock[last_ts] - ts[row], 0), day), 0)
            if clock[last_ts] and gaps[row] > passed:
                passed, clock[last_ts] = gaps[row], clock[last_ts] + gaps[row]
            else:
                clock[last_ts] = ts[row]
            clock[age] += min(passed, day)
            short: cython.double = 1 / self.short_step_frames
            if self.short_step_seconds:
                short = min(short, seconds / self.short_step_seconds)
            steps[row], ages[row] = max(seconds / step_seconds, short), clock[age]
            idle: cython.double = max(gaps[row] - 3 * clock[usual], 0)
            self._follow(readings, health, row, stuck, phases[row] != stopped, seconds, idle, ages[row], out)
            clock[unreviewed] += min(steps[row], 1)
            if clock[unreviewed] >= review:
                clock[unreviewed] = 0
                return row + 1, True
        return ts.shape[0], False

    @cython.cfunc
    def _seconds(
        self, elapsed: cython.double, unstamped: cython.Py_ssize_t, each: cython.Py_ssize_t
    ) -> cython.double:
        """Frames that share a time, as from a coarse or stopped clock, go on at the last known pace."""
        if elapsed > 0:
            self.clock[each], self.clock[unstamped] = elapsed / (1 + self.clock[unstamped]), 0
        elif self.clock[each]:
            self.clock[unstamped] += 1
        return self.clock[each]

    @cython.cfunc
    def _follow(
        self,
        readings: cython.double[:, ::1],
        health: cython.uchar[:, ::1],
        row: cython.Py_ssize_t,
        stuck: cython.uchar,
        running: cython.bint,
        seconds: cython.double,
        idle: cython.double,
        age: cython.double,
        out: cython.double[:, :, ::1],
    ) -> cython.void:
        channel: cython.Py_ssize_t
        lag: cython.Py_ssize_t
        size: cython.Py_ssize_t = readings.shape[1]
        weights = cython.declare(cython.double[3])
        for lag in range(3):
            weights[lag] = -expm1(-seconds / self.lag_seconds[lag])
            warmth: cython.double = 1 if isnan(self.state[2 + lag, size]) else self.state[2 + lag, size]
            warmth += warmth * expm1(-idle / self.lag_seconds[lag])  # no frames may mean that it stood still
            self.state[2 + lag, size] = out[row, 1 + lag, size] = warmth + weights[lag] * (running - warmth)
            # At first a lag is the mean so far. Else one noisy reading, fading, would pass for a trend.
            weights[lag] = max(weights[lag], seconds / (age + seconds) if age else 0)
        out[row, 0, size] = running
        for channel in range(size):
            value: cython.double = readings[row, channel]
            last: cython.double = self.state[0, channel]
            if running and not isnan(value) and health[row, channel] < stuck:
                before: cython.double = self.state[1, channel]
                self.state[0, channel], self.state[1, channel] = value, last
                # The median of three readings, since a lag would remember one spike for days.
                value = before if isnan(before) else max(min(value, last), min(max(value, last), before))
            else:
                if health[row, channel] >= stuck:  # Its last readings may have been wrong already.
                    self.state[0, channel] = self.state[1, channel] = self.state[4, channel]
                value = self.state[1, channel]
            out[row, 0, channel] = self.state[0, channel]
            for lag in range(3):
                lagged: cython.double = self.state[2 + lag, channel]
                lagged = value if isnan(lagged) else lagged + running * weights[lag] * (value - lagged)
                self.state[2 + lag, channel] = out[row, 1 + lag, channel] = lagged


def make_terms(
    conditions: cython.double[:, ::1], recipe: cython.double[:, ::1], out: cython.double[:, ::1]
) -> None:
    """`recipe` has a column for each term: its place in `conditions`, its origin, scale, floor and mean."""
    row: cython.Py_ssize_t
    term: cython.Py_ssize_t
    for row in range(conditions.shape[0]):
        for term in range(recipe.shape[1]):
            value: cython.double = conditions[row, cython.cast(cython.Py_ssize_t, recipe[0, term])]
            z: cython.double = (value - recipe[1, term]) / recipe[2, term]
            out[row, term] = 0 if isnan(z) else min(max(z, recipe[3, term]), 1e6) - recipe[4, term]


def multiply(rows: cython.double[:, ::1], matrix: cython.double[:, ::1], out: cython.double[:, ::1]) -> None:
    """out += rows @ matrix. Unlike BLAS, it rounds alike however the rows are batched."""
    row: cython.Py_ssize_t
    inner: cython.Py_ssize_t
    column: cython.Py_ssize_t
    for row in range(rows.shape[0]):
        result: cython.p_double = cython.address(out[row, 0])
        for inner in range(matrix.shape[0]):
            weight: cython.double = rows[row, inner]
            weights: cython.p_double = cython.address(matrix[inner, 0])
            for column in range(matrix.shape[1]):
                result[column] += weight * weights[column]


def measure_novelty(
    terms: cython.double[:, ::1], root: cython.double[:, ::1], out: cython.double[::1]
) -> None:
    """The length of terms @ root, and at least 1. `root` is lower triangular."""
    row: cython.Py_ssize_t
    inner: cython.Py_ssize_t
    column: cython.Py_ssize_t
    sums = cython.declare(cython.double[512])
    assert root.shape[0] <= 512
    for row in range(terms.shape[0]):
        for inner in range(root.shape[0]):
            weight: cython.double = terms[row, inner]
            weights: cython.p_double = cython.address(root[inner, 0])
            sums[inner] = 0
            for column in range(inner + 1):
                sums[column] += weight * weights[column]
        total: cython.double = 0
        for column in range(root.shape[0]):
            total += sums[column] * sums[column]
        out[row] = sqrt(max(total, 1))
