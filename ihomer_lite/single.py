"""The frame for a learner of one method: calibration, an exemplar memory and the watch for concept drift."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from ihomer_lite import verification
from ihomer_lite.base import Learner
from ihomer_lite.relevance import gain_in_memory
from ihomer_lite.stages.core import mixer_kernel, pairs_kernel
from ihomer_lite.stages.memory import concept_kernel, memory_kernel, neighbours_kernel
from ihomer_lite.state import Array, Axis, FieldTable, largest_fit, scratch

# The lines of `row.record`. The method writes its log-odds to SCORE, and may keep more from OWN on.
SCORE, EPOCH, WITNESS, OWN = range(1, 5)
NEIGHBOUR_COUNT = 10
FEWEST_ROWS = 128
#: When no label is given more than this, the witness has nothing to claim and is not asked.
CLEARLY_HEALTHY = 0.003


class SingleMethod(Learner):
    """A subclass supplies ``_fields``, ``_score`` and ``_train``, and extends ``_bind``."""

    #: Log-odds for each unit of the method's score, until calibration has found better.
    _slope: ClassVar[float] = 1.0

    @abstractmethod
    def _score(self) -> None:
        """Write a score for ``row.z`` and ``row.code`` to the line ``SCORE``."""

    @abstractmethod
    def _train(self, watch_drift: bool) -> None:
        """Learn the row, which is in the memory already. This may overwrite the row."""

    def _relearn(self) -> None:
        """Called when a drift has rewritten some of the memory's labels."""

    @staticmethod
    def _frame_fields(
        features: Axis, labels: Axis, budget: int, most_rows: int, own_lines: int = 0
    ) -> FieldTable:
        """The frame's arrays, with as long a memory as fits."""

        def table(rows: int) -> FieldTable:
            return (
                mixer_kernel.fields(labels, 1)
                | pairs_kernel.fields(labels)
                | concept_kernel.fields(labels)
                | verification.fields(labels)
                | memory_kernel.fields(features, labels, rows)
                | neighbours_kernel.fields(labels, rows, NEIGHBOUR_COUNT)
                | {"row.record": scratch("f4", OWN + own_lines, labels)}
            )

        return table(largest_fit(table, budget, FEWEST_ROWS, most_rows))

    def _bind(self) -> None:
        arrays = self._arrays
        self._memory = memory_kernel.Memory(arrays, self._random, self._scaler)
        self._neighbours = neighbours_kernel.Neighbours(arrays)
        self._mixer = mixer_kernel.Mixer(arrays, np.array([self._slope]))
        self._pairs = pairs_kernel.Pairs(arrays)
        self._concept = concept_kernel.Concept(arrays, self._memory, self._neighbours, WITNESS)
        self._verification = verification.Verification(arrays, self._memory, self._neighbours)
        self._probation = arrays["verification.left"].data

    def _predict_row(self) -> None:
        self._scaler.standardise()
        self._memory.encode()
        self._score()
        if suspected := self._mixer.predict() >= CLEARLY_HEALTHY:
            self._neighbours.search(self._memory.ring, self._memory.size())
            self._neighbours.vote(WITNESS)
        self._concept.note(suspected)

    def _learn_row(self, watch_drift: bool) -> None:
        self._mixer.learn()
        if self._scaler.learn():
            self._memory.recode()
        self._memory.add()
        self._pairs.learn(watch_drift)
        drifted = self._concept.learn(watch_drift)
        self._train(watch_drift)
        if drifted:
            self._meet_drift()
        elif self._probation[0] and watch_drift and (rewritten := self._verification.step()):
            self._concept.clear(rewritten)
            for label in rewritten:
                self._mixer.outdate(label)
            self._relearn()

    def _meet_drift(self) -> None:
        labels, onset = self._concept.take_alarm()
        self._verification.begin(onset)
        self._mixer.restart()
        self._report("concept", labels, "is checking its stored rows against new labels")

    def _importances(self) -> Array:
        return gain_in_memory(self._arrays)

    def _rebuild(self) -> None:
        self._memory.recode()

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:
        self._memory.inherit(old._arrays, kept)
        self._arrays["concept.first"][:] = (self._arrays["memory.truth"] == 1).any(axis=0)
