"""Wear as a curve: flat until an onset, and then growing as a power of the time since."""

from typing import NamedTuple

import numpy as np

from ihomer_lite.life import curves_kernel
from ihomer_lite.state import Array

POWERS = np.array(curves_kernel.POWERS)
#: Columns of ``Curves``.
STEP, UNWORN, WORN = 0, slice(0, 2), slice(2, None)
LEAST_BINS = 6
#: By this share of one reading's spread, even the long averages of a sound machine wander.
WANDER = 0.1
_LENGTH_RATIO, _MOST_LENGTHS = 1.12, 128
_CLEARLY, _HARDLY = 1, 8  # differences of log likelihood
_QUANTILES = (0.5, 0.1, 0.9)


class Estimate(NamedTuple):
    """The time left, and the interval that should hold it four times in five."""

    left: float
    low: float
    high: float


class Curves(NamedTuple):
    """The best curve for each time since the onset (rows) and each power (columns)."""

    lengths: Array
    rise: Array  # from the offset to now
    variance: Array  # of that
    offset: Array
    fit: Array  # the log likelihood, less the best one's

    @classmethod
    def of(
        cls,
        lags: Array,
        values: Array,
        weights: Array,
        span: tuple[float, float],
        offset_weight: float = 0,
        trust: float = 0,
    ) -> "Curves":
        """For lengths within ``span``.

        The noise is judged by the residuals, and as by ``trust`` more bins that had just the variance which
        their ``weights`` claim.
        """
        count = int(np.log(max(span[1] / span[0], 1)) / np.log(_LENGTH_RATIO)) + 2
        lengths = span[1] / _LENGTH_RATIO ** np.arange(min(count, _MOST_LENGTHS))
        found = np.empty((curves_kernel.FINDINGS, len(lengths), len(POWERS)))
        curves_kernel.fit(lags, values, weights, offset_weight, lengths, found)
        rise, variance, offset, residual = found
        freedom = len(lags) - 2 + trust
        residual += trust + 1e-30
        noise = residual.min() / freedom
        fit = -freedom / 2 * np.log(residual / residual.min())
        return cls(lengths, rise, variance * noise, offset, fit)

    def best(self) -> tuple[int, int]:
        """The row and column of the likeliest curve of wear."""
        row, column = np.unravel_index(self.fit[:, WORN].argmax(), self.fit[:, WORN].shape)
        return int(row), int(column) + WORN.start

    def shape(self, lags: Array, place: tuple[int, int]) -> Array:
        """From 0 at the onset to 1 now."""
        result: Array = np.maximum(1 - lags / self.lengths[place[0]], 0) ** POWERS[place[1]]
        return result

    def shows_wear(self, others: int | slice) -> bool:
        """Whether a rising curve of wear fits clearly better than any of the columns ``others``."""
        best = self.best()
        clear = self.rise[best] > 3 * np.sqrt(self.variance[best])
        return bool(clear and self.fit[best] > self.fit[:, others].max() + _CLEARLY)


def plausible(fit: Array) -> tuple[Array, Array]:
    """The rows and columns of the curves of wear that fit well enough to matter."""
    rows, columns = np.nonzero(fit[:, WORN] > fit[:, WORN].max() - _HARDLY)
    return rows, columns + WORN.start


def quantiles(logs: Array, weights: Array) -> Estimate:
    """Of times with these rising logarithms."""
    below = np.cumsum(weights) - weights / 2
    return Estimate(*np.exp(np.interp(np.multiply(_QUANTILES, weights.sum()), below, logs)).tolist())
