"""An asset's past frames, its label journal and its borrowed lessons, in one size-capped SQLite file.

Frames are dealt into tiers: three in four into tier 0, three in sixteen into tier 1, and so on.
Suspect frames have tiers of their own. At the cap the fullest tier loses its oldest rows, so the history
thins with age, and no row is ever rewritten to achieve that.

What to add and what to remove is decided in memory, and queries see both at once. So their answers do not
depend on how far the writing has got.
"""

import sqlite3
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from agent.monitor.faults.history import Entry, Rows, evenly
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.frames import Floats
from agent.monitor.saving import FORMATS, Table, pack, unpack
from agent.store.history_file import (
    FORMAT,
    FRAME_TABLES,
    PAGE,
    TABLES,
    TIERS,
    Change,
    HistoryFile,
    Row,
    keys,
    net_change,
    stored_bytes,
)
from agent.store.thinning import Thinning, share_kept
from agent.store.write_behind import BATCH_BYTES, WriteBehind
from agent.times import CALENDAR_END

_BATCH = 256
_EMPTY_FILE = 24 * PAGE


def _key(ts: float, serial: int) -> int:
    """Orders rows by millisecond, then by arrival, so that no index is needed."""
    return int(min(max(ts, 0), CALENDAR_END) * 1000) << 16 | serial & 0xFFFF


def _tier(serial: int) -> int:
    """Steps of the golden ratio spread a tier evenly, where every 4th frame would keep time with a cycle."""
    turn = serial * 0x9E3779B9 & 0xFFFFFFFF
    return min((32 - turn.bit_length()) // 2, TIERS - 1)


def _in_precision(rows: Rows, kind: type[np.floating]) -> Rows:
    return replace(rows, features=Table(rows.features.names, rows.features.rows.astype(kind)))


class _Sizes:
    """How many rows each table holds, and how much of the file they take."""

    def __init__(self) -> None:
        self.rows = Counter(dict.fromkeys(FRAME_TABLES, 0))
        self.bytes = 0.0
        # Oldest first: [the features in a row, how many such rows].
        self._runs: dict[str, deque[list[int]]] = {table: deque() for table in FRAME_TABLES}

    def add(self, table: str, features: int, count: int) -> None:
        runs = self._runs[table]
        if not runs or runs[-1][0] != features:
            runs.append([features, 0])
        runs[-1][1] += count
        self.rows[table] += count
        self.bytes += count * stored_bytes(features)

    def remove(self, table: str, count: int) -> None:
        runs = self._runs[table]
        self.rows[table] -= count
        while count:
            taken = min(count, runs[0][1])
            runs[0][1] -= taken
            count -= taken
            self.bytes -= taken * stored_bytes(runs[0][0])
            if not runs[0][1]:
                runs.popleft()


class SqliteHistory:
    """For one thread at a time, except for `sync`. `path=None` is temporary.

    With a `writer`, only `span`, `select`, `episode` and `lesson` touch the disk, and they only read.
    """

    def __init__(self, path: Path | None, max_bytes: int, writer: WriteBehind | None = None) -> None:
        self.max_bytes, self._writer, self.is_closed = max_bytes, writer, False
        self._file = HistoryFile(path, self._take_stock)
        self._layout: tuple[list[str] | None, int, float] = (None, 0, 1)
        self._thinning = Thinning()
        self._labels_written = self._labels_synced = 0
        self.counters = {"history_rows_lost": 0, "history_rows_thinned": 0}
        if writer:
            writer.members.add(self._file)

    def _take_stock(self, db: sqlite3.Connection) -> None:
        layouts = db.execute("SELECT id, names FROM layouts")
        self._layouts = {key: msgspec.json.decode(names, type=list[str]) for key, names in layouts}
        self._entries: dict[str, Entry] = {}
        self._episode_bytes: dict[str, int] = {}
        for stored, size in db.execute("SELECT entry, ifnull(length(episode), 0) FROM labels ORDER BY rowid"):
            entry = unpack(stored, Entry, FORMATS["entry"])
            self._entries[entry.label.id], self._episode_bytes[entry.label.id] = entry, size
        self._headings: dict[str, Heading] = {}
        self._lesson_bytes: dict[str, int] = {}
        for key, stored, size in db.execute("SELECT id, heading, length(lesson) FROM lessons ORDER BY rowid"):
            self._headings[key], self._lesson_bytes[key] = unpack(stored, Heading, FORMAT), size
        self._sizes, last_key = _Sizes(), 0
        for table in FRAME_TABLES:
            # In order, since narrow and wide rows take turns whenever a baseline is learnt anew.
            query = (
                f"SELECT max(key), group_concat(layout) FROM (SELECT key, layout FROM {table} ORDER BY key)"
            )
            last, in_order = db.execute(query).fetchone()
            for layout, run in groupby(in_order.split(",") if in_order else ()):
                self._sizes.add(table, len(self._layouts[int(layout)]), len(list(run)))
            last_key = max(last_key, last or 0)
        # Carried on, or a device that restarts often would never fill the sparse tiers, nor make room.
        self._serial = last_key & 0xFFFF

    @property
    def error(self) -> str | None:
        """Why it could not be written, until a sync succeeds."""
        return self._file.error

    @property
    def has_unsynced_labels(self) -> bool:
        return self._labels_synced < self._labels_written

    def append(
        self,
        names: list[str],
        ts: Floats,
        features: Floats,
        baseline_id: int,
        judged: bool,
        alarmed: np.ndarray,
    ) -> None:
        if self._is_full():
            self.counters["history_rows_lost"] += len(ts)
            self._flush()
            return
        layout, share = self._layout_of(names)
        data, width = features.astype("<f4").tobytes(), 4 * len(names)
        for row, (now, suspect) in enumerate(zip(ts.tolist(), alarmed.tolist(), strict=True)):
            if not self._thinning.keeps(now, suspect, share):
                self.counters["history_rows_thinned"] += 1
                continue
            self._serial += 1
            table, values = TABLES[suspect][_tier(self._serial)], data[row * width : (row + 1) * width]
            self._file.add(table, (_key(now, self._serial), now, layout, baseline_id, judged, values))
            self._sizes.add(table, len(names), 1)
            if self._serial % _BATCH == 0:
                self._make_room()
        if self._file.unwritten_bytes > (self._writer.batch_bytes if self._writer else BATCH_BYTES):
            self._flush()

    def span(self) -> tuple[float, float] | None:
        ends: list[float] = []
        with self._reading() as (db, unwritten):
            for table in FRAME_TABLES:
                fresh, removed_to = net_change(db, table, unwritten[table])
                rows = [row[:2] for row in fresh.values()]
                for order in ("ASC", "DESC"):
                    query = f"SELECT key, ts FROM {table} WHERE key > ? ORDER BY key {order} LIMIT 1"
                    rows += db.execute(query, (removed_to,))
                ends += (min(rows)[1], max(rows)[1]) if rows else ()
        return (min(ends), max(ends)) if ends else None

    def select(self, names: list[str], start: float, end: float, most: int, *, alarmed: bool) -> Rows:
        with self._reading() as (db, unwritten):
            rows = _spread_rows(db, unwritten, TABLES[alarmed], start, end, most)
        ts, layouts, baseline_ids, judged = np.array([row[1:5] for row in rows], float).reshape(-1, 4).T
        features = np.empty((len(rows), len(names)))
        for layout in set(layouts.tolist()):
            stored = self._layouts[int(layout)]
            data = np.frombuffer(b"".join(row[5] for row in rows if row[2] == layout), "<f4")
            features[layouts == layout] = Table(stored, data.reshape(-1, len(stored))).under(names)
        return Rows(ts, baseline_ids, judged, np.full(len(rows), float(alarmed)), Table(names, features))

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def write(self, entry: Entry, episode: Rows | None) -> None:
        self._require_room()
        label_id, rows = entry.label.id, None
        if episode is not None:  # in single precision, as its frames were kept
            rows = pack(_in_precision(episode, np.float32), FORMATS["episode"])
        self._file.add("labels", (label_id, pack(entry, FORMATS["entry"]), rows))
        self._entries.pop(label_id, None)
        self._entries[label_id], self._episode_bytes[label_id] = entry, len(rows or b"")
        self._labels_written += 1
        self._flush()

    def episode(self, label_id: str) -> Rows:
        return _in_precision(unpack(self._blob("labels", label_id), Rows, FORMATS["episode"]), np.float64)

    def headings(self) -> list[Heading]:
        return list(self._headings.values())

    def write_lessons(self, lessons: dict[str, Lesson | None]) -> None:
        self._require_room()
        for key, lesson in lessons.items():
            self._headings.pop(key, None)
            self._lesson_bytes.pop(key, None)
            if lesson:
                stored = pack(lesson, FORMAT)
                self._headings[key], self._lesson_bytes[key] = lesson.heading, len(stored)
                self._file.add("lessons", (key, pack(lesson.heading, FORMAT), stored))
            else:
                self._file.add("lessons", (key, None, None))
        self._labels_written += 1
        self._flush()

    def lesson(self, key: str) -> Lesson:
        return unpack(self._blob("lessons", key), Lesson, FORMAT)

    def sync(self) -> None:
        """Make all that it holds durable, or raise `OSError`."""
        labels = self._labels_written
        self._file.sync()
        self._labels_synced = labels

    def close(self) -> None:
        self.is_closed = True
        self._file.close()
        self.counters["history_rows_lost"] += self._file.unwritten_frames
        if self._writer:
            self._writer.members.discard(self._file)

    def _is_full(self) -> bool:
        return self._writer is not None and self._writer.is_full_for(self._file)

    def _require_room(self) -> None:
        if self._is_full():
            raise OSError(f"too much of the history waits to be written: {self.error or 'the disk is slow'}")

    def _blob(self, table: str, key: str) -> bytes:
        with self._reading() as (db, unwritten):
            found = [row for row in unwritten[table] if isinstance(row, tuple) and row[0] == key]
            found = found or db.execute(f"SELECT * FROM {table} WHERE id = ?", (key,)).fetchall()
        blob: bytes = found[-1][2]
        return blob

    def _flush(self) -> None:
        if not self._writer:
            with suppress(OSError):  # The changes go on waiting.
                self._file.flush()
        elif not self.error:  # or else it is for `sync` to try again
            self._writer.flush_soon(self._file)

    def _layout_of(self, names: list[str]) -> tuple[int, float]:
        """Its key, and the share of such frames to keep."""
        if self._layout[0] is not names:
            key = next((key for key, known in self._layouts.items() if known == names), len(self._layouts))
            if key not in self._layouts:
                self._layouts[key] = names
                self._file.add("layouts", (key, msgspec.json.encode(names)))
            self._layout = names, key, share_kept(names)
        return self._layout[1:]

    def _make_room(self) -> None:
        # Episodes and lessons count against the cap, but never take more than half of it from the frames.
        labels = min(sum(self._episode_bytes.values()) + sum(self._lesson_bytes.values()), self.max_bytes / 2)
        rows = self._sizes.rows
        for _ in range(8):  # A lowered cap is reached over several batches.
            table = max(rows, key=lambda table: rows[table] / (1 + (table in TABLES[True])))
            if not rows[table] or _EMPTY_FILE + labels + self._sizes.bytes <= 0.95 * self.max_bytes:
                return
            count = min(_BATCH, rows[table] // 4 + 1)
            self._file.add(table, count)
            self._sizes.remove(table, count)

    @contextmanager
    def _reading(self) -> Iterator[tuple[sqlite3.Connection, dict[str, list[Change]]]]:
        try:
            with self._file.reading() as view:
                yield view
        except sqlite3.Error as error:
            raise OSError(f"the history cannot be read: {error}") from error


def _spread_rows(
    db: sqlite3.Connection,
    unwritten: dict[str, list[Change]],
    tables: list[str],
    start: float,
    end: float,
    most: int,
) -> list[Row]:
    """At most `most` rows, evenly over the interval, from as few tiers as hold that many."""
    found: dict[int, str] = {}
    rows: dict[int, Row] = {}
    for table in reversed(tables):  # sparsest first
        if len(found) < most:
            fresh, removed_to = net_change(db, table, unwritten[table])
            fresh = {key: row for key, row in fresh.items() if start <= row[1] <= end}
            query = f"SELECT key FROM {table} WHERE key BETWEEN ? AND ? AND ts BETWEEN ? AND ?"
            stored = keys(db, query, max(_key(start, 0), removed_to + 1), _key(end, -1), start, end)
            found |= dict.fromkeys([*stored, *fresh], table)
            rows |= fresh
    in_order = sorted(found)
    chosen = [in_order[index] for index in evenly(len(found), most).tolist()]
    for table in tables:
        if wanted := ",".join(str(key) for key in chosen if found[key] == table and key not in rows):
            rows |= {row[0]: row for row in db.execute(f"SELECT * FROM {table} WHERE key IN ({wanted})")}
    return [rows[key] for key in chosen]
