"""MLFSGD: for each label, a linear model on the few features that it needs."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ihomer_lite.single import SCORE, SingleMethod
from ihomer_lite.stages.linear import sparse_kernel
from ihomer_lite.state import Array, Axis, FieldTable, size_of

MEMORY_ROWS = 1024
REHEARSALS = 4


class MLFSGD(SingleMethod):
    """Multi-label online feature selection by decomposition (Zhang, Zhu and Wu).

    Each label may use ``feature_budget`` features: by default a tenth of them, and at least 2. The other
    arguments are those of every learner.

    >>> model = MLFSGD(features=["temp", "vib", "flow"], labels=["bearing"], feature_budget=1)
    >>> for step in range(200):
    ...     model.learn_one({"temp": step % 3, "vib": step % 2, "flow": step % 5}, {"bearing": step % 2})
    >>> model.selected_features()
    {'bearing': ['vib']}
    """

    name = "mlfsgd"
    _slope = 2.0

    def __init__(self, *args: Any, feature_budget: int | None = None, **options: Any) -> None:
        if feature_budget is not None and not (
            isinstance(feature_budget, int) and 1 <= feature_budget < 2**31
        ):
            raise ValueError(f"feature_budget must be a whole number from 1 up, not {feature_budget!r:.40}")
        self.feature_budget = feature_budget
        super().__init__(*args, **options)

    def selected_features(self) -> dict[str, list[str]]:
        """The features that each label needs, the weightiest first. None for a label never yet true."""
        return {
            label: [self.features[i] for i in np.argsort(-weights, kind="stable") if weights[i]]
            for label, weights in zip(self.labels, self._importances(), strict=True)
        }

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"selected_features": self.selected_features()}

    def _options(self) -> dict[str, Any]:
        return {"feature_budget": self.feature_budget}

    def _fields(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        own = sparse_kernel.fields(features, labels)
        return own | self._frame_fields(features, labels, budget - size_of(own), MEMORY_ROWS)

    def _bind(self) -> None:
        super()._bind()
        self._kept = self.feature_budget or max(2, round(len(self.features) / 10))
        self._sparse = sparse_kernel.Sparse(self._arrays, self._kept)

    def _score(self) -> None:
        self._sparse.predict(SCORE)

    def _train(self, watch_drift: bool) -> None:
        self._sparse.learn()
        for _ in range(REHEARSALS):  # the weights decay, and would lose a fault in a thousand healthy rows
            self._memory.recall_any()
            self._sparse.learn()

    def _importances(self) -> Array:
        return np.asarray(np.abs(self._arrays["sparse.weights"]) * self._arrays["decision.seen"][:, None])

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        super()._inherit(old, kept)
        self._arrays["sparse.weights"] *= (
            len(self.features) / len(old.features)
        ) ** 0.5  # as the inputs shrink
        for label in range(len(self.labels)):
            self._sparse.constrain(label)
