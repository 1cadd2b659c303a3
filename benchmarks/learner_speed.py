"""CPU time of the learners' calls, beside River's per-label forest: python -m benchmarks.learner_speed FOLDER

The folder holds ai4i.csv.gz, gearbox.csv.gz and moa-hp-sudden.csv.gz, whose labels are named `fault_*`.
Without it, only the synthetic shapes are timed.
"""

import sys
import time
from pathlib import Path

import numpy as np
from river.forest import ARFClassifier

from ihomer_lite import LEARNERS, IHomerPlus, LateLabels, from_bytes
from tests.support.streams import model_for, plant

DELAYS = {"ai4i": 0, "gearbox": 200, "moa-hp-sudden": 0}
SHAPES = [(4, 2), (30, 8), (80, 32), (300, 8)]


def seconds(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def read(path):
    table = np.genfromtxt(path, delimiter=",", names=True)
    columns = np.array(table.tolist())
    is_label = np.char.startswith(table.dtype.names, "fault_")
    return columns[:, ~is_label], columns[:, is_label]


def river_forests(rows, labels):
    forests = {label: ARFClassifier(seed=0) for label in labels}
    for x, y in rows:
        for label, forest in forests.items():
            forest.predict_proba_one(x)
            forest.learn_one(x, y[label])


def by_dicts(model, rows):
    for x, y in rows:
        model.predict_proba_one(x)
        model.learn_one(x, y)


def against_river(folder):
    print("| stream | River's forest, µs a row | `test_then_train` | the dict calls |\n|---|---|---|---|")
    for name, delay in DELAYS.items():
        X, Y = read(folder / f"{name}.csv.gz")
        model = model_for(IHomerPlus, X, Y)
        rows = [
            (dict(zip(model.features, x, strict=True)), dict(zip(model.labels, y, strict=True)))
            for x, y in zip(X.tolist(), (Y == 1).tolist(), strict=True)
        ]
        ours = (
            seconds(model.test_then_train, X, Y, delay),
            seconds(by_dicts, model_for(IHomerPlus, X, Y), rows),
        )
        river = seconds(river_forests, rows, model.labels)
        cells = [f"{1e6 * spent / len(X):.0f} ({river / spent:.0f} times)" for spent in ours]
        print(f"| {name} | {1e6 * river / len(X):.0f} | {' | '.join(cells)} |", flush=True)


def slowest_row(model, X, Y):
    late = LateLabels(model)
    return max(seconds(late.step, X[row : row + 1], Y[row : row + 1], [row + 1]) for row in range(len(X)))


def shapes():
    print("| learner | shape | µs a row: 5,000 rows | 50,000 | `predict` | slowest row, ms ", end="")
    print("| checkpoint, ms: write | read | compact write | read |\n" + "|---" * 10 + "|")
    for name, learner in LEARNERS.items():
        for features, labels in SHAPES:
            X, Y = plant(50_000, channels=features, labels=labels)
            cells = []
            for rows in (5000, 50_000):
                model = model_for(learner, X, Y)
                cells.append(f"{1e6 * seconds(model.test_then_train, X[:rows], Y[:rows]) / rows:.0f}")
            cells.append(f"{1e6 * seconds(model.predict, X[:5000]) / 5000:.0f}")
            cells.append(f"{1e3 * slowest_row(model, X[:5000], Y[:5000]):.1f}")
            for compact in (False, True):
                times = seconds(model.to_bytes, compact), seconds(from_bytes, model.to_bytes(compact))
                cells += [f"{1e3 * spent:.0f}" for spent in times]
            print(f"| {name} | {features} x {labels} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    shapes()
    for folder in sys.argv[1:]:
        print()
        against_river(Path(folder))
