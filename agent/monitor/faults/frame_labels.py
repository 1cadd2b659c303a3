"""What has taught the model besides work orders: the labels on frames, and a pushed model's own rows."""

import numpy as np

from agent.monitor.faults.alignment import ALIGNED
from agent.monitor.faults.labelled_rows import Examples, RowLayout
from agent.monitor.frames import Floats
from ihomer_lite import Learner
from ihomer_lite.signatures import Signatures

_REPORTS_PER_ANSWER = 96  # frames that report a fault, for each set of healthy rows that answers them
_EXAMPLES = 64  # kept per fault, and for no fault
_MOST_UNNAMED = 16  # frames in a row that report a fault which its signatures do not name


class FrameLabels:
    """`unsigned` are the faults that were taught in a way that left no signature."""

    def __init__(
        self,
        layout: RowLayout,
        examples: dict[str, Examples],
        credit: dict[str, float],
        unsigned: list[str] | None,
        unnamed: dict[str, int],
    ) -> None:
        self._layout, faults = layout, layout.faults
        # Frames that only ever say "true" would teach that everything is that fault. For each fault, how many
        # more may say so before the history must supply health; infinite once a frame has said "false".
        self._credit = np.array([credit.get(fault, 0.0) for fault in faults])
        # By fault, and "" for none. A fault that has to be relearnt keeps these.
        self._examples = {
            fault: layout.unpacked(examples[fault]) if fault in examples else layout.empty()
            for fault in ["", *faults]
        }
        self._unnamed = np.array([unnamed.get(fault, 0) for fault in faults])
        self._noted: list[Floats] = []
        self._noted_rows = 0
        self.unsigned = self._reported() if unsigned is None else frozenset(unsigned) & set(faults)

    @property
    def unanswered(self) -> np.ndarray:
        """For each fault, whether frames have reported it and healthy rows are due."""
        return self._credit < 0

    @property
    def credit(self) -> dict[str, float]:
        return dict(zip(self._layout.faults, self._credit.tolist(), strict=True))

    @property
    def unnamed(self) -> dict[str, int]:
        return dict(zip(self._layout.faults, self._unnamed.tolist(), strict=True))

    def may_need_health(self, labels: Floats) -> bool:
        credit = self._credit
        return not np.isinf(credit).all() and bool(((labels == 1) & (credit < np.inf)).any())

    def room(self, labels: Floats, signed: list[int]) -> int:
        """How many of the frames with these labels may pass before `unanswered` or `unsigned` changes."""
        if len(labels) == 1:
            return 1
        due = np.zeros(len(labels), bool)
        if not np.isinf(self._credit).all():
            spent = np.cumsum(labels == 1, axis=0) > self._credit
            due |= ((labels == 0) & (self._credit < np.inf) | spent & ~self.unanswered).any(axis=1)
        if len(self.unsigned) < len(self._credit) and (reports := labels == 1).any():
            due |= (reports.cumsum(axis=0) > self._patience(signed)).any(axis=1)
        return int(due.argmax()) + 1 if due.any() else len(labels)

    def compare(self, labels: Floats, named: np.ndarray, signed: list[int]) -> None:
        """A fault that frames report becomes `unsigned`; one of `signed` only if it goes on unnamed."""
        if len(self.unsigned) == len(self._credit) or not (reports := labels == 1).any():
            return
        since_named = ~np.logical_or.accumulate((reports & named)[::-1])[::-1]
        misses = (reports & since_named).sum(axis=0)
        self._unnamed = np.minimum(self._unnamed * since_named[0] + misses, _MOST_UNNAMED + 1)
        lost = reports.any(axis=0) & ((self._unnamed > _MOST_UNNAMED) | ~self._among(signed))
        self.unsigned |= {self._layout.faults[column] for column in np.flatnonzero(lost)}

    def note(self, features: Floats, baseline_id: int, labels: Floats) -> bool:
        """Remember frames that carried labels. True if they have just made healthy rows due."""
        self._keep(self._layout.rows(features, baseline_id, labels))
        if np.isinf(self._credit).all():
            return False
        before = self._credit
        self._credit = np.where((labels == 0).any(axis=0), np.inf, before - (labels == 1).sum(axis=0))
        return bool((self.unanswered & (before >= 0)).any())

    def answer(self, absent: np.ndarray) -> None:
        """Healthy rows have been queued for these faults."""
        self._credit[self.unanswered & absent] = _REPORTS_PER_ANSWER

    def inherit(self, model: Learner) -> None:
        features, labels = model.exemplars(latest=4 * _EXAMPLES)
        self._keep(self._layout.rows(features, ALIGNED, labels))
        signatures = model.extra(Signatures) or Signatures.empty()
        self.unsigned = self._reported() - signatures.known_faults

    def rows(self) -> list[Floats]:
        self._file()
        return list(self._examples.values())

    def packed(self) -> dict[str, Examples]:
        self._file()
        return {fault: self._layout.packed(rows) for fault, rows in self._examples.items()}

    def _patience(self, signed: list[int]) -> Floats:
        """For each fault, how many more frames may report it and leave `unsigned` as it is."""
        left = (_MOST_UNNAMED - self._unnamed) * self._among(signed)
        return np.where([fault in self.unsigned for fault in self._layout.faults], np.inf, left)

    def _among(self, columns: list[int]) -> np.ndarray:
        return np.bincount(np.array(columns, int), minlength=len(self._credit)) > 0

    def _reported(self) -> frozenset[str]:
        self._file()
        return frozenset(fault for fault, rows in self._examples.items() if fault and len(rows))

    def _keep(self, rows: Floats) -> None:
        self._noted.append(rows)
        self._noted_rows += len(rows)
        if self._noted_rows >= 128:
            self._file()

    def _file(self) -> None:
        if not self._noted:
            return
        rows, self._noted, self._noted_rows = np.concatenate(self._noted), [], 0
        present, absent = self._layout.targets(rows) == 1, self._layout.targets(rows) == 0
        for fault, chosen in zip(
            self._examples, [absent.any(axis=1) & ~present.any(axis=1), *present.T], strict=True
        ):
            if chosen.any():
                most = _EXAMPLES if fault else 4 * _EXAMPLES
                self._examples[fault] = np.vstack([self._examples[fault], rows[chosen][-most:]])[-most:]
