"""What each label has taught, or why nothing, in words for whoever sent it."""

from copy import deepcopy
from typing import Literal

import msgspec

from agent.monitor.faults.labels import Label, LabelReport, Stretch
from agent.times import iso

Wait = Literal["queue", "health"]

_LONG_WAIT = 86400.0
_WAITS: dict[Wait, str] = {
    "queue": "it is queued behind other labels, which are learnt as frames come",
    "health": "it waits for healthy running to compare with, outside every alarm and reported fault",
}


class Finding(msgspec.Struct, frozen=True, array_like=True):
    """Of the frames `kept` for a label, up to the time `until`, so many were `learnt`."""

    learnt: int
    kept: int
    until: float
    channels: list[str]  # on which they stood out
    compared_with: list[float]  # the times of some of the frames that it took for healthy
    stretch: Stretch | None = None  # the episode that they came from

    def is_outdated(self, label: Label, stretch: Stretch | None) -> bool:
        """Whether the label's episode has since been revised, in a way that changes what it teaches."""
        given = Stretch(*label.span, [], [], repaired=False)
        old, new = self.stretch or given, stretch or given
        seen_to_end = label.has_one_time and old.repaired != new.repaired
        return seen_to_end or (old.start, old.end, old.others) != (new.start, new.end, new.others)

    def moved_from(self, before: "Finding") -> bool:
        """Whether its episode has been seen to end, or at another time than was said."""
        new, old = self.stretch, before.stretch
        return bool(new and old and new.repaired and (new.end != old.end or not old.repaired))

    def rests_on(self, start: float, end: float) -> bool:
        """Whether much of what it took for healthy lies in that stretch."""
        return sum(start <= ts <= end for ts in self.compared_with) >= len(self.compared_with) / 4


class LabelReports(msgspec.Struct):
    """All keys are labels' ids."""

    findings: dict[str, Finding] = {}
    waiting: dict[str, tuple[Wait, float]] = {}  # for what, and since when
    open: dict[str, float] = {}  # the ends that lie ahead
    unsent: list[str] = []
    revision: int = 0

    @property
    def without_signal(self) -> int:
        return sum(not finding.learnt for finding in self.findings.values())

    @property
    def lack_health(self) -> bool:
        return any(why == "health" for why, _ in self.waiting.values())

    def copy(self) -> "LabelReports":
        return deepcopy(self, {id(finding): finding for finding in self.findings.values()})

    def report(self, label: Label) -> LabelReport:
        if label.id in self.waiting:
            why = _WAITS[self.waiting[label.id][0]]
            return LabelReport(label.id, "pending", f"{why}; a later message will say what it taught")
        finding = self.findings.get(label.id)
        if not finding:
            return LabelReport(label.id, "taught", "it was learnt earlier")
        said = _taught(label, finding)
        if label.id not in self.open:
            return LabelReport(label.id, "taught" if finding.learnt else "nothing", said)
        end = iso(label.span[1])
        said = f"it is open until {end}, when a later message will say what it taught; so far {said}"
        return LabelReport(label.id, "taught" if finding.learnt else "pending", said)

    def problems(self, now: float) -> dict[str, str]:
        late = [(since, name, why) for name, (why, since) in self.waiting.items() if now - since > _LONG_WAIT]
        if not late:
            return {}
        since, name, why = min(late)
        others = f"; {len(late) - 1} more wait too" if len(late) > 1 else ""
        return {
            "label waiting": f"label {name!r} has taught nothing since {iso(since)}: {_WAITS[why]}{others}"
        }

    def found(self, label_id: str, finding: Finding) -> None:
        before, self.findings[label_id] = self.findings.get(label_id), finding
        if not before or bool(before.learnt) != bool(finding.learnt) or finding.moved_from(before):
            self.send(label_id)
        self.revision += 1

    def wait(self, waits: dict[str, Wait], now: float) -> None:
        """These labels wait, and no others. The sender of one that did is told how it ended."""
        for label_id in self.waiting:
            if label_id not in waits and label_id in self.findings:
                self.send(label_id)
        waiting = {name: (why, self.waiting.get(name, (why, now))[1]) for name, why in waits.items()}
        self.revision += waiting != self.waiting
        self.waiting = waiting

    def forget(self, label_id: str) -> None:
        self.findings.pop(label_id, None)
        self.sent(label_id)

    def send(self, label_id: str) -> None:
        if label_id not in self.unsent:
            self.unsent.append(label_id)
        self.revision += 1

    def sent(self, label_id: str) -> None:
        if label_id in self.unsent:
            self.unsent.remove(label_id)
            self.revision += 1


def _taught(label: Label, finding: Finding) -> str:
    present = " and ".join(fault for fault, truth in label.labels.items() if truth)
    if not present:
        return f"it teaches the absence of {' and '.join(label.labels)}, from {finding.kept} frames"
    if not finding.kept:
        return (
            f"it teaches nothing about {present}, as no channel was off at its time, and no trouble that "
            "another order does not explain had ended in the days before; check its time"
        )
    if not finding.learnt:
        return (
            f"it teaches nothing about {present}, as none of the {finding.kept} frames kept for it stood out "
            "from healthy running; check its times"
        )
    where = f" on {', '.join(finding.channels)}" if finding.channels else ""
    frames = f"{finding.learnt} of the {finding.kept} frames kept for it"
    return f"it teaches {present} from {frames}, which stood out{where}{_found(label, finding.stretch)}"


def _found(label: Label, stretch: Stretch | None) -> str:
    if not stretch or (stretch.start, stretch.end) == label.span:
        return ""
    said = f"; its episode runs from {iso(stretch.start)} to {iso(stretch.end)}"
    if stretch.repaired:
        return f"{said}, when {', '.join(stretch.channels[:3])} came back"
    return f"{said} so far, and is followed until it ends" if label.has_one_time else said
