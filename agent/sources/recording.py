"""Writing frames and late labels as a log that replay reads."""

import errno
import os
from pathlib import Path

import msgspec

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from firmware_bridge.decoder import Frame

FORMAT_KEY, VERSION = "ihomer_recording", 1
MAX_RECORDING_BYTES = 2**30
_LONGEST_LINE = 2**23


class Recorder:
    """JSON Lines: a header, each frame with its `_arrival`, and each late label under `_label`.

    An existing recording is continued, and any other file is refused. Writes raise OSError once the
    disk or the recording is full.
    """

    def __init__(self, path: Path, max_bytes: int = MAX_RECORDING_BYTES) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._size = _whole_lines(path) if path.exists() and path.stat().st_size else 0
        self._file = path.open("ab")
        if self._file.tell() > self._size:  # A kill cut the last line, which would stop a replay.
            self._file.truncate(self._size)
        if not self._size:
            self.write(_line({FORMAT_KEY: VERSION}))
        self.flush()

    def frame(self, frame: Frame, arrival: float) -> None:
        self.write(frame_line(frame, arrival))

    def label(self, label: Label) -> None:
        self.write(label_line(label))

    def write(self, lines: bytes | bytearray) -> None:
        if self._size >= self._max_bytes:
            raise OSError(errno.EFBIG, f"the recording is full at {self._max_bytes} bytes", str(self._path))
        self._size += self._file.write(lines)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def frame_line(frame: Frame, arrival: float) -> bytes:
    entry = frame | {"_arrival": arrival}
    entry.pop("_label", None)  # A sender's keys must not read as the recording's own.
    entry.pop(FORMAT_KEY, None)
    return _line(entry)


def label_line(label: Label) -> bytes:
    return _line({"_label": label})


def _line(entry: object) -> bytes:
    return msgspec.json.encode(entry) + b"\n"


def _whole_lines(path: Path) -> int:
    """The bytes of an existing recording, up to its last line end."""
    with path.open("rb") as file:
        try:
            version = msgspec.json.decode(file.readline(4096), type=dict)[FORMAT_KEY]
        except (ValueError, KeyError, RecursionError):
            raise InputError(f"{path} exists and is not a recording; choose another name") from None
        if version != VERSION:
            raise InputError(f"{path} is a recording of version {version!r:.20}, and this writes {VERSION}")
        end = file.seek(0, os.SEEK_END)
        start = file.seek(max(0, end - _LONGEST_LINE))
        return start + file.read().rfind(b"\n") + 1
