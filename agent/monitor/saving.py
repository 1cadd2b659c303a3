"""The stored form of a monitor's state: versioned msgpack of typed structs that hold arrays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgpack
import msgspec
import numpy as np

from agent.errors import refuse_newer_format
from agent.monitor.frames import Floats

T = TypeVar("T")

# The newest format of each stored thing but the signals, whose own is in `saved_watch`.
FORMATS = {"alarms": 1, "learning": 1, "entry": 1, "episode": 1}
HEAD_BYTES = 16  # of what was packed, which hold its format


class Table(msgspec.Struct):
    """Rows of numbers under column names, so that they outlive a change of channels or labels."""

    names: list[str]
    rows: np.ndarray

    def __post_init__(self) -> None:
        if self.rows.ndim != 2 or self.rows.shape[1] != len(self.names):
            raise ValueError(f"a table of shape {self.rows.shape} has {len(self.names)} names")

    def under(self, names: Sequence[str], fill: float = np.nan) -> Floats:
        """A copy with the columns `names`; those that the table lacks hold `fill`."""
        column = {name: index for index, name in enumerate(self.names)}
        padded = np.column_stack([self.rows, np.full(len(self.rows), fill)])
        return np.ascontiguousarray(padded[:, [column.get(name, -1) for name in names]], dtype=np.float64)


def pack(state: object, version: int = 1) -> bytes:
    return msgspec.msgpack.encode((version, state), enc_hook=_from_array)


def format_of(data: bytes) -> int:
    """From its head alone, since a later format may go on in any way."""
    head = msgpack.Unpacker(max_buffer_size=HEAD_BYTES)
    head.feed(data[:HEAD_BYTES])
    with suppress(ValueError, msgpack.UnpackException):
        if head.read_array_header() and type(found := head.unpack()) is int:
            return found
    raise ValueError("the saved state does not begin with its format")


def unpack(data: bytes, kind: type[T], version: int = 1) -> T:
    """Raises `ValueError` for anything but what `pack` wrote; for a later `version`, `NewerFormatError`."""
    found = format_of(data)
    refuse_newer_format("the saved state", found, version)
    if found != version:
        raise ValueError(f"the saved state has format {found}, not {version}")
    _, state = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
    return msgspec.msgpack.decode(state, type=kind, dec_hook=_to_array)


def _from_array(array: np.ndarray) -> tuple[Any, ...]:
    if array.dtype == np.float32:
        return array.shape, array.astype("<f4").tobytes(), "single"
    return array.shape, array.astype("<f8").tobytes()


def _to_array(kind: type, stored: Any) -> np.ndarray:
    shape, data, *single = stored
    array = np.frombuffer(data, "<f4" if single else "<f8")
    return array.reshape(shape).astype(np.float32 if single else np.float64)
