"""Per-frame loops that test readings against a frozen baseline, and find lasting shifts."""

from typing import Any

import cython
from cython.cimports.libc.math import fabs, isnan, sqrt

from agent.monitor.alarms.debounce_kernel import CLEAR, HOLD, RAISE
from agent.monitor.signals.sensors_kernel import DOUBTED
from agent.monitor.signals.timing_kernel import STEADY

_clear = cython.declare(cython.uchar, CLEAR)
_hold = cython.declare(cython.uchar, HOLD)
_raise = cython.declare(cython.uchar, RAISE)

# Weights of the newest frame in the moving averages.
FAST, SPREAD, SLOW = 0.1, 0.05, 0.01
_fast = cython.declare(cython.double, FAST)
_spread = cython.declare(cython.double, SPREAD)
_slow = cython.declare(cython.double, SLOW)


@cython.cclass
class Detector:
    """Scores frames against a fitted `fit.Fit`; each test's score is 1 at its limit.

    A "signal" is a standardised channel, or (the second half) what the others leave unexplained of it.
    `state` is (ROWS, 2 x channels) and starts as zeros.
    """

    ROWS = 10

    mean: cython.double[::1]
    scale: cython.double[::1]
    lag: cython.double[::1]
    surprise_scale: cython.double[::1]
    surprise_cap: cython.double[::1]
    spread_limit: cython.double[::1]
    precision: cython.double[:, ::1]
    relations: cython.double[:, ::1]
    jump_limit: cython.double[::1]
    level_limit: cython.double[::1]
    level_slack: cython.double[::1]

    signal: cython.double[::1]
    recent: cython.double[::1]
    level: cython.double[::1]
    surprise: cython.double[::1]
    spread: cython.double[::1]
    followed: cython.double[::1]  # 1 where `signal` is a reading, -1 where it is missing, 0 after a pause
    pull: cython.double[::1]
    flicker: cython.double[::1]
    jump: cython.double[::1]  # the last reading's score
    lasting_jump: cython.double[::1]  # the lesser of the last two

    size: cython.Py_ssize_t
    elevated: cython.bint  # whether some level is plainly off, if not yet at its limit

    def __init__(self, fit: Any, state: Any) -> None:
        self.mean, self.scale, self.lag, self.surprise_scale, self.surprise_cap, self.spread_limit = (
            fit.channels
        )
        self.jump_limit, self.level_limit, self.level_slack = fit.signals
        self.precision, self.relations = fit.precision, fit.relations
        self.signal, self.recent, self.level, self.surprise, self.spread, self.followed = state[:6]
        self.pull, self.flicker, self.jump, self.lasting_jump = state[6:]
        self.size = self.mean.shape[0]

    def score(
        self,
        readings: cython.double[:, ::1],
        health: cython.uchar[:, ::1],
        phases: cython.uchar[::1],
        sensitivity: cython.double,
        deadband: cython.double,
        verdicts: cython.uchar[:],
        blame: cython.double[:, ::1],
        levels: cython.double[:, ::1],
    ) -> None:
        """Raise `verdicts` (n) where due. `blame` gets each channel's worst score, `levels` its slow one."""
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        steady: cython.uchar = STEADY
        doubted: cython.uchar = DOUBTED
        for row in range(readings.shape[0]):
            if phases[row] != steady:
                self.followed[:] = 0
                continue
            for channel in range(self.size):
                self._read(channel, readings[row, channel], health[row, channel], doubted)
            self._fill_missing(self.signal, self.relations)
            self._fill_missing(self.surprise, self.precision)
            worst: cython.double = self._joint_score(blame, row)
            self._level_score(blame, levels, row)
            for channel in range(self.size):
                worst = max(worst, blame[row, channel])
            verdicts[row] = max(verdicts[row], self._verdict(worst * sensitivity, deadband))

    @cython.cfunc
    def _read(
        self, channel: cython.Py_ssize_t, value: cython.double, health: cython.uchar, doubted: cython.uchar
    ) -> cython.void:
        z: cython.double = min(max((value - self.mean[channel]) / self.scale[channel], -1e6), 1e6)
        if health > doubted:
            self._forget(channel)
            self._forget(channel + self.size)
        if isnan(value) or health > doubted or (health == doubted and fabs(z) < self.jump_limit[channel]):
            self.followed[channel] = -1  # missing
            if health >= doubted:
                self.jump[channel] = self.lasting_jump[channel] = 0
            return
        if self.followed[channel] > 0:
            cap: cython.double = self.surprise_cap[channel]
            surprise: cython.double = (z - self.lag[channel] * self.signal[channel]) / self.surprise_scale[
                channel
            ]
            self.surprise[channel] += _fast * (min(max(surprise, -cap), cap) - self.surprise[channel])
            self.spread[channel] += _spread * (min(surprise * surprise, 36) - self.spread[channel])
        self.signal[channel], self.followed[channel] = z, 1

    @cython.cfunc
    def _forget(self, signal: cython.Py_ssize_t) -> cython.void:
        self.recent[signal] = self.level[signal] = self.spread[signal] = 0

    @cython.cfunc
    def _fill_missing(self, values: cython.double[::1], precision: cython.double[:, ::1]) -> cython.void:
        """Give a missing channel the value that the others expect, so that it breaks no correlation."""
        channel: cython.Py_ssize_t
        other: cython.Py_ssize_t
        for channel in range(self.size):
            if self.followed[channel] < 0:
                total: cython.double = 0
                for other in range(self.size):
                    total += precision[other, channel] * values[other]
                values[channel] -= total / precision[channel, channel]

    @cython.cfunc
    def _joint_score(self, blame: cython.double[:, ::1], row: cython.Py_ssize_t) -> cython.double:
        """The Mahalanobis distance of the smoothed surprises. Blame is a share of it, or the spread."""
        channel: cython.Py_ssize_t
        _multiply(self.surprise, self.precision, self.pull, 0)
        squared: cython.double = 0
        for channel in range(self.size):
            squared += self.surprise[channel] * self.pull[channel]
        distance: cython.double = sqrt(max(squared, 0))
        for channel in range(self.size):
            share: cython.double = min(sqrt(max(self.surprise[channel] * self.pull[channel], 0)), distance)
            blame[row, channel] = max(share, self.spread[channel] / self.spread_limit[channel])
            if distance > 3:  # Capped, so that the alarm ends soon after its cause however large that was.
                self.surprise[channel] *= 3 / distance
        return distance

    @cython.cfunc
    def _level_score(
        self, blame: cython.double[:, ::1], levels: cython.double[:, ::1], row: cython.Py_ssize_t
    ) -> cython.void:
        """Each signal's jump, and its slow level, which shows the ramps that surprises hide."""
        channel: cython.Py_ssize_t
        _multiply(self.signal, self.relations, self.signal, self.size)
        self.elevated = False
        for channel in range(self.size):
            related: cython.Py_ssize_t = channel + self.size
            if self.followed[channel] > 0:
                jump: cython.double = max(self._track(channel), self._track(related))
                self.lasting_jump[channel], self.jump[channel] = min(jump, self.jump[channel]), jump
            else:  # A slow channel's alarm must outlast the frames between its readings.
                jump = self.lasting_jump[channel]
            levels[row, channel] = self.level[channel] / self.level_limit[channel]
            slow: cython.double = max(
                fabs(levels[row, channel]), fabs(self.level[related]) / self.level_limit[related]
            )
            blame[row, channel] = max(blame[row, channel], jump, slow)

    @cython.cfunc
    def _track(self, signal: cython.Py_ssize_t) -> cython.double:
        cap: cython.double = 3 * self.level_limit[signal]
        value: cython.double = min(max(self.signal[signal], -cap), cap)
        self.recent[signal] += _fast * (value - self.recent[signal])
        level: cython.double = self.level[signal] + _slow * (value - self.level[signal])
        # The slow level comes back as fast as the recent one does.
        low: cython.double = min(self.recent[signal] - self.level_slack[signal], 0)
        self.level[signal] = min(max(level, low), max(self.recent[signal] + self.level_slack[signal], 0))
        level = fabs(self.level[signal])
        self.elevated |= level > min(0.7 * self.level_slack[signal], 0.45 * self.level_limit[signal])
        return fabs(self.signal[signal]) / self.jump_limit[signal]

    @cython.cfunc
    def _verdict(self, score: cython.double, deadband: cython.double) -> cython.uchar:
        # Slow wear hovers at the limit for a long time. An alarm that comes back while the level has stayed
        # high is then held, rather than raised dozens of times. flicker: frames since it rose; 1 once held.
        if not self.elevated:
            self.flicker[0] = self.flicker[1] = 0
        elif score > 1:
            self.flicker[1] = self.flicker[1] or self.flicker[0] > 20
            self.flicker[0] = 1
        elif self.flicker[0]:
            self.flicker[0] += 1
        if score > 1:
            return _raise
        return _hold if score > 1 - deadband or self.flicker[1] else _clear


@cython.cfunc
@cython.exceptval(check=False)
def _multiply(
    vector: cython.double[::1],
    matrix: cython.double[:, ::1],
    out: cython.double[::1],
    start: cython.Py_ssize_t,
) -> cython.void:
    """out[start:] = vector @ matrix, a row at a time so that the inner loop vectorises."""
    row: cython.Py_ssize_t
    column: cython.Py_ssize_t
    size: cython.Py_ssize_t = matrix.shape[0]
    result: cython.p_double = cython.address(out[start])
    for column in range(size):
        result[column] = 0
    for row in range(size):
        weight: cython.double = vector[row]
        weights: cython.p_double = cython.address(matrix[row, 0])
        for column in range(size):
            result[column] += weight * weights[column]


def find_shifts(
    levels: cython.double[:, ::1],
    elapsed: cython.double[::1],
    phases: cython.uchar[::1],
    min_frames: cython.double,
    min_seconds: cython.double,
    frames: cython.double[::1],
    seconds: cython.double[::1],
    reported: cython.double[::1],
) -> list[Any]:
    """The rows at which a level has lain beyond its limit for long enough, once until it is back."""
    row: cython.Py_ssize_t
    channel: cython.Py_ssize_t
    steady: cython.uchar = STEADY
    shifts = []
    for row in range(levels.shape[0]):
        if phases[row] != steady:
            continue
        for channel in range(levels.shape[1]):
            size: cython.double = fabs(levels[row, channel])
            if size < 0.3:
                frames[channel] = seconds[channel] = reported[channel] = 0
            elif size > 0.8 and not reported[channel]:
                frames[channel] += 1
                seconds[channel] += elapsed[row]
                if frames[channel] >= min_frames and seconds[channel] >= min_seconds:
                    reported[channel] = 1
                    shifts.append(row)
    return shifts
