"""A model's arrays, each declared once.

The budget, the allocation, the checkpoint, its validation and ``reshaped`` all follow from a table of fields.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

#: A reading of greater magnitude is a sensor's error code, and counts as missing.
LARGEST_READING = 1e18
#: Bound on a count of rows, far enough from the end of int64 that counting on never overflows.
MOST_ROWS = 2**60
_ALIGNMENT = 64


class Axis(int):
    """The length of an axis that runs over names: ``reshaped`` follows the names along it."""

    kind: str

    def __new__(cls, length: int, kind: Literal["features", "labels"]) -> "Axis":
        axis = super().__new__(cls, length)
        axis.kind = kind
        return axis


@dataclass(frozen=True)
class Field:
    """One array. Kernels must be safe for any contents from ``low`` to ``high``, as a checkpoint may be."""

    #: A fixed-width type, such as ``"f4"`` or ``"i2"``.
    dtype: str
    shape: tuple[int, ...]
    low: float = -1e30
    high: float = 1e30
    #: Not compared, since from Python 3.13 a NaN here would make a field unequal to its twin.
    fill: float = dataclasses.field(default=0, compare=False)
    #: Whether NaN is valid.
    gaps: bool = False
    #: ``always``: in every checkpoint. In a compact one, ``coarse`` (rows by features) takes under a byte a
    #: value, ``half`` takes float16, and ``full`` is left out. ``never``: scratch space.
    saved: Literal["always", "coarse", "half", "full", "never"] = "always"
    #: The first format version whose compact checkpoints have it.
    compact_since: int = 1
    #: Whether ``reshaped`` copies it. If not, it starts afresh.
    carried: bool = False

    @property
    def nbytes(self) -> int:
        return -(-math.prod(self.shape) * np.dtype(self.dtype).itemsize // _ALIGNMENT) * _ALIGNMENT

    def admits(self, array: Array) -> bool:
        if not array.size:
            return True
        smallest, largest = (np.fmin, np.fmax) if self.gaps else (np.minimum, np.maximum)
        low, high = smallest.reduce(array, axis=None), largest.reduce(array, axis=None)
        if np.isnan(low):
            return self.gaps
        if array.dtype.kind == "f":  # the bounds as the field's type would round them
            rounded = np.dtype(self.dtype).type
            return bool(rounded(self.low) <= rounded(low) and rounded(high) <= rounded(self.high))
        return bool(self.low <= int(low) and int(high) <= self.high)


FieldTable = dict[str, Field]


def scratch(dtype: str, *shape: int) -> Field:
    return Field(dtype, shape, saved="never")


def counter(*shape: int, carried: bool = False) -> Field:
    return Field("i8", shape or (1,), 0, MOST_ROWS, carried=carried)


def padded(length: int) -> int:
    """Round up to whole 128-bit vectors of int16."""
    return -(-length // 8) * 8


def size_of(table: FieldTable) -> int:
    return sum(field.nbytes for field in table.values())


def largest_fit(table_for: Callable[[int], FieldTable], budget: int, least: int, most: int) -> int:
    """The largest size from ``least`` to ``most`` whose table fits the budget; ``least`` if none does."""
    while least < most:
        middle = (least + most + 1) // 2
        if size_of(table_for(middle)) <= budget:
            least = middle
        else:
            most = middle - 1
    return least


def allocate(table: FieldTable) -> Arrays:
    """Carve every array from one block. Equal alignment makes vectorised sums round alike in every copy."""
    block = np.empty(size_of(table) + _ALIGNMENT, np.uint8)
    offset = -block.ctypes.data % _ALIGNMENT
    arrays = {}
    for name, field in table.items():
        arrays[name] = np.ndarray(field.shape, field.dtype, block, offset)
        arrays[name].fill(field.fill)
        offset += field.nbytes
    return arrays


def carry(field: Field, old: Array, new: Array, kept: Mapping[str, tuple[Array, Array]]) -> None:
    """Copy what two shapes share. ``kept`` gives the old and new positions of the names that stay."""
    positions = [
        kept[axis.kind] if isinstance(axis, Axis) else (np.arange(min(axis, old_length)),) * 2
        for axis, old_length in zip(field.shape, old.shape, strict=True)
    ]
    sources, targets = zip(*positions, strict=True)
    new[np.ix_(*targets)] = old[np.ix_(*sources)]
