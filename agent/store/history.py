"""An asset's past frames and its label journal, in one size-capped SQLite file.

Frames are dealt into tiers: three in four into tier 0, three in sixteen into tier 1, and so on.
Suspect frames have tiers of their own. At the cap the fullest tier loses its oldest rows, so the history
thins with age, and no row is ever rewritten to achieve that.
"""

import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.faults.history import Entry, Rows, evenly
from agent.monitor.frames import Floats
from agent.monitor.saving import Table, pack, unpack
from agent.times import CALENDAR_END

FORMAT = 1

_TIERS = 7
# A table for each tier, since SQLite appends to the end of a table far more cheaply than into its middle.
_TABLES = {
    alarmed: [f"{kind}_{tier}" for tier in range(_TIERS)] for alarmed, kind in enumerate(("quiet", "suspect"))
}
_ALL_TABLES = _TABLES[False] + _TABLES[True]
_PAGE = 4096  # Smaller pages scatter over the disk's blocks, and cost ever more writes as the file ages.
_BATCH = 256
# Frames faster than one a second are thinned at once, after a burst of this many.
_BURST = 20_000

# `scene` is the stored name of the baseline's id.
_FRAME_COLUMNS = "key INTEGER PRIMARY KEY, ts REAL, layout INT, scene INT, judged INT, features BLOB"
_SCHEMA = f"""
BEGIN;
CREATE TABLE layouts (id INTEGER PRIMARY KEY, names BLOB UNIQUE);
CREATE TABLE labels (id TEXT UNIQUE, entry BLOB, episode BLOB);
{"".join(f"CREATE TABLE {table} ({_FRAME_COLUMNS});" for table in _ALL_TABLES)}
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def _key(ts: float, serial: int) -> int:
    """Orders rows by millisecond, then by arrival, so that no index is needed."""
    return int(min(max(ts, 0), CALENDAR_END) * 1000) << 16 | serial & 0xFFFF


def _tier(serial: int) -> int:
    """Steps of the golden ratio spread a tier evenly, where every 4th frame would keep time with a cycle."""
    turn = serial * 0x9E3779B9 & 0xFFFFFFFF
    return min((32 - turn.bit_length()) // 2, _TIERS - 1)


class SqliteHistory:
    """All but `sync` belong to one thread, and none of them waits for the disk. `path=None` is temporary."""

    def __init__(self, path: Path | None, max_bytes: int) -> None:
        self._path, self.max_bytes = path, max_bytes
        self._db = sqlite3.connect(path or "", check_same_thread=False)
        try:
            self._open()
        except (sqlite3.Error, InputError):
            self._db.close()
            raise
        self._pending: defaultdict[str, list[tuple[int, float, int, int, bool, bytes]]] = defaultdict(list)
        self._allowance, self._last_ts = float(_BURST), 0.0
        self.counters = {"history_rows_lost": 0, "history_rows_thinned": 0}

    def _open(self) -> None:
        version = self._value("PRAGMA user_version")
        if version > FORMAT:
            raise InputError(f"{self._path} has format {version}, and this release reads format {FORMAT}")
        for setting in (f"page_size={_PAGE}", "synchronous=NORMAL", "secure_delete=OFF", "cache_size=-256"):
            self._db.execute(f"PRAGMA {setting}")
        if self._path:  # Checkpoints sync, so they are left to `sync`.
            for setting in ("journal_mode=WAL", "wal_autocheckpoint=0", f"journal_size_limit={2**20}"):
                self._db.execute(f"PRAGMA {setting}")
        if not version:
            self._db.executescript(_SCHEMA)
        layouts = self._db.execute("SELECT id, names FROM layouts")
        self._layouts = {key: msgspec.json.decode(names, type=list[str]) for key, names in layouts}
        self._new_layouts: dict[int, list[str]] = {}
        self._layout: tuple[list[str] | None, int] = (None, 0)
        self._sizes = Counter({table: self._value(f"SELECT count(*) FROM {table}") for table in _ALL_TABLES})
        self._label_bytes = self._value("SELECT total(length(episode)) FROM labels")
        # Carried on, or a device that restarts often would never fill the sparse tiers, nor make room.
        self._serial: int = max(self._value(f"SELECT max(key) FROM {t}") or 0 for t in _ALL_TABLES) & 0xFFFF

    def append(
        self,
        names: list[str],
        ts: Floats,
        features: Floats,
        baseline_id: int,
        judged: bool,
        alarmed: np.ndarray,
    ) -> None:
        layout, data, width = self._layout_of(names), features.astype("<f4").tobytes(), 4 * len(names)
        for row, (now, suspect) in enumerate(zip(ts.tolist(), alarmed.tolist(), strict=True)):
            self._allowance = min(self._allowance + max(now - self._last_ts, 0), _BURST)
            self._last_ts, cost = now, 0.25 if suspect else 1
            if self._allowance < cost:
                self.counters["history_rows_thinned"] += 1
                continue
            self._allowance -= cost
            self._serial += 1
            stored = (
                _key(now, self._serial),
                now,
                layout,
                baseline_id,
                judged,
                data[row * width : (row + 1) * width],
            )
            self._pending[_TABLES[suspect][_tier(self._serial)]].append(stored)
            if self._serial % _BATCH == 0:
                self.flush(make_room=True)

    def flush(self, *, make_room: bool = False) -> None:
        """Write the waiting frames. If the disk refuses, they are counted and monitoring goes on."""
        pending, self._pending = self._pending, defaultdict(list)
        if not pending:
            return
        try:
            with self._db:
                for key, names in self._new_layouts.items():
                    self._db.execute("INSERT INTO layouts VALUES (?, ?)", (key, msgspec.json.encode(names)))
                for table, rows in pending.items():
                    self._db.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?, ?, ?)", rows)
                    self._sizes[table] += len(rows)
                if make_room:
                    self._make_room()
            self._new_layouts.clear()
        except sqlite3.Error:
            self.counters["history_rows_lost"] += sum(map(len, pending.values()))

    def span(self) -> tuple[float, float] | None:
        with self._or_os_error():
            ends = [
                ts
                for table, order in product(_ALL_TABLES, ("ASC", "DESC"))
                for (ts,) in self._db.execute(f"SELECT ts FROM {table} ORDER BY key {order} LIMIT 1")
            ]
        return (min(ends), max(ends)) if ends else None

    def select(self, names: list[str], start: float, end: float, most: int, *, alarmed: bool) -> Rows:
        found: list[tuple[int, str]] = []
        with self._or_os_error():
            for table in reversed(_TABLES[alarmed]):  # sparsest first
                if len(found) < most:
                    query = f"SELECT key, ? FROM {table} WHERE key BETWEEN ? AND ? AND ts BETWEEN ? AND ?"
                    found += self._db.execute(query, (table, _key(start, 0), _key(end, -1), start, end))
            found.sort()
            query = "SELECT ts, layout, scene, judged, features FROM {} WHERE key = ?"
            chosen = (found[index] for index in evenly(len(found), most).tolist())
            rows = [self._db.execute(query.format(table), (key,)).fetchone() for key, table in chosen]
        ts, layouts, baseline_ids, judged = np.array([row[:4] for row in rows], dtype=float).reshape(-1, 4).T
        features = np.empty((len(rows), len(names)))
        for layout in set(layouts.tolist()):
            stored = self._layouts[int(layout)]
            data = np.frombuffer(b"".join(row[4] for row in rows if row[1] == layout), "<f4")
            features[layouts == layout] = Table(stored, data.reshape(-1, len(stored))).under(names)
        return Rows(ts, baseline_ids, judged, np.full(len(rows), float(alarmed)), Table(names, features))

    def entries(self) -> list[Entry]:
        return [
            unpack(entry, Entry) for (entry,) in self._db.execute("SELECT entry FROM labels ORDER BY rowid")
        ]

    def write(self, entry: Entry, episode: Rows | None) -> None:
        with self._or_os_error(), self._db:
            row = entry.label.id, pack(entry), pack(episode) if episode else None
            self._db.execute("INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", row)
            self._label_bytes = self._value("SELECT total(length(episode)) FROM labels")

    def episode(self, label_id: str) -> Rows:
        with self._or_os_error():
            return unpack(self._value("SELECT episode FROM labels WHERE id = ?", (label_id,)), Rows)

    def sync(self) -> None:
        """Make all that has been written durable. Safe from any thread."""
        if not self._path:
            return
        log = self._path.with_name(f"{self._path.name}-wal")
        for path in (log, self._path.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        if log.stat().st_size > 2**20:
            # Only to keep the log short: what it holds is durable whether or not this succeeds.
            with suppress(sqlite3.Error), closing(sqlite3.connect(self._path)) as db:
                db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self.flush()
        self._db.close()

    def _layout_of(self, names: list[str]) -> int:
        if self._layout[0] is not names:
            key = next((key for key, known in self._layouts.items() if known == names), len(self._layouts))
            if key not in self._layouts:
                self._layouts[key] = self._new_layouts[key] = names
            self._layout = names, key
        return self._layout[1]

    def _make_room(self) -> None:
        for _ in range(8):  # A lowered cap is reached over several batches.
            used = (self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")) * _PAGE
            table = max(self._sizes, key=lambda table: self._sizes[table] / (1 + (table in _TABLES[True])))
            # Labelled episodes count against the cap, but never take more than half of it from the frames.
            if used - max(self._label_bytes - self.max_bytes / 2, 0) <= 0.95 * self.max_bytes:
                return
            most = min(_BATCH, self._sizes[table] // 4 + 1)
            query = f"DELETE FROM {table} WHERE key IN (SELECT key FROM {table} ORDER BY key LIMIT ?)"
            removed = self._db.execute(query, (most,)).rowcount
            self._sizes[table] = self._sizes[table] - removed if removed == most else 0

    def _value(self, query: str, parameters: tuple[object, ...] = ()) -> Any:
        return self._db.execute(query, parameters).fetchone()[0]

    @contextmanager
    def _or_os_error(self) -> Iterator[None]:
        """Flush, so that a query sees every frame, and report a failing disk as one."""
        self.flush()
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(f"the history cannot be used: {error}") from error
