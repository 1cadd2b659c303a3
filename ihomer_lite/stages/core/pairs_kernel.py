"""Counts of how labels occur together, for the label clusters.

The n-th row of a run with the same labels counts 1/n: a long fault is hardly more evidence than a short one.
"""

import cython

from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter


def fields(labels: Axis) -> FieldTable:
    return {
        # Among the rows in which both labels are known: those with the first, and those with both.
        "pairs.first": Field("f4", (labels, labels), 0, 1e9, carried=True),
        "pairs.both": Field("f4", (labels, labels), 0, 1e9, carried=True),
        "pairs.sizes": Field("f4", (labels + 1,), 0, 1e9),  # rows with each number of labels
        "pairs.last": Field("i1", (labels,), -1, 1),
        "pairs.run": counter(),  # rows in a row that have had those labels
    }


@cython.final
@cython.cclass
class Pairs:
    truth: cython.schar[::1]
    first: cython.float[:, ::1]
    both: cython.float[:, ::1]
    sizes: cython.float[::1]
    last: cython.schar[::1]
    run: cython.longlong[::1]

    def __init__(self, arrays: Arrays) -> None:
        self.truth, self.sizes = arrays["row.truth"], arrays["pairs.sizes"]
        self.first, self.both = arrays["pairs.first"], arrays["pairs.both"]
        self.last, self.run = arrays["pairs.last"], arrays["pairs.run"]

    def learn(self, in_order: cython.bint) -> None:
        """Rows out of order are shuffled, so their runs cannot be seen, and each counts for little."""
        size: cython.Py_ssize_t = 0
        for label in range(self.truth.shape[0]):
            size += self.truth[label] == 1
            if self.truth[label] != self.last[label]:
                self.last[label], self.run[0] = self.truth[label], 0
        self.run[0] += 1
        self.sizes[size] += 1
        weight: cython.float = 1.0 / self.run[0] if in_order else 0.05
        for label in range(self.truth.shape[0]):
            for other in range(self.truth.shape[0] if self.truth[label] == 1 else 0):
                self.first[label, other] += weight * (self.truth[other] >= 0)
                self.both[label, other] += weight * (self.truth[other] == 1)
