"""Granular ML-kNN: labels in granules, and for each a distance that weights the features that tell of it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ihomer_lite import granules
from ihomer_lite.single import NEIGHBOUR_COUNT, OWN, SCORE, SingleMethod
from ihomer_lite.stages.memory import mlknn_kernel
from ihomer_lite.state import Array, Axis, FieldTable, size_of

MEMORY_ROWS = 2048


class GranularKNN(SingleMethod):
    """Granular feature-weighted ML-kNN, with granules from fuzzy c-means (Chai and Yan).

    >>> model = GranularKNN(features=["temp", "vib"], labels=["bearing"])
    >>> for step in range(200):
    ...     model.learn_one({"temp": 70 + step % 3, "vib": 0.4 + step % 2}, {"bearing": step % 2})
    >>> model.predict_one({"temp": 71, "vib": 1.4})
    {'bearing': True}
    """

    name = "granular-knn"

    def describe(self) -> dict[str, Any]:
        granule, labels = self._arrays["mlknn.granule"], np.array(self.labels, object)
        return super().describe() | {"clusters": [labels[granule == i].tolist() for i in np.unique(granule)]}

    def _fields(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        own = mlknn_kernel.fields(features, labels, granules.most_granules(labels), NEIGHBOUR_COUNT)
        return own | self._frame_fields(features, labels, budget - size_of(own), MEMORY_ROWS, own_lines=1)

    def _bind(self) -> None:
        super()._bind()
        self._mlknn = mlknn_kernel.MLkNN(self._arrays, self._neighbours, self._memory, SCORE, OWN)

    def _score(self) -> None:
        self._mlknn.predict()

    def _train(self, watch_drift: bool) -> None:
        if self._mlknn.learn():
            self._relearn()

    def _relearn(self) -> None:
        """Renew the granules and their weights from the memory."""
        positives = self._arrays["memory.truth"][: self._memory.size()] == 1
        granule, gains = granules.granulate(positives), self._importances()
        self._arrays["mlknn.granule"][:] = granule
        for index, weights in enumerate(self._arrays["mlknn.weights"]):
            gain = gains[granule == index].sum(axis=0) + 1e-9
            weights[:] = gain / gain.sum()
        # A new or rare fault cannot wait for the next renewal: its features may have no weight yet.
        self._arrays["mlknn.patience"][:] = 4 + positives.sum(axis=0)

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        super()._inherit(old, kept)
        self._relearn()
