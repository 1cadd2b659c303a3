"""Describes each channel by its departure from what is expected, and by the recent past of that."""

import cython
import numpy as np
from cython.cimports.libc.math import NAN, asinh, exp, isnan, log, sinh, sqrt

from ihomer_lite.state import Array

#: The parts of a description. LEVEL is the average before this row; SIZE and ROUGHNESS are the logarithms
#: of the departure's mean square, and of half the mean square of its steps.
DEPARTURE, LEVEL, SIZE, ROUGHNESS = range(4)
PARTS = 4
#: The rows that the level averages, by default. The other two average twice as many.
SPAN = 4
#: Departures are compressed beyond this many spreads, so that a large one is soon forgotten.
KNEE = cython.declare(cython.double, 3)
LEAST_SIZE = cython.declare(cython.double, 0.05)
LEAST_ROUGHNESS = cython.declare(cython.double, 0.005)
#: A level counts for no more than the departure and this, so that a repaired fault is gone at once.
SLACK = cython.declare(cython.double, 1)
#: A rougher channel than this, in spreads, counts toward a direction.
CALM = cython.declare(cython.double, 1.1)


def in_spreads(compressed: Array) -> Array:
    return KNEE * np.sinh(compressed / KNEE)


def less(described: Array, offsets: Array) -> Array:
    """The rows as they would have been with each channel so many spreads lower. Its size is then unknown."""
    moved, result = offsets != 0, described.copy()
    result[:, :2, moved] = KNEE * np.arcsinh((in_spreads(described[:, :2, moved]) - offsets[moved]) / KNEE)
    result[:, 2:, moved] = np.nan
    return result


def describe(
    departures: cython.double[:, ::1],
    counted: cython.uchar[::1],
    spans: cython.double[::1],
    state: cython.double[:, ::1],
    out: cython.double[:, :, ::1],
) -> None:
    """Fill `out` (n, PARTS, channels). A row that is not `counted` repeats the one before.

    `state` has each channel's last departure, its level, and the two mean squares, or NaN.
    """
    row: cython.Py_ssize_t
    channel: cython.Py_ssize_t
    for row in range(departures.shape[0]):
        for channel in range(departures.shape[1]):
            value: cython.double = departures[row, channel]
            if not counted[row]:
                out[row, 0, channel], out[row, 1, channel] = state[0, channel], state[1, channel]
                out[row, 2, channel], out[row, 3, channel] = log(state[2, channel]), log(state[3, channel])
                continue
            if isnan(value):
                out[row, :, channel] = NAN
                state[:, channel] = NAN
                continue
            value = KNEE * asinh(min(max(value, -1e6), 1e6) / KNEE)
            if isnan(state[0, channel]):
                state[0, channel] = state[1, channel] = value
                state[2, channel], state[3, channel] = max(value * value, 1), 1
                if value * value < 1e-8:  # On a constant, these would fade like a clock.
                    state[2, channel], state[3, channel] = LEAST_SIZE, LEAST_ROUGHNESS
            step: cython.double = value - state[0, channel]
            share: cython.double = 1 / spans[channel]
            out[row, 0, channel], out[row, 1, channel] = value, state[1, channel]
            state[0, channel] = value
            state[1, channel] += share * (value - state[1, channel])
            state[2, channel] += share / 2 * (value * value + LEAST_SIZE - state[2, channel])
            state[3, channel] += share / 2 * (step * step / 2 + LEAST_ROUGHNESS - state[3, channel])
            out[row, 2, channel], out[row, 3, channel] = log(state[2, channel]), log(state[3, channel])


def symptoms(described: cython.double[:, :, ::1], out: cython.double[:, ::1]) -> None:
    """Fill `out` (n, 2 * channels) with each channel's level and its excess of roughness, both in spreads."""
    row: cython.Py_ssize_t
    channel: cython.Py_ssize_t
    for row in range(described.shape[0]):
        for channel in range(described.shape[2]):
            excess: cython.double = sqrt(exp(described[row, 3, channel])) - CALM
            level: cython.double = described[row, 1, channel]
            now: cython.double = described[row, 0, channel]
            level = min(max(level, min(now - SLACK, 0)), max(now + SLACK, 0))
            out[row, 2 * channel] = NAN if isnan(now) else KNEE * sinh(level / KNEE)
            out[row, 2 * channel + 1] = 0 if excess < 0 else 3 * excess
