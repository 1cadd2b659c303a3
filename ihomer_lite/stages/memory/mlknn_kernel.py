"""ML-kNN (Zhang and Zhou, 2007), with one search for each granule of labels under that granule's weights.

A label's posterior comes from how often rows with and without it had that many neighbours with it. Those
are counted as labels arrive, from the search that was made when the row was predicted.
"""

from typing import Any

import cython
from cython.cimports.libc.math import log

from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter

#: The paper's smoothing.
SMOOTHING = cython.declare(cython.double, 1)
#: The counts for a number of votes are halved at this many positives, and so stay current.
SPAN = cython.declare(cython.double, 2000)
LONGEST_PAUSE = cython.declare(cython.longlong, 1024)


def fields(features: Axis, labels: Axis, granules: int, neighbours: int) -> FieldTable:
    return {
        "mlknn.granule": Field("i4", (labels,), 0, granules - 1),
        "mlknn.weights": Field("f4", (granules, features), 0, 1, 1 / features),
        # Rows without and with each label, by how many of their neighbours had it.
        "mlknn.counts": Field("f8", (labels, 2, neighbours + 1), 0, 1e12, carried=True),
        "mlknn.patience": Field("i4", (labels,), 0, 2**30),  # positives until the weights are out of date
        "mlknn.due": counter(),
    }


@cython.final
@cython.cclass
class MLkNN:
    """Line ``line`` of ``row.record`` takes the log-odds, and line ``own`` the neighbours with each label."""

    neighbours: Any
    memory: Any
    weights: list
    line: cython.Py_ssize_t
    own: cython.Py_ssize_t
    truth: cython.schar[::1]
    current: cython.uchar[::1]
    record: cython.float[:, ::1]
    stored: cython.schar[:, ::1]
    added: cython.longlong[::1]
    places: cython.int[::1]
    granule: cython.int[::1]
    counts: cython.double[:, :, ::1]
    patience: cython.int[::1]
    due: cython.longlong[::1]

    def __init__(self, arrays: Arrays, neighbours: Any, memory: Any, line: int, own: int) -> None:
        self.neighbours, self.memory, self.line, self.own = neighbours, memory, line, own
        self.weights = [weights.data for weights in arrays["mlknn.weights"]]
        self.truth, self.current = arrays["row.truth"], arrays["row.current"]
        self.record, self.places = arrays["row.record"], arrays["neighbours.places"]
        self.stored, self.added = arrays["memory.truth"], arrays["memory.added"]
        self.granule, self.counts = arrays["mlknn.granule"], arrays["mlknn.counts"]
        self.patience, self.due = arrays["mlknn.patience"], arrays["mlknn.due"]

    def predict(self) -> None:
        size = self.memory.size()
        for granule in range(len(self.weights)):
            found: cython.Py_ssize_t = -1
            for label in range(self.truth.shape[0]):
                if self.granule[label] != granule:
                    continue
                if found < 0:
                    self.neighbours.search_weighted(size, self.weights[granule])
                    found = self.neighbours.found
                votes = self.votes(label, found)
                self.record[self.own, label] = votes
                self.record[self.line, label] = self.log_odds(label, votes)

    def learn(self) -> bool:
        """Count the row. Returns whether the granules and their weights are due for renewal."""
        renew: cython.bint = self.added[0] >= self.due[0]
        for label in range(self.truth.shape[0]):
            truth = self.truth[label]
            if truth == 1:
                self.patience[label] = max(self.patience[label] - 1, 0)
                renew |= not self.patience[label]
            if truth >= 0 and self.current[label]:
                votes: cython.Py_ssize_t = cython.cast(cython.Py_ssize_t, self.record[self.own, label])
                self.counts[label, truth, votes] += 1
                if self.counts[label, 1, votes] >= SPAN:
                    self.counts[label, 0, votes] /= 2
                    self.counts[label, 1, votes] /= 2
        if renew:
            self.due[0] = self.added[0] + min(1 + self.added[0] // 4, LONGEST_PAUSE)
        return renew

    @cython.cfunc
    def votes(self, label: cython.Py_ssize_t, found: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """How many neighbours have the label. Those for which it is unknown are taken to be like the rest."""
        yes: cython.Py_ssize_t = 0
        known: cython.Py_ssize_t = 0
        for rank in range(found):
            truth = self.stored[self.places[rank], label]
            yes += truth == 1
            known += truth >= 0
        return (2 * yes * self.places.shape[0] + known) // max(2 * known, 1)

    @cython.cfunc
    def log_odds(self, label: cython.Py_ssize_t, votes: cython.Py_ssize_t) -> cython.double:
        """The paper's prior times its likelihood is the joint count. Its smoothing here leans to the vote."""
        lean: cython.double = (votes + 0.25) / (self.places.shape[0] + 0.5)
        yes: cython.double = self.counts[label, 1, votes] + 2 * SMOOTHING * lean
        no: cython.double = self.counts[label, 0, votes] + 2 * SMOOTHING * (1 - lean)
        return log(yes / no)
