"""The labels that stand, the asset's own and its sisters', and what each says of the faults it omits."""

from collections.abc import Collection

import numpy as np

from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats
from ihomer_lite.company import changed_company, together

_COMPANY_ORDERS = 200


def reported(*labels: Label) -> set[str]:
    return {fault for label in labels for fault in label.faults}


class Orders:
    """As they stand now, less those that later ones have `superseded`."""

    def __init__(
        self, journal: Journal, borrowed: Borrowed, faults: list[str], superseded: Collection[str]
    ) -> None:
        self._journal, self.faults = journal, faults
        self.own = [label for label in journal.standing() if label.id not in superseded]
        self.borrowed = {key: label for key, label in borrowed.standing().items() if key not in superseded}
        self.standing = [*self.borrowed.values(), *self.own]
        self._together = together(self._label_sets(self.standing))

    @property
    def companions(self) -> dict[str, list[str]]:
        """For each fault that has some, the others that usually come with it."""
        others = self._together & ~np.eye(len(self.faults), dtype=bool)
        return {
            fault: [self.faults[other] for other in np.flatnonzero(row)]
            for fault, row in zip(self.faults, others, strict=True)
            if row.any()
        }

    def changed_company(self, order: Label) -> list[str]:
        """The faults that `order` shows to have come to occur with others than before."""
        earlier = [label for label in self.own if label != order and label.span[1] <= order.span[1]]
        sets = self._label_sets([*sorted(earlier, key=lambda label: label.span[1])[-_COMPANY_ORDERS:], order])
        return [self.faults[fault] for fault in changed_company(sets)]

    def overlapping(self, label: Label) -> list[Label]:
        """The asset's orders for other faults whose episodes overlap this one's, retracted or not."""
        if label.id in self.borrowed or not (faults := reported(label)):
            return []
        start, end = self._journal.reach(label)
        others = (entry.label for entry in self._journal.entries.values() if reported(entry.label) - faults)
        return [other for other in others if _shared(self._journal.reach(other), (start, end)) > 0]

    def alongside(self, label: Label) -> list[Label]:
        """Of those, the ones that stand and that report another trouble, not the same one."""
        others = (other for other in self.overlapping(label) if other in self.own)
        return [other for other in others if not self._coincide(label, other)]

    def targets(self, label: Label) -> Floats:
        """For each fault 1, 0 or NaN.

        An order for one fault is taken to mean that the others were absent, or any trouble would set off
        every name. That does not go for its usual companions, or what another order reports at the time.
        """
        given = np.array([label.labels.get(fault, np.nan) for fault in self.faults], float)
        if not (given == 1).any():
            return given
        targets = np.where(self._together[given == 1].any(axis=0), np.nan, 0)
        for other in self.overlapping(label):
            if other in self.own:
                theirs = np.isin(self.faults, list(reported(other)))
                targets[theirs] = 1 if self._coincide(label, other) else np.nan
        return np.where(np.isnan(given), targets, given)

    def _label_sets(self, labels: list[Label]) -> np.ndarray:
        sets = [[fault in faults for fault in self.faults] for faults in map(reported, labels) if faults]
        return np.array(sets, bool).reshape(-1, len(self.faults))

    def _coincide(self, label: Label, other: Label) -> bool:
        """Two orders for much the same time are two findings on one trouble."""
        one, two = self._journal.reach(label), self._journal.reach(other)
        return _shared(one, two) > 0.8 * max(one[1] - one[0], two[1] - two[0])


def _shared(one: tuple[float, float], other: tuple[float, float]) -> float:
    return min(one[1], other[1]) - max(one[0], other[0])
