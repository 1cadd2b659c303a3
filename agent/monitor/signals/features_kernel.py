"""Per-frame loops that make the fault model's features: rolling windows, and readings held over gaps."""

import cython
from cython.cimports.libc.math import NAN, fabs, isnan, sqrt

from agent.monitor.signals.sensors_kernel import STUCK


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
