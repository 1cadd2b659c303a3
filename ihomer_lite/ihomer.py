"""iHOMER+: label clusters, Hoeffding adaptive trees and three views, around one exemplar memory."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, cast

import numpy as np

from ihomer_lite import clusters, views
from ihomer_lite.base import DEFAULT_BUDGET, Learner
from ihomer_lite.relevance import information_gain
from ihomer_lite.stages import (
    forest_kernel,
    memory_kernel,
    mixer_kernel,
    neighbours_kernel,
    ridge_kernel,
    trees_kernel,
    votes_kernel,
)
from ihomer_lite.state import Array, Axis, Field, Table, largest_fit, padded, scratch

#: What ``without`` can leave out.
PARTS = ("clusters", "views", "trees", "rehearsal", "neighbours", "ridge", "rebuilt-trees", "drift")

# The lines of `row.record`. The mixer reads those from VIEWS to FOREST.
VIEWS, NEIGHBOURS, RIDGE, FAST_RIDGE, FOREST, WITNESS, EACH_VIEW = range(1, 8)
_RECORD_LINES = EACH_VIEW + votes_kernel.VIEWS

NEIGHBOUR_COUNT = 10
#: The weight of the ridge directions in the neighbours' metric, against 1 for all the features together.
PROJECTION_WEIGHT = 1.0
REVIEW_ROWS = 200
FOREST_TREES = 24
FOREST_LEAVES = 256
#: A tree is regrown after this many rows at the latest; sooner while the model is young or being surprised.
REGROW_ROWS = 100
SURPRISE = 30.0
MOST_ROWS = 4096


class IHomerPlus(Learner):
    """iHOMER+ (Lourenço, Neves, Cano and Marreiros, 2026) in fixed memory.

    ``without`` names parts to leave out, from ``PARTS``, to measure what each is worth.

    >>> model = IHomerPlus(features=["temp", "vib"], labels=["bearing"])
    >>> for step in range(200):
    ...     model.learn_one({"temp": 70 + step % 3, "vib": 0.4 + step % 2}, {"bearing": step % 2})
    >>> model.predict_one({"temp": 71, "vib": 1.4})
    {'bearing': True}
    """

    name = "ihomer"

    def __init__(
        self,
        features: Iterable[str],
        labels: Iterable[str],
        memory_budget: int = DEFAULT_BUDGET,
        max_depth: int = 8,
        seed: int = 0,
        recall_bias: float = 0.0,
        feature_space: str = "raw",
        without: Iterable[str] = (),
    ) -> None:
        self.without = tuple(without)
        if unknown := [part for part in self.without if part not in PARTS]:
            raise ValueError(f"cannot leave out {unknown[0]!r:.40}: the parts are {', '.join(PARTS)}")
        super().__init__(features, labels, memory_budget, max_depth, seed, recall_bias, feature_space)

    def describe(self) -> dict[str, Any]:
        described = self._views.describe(self.labels)
        return super().describe() | {"clusters": described[0]["clusters"], "views": described}

    def _options(self) -> dict[str, Any]:
        return {"without": self.without}

    def _fields(self, features: Axis, labels: Axis, budget: int) -> Table:
        width = padded(features + labels)

        def tree_fields(leaves: int) -> Table:
            return trees_kernel.fields(features, labels, votes_kernel.VIEWS, leaves)

        leaves = largest_fit(tree_fields, budget // 5, 3, min(max(2**self.max_depth, 2) + 1, 64))
        fixed = (
            tree_fields(leaves)
            | views.fields(labels)
            | clusters.fields(labels)
            | ridge_kernel.fields(features, labels)
            | mixer_kernel.fields(labels, FOREST)
            | {"row.record": scratch("f4", _RECORD_LINES, labels), "forest.credit": Field("f8", (1,), 0, 1e9)}
        )

        def table(rows: int) -> Table:
            return (
                fixed
                | memory_kernel.fields(features, labels, rows, labels)
                | neighbours_kernel.fields(rows, width, NEIGHBOUR_COUNT)
                | forest_kernel.fields(labels, rows, width, FOREST_TREES, min(rows // 6, FOREST_LEAVES))
            )

        most = min(max(MOST_ROWS, self.memory_budget // 1024), 16384)
        return table(largest_fit(table, budget, 128, most))

    def _bind(self) -> None:
        arrays = self._arrays
        self._uses_trees, self._uses_neighbours, self._uses_ridge, self._uses_forest = (
            part not in self.without for part in ("trees", "neighbours", "ridge", "rebuilt-trees")
        )
        self._memory = memory_kernel.Memory(arrays, self._random, self._scaler)
        self._neighbours = neighbours_kernel.Neighbours(arrays)
        self._ridge = ridge_kernel.Ridge(arrays)
        columns = len(self.features) + len(self.labels) * self._uses_ridge
        self._forest = forest_kernel.Forest(arrays, self._random, columns, 2 * self.max_depth)
        trees = trees_kernel.Trees(arrays, self.max_depth)
        self._votes = votes_kernel.Votes(
            arrays, trees, self._memory, VIEWS, EACH_VIEW, "rehearsal" not in self.without
        )
        self._clusters = clusters.Clusters(arrays)
        self._views = views.Views(arrays, trees, self._votes, self._memory, "views" in self.without)
        self._views.begin(self._partition())
        start = np.array([0.2, 0.2, 0.1, 0.1, 0.4])
        start *= [
            self._uses_trees,
            self._uses_neighbours,
            self._uses_ridge,
            self._uses_ridge,
            self._uses_forest,
        ]
        self._mixer = mixer_kernel.Mixer(arrays, start / max(start.sum(), 0.1))
        # A memoryview reads and writes one number several times faster than an array does.
        self._learnt, self._credit = arrays["stream.learnt"].data, cast(Any, arrays["forest.credit"].data)
        self._solve_rows = max(16, len(self.features) // 4)

    def _predict_row(self) -> None:
        memory = self._memory
        self._scaler.standardise()
        memory.encode()
        if self._uses_trees:
            self._votes.predict()
        if self._uses_neighbours:
            stored, neighbours = memory.size(), self._neighbours
            neighbours.search(memory.ring, stored)
            neighbours.vote(WITNESS)
            neighbours.search(0, min(memory.ring, stored), 0, True)
            neighbours.vote(NEIGHBOURS)
        if self._uses_ridge:
            self._ridge.predict(RIDGE)
        if self._uses_forest:
            self._forest.predict(FOREST)
        self._mixer.predict()

    def _learn_row(self, watch_drift: bool) -> None:
        rows = self._learnt[0]
        surprise = self._mixer.learn()
        rescaled = self._scaler.learn()
        self._memory.add()
        self._clusters.learn()
        if self._uses_ridge:
            self._ridge.learn()
            if rescaled or rows % self._solve_rows == 0:
                self._ridge.solve()
        if self._uses_forest:
            self._forest.learn()
        if rescaled:
            self._recode()
        if self._uses_trees:
            self._votes.learn(watch_drift)
        if self._uses_forest:
            self._tend_forest(rows, surprise)
        if rows % REVIEW_ROWS == 0:
            self._review(watch_drift)

    def _recode(self) -> None:
        """Renew the memory's codes and the neighbours' metric, from the scaler and the ridge directions."""
        features, labels = len(self.features), len(self.labels)
        weights, spreads = self._arrays["ridge.weights"][0], self._arrays["ridge.spreads"][0]
        # Each direction is in units of twice its spread within a class, so that far-out rows stay in range.
        self._arrays["memory.axes"][:] = (weights / (2 * spreads[:, None] + 1e-3)).clip(-1e3, 1e3)
        self._memory.recode()
        factors = np.ones(features + labels)
        factors[features:] = 2 * PROJECTION_WEIGHT * (features / labels) ** 0.5
        self._neighbours.set_metric(0, factors)

    def _tend_forest(self, rows: int, surprise: float) -> None:
        credit = self._credit[0] + 1 / min(2 + rows / 32, REGROW_ROWS) + surprise * surprise / SURPRISE
        if credit >= 1:
            credit = 0.0
            self._forest.regrow(self._memory.size())
        self._credit[0] = credit

    def _review(self, watch_drift: bool) -> None:
        merged = self._clusters.review()
        if merged and watch_drift:
            self._report("labels", merged, "regrouped the labels")
        if self._uses_trees:
            self._views.review(self._partition())

    def _partition(self) -> list[int]:
        return [0] * len(self.labels) if "clusters" in self.without else self._clusters.partition()

    def _importances(self) -> Array:
        stored = self._memory.size()
        codes, truth = self._arrays["memory.codes"], self._arrays["memory.truth"]
        return information_gain(codes[:stored, : len(self.features)], truth[:stored])

    def _rebuild(self) -> None:
        self._memory.recode()
        for _ in range(FOREST_TREES):
            self._forest.regrow(self._memory.size())

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        self._memory.inherit(old._memory, kept)
        self._memory.recode()
        self._arrays["ridge.rows"][:] = 0
        for place in range(self._memory.size()):
            self._memory.recall(place)
            self._ridge.learn()
        self._ridge.solve()
        self._recode()
        self._rebuild()
        for _ in range(2 * self._memory.size()):
            self._memory.recall_any()
            self._votes.learn(False)
