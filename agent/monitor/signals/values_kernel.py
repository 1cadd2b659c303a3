"""The per-frame loop that finds values which are no measurement: error values, and those out of range."""

from array import array
from typing import Any

import cython
from cython.cimports.libc.math import NAN, fabs, isnan

from agent.monitor.signals.sensors_kernel import ERROR_VALUE, OUT_OF_RANGE, STUCK, SUSPECT

# No sensor reads this; beyond it, squares and 32-bit history would overflow.
LARGEST_READING = 1e29

_INTEGER_ENDS = (2**15 - 1, -(2**15), 1 - 2**15, 2**16 - 1, 2**31 - 1, -(2**31), 2**32 - 1)
_NINES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99)
_MORE_NINES = (99999, 99999.9, 999999, 9999999, 3.4028235e38)  # and the largest 32-bit float
# Values that nobody sets and few sensors land on. An unplugged DS18B20 gives -127 C, or -196.6 F.
_ERROR_VALUES = (
    -127,
    -196.6,
    *(end / scale for end in _INTEGER_ENDS for scale in (1, 10, 100, 1000)),
    *(-nines for nines in _NINES + _MORE_NINES),
    *_MORE_NINES,
)
# Error values that are everyday readings too. 85 is a DS18B20 that has just been powered.
_SUSPECT_VALUES = (85, *_NINES)

_stuck = cython.declare(cython.uchar, STUCK)
_suspect = cython.declare(cython.uchar, SUSPECT)
_out_of_range = cython.declare(cython.uchar, OUT_OF_RANGE)
_error_value = cython.declare(cython.uchar, ERROR_VALUE)
_memory = cython.declare(cython.double, 256)  # the readings that make up a channel's recent past


@cython.final
@cython.cclass
class ValueCheck:
    """Judges each value against its channel's recent past. `state` is (ROWS, inputs), and starts as zeros.

    `own_errors` has a row of the site's error values for each input, padded with NaN. `doubted` is 0 for an
    input on which the well-known ones are true readings.
    """

    ROWS = 6

    last: cython.double[::1]
    jumped: cython.double[::1]  # whether `last` is a wild value on a channel that hardly ever repeats
    count: cython.double[::1]  # of readings, up to `_memory`
    mean: cython.double[::1]
    deviation: cython.double[::1]  # the mean distance from `mean`
    changing: cython.double[::1]  # the share of readings that differ from the one before
    low: cython.double[::1]
    high: cython.double[::1]
    own_errors: cython.double[:, ::1]
    doubted: cython.uchar[::1]
    errors: cython.double[::1]
    suspects: cython.double[::1]

    def __init__(self, state: Any, low: Any, high: Any, own_errors: Any, doubted: Any) -> None:
        self.last, self.jumped, self.count, self.mean, self.deviation, self.changing = state
        self.low, self.high, self.own_errors, self.doubted = low, high, own_errors, doubted
        self.errors, self.suspects = array("d", _ERROR_VALUES), array("d", _SUSPECT_VALUES)

    def check(self, readings: cython.double[:, ::1], health: cython.uchar[:, ::1]) -> None:
        """Fill `health`, and blank the sure error values. STUCK marks the repeats of a wild value."""
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        for row in range(readings.shape[0]):
            for channel in range(readings.shape[1]):
                if not isnan(readings[row, channel]):
                    health[row, channel] = self._judge(channel, readings[row, channel])
                    if health[row, channel] == _error_value:
                        readings[row, channel] = NAN

    @cython.cfunc
    @cython.exceptval(check=False)
    @cython.inline
    def _judge(self, channel: cython.Py_ssize_t, value: cython.double) -> cython.uchar:
        index: cython.Py_ssize_t
        for index in range(self.own_errors.shape[1]):
            if _same(value, self.own_errors[channel, index]):
                return _error_value
        far: cython.bint = self.doubted[channel] and self._far(channel, value)
        if far and _among(value, self.errors):
            return _error_value
        if value < self.low[channel] or value > self.high[channel]:
            return _out_of_range
        if self.jumped[channel] and value == self.last[channel]:
            return _stuck
        # Set points and switches jump by nature, and are known by how seldom they change.
        lively: cython.bint = self.changing[channel] * self.count[channel] >= 10
        if far and lively and _among(value, self.suspects):
            return _suspect
        self.jumped[channel] = far and lively and value != 0 and self.changing[channel] > 0.8
        if not self.jumped[channel]:
            self._learn(channel, value)
        self.last[channel] = value
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    @cython.inline
    def _far(self, channel: cython.Py_ssize_t, value: cython.double) -> cython.bint:
        """Jumped to, not walked to. The share of the value is for a channel that has stood still."""
        reach: cython.double = max(6 * self.deviation[channel], 0.2 * fabs(value))
        if fabs(value - self.last[channel]) <= reach or fabs(value - self.mean[channel]) <= reach:
            return False
        return value + self.last[channel] != -1 or self.last[channel] < 32767  # or a signed counter wrapped

    @cython.cfunc
    @cython.exceptval(check=False)
    @cython.inline
    def _learn(self, channel: cython.Py_ssize_t, value: cython.double) -> cython.void:
        count: cython.double = min(self.count[channel] + 1, _memory)
        weight: cython.double = 1 / count
        mean: cython.double = self.mean[channel] + weight * (value - self.mean[channel])
        self.deviation[channel] += weight * (fabs(value - mean) - self.deviation[channel])
        self.changing[channel] += weight * ((value != self.last[channel]) - self.changing[channel])
        self.count[channel], self.mean[channel] = count, mean


@cython.cfunc
@cython.exceptval(check=False)
def _same(value: cython.double, code: cython.double) -> cython.bint:
    """To the precision of a 32-bit float."""
    return fabs(value - code) <= 1e-7 * fabs(code)


@cython.cfunc
@cython.exceptval(check=False)
def _among(value: cython.double, codes: cython.double[::1]) -> cython.bint:
    index: cython.Py_ssize_t
    for index in range(codes.shape[0]):  # noqa: SIM110
        if _same(value, codes[index]):
            return True
    return False
