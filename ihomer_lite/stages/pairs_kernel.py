"""Counts of how labels occur together, for the label clusters. Old rows fade at each review."""

import cython

from ihomer_lite.state import Arrays, Axis, Field, Table


def fields(labels: Axis) -> Table:
    return {
        # Among the rows in which both labels are known: those with the first, and those with both.
        "pairs.first": Field("f4", (labels, labels), 0, 1e9, carried=True),
        "pairs.both": Field("f4", (labels, labels), 0, 1e9, carried=True),
        "pairs.sizes": Field("f4", (labels + 1,), 0, 1e9),  # rows with each number of labels
    }


@cython.final
@cython.cclass
class Pairs:
    truth: cython.schar[::1]
    first: cython.float[:, ::1]
    both: cython.float[:, ::1]
    sizes: cython.float[::1]

    def __init__(self, arrays: Arrays) -> None:
        self.truth, self.sizes = arrays["row.truth"], arrays["pairs.sizes"]
        self.first, self.both = arrays["pairs.first"], arrays["pairs.both"]

    def learn(self) -> None:
        size: cython.Py_ssize_t = 0
        for label in range(self.truth.shape[0]):
            if self.truth[label] == 1:
                size += 1
                for other in range(self.truth.shape[0]):
                    self.first[label, other] += self.truth[other] >= 0
                    self.both[label, other] += self.truth[other] == 1
        self.sizes[size] += 1
