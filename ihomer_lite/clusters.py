"""Label clusters: a binary hierarchy over Jaccard distances that splits, merges and is balanced."""

import math

import numpy as np

from ihomer_lite.stages.core import pairs_kernel
from ihomer_lite.state import Array, Arrays, Axis, Field, FieldTable

DELTA = 1e-5
#: The bound below which a tie between the two largest distances is broken.
TIE = 0.2
#: The evidence, in rows with either label, that a pair's distance remembers.
SPAN = 250
#: A pair whose distance moves this far beyond its bound has changed company.
MOVED = 0.2
_DEEPEST = 2**61


def fields(labels: Axis) -> FieldTable:
    # A label's leaf, numbered as in a heap: the root is 1, and the children of n are 2n and 2n + 1.
    return pairs_kernel.fields(labels) | {
        "clusters.node": Field("i8", (labels,), 1, 2 * _DEEPEST, 1),
        "clusters.noted": Field("f4", (labels, labels), -1, 1, -1, carried=True),  # distances last reported
    }


class Clusters:
    def __init__(self, arrays: Arrays) -> None:
        self._first, self._both, self._sizes = (
            arrays[f"pairs.{name}"] for name in ("first", "both", "sizes")
        )
        self._node, self._noted = arrays["clusters.node"], arrays["clusters.noted"]
        self.learn = pairs_kernel.Pairs(arrays).learn

    def review(self) -> list[int]:
        """Merge and split. Returns the labels that have come to occur in other company."""
        distances, either = jaccard(self._first, self._both)
        moved = self._moved(distances, either)
        np.fill_diagonal(distances, np.nan)
        self._review(1, np.arange(len(self._node)), distances, either)
        keep = SPAN / either.clip(SPAN)
        for counts, share in ((self._first, keep), (self._both, keep), (self._sizes, 0.8)):
            counts *= share
            counts[counts < 1e-6] = 0
        return moved

    def partition(self) -> list[int]:
        """For each label, the first label of its cluster.

        Clusters are merged upward until each has as many labels as the most frequent label set.
        """
        least = int(self._sizes.argmax())
        nodes = self._node.tolist()
        while small := [node for node in nodes if node > 1 and nodes.count(node) < least]:
            parent = max(small) // 2
            nodes = [parent if _ancestor(node, parent.bit_length()) == parent else node for node in nodes]
        return [nodes.index(node) for node in nodes]

    def _moved(self, distances: Array, either: Array) -> list[int]:
        bounds = _bound(either)
        known = self._noted >= 0
        shifts = np.where(known, np.abs(distances - self._noted), 0)
        moved = (shifts > MOVED + bounds).any(axis=1)
        # After a report the counts start again, or the rest of the same move would be reported too.
        if moved.any():
            self._first[:] = self._both[:] = 0
            self._noted[:] = -1
        else:
            np.copyto(self._noted, distances, where=~known & (either >= SPAN / 3))
        return np.flatnonzero(moved).tolist()

    def _review(self, node: int, labels: Array, distances: Array, either: Array) -> None:
        if len(labels) < 2:
            return
        among = distances[labels[:, None], labels]
        bound = float(_bound(either[labels[:, None], labels].mean()))
        right = np.array(
            [_ancestor(leaf, node.bit_length() + 1) % 2 for leaf in self._node[labels].tolist()], bool
        )
        if right.all() or not right.any():
            split = sides(among) if node < _DEEPEST and should_split(among, bound) else None
            if split is not None and not _misplaced(among, split, bound):
                self._node[labels] = 2 * node + split
        elif _misplaced(among, right, 2 * bound):
            self._node[labels] = node
        else:
            self._review(2 * node, labels[~right], distances, either)
            self._review(2 * node + 1, labels[right], distances, either)


def jaccard(first: Array, both: Array) -> tuple[Array, Array]:
    """Each pair's distance and its count of rows with either label, from those with the first and both."""
    either = first + first.T - both
    return (1 - both / either.clip(1)).clip(0, 1), either


def _bound(rows: Array) -> Array:
    """Hoeffding's, for a distance that rests on so many rows."""
    return np.asarray(np.sqrt(math.log(1 / DELTA) / (2 * rows.clip(1))))


def _ancestor(node: int, bits: int) -> int:
    return node >> max(node.bit_length() - bits, 0)


def should_split(among: Array, bound: float) -> bool:
    """The paper's test: the farthest pair is settled, and the distances are spread out and lopsided."""
    pairs = np.sort(among[np.triu_indices(len(among), 1)])
    if len(pairs) < 2:
        return False
    nearest, second, farthest = pairs[0], pairs[-2], pairs[-1]
    settled = farthest - second > bound or bound < TIE
    return bool(settled and (farthest - nearest) * abs(farthest + nearest - 2 * pairs.mean()) > bound)


def sides(among: Array) -> Array:
    """Which labels go with the second of the two farthest."""
    # Labels join the side of their nearest placed label, nearest first, so a tight group is never cut.
    filled = np.nan_to_num(among)
    pivots = list(np.unravel_index(filled.argmax(), filled.shape))
    reach = filled[pivots]
    right, placed = np.zeros(len(among), bool), np.zeros(len(among), bool)
    right[pivots[1]] = placed[pivots] = True
    while not placed.all():
        side, label = np.unravel_index(np.where(placed, 2, reach).argmin(), reach.shape)
        right[label], placed[label] = side, True
        reach[side] = np.minimum(reach[side], filled[label])
    return right


def _misplaced(among: Array, right: Array, margin: float) -> bool:
    """Whether some label is now clearly nearer to the other side than to its own."""
    same = right[:, None] == right
    own = np.fmin.reduce(np.where(same, among, np.nan), axis=1)
    other = np.where(same, 1, among).min(axis=1)
    alone = np.isnan(own)
    own[alone] = np.where(same, 0, among).max(axis=1)[alone]
    return bool((other + margin < own).any())
