"""The state folder: one owner, a format version, and files that survive a power cut."""

import errno
import fcntl
import gzip
import io
import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from agent.diagnostics import Diagnostics
from agent.errors import InputError, RunError, refuse_newer_format

FORMAT = 1
_NOT_DAMAGE = (errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_CORRUPTION = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)  # the last: no such table

T = TypeVar("T")


class StateFolder:
    """Each file is gzip, whose checksum shows damage and which spares the SD card a model's empty space."""

    def __init__(self, path: Path, diagnostics: Diagnostics) -> None:
        self.path = path
        self._diagnostics = diagnostics
        self.owed: dict[str, Callable[[], object]] = {}  # the saves that `save_or_owe` has yet to make
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)  # the folder itself, which works on a full disk too
        except OSError as error:
            raise RunError(f"cannot use {path} as state_dir: {error.strerror}") from None
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._lock)

    def save(
        self, name: str, data: bytes | Iterable[bytes | memoryview], *, keep_previous: bool = True
    ) -> int:
        """Replace a file durably and at once. Gives the bytes written; on `OSError` the old one stands."""
        path = self.path / name
        partial = _sibling(path, "partial")
        try:
            self.make_room_for(name)
            with partial.open("wb") as file:
                with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                    packed.writelines([data] if isinstance(data, bytes) else data)
                file.flush()
                os.fsync(file.fileno())
                written = file.tell()
            if keep_previous and path.exists():
                path.replace(_sibling(path, "previous"))
            partial.replace(path)
            sync_path(path.parent)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            self._diagnostics.report("saves_failed", f"cannot save {name}: {error.strerror}", about=name)
            raise
        self.owed.pop(name, None)
        self._diagnostics.resolve("saves_failed", about=name)
        return written

    def save_or_owe(self, name: str, data: bytes, *, keep_previous: bool = True) -> OSError | None:
        """For a small file that work can go on without. If the disk refuses it, `save_owed` tries again."""
        try:
            self.save(name, data, keep_previous=keep_previous)
        except OSError as error:  # reported
            self.owed[name] = lambda: self.save_or_owe(name, data, keep_previous=keep_previous)
            return error
        return None

    def save_owed(self) -> None:
        for save in list(self.owed.values()):
            save()

    def load(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        """What `parse` makes of the newest good copy, or None. A damaged copy is set aside and reported.

        `parse` raises `ValueError` for damage, and `InputError` for a sound file that does not suit.
        """
        for path in (self.path / name, _sibling(self.path / name, "previous")):
            try:
                return parse(_unpacked(path))
            except FileNotFoundError:
                continue
            except InputError as error:
                raise type(error)(f"{path}: {error}") from None
            except (ValueError, OSError, EOFError, zlib.error) as error:
                if getattr(error, "errno", None) in _NOT_DAMAGE:
                    raise
                self.set_aside(path, error)
        return None

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def open_database(self, name: str, connect: Callable[[Path], T]) -> T:
        """`connect` to an SQLite file, or to a new one in the place of one that is corrupt."""
        self.make_room_for(name)
        try:
            return connect(self.path / name)
        except Exception as error:
            if not is_corruption(error):
                raise
            self.set_aside(self.path / name, error)
            return connect(self.path / name)

    def set_aside(self, path: Path, cause: Exception) -> None:
        """Keep the latest damaged copy of a file for a person to look at."""
        damaged = _sibling(path, "damaged")
        for ending in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                os.replace(f"{path}{ending}", f"{damaged}{ending}")
        name = str(path.relative_to(self.path))
        message = f"{name} was damaged ({cause}), and is set aside as {damaged.name}"
        self._diagnostics.report("files_set_aside", message, about=name)

    def make_room_for(self, name: str) -> None:
        """Create the folders that lead to `name`, durably."""
        for part in reversed(Path(name).parents[:-1]):
            if not (self.path / part).is_dir():
                (self.path / part).mkdir(exist_ok=True)
                sync_path((self.path / part).parent)

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunError(
                f"another agent is using the state folder {self.path}; each needs its own"
            ) from None
        if not os.access(self.path, os.W_OK) and not os.statvfs(self.path).f_flag & os.ST_RDONLY:
            raise RunError(f"cannot use {self.path} as state_dir: this user may not write there")
        found = self.load("format", int)
        if found is None:
            self.save_or_owe("format", b"%d\n" % FORMAT)
        else:
            refuse_newer_format(f"the state folder {self.path}", found, FORMAT)


def is_corruption(error: Exception) -> bool:
    """False for a full or failing disk, which SQLite reports as a kind of `DatabaseError` too."""
    if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
        return isinstance(error, ValueError | TypeError) and not isinstance(error, InputError)
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _CORRUPTION


def _sibling(path: Path, ending: str) -> Path:
    return path.with_name(f"{path.name}.{ending}")


def _unpacked(path: Path) -> bytes:
    plain = io.BytesIO()  # It grows in place, and gives up its bytes without a copy.
    with gzip.open(path) as packed:
        shutil.copyfileobj(packed, plain)
    if not plain.tell():  # gzip takes an empty file for a sound one
        raise EOFError("it is empty")
    return plain.getvalue()


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
