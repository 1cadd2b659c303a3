"""Accepts, amends and retracts late labels, and keeps each one's rows."""

import math

from agent.errors import InputError
from agent.monitor.faults.history import Entry, History, Rows, joined
from agent.monitor.faults.labels import Label
from agent.monitor.settings import MonitorSettings
from agent.times import CALENDAR_START, iso, seconds

MOST_LABELS = 2000
# However long an episode lasted, it is kept and taught as at most twice this many rows.
_EPISODE_ROWS = 96


class Journal:
    def __init__(self, settings: MonitorSettings, features: list[str], history: History | None) -> None:
        self._settings, self._features, self._history = settings, features, history
        self.entries = {entry.label.id: entry for entry in history.entries()} if history else {}

    def reach(self, label: Label) -> tuple[float, float]:
        """The label's interval, with the run-up if it confirms a fault."""
        start, end = label.span
        return start - seconds(self._settings.horizon) * any(label.labels.values()), end

    def standing(self) -> list[Label]:
        return [entry.label for entry in self.entries.values() if not entry.retracted]

    def faults(self) -> dict[str, tuple[float, float] | None]:
        """For each label, the stretch that it calls faulty; None if it calls none so, or was retracted."""
        return {
            label_id: self.reach(entry.label)
            if any(entry.label.labels.values()) and not entry.retracted
            else None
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
        self._write(Entry(label), self._join(label))
        return True

    def amend(self, label: Label) -> bool:
        known = self._known(label.id)
        if known == Entry(label):
            return False
        self._write(Entry(label), self._join(label, kept_before=not known.retracted))
        return True

    def retract(self, label_id: str) -> bool:
        known = self._known(label_id)
        if not known.retracted:
            self._write(Entry(known.label, retracted=True), None)
        return not known.retracted

    def complete(self, label: Label) -> Rows:
        """Keep the rows of the whole of a label whose end lay ahead when it came."""
        episode = self._rows(label, kept_before=True)
        self._write(Entry(label), episode)
        return episode

    def _known(self, label_id: str) -> Entry:
        if label_id not in self.entries:
            raise InputError(f"there is no label {label_id!r:.140}")
        return self.entries[label_id]

    def _write(self, entry: Entry, episode: Rows | None) -> None:
        assert self._history
        self._history.write(entry, episode)
        self.entries.pop(entry.label.id, None)
        self.entries[entry.label.id] = entry

    def _join(self, label: Label, *, kept_before: bool = False) -> Rows:
        if not self._history:
            raise InputError("this asset keeps no history, so it takes no late labels")
        for name in label.labels:
            if name not in self._settings.labels:
                raise InputError(f"label {name!r:.60} is not one of: {', '.join(self._settings.labels)}")
        span, (start, end) = self._history.span(), self.reach(label)
        if span and label.span[0] < CALENDAR_START <= span[0]:
            raise InputError(
                f"label {label.id!r} starts at {label.span[0]:.0f}, which is not a date; "
                "write such as 2026-01-31"
            )
        if len(episode := self._rows(label, kept_before=kept_before)):
            return episode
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

    def _rows(self, label: Label, *, kept_before: bool) -> Rows:
        assert self._history
        start, end = self.reach(label)
        episode = joined(
            [
                self._history.select(self._features, start, end, _EPISODE_ROWS, alarmed=kind)
                for kind in (True, False)
            ]
        )
        if not kept_before:
            return episode
        # The history has thinned since, so the rows kept at the time may be the better ones.
        kept = self._history.episode(label.id)
        return max(episode, kept.where((kept.ts >= start) & (kept.ts <= end)), key=len)
