"""The run-ups that an asset knows: those of its own orders, of borrowed lessons, and of a pushed model."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from hashlib import blake2b

import numpy as np

from agent.date_text import DAY
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.history import Entry
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats
from agent.monitor.saving import Table, pack
from ihomer_lite import Extra
from ihomer_lite.life import RunUps, Trail, run_up
from ihomer_lite.life.run_ups import FIGURES, MOST_RUN_UPS, are_sound
from ihomer_lite.life.trail_kernel import END, STAMP, TIMES

_PUSHED = ""  # the key of each run-up that came in a model
_NAME_BYTES = 64  # allowed for a run-up's key and faults


def share_of(budget: int) -> int:
    """The bytes of a model's budget that its run-ups may take."""
    return min(budget // 16, 2**18)


class RunUpSet:
    """`kept` follows the journal and the lessons at each `refresh`. `barren` are keys that gave no run-up."""

    def __init__(
        self,
        channels: list[str],
        budget: int,
        trail: Trail,
        sources: tuple[Journal, Borrowed],
        extras: Iterable[Extra],
        barren: list[str],
    ) -> None:
        self._channels, self._trail, (self._journal, self._borrowed) = channels, trail, sources
        self._columns = _columns(channels)
        self._blank = RunUps(tuple(channels), (), (), np.empty((0, len(self._columns)), np.float32))
        self._room = share_of(budget) - self._blank.nbytes
        self._most = max(min(self._room // (4 * len(self._columns) + _NAME_BYTES), MOST_RUN_UPS), 0)
        self.kept, self.barren = self._blank, barren
        self._known = {key: (faults, row) for key, faults, row in self._read(extras) if key != _PUSHED}
        self._pushed = [(faults, row) for key, faults, row in self._read(extras) if key == _PUSHED]
        self._own: dict[str, str] = {}  # label id -> key
        self._repairs: list[tuple[float, frozenset[str]]] = []
        self.due_at = math.inf  # the time at which an open order calls for a `refresh`
        self.own_revision = 0

    def own(self, label_id: str) -> Table | None:
        known = self._known.get(self._own.get(label_id, _PUSHED))
        return Table(self._columns, known[1][None]) if known else None

    def born(self, faults: str, before: float = math.inf) -> float:
        """The running time at which any of `faults` was last repaired."""
        names, bins = faults.split("\n"), self._trail.bins
        ends = [end for end, named in self._repairs if end < before and not named.isdisjoint(names)]
        count = _bins_to(bins, max(ends)) if ends else 0
        return float(bins[count - 1, END]) if count else 0.0

    def adopt(self, extras: Iterable[Extra]) -> None:
        self._pushed = [(faults, row) for _, faults, row in self._read(extras)]

    def refresh(self, now: float) -> bool:
        """True if `kept` has changed, or when a life began."""
        repairs, own = self._repairs, {key for key in self._own.values() if key in self._known}
        sources = self._orders(now)
        for key, label in reversed(self._borrowed.run_ups().items()):
            sources[key] = label, partial(self._lesson, key)
        known, barren, self._known, self.barren = self._known, set(self.barren), {}, []
        for key, (label, find) in sources.items():
            if len(self._known) == self._most:
                break
            with suppress(OSError):  # It is tried again at the next change.
                if key in known:
                    self._known[key] = known[key]
                elif key in barren or (row := find()) is None:
                    self.barren.append(key)
                else:
                    self._known[key] = _faults(label), row
        self.own_revision += own != {key for key in self._own.values() if key in self._known}
        return self._keep() or repairs != self._repairs

    def _orders(self, now: float) -> dict[str, tuple[Label, Callable[[], Floats | None]]]:
        """Those whose failure has come, newest first."""
        orders = [label for label in self._journal.standing() if label.faults]
        sources: dict[str, tuple[Label, Callable[[], Floats | None]]] = {}
        self._own, self._repairs, self.due_at = {}, [], math.inf
        for label in sorted(orders, key=lambda label: (-label.span[1], label.id))[:MOST_RUN_UPS]:
            start, end = self._journal.reach(label)
            # A machine that has failed may send nothing more, so an end just ahead is not waited for.
            has_failed = end <= now + DAY or label.span[0] >= now
            if end > now:
                self.due_at = min(self.due_at, end if end <= now + DAY else now if has_failed else end - DAY)
            elif not _goes_on(self._journal.entries[label.id]):
                self._repairs.append((end, label.faults))
            if has_failed:
                key = blake2b(
                    pack((self._journal.entries[label.id], start, end > now)), digest_size=8
                ).hexdigest()
                self._own[label.id], sources[key] = key, (label, partial(self._cut, label, start, end))
        return sources

    def _cut(self, label: Label, start: float, end: float) -> Floats | None:
        bins, stretch = self._trail.bins.copy(), self._journal.entries[label.id].stretch
        for name in set(stretch.others if stretch else ()).intersection(self._channels):
            bins[:, TIMES + self._channels.index(name)] = 0  # It showed another trouble.
        first = max(_bins_to(bins, start) - 1, 0)
        return run_up(bins[: _bins_to(bins, end)], len(self._channels), first, self.born(_faults(label), end))

    def _lesson(self, key: str) -> Floats | None:
        rows = self._borrowed.run_up(key).under(self._columns)[:1].astype(np.float32)
        return rows[0] if are_sound(rows).any() else None

    def _keep(self) -> bool:
        # A pushed model may hold this asset's own run-ups, or its sisters'. Then they go when those do.
        local = {row.tobytes() for _, row in self._known.values()}
        self._pushed = [(faults, row) for faults, row in self._pushed if row.tobytes() not in local]
        entries = [(key, *known) for key, known in self._known.items()]
        entries = [*entries, *((_PUSHED, *pushed) for pushed in self._pushed)][: self._most]
        del self._pushed[len(entries) - len(self._known) :]
        before, self.kept = self.kept, self._blank
        if entries:
            keys, faults, rows = zip(*entries, strict=True)
            self.kept = RunUps(self._blank.channels, keys, faults, np.array(rows, np.float32))
        return not are_same(before, self.kept)

    def _read(self, extras: Iterable[Extra]) -> list[tuple[str, str, Floats]]:
        """The run-ups among a model's extras that show on this asset's channels."""
        for extra in extras:
            if isinstance(extra, RunUps):
                rows = Table(_columns(extra.channels), extra.rows).under(self._columns).astype(np.float32)
                entries = zip(extra.keys, extra.faults, rows, strict=True)
                return [entry for entry, sound in zip(entries, are_sound(rows), strict=True) if sound]
        return []


def are_same(one: RunUps, other: RunUps) -> bool:
    named_alike = (one.channels, one.keys, one.faults) == (other.channels, other.keys, other.faults)
    return named_alike and one.rows.tobytes() == other.rows.tobytes()


def _columns(channels: Iterable[str]) -> list[str]:
    return [*FIGURES, *(f"{channel}:end" for channel in channels)]


def _goes_on(entry: Entry) -> bool:
    """One time may be when the trouble was seen, so it counts as a repair only once the trouble has ended."""
    return bool(entry.label.has_one_time and entry.stretch and not entry.stretch.repaired)


def _faults(label: Label) -> str:
    return "\n".join(sorted(label.faults))


def _bins_to(bins: Floats, time: float) -> int:
    """How many bins came before the first that ended after `time`."""
    return int(np.argmax(np.append(bins[:, STAMP] > time, True)))
