"""Whether the claims in the papers of MLFSGD, GranularKNN and AHBag hold, as Markdown.

python -m benchmarks.papers FOLDER

FOLDER holds the streams named below, in the form that benchmarks.accuracy takes.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.streams import Stream, load, markdown
from ihomer_lite import MLFSGD, AHBag, GranularKNN, Learner, granules
from ihomer_lite.state import Array

METRICS = {
    "hamming_loss": "Hamming loss",
    "one_error": "one-error",
    "coverage": "coverage",
    "ranking_loss": "ranking loss",
    "example_ap": "average precision",
}
ORDERS = 10
SEEDS = 3
PAPER_GRANULES = {"emotions": 2, "yeast": 3}
DRIFTING = {"gearbox-drift": 200} | dict.fromkeys(
    [f"moa-{kind}-{drift}" for kind in ("hp", "tree") for drift in ("sudden", "gradual", "recurring")], 0
)
Method = Callable[[Stream, int], Array]  # from a stream and a seed to probabilities


class PlainBagging(AHBag):
    def _train(self, watch_drift: bool) -> None:
        super()._train(False)


class PlainMLkNN(GranularKNN):
    def _relearn(self) -> None:
        """Stay with one granule and equal weights."""


def learnt(kind: type[Learner], stream: Stream, seed: int) -> Array:
    return kind(stream.features, stream.labels, seed=seed).test_then_train(stream.X, stream.Y, stream.delay)[
        0
    ]


def to_the_letter(rule: str, stream: Stream, seed: int) -> Array:
    """One of the paper's three rules, with only an intercept added, on standardised rows of norm about 1."""
    width, labels = len(stream.features), len(stream.labels)
    X = (stream.X - stream.X.mean(axis=0)) / (stream.X.std(axis=0) + 1e-12) / width**0.5
    dropped = width - max(2, round(width / 10))
    chance = np.random.default_rng(seed).random((labels, width))
    weights, bias, margins = np.zeros((labels, width)), np.zeros(labels), np.empty(stream.Y.shape)
    for x, y, margin in zip(X, 2 * stream.Y - 1, margins, strict=True):
        margin[:] = weights @ x + bias
        step = 0.2 * y * (y * margin <= (0 if rule == "perceptron" else 1))
        bias += step / 10
        weights = weights * (1 if rule == "perceptron" else 1 - 0.01 * 0.2) + step[:, None] * x
        if rule != "perceptron":
            weights /= np.maximum(0.01**0.5 * np.linalg.norm(weights, axis=1, keepdims=True), 1)
        worth = chance if rule == "random" else np.abs(weights)
        np.put_along_axis(weights, np.argpartition(worth, dropped, axis=1)[:, :dropped], 0, axis=1)
    return np.asarray(expit(margins))


def ranking_table(streams: list[Stream], methods: dict[str, Method]) -> str:
    """Means over shuffled orders of each stream. Decisions are at 0.5."""
    rows = []
    for stream in streams:
        orders = [np.random.default_rng(seed).permutation(len(stream.X)) for seed in range(ORDERS)]
        for name, method in methods.items():
            scores = []
            for seed, order in enumerate(orders):
                shuffled = replace(stream, X=stream.X[order], Y=stream.Y[order])
                probabilities = method(shuffled, seed)
                scores.append(shuffled.score(probabilities, probabilities > 0.5))
            rows.append([stream.name, name, *(np.mean([score[key] for score in scores]) for key in METRICS)])
    return markdown(["stream", "method", *METRICS.values()], rows)


def granule_table(streams: list[Stream]) -> str:
    rows = []
    for stream in streams:
        entropies = [granules.mean_entropy(shares) for shares in granules.memberships_by_count(stream.Y == 1)]
        listed = ", ".join(f"{entropy:.2f}" for entropy in entropies)
        rows.append([stream.name, listed, 2 + np.argmin(entropies), PAPER_GRANULES[stream.name]])
    return markdown(["stream", "mean entropy with 2, 3, ... granules", "chosen", "the paper's"], rows)


def one_label_streams(rows: int = 40_000) -> list[Stream]:
    """Single-label, as the paper is. The concept changes every quarter, and a tenth of labels are wrong."""
    rng = np.random.default_rng(0)
    X, quarter, wrong = rng.random((rows, 10)), np.arange(rows) * 4 // rows, rng.random(rows) < 0.1
    first, second = X[np.arange(rows), 2 * quarter], X[np.arange(rows), 2 * quarter + 1]
    concepts = {
        "SEA concepts": X[:, 0] + X[:, 1] <= np.array([0.8, 0.9, 0.7, 0.95])[quarter],
        "a corner that moves to other features": (first > 0.3) & (second > 0.3),
    }
    features = [f"x{index}" for index in range(10)]
    return [Stream(name, features, ["y"], X, 1.0 * (y ^ wrong)[:, None]) for name, y in concepts.items()]


def bagging_table(streams: list[Stream]) -> str:
    rows = []
    for stream in streams:
        runs = [[learnt(kind, stream, seed) for seed in range(SEEDS)] for kind in (AHBag, PlainBagging)]
        scores = [[stream.score(run, run > 0.5) for run in seeds] for seeds in runs]
        means = [
            np.mean([run[key] for run in seeds]) for key in ("hamming_loss", "macro_ap") for seeds in scores
        ]
        rows.append([stream.name, *means])
    return markdown(
        ["stream", "Hamming loss, AHBag", "plain", "macro average precision, AHBag", "plain"], rows
    )


def main(folder: Path) -> None:
    emotions, yeast, scene = (load(folder, name) for name in ("emotions", "yeast", "scene"))
    selectors: dict[str, Method] = {
        "the paper's MLFSGD": partial(to_the_letter, "hinge"),
        "truncated perceptron": partial(to_the_letter, "perceptron"),
        "random features": partial(to_the_letter, "random"),
        "`MLFSGD`": partial(learnt, MLFSGD),
    }
    print(ranking_table([emotions, yeast, scene], selectors), end="\n\n")
    print(granule_table([emotions, yeast]), end="\n\n")
    searches: dict[str, Method] = {
        "`GranularKNN`": partial(learnt, GranularKNN),
        "ML-kNN": partial(learnt, PlainMLkNN),
    }
    print(ranking_table([emotions, yeast], searches), end="\n\n")
    print(
        bagging_table(one_label_streams() + [load(folder, name, delay) for name, delay in DRIFTING.items()])
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
