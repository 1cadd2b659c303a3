"""The SQLite file of a history: its tables, and the changes that are on their way into it.

One connection makes every write and every checkpoint, on one thread at a time. SQLite before 3.51.3 can
corrupt a database when two connections share that work. Queries use read-only connections, which in WAL mode
wait neither for a sync nor for another program's write lock.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from heapq import heappop, heappush
from itertools import chain
from pathlib import Path
from typing import Any

from agent.errors import refuse_newer_format
from agent.store.folder import sync_path

FORMAT = 2
PAGE = 4096  # Smaller pages scatter over the disk's blocks, and cost ever more writes as the file ages.
TIERS = 7
# A table for each tier, since SQLite appends to the end of a table far more cheaply than into its middle.
TABLES = {
    alarmed: [f"{kind}_{tier}" for tier in range(TIERS)] for alarmed, kind in enumerate(("quiet", "suspect"))
}
FRAME_TABLES = TABLES[False] + TABLES[True]

# `scene` is the stored name of the baseline's id.
_FRAME_COLUMNS = "key INTEGER PRIMARY KEY, ts REAL, layout INT, scene INT, judged INT, features BLOB"
# What each format added.
_SCHEMA = [
    "CREATE TABLE layouts (id INTEGER PRIMARY KEY, names BLOB UNIQUE);"
    "CREATE TABLE labels (id TEXT UNIQUE, entry BLOB, episode BLOB);"
    + "".join(f"CREATE TABLE {table} ({_FRAME_COLUMNS});" for table in FRAME_TABLES),
    "CREATE TABLE lessons (id TEXT UNIQUE, heading BLOB, lesson BLOB);",
]
_LONG_LOG = 2**20
# Each call into SQLite gives up the GIL, and a busy loop is slow to hand it back. So calls are few and large.
_ROWS_PER_INSERT = 256
_OBJECT_BYTES = 200  # what Python takes for a row, beside its blobs

Row = tuple[Any, ...]
Change = Row | int  # a row to add, or how many of the table's oldest rows to remove


class HistoryFile:
    """`add` and `reading` belong to one thread at a time, and the rest to any. `path=None` is temporary."""

    def __init__(self, path: Path | None, take_stock: Callable[[sqlite3.Connection], None]) -> None:
        self._path = path
        self._db = sqlite3.connect(path or "", timeout=0, check_same_thread=False, cached_statements=0)
        # Layouts come last, so that a copy made in this order has the layout of each of its rows.
        tables = *FRAME_TABLES, "labels", "lessons", "layouts"
        self._unwritten: dict[str, list[Change]] = {name: [] for name in tables}
        self._bytes_added = self._bytes_written = 0
        self._writing, self._committing = threading.RLock(), threading.Lock()
        self.error: str | None = None  # why the last write or sync failed
        try:
            self._set_up()
            take_stock(self._db)
        except BaseException:
            self._db.close()
            raise

    @property
    def unwritten_bytes(self) -> int:
        return self._bytes_added - self._bytes_written

    @property
    def unwritten_frames(self) -> int:
        return sum(isinstance(each, tuple) for table in FRAME_TABLES for each in self._unwritten[table])

    def add(self, table: str, change: Change) -> None:
        self._bytes_added += _memory(change)
        self._unwritten[table].append(change)

    @contextmanager
    def reading(self) -> Iterator[tuple[sqlite3.Connection, dict[str, list[Change]]]]:
        """The file as it is now, and exactly the changes that it lacks."""
        if not self._path:
            yield self._db, self._unwritten
            return
        with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.execute("BEGIN")
            with self._committing:
                db.execute("PRAGMA user_version")  # The first read fixes what a transaction sees.
                unwritten = self._copy_unwritten()
            yield db, unwritten

    def flush(self) -> None:
        """Write the changes. If that raises `OSError`, they all still wait."""
        with self._as_writer():
            if not self.unwritten_bytes:
                return
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                taken = self._copy_unwritten()
                for table, changes in taken.items():
                    self._write(table, changes)
                size = sum(map(_memory, chain(*taken.values())))
                with self._committing:
                    self._db.commit()
                    for table, changes in taken.items():
                        del self._unwritten[table][: len(changes)]
                    self._bytes_written += size

    def sync(self) -> None:
        """Write the changes, and make them durable. Raises `OSError`."""
        with self._as_writer():
            self.flush()
            if self._path:
                log = self._path.with_name(f"{self._path.name}-wal")
                sync_path(log)
                sync_path(log.parent)
                if log.stat().st_size > _LONG_LOG:
                    self._shorten_log()
            self.error = None

    def close(self) -> None:
        with self._writing:
            with suppress(OSError):
                self.flush()
            self._db.close()

    def _set_up(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        refuse_newer_format(str(self._path), version, FORMAT)
        for setting in (f"page_size={PAGE}", "synchronous=NORMAL", "secure_delete=OFF", "cache_size=-256"):
            self._db.execute(f"PRAGMA {setting}")
        if self._path:  # Checkpoints sync, so they are left to `sync`.
            for setting in ("journal_mode=WAL", "wal_autocheckpoint=0", f"journal_size_limit={_LONG_LOG}"):
                self._db.execute(f"PRAGMA {setting}")
        if version < FORMAT:
            added = "".join(_SCHEMA[version:])
            self._db.executescript(f"BEGIN; {added} PRAGMA user_version = {FORMAT}; COMMIT;")

    def _copy_unwritten(self) -> dict[str, list[Change]]:
        return {table: changes.copy() for table, changes in self._unwritten.items()}

    def _write(self, table: str, changes: list[Change]) -> None:
        rows = [each for each in changes if isinstance(each, tuple)]
        if len(rows) < len(changes):
            kept, removed_to = net_change(self._db, table, changes)
            self._db.execute(f"DELETE FROM {table} WHERE key <= ?", (removed_to,))
            rows = list(kept.values())
        step = _ROWS_PER_INSERT if table in FRAME_TABLES else 1
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES {places}", [*chain(*some)])
        if table == "lessons" and rows:  # A row with no heading stands for a removal.
            self._db.execute("DELETE FROM lessons WHERE heading IS NULL")

    def _shorten_log(self) -> None:
        with suppress(sqlite3.Error):  # What the log holds is durable whether or not this succeeds.
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            # The next write restarts the log, with a sync. Let that be one which no query waits for.
            self._db.execute(f"PRAGMA user_version = {FORMAT}")

    @contextmanager
    def _as_writer(self) -> Iterator[None]:
        with self._writing:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self.error = str(error)
                raise OSError(self.error) from error


def net_change(db: sqlite3.Connection, table: str, changes: list[Change]) -> tuple[dict[int, Row], int]:
    """What `changes` come to: the new rows that remain, by key, and the key up to which stored ones go."""
    owed = sum(each for each in changes if isinstance(each, int))
    oldest = keys(db, f"SELECT key FROM {table} ORDER BY key LIMIT ?", owed) if owed else []
    rows: dict[int, Row] = {}
    removed_to = -1
    for change in changes:
        if isinstance(change, tuple):
            rows[change[0]] = change
            heappush(oldest, change[0])
            continue
        for _ in range(min(change, len(oldest))):
            if rows.pop(key := heappop(oldest), None) is None:
                removed_to = max(removed_to, key)
    return rows, removed_to


def keys(db: sqlite3.Connection, query: str, *parameters: object) -> list[int]:
    """The keys that `query` selects, in order, fetched in one call."""
    (joined,) = db.execute(f"SELECT group_concat(key) FROM ({query})", parameters).fetchone()
    return sorted(map(int, joined.split(","))) if joined else []


@cache
def stored_bytes(features: int) -> float:
    """A frame's share of the file, by SQLite's rules for filling a page and for overflowing one."""
    size = 4 * features + 17
    on_page = size if size <= PAGE - 35 else 489 + (size - 489) % (PAGE - 4)
    on_page = on_page if on_page <= PAGE - 35 else 489
    overflow_pages = -((on_page - size) // (PAGE - 4))
    cell = on_page + 12 + (size > 127) + 4 * bool(overflow_pages)  # with its key, length and pointers
    return PAGE * (overflow_pages + 1 / ((PAGE - 8) // cell))


def _memory(change: Change) -> int:
    blob = change[-1] if isinstance(change, tuple) else None
    return _OBJECT_BYTES + (len(blob) if blob else 0)
