"""The stored form of a monitor's state: versioned msgpack of typed structs that hold arrays."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from agent.monitor.frames import Floats

FORMAT = 1

T = TypeVar("T")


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


def pack(state: object) -> bytes:
    return msgspec.msgpack.encode((FORMAT, state), enc_hook=_from_array)


def unpack(data: bytes, kind: type[T]) -> T:
    """Raises `ValueError` for anything but what `pack` wrote."""
    version, state = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
    if version != FORMAT:
        raise ValueError(f"the saved state has format {version}, and this release reads format {FORMAT}")
    return msgspec.msgpack.decode(state, type=kind, dec_hook=_to_array)


def _from_array(array: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.astype("<f8").tobytes()


def _to_array(kind: type, stored: Any) -> Floats:
    shape, data = stored
    return np.frombuffer(data, "<f8").reshape(shape).astype(np.float64)
