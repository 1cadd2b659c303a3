"""Logs as arrays, and arrays as frames."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np

from agent.monitor.frames import Floats, Frames


def read_table(
    path: Path, *, delimiter: str = ",", first: Callable[[str], float] = float
) -> tuple[list[str], Floats]:
    """The header and the numbers of a CSV file, which may be gzipped. `first` reads the first column."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        names = file.readline().strip().split(delimiter)
        return names, np.loadtxt(file, delimiter=delimiter, converters={0: first})


def logged(ts: Floats, readings: Floats) -> Frames:
    """Frames with no labels and no time of arrival."""
    return Frames(ts, np.full(len(ts), np.nan), readings, np.empty((len(ts), 0)))
