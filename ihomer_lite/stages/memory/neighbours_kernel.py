"""Nearest neighbours in the exemplar memory.

``search`` measures city-block distance over the memory's byte sketches, which processors have an
instruction for. ``search_weighted`` measures Euclidean distance over its codes, with given weights.
"""

import cython
from cython.cimports.libc.limits import INT_MAX
from cython.cimports.libc.math import logf
from cython.cimports.libc.stdlib import abs

from ihomer_lite.state import Arrays, FieldTable, scratch

#: A neighbour's vote falls as this power of its distance, relative to the nearest's.
SHARPNESS = cython.declare(cython.int, 5)
#: The weight of the prior in a vote, where the nearest neighbour has 1.
SMOOTHING = cython.declare(cython.float, 0.08)


def fields(labels: int, rows: int, count: int) -> FieldTable:
    return {
        "neighbours.measured": scratch("i4", rows + 3),
        "neighbours.places": scratch("i4", count),  # nearest first; the first `found` are valid
        "neighbours.distances": scratch("i4", count),
        "neighbours.tally": scratch("f4", 2, labels),
    }


@cython.final
@cython.cclass
class Neighbours:
    found = cython.declare(cython.Py_ssize_t, visibility="readonly")
    row_code: cython.short[::1]
    row_sketch: cython.uchar[::1]
    record: cython.float[:, ::1]
    codes: cython.short[:, ::1]
    sketches: cython.uchar[:, ::1]
    truth: cython.schar[:, ::1]
    born: cython.longlong[::1]
    measured: cython.int[::1]
    places: cython.int[::1]
    distances: cython.int[::1]
    tally: cython.float[:, ::1]

    def __init__(self, arrays: Arrays) -> None:
        self.row_code, self.row_sketch, self.record = (
            arrays["row.code"],
            arrays["row.sketch"],
            arrays["row.record"],
        )
        self.codes, self.sketches = arrays["memory.codes"], arrays["memory.sketches"]
        self.truth, self.measured = arrays["memory.truth"], arrays["neighbours.measured"]
        self.places, self.distances = arrays["neighbours.places"], arrays["neighbours.distances"]
        self.tally, self.born = arrays["neighbours.tally"], arrays["memory.born"]

    def search(self, start: cython.Py_ssize_t, stop: cython.Py_ssize_t, further: cython.bint = False) -> None:
        """Find the rows in a range nearest to ``row.sketch``. ``further`` adds to the last search."""
        if not further:
            self.found = 0
        self.measure(start, stop)
        self.select(start, stop)

    @cython.ccall
    def search_before(self, before: cython.longlong) -> cython.void:
        """Find the rows nearest to ``row.sketch`` among those that came before a given row."""
        rows = self.born.shape[0]
        self.measure(0, rows)
        for row in range(rows):
            self.measured[row] = self.measured[row] if 0 < self.born[row] < before else INT_MAX
        self.found = 0
        self.select(0, rows)

    def search_stored(self, place: cython.Py_ssize_t, before: cython.longlong) -> None:
        """As ``search_before``, for a stored row."""
        self.row_sketch[:] = self.sketches[place]
        self.search_before(before)

    def search_weighted(self, stop: cython.Py_ssize_t, weights: cython.float[::1]) -> None:
        """Find the rows nearest to ``row.code``, with weights on the squared gaps that sum to 1."""
        self.found = 0
        query, factors = cython.address(self.row_code[0]), cython.address(weights[0])
        for row in range(stop):
            code = cython.address(self.codes[row, 0])
            total: cython.float = 0
            for column in range(min(weights.shape[0], self.codes.shape[1])):
                gap: cython.float = cython.cast(cython.short, code[column] - query[column])
                total += factors[column] * gap * gap
            self.measured[row] = cython.cast(cython.int, total) if total < 2e9 else INT_MAX - 1
        self.select(0, stop)

    def vote(self, line: cython.Py_ssize_t) -> None:
        """Write each label's log-odds among the neighbours found to a line of ``row.record``."""
        labels = self.truth.shape[1]
        yes, no = cython.address(self.tally[0, 0]), cython.address(self.tally[1, 0])
        self.tally[:, :] = SMOOTHING
        for rank in range(self.found):
            closeness: cython.float = (self.distances[0] + 2.0) / (self.distances[rank] + 2.0)
            share: cython.float = 1
            for _ in range(SHARPNESS):
                share *= closeness
            truth = cython.address(self.truth[self.places[rank], 0])
            for label in range(labels):
                yes[label] += share * (truth[label] == 1)
                no[label] += share * (truth[label] == 0)
        for label in range(labels):
            self.record[line, label] = logf(yes[label] / no[label])

    def margin(self, label: cython.Py_ssize_t, before: cython.longlong) -> float:
        """How many times farther ``row.sketch`` is from the older rows without a label than from any of them.

        Each distance is to the third nearest, so that a stray row does not decide it.
        """
        self.search_before(before)
        nearest = self.distances[2]
        for row in range(self.born.shape[0]):
            self.measured[row] = self.measured[row] if self.truth[row, label] == 0 else INT_MAX
        self.found = 0
        self.select(0, self.born.shape[0])
        return (self.distances[2] + 2.0) / (nearest + 2.0) if self.found >= 3 else 1

    def abstain(self, line: cython.Py_ssize_t, odds: cython.float) -> None:
        self.record[line, :] = odds

    @cython.cfunc
    def measure(self, start: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.void:
        query, width = cython.address(self.row_sketch[0]), 16 * (self.sketches.shape[1] // 16)
        for row in range(start, stop, 4):  # the sketches have three spare rows
            _measure_four(
                query, cython.address(self.sketches[row, 0]), width, cython.address(self.measured[row])
            )

    @cython.cfunc
    def select(self, start: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.void:
        """Insert the measured rows that are near enough among those found."""
        measured = cython.address(self.measured[0])
        bar: cython.int = self.bar()
        row: cython.Py_ssize_t = start
        while row < stop:
            # Nearly all rows are too far, so they are dismissed four at a time.
            if min(measured[row], measured[row + 1], measured[row + 2], measured[row + 3]) < bar:
                for place in range(row, min(row + 4, stop)):
                    if measured[place] < bar:
                        self.insert(place)
                        bar = self.bar()
            row += 4

    @cython.cfunc
    @cython.inline
    def bar(self) -> cython.int:
        """The distance that a row must beat."""
        return self.distances[self.found - 1] if self.found == self.places.shape[0] else INT_MAX

    @cython.cfunc
    @cython.inline
    def insert(self, place: cython.Py_ssize_t) -> cython.void:
        distances, places = cython.address(self.distances[0]), cython.address(self.places[0])
        distance = self.measured[place]
        rank = min(self.found, self.places.shape[0] - 1)
        self.found = rank + 1
        while rank and distances[rank - 1] > distance:
            distances[rank], places[rank] = distances[rank - 1], places[rank - 1]
            rank -= 1
        distances[rank], places[rank] = distance, place


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _measure_four(
    query: cython.p_uchar, rows: cython.p_uchar, width: cython.Py_ssize_t, out: cython.p_int
) -> cython.void:
    """Four rows share each read of the query, and the loop's overhead."""
    first: cython.int = 0
    second: cython.int = 0
    third: cython.int = 0
    fourth: cython.int = 0
    for column in range(width):
        value: cython.int = query[column]
        first += abs(rows[column] - value)
        second += abs(rows[column + width] - value)
        third += abs(rows[column + 2 * width] - value)
        fourth += abs(rows[column + 3 * width] - value)
    out[0], out[1], out[2], out[3] = first, second, third, fourth
