"""Rows of readings in a byte a value: for each column a codebook, and then each column's codes."""

import numpy as np

from ihomer_lite.state import Array

_LEVELS = 127  # of a column; the code after them means NaN


def size(rows: int, columns: int) -> int:
    return columns * (4 * _LEVELS + rows)


def encode(rows: Array, length: int) -> bytearray:
    """``rows``, and after them missing ones up to ``length``.

    Levels are spread by the root of the gaps between values: close where rows are many, and yet some
    for a few rows far out.
    """
    data = bytearray(size(length, rows.shape[1]))
    levels, codes = _parts(data, length, rows.shape[1])
    codes[:] = _LEVELS
    for index, column in enumerate(rows.T):
        present = ~np.isnan(column)
        values = np.unique(column[present], return_counts=True)[0]  # Without counts it imports np.ma: 1 MB.
        if values.size:
            spread = np.sqrt(np.diff(values.astype(float), prepend=values[0])).cumsum()
            nearest = np.interp(np.linspace(0, spread[-1], _LEVELS), spread, np.arange(values.size))
            levels[index] = values[nearest.round().astype(int)]
            borders = (levels[index, 1:].astype(float) + levels[index, :-1]) / 2
            codes[index, : len(rows)][present] = np.searchsorted(borders, column[present])
    return data


class CoarseRows:
    """Decodes only the values that are asked for, as ``rows[row, columns]`` or ``rows[:, column]``."""

    def __init__(self, data: bytes, rows: int, columns: int) -> None:
        levels, self._codes = _parts(data, rows, columns)
        self.levels = np.column_stack([levels, np.full(columns, np.nan, np.float32)])
        if self._codes.max() > _LEVELS:
            raise ValueError("a code has no level")

    def __getitem__(self, key: tuple[int | slice, int | Array]) -> Array:
        rows, columns = key
        return np.asarray(self.levels[columns, self._codes[columns, rows]])


def _parts(data: bytes | bytearray, rows: int, columns: int) -> tuple[Array, Array]:
    levels = np.frombuffer(data, "<f4", columns * _LEVELS).reshape(columns, _LEVELS)
    return levels, np.frombuffer(data, np.uint8, offset=levels.nbytes).reshape(columns, rows)
