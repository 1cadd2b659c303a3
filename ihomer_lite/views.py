"""The three views, each a partition of the labels with its trees, and how they change places."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ihomer_lite import clusters
from ihomer_lite.stages.hoeffding import trees_kernel, votes_kernel
from ihomer_lite.state import Arrays, Axis, Field, FieldTable

ROLES = ("active", "secondary", "background")
ACTIVE, SECONDARY, BACKGROUND = range(3)
SIGNIFICANCE = 0.01
#: Rows that a view is given before it is judged, and before it must make way for a newer clustering.
PROBATION = 200
TENURE = 2000
#: Rows between reviews of the views, and of the clusters.
VIEW_ROWS = 256
CLUSTER_ROWS = 768
MOST_LEAVES = 32


def fields(labels: Axis) -> FieldTable:
    places = {"views.places": Field("u1", (3,), 0, 2)}  # the view in each role
    return votes_kernel.fields(labels) | places | clusters.fields(labels)


def welch(first: tuple[float, float, float], second: tuple[float, float, float]) -> float:
    """The one-sided p-value for the first sample's mean being the lower. Each is (count, mean, variance)."""
    (n1, mean1, variance1), (n2, mean2, variance2) = first, second
    if min(n1, n2) < 2:
        return 1.0
    error1, error2 = variance1 / (n1 - 1) + 1e-30, variance2 / (n2 - 1) + 1e-30
    t = (mean2 - mean1) / math.sqrt(error1 + error2)
    freedom = (error1 + error2) ** 2 / (error1**2 / (n1 - 1) + error2**2 / (n2 - 1))
    # Student's t as a normal deviate (Wallace, 1959): within 1% of the p-value from 30 degrees of freedom.
    z = math.sqrt(freedom * math.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return math.erfc(math.copysign(z, t) / math.sqrt(2)) / 2


class Views:
    """``lines`` are those of ``Votes``. ``warm_up`` may teach a view's trees as it starts."""

    def __init__(
        self,
        arrays: Arrays,
        max_depth: int,
        lines: tuple[int, int],
        without: tuple[str, ...],
        warm_up: Callable[[Any, int], None] | None = None,
    ) -> None:
        self._trees = trees_kernel.Trees(arrays, max_depth)
        self.votes = votes_kernel.Votes(arrays, self._trees, *lines)
        self.clusters = clusters.Clusters(arrays)
        self._windows, self._warm_up = self.votes.windows, warm_up
        self._only_active, self._one_cluster = "views" in without, "clusters" in without
        self._lead, self._places, self._errors = (
            arrays["trees.lead"],
            arrays["views.places"],
            arrays["views.errors"],
        )
        self._running, self._age, self._signals = (
            arrays[f"views.{name}"] for name in ("running", "age", "signals")
        )
        self._apart = [0 if self._one_cluster else label for label in range(self._lead.shape[1])]
        self._places[:] = ACTIVE, SECONDARY, BACKGROUND
        # The active view starts with each label on its own, and the secondary on the newest clustering.
        self._start(ACTIVE, self._apart)
        if not self._only_active:
            self._start(SECONDARY, self._newest())

    def review(self, rows: int) -> list[int]:
        """Due every ``VIEW_ROWS`` rows. Returns the labels that have come to occur in other company."""
        moved = self.clusters.review() if rows % CLUSTER_ROWS == 0 else []
        if not self._only_active:
            self._change_places()
        return moved

    def _change_places(self) -> None:
        newest, signals = self._newest(), self._signals[self._places]
        self._signals[:] = 0
        if self._running[self._places[BACKGROUND]]:
            if self._beats(BACKGROUND, SECONDARY):
                self._swap(BACKGROUND, SECONDARY)
                self._running[self._places[BACKGROUND]] = 0
            elif self._age[self._places[BACKGROUND]] >= TENURE // 2:
                self._running[self._places[BACKGROUND]] = 0
        elif signals[ACTIVE] and signals[SECONDARY]:
            self.start_background()
        if self._beats(SECONDARY, ACTIVE):
            self._swap(SECONDARY, ACTIVE)
        if self._age[self._places[SECONDARY]] >= TENURE and newest not in (
            self._held(ACTIVE),
            self._held(SECONDARY),
        ):
            self._start(SECONDARY, newest)

    def start_background(self) -> None:
        if not self._only_active:
            taken = self._apart in (self._held(ACTIVE), self._held(SECONDARY))
            self._start(BACKGROUND, self._newest() if taken else self._apart)

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        views = [
            {
                "role": role,
                "clusters": [[labels[i] for i in np.flatnonzero(self._lead[view] == tree)] for tree in trees],
                "leaves": [self._trees.leaf_count(view, tree) for tree in trees],
                "rows": int(self._age[view]),
            }
            for role, view in zip(ROLES, self._places, strict=True)
            if self._running[view] or role == "active"
            for trees in [np.unique(self._lead[view])]
        ]
        return {"clusters": views[0]["clusters"], "views": views}

    def _newest(self) -> list[int]:
        return self._apart if self._one_cluster else self.clusters.partition()

    def _held(self, role: int) -> Any:
        return self._lead[self._places[role]].tolist()

    def _beats(self, challenger: int, holder: int) -> bool:
        first, second = self._places[challenger], self._places[holder]
        # Windows of unequal length cover different rows, so the challenger must also lead on the latest.
        return bool(
            self._age[first] >= PROBATION
            and self._errors[first].sum() < self._errors[second].sum()
            and welch(self._windows.summary(first), self._windows.summary(second)) < SIGNIFICANCE
        )

    def _swap(self, first: int, second: int) -> None:
        self._places[[first, second]] = self._places[[second, first]]

    def _start(self, role: int, partition: list[int]) -> None:
        view = int(self._places[role])
        self._trees.reset(view, partition)
        self._windows.clear(view)
        self._errors[view] = self._errors[self._places[ACTIVE]]
        self._running[view], self._age[view] = 1, 0
        if self._warm_up:
            self._warm_up(self._trees, view)
