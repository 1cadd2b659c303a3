"""Accepts, amends and retracts late labels, and keeps the episode and the rows of each."""

import math
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from agent.date_text import DAY
from agent.errors import InputError
from agent.monitor.baseline.adoption import Misjudged
from agent.monitor.faults.episodes import LATEST, Reported, find_episode
from agent.monitor.faults.history import Entry, History, Rows, joined
from agent.monitor.faults.labels import Label, Stretch
from agent.monitor.faults.trace import trace_around
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings
from agent.times import CALENDAR_START, iso, seconds

MOST_LABELS = 2000
# However long an episode lasted, it is kept and taught as at most twice this many rows.
_EPISODE_ROWS = 96
# When an order's episode is looked for again, in seconds after its end.
_REVIEWS = np.append(60 * 4.0 ** np.arange(6), DAY * np.arange(2, 61))
_LONGEST_STOP = 30 * DAY  # between the last running and the time of a repair
_REVISED = 0.1  # of its length: an episode that moved by less is not worth learning again


class Journal:
    """An order often comes before the frames that show what its repair changed, so `review` looks again."""

    def __init__(
        self,
        settings: MonitorSettings,
        features: list[str],
        history: History | None,
        now: float = 0,
        misjudged: Callable[[], dict[int, list[Misjudged]]] = dict,
    ) -> None:
        self._misjudged = misjudged
        self._settings, self._features, self._history, self._now = settings, features, history, now
        self.entries = {entry.label.id: entry for entry in history.entries()} if history else {}
        self.due_at = min(map(self._next_review, self.entries.values()), default=math.inf)
        self.revision = 0  # rises whenever an entry is written

    def reach(self, label: Label) -> tuple[float, float]:
        """The episode that was found for a label, run-up included, or else the label's own times."""
        entry = self.entries.get(label.id)
        return self._reach(entry if entry and entry.label == label else Entry(label))

    def standing(self) -> list[Label]:
        return [entry.label for entry in self.entries.values() if not entry.retracted]

    def faults(self) -> dict[str, tuple[float, float] | None]:
        """For each label, the stretch that it calls faulty; None if it calls none so, or was retracted."""
        return {
            label_id: self._reach(entry) if _reports_fault(entry) else None
            for label_id, entry in self.entries.items()
        }

    def denial(self, label_id: str, fault: str, start: float, end: float) -> Label:
        """A label that `fault` was absent, for the part of that stretch after any label that reports it."""
        for label in self.standing():
            if label.labels.get(fault) and label.span[0] <= end:
                start = max(start, math.nextafter(label.span[1], math.inf))
                if start > end:
                    raise InputError(
                        f"label {label.id!r} says that {fault} is present; amend or retract it first"
                    )
        return Label(label_id, start, end, {fault: False})

    def add(self, label: Label) -> bool:
        known = self.entries.get(label.id)
        if known and known.label == label:
            return False
        if known:
            raise InputError(
                f"label {label.id!r} was sent before with other content; amend it, or use a new id"
            )
        if len(self.standing()) >= MOST_LABELS:
            raise InputError(
                f"the asset has {MOST_LABELS} labels, the most that it keeps; retract an old one"
            )
        self._write(*self._join(label))
        return True

    def amend(self, label: Label) -> bool:
        known = self._known(label.id)
        if known.label == label and not known.retracted:
            return False
        self._write(*self._join(label, kept_before=not known.retracted))
        return True

    def retract(self, label_id: str) -> bool:
        known = self._known(label_id)
        if not known.retracted:
            self._write(Entry(known.label, retracted=True), None)
        return not known.retracted

    def complete(self, label: Label) -> Rows:
        """Keep the rows of the whole of a label whose end lay ahead when it came."""
        entry = self.entries[label.id]
        episode = self._rows(entry, kept_before=True)
        self._write(entry, episode)
        return episode

    def room(self, ts: Floats) -> int:
        """How many of the frames with these times may pass before a `review`."""
        if self.due_at == math.inf or not (due := ts >= self.due_at).any():
            return len(ts)
        return int(due.argmax()) + 1

    def review(self, now: float) -> bool:
        """Call after each batch of frames. True if some order's episode has been revised."""
        if now < self.due_at:
            self._now = now
            return False
        due = [entry for entry in self.entries.values() if self._next_review(entry) <= now]
        self._now = now
        self.due_at = min(map(self._next_review, self.entries.values()), default=math.inf)
        revised = False
        for entry in due:
            if (found := self._found(entry.label)).stretch and _differs(found.stretch, entry.stretch):
                self._write(found, self._rows(found, kept_before=True))
                revised = True
        return revised

    def _next_review(self, entry: Entry) -> float:
        stretch, end = entry.stretch, entry.label.span[1]
        if not _reports_fault(entry):
            return math.inf
        # Even a repair that was seen may prove to be a lull, or that of another order which is still to come.
        until = max(stretch.end, end) + LATEST if stretch else end + DAY
        ahead = end + _REVIEWS[end + _REVIEWS > self._now]
        return float(ahead[0]) if len(ahead) and ahead[0] <= until else math.inf

    def _reach(self, entry: Entry) -> tuple[float, float]:
        if entry.stretch:
            return entry.stretch.start, entry.stretch.end
        start, end = entry.label.span
        return start - seconds(self._settings.horizon) * bool(entry.label.faults), end

    def _known(self, label_id: str) -> Entry:
        if label_id not in self.entries:
            raise InputError(f"there is no label {label_id!r:.140}")
        return self.entries[label_id]

    def _write(self, entry: Entry, episode: Rows | None) -> None:
        assert self._history
        self._history.write(entry, episode)
        self.entries.pop(entry.label.id, None)
        self.entries[entry.label.id] = entry
        self.due_at = min(self.due_at, self._next_review(entry))
        self.revision += 1

    def _join(self, label: Label, *, kept_before: bool = False) -> tuple[Entry, Rows]:
        if not self._history:
            raise InputError("this asset keeps no history, so it takes no late labels")
        for name in label.labels:
            if name not in self._settings.labels:
                raise InputError(f"label {name!r:.60} is not one of: {', '.join(self._settings.labels)}")
        span, (start, end) = self._history.span(), self._reach(Entry(label))
        if span and label.span[0] < CALENDAR_START <= span[0]:
            raise InputError(
                f"label {label.id!r} starts at {label.span[0]:.0f}, which is not a date; "
                "write such as 2026-01-31"
            )
        entry = self._found(label) if span and span[0] <= end and start <= span[1] + _LONGEST_STOP else None
        episode = self._rows(entry or Entry(label), kept_before=kept_before)
        # The time of a repair need have no frame, and is no mistake even if no trouble is found.
        at_repair = span and (end <= span[1] or (label.has_one_time and start <= span[1] + LATEST))
        if len(episode) or (entry and at_repair and _reports_fault(entry)):
            return entry or Entry(label), episode
        held = (
            f"it holds {iso(span[0])} to {iso(span[1])} ({span[0]:.0f} to {span[1]:.0f})"
            if span
            else "it is empty"
        )
        inside = span and span[0] <= start and end <= span[1]
        cause = "covers no frame of steady running in" if inside else "is outside"
        raise InputError(
            f"label {label.id!r}, {iso(label.span[0])} to {iso(end)}, {cause} the history: {held}"
        )

    def _found(self, label: Label) -> Entry:
        assert self._history
        entry, (start, end) = Entry(label), label.span
        if not _reports_fault(entry) and start < end:
            return entry
        if not (trace := trace_around(self._history, self._settings.numeric_signals, end, self._misjudged())):
            return entry
        if not (trace.judged or label.has_one_time) and trace.rows_to(end) > trace.rows_to(start):
            return entry  # Without a baseline there is too little ground to second-guess an interval.
        reported = [
            Reported(other.label, self._reach(other)[1])
            for other in self.entries.values()
            if other.label.id != label.id and _reports_fault(other) and _has_ended(other)
        ]
        stretch = find_episode(trace, label, reported)
        if not _reports_fault(
            entry
        ):  # It denies the alarm that stood at its time, or else the latest running.
            if stretch and stretch.end >= end:
                return Entry(label, stretch=replace(stretch, end=end))
            since = float(trace.ts[max(trace.rows_to(end) - _EPISODE_ROWS // 4, 0)])
            since = max([since, *(other.end + 1e-3 for other in reported if other.end < end)])
            return Entry(label, stretch=Stretch(since, end, [], [], repaired=False))
        if stretch and self._settings.horizon and not stretch.others:
            # A run-up may show on other channels than the failure does, which only a person can know.
            hinted = min(start, stretch.end) - seconds(self._settings.horizon)
            hinted = max([hinted, *(other.end + 1e-3 for other in reported if other.end < stretch.end)])
            stretch = replace(stretch, start=min(stretch.start, hinted))
        return Entry(label, stretch=stretch)

    def _rows(self, entry: Entry, *, kept_before: bool) -> Rows:
        assert self._history
        start, end = self._reach(entry)
        episode = joined(
            [
                self._history.select(self._features, start, end, _EPISODE_ROWS, alarmed=kind)
                for kind in (True, False)
            ]
        )
        if not kept_before:
            return episode
        # The history has thinned since, so the rows kept at the time may be the better ones.
        kept = self._history.episode(entry.label.id)
        return max(episode, kept.where((kept.ts >= start) & (kept.ts <= end)), key=len)


def _reports_fault(entry: Entry) -> bool:
    return bool(entry.label.faults) and not entry.retracted


def _has_ended(entry: Entry) -> bool:
    """Whether the end of its reach is the end of a trouble."""
    return not entry.label.has_one_time or bool(entry.stretch and entry.stretch.repaired)


def _differs(new: Stretch, old: Stretch | None) -> bool:
    if not old or new.repaired != old.repaired:
        return True
    moved = max(abs(new.start - old.start), abs(new.end - old.end))
    return moved > _REVISED * (old.end - old.start) or abs(new.end - old.end) > 2 * DAY
