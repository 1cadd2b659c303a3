"""Scores of yes-or-no decisions: the five in the iHOMER+ paper."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def mean_of_defined(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return ratio(sum(defined), len(defined))


def f1(hits: float, false_alarms: float, misses: float) -> float:
    return ratio(2 * hits, 2 * hits + false_alarms + misses)


class DecisionScores:
    """Macro F1 passes over a label that was neither true nor predicted, and a healthy row called healthy
    has sample accuracy 1."""

    def __init__(self, n_labels: int) -> None:
        self._counts = np.zeros((4, n_labels), np.int64)  # hits, false alarms, misses, known
        self.rows = 0  # those with a known label
        self._exact_rows = 0
        self._overlap = 0.0

    def update(self, truth: ArrayLike, decisions: ArrayLike) -> None:
        # Labels first: NumPy sums long rows many times faster than short ones.
        actual = np.ascontiguousarray(np.transpose(truth))
        said: NDArray[np.bool_] = np.ascontiguousarray(np.transpose(decisions), dtype=bool)
        true, false = actual == 1, actual == 0
        outcomes = np.stack([true & said, false & said, true & ~said, true | false])
        self._counts += outcomes.sum(axis=2, dtype=np.int32)
        hits, false_alarms, misses, known = outcomes.sum(axis=1, dtype=np.int32)
        wrong = false_alarms + misses
        exact = int(np.count_nonzero((wrong == 0) & (known > 0)))
        self.rows += int(np.count_nonzero(known))
        self._exact_rows += exact
        self._overlap += exact + float(((wrong > 0) * hits / np.maximum(hits + wrong, 1)).sum())

    def summary(self) -> dict[str, float]:
        hits, false_alarms, misses, known = self._counts.sum(axis=1)
        return {
            "micro_f1": f1(hits, false_alarms, misses),
            "macro_f1": mean_of_defined([label["f1"] for label in self.per_label()]),
            "macro_ap": mean_of_defined([label["ap"] for label in self.per_label()]),
            "hamming_loss": ratio(false_alarms + misses, known),
            "subset_accuracy": ratio(self._exact_rows, self.rows),
            "sample_accuracy": ratio(self._overlap, self.rows),
        }

    def per_label(self) -> list[dict[str, float]]:
        return [
            {
                "known": known,
                "positives": hits + misses,
                "precision": ratio(hits, hits + false_alarms),
                "recall": ratio(hits, hits + misses),
                "f1": f1(hits, false_alarms, misses),
                # As a ranking, decisions have two steps: the rows called true, and then all of them.
                "ap": ratio(
                    hits**2 / max(hits + false_alarms, 1) + misses * (hits + misses) / max(known, 1),
                    hits + misses,
                ),
                "hamming_loss": ratio(false_alarms + misses, known),
            }
            for hits, false_alarms, misses, known in self._counts.T.tolist()
        ]
