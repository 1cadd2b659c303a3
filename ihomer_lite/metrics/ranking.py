"""How well each row's labels are ordered: the four ranking metrics of the multi-label literature."""

import numpy as np
from numpy.typing import NDArray

from ihomer_lite.metrics.decisions import ratio

_NAMES = ("one_error", "coverage", "ranking_loss", "example_ap")
_COMPARISONS_AT_ONCE = 2**19


class RankingScores:
    """Means over the rows that have a true label. A tie counts against the model.

    Coverage counts from 0, as in the papers; scikit-learn's `coverage_error` is one more.
    """

    def __init__(self) -> None:
        self._sums = np.zeros(len(_NAMES))
        self._rows = 0

    def update(self, truth: NDArray[np.float64], scores: NDArray[np.float64]) -> None:
        ranked = np.flatnonzero((truth == 1).any(axis=1))
        step = max(1, _COMPARISONS_AT_ONCE // max(1, truth.shape[1]) ** 2)
        for start in range(0, len(ranked), step):
            rows = ranked[start : start + step]
            self._add(truth[rows].T, scores[rows].T)

    def summary(self) -> dict[str, float]:
        return {name: ratio(total, self._rows) for name, total in zip(_NAMES, self._sums, strict=True)}

    def _add(self, truth: NDArray[np.float64], scores: NDArray[np.float64]) -> None:
        """Both are (labels, rows)."""
        true, false = np.ascontiguousarray(truth == 1), np.ascontiguousarray(truth == 0)
        scores = np.ascontiguousarray(scores)
        ahead = scores[:, None] >= scores  # [a, b, row]: label a ranks at or above label b
        true_ahead = (ahead & true[:, None]).sum(axis=0, dtype=np.int32) * true
        false_ahead = (ahead & false[:, None]).sum(axis=0, dtype=np.int32) * true
        rank, n_true = true_ahead + false_ahead, true.sum(axis=0)
        self._rows += len(n_true)
        self._sums += (
            np.count_nonzero(~(true & (false_ahead == 0)).any(axis=0)),
            (rank.max(axis=0) - 1).sum(),
            (false_ahead.sum(axis=0) / np.maximum(n_true * false.sum(axis=0), 1)).sum(),
            ((true_ahead / np.maximum(rank, 1)).sum(axis=0) / n_true).sum(),
        )
