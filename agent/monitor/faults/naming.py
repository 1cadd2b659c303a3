"""Holds the model's names against the signatures of the episodes that taught them."""

import msgspec
import numpy as np

from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner
from ihomer_lite.naming import Namer, NamerState
from ihomer_lite.signatures import Signatures
from ihomer_lite.stages.core.decision_kernel import biased

_UNLEARNT = 0.75
_OVER = 0.2  # the probability below which a trouble whose name was denied has ended


class SavedNaming(msgspec.Struct):
    """A `NamerState`, and the names that have been denied."""

    shares: Table
    moments: Table
    names: Table
    denied: dict[str, str] = {}


class Naming:
    def __init__(self, channels: list[str], labels: list[str], saved: SavedNaming | None) -> None:
        self._channels, self._labels, self._saved = channels, labels, saved
        self._namer: Namer | None = None
        self._followed: object = None
        # Fault -> the label that says that the present trouble is not that one, however much alike they look.
        self._denied = {x: key for x, key in saved.denied.items() if x in labels} if saved else {}
        self.ruled: list[int] = []  # the faults in which a signature has a say
        self.shown_by_baseline: list[int] = []  # those whose alarms need `abnormal`

    @property
    def active(self) -> bool:
        return self._namer is not None

    def follow(self, model: Learner, left: frozenset[str], set_aside: tuple[str, ...]) -> None:
        """`left` are the faults that something other than an episode taught, which need resemble none."""
        carried = model.extra(Signatures)
        if (carried, left, set_aside) == self._followed:
            return
        saved, self._followed = self.saved(), (carried, left, set_aside)
        signatures = carried and carried.without(set_aside)
        self._saved, self._namer, self.ruled, self.shown_by_baseline = None, None, [], []
        if not signatures or not signatures.faults.any():
            self._denied = {}
            return
        self._namer = namer = Namer(signatures, self._channels, self._labels, left)
        if saved:
            namer.state = _carried(saved, namer.state, signatures)
        self.ruled = namer.columns[namer.columns >= 0].tolist()
        self.shown_by_baseline = [
            int(column)
            for column, episodes in zip(namer.columns, signatures.faults.T > 0, strict=True)
            if column >= 0 and signatures.shown[episodes].all()
        ]

    def note(self, label_id: str, says: dict[str, bool], *, of_now: bool) -> None:
        """A label has been sent or amended; or retracted, and `says` nothing."""
        self._denied = {x: key for x, key in self._denied.items() if key != label_id and not says.get(x)}
        if of_now and self._namer:
            self._denied |= {x: label_id for x, present in says.items() if not present and x in self._labels}

    def name(
        self, model: Learner, described: Floats, steady: np.ndarray, predicted: tuple[Floats, np.ndarray]
    ) -> None:
        """Rewrite the model's probabilities and decisions."""
        assert self._namer
        probabilities, ruled = predicted[0], np.array(self.ruled, int)
        # A model on readings cannot learn a sister's lesson, so there the signature speaks alone.
        probabilities[:, ruled[~model.seen[ruled]]] = _UNLEARNT
        self._namer.name(described, steady, *predicted, biased(0.5, model.recall_bias))
        for fault in list(self._denied):
            column = self._labels.index(fault)
            lasts = np.logical_and.accumulate(probabilities[:, column] >= _OVER)
            probabilities[lasts, column], predicted[1][lasts, column] = 0, False
            if not lasts.all():
                del self._denied[fault]

    def saved(self) -> SavedNaming | None:
        if not self._namer:
            return self._saved
        shares, moments, names = map(Table, _columns(self._namer.signatures), self._namer.state)
        return SavedNaming(shares, moments, names, dict(self._denied))


def _columns(signatures: Signatures) -> list[list[str]]:
    return [list(names) for names in (signatures.keys, signatures.channels, signatures.labels)]


def _carried(saved: SavedNaming, fresh: NamerState, signatures: Signatures) -> NamerState:
    arrays, tables = [], (saved.shares, saved.moments, saved.names)
    for table, blank, names in zip(tables, fresh, _columns(signatures), strict=True):
        kept = table.under(names) if len(table.rows) == len(blank) else blank
        arrays.append(np.where(np.isfinite(kept), kept, blank))
    return NamerState(*arrays)
