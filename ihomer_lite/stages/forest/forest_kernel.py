"""Rebuilt trees: a forest that is regrown from the exemplar memory, one tree at a time.

A tree cuts on the memory's codes, so along a ridge direction as well as along a feature. Between regrowths
its leaves go on counting the rows that reach them.
"""

from typing import Any

import cython
from cython.cimports.libc.math import logf
from cython.cimports.libc.string import memcmp, memcpy, memset

from ihomer_lite.stages.forest import cuts_kernel
from ihomer_lite.stages.memory.memory_kernel import CODE_LIMIT
from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter, scratch

#: A tree is grown on at most this many rows, which bounds the time that one regrowth takes.
MOST_ROWS = 4096
SMALLEST_SPLIT = cython.declare(cython.int, 8)
SMOOTHING = cython.declare(cython.float, 0.006)


def fields(labels: Axis, rows: int, width: int, trees: int, leaves: int) -> FieldTable:
    nodes = (trees, 2 * leaves)  # the last node is spare, so that every left child has a node after it
    return cuts_kernel.fields(labels, rows) | {
        "forest.columns": Field("i2", (*nodes, 2), 0, width - 1, compact_since=2),
        # The two codes' weights, and the limit. A leaf has weights of 0, and is its own left child.
        "forest.rule": Field("i2", (*nodes, 3), -CODE_LIMIT, CODE_LIMIT, compact_since=2),
        "forest.left": Field("i2", nodes, 0, 2 * leaves - 2, compact_since=2),
        "forest.leaf": Field("i2", nodes, 0, leaves - 1, compact_since=2),
        "forest.counts": Field("u1", (trees, leaves, 2, labels), 0, 255, compact_since=2),  # positive, known
        "forest.grown": counter(),
        "forest.spans": scratch("i4", 2 * leaves, 3),  # a node's run of rows, and its depth
        "forest.reached": scratch("i4", trees),
        "forest.last_code": scratch("i2", width),
        "forest.sums": scratch("f4", 2, labels),
    }


@cython.final
@cython.cclass
class Forest:
    cuts: Any
    max_depth: cython.int
    descended: cython.bint
    last_code: cython.short[::1]
    code: cython.short[::1]
    row_truth: cython.schar[::1]
    record: cython.float[:, ::1]
    truth: cython.schar[:, ::1]
    columns: cython.short[:, :, ::1]
    rule: cython.short[:, :, ::1]
    left: cython.short[:, ::1]
    leaf: cython.short[:, ::1]
    counts: cython.uchar[:, :, :, ::1]
    grown: cython.longlong[::1]
    order: cython.int[::1]
    best: cython.int[::1]
    spans: cython.int[:, ::1]
    reached: cython.int[::1]
    sums: cython.float[:, ::1]

    def __init__(self, arrays: Arrays, random: Any, columns: int, max_depth: int) -> None:
        self.cuts, self.max_depth = cuts_kernel.Cuts(arrays, random, columns), max_depth
        self.code, self.row_truth, self.record = arrays["row.code"], arrays["row.truth"], arrays["row.record"]
        self.truth, self.order, self.best = arrays["memory.truth"], arrays["cuts.order"], arrays["cuts.best"]
        self.columns, self.rule = arrays["forest.columns"], arrays["forest.rule"]
        self.left, self.leaf, self.counts = (
            arrays["forest.left"],
            arrays["forest.leaf"],
            arrays["forest.counts"],
        )
        self.grown, self.spans = arrays["forest.grown"], arrays["forest.spans"]
        self.last_code = arrays["forest.last_code"]
        self.reached, self.sums = arrays["forest.reached"], arrays["forest.sums"]

    def predict(self, line: cython.Py_ssize_t) -> None:
        """Write the log-odds of the trees' mean vote on ``row.code`` to a line of ``row.record``."""
        labels = self.truth.shape[1]
        yes, voters = cython.address(self.sums[0, 0]), cython.address(self.sums[1, 0])
        memset(yes, 0, 8 * labels)
        self.descend()
        for tree in range(self.reached.shape[0]):
            counts = cython.address(self.counts[tree, self.leaf[tree, self.reached[tree]], 0, 0])
            for label in range(labels):
                known: cython.float = counts[labels + label]
                share: cython.float = 1 / (known + cython.cast(cython.float, 1))
                yes[label] += counts[label] * share
                voters[label] += known * share
        for label in range(labels):
            prior: cython.float = SMOOTHING * (voters[label] + 1)
            self.record[line, label] = logf(
                (yes[label] + prior) / (max(voters[label] - yes[label], 0) + prior)
            )

    def learn(self) -> None:
        self.descend()
        for tree in range(self.reached.shape[0]):
            counts = cython.address(self.counts[tree, self.leaf[tree, self.reached[tree]], 0, 0])
            _count(counts, cython.address(self.row_truth[0]), self.truth.shape[1])

    def regrow(self, stored: cython.Py_ssize_t, reuse: cython.bint = True) -> int:
        """Replace the oldest tree with one grown, breadth first, on the memory's first ``stored`` rows.

        With ``reuse`` it also tries the pairs of codes that the forest cuts on. Returns the work that it
        took, in units of about one row looked at once.
        """
        tree: cython.Py_ssize_t = self.grown[0] % self.reached.shape[0]
        self.grown[0] += 1
        self.descended = False
        self.spans[0, 0], self.spans[0, 1], self.spans[0, 2] = 0, self.cuts.begin(stored, MOST_ROWS, reuse), 0
        nodes: cython.int = 1
        leaves: cython.int = 0
        node: cython.int = 0
        while node < nodes:
            start, stop, depth = self.spans[node, 0], self.spans[node, 1], self.spans[node, 2]
            middle: cython.int = stop
            if stop - start >= SMALLEST_SPLIT and depth < self.max_depth and nodes + 2 < self.left.shape[1]:
                middle = self.cuts.split(start, stop)
            if start < middle < stop:
                self.columns[tree, node, 0], self.columns[tree, node, 1] = self.best[0], self.best[1]
                for term in range(3):
                    self.rule[tree, node, term] = self.best[2 + term]
                self.left[tree, node] = nodes
                for side in range(2):
                    self.spans[nodes, 0] = middle if side else start
                    self.spans[nodes, 1] = stop if side else middle
                    self.spans[nodes, 2] = depth + 1
                    nodes += 1
            else:
                self.make_leaf(tree, node, leaves)
                leaves += 1
            node += 1
        return self.cuts.work

    @cython.cfunc
    def make_leaf(self, tree: cython.Py_ssize_t, node: cython.int, leaf: cython.int) -> cython.void:
        self.left[tree, node], self.leaf[tree, node] = node, leaf
        memset(cython.address(self.rule[tree, node, 0]), 0, 6)
        counts = cython.address(self.counts[tree, leaf, 0, 0])
        memset(counts, 0, 2 * self.truth.shape[1])
        start, stop = self.spans[node, 0], self.spans[node, 1]
        for index in range(start, stop):
            _count(counts, cython.address(self.truth[self.order[index], 0]), self.truth.shape[1])

    @cython.cfunc
    def descend(self) -> cython.void:
        """Fill ``reached``. The trees step down together, so that the processor overlaps their reads."""
        size = 2 * self.code.shape[0]
        if self.descended and not memcmp(
            cython.address(self.code[0]), cython.address(self.last_code[0]), size
        ):
            return  # the row is being learnt straight after its prediction
        memcpy(cython.address(self.last_code[0]), cython.address(self.code[0]), size)
        self.descended = True
        self.reached[:] = 0
        for _ in range(self.max_depth):
            moved: cython.int = 0
            for tree in range(self.reached.shape[0]):
                node = self.reached[tree]
                rule = cython.address(self.rule[tree, node, 0])
                first, second = self.code[self.columns[tree, node, 0]], self.code[self.columns[tree, node, 1]]
                child: cython.int = self.left[tree, node] + (
                    (first * rule[0] + second * rule[1]) >> 8 > rule[2]
                )
                self.reached[tree] = child
                moved |= child ^ node
            if not moved:
                break


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _count(counts: cython.p_uchar, truth: cython.p_schar, labels: cython.Py_ssize_t) -> cython.void:
    for label in range(labels):
        if counts[labels + label] == 255:
            counts[label] //= 2
            counts[labels + label] //= 2
        counts[label] += truth[label] == 1
        counts[labels + label] += truth[label] >= 0
