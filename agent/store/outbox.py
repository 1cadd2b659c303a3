"""Messages that wait for the broker, and the few values that must be stored in the same transaction."""

import math
import sqlite3
import time
import uuid
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from agent.diagnostics import Diagnostics
from agent.errors import RunError
from agent.saved import decode_saved
from agent.store import outbox_file
from agent.store.folder import StateFolder, is_corruption
from agent.store.outbox_queues import Entry, Queue, Queues

FORMAT = outbox_file.FORMAT
FILE = "outbox.db"
PENDING = "outbox.pending"
MAX_UNSTORED = 2000  # messages kept in memory while the file takes no writes
RETRY_AFTER = 1.0

_FAILURES = (sqlite3.Error, OSError, UnicodeDecodeError)  # the last: SQLite quotes a damaged schema
_APPLIED = "outbox/applied"  # the id of the last `PENDING` file that went into the database
_PAYLOAD = "CAST(ifnull(payload, '') AS BLOB)"
_ALL = f"SELECT seq, CAST(ifnull(importance, 0) AS INTEGER), CAST(ifnull(topic, '') AS TEXT), {_PAYLOAD}"


class OutboxMessage(NamedTuple):
    importance: int
    topic: str
    payload: bytes


class Outgoing(NamedTuple):
    seq: int  # removes it, once delivered
    queue: Queue
    payload: bytes


class _Changes(msgspec.Struct):
    """What the database has yet to take."""

    format: int = 1
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    added: dict[int, OutboxMessage] = {}
    removed: set[int] = set()
    values: dict[str, bytes] = {}


class Outbox:
    """Queues in SQLite, for one thread at a time. When they are full, the least important messages go first.

    What the database does not take waits in memory, and is handed out from there, so that alarms still go
    out. While another program has it locked, that is kept in a file beside it too.

    `values` hold alarm states, which must never be taken for absent: if they cannot be read, this raises.
    """

    def __init__(self, folder: StateFolder, diagnostics: Diagnostics) -> None:
        self.max_bytes = math.inf  # until the config in force is known
        self.values: dict[str, bytes] = {}
        self.is_stored = True  # whether all that was added or set would outlast a power cut
        self._folder, self._diagnostics, self._path = folder, diagnostics, folder.path / FILE
        self._db: sqlite3.Connection | None = None
        self._queues, self._changes = Queues(), _Changes()
        self._copied: dict[int, bytes] = {}  # payloads from a file that could not be opened
        self._locked = False
        self._pending_id = ""  # of the changes in the `PENDING` file, if there is one
        self._retry_at = 0.0
        try:
            self._load()
        except BaseException:
            self._disconnect()
            raise
        self._last_seq = max([0, *self._queues.entries, *self._changes.removed])
        self.write()

    def __len__(self) -> int:
        return len(self._queues.entries)

    def write(
        self,
        messages: Iterable[OutboxMessage] = (),
        values: Mapping[str, bytes] = {},
        delivered: Iterable[int] = (),
    ) -> None:
        """Add, set and remove in one transaction, along with all that could not be stored before."""
        count = len(self)
        for seq in delivered:
            self._remove(seq)
        has_changed = len(self) < count
        for message in messages:
            self._last_seq += 1
            self._add(self._last_seq, message)
            self.is_stored = False
        if values:
            self._set(values)
            self.is_stored = False
        if self._queues.bytes > self.max_bytes:
            # A little more than is needed, so that a large outbox is not sorted for each new message.
            target = self.max_bytes - self.max_bytes // 2**16 * 2**10
            self._drop(self._queues.entries, lambda: self._queues.bytes > target)
        if time.monotonic() >= self._retry_at:
            try:
                self._commit()
            except _FAILURES as error:
                self._failed(error)
        if len(added := self._changes.added) > MAX_UNSTORED:
            self._drop(added, lambda: len(added) > MAX_UNSTORED)
        if self._locked and (has_changed or not self.is_stored):
            with suppress(OSError):  # reported
                self._folder.save(PENDING, msgspec.json.encode(self._changes), keep_previous=False)
                self.is_stored, self._pending_id = True, self._changes.id

    @property
    def needs_writing(self) -> bool:
        return bool(self._changes.added or self._changes.removed or self._changes.values) or not self._db

    def take(self, skipped: Container[object] = ()) -> list[list[Outgoing]]:
        """The oldest few messages of each topic. They come again until they are delivered.

        `skipped` are the topics and queues to leave out.
        """
        runs = []
        try:
            for entries in self._queues.next_runs(skipped):
                if run := [each for entry in entries if (each := self._outgoing(entry))]:
                    runs.append(run)
        except _FAILURES as error:
            self._failed(error)
        return runs

    def close(self) -> None:
        if self._db and self.needs_writing:
            with suppress(*_FAILURES):  # reported before
                self._commit()
        self._disconnect()

    def _load(self) -> None:
        try:
            self._read_file()
        except _FAILURES as error:
            if not is_corruption(error):
                raise RunError(f"cannot read the alarm states in {self._path}: {error}") from None
            self._set_aside(error)
        pending = self._folder.load(PENDING, partial(decode_saved, kind=_Changes, what=PENDING))
        self._pending_id = pending.id if pending else ""
        if pending and pending.id.encode() != self.values.get(_APPLIED):
            self._changes.id, self.is_stored = pending.id, False
            self._set(pending.values)
            for seq in pending.removed:
                self._remove(seq)
            for seq, message in pending.added.items():
                self._add(seq, message, from_earlier_run=True)

    def _read_file(self) -> None:
        is_new = not self._path.exists() or not self._path.stat().st_size
        try:
            self._db = outbox_file.connect(self._path)
            self._read(self._db, copy=False)
        except _FAILURES as error:
            self._disconnect()
            if is_corruption(error):
                raise
            if not is_new:
                with outbox_file.connect_to_copy(self._path) as db:
                    self._read(db, copy=True)

    def _read(self, db: sqlite3.Connection, *, copy: bool) -> None:
        # These come first, since they may be sound in a damaged file.
        self.values = dict(
            db.execute("SELECT name, CAST(value AS BLOB) FROM kept WHERE name || value NOTNULL")
        )
        outbox_file.verify(db)
        self._queues = Queues()
        for seq, importance, topic, payload in db.execute(f"{_ALL} FROM letters ORDER BY seq"):
            self._queues.add(Entry.of(seq, importance, topic, payload), from_earlier_run=True)
            if copy:
                self._copied[seq] = payload

    def _add(self, seq: int, message: OutboxMessage, *, from_earlier_run: bool = False) -> None:
        self._queues.add(Entry.of(seq, *message), from_earlier_run=from_earlier_run)
        self._changes.added[seq] = message

    def _remove(self, seq: int) -> None:
        self._queues.remove(seq)
        if not self._changes.added.pop(seq, None):
            self._changes.removed.add(seq)

    def _set(self, values: Mapping[str, bytes]) -> None:
        self.values |= values
        self._changes.values |= values

    def _drop(self, candidates: Iterable[int], is_over: Callable[[], bool]) -> None:
        count = len(self)
        for group in self._queues.spare(candidates):
            for entry in group:
                self._remove(entry.seq)
            if not is_over():
                break
        if dropped := count - len(self):
            self._diagnostics.count(
                "outbox_dropped", "the outbox is full; the least important messages go", dropped
            )

    def _outgoing(self, entry: Entry) -> Outgoing | None:
        entry.may_be_out, seq = True, entry.seq
        if seq in self._changes.added:
            return Outgoing(seq, entry.queue, self._changes.added[seq].payload)
        if not self._db:
            return Outgoing(seq, entry.queue, self._copied[seq])
        for (payload,) in self._db.execute(
            f"SELECT {_PAYLOAD} FROM letters WHERE seq = ?", (seq,)
        ).fetchall():
            return Outgoing(seq, entry.queue, payload)
        self._remove(seq)  # Another program has deleted it.
        return None

    def _commit(self) -> None:
        db = self._db = self._db or outbox_file.connect(self._path)
        self._copied, changes = {}, self._changes
        if not self.needs_writing and not self._pending_id:
            return
        applied = {_APPLIED: self._pending_id.encode()} if self._pending_id else {}
        # A removal needs no sync: if it is lost, a message is merely sent twice.
        db.execute(
            f"PRAGMA synchronous = {'FULL' if changes.added or changes.values or applied else 'NORMAL'}"
        )
        with db:
            db.executemany("DELETE FROM letters WHERE seq = ?", zip(changes.removed))
            rows = ((seq, *message) for seq, message in changes.added.items())
            db.executemany("REPLACE INTO letters VALUES (?, ?, ?, ?)", rows)
            db.executemany("REPLACE INTO kept VALUES (?, ?)", (changes.values | applied).items())
        self._diagnostics.resolve("outbox_writes_failed")
        self._changes, self.is_stored, self._locked = _Changes(), True, False
        if self._pending_id:
            self._folder.remove(PENDING)
            self._pending_id = ""

    def _failed(self, error: Exception) -> None:
        self._retry_at, self._locked = time.monotonic() + RETRY_AFTER, outbox_file.is_locked(error)
        if is_corruption(error):
            self._set_aside(error)
        else:
            self._diagnostics.report("outbox_writes_failed", f"cannot write {FILE}: {error}")

    def _set_aside(self, error: Exception) -> None:
        """Go on in a new file, with the values and whatever else is in memory."""
        self._disconnect()
        self._folder.set_aside(self._path, error)
        for seq in self._queues.entries.keys() - self._changes.added.keys():
            self._queues.remove(seq)
        self._set(self.values)
        self.is_stored = not self._changes.values and not self._changes.added

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
