"""The time left until a reading that is on its way to a fixed limit gets there."""

from statistics import NormalDist

import numpy as np

from ihomer_lite.life.curves import POWERS, UNWORN, WANDER, Curves, Estimate, plausible, quantiles
from ihomer_lite.life.curves_kernel import last_fall
from ihomer_lite.life.trail_kernel import CALENDAR, COUNT, END, MIDDLE
from ihomer_lite.state import Array

_LEAST_BINS, _LATEST = 10, 4
_CYCLES = 2 * 86400  # It takes this long to learn how far readings swing each day.
_CLEAR = 4  # times the scatter of the readings, by which they must have moved
_MORNING = 14 * 3600  # no daily cycle rises for longer
_REACH = 10  # how far ahead a trend is believed, in times the running that it was fitted to
_CHANGE_OF_PACE = 0.25  # The logarithm of the time left is this much less sure than the fit.
_DRAWS = np.array([NormalDist().inv_cdf((step + 0.5) / 9) for step in range(9)])


def time_to_limit(bins: Array, means: Array, squares: Array, limit: float) -> Estimate | None:
    """In seconds of running, until the level with these ``means`` in a trail's ``bins`` rises to ``limit``.

    None without a clear trend. For a lower limit, negate it and the means.
    """
    read = ~np.isnan(means)
    if read.sum() < _LEAST_BINS or not read[-_LEAST_BINS:].any() or (way := limit - means[read].min()) <= 0:
        return None
    now, bins, within = bins[-1, END], bins[read], np.maximum(squares - means**2, 0)[read] / way**2
    values = 1 - (limit - means[read]) / way
    noise = np.median(np.abs(np.diff(values[-3 * _LEAST_BINS :])))
    watched = bins[-1, CALENDAR] - bins[:, CALENDAR]
    first = min(last_fall(values, 3 * noise / np.sqrt(bins[:, COUNT]), 1), int(np.argmax(watched <= _CYCLES)))
    values, within, counts, lags = (
        values[first:],
        within[first:],
        bins[first:, COUNT],
        now - bins[first:, MIDDLE],
    )
    latest = values[-_LATEST:].mean()
    if len(lags) < _LEAST_BINS or lags[-_LATEST] <= 0 or latest <= np.average(values, weights=counts) + noise:
        return None

    curves = Curves.of(lags, values, 1 / (1 / counts + WANDER**2), (lags[-_LATEST] / 4, 4 * lags[0]))
    best = curves.best()
    fitted = curves.offset[best] + curves.rise[best] * curves.shape(lags, best)
    rise, strays = fitted[-1] - fitted[0], within + (values - fitted) ** 2
    rising = fitted > fitted[0] + rise / 10
    if rising.sum() < _LEAST_BINS or not curves.shows_wear(UNWORN):
        return None
    scatter = np.sqrt(max(np.average(strays[rows], weights=counts[rows]) for rows in (rising, slice(None))))
    if rise < _CLEAR * scatter or latest < fitted[-_LATEST] - 3 * scatter:
        return None
    may_be_a_morning = watched[0] < _CYCLES and watched[first + rising.argmax()] < _MORNING
    if may_be_a_morning and rise < 2 / 3 * (1 - fitted[0]):
        return None
    estimate = _crossing(curves, scatter)
    return estimate if estimate.left <= _REACH * lags[0] else None


def _crossing(curves: Curves, scatter: float) -> Estimate:
    rows, columns = plausible(np.where(curves.rise > 0, curves.fit, -np.inf))
    cells, power = (rows, columns, None), POWERS[columns, None]
    # Single readings reach the limit before their mean does.
    growth = (1 - scatter / 2 - curves.offset[cells]) / curves.rise[cells]
    growth = (
        growth + _DRAWS * np.hypot(scatter, growth * np.sqrt(curves.variance[cells])) / curves.rise[cells]
    )
    logs = np.log(np.maximum(curves.lengths[rows, None] * (np.maximum(growth, 1) ** (1 / power) - 1), 1e-3))
    chances = np.broadcast_to(
        np.exp(curves.fit[cells]) / power**2, logs.shape
    )  # The straighter, the likelier.
    order = np.argsort(logs, axis=None, kind="stable")
    left, *bounds = quantiles(logs.ravel()[order], chances.ravel()[order])
    below, above = np.exp(np.hypot(np.log(np.divide(bounds, left)), _CHANGE_OF_PACE)).tolist()
    return Estimate(left, left / below, left * above)
