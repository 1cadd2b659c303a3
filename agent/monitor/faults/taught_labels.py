"""Which labels the fault model has been taught, and so which are due, withdrawn or stale."""

import zlib
from contextlib import suppress

import msgspec
import numpy as np

from agent.monitor.baseline.baseline import Baseline
from agent.monitor.faults.episode_rows import MOST_EPISODES, Episode
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.label_reports import LabelReports
from agent.monitor.faults.labels import Label
from agent.monitor.faults.order_drift import OrderDrift
from agent.monitor.faults.orders import Orders, reported
from ihomer_lite.signatures import Signatures


class SavedTaught(msgspec.Struct, kw_only=True):
    """All keys are labels' ids, but for those of `companions`."""

    taught: dict[str, Label] = {}  # how far the labels that stand have been applied
    telling: dict[str, bytes] = {}  # for each of the asset's own orders, a bit for each of its kept rows
    borrowed: list[str] = []  # those of `taught` that came from other machines
    companions: dict[str, list[str]] = {}
    baselines: int | None = None  # a checksum of those that were complete when it last planned
    drift: OrderDrift = msgspec.field(default_factory=OrderDrift)
    reports: LabelReports = msgspec.field(default_factory=LabelReports)


class TaughtLabels:
    """The labels that mention a fault which has been `added` to the model are due again."""

    def __init__(self, journal: Journal, baseline: Baseline, saved: SavedTaught, added: set[str]) -> None:
        self._journal, self._baseline = journal, baseline
        self.labels = {key: label for key, label in saved.taught.items() if added.isdisjoint(label.labels)}
        self.telling, self._borrowed = dict(saved.telling), set(saved.borrowed)
        self._companions, self._baselines = saved.companions, saved.baselines
        self.drift, self.reports = saved.drift.copy(), saved.reports.copy()
        self._checksum = -1, 0

    @property
    def baselines_changed(self) -> bool:
        """Whether a first baseline has been completed or given up since `settle`."""
        return self._baselines != self._present_baselines()

    def untaught(self, orders: Orders) -> list[Label]:
        return [label for label in orders.standing if self.labels.get(label.id) != label]

    def withdrawn(self, orders: Orders) -> list[Label]:
        """What was taught and no longer stands as it was."""
        standing, not_in_journal = (
            {x.id: x for x in orders.standing},
            {*self._borrowed, *self.drift.superseded},
        )
        return [
            label
            for key, label in self.labels.items()
            if (standing.get(key) != label if key in not_in_journal else self.is_revised(label))
        ]

    def is_revised(self, taught: Label) -> bool:
        """Whether one of the asset's own labels has been retracted or amended, or its episode has moved."""
        entry, finding = self._journal.entries.get(taught.id), self.reports.findings.get(taught.id)
        if not entry:
            return False
        moved = finding is not None and finding.is_outdated(taught, entry.stretch)
        return entry.retracted or entry.label != taught or moved

    def close_ended(self, now: float) -> list[Label]:
        """Close the labels that were open and have ended. Returns those that have more to teach."""
        grown, reports = [], self.reports
        for label in self._journal.standing() if reports.open else ():
            if label.id not in reports.open or now < label.span[1]:
                continue
            with suppress(OSError):  # It stays open, and is tried again.
                episode, finding = self._journal.complete(label), reports.findings.get(label.id)
                del reports.open[label.id]
                if finding and self.labels.get(label.id) == label:
                    reports.send(label.id)
                    grown += [label] if episode.ts.max(initial=0) > finding.until else []
        return grown

    def stale(self, orders: Orders, withdrawn: list[Label], due: list[Label]) -> list[str]:
        """The faults of which something untrue has been taught."""
        stale = {fault for label in withdrawn for fault in label.labels}
        amended = {label.id for label in withdrawn}
        for label in due:  # Its faults were taught as absent from any other episode at that time.
            earlier = [x for x in orders.overlapping(label) if x.id in self.labels or x not in orders.own]
            if label.id in amended or earlier:
                stale |= reported(label, *earlier)
        companions, known = orders.companions, reported(*self.labels.values())
        stale |= {fault for fault in known if companions.get(fault) != self._companions.get(fault)}
        return [fault for fault in orders.faults if fault in stale]

    def to_relearn(self, orders: Orders, stale: list[str], signatures: Signatures) -> list[Label]:
        """The labels that speak of a `stale` fault, or whose signature took it from another order."""
        signed = {key: signatures.faults_of(episode) for episode, key in enumerate(signatures.keys)}
        mentions = (
            [label for label in orders.standing if fault in label.labels or fault in signed.get(label.id, ())]
            for fault in stale
        )
        return [label for labels in mentions for label in labels[-MOST_EPISODES:]]

    def misled(self, proved: list[Label]) -> list[Label]:
        """The labels that were taught against what `proved` orders now call a fault, with those orders."""
        misled: dict[str, Label] = {}
        for order in proved:
            reach = self._journal.reach(order)
            for name, finding in self.reports.findings.items():
                if name != order.id and name in self.labels and finding.rests_on(*reach):
                    misled |= {name: self.labels[name], order.id: order}
        return list(misled.values())

    def add(self, episode: Episode) -> None:
        label = episode.label
        self.labels[label.id] = label
        if episode.finding and episode.telling is not None:
            self.reports.found(label.id, episode.finding)
            self.telling[label.id] = np.packbits(episode.telling).tobytes()
        else:
            self._borrowed.add(label.id)

    def untold(self, orders: Orders) -> list[Label]:
        """The newest orders that were taught with no record of which rows did it, as in saved format 1."""
        taught = [x for x in orders.own if reported(x) and self.labels.get(x.id) == x]
        return [label for label in taught[-MOST_EPISODES:] if label.id not in self.telling]

    def tell(self, episode: Episode) -> None:
        """Record those rows, without calling for the order to be learnt again."""
        assert episode.telling is not None
        self.telling[episode.label.id] = np.packbits(episode.telling).tobytes()
        if self._baselines is None:
            self._baselines = self._present_baselines()

    def drop(self, label_id: str) -> None:
        self.labels.pop(label_id, None)
        self.telling.pop(label_id, None)
        self._borrowed.discard(label_id)

    def start_again(self) -> None:
        self.labels, self.telling, self._borrowed = {}, {}, set()
        self._companions, self._baselines = {}, None

    def settle(self, orders: Orders) -> None:
        """Note what the labels have now been taught under."""
        self._baselines, self._companions = self._present_baselines(), orders.companions

    def saved(self) -> SavedTaught:
        return SavedTaught(
            taught=self.labels,
            telling=self.telling,
            borrowed=sorted(self._borrowed),
            companions=self._companions,
            baselines=self._baselines,
            drift=self.drift,
            reports=self.reports,
        )

    def _present_baselines(self) -> int:
        baseline = self._baseline
        if self._checksum[0] != baseline.revision:
            complete = [(key, each.final) for key, each in baseline.references.items() if each.final]
            self._checksum = baseline.revision, zlib.crc32(msgspec.msgpack.encode(complete))
        return self._checksum[1]
