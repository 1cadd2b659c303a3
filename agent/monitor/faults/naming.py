"""Holds the model's names against the signatures of the episodes that taught them."""

from collections.abc import Collection

import msgspec
import numpy as np

from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner
from ihomer_lite.naming import Namer, NamerState
from ihomer_lite.signatures import Signatures
from ihomer_lite.stages.core.decision_kernel import biased

_UNLEARNT = 0.75


class SavedNaming(msgspec.Struct):
    """A `NamerState`."""

    shares: Table
    moments: Table
    names: Table


class Naming:
    def __init__(self, channels: list[str], labels: list[str], saved: SavedNaming | None) -> None:
        self._channels, self._labels, self._saved = channels, labels, saved
        self._namer: Namer | None = None
        self._left: Collection[str] = ()
        self.shown_by_baseline: list[int] = []  # the faults that always came with `abnormal`

    @property
    def active(self) -> bool:
        return self._namer is not None

    def follow(self, model: Learner, left: frozenset[str]) -> None:
        """`left` are the faults that something other than an episode taught, which need resemble none."""
        signatures, namer = model.extra(Signatures), self._namer
        if signatures is (namer.signatures if namer else None) and left == self._left:
            return
        saved, self._left, self._namer, self.shown_by_baseline = self.saved(), left, None, []
        if not signatures:
            return
        self._namer = namer = Namer(signatures, self._channels, self._labels, left)
        if saved:
            namer.state = _carried(saved, namer.state, signatures)
        self.shown_by_baseline = [
            int(column)
            for column, episodes in zip(namer.columns, signatures.faults.T > 0, strict=True)
            if column >= 0 and signatures.shown[episodes].all()
        ]

    def name(
        self, model: Learner, described: Floats, steady: np.ndarray, predicted: tuple[Floats, np.ndarray]
    ) -> None:
        """Rewrite the model's probabilities and decisions."""
        assert self._namer
        probabilities, ruled = predicted[0], self._namer.columns[self._namer.columns >= 0]
        # A model on readings cannot learn a sister's lesson, so there the signature speaks alone.
        probabilities[:, ruled[~model.seen[ruled]]] = _UNLEARNT
        self._namer.name(described, steady, *predicted, biased(0.5, model.recall_bias))

    def saved(self) -> SavedNaming | None:
        if not self._namer:
            return self._saved
        return SavedNaming(*map(Table, _columns(self._namer.signatures), self._namer.state))


def _columns(signatures: Signatures) -> list[list[str]]:
    return [list(names) for names in (signatures.keys, signatures.channels, signatures.labels)]


def _carried(saved: SavedNaming, fresh: NamerState, signatures: Signatures) -> NamerState:
    arrays = []
    for table, blank, names in zip(msgspec.structs.astuple(saved), fresh, _columns(signatures), strict=True):
        kept = table.under(names) if len(table.rows) == len(blank) else blank
        arrays.append(np.where(np.isfinite(kept), kept, blank))
    return NamerState(*arrays)
