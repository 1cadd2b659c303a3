"""Statistics of columns that have gaps, spikes and a fault in a minority of their rows."""

import numpy as np

from agent.monitor.frames import Floats


def quantiles(rows: Floats, shares: tuple[float, ...]) -> list[Floats]:
    """Nearest-rank, ignoring NaN; far quicker than `np.nanquantile` on many columns."""
    ordered, last = np.sort(rows, axis=0), np.maximum(counts(rows) - 1, 0)
    return [ordered[np.rint(share * last).astype(int), np.arange(rows.shape[1])] for share in shares]


def counts(rows: Floats) -> np.ndarray:
    result: np.ndarray = len(rows) - np.isnan(rows).sum(axis=0)
    return result


def mean(rows: Floats) -> Floats:
    """Ignores NaN, and is 0 for an empty column."""
    result: Floats = filled(rows).sum(axis=0) / np.maximum(counts(rows), 1)
    return result


def root_mean_square(rows: Floats) -> Floats:
    return np.sqrt(mean(rows * rows))


def filled(rows: Floats) -> Floats:
    return np.where(np.isnan(rows), 0, rows)


def resolution(rows: Floats) -> Floats:
    """The least difference between two of a column's values; infinite for a constant."""
    ordered = np.sort(rows, axis=0)
    steps = np.diff(ordered, axis=0)
    result: Floats = np.where(steps > 1e-12 * np.abs(ordered[1:]), steps, np.inf).min(axis=0, initial=np.inf)
    return result


def wild(rows: Floats) -> np.ndarray:
    """Which values are so far from their column's others that they cannot be readings."""
    low, median, high = quantiles(rows, (0.1, 0.5, 0.9))
    result: np.ndarray = np.abs(rows - median) > 1000 * (high - low + np.abs(median) + (high == low))
    return result


def one_offs(rows: Floats) -> np.ndarray:
    """Which values are wild, or in excursions that came at most three times. What recurs is normal."""
    low, median, high = quantiles(rows, (0.1, 0.5, 0.9))
    far = (np.abs(rows - median) > 3 * (high - low)) & (high > low)
    excursions = (far[1:] & ~far[:-1]).sum(axis=0) + far[0]
    result: np.ndarray = (far & (excursions <= 3)) | wild(rows)
    return result


def typical(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's median and a spread: at least half its resolution, or 2% of a constant's value."""
    low, median, high = quantiles(rows, (0.25, 0.5, 0.75))
    usual = np.where(one_offs(rows), np.nan, rows)
    step = resolution(usual)
    varied = np.maximum(root_mean_square(usual - median), step / 2)
    least = np.where(np.isfinite(step), varied, np.maximum(0.02 * np.abs(median), 1e-3))
    return median, np.where(high > low, (high - low) / 1.349, least)
