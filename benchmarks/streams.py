"""What the learners' benchmarks share: a folder of streams, their scores, and Markdown tables."""

import csv
import gzip
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ihomer_lite import LEARNERS, Learner
from ihomer_lite.metrics import Scores
from ihomer_lite.state import Array

SUFFIX = ".csv.gz"
LABEL_PREFIX = "fault_"


@dataclass(frozen=True)
class Stream:
    name: str
    features: list[str]
    labels: list[str]
    X: Array = field(repr=False)
    Y: Array = field(repr=False)
    delay: int = 0

    def new(self, learner: str, **options: Any) -> Learner:
        return LEARNERS[learner](self.features, self.labels, **options)

    def score(self, probabilities: Array, decisions: Array, rows: slice = slice(None)) -> dict[str, float]:
        scores = Scores(self.labels)
        scores.update(self.Y[rows], probabilities, decisions)
        return {name: float(value) for name, value in scores.summary().items()}

    def dicts(self) -> Iterable[tuple[dict[str, float], dict[str, bool]]]:
        """Each row as River takes it."""
        for x, y in zip(self.X, self.Y, strict=True):
            yield _present(self.features, x.tolist(), float), _present(self.labels, y.tolist(), bool)


def _present(names: list[str], values: list[float], kind: type) -> dict[str, Any]:
    return {name: kind(value) for name, value in zip(names, values, strict=True) if not math.isnan(value)}


def load(folder: Path, name: str, delay: int = 0) -> Stream:
    """``NAME.csv.gz``, in which the columns ``fault_*`` are labels and the rest are features."""
    with gzip.open(folder / (name + SUFFIX), "rt", encoding="utf-8-sig") as file:
        columns = np.array(next(csv.reader(file)))
        table = np.loadtxt(file, delimiter=",", ndmin=2)
    labels = np.char.startswith(columns, LABEL_PREFIX)
    X, Y = np.ascontiguousarray(table[:, ~labels]), np.ascontiguousarray(table[:, labels])
    return Stream(name, columns[~labels].tolist(), columns[labels].tolist(), X, Y, delay)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table. Floats get three decimals, and ``None`` is a blank."""

    def line(cells: Sequence[object]) -> str:
        texts = (
            "" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells
        )
        return "| " + " | ".join(texts) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def synthetic(rows: int, features: int, labels: int, seed: int = 0) -> Stream:
    """Correlated sensors. Each fault is a limit on the sum of two of them, passed in a tenth of rows."""
    plant, rng = np.random.default_rng(0), np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) + rng.normal(size=(rows, 3)) @ plant.normal(0, 0.4, (3, features))
    first, second = plant.integers(features, size=(2, labels))
    Y = X[:, first] + X[:, second] + rng.normal(0, 0.3, (rows, labels)) > 2.3
    names = [f"sensor{i}" for i in range(features)], [f"fault{i}" for i in range(labels)]
    return Stream(f"{features} x {labels}", *names, X, Y.astype(float))
