"""iHOMER+ alone: label clusters, Hoeffding adaptive trees and three views, with none of the additions."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from ihomer_lite import views
from ihomer_lite.base import DEFAULT_BUDGET
from ihomer_lite.ihomer import checked_parts
from ihomer_lite.single import OWN, SCORE, SingleMethod
from ihomer_lite.stages.hoeffding import trees_kernel, votes_kernel
from ihomer_lite.state import Array, Axis, FieldTable, largest_fit, scratch, size_of

#: What ``without`` can leave out.
PARTS = ("clusters", "views")
MEMORY_ROWS = 1024


class PaperIHomer(SingleMethod):
    """iHOMER+ as near to its paper as fixed memory allows. Its probability is the views' vote, uncalibrated.

    It learns each row once. The memory serves only to reshape the model and to report concept drift.

    >>> model = PaperIHomer(features=["temp", "vib"], labels=["bearing"])
    >>> for step in range(200):
    ...     model.learn_one({"temp": 70 + step % 3, "vib": 0.4 + step % 2}, {"bearing": step % 2})
    >>> model.predict_one({"temp": 71, "vib": 1.4})
    {'bearing': True}
    """

    name = "ihomer-paper"

    def __init__(
        self,
        features: Iterable[str],
        labels: Iterable[str],
        memory_budget: int = DEFAULT_BUDGET,
        max_depth: int = 8,
        seed: int = 0,
        recall_bias: float = 0.0,
        without: Iterable[str] = (),
    ) -> None:
        self.without = checked_parts(without, PARTS)
        super().__init__(features, labels, memory_budget, max_depth, seed, recall_bias)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self._views.describe(self.labels)

    def _options(self) -> dict[str, Any]:
        return {"without": self.without}

    def _fields(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        def table(leaves: int) -> FieldTable:
            trees = trees_kernel.fields(features, labels, votes_kernel.VIEWS, leaves)
            return views.fields(labels) | trees | {"row.step": scratch("f4", features)}

        share = min(budget // 3, budget - size_of(table(3)))
        frame = self._frame_fields(features, labels, share, MEMORY_ROWS, own_lines=votes_kernel.VIEWS)
        most = min(2**self.max_depth + 1, views.MOST_LEAVES)
        return frame | table(largest_fit(lambda leaves: frame | table(leaves), budget, 3, most))

    def _bind(self) -> None:
        super()._bind()
        self._mixer.adapts = False
        self._views = views.Views(self._arrays, self.max_depth, (SCORE, OWN), self.without)
        self._z, self._step = self._arrays["row.z"], self._arrays["row.step"]

    def _score(self) -> None:
        self._views.votes.predict()

    def _train(self, watch_drift: bool) -> None:
        self._teach_views(watch_drift)
        rows = self.rows_learnt
        if rows % views.VIEW_ROWS == 0 and (moved := self._views.review(rows)) and watch_drift:
            self._report("labels", moved, "reviewed the label clusters")

    def _teach_views(self, watch_drift: bool) -> None:
        self._step[:] = self._z  # plain gradient steps
        self._views.votes.learn(watch_drift)

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        """The trees grow again from the memory."""
        super()._inherit(old, kept)
        self._arrays["row.record"][OWN:] = np.nan  # no view predicted these rows
        for _ in range(self._memory.size()):
            self._memory.recall_any()
            self._teach_views(False)
