"""The learners' speed in CPU time: beside River's forest, at ten times the size, and of checkpoints.

python -m benchmarks.learners [FOLDER]

FOLDER holds the streams ai4i, gearbox and moa-hp-sudden. Without it, River's forest is left out.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.streams import Stream, load, markdown, synthetic
from ihomer_lite import LEARNERS, from_bytes
from ihomer_lite.base import DEFAULT_BUDGET

DELAYS = {"ai4i": 0, "gearbox": 200, "moa-hp-sudden": 0}
#: Rows, features and labels: a base, each at ten times its size, then odd shapes.
SHAPES = [
    (5000, 20, 3),
    (50_000, 20, 3),
    (5000, 200, 3),
    (5000, 20, 30),
    (5000, 1, 1),
    (5000, 13, 11),
    (5000, 117, 5),
]
#: Features and the memory budget, then both at ten times the size.
CHECKPOINT_SIZES = [(30, DEFAULT_BUDGET), (300, 10 * DEFAULT_BUDGET)]
Rows = dict[str, dict[str, float]]


def _seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def _array_seconds(stream: Stream, learner: str, repeats: int = 3) -> float:
    return _seconds(lambda: stream.new(learner).test_then_train(stream.X, stream.Y, stream.delay), repeats)


def _dict_seconds(stream: Stream) -> float:
    rows = list(stream.dicts())

    def job() -> None:
        model = stream.new("ihomer")
        for index, (x, _) in enumerate(rows):
            model.predict_proba_one(x)
            if index >= stream.delay:
                model.learn_one(*rows[index - stream.delay])

    return _seconds(job)


def beside_forest(stream: Stream) -> dict[str, float]:
    """Rows a second, and multiples of River's per-label `ARFClassifier`."""
    forest = peers.run("river-arf", stream)["seconds"]
    arrays, dicts, rows = _array_seconds(stream, "ihomer"), _dict_seconds(stream), len(stream.X)
    return {
        "River's forest, rows/s": rows / forest,
        "test_then_train, rows/s": rows / arrays,
        "test_then_train, times the forest": forest / arrays,
        "dict calls, rows/s": rows / dicts,
        "dict calls, times the forest": forest / dicts,
    }


def by_shape() -> Rows:
    """Microseconds to predict and learn a row."""
    streams = {"{:,} x {} x {}".format(*shape): replace(synthetic(*shape), delay=50) for shape in SHAPES}
    return {
        name: {learner: 1e6 * _array_seconds(stream, learner, 2) / len(stream.X) for learner in LEARNERS}
        for name, stream in streams.items()
    }


def checkpoint_costs(learner: str, features: int, budget: int) -> dict[str, float]:
    """Milliseconds, for a model that has learnt 5,000 rows of 8 labels."""
    stream = synthetic(5000, features, 8)
    model = stream.new(learner, memory_budget=budget)
    model.learn(stream.X, stream.Y)
    full, compact = model.to_bytes(), model.to_bytes(compact=True)
    jobs: dict[str, Callable[[], object]] = {
        "save": model.to_bytes,
        "load": lambda: from_bytes(full),
        "save compact": lambda: model.to_bytes(compact=True),
        "load compact": lambda: from_bytes(compact),
        "reshape": lambda: model.reshaped(labels=stream.labels[1:]),
    }
    return {"model KiB": model.nbytes / 1024} | {
        f"{name}, ms": 1e3 * _seconds(job) for name, job in jobs.items()
    }


def measure(folder: Path | None = None) -> dict[str, Rows]:
    """Three tables, each by row and then by column."""
    streams = [load(folder, name, delay) for name, delay in DELAYS.items()] if folder else []
    return {
        "IHomerPlus on": {stream.name: beside_forest(stream) for stream in streams},
        "µs a row, at rows x features x labels": by_shape(),
        "checkpoints": {
            f"{learner}, {features} features": checkpoint_costs(learner, features, budget)
            for learner in LEARNERS
            for features, budget in CHECKPOINT_SIZES
        },
    }


def _figure(value: Any) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    for title, table in measure(parser.parse_args().folder).items():
        if table:
            lines = [[name, *map(_figure, row.values())] for name, row in table.items()]
            print(markdown([title, *next(iter(table.values()))], lines), end="\n\n")
