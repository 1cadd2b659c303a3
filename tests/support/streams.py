"""Synthetic streams for the learners, each built to need one mechanism."""

import numpy as np


def names(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


def model_for(learner, X, Y, **options):
    return learner(names("x", X.shape[1]), names("y", Y.shape[1]), **options)


def f1(Y, decisions):
    return 2 * (Y * decisions).sum() / (Y.sum() + decisions.sum())


def plant(rows, seed=0, channels=4, labels=3, runs=(20, 200), newcomer_at=0):
    """Correlated noise, and faults that take turns, in runs. The last fault waits until ``newcomer_at``."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, channels))
    X[1:] = 0.8 * X[1:] + 0.6 * X[:-1]
    Y = np.zeros((rows, labels))
    start = turn = 0
    while (start := start + random.integers(*runs)) < rows:
        label, stop = turn % (labels - (start < newcomer_at)), start + random.integers(*runs)
        X[start:stop, label % channels] += 7 + 5 * label
        Y[start:stop, label] = 1
        start, turn = stop, turn + 1
    return X * 3 + 50, Y


def prototypes(rows, meaning, seed=0, channels=6):
    """Independent rows around fixed points. ``meaning`` has each point's labels."""
    points = np.random.default_rng(99).normal(0, 4, (len(meaning), channels))
    random = np.random.default_rng(seed)
    which = random.integers(len(meaning), size=rows)
    return points[which] + random.normal(size=(rows, channels)), meaning[which].astype(float)


def grouped(rows, groups, seed=0):
    """Labels that come together in the given groups, each group set off by its own feature."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, len(groups)))
    Y = np.zeros((rows, sum(map(len, groups))))
    for feature, group in enumerate(groups):
        Y[:, group] = (X[:, [feature]] > 0.9) & (random.random((rows, len(group))) < 0.95)
    return X, Y


def joined(*streams):
    return tuple(np.vstack(part) for part in zip(*streams, strict=True))
