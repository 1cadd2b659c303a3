"""From a sample of normal running to the limits of the detector's tests. docs/alarms.md gives the method."""

import math

import msgspec
import numpy as np

from agent.monitor.baseline.detector_kernel import FAST, SLOW, SPREAD
from agent.monitor.frames import Floats

# Limits, in standard deviations of what each test watches.
JUMP_SIGMAS = 6.0
LEVEL_SIGMAS = 6.0
JOINT_SIGMAS = 5.6  # one frame in 100 million
LEAST_LEVEL_SHIFT = 2.0  # of the channel itself: a smaller shift is not worth a call-out
LEAST_VARIANCE_RATIO = 10.0


class Fit(msgspec.Struct):
    """A frozen baseline of d channels. `alarms_kernel.Detector` names the rows."""

    names: list[str]
    channels: np.ndarray  # (6, d)
    signals: np.ndarray  # (3, 2d)
    precision: np.ndarray  # (d, d) of the smoothed surprises, scaled so that the limit is 1
    relations: np.ndarray  # (d, d) standardised channels -> standardised unexplained parts

    def __post_init__(self) -> None:
        d = len(self.names)
        shapes = [array.shape for array in (self.channels, self.signals, self.precision, self.relations)]
        if not d or shapes != [(6, d), (3, 2 * d), (d, d), (d, d)]:
            raise ValueError(f"a baseline of {d} channels cannot have the shapes {shapes}")


def fit_baseline(names: list[str], rows: Floats, follows: np.ndarray, duration: float) -> Fit:
    """`rows` is (n, d) with NaN for missing; `follows` marks rows that came right after the last."""
    rows = _without_one_offs(rows)
    mean = np.nanmean(rows, axis=0)
    scale = _scale(rows, mean)
    z = (rows - mean) / scale
    # A short baseline has not seen how far a wandering channel goes in a day, so it allows more.
    distrust = 450 / math.sqrt(max(duration, 400))

    lag = _lag(z, follows)
    surprises = np.where(follows[1:, None], z[1:] - lag * z[:-1], np.nan)
    surprise_scale = _root_mean_square(surprises)
    surprise_scale = np.where(surprise_scale > 1e-6, surprise_scale, 1)
    surprises = np.nan_to_num(surprises / surprise_scale)
    discount = 1 + distrust * _wander(z)
    cap = 10 * discount
    precision = _joint_precision(np.clip(surprises, -cap, cap), discount)
    spread_limit = np.maximum(
        LEAST_VARIANCE_RATIO, 2 * _smooth(np.minimum(surprises**2, 36), SPREAD).max(axis=0)
    )

    del rows, surprises  # A fit is the service's peak of memory.
    relations, unexplained = _relations(z)
    signals = np.hstack([z, unexplained])
    del z, unexplained

    channels = np.array([mean, scale, lag, surprise_scale, cap, spread_limit])
    return Fit(names, channels, _signal_limits(signals, follows, distrust), precision, relations)


def typical(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's median and a spread, both little moved by a fault in a minority of the rows."""
    low, median, high = _quantiles(rows, (0.25, 0.5, 0.75))
    return median, np.where(high > low, (high - low) / 1.349, _scale(_without_one_offs(rows), median))


def _quantiles(rows: Floats, shares: tuple[float, ...]) -> list[Floats]:
    """Nearest-rank, ignoring NaN; far quicker than `np.nanquantile` on many columns."""
    ordered, last = np.sort(rows, axis=0), np.maximum((~np.isnan(rows)).sum(axis=0) - 1, 0)
    return [ordered[np.rint(share * last).astype(int), np.arange(rows.shape[1])] for share in shares]


def _without_one_offs(rows: Floats) -> Floats:
    """Blank wild spikes, and excursions that came at most three times. What recurs is part of normal."""
    low, median, high = _quantiles(rows, (0.1, 0.5, 0.9))
    width, distance = high - low, np.abs(rows - median)
    far = (distance > 3 * width) & (width > 0)
    excursions = (far[1:] & ~far[:-1]).sum(axis=0) + far[0]
    wild = distance > 1000 * np.where(width > 0, width, np.abs(median) + 1000)
    return np.where((far & (excursions <= 3)) | wild, np.nan, rows)


def _scale(rows: Floats, centre: Floats) -> Floats:
    """The standard deviation, but at least half the sensor's resolution, or 2% of a constant's value."""
    steps = np.diff(np.sort(rows, axis=0), axis=0)
    resolution = np.where(steps > 1e-12 * np.abs(centre), steps, np.inf).min(axis=0, initial=np.inf)
    varied = np.maximum(_root_mean_square(rows - centre), resolution / 2)
    return np.where(np.isfinite(resolution), varied, np.maximum(0.02 * np.abs(centre), 1e-3))


def _root_mean_square(rows: Floats) -> Floats:
    result: Floats = np.sqrt(np.nansum(rows**2, axis=0) / np.maximum((~np.isnan(rows)).sum(axis=0), 1))
    return result


def _lag(z: Floats, follows: np.ndarray) -> Floats:
    """Each column's lag-1 coefficient."""
    products = z[1:][follows[1:]] * z[:-1][follows[1:]]
    squares = np.where(np.isnan(products), 0, z[:-1][follows[1:]] ** 2)
    result: Floats = np.clip(np.nansum(products, axis=0) / np.maximum(squares.sum(axis=0), 1e-9), 0, 0.999)
    return result


def _wander(z: Floats) -> Floats:
    """Near 0 for noise and near 1 for a slow drift: the squared share of variance between 32 stretches."""
    stretches = np.array_split(np.nan_to_num(z), min(32, len(z) // 8))
    result: Floats = np.array([stretch.mean(axis=0) for stretch in stretches]).var(axis=0) ** 2
    return result


def _smooth(rows: Floats, weight: float) -> Floats:
    """The detector's exponential average down each column, by doubling rather than row by row."""
    smoothed, reach = weight * rows, 1
    while reach < len(rows) and (1 - weight) ** reach > 1e-4:
        smoothed[reach:] += (1 - weight) ** reach * smoothed[:-reach]
        reach *= 2
    return smoothed


def _between_runs(rows: Floats, follows: np.ndarray) -> tuple[Floats, int]:
    """The spread of the means of the unbroken runs of rows (0 if too few to tell), and their count."""
    means = [run.mean(axis=0) for run in np.split(rows, np.flatnonzero(~follows)) if len(run) >= 32]
    return (np.std(means, axis=0), len(means)) if len(means) >= 8 else (np.zeros(rows.shape[1]), 1)


def _correlation(rows: Floats, shrinkage: float) -> Floats:
    """Shrunk towards independence, and the more so the fewer rows there are for each column."""
    count, size = rows.shape
    unit = rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-9)
    correlation: Floats = unit.T @ unit * (1 - min(1, shrinkage + (size / count) ** 2 * 4))
    np.fill_diagonal(correlation, 1)
    return correlation


def _relations(z: Floats) -> tuple[Floats, Floats]:
    """The matrix that gives what the other channels leave unexplained of each, and that part for each row.

    Slow channels give few independent rows, and explain each other by chance. So each quarter of the
    sample is explained by the other three; the result is the mean fit, in units of those honest errors.
    """
    filled = np.nan_to_num(z)
    usable = filled * (np.isnan(z).mean(axis=0) < 0.1)  # One that is often absent explains no other.

    def fitted(rows: Floats) -> Floats:
        precision = np.linalg.inv(_correlation(rows, 0.001))
        sizes = np.where(rows.any(axis=0), _root_mean_square(rows), 1)
        result: Floats = precision / np.diag(precision) * sizes / sizes[:, None]
        return result

    quarters = np.array_split(np.arange(len(z)), 4)
    fits = [fitted(np.delete(usable, rows, axis=0)) for rows in quarters]
    errors = np.vstack([filled[rows] @ fit for rows, fit in zip(quarters, fits, strict=True)])
    errors[np.isnan(z) | np.isnan(z[:, usable.any(axis=0)]).any(axis=1, keepdims=True)] = np.nan
    size = _root_mean_square(errors)
    size = np.where(usable.any(axis=0) & (size > 1e-6), size, 1)
    return np.mean(fits, axis=0) / size, errors / size


def _joint_precision(surprises: Floats, discount: Floats) -> Floats:
    count, size = surprises.shape
    smoothed = _smooth(surprises, FAST)
    scale = np.maximum(smoothed.std(axis=0), math.sqrt(FAST / (2 - FAST))) * discount
    precision = np.linalg.inv(_correlation(surprises, 0.01)) / np.outer(scale, scale)
    # Wilson and Hilferty's chi-squared quantile, widened for a covariance that was only estimated.
    quantile = size * (1 - 2 / (9 * size) + JOINT_SIGMAS * math.sqrt(2 / (9 * size))) ** 3
    largest_seen = ((smoothed @ precision) * smoothed).sum(axis=1).max()
    result: Floats = precision / max(quantile * (1 + 2 * size / count), 1.2 * largest_seen)
    return result


def _signal_limits(signals: Floats, follows: np.ndarray, distrust: float) -> Floats:
    lag, filled = _lag(signals, follows), np.nan_to_num(signals)

    between_runs, runs = _between_runs(filled, follows)
    # An unexplained part takes in a share of every channel's drift, even if it happened to look calm.
    unexplained = between_runs[len(lag) // 2 :]
    np.maximum(unexplained, np.sort(unexplained)[len(unexplained) // 2], out=unexplained)

    def smoothed_sigma(weight: float) -> Floats:
        kept = lag * (1 - weight)
        expected = np.sqrt(weight / (2 - weight) * (1 + kept) / (1 - kept))
        # An average across a gap in the sample mixes unrelated stretches, and would look too calm.
        result: Floats = np.max([_smooth(filled, weight).std(axis=0), expected, between_runs], axis=0)
        return result

    uncertain_mean = 3 * (1 + lag) / (1 - lag) / len(signals)
    discount = 1 + distrust * np.minimum(np.maximum(_wander(signals), uncertain_mean), 1)
    discount *= 1 + 16 / runs * between_runs**2  # as Student's t does, for a spread known from few runs
    jump = np.maximum(JUMP_SIGMAS * discount, 1.2 * np.abs(filled).max(axis=0))
    least_shift = LEAST_LEVEL_SHIFT + 600 / max(len(signals), 400)  # few rows vouch for a level less well
    level = np.maximum(LEVEL_SIGMAS * smoothed_sigma(SLOW), least_shift) * discount
    return np.array([jump, level, 3 * smoothed_sigma(FAST)])
