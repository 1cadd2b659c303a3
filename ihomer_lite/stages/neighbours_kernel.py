"""Nearest neighbours in the exemplar memory, by weighted Euclidean distance over int16 codes."""

from typing import Any

import cython
from cython.cimports.libc.limits import INT_MAX
from cython.cimports.libc.math import logf

from ihomer_lite.stages.memory_kernel import CODE_LIMIT
from ihomer_lite.state import Array, Arrays, Field, Table, scratch

#: How fast a neighbour's vote falls with its distance, relative to the nearest's.
SHARPNESS = cython.declare(cython.int, 2)
#: The weight of the prior in a vote, where the nearest neighbour has 1.
SMOOTHING = cython.declare(cython.float, 0.05)


def heaviest(width: int) -> int:
    """The largest weight at which no distance over ``width`` codes can overflow int32."""
    return min(32767, int(65536 * ((2**31 / width) ** 0.5 - 2) / (2 * CODE_LIMIT)))


def fields(rows: int, width: int, count: int, metrics: int = 1) -> Table:
    return {
        "neighbours.weights": Field("i2", (metrics, width), 0, heaviest(width), heaviest(width)),
        "neighbours.all": scratch("i4", rows),
        "neighbours.places": scratch("i4", count),  # nearest first; the first `found` are valid
        "neighbours.distances": scratch("i4", count),  # squared
    }


@cython.final
@cython.cclass
class Neighbours:
    found = cython.declare(cython.Py_ssize_t, visibility="readonly")
    arrays: dict
    query: cython.short[::1]
    record: cython.float[:, ::1]
    codes: cython.short[:, ::1]
    truth: cython.schar[:, ::1]
    weights: cython.short[:, ::1]
    measured: cython.int[::1]
    places: cython.int[::1]
    distances: cython.int[::1]

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.query, self.record = arrays["row.code"], arrays["row.record"]
        self.codes, self.truth = arrays["memory.codes"], arrays["memory.truth"]
        self.weights, self.measured = arrays["neighbours.weights"], arrays["neighbours.all"]
        self.places, self.distances = arrays["neighbours.places"], arrays["neighbours.distances"]

    def set_metric(self, metric: int, factors: Array) -> None:
        """Multiply each code's difference by a factor, before squaring. Only the factors' ratios matter."""
        weights: Any = self.arrays["neighbours.weights"][metric]
        weights[:] = 0
        weights[: len(factors)] = factors / max(factors.max(), 1e-30) * heaviest(len(weights))

    def search(
        self,
        start: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        metric: cython.int = 0,
        further: cython.bint = False,
    ) -> None:
        """Find the rows in a range that are nearest to ``row.code``. ``further`` extends the last search."""
        if not further:
            self.found = 0
        if start >= stop:
            return
        measured = cython.address(self.measured[0])
        _measure(
            cython.address(self.query[0]),
            cython.address(self.weights[metric, 0]),
            cython.address(self.codes[start, 0]),
            self.codes.shape[1] // 8,
            stop - start,
            measured,
        )
        last = self.places.shape[0] - 1
        bar: cython.int = self.distances[last] if self.found > last else INT_MAX
        for row in range(stop - start):
            if measured[row] < bar:
                rank = min(self.found, last)
                self.found = rank + 1
                while rank and self.distances[rank - 1] > measured[row]:
                    self.distances[rank], self.places[rank] = self.distances[rank - 1], self.places[rank - 1]
                    rank -= 1
                self.distances[rank], self.places[rank] = measured[row], start + row
                if self.found > last:
                    bar = self.distances[last]

    def vote(self, line: cython.Py_ssize_t) -> None:
        """Write each label's log-odds among the neighbours found to a line of ``row.record``."""
        shares = cython.declare(cython.float[64])
        count = min(self.found, 64)
        for rank in range(count):
            closeness: cython.float = (self.distances[0] + 16.0) / (self.distances[rank] + 16.0)
            shares[rank] = 1
            for _ in range(SHARPNESS):
                shares[rank] *= closeness
        for label in range(self.truth.shape[1]):
            yes: cython.float = SMOOTHING
            no: cython.float = SMOOTHING
            for rank in range(count):
                truth = self.truth[self.places[rank], label]
                yes += shares[rank] * (truth == 1)
                no += shares[rank] * (truth == 0)
            self.record[line, label] = logf(yes / no)


@cython.cfunc
@cython.exceptval(check=False)
def _measure(
    query: cython.p_short,
    weights: cython.p_short,
    codes: cython.p_short,
    vectors: cython.Py_ssize_t,
    rows: cython.Py_ssize_t,
    out: cython.p_int,
) -> cython.void:
    """Written so that compilers see a 16-bit multiply-high and a multiply-add, eight lanes at a time."""
    for row in range(rows):
        total: cython.int = 0
        for column in range(8 * vectors):
            gap: cython.short = codes[column] - query[column]
            weighted: cython.short = (cython.cast(cython.int, gap) * weights[column]) >> 16
            total += cython.cast(cython.int, weighted) * weighted
        out[row] = total
        codes += 8 * vectors
