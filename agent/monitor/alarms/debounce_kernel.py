"""Per-frame loops that give verdicts on faults, limits and sensors, and debounce every alarm's verdicts."""

from typing import Any

import cython
from cython.cimports.libc.math import isnan

from agent.monitor.signals.sensors_kernel import DOUBTED

# One frame's verdict on one alarm. HOLD is the deadband; PAUSE neither completes a delay nor resets it.
# LINGER is CLEAR, but with an off-delay of a running day.
CLEAR, HOLD, RAISE, PAUSE, LINGER = range(5)
_clear = cython.declare(cython.uchar, CLEAR)
_hold = cython.declare(cython.uchar, HOLD)
_raise = cython.declare(cython.uchar, RAISE)
_pause = cython.declare(cython.uchar, PAUSE)
_linger = cython.declare(cython.uchar, LINGER)
_linger_seconds = cython.declare(cython.double, 86400)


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
    values: cython.double[:, :],
    bounds: cython.double[:, ::1],
    verdicts: cython.uchar[:, :],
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


def judge_sensors(health: cython.uchar[:, ::1], verdicts: cython.uchar[:, :]) -> None:
    """`verdicts` starts as CLEAR, and has a column for each of the first columns of `health`."""
    row: cython.Py_ssize_t
    sensor: cython.Py_ssize_t
    doubted: cython.uchar = DOUBTED
    for row in range(verdicts.shape[0]):
        for sensor in range(verdicts.shape[1]):
            if health[row, sensor] >= doubted:
                verdicts[row, sensor] = _pause if health[row, sensor] == doubted else _raise


def debounce(
    verdicts: cython.uchar[:, ::1],
    elapsed: cython.double[::1],
    phases: cython.uchar[::1],
    least_phase: cython.uchar[::1],
    delays: cython.double[:, ::1],
    state: cython.double[:, ::1],
    active: cython.uchar[:, ::1],
) -> list[Any]:
    """Fill `active`, and return (row, alarm) for each change. An alarm pauses below its `least_phase`.

    `delays` are the on and the off `Span`. `state` has a row per alarm: whether it is raised, and the frames
    and the seconds of its streak of verdicts to the contrary.
    """
    row: cython.Py_ssize_t
    alarm: cython.Py_ssize_t
    changes = []
    for row in range(verdicts.shape[0]):
        for alarm in range(verdicts.shape[1]):
            verdict: cython.uchar = verdicts[row, alarm]
            raised: cython.Py_ssize_t = state[alarm, 0] != 0
            if phases[row] < least_phase[alarm]:
                pass
            elif verdict == (_clear if raised else _raise) or (raised and verdict == _linger):
                # Lingering counts as one frame, or the first clear one after it would end the alarm.
                lingers: cython.bint = verdict == _linger
                state[alarm, 1] = 1 if lingers else state[alarm, 1] + 1
                state[alarm, 2] += elapsed[row]
                seconds: cython.double = max(delays[raised, 1], _linger_seconds * lingers)
                if (lingers or state[alarm, 1] >= delays[raised, 0]) and state[alarm, 2] >= seconds:
                    raised = not raised
                    state[alarm, 0], state[alarm, 1], state[alarm, 2] = raised, 0, 0
                    changes.append((row, alarm))
            elif verdict != _pause:
                state[alarm, 1] = state[alarm, 2] = 0
            elif state[alarm, 1]:  # Time passes between a slow channel's readings too.
                state[alarm, 2] += elapsed[row]
            active[row, alarm] = raised != 0
    return changes
