"""Least squares for every curve ``offset + rise * (1 - lag / length) ** power`` of a grid."""

import cython
from cython.cimports.libc.math import fmax, fmin, sqrt

#: A step and a curve that levels off come first. Wear is one of the others.
POWERS = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12)
FINDINGS = 4  # the rise, its variance for unit noise, the offset, and the residual sum of squares


def fit(
    lags: cython.double[::1],
    values: cython.double[::1],
    weights: cython.double[::1],
    offset_weight: cython.double,
    lengths: cython.double[::1],
    out: cython.double[:, :, ::1],
) -> None:
    """``lags`` fall, and ``offset_weight`` holds the offset to 0. ``out`` is (FINDINGS, lengths, POWERS)."""
    row: cython.Py_ssize_t
    place: cython.Py_ssize_t
    power: cython.Py_ssize_t
    total: cython.double = offset_weight
    mean: cython.double = 0
    squares: cython.double = 0
    for row in range(lags.shape[0]):
        total += weights[row]
        mean += weights[row] * values[row]
    mean /= total
    for row in range(lags.shape[0]):
        squares += weights[row] * (values[row] - mean) * (values[row] - mean)
    squares += offset_weight * mean * mean
    shape = cython.declare(cython.double[10])
    sums = cython.declare(cython.double[10])
    spreads = cython.declare(cython.double[10])
    products = cython.declare(cython.double[10])
    for place in range(lengths.shape[0]):
        for power in range(10):
            sums[power] = spreads[power] = products[power] = 0
        for row in range(lags.shape[0] - 1, -1, -1):
            x: cython.double = 1 - lags[row] / lengths[place]
            if x <= 0:
                break
            shape[0], shape[1], shape[2], shape[4] = 1, sqrt(x), x, x * x
            shape[3], shape[5], shape[6] = x * shape[1], x * shape[4], shape[4] * shape[4]
            shape[7], shape[8] = shape[5] * shape[5], shape[6] * shape[6]
            shape[9] = shape[7] * shape[7]
            for power in range(10):
                weighted: cython.double = weights[row] * shape[power]
                sums[power] += weighted
                spreads[power] += weighted * shape[power]
                products[power] += weighted * (values[row] - mean)
        for power in range(10):
            spread: cython.double = spreads[power] - sums[power] * sums[power] / total + 1e-9 * total
            rise: cython.double = products[power] / spread
            out[0, place, power], out[1, place, power] = rise, 1 / spread
            out[2, place, power] = mean - rise * sums[power] / total
            out[3, place, power] = squares - fmin(rise * products[power], squares)


def last_fall(values: cython.double[::1], errors: cython.double[::1], share: cython.double) -> int:
    """The row after the latest fall to under ``share`` of a value, and by a third of the way to 1; or 0."""
    row: cython.Py_ssize_t
    later: cython.Py_ssize_t
    lowest: cython.double = 1
    last: cython.Py_ssize_t = values.shape[0] - 1
    for row in range(last, -1, -1):
        if lowest < fmin(share * values[row], 0.5) and values[row] - errors[row] - lowest > (1 - lowest) / 3:
            return row + 1
        held: cython.double = values[row] + errors[row]
        for later in range(row + 1, min(row + 2, last) + 1):  # One low row among high ones is no fall.
            held = fmax(held, values[later] + errors[later])
        lowest = fmin(lowest, held)
    return 0
