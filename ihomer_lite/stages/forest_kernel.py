"""Rebuilt trees: a forest that is regrown from the exemplar memory, one tree at a time.

A tree splits on the memory's codes, so it can cut along a ridge direction as well as along a feature.
Between regrowths its leaves go on counting the rows that reach them.
"""

from typing import Any

import cython
from cython.cimports.libc.math import logf
from cython.cimports.libc.string import memset

from ihomer_lite.stages.memory_kernel import CODE_LIMIT
from ihomer_lite.state import Arrays, Axis, Field, Table, counter, padded, scratch

BINS = cython.declare(cython.int, 16)
#: A tree is grown on at most this many rows, which bounds the time that one regrowth takes.
SAMPLE = 2048
#: Columns tried at a node, as a multiple of the root of their number.
TRIES = 1.0
SMALLEST_SPLIT = cython.declare(cython.int, 4)
SMOOTHING = cython.declare(cython.float, 0.003)


def fields(labels: Axis, rows: int, width: int, trees: int, leaves: int) -> Table:
    nodes = 2 * leaves - 1
    return {
        "forest.column": Field("i2", (trees, nodes), -1, width - 1, -1, saved="full"),  # -1 at a leaf
        "forest.cut": Field("i2", (trees, nodes), -CODE_LIMIT, CODE_LIMIT, saved="full"),
        # Half the index of a branch's right child, which follows its left; or a leaf's number.
        "forest.link": Field("i2", (trees, nodes), 0, leaves - 1, saved="full"),
        "forest.counts": Field("u1", (trees, leaves, 2, labels), 0, 255, saved="full"),  # positive, known
        "forest.grown": counter(),
        "forest.targets": scratch("i2", rows, padded(labels + 1)),
        "forest.order": scratch("i4", rows),
        "forest.values": scratch("i2", rows),
        "forest.spans": scratch("i4", nodes, 3),
        "forest.histogram": scratch("i2", BINS + 2, padded(labels + 1)),
        "forest.sums": scratch("f4", 2, padded(labels + 1)),
    }


@cython.final
@cython.cclass
class Forest:
    random: Any
    columns: cython.int
    tries: cython.int
    max_depth: cython.int
    code: cython.short[::1]
    row_truth: cython.schar[::1]
    record: cython.float[:, ::1]
    codes: cython.short[:, ::1]
    truth: cython.schar[:, ::1]
    column: cython.short[:, ::1]
    cut: cython.short[:, ::1]
    link: cython.short[:, ::1]
    counts: cython.uchar[:, :, :, ::1]
    grown: cython.longlong[::1]
    targets: cython.short[:, ::1]
    order: cython.int[::1]
    values: cython.short[::1]
    spans: cython.int[:, ::1]
    histogram: cython.short[:, ::1]
    sums: cython.float[:, ::1]

    def __init__(self, arrays: Arrays, random: Any, columns: int, max_depth: int) -> None:
        self.random, self.columns, self.max_depth = random, columns, max_depth
        self.tries = max(2, round(TRIES * columns**0.5))
        self.code, self.row_truth, self.record = arrays["row.code"], arrays["row.truth"], arrays["row.record"]
        self.codes, self.truth = arrays["memory.codes"], arrays["memory.truth"]
        self.column, self.cut, self.link = (
            arrays["forest.column"],
            arrays["forest.cut"],
            arrays["forest.link"],
        )
        self.counts, self.grown, self.targets = (
            arrays["forest.counts"],
            arrays["forest.grown"],
            arrays["forest.targets"],
        )
        self.order, self.values, self.spans = (
            arrays["forest.order"],
            arrays["forest.values"],
            arrays["forest.spans"],
        )
        self.histogram, self.sums = arrays["forest.histogram"], arrays["forest.sums"]

    def predict(self, line: cython.Py_ssize_t) -> None:
        """Write the log-odds of the trees' mean vote on ``row.code`` to a line of ``row.record``."""
        labels = self.truth.shape[1]
        yes, voters = cython.address(self.sums[0, 0]), cython.address(self.sums[1, 0])
        memset(yes, 0, 8 * self.sums.shape[1])
        for tree in range(self.column.shape[0]):
            counts = self.leaf(tree, cython.address(self.code[0]))
            for label in range(labels):
                known: cython.float = counts[labels + label]
                share: cython.float = 1 / (known + cython.cast(cython.float, 1))
                yes[label] += counts[label] * share
                voters[label] += known * share
        for label in range(labels):
            prior = SMOOTHING * (voters[label] + 1)
            self.record[line, label] = logf(
                (yes[label] + prior) / (max(voters[label] - yes[label], 0) + prior)
            )

    def learn(self) -> None:
        for tree in range(self.column.shape[0]):
            self.count(self.leaf(tree, cython.address(self.code[0])), cython.address(self.row_truth[0]))

    def regrow(self, stored: cython.Py_ssize_t) -> None:
        """Replace the oldest tree with one grown, breadth first, on the memory's first ``stored`` rows."""
        tree = self.grown[0] % self.column.shape[0]
        self.grown[0] += 1
        self.spans[0, 0], self.spans[0, 1], self.spans[0, 2] = 0, self.draw_sample(stored), 0
        nodes: cython.int = 1
        leaves: cython.int = 0
        node: cython.int = 0
        while node < nodes:
            start, stop, depth = self.spans[node, 0], self.spans[node, 1], self.spans[node, 2]
            self.column[tree, node] = -1
            if stop - start >= SMALLEST_SPLIT and depth < self.max_depth and nodes < self.column.shape[1]:
                self.choose_split(tree, node, start, stop)
            if self.column[tree, node] >= 0:
                middle = self.partition(start, stop, self.column[tree, node], self.cut[tree, node])
                self.link[tree, node] = (nodes + 1) // 2
                for side in range(2):
                    self.spans[nodes, 0] = middle if side else start
                    self.spans[nodes, 1] = stop if side else middle
                    self.spans[nodes, 2] = depth + 1
                    nodes += 1
            else:
                self.link[tree, node] = leaves
                counts = cython.address(self.counts[tree, leaves, 0, 0])
                memset(counts, 0, 2 * self.truth.shape[1])
                for index in range(start, stop):
                    self.count(counts, cython.address(self.truth[self.order[index], 0]))
                leaves += 1
            node += 1

    @cython.cfunc
    def leaf(self, tree: cython.Py_ssize_t, code: cython.p_short) -> cython.p_uchar:
        node: cython.Py_ssize_t = 0
        for _ in range(self.max_depth):
            column = self.column[tree, node]
            if column < 0:
                break
            node = max(2 * self.link[tree, node] - (code[column] <= self.cut[tree, node]), 0)
        return cython.address(self.counts[tree, self.link[tree, node], 0, 0])

    @cython.cfunc
    @cython.exceptval(check=False)
    def count(self, counts: cython.p_uchar, truth: cython.p_schar) -> cython.void:
        labels = self.truth.shape[1]
        for label in range(labels):
            if counts[labels + label] == 255:
                counts[label] //= 2
                counts[labels + label] //= 2
            counts[label] += truth[label] == 1
            counts[labels + label] += truth[label] >= 0

    @cython.cfunc
    def draw_sample(self, stored: cython.Py_ssize_t) -> cython.int:
        """Pick evenly spaced rows, and lay out each one's positive labels and a 1 for counting."""
        labels = self.truth.shape[1]
        size: cython.int = min(stored, SAMPLE)
        for index in range(size):
            first, stop = index * stored // size, (index + 1) * stored // size
            place: cython.int = first + (self.random.below(stop - first) if stop - first > 1 else 0)
            self.order[index] = place
            for label in range(labels):
                self.targets[place, label] = self.truth[place, label] == 1
            self.targets[place, labels] = 1
        return size

    @cython.cfunc
    def choose_split(
        self, tree: cython.Py_ssize_t, node: cython.int, start: cython.int, stop: cython.int
    ) -> cython.void:
        """Try a few columns, and keep the cut with the highest chi-squared over the labels."""
        lanes = self.targets.shape[1]
        totals, weights = cython.address(self.histogram[BINS, 0]), cython.address(self.sums[0, 0])
        memset(totals, 0, 2 * lanes)
        for index in range(start, stop):
            _add(totals, cython.address(self.targets[self.order[index], 0]), lanes // 8)
        size: cython.float = stop - start
        mixed: cython.bint = False
        for lane in range(lanes):
            variance: cython.float = totals[lane] * (size - totals[lane])
            weights[lane] = 1 / (variance + 0.02 * size * size) if variance > 0 else 0
            mixed |= variance > 0
        best: cython.float = 0
        for _ in range(self.tries if mixed else 0):
            column: cython.int = self.random.below(self.columns)
            score, cut = self.best_cut(column, start, stop)
            if score > best:
                best, self.column[tree, node], self.cut[tree, node] = score, column, cut

    @cython.cfunc
    def best_cut(
        self, column: cython.int, start: cython.int, stop: cython.int
    ) -> tuple[cython.float, cython.int]:
        lanes, labels = self.targets.shape[1], self.truth.shape[1]
        order, values = cython.address(self.order[0]), cython.address(self.values[0])
        for index in range(start, stop):
            values[index] = self.codes[order[index], column]
        low = high = values[start]
        for index in range(start, stop):
            low, high = min(low, values[index]), max(high, values[index])
        bins: cython.int = min(BINS, 2 + (stop - start) // 4)
        factor: cython.int = (bins << 16) // (high - low + 1)
        histogram, targets = cython.address(self.histogram[0, 0]), cython.address(self.targets[0, 0])
        memset(histogram, 0, 2 * lanes * bins)
        for index in range(start, stop):
            _add(
                histogram + lanes * ((values[index] - low) * factor >> 16),
                targets + lanes * order[index],
                lanes // 8,
            )
        totals, left = cython.address(self.histogram[BINS, 0]), cython.address(self.histogram[BINS + 1, 0])
        weights = cython.address(self.sums[0, 0])
        memset(left, 0, 2 * lanes)
        size: cython.float = stop - start
        best: cython.float = 0
        first: cython.int = 0
        last: cython.int = 0  # the best cut is anywhere between bins `first` and `last + 1`
        for index in range(bins - 1):
            if histogram[lanes * index + labels] == 0:
                last += last == index - 1
                continue
            _add(left, histogram + lanes * index, lanes // 8)
            taken: cython.float = left[labels]
            if taken == size:
                break
            score: cython.float = 0
            for lane in range(lanes):
                excess: cython.float = left[lane] * size - totals[lane] * taken
                score += weights[lane] * excess * excess
            score /= taken * (size - taken)
            if score > best:
                best, first, last = score, index, index
        return best, min(low + (((first + last + 2) << 15) - 1) // factor, high)

    @cython.cfunc
    def partition(
        self, start: cython.int, stop: cython.int, column: cython.int, cut: cython.short
    ) -> cython.int:
        middle: cython.int = start
        for index in range(start, stop):
            place = self.order[index]
            self.order[index] = self.order[middle]
            self.order[middle] = place
            middle += self.codes[place, column] <= cut
        return middle


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add(totals: cython.p_short, row: cython.p_short, vectors: cython.Py_ssize_t) -> cython.void:
    """Add eight lanes at a time. The copy tells the compiler that the two do not overlap."""
    lanes = cython.declare(cython.short[8])
    for vector in range(vectors):
        for lane in range(8):
            lanes[lane] = totals[8 * vector + lane] + row[8 * vector + lane]
        for lane in range(8):
            totals[8 * vector + lane] = lanes[lane]
