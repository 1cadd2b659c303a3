"""One label's average precision, from a sketch of its ranking."""

import numpy as np
from numpy.typing import NDArray

from ihomer_lite.metrics.decisions import ratio

Floats = NDArray[np.float64]

_RANK_ERROR = 0.001
_WAITING_ROWS = 16384


class AveragePrecision:
    """Rows are kept in order of score, and neighbours are pooled once they span under 0.1% of their rank.

    Precision at a row depends on its rank only in proportion, so the error does not depend on how rare the
    label is or on where the scores crowd, as it would with fixed bins. The first `_WAITING_ROWS` rows, and
    the top thousand after that, are exact. A billion rows take under 30,000 pools.
    """

    def __init__(self) -> None:
        self._pools = np.empty((3, 0))  # score, positives, rows; highest score first
        self._waiting = np.ones((3, _WAITING_ROWS))
        self._filled = 0

    def update(self, truth: Floats, scores: Floats) -> None:
        known = ~np.isnan(truth)
        rows = np.stack([scores[known], truth[known]])
        while rows.size:
            if self._filled == _WAITING_ROWS:
                self._pools, self._filled = _pooled(self._ranking()), 0
            taken = min(rows.shape[1], _WAITING_ROWS - self._filled)
            self._waiting[:2, self._filled : self._filled + taken] = rows[:, :taken]
            self._filled += taken
            rows = rows[:, taken:]

    def value(self) -> float:
        _, positives, rows = self._ranking()
        return ratio(positives @ (positives.cumsum() / rows.cumsum()), positives.sum())

    def _ranking(self) -> Floats:
        """The pools and the waiting rows in order, with equal scores as one."""
        entries = np.hstack([self._pools, self._waiting[:, : self._filled]])
        entries = entries.take(np.argsort(-entries[0]), axis=1)
        starts = np.flatnonzero(np.diff(entries[0], prepend=np.inf))
        return np.vstack([entries[0, starts], np.add.reduceat(entries[1:], starts, axis=1)])


def _pooled(ranking: Floats) -> Floats:
    rank = ranking[2].cumsum()
    band = np.floor(np.log(rank) / _RANK_ERROR)
    # An entry that reaches into a new band stays alone, so a large tie keeps its exact score.
    alone = np.diff(band, prepend=-1) != 0
    starts = np.flatnonzero(alone | np.roll(alone, 1))
    counts = np.add.reduceat(ranking[1:], starts, axis=1)
    middles = np.searchsorted(rank, counts[1].cumsum() - counts[1] / 2)
    return np.vstack([ranking[0, middles], counts])
