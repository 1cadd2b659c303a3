"""iHOMER+: label clusters, Hoeffding adaptive trees and three views, around one exemplar memory."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from ihomer_lite import verification, views
from ihomer_lite.base import DEFAULT_BUDGET, Learner
from ihomer_lite.relevance import gain_in_memory
from ihomer_lite.stages.core import mixer_kernel, work_budget_kernel
from ihomer_lite.stages.forest import forest_kernel
from ihomer_lite.stages.hoeffding import trees_kernel, votes_kernel
from ihomer_lite.stages.linear import network_kernel, preconditioner_kernel, ridge_kernel
from ihomer_lite.stages.memory import concept_kernel, memory_kernel, neighbours_kernel
from ihomer_lite.state import Array, Axis, FieldTable, largest_fit, padded, scratch

#: What ``without`` can leave out.
PARTS = (
    "clusters",
    "views",
    "trees",
    "neighbours",
    "ridge",
    "rebuilt-trees",
    "network",
    "rehearsal",
    "shedding",
)

# The lines of `row.record`. The mixer reads those from VIEWS to NETWORK.
VIEWS, NEIGHBOURS, RIDGE, FAST_RIDGE, FOREST, NETWORK, EPOCH, WITNESS, EACH_VIEW = range(1, 10)
#: The part on each of the mixer's lines, and its weight at the start.
_START = (
    ("trees", 0.1),
    ("neighbours", 0.25),
    ("ridge", 0.1),
    ("ridge", 0.05),
    ("rebuilt-trees", 0.35),
    ("network", 0.25),
)

#: Stored rows, at up to the default budget. Larger budgets store up to four times as many.
MOST_ROWS = 4096
FEWEST_ROWS = 128
NEIGHBOUR_COUNT = 10
FOREST_TREES = 12
FOREST_LEAVES = 512
UNITS = 32
#: Every other rehearsal takes the hardest of this many rows. The views' trees join in a row's first.
DRAWS = 32
#: Stored rows that a new view learns before it starts.
WARM_START = 256
#: When the other parts give every label less than this, the neighbours are not asked.
CLEARLY_HEALTHY = 0.005
HEALTHY_VOTE = -4.0


def checked_parts(without: Iterable[str], parts: tuple[str, ...]) -> tuple[str, ...]:
    chosen = tuple(without)
    if unknown := [part for part in chosen if part not in parts]:
        raise ValueError(f"cannot leave out {unknown[0]!r:.40}: the parts are {', '.join(parts)}")
    return chosen


def _warm_up(memory: Any, preconditioner: Any, trees: Any, view: int) -> None:
    for _ in range(min(WARM_START, memory.size())):
        memory.recall_any()
        preconditioner.aim()
        trees.rehearse(view)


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
        without: Iterable[str] = (),
    ) -> None:
        self.without = checked_parts(without, PARTS)
        super().__init__(features, labels, memory_budget, max_depth, seed, recall_bias)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self._views.describe(self.labels)

    def _options(self) -> dict[str, Any]:
        return {"without": self.without}

    def _fields(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        def tree_fields(leaves: int) -> FieldTable:
            return trees_kernel.fields(features, labels, votes_kernel.VIEWS, leaves)

        fixed = (
            views.fields(labels)
            | ridge_kernel.fields(features, labels)
            | preconditioner_kernel.fields(features)
            | network_kernel.fields(features, labels, UNITS)
            | mixer_kernel.fields(labels, len(_START))
            | concept_kernel.fields(labels)
            | verification.fields(labels)
            | work_budget_kernel.fields()
            | {"row.record": scratch("f4", EACH_VIEW + votes_kernel.VIEWS, labels)}
        )

        def table(pool: int, rows: int) -> FieldTable:
            leaves = min(rows // 8, FOREST_LEAVES)
            return (
                fixed
                | tree_fields(pool)
                | memory_kernel.fields(features, labels, rows, projections=labels)
                | neighbours_kernel.fields(labels, rows, NEIGHBOUR_COUNT)
                | forest_kernel.fields(labels, rows, padded(features + labels), FOREST_TREES, leaves)
            )

        # The Hoeffding trees take a sixth of the budget if it can be spared, and the memory what is left.
        pool = largest_fit(tree_fields, budget // 6, 3, min(2**self.max_depth + 1, views.MOST_LEAVES))
        pool = largest_fit(lambda size: table(size, FEWEST_ROWS), budget, 3, pool)
        most = min(max(MOST_ROWS, self.memory_budget // 1024), 4 * MOST_ROWS)
        return table(pool, largest_fit(lambda rows: table(pool, rows), budget, FEWEST_ROWS, most))

    def _bind(self) -> None:
        arrays = self._arrays
        self._uses_trees, self._uses_neighbours, self._uses_ridge, self._uses_forest, self._uses_network = (
            part not in self.without for part in ("trees", "neighbours", "ridge", "rebuilt-trees", "network")
        )
        self._rehearses = "rehearsal" not in self.without
        self._memory = memory_kernel.Memory(arrays, self._random, self._scaler)
        self._neighbours = neighbours_kernel.Neighbours(arrays)
        self._ridge = ridge_kernel.Ridge(arrays)
        self._preconditioner = preconditioner_kernel.Preconditioner(arrays)
        self._network = network_kernel.Network(arrays, self._random)
        columns = len(self.features) + len(self.labels) * self._uses_ridge
        self._forest = forest_kernel.Forest(arrays, self._random, columns, 2 * self.max_depth)
        self._views = views.Views(
            arrays,
            self.max_depth,
            (VIEWS, EACH_VIEW),
            self.without if self._uses_trees else (*self.without, "views"),
            partial(_warm_up, self._memory, self._preconditioner),
        )
        self._votes, self._clusters = self._views.votes, self._views.clusters
        start = np.array([weight * (part not in self.without) for part, weight in _START])
        self._mixer = mixer_kernel.Mixer(arrays, 1.1 * start / max(start.sum(), 0.1))
        self._concept = concept_kernel.Concept(arrays, self._memory, self._neighbours, WITNESS)
        self._verification = verification.Verification(arrays, self._memory, self._neighbours)
        self._work_budget = work_budget_kernel.WorkBudget(arrays)
        # A memoryview reads one number several times faster than an array does.
        self._learnt, self._probation = arrays["stream.learnt"].data, arrays["verification.left"].data
        self._grown = arrays["forest.grown"].data

    def _predict_row(self) -> None:
        self._scaler.standardise()
        self._memory.encode()
        if self._uses_trees:
            self._votes.predict()
        if self._uses_ridge:
            self._ridge.predict(RIDGE)
        if self._uses_forest:
            self._forest.predict(FOREST)
        if self._uses_network:
            self._network.predict(NETWORK)
        self._neighbours.abstain(NEIGHBOURS, HEALTHY_VOTE * self._uses_neighbours)
        if self._mixer.predict() < CLEARLY_HEALTHY:
            self._concept.note(False)
        else:
            self._ask_neighbours()

    def _ask_neighbours(self) -> None:
        """The store alone is the witness for concept drift; with the ring, it votes."""
        neighbours, ring, stored = self._neighbours, self._memory.ring, self._memory.size()
        neighbours.search(ring, stored)
        neighbours.vote(WITNESS)
        self._concept.note(True)
        if self._uses_neighbours:
            neighbours.search(0, min(ring, stored), True)
            neighbours.vote(NEIGHBOURS)
            self._mixer.remix()

    def _learn_row(self, watch_drift: bool) -> None:
        rows, memory = self._learnt[0], self._memory
        surprise = self._mixer.learn()
        rescaled = self._scaler.learn()
        memory.add()
        self._clusters.learn(watch_drift)
        drifted = self._concept.learn(watch_drift)
        self._ridge.learn()
        if self._uses_forest and surprise >= CLEARLY_HEALTHY:
            self._forest.learn()
        self._preconditioner.aim()
        if self._uses_trees:
            self._votes.learn(watch_drift)
        if self._uses_network:
            memory.rate(self._network.learn())
        self._keep_up(rows, surprise, rescaled, drifted, watch_drift)

    def _keep_up(self, rows: int, surprise: float, rescaled: bool, drifted: bool, watch_drift: bool) -> None:
        """The work that does not come with every row. It may overwrite the row."""
        if self._rehearses:
            self._rehearse(self._work_budget.rehearsals_due(surprise, watch_drift))
        tree_due = self._uses_forest and self._work_budget.tree_due(
            surprise, watch_drift, self._mixer.weight(FOREST)
        )
        busy = rescaled or drifted
        if rescaled:
            self._recode()
        elif self._ridge.is_due(rows):
            busy = True
            self._ridge.solve()
        if drifted:
            self._meet_drift()
        elif self._probation[0] and watch_drift:
            busy |= self._verify()
        if rows % views.VIEW_ROWS == 0:
            if (moved := self._views.review(rows)) and watch_drift:
                self._report("labels", moved, "reviewed the label clusters")
        elif tree_due and not busy:  # one long job a row is enough
            self._regrow()

    def _regrow(self) -> None:
        self._work_budget.spend(self._forest.regrow(self._memory.size()))
        if self._grown[0] % FOREST_TREES == 0:
            self._scaler.hasten()

    def _rehearse(self, count: int) -> None:
        memory = self._memory
        for turn in range(count):
            memory.recall_any(1 if turn % 2 else DRAWS)
            self._preconditioner.aim()
            if self._uses_network:
                memory.rate(self._network.learn())
            if turn == 0 and self._uses_trees:
                self._votes.rehearse()

    def _recode(self) -> None:
        """Renew all that rests on the scaler: the ridge, the preconditioner, and the memory's codes."""
        self._ridge.solve()
        self._ridge.invert()
        if self._uses_ridge:
            weights, spreads = self._arrays["ridge.weights"][0], self._arrays["ridge.spreads"][0]
            # Each is in units of twice its spread within a class, so that far-out rows stay in range.
            self._arrays["memory.axes"][:] = (weights / (2 * spreads[:, None] + 1e-3)).clip(-1e3, 1e3)
        self._memory.recode()

    def _meet_drift(self) -> None:
        labels, onset = self._concept.take_alarm()
        self._mixer.restart()
        self._views.start_background()
        if "shedding" not in self.without:
            self._verification.begin(onset)
        self._report("concept", labels, "started a new view, and is checking its stored rows afresh")

    def _verify(self) -> bool:
        """Go on verifying the memory, and bring the parts into line. Returns whether that took long."""
        labels = self._verification.step()
        if labels:
            self._concept.clear(labels)
            for label in labels:
                self._mixer.outdate(label)
                self._ridge.relearn(label, self._memory.size())
            self._work_budget.grant(FOREST_TREES // 2)
            self._scaler.hasten()
        return labels is not None

    def _importances(self) -> Array:
        return gain_in_memory(self._arrays)

    def _rebuild(self) -> None:
        self._memory.recode()
        if not self._arrays["forest.counts"].any():  # Format 1 left the forest out.
            self._grow_forest()

    def _grow_forest(self) -> None:
        """The trees of a new forest are independent, or all would follow the first."""
        for _ in range(FOREST_TREES):
            self._forest.regrow(self._memory.size(), False)

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        """The ridge, the trees and the forest learn again from the memory."""
        self._memory.inherit(old._arrays, kept)
        stored = self._memory.size()
        for place in range(stored):
            self._memory.recall(place)
            self._ridge.learn()
        self._arrays["concept.first"][:] = (self._arrays["memory.truth"] == 1).any(axis=0)
        self._recode()
        self._grow_forest()
        self._arrays["row.record"][EACH_VIEW:] = np.nan  # no view predicted these rows
        for _ in range(stored):
            self._memory.recall_any()
            self._preconditioner.aim()
            self._votes.learn(False)
            self._memory.rate(self._network.learn())
