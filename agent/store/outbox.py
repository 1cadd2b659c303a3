"""Messages that wait for the broker, and the few values that must be stored in the same transaction."""

import math
import sqlite3
import time
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.store.folder import StateFolder, is_corruption

FORMAT = 1
FILE = "outbox.db"
MAX_UNSTORED = 2000  # messages kept in memory while the disk takes no writes
RETRY_AFTER = 1.0

_SIZE = "length(topic) + length(payload) + 64"
_AFTER = """
    SELECT seq, importance, CAST(ifnull(topic, '') AS TEXT), CAST(ifnull(payload, '') AS BLOB)
    FROM letters WHERE seq > ? ORDER BY seq
"""
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE letters (seq INTEGER PRIMARY KEY, importance INTEGER, topic TEXT, payload BLOB);
    CREATE INDEX by_importance ON letters (importance);
    CREATE TABLE kept (name TEXT PRIMARY KEY, value BLOB);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
# An exclusive lock needs no shared-memory file, so the outbox can be read on a full disk.
_SETTINGS = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA cache_size = -128;
    PRAGMA wal_autocheckpoint = 128;
    PRAGMA journal_size_limit = {2**20};
"""


class OutboxMessage(NamedTuple):
    importance: int
    topic: str
    payload: bytes


class Outbox:
    """A queue in SQLite, for one thread at a time. When it is full, the least important messages go first.

    What the disk does not take waits in memory, and is handed out from there, so that alarms still go out.
    """

    def __init__(self, folder: StateFolder, diagnostics: Diagnostics) -> None:
        self.max_bytes = math.inf  # until the config in force is known
        self.values: dict[str, bytes] = {}
        self._folder, self._diagnostics = folder, diagnostics
        self._db: sqlite3.Connection | None = None
        self._count = self._bytes = self._cursor = 0
        self._last_seq = time.time_ns()  # clear of the stored numbers, should the file open only later
        self._retry_at = 0.0
        self._new: dict[int, OutboxMessage] = {}
        self._new_values: dict[str, bytes] = {}
        self._delivered: set[int] = set()
        self.write()

    def __len__(self) -> int:
        return max(0, self._count - len(self._delivered)) + len(self._new)

    @property
    def is_stored(self) -> bool:
        return not (self._new or self._new_values)

    def write(
        self,
        messages: Iterable[OutboxMessage] = (),
        values: Mapping[str, bytes] = {},
        delivered: Iterable[int] = (),
    ) -> None:
        """Add, set and remove in one transaction, along with all that could not be stored before."""
        self._delivered.update(seq for seq in delivered if not self._new.pop(seq, None))
        for message in messages:
            self._last_seq += 1
            self._new[self._last_seq] = message
        self.values |= values
        self._new_values |= values
        if time.monotonic() >= self._retry_at:
            try:
                self._commit()
            except (sqlite3.Error, OSError) as error:
                self._failed(error)
        if (excess := len(self._new) - MAX_UNSTORED) > 0:
            for seq in sorted(self._new, key=lambda seq: self._new[seq].importance)[:excess]:
                del self._new[seq]
            self._dropped(excess)

    def take(self, limit: int) -> list[tuple[int, OutboxMessage]]:
        """The oldest messages that are not yet handed out, each with the number that removes it."""
        found: list[tuple[int, OutboxMessage]] = []
        try:
            if self._db and self._count:
                rows = self._db.execute(_AFTER, (self._cursor,))
                waiting = ((row[0], OutboxMessage(*row[1:])) for row in rows if row[0] not in self._delivered)
                found += islice(waiting, limit)
                rows.close()
        except sqlite3.Error as error:
            self._failed(error)
        found += islice((entry for entry in self._new.items() if entry[0] > self._cursor), limit - len(found))
        if found:
            self._cursor = found[-1][0]
        return found

    def rewind(self) -> None:
        """Hand out again whatever was not delivered."""
        self._cursor = 0

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _commit(self) -> None:
        db = self._db = self._db or self._folder.open_database(FILE, self._open)
        # A removal needs no sync: if it is lost, a message is merely sent twice.
        db.execute(f"PRAGMA synchronous = {'NORMAL' if self.is_stored else 'FULL'}")
        with db:
            sizes = [size for seq in self._delivered for (size,) in _delete(db, "?", seq)]
            total = self._bytes - sum(sizes)
            for seq, message in self._new.items():
                insert = f"INSERT INTO letters VALUES (?, ?, ?, ?) RETURNING {_SIZE}"
                total += db.execute(insert, (seq, *message)).fetchall()[0][0]
            db.executemany("REPLACE INTO kept VALUES (?, ?)", self._new_values.items())
            dropped = 0
            while total > self.max_bytes:
                total -= _delete(db, "(SELECT seq FROM letters ORDER BY importance, seq LIMIT 1)")[0][0]
                dropped += 1
        self._count, self._bytes = self._count + len(self._new) - len(sizes) - dropped, total
        if sizes or not self.is_stored:
            self._diagnostics.resolve("outbox_writes_failed")
        self._new, self._new_values, self._delivered = {}, {}, set()
        if dropped:
            self._dropped(dropped)

    def _open(self, path: Path) -> sqlite3.Connection:
        db = sqlite3.connect(path, check_same_thread=False)
        try:
            db.executescript(_SETTINGS)
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise InputError(f"{path} has format {found}, and this version reads format {FORMAT}")
            if not found:
                db.executescript(_SCHEMA)
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
            totals = db.execute(f"SELECT count(*), total({_SIZE}), ifnull(max(seq), 0) FROM letters")
            self._count, self._bytes, last_seq = map(int, totals.fetchone())
            self._last_seq = max(self._last_seq, last_seq)
            self.values = dict(db.execute("SELECT name, CAST(value AS BLOB) FROM kept")) | self.values
        except BaseException:
            db.close()
            raise
        return db

    def _failed(self, error: Exception) -> None:
        self._retry_at = time.monotonic() + RETRY_AFTER
        if is_corruption(error):
            self.close()
            self._folder.set_aside(self._folder.path / FILE, error)
            self._count, self._new_values = 0, dict(self.values)
        else:
            self._diagnostics.report("outbox_writes_failed", f"cannot write {FILE}: {error}")

    def _dropped(self, count: int) -> None:
        self._diagnostics.count(
            "outbox_dropped", "the outbox is full; the least important messages go", count
        )


def _delete(db: sqlite3.Connection, which: str, *values: int) -> list[tuple[int]]:
    return db.execute(f"DELETE FROM letters WHERE seq = {which} RETURNING {_SIZE}", values).fetchall()
