"""When an asset's parts are saved: every `checkpoint_every`, and sooner as far as the write budget allows."""

from dataclasses import dataclass

from agent.monitor.monitor import Monitor

DAY = 86400.0
BYTES_PER_DAY = {"signals": 10e6, "learning": 20e6}  # for the early saves; half of it may go at once
FILE_OVERHEAD = 2**15  # what the file system writes beside a small file
QUIET_FOR = 2.0
SIGNALS_EVERY = 300.0
RETRY_AFTER = 10.0
HISTORY_EVERY = 180.0  # A commit rewrites a page in each tier: one a minute would break 100 MB a day.
HISTORY_FRAMES = 4096


@dataclass
class _Part:
    saved: int  # the revision on disk
    saved_at: float
    seen: int
    seen_at: float
    paid_until: float  # the time by which the budget will have covered what was written
    retry_at: float = 0.0


class Schedule:
    """A part is saved early when it has stopped changing, as after a late label, or has grown fourfold."""

    def __init__(self, monitor: Monitor, now: float) -> None:
        self._parts = {
            part: _Part(monitor.revision(part), now, monitor.revision(part), now, now - DAY)
            for part in BYTES_PER_DAY
        }
        self._taught = False
        self._history_at = now, monitor.frames

    def has_changed(self, part: str, monitor: Monitor) -> bool:
        return monitor.revision(part) != self._parts[part].saved

    def is_due(self, part: str, monitor: Monitor, now: float, period: float) -> bool:
        state, revision = self._parts[part], monitor.revision(part)
        if revision != state.seen:
            state.seen, state.seen_at = revision, now
        if revision == state.saved or now < state.retry_at:
            return False
        age = now - state.saved_at
        grown = revision >= 4 * state.saved and age >= QUIET_FOR
        wanted = grown or now - state.seen_at >= QUIET_FOR or (part == "signals" and age >= SIGNALS_EVERY)
        credit = DAY / 2 if self._taught and part == "learning" else 0  # work orders are rare, and precious
        return age >= period or (wanted and state.paid_until <= now + credit)

    def taught(self) -> None:
        self._taught = True

    def invalidate(self) -> None:
        """The monitor was replaced, and its revisions count afresh."""
        for state in self._parts.values():
            state.saved = -1

    def saved(self, part: str, revision: int, written: int, now: float) -> None:
        state = self._parts[part]
        state.saved, state.saved_at = revision, now
        cost = (written + FILE_OVERHEAD) / BYTES_PER_DAY[part] * DAY
        state.paid_until = min(max(state.paid_until, now - DAY / 2) + cost, now + DAY)
        self._taught &= part != "learning"

    def failed(self, part: str, now: float) -> None:
        self._parts[part].retry_at = now + RETRY_AFTER

    def history_is_due(self, monitor: Monitor, now: float) -> bool:
        synced_at, frames = self._history_at
        new = monitor.frames - frames
        return new >= HISTORY_FRAMES or (new > 0 and now - synced_at >= HISTORY_EVERY)

    def history_synced(self, monitor: Monitor, now: float) -> None:
        self._history_at = now, monitor.frames
