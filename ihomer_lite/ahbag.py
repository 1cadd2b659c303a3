"""AHBag: bagged Hoeffding trees, each rebuilt when its error leaves a confidence interval."""

from collections.abc import Mapping
from typing import Any, Self

from ihomer_lite.single import OWN, SCORE, SingleMethod
from ihomer_lite.stages.hoeffding import bagging_kernel, trees_kernel
from ihomer_lite.state import Array, Axis, FieldTable, largest_fit, size_of

MEMBERS = 10
FEWEST_MEMBERS = 3
MOST_LEAVES = 32
MEMORY_ROWS = 1024


class AHBag(SingleMethod):
    """Adaptive online bagging of Hoeffding trees (Wang and Zhou, 2011).

    >>> model = AHBag(features=["temp", "vib"], labels=["bearing"])
    >>> for step in range(200):
    ...     model.learn_one({"temp": 70 + step % 3, "vib": 0.4 + step % 2}, {"bearing": step % 2})
    >>> model.predict_one({"temp": 71, "vib": 1.4})
    {'bearing': True}
    """

    name = "ahbag"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"rebuilds": int(self._arrays["bagging.rebuilds"][0])}

    def _fields(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        def table(members: int, leaves: int) -> FieldTable:
            trees = trees_kernel.fields(features, labels, members, leaves, adaptive=False)
            return trees | bagging_kernel.fields(features, members)

        share = min(budget // 3, budget - size_of(table(FEWEST_MEMBERS, 2)))
        frame = self._frame_fields(features, labels, share, MEMORY_ROWS, own_lines=MEMBERS)
        budget -= size_of(frame)
        members = largest_fit(lambda members: table(members, 3), budget, FEWEST_MEMBERS, MEMBERS)
        most = min(2**self.max_depth, MOST_LEAVES)
        return frame | table(members, largest_fit(lambda leaves: table(members, leaves), budget, 2, most))

    def _bind(self) -> None:
        super()._bind()
        arrays = self._arrays
        trees = trees_kernel.Trees(arrays, self.max_depth)
        self._bagging = bagging_kernel.Bagging(arrays, trees, self._memory, self._random, SCORE, OWN)

    def _score(self) -> None:
        self._bagging.predict()

    def _train(self, watch_drift: bool) -> None:
        self._bagging.learn(watch_drift)
        self._memory.recall_any()  # or a rebuilt tree would never hear again of a rare fault
        self._bagging.rehearse()

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        """The trees grow again from the memory."""
        super()._inherit(old, kept)
        for _ in range(self._memory.size()):
            self._memory.recall_any()
            self._train(False)
