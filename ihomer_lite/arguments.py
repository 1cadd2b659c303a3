"""Checks what callers give a learner, and says what is wrong with it."""

import operator
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ihomer_lite.state import Array


def as_matrix(name: str, values: ArrayLike, columns: int, noun: str) -> Array:
    matrix = np.ascontiguousarray(values, np.float64)
    if matrix.ndim != 2 or matrix.shape[1] != columns:
        raise ValueError(
            f"{name} must have shape (rows, {columns}), a column for each {noun}, not {matrix.shape}"
        )
    return matrix


def as_names(kind: str, given: Iterable[str], most: int) -> tuple[str, ...]:
    names = tuple(given)
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{kind} must be a list of names")
    if not 1 <= len(names) <= most:
        raise ValueError(f"a model needs 1 to {most} {kind}, not {len(names)}")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{name!r:.80} is in {kind} {count} times")
    return tuple(map(str, names))


def as_bias(value: float) -> float:
    if not -1 <= value <= 1:
        raise ValueError(f"recall_bias must be from -1 to 1, not {value}")
    return float(value)


def as_whole(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r:.40}")
    return operator.index(value)
