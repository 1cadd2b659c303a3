"""Looks through a state folder for anything that a later release wrote, and changes nothing in it.

Such a folder means a downgrade. Starting would overwrite what this release cannot read.
"""

import gzip
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec

from agent.config.remote import read_saved
from agent.errors import NewerFormatError, refuse_newer_format
from agent.monitor import saved_watch
from agent.monitor.saving import FORMATS, HEAD_BYTES, format_of
from agent.protocol.ledger import Ledger
from agent.saved import decode_saved
from agent.service.assets.stored_alarms import assets_with_alarms
from agent.service.storage.restore import HISTORY
from agent.store import folder, history_file, outbox
from ihomer_lite import checkpoint

_UNREADABLE = (OSError, EOFError, ValueError, TypeError, zlib.error, sqlite3.Error)
_MODEL_MARK = msgspec.msgpack.encode(checkpoint.MAGIC)  # The model's version follows it.
_START = 256  # bytes, which hold the formats of an asset's file


def refuse_newer_state(state_dir: Path) -> None:
    """Raises `NewerFormatError`, which names the file. Damage is left to whatever loads it."""
    _check_file(
        state_dir / "format", lambda data: refuse_newer_format("the folder", int(data), folder.FORMAT)
    )
    _check_file(state_dir / "config", read_saved)
    _check_file(state_dir / "counter", Ledger)
    _check_file(state_dir / outbox.PENDING, partial(decode_saved, kind=dict, what="it"))
    with _naming(state_dir / outbox.FILE):
        _check_outbox(state_dir / outbox.FILE)
    for asset in sorted(state_dir.glob("assets/*")):  # also those that are not in the config
        _check_file(asset / "signals", partial(_check_packed, "it", saved_watch.FORMAT), _START)
        _check_file(asset / "learning", _check_learning, _START)
        with _naming(asset / HISTORY):
            _check_history(asset / HISTORY)


def _check_outbox(path: Path) -> None:
    with _database(path, outbox.FORMAT) as db:
        values = dict(db.execute("SELECT ifnull(CAST(name AS TEXT), ''), CAST(value AS BLOB) FROM kept"))
    for name, stored in assets_with_alarms(values).items():
        _check_packed(f"the alarm state of {name}", FORMATS["alarms"], stored)


def _check_history(path: Path) -> None:
    with _database(path, history_file.FORMAT) as db:
        for column in ("entry", "episode"):
            for (head,) in db.execute(f"SELECT substr({column}, 1, {HEAD_BYTES}) FROM labels"):
                _check_packed(f"a label's {column}", FORMATS[column], head)


def _check_packed(what: str, known: int, data: bytes | None) -> None:
    try:
        found = format_of(data or b"")
    except (ValueError, TypeError):
        return
    refuse_newer_format(what, found, known)


def _check_learning(data: bytes) -> None:
    _check_packed("it", FORMATS["learning"], data)
    if version := data[:_START].partition(_MODEL_MARK)[2]:
        refuse_newer_format("the model in it", version[0], checkpoint.VERSION)


def _check_file(path: Path, check: Callable[[bytes], object], most: int = -1) -> None:
    for copy in (path, path.with_name(f"{path.name}.previous")):
        with _naming(copy), gzip.open(copy) as file:
            try:
                check(file.read(most))
            except NewerFormatError:
                while file.read(2**16):  # Only the checksum at its end tells a newer format from damage.
                    pass
                raise


@contextmanager
def _database(path: Path, known: int) -> Iterator[sqlite3.Connection]:
    # Even a read-only connection would create a log and rewrite its index, unless told otherwise.
    has_log, has_index = (Path(f"{path}-{ending}").exists() for ending in ("wal", "shm"))
    how = f"readonly_shm={int(has_index)}" if has_log else "immutable=1"
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&{how}", timeout=0, uri=True)) as db:
        refuse_newer_format("it", db.execute("PRAGMA user_version").fetchone()[0], known)
        yield db


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except NewerFormatError as error:
        raise NewerFormatError(f"{path}: {error}") from None
    except _UNREADABLE:
        pass
