"""The three views, each a partition of the labels with its trees, and how they change places."""

import math
from typing import Any

import numpy as np

from ihomer_lite.stages.hoeffding import votes_kernel
from ihomer_lite.state import Arrays, Axis, Field, FieldTable

ROLES = ("active", "secondary", "background")
ACTIVE, SECONDARY, BACKGROUND = range(3)
SIGNIFICANCE = 0.01
#: Rows that a view is given before it is judged, and before it must make way for a newer clustering.
PROBATION = 200
TENURE = 2000
#: Stored rows that a new view learns before it starts.
WARM_START = 256


def fields(labels: Axis) -> FieldTable:
    return votes_kernel.fields(labels) | {"views.places": Field("u1", (3,), 0, 2)}  # the view in each role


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
    def __init__(
        self,
        arrays: Arrays,
        trees: Any,
        votes: Any,
        memory: Any,
        preconditioner: Any,
        without: tuple[str, ...],
    ) -> None:
        self._trees, self._windows, self._memory = trees, votes.windows, memory
        self._preconditioner, self._only_active = preconditioner, "views" in without
        self._lead, self._places, self._errors = (
            arrays["trees.lead"],
            arrays["views.places"],
            arrays["views.errors"],
        )
        self._running, self._age, self._signals = (
            arrays[f"views.{name}"] for name in ("running", "age", "signals")
        )
        self._apart = [0 if "clusters" in without else label for label in range(self._lead.shape[1])]
        self._places[:] = ACTIVE, SECONDARY, BACKGROUND

    def begin(self, newest: list[int]) -> None:
        """Start the active view with each label on its own, and the secondary on the newest clustering."""
        self._running[:] = 0
        self._start(ACTIVE, self._apart)
        if not self._only_active:
            self._start(SECONDARY, newest)

    def review(self, newest: list[int]) -> None:
        if self._only_active:
            return
        signals = self._signals[self._places]
        self._signals[:] = 0
        if self._running[self._places[BACKGROUND]]:
            if self._beats(BACKGROUND, SECONDARY):
                self._swap(BACKGROUND, SECONDARY)
                self._running[self._places[BACKGROUND]] = 0
            elif self._age[self._places[BACKGROUND]] >= TENURE // 2:
                self._running[self._places[BACKGROUND]] = 0
        elif signals[ACTIVE] and signals[SECONDARY]:
            self.start_background(newest)
        if self._beats(SECONDARY, ACTIVE):
            self._swap(SECONDARY, ACTIVE)
        if self._age[self._places[SECONDARY]] >= TENURE and newest not in (
            self._held(ACTIVE),
            self._held(SECONDARY),
        ):
            self._start(SECONDARY, newest)

    def start_background(self, newest: list[int]) -> None:
        if not self._only_active:
            self._start(
                BACKGROUND,
                newest if self._apart in (self._held(ACTIVE), self._held(SECONDARY)) else self._apart,
            )

    def describe(self, labels: tuple[str, ...]) -> list[dict[str, Any]]:
        return [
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
        for _ in range(min(WARM_START, self._memory.size())):
            self._memory.recall_any()
            self._preconditioner.aim()
            self._trees.rehearse(view)
