"""Streams and checkpoints for the tests that every learner must pass."""

import zlib

import msgpack
import numpy as np

from ihomer_lite import LEARNERS, from_bytes

FEATURES, LABELS = ["a", "b", "c", "d", "e"], ["high", "low", "both", "rare", "never"]


def stream(rows, seed=0):
    """Sensors of very different scales. Each label is a limit on one or two, which any learner can find."""
    Z = np.random.default_rng(seed).normal(size=(rows, 5))
    Y = np.column_stack([Z[:, 0] > 0.5, Z[:, 1] < -0.5, Z[:, 0] + Z[:, 2] > 1, Z[:, 3] > 1.6, np.zeros(rows)])
    return Z * [1, 1000, 0.001, 1, 5] + [0, 5000, 0, -3, 20], Y.astype(float)


def patchy(rows, seed=0):
    """The same with missing readings and unknown labels."""
    X, Y = stream(rows, seed)
    X[::7, 1] = X[::53] = Y[::5, 0] = Y[::11] = np.nan
    return X, Y


def episodes(rows, seed=0):
    """A machine that is healthy, or for 20 rows has one of three faults, each 6 sigma on its own sensor."""
    rng = np.random.default_rng(seed)
    Y = 1.0 * (rng.integers(-3, 3, -(-rows // 20)).repeat(20)[:rows, None] == np.arange(5))
    return rng.normal(size=(rows, 5)) + 6 * Y, Y


def new(learner, **options):
    return LEARNERS[learner](FEATURES, LABELS, **{"memory_budget": 2**18} | options)


def trained(learner, rows=1500, **options):
    model = new(learner, **options)
    model.learn(*stream(rows))
    return model


def in_range(probabilities):
    return bool(((probabilities >= 0) & (probabilities <= 1)).all())


def resealed(data, change):
    """A checkpoint after `change` has edited its list of parts, with the checksum made good."""
    parts = msgpack.unpackb(data)
    change(parts)
    body = msgpack.packb(parts)[:-4]
    return body + zlib.crc32(body).to_bytes(4)


def rows_found(data, X):
    """How many rows of `X` a checkpoint holds, side by side in any array or among its stored rows."""
    _, _, settings, arrays, _ = msgpack.unpackb(data)
    near, found = 0.01 * X.std(axis=0), np.zeros(len(X), bool)
    candidates = [from_bytes(data).exemplars()[0]]
    for stored in arrays.values():
        plain = zlib.decompress(stored) if settings["compact"] else stored
        for kind in ("<f4", "<f8"):
            values = np.frombuffer(plain, kind, len(plain) // np.dtype(kind).itemsize)
            if len(values) >= X.shape[1]:
                windows = np.lib.stride_tricks.sliding_window_view(values, X.shape[1])
                with np.errstate(invalid="ignore"):
                    inside = (windows >= X.min(axis=0) - near) & (windows <= X.max(axis=0) + near)
                    candidates.append(np.unique(windows[(inside & (windows != 0)).all(axis=1)], axis=0))
    rows = np.vstack(candidates)
    for index, row in enumerate(X):
        close = rows[np.abs(rows[:, 0] - row[0]) <= near[0]]
        found[index] = (np.abs(close - row) <= near).all(axis=1).any()
    return int(found.sum())
