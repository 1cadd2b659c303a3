"""How far a machine has gone toward one kind of failure, over its present life."""

import numpy as np

from ihomer_lite.life.curves import WANDER, Curves
from ihomer_lite.life.curves_kernel import last_fall
from ihomer_lite.life.trail_kernel import COUNT, END, MIDDLE, TIMES
from ihomer_lite.state import Array

_ROUGHNESS = 0.2  # how far wear strays from any curve, as a share of itself
_OFFSET = 0.2  # spreads by which a baseline may be off
_REPAIRED = 0.2  # Wear also comes and goes, so only a fall to this share of it is a repair.
_TRUST = 4  # bins' worth, in the noise that the baseline claims


class Progress:
    """``index`` turns a trail's departures into wear: 0 for a sound machine, and about 1 at failure.

    The life began at the running time ``born``, or after a later fall in that wear, which is a repair.
    Only its last ``within`` seconds are fitted.
    """

    def __init__(self, bins: Array, index: Array, born: float, within: float) -> None:
        departures = bins[:, TIMES : TIMES + len(index)]
        missing, now = np.isnan(departures), float(bins[-1, END])
        kept = (bins[:, MIDDLE] > born) & (bins[:, COUNT] > 0) & ~missing[:, index != 0].all(axis=1)
        bins, departures = bins[kept], np.where(missing, 0, departures)[kept]
        variances = 1 / bins[:, COUNT] + WANDER**2
        if first := last_fall(departures @ index, 3 * np.sqrt(variances * (index @ index)), _REPAIRED):
            born = float(bins[first - 1, END])
        first = max(first, int(np.searchsorted(bins[:, END], now - within)))
        self.bins, self.departures, self._variances = bins[first:], departures[first:], variances[first:]
        self.lags, self.age = now - self.bins[:, MIDDLE], now - born

    def weights(self, axis: Array) -> Array:
        result: Array = 1 / (self._variances * (axis @ axis) + (_ROUGHNESS * (self.departures @ axis)) ** 2)
        return result

    def curves(self, axis: Array, span: tuple[float, float]) -> Curves:
        """Those that fit the departures along ``axis``."""
        values, noise = self.departures @ axis, axis @ axis
        # A life starts near 0, unless its first bins say otherwise, as after a new part.
        offset = max(abs(values[0]) - 3 * np.sqrt(noise * self._variances[0]), 0) if len(values) else 0
        offset_weight = 1 / (_OFFSET**2 * noise + offset**2)
        return Curves.of(self.lags, values, self.weights(axis), span, offset_weight, _TRUST)

    def growth(self, axis: Array, curves: Curves) -> Array:
        """How far each channel has moved along the best of the ``curves`` of ``axis``."""
        shape, weights = curves.shape(self.lags, curves.best()), self.weights(axis)
        centred = weights * (shape - np.average(shape, weights=weights))
        result: Array = centred @ self.departures / (centred @ shape)
        return result
