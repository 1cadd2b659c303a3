"""Accepts, amends and retracts late labels, and keeps each one's rows."""

from agent.errors import InputError
from agent.monitor.faults.history import Entry, History, Rows, joined
from agent.monitor.faults.labels import Label
from agent.monitor.settings import MonitorSettings
from agent.times import iso, seconds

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
        self._write(Entry(label), self._join(label, None if known.retracted else known.label))
        return True

    def retract(self, label_id: str) -> bool:
        known = self._known(label_id)
        if not known.retracted:
            self._write(Entry(known.label, retracted=True), None)
        return not known.retracted

    def _known(self, label_id: str) -> Entry:
        if label_id not in self.entries:
            raise InputError(f"there is no label {label_id!r:.140}")
        return self.entries[label_id]

    def _write(self, entry: Entry, episode: Rows | None) -> None:
        assert self._history
        self._history.write(entry, episode)
        self.entries.pop(entry.label.id, None)
        self.entries[entry.label.id] = entry

    def _join(self, label: Label, replaced: Label | None = None) -> Rows:
        if not self._history:
            raise InputError("this asset keeps no history, so it takes no late labels")
        for name in label.labels:
            if name not in self._settings.labels:
                raise InputError(f"label {name!r:.60} is not one of: {', '.join(self._settings.labels)}")
        start, end = self.reach(label)
        episode = joined(
            [
                self._history.select(self._features, start, end, _EPISODE_ROWS, alarmed=kind)
                for kind in (True, False)
            ]
        )
        if replaced:  # The history has thinned since, so the rows kept at the time may be the better ones.
            kept = self._history.episode(label.id)
            kept = kept.where((kept.ts >= start) & (kept.ts <= end))
            episode = max(episode, kept, key=len)
        if len(episode):
            return episode
        span = self._history.span()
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
