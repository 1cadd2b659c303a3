"""Every score of one model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ihomer_lite.metrics.average_precision import AveragePrecision
from ihomer_lite.metrics.decisions import DecisionScores, mean_of_defined
from ihomer_lite.metrics.ranking import RankingScores


class Scores:
    """Decision, average-precision and ranking scores. `macro_ap` passes over a label that was never true."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        self._decisions = DecisionScores(len(labels))
        self._precisions = [AveragePrecision() for _ in labels]
        self._ranking = RankingScores()

    @property
    def rows(self) -> int:
        """How many rows had a known label."""
        return self._decisions.rows

    def update(self, truth: ArrayLike, probabilities: ArrayLike, decisions: ArrayLike) -> None:
        actual, scores = np.asarray(truth, np.float64), np.asarray(probabilities, np.float64)
        shapes = (actual.shape, scores.shape, np.shape(decisions))
        if set(shapes) != {(len(actual), len(self.labels))}:
            raise ValueError(f"expected three arrays of shape (rows, {len(self.labels)}), not {shapes}")
        self._decisions.update(actual, decisions)
        self._ranking.update(actual, scores)
        for column, precision in enumerate(self._precisions):
            precision.update(actual[:, column], scores[:, column])

    def summary(self) -> dict[str, float]:
        macro_ap = mean_of_defined([precision.value() for precision in self._precisions])
        return self._decisions.summary() | {"macro_ap": macro_ap} | self._ranking.summary()

    def per_label(self) -> dict[str, dict[str, float]]:
        parts = zip(self.labels, self._decisions.per_label(), self._precisions, strict=True)
        return {label: scores | {"ap": precision.value()} for label, scores, precision in parts}
