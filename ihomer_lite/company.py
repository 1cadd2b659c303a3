"""What a few label sets, such as those of work orders, show of the labels that come together.

Each set is one event. They are too few for Hoeffding's bound, so the clusters' distances and splits are
used here with a majority rule, and with an exact test for a change.
"""

import numpy as np
from numpy.typing import ArrayLike

from ihomer_lite.clusters import MOVED, jaccard, sides
from ihomer_lite.state import Array

#: At this distance, two labels share only half of the sets that have either.
APART = 0.5
#: The level of the test for a change, before it is divided among the pairs and the moments tried.
SIGNIFICANCE = 0.004
#: The latest sets in which a change is looked for.
WINDOW = 256


def together(label_sets: ArrayLike) -> Array:
    """Labels by labels: whether two are in one cluster. ``label_sets`` is boolean, events by labels.

    The hierarchy is split until that would part two labels that share most of the sets that have either.
    Labels that have never met are always parted.

    >>> together([[1, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 1]]).astype(int).tolist()
    [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    """
    sets = _matrix(label_sets).astype(np.float32)
    distances, _ = jaccard(sets.sum(axis=0)[:, None], sets.T @ sets)
    np.fill_diagonal(distances, 0)
    joined = np.eye(len(distances), dtype=bool)
    clusters = [np.flatnonzero((distances < APART).sum(axis=1) > 1)]
    while clusters:
        labels = clusters.pop()
        if len(labels) < 2:
            continue
        among = distances[np.ix_(labels, labels)]
        right = sides(among)
        if among.max() < 1 and (among.max() < APART or among[np.ix_(right, ~right)].min() < APART):
            joined[np.ix_(labels, labels)] = True
        else:
            clusters += [labels[right], labels[~right]]
    return joined


def changed_company(label_sets: ArrayLike) -> list[int]:
    """The labels that the last of ``label_sets``, which are in time order, shows to have changed company.

    The evidence starts again at each set that shows a change, so one change is shown once.
    """
    sets = _matrix(label_sets)
    log_factorials = np.log(np.arange(WINDOW + 1).clip(1)).cumsum()
    start, moved = 0, []
    for last in range(len(sets)):
        if moved := _moved(sets[max(start, last + 1 - WINDOW) : last + 1], log_factorials):
            start = last
    return moved


def _moved(sets: Array, log_factorials: Array) -> list[int]:
    """The labels of the last set's pairs whose distance has changed at some moment, beyond chance."""

    def log_ways(count: Array, chosen: Array) -> Array:
        return np.asarray(log_factorials[count] - log_factorials[chosen] - log_factorials[count - chosen])

    shared = sets[sets.sum(axis=1) > 1].astype(np.float32)
    met = np.triu(shared.T @ shared, 1) > 0
    first, second = np.nonzero(met & (sets[-1][:, None] | sets[-1]))
    either = (sets[:, first] | sets[:, second]).cumsum(axis=0)
    both = (sets[:, first] & sets[:, second]).cumsum(axis=0)
    either_after, both_after = either[-1] - either, both[-1] - both
    # Were nothing changed, any order of a pair's sets would be as likely: the hypergeometric law.
    chance = np.exp(
        log_ways(either, both) + log_ways(either_after, both_after) - log_ways(either[-1], both[-1])
    )
    shifts = np.abs(both / either.clip(1) - both_after / either_after.clip(1))
    moved = ((chance * either[-1] * met.sum() < SIGNIFICANCE) & (shifts > 2 * MOVED)).any(axis=0)
    return sorted({*first[moved].tolist(), *second[moved].tolist()})


def _matrix(label_sets: ArrayLike) -> Array:
    sets = np.asarray(label_sets) == 1
    if sets.ndim != 2:
        raise ValueError(f"label_sets must have shape (events, labels), not {sets.shape}")
    return np.asarray(sets)
