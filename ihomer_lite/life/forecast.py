"""The time left, from how one kind of failure has come about before. docs/time-left.md has the method."""

import numpy as np

from ihomer_lite.life.curves import LEAST_BINS, POWERS, STEP, Curves, Estimate, plausible, quantiles
from ihomer_lite.life.progress import Progress
from ihomer_lite.life.run_ups import FIGURES, LENGTH, LIFE, POWER
from ihomer_lite.state import Array

# A failure's traits, as logarithms: its curve's length over its power, that power, the machine's life, and
# the wear at which it failed. Until several are compared, they are taken to differ by this much.
_PACE, _POWER, _LIFE, _WEAR = range(4)
_DOUBT = np.array([0.7, 0.5, 0.7, 0.6])
_REAL = 0.8  # of the traits' variance. The rest is the fits' own error, which the present fit counts too.
_MANY = 5  # run-ups, before age counts, or how their channels differ
_REGULAR = 0.4  # the most that the logarithms of lives may scatter, if age is to count
_SIDES = 2
_ALIKE = 0.8  # the least cosine between the patterns of the wear now and of a past failure
_LEFT = np.arange(np.log(0.004), np.log(60), 0.16)  # the times that are weighed, in paces


class Forecast:
    """What the run-ups to one kind of failure have in common. ``rows`` are at least one of ``RunUps``."""

    def __init__(self, rows: Array) -> None:
        rows = rows.astype(np.float64)
        count, ends = len(rows), np.nan_to_num(rows[:, len(FIGURES) :])
        self._patterns = _pattern(ends)
        self._index, wear = _index(ends)
        self._sides = _sides(ends, self._index) if count >= _MANY else []

        traits = np.log([rows[:, LENGTH] / rows[:, POWER], rows[:, POWER], rows[:, LIFE], wear])
        self._mean, self._freedom = traits.mean(axis=1), count + 2
        self._blind = 1 / (1 + count**2)  # odds
        covariance = np.diag(_DOUBT**2) / (count * (count + 5) / 6)
        if count > 1:
            covariance += _REAL * np.cov(traits) * (count + 1) / count
        #: Whether these machines wear all their lives, and last about equally long.
        self.wears_out = bool(
            count >= _MANY
            and covariance[_LIFE, _LIFE] < _REGULAR**2
            and np.median(rows[:, LENGTH] / rows[:, LIFE]) > 1
        )
        self._oldest = np.exp(self._mean[_LIFE] + 3 * np.sqrt(covariance[_LIFE, _LIFE]))
        self._covariance = covariance

    def estimate(self, bins: Array, born: float = 0, *, troubled: bool) -> tuple[float, Estimate] | None:
        """For the machine with this trail, which was new at the running time ``born``.

        Returns how like this kind its wear is, up to 1, and the seconds of running that are left. None,
        unless such machines wear out, or this one is ``troubled`` by growing wear of this kind.
        """
        if not (troubled or self.wears_out):
            return None
        length = np.exp(self._mean[_PACE] + self._mean[_POWER])
        progress = Progress(bins, self._index, born, 4 * length)
        by_age = self.wears_out and progress.age < self._oldest
        if not (by_age or (troubled and len(progress.lags) >= LEAST_BINS)):
            return None
        span = length / 40, length * 10
        curves, likeness = progress.curves(self._index, span), 0.0
        if troubled and len(progress.lags) >= LEAST_BINS and curves.shows_wear(STEP):
            likeness = float((self._patterns @ _pattern(progress.growth(self._index, curves))).max())
        if not by_age and likeness < _ALIKE:
            return None
        sides = [progress.curves(axis, span) for axis, _, _ in self._sides]
        logs = self._mean[_PACE] + _LEFT
        chances = self._chances(np.exp(logs), curves, sides, progress.age if by_age else None)
        left = np.exp(np.average(logs, weights=chances))
        # A few run-ups may have missed how wear can go. Then it is only known to be somewhere along one.
        anywhere = np.exp(_LEFT - np.exp(_LEFT))
        chances = chances / chances.sum() + self._blind * anywhere / anywhere.sum()
        _, low, high = quantiles(logs, chances)
        return likeness, Estimate(float(np.clip(left, low, high)), low, high)

    def _chances(self, left: Array, curves: Curves, sides: list[Curves], age: float | None) -> Array:
        """For each time ``left``: how well the failure that it implies fits the trail and the past."""
        fit = curves.fit + sum(side.fit for side in sides)
        rows, columns = plausible(fit)
        cells = rows, columns, None
        since, power = np.log(curves.lengths[rows, None]), POWERS[columns, None]
        length = np.log(np.exp(since) + left)
        traits = [length - np.log(power), np.log(power)] + ([] if age is None else [np.log(age + left)])
        unusual = [trait - mean for trait, mean in zip(traits, self._mean, strict=False)]

        known = len(traits)
        root = np.linalg.inv(np.linalg.cholesky(self._covariance[:known, :known]))
        apart = [sum(root[i, j] * unusual[j] for j in range(i + 1)) for i in range(known)]
        slopes = root @ self._covariance[:known, _WEAR]
        doubt = np.sqrt(self._covariance[_WEAR, _WEAR] - slopes @ slopes)
        due = np.exp(np.minimum(sum(map(np.multiply, slopes, apart)) + power * (since - length), 30))
        # On this scale, noise that adds and doubt that multiplies make one normal error.
        scale = doubt / np.sqrt(curves.variance[cells])
        rise = curves.rise[cells] * scale
        apart.append((np.arcsinh(rise) - np.arcsinh(due * scale)) / doubt)

        logs = -(self._freedom + len(apart)) / 2 * np.log1p(sum(x * x for x in apart) / self._freedom)
        logs += fit[cells] - np.log1p(rise**2) / 2
        # From the traits to the grid, which is even in the logarithms of `since` and `left`.
        logs += since - length + np.log(left) - (0 if age is None else traits[_LIFE])
        for (_, mean, spread), side in zip(self._sides, sides, strict=True):
            variance = side.variance[cells] + (due * spread) ** 2
            logs -= (
                (side.rise[cells] - due * mean) ** 2 / variance + np.log(variance / side.variance[cells])
            ) / 2
        result: Array = np.exp(logs - logs.max()).sum(axis=0)
        return result


def _pattern(growth: Array) -> Array:
    """Of unit length. The root keeps one channel that runs away from being all that counts."""
    sizes = np.abs(growth)
    pattern = np.sign(growth) * np.sqrt(np.maximum(sizes - sizes.max(axis=-1, keepdims=True) / 10, 0))
    result: Array = pattern / (np.linalg.norm(pattern, axis=-1, keepdims=True) + 1e-30)
    return result


def _index(ends: Array) -> tuple[Array, Array]:
    """The blend of channels that is nearest to 1 at every failure, and what it is at each, left out."""
    count, gram = len(ends), ends @ ends.T
    inverse = np.linalg.inv(gram + (count + np.median(gram.diagonal()) + 1e-9 * gram.max()) * np.eye(count))
    shares = inverse.sum(axis=1)
    index = ends.T @ shares
    if not index.any():  # Failures that are each other's opposites.
        index = ends[0] / gram[0, 0]
    wear = np.maximum(ends @ index, 1e-3)
    left_out = np.maximum(1 - shares / inverse.diagonal(), wear / 2) if count >= _MANY else wear
    return index / np.exp(np.log(wear).mean()), left_out


def _sides(ends: Array, index: Array) -> list[tuple[Array, float, float]]:
    """The main directions in which failures differ, with their mean and spread along each.

    A channel that says little of how much wear is too much may still show the curve best.
    """
    rest = ends - np.outer(ends @ index, index) / (index @ index)
    _, sizes, axes = np.linalg.svd(rest, full_matrices=False)
    seen = axes[:_SIDES][sizes[:_SIDES] > np.sqrt(len(ends))]
    return [(axis, (rest @ axis).mean(), (rest @ axis).std(ddof=1)) for axis in seen]
