"""Per-frame loops that give verdicts on faults and limits, and debounce every alarm's verdicts."""

from typing import Any

import cython
from cython.cimports.libc.math import isnan

# One frame's verdict on one alarm. HOLD is the deadband; PAUSE leaves the alarm and its delays as they are.
CLEAR, HOLD, RAISE, PAUSE = range(4)
_clear = cython.declare(cython.uchar, CLEAR)
_hold = cython.declare(cython.uchar, HOLD)
_raise = cython.declare(cython.uchar, RAISE)
_pause = cython.declare(cython.uchar, PAUSE)


def judge_faults(
    probabilities: cython.double[:, :],
    decisions: cython.uchar[:, :],
    thresholds: cython.double[::1],
    deadband: cython.double,
    weakest: cython.double[::1],
    verdicts: cython.uchar[:, :],
) -> None:
    """A threshold that is not NaN replaces the model's decision.

    The model's own threshold moves, so the deadband hangs from `weakest`, the least probability that was
    decided as a fault since the last clear frame.
    """
    row: cython.Py_ssize_t
    label: cython.Py_ssize_t
    for row in range(probabilities.shape[0]):
        for label in range(probabilities.shape[1]):
            probability: cython.double = probabilities[row, label]
            if not isnan(thresholds[label]):
                decisions[row, label] = probability >= thresholds[label]
                weakest[label] = thresholds[label]
            if decisions[row, label]:
                weakest[label] = min(weakest[label] or 1, probability)
                verdicts[row, label] = _raise
            elif weakest[label] and probability >= weakest[label] * (1 - deadband):
                verdicts[row, label] = _hold
            else:
                weakest[label] = 0


def judge_limits(
    values: cython.double[:, :], bounds: cython.double[:, ::1], verdicts: cython.uchar[:, :]
) -> None:
    """`bounds` has a row per limit: low, low with its deadband, high with its deadband, high."""
    row: cython.Py_ssize_t
    limit: cython.Py_ssize_t
    for row in range(values.shape[0]):
        for limit in range(values.shape[1]):
            value: cython.double = values[row, limit]
            if isnan(value):
                verdicts[row, limit] = _pause
            elif value < bounds[limit, 0] or value > bounds[limit, 3]:
                verdicts[row, limit] = _raise
            elif value < bounds[limit, 1] or value > bounds[limit, 2]:
                verdicts[row, limit] = _hold


def debounce(
    verdicts: cython.uchar[:, ::1],
    phases: cython.uchar[::1],
    least_phase: cython.uchar[::1],
    on_delay: cython.double,
    off_delay: cython.double,
    raised: cython.double[::1],
    streak: cython.double[::1],
    active: cython.uchar[:, ::1],
) -> list[Any]:
    """Fill `active`, and return (row, alarm) for each change. An alarm pauses below its `least_phase`."""
    row: cython.Py_ssize_t
    alarm: cython.Py_ssize_t
    changes = []
    for row in range(verdicts.shape[0]):
        for alarm in range(verdicts.shape[1]):
            verdict: cython.uchar = verdicts[row, alarm]
            if verdict != _pause and phases[row] >= least_phase[alarm]:
                streak[alarm] = streak[alarm] + 1 if verdict == (_clear if raised[alarm] else _raise) else 0
                if streak[alarm] >= (off_delay if raised[alarm] else on_delay):
                    raised[alarm], streak[alarm] = not raised[alarm], 0
                    changes.append((row, alarm))
            active[row, alarm] = raised[alarm] != 0
    return changes
