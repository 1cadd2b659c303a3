"""The outbox's SQLite file, which other programs may be reading or may have locked."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agent.errors import refuse_newer_format

FORMAT = 1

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
_SETTINGS = f"""
    PRAGMA cache_size = -128;
    PRAGMA wal_autocheckpoint = 128;
    PRAGMA journal_size_limit = {2**20};
"""


def connect(path: Path) -> sqlite3.Connection:
    """A connection that never waits for a lock, and shares the file with readers where it can."""
    if Path(f"{path}-wal").exists():  # Closing a connection that may write would fold the log into the file.
        read_only = f"{path.absolute().as_uri()}?mode=ro"
        with (
            suppress(sqlite3.Error, UnicodeDecodeError),
            closing(sqlite3.connect(read_only, 0, uri=True)) as db,
        ):
            _format(db, path)
    try:
        return _connect(path, "NORMAL")
    except sqlite3.OperationalError as error:
        if is_locked(error):
            raise
        return _connect(path, "EXCLUSIVE")  # This needs no shared-memory file, so it works on a full disk.


@contextmanager
def connect_to_copy(path: Path) -> Iterator[sqlite3.Connection]:
    """For reading a file that is locked."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with suppress(FileNotFoundError):  # first, since the log may be folded into the file meanwhile
            shutil.copyfile(f"{path}-wal", f"{copy}-wal")
        shutil.copyfile(path, copy)
        with closing(connect(copy)) as db:
            yield db


def verify(db: sqlite3.Connection) -> None:
    """Raises `sqlite3.DatabaseError` for damage, also where that has left another valid schema."""
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict)
    tables = db.execute("SELECT sql FROM sqlite_master WHERE name IN ('letters', 'kept')").fetchall()
    if any(f"{sql};" not in _SCHEMA for (sql,) in tables):
        raise sqlite3.DatabaseError("its tables are not the outbox's")


def is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _connect(path: Path, locking: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=0, check_same_thread=False)
    try:
        db.executescript(f"PRAGMA locking_mode = {locking}; {_SETTINGS}")
        if not _format(db, path):
            db.executescript(_SCHEMA)
    except BaseException:
        db.close()
        raise
    return db


def _format(db: sqlite3.Connection, path: Path) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    refuse_newer_format(path.name, found, FORMAT)
    return found
