"""What the views do on every row: vote, weighted by their errors, and keep those errors in ADWIN windows."""

from typing import Any

import cython
from cython.cimports.libc.math import NAN, expf, isnan

from ihomer_lite.stages.hoeffding import adwin_kernel
from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter

VIEWS = 3
#: A view that has been started votes after this many rows.
APPRENTICESHIP = cython.declare(cython.longlong, 100)
ERROR_SPAN = cython.declare(cython.float, 300)
ADWIN_DELTA = 0.002


def fields(labels: Axis) -> FieldTable:
    return {
        "views.running": Field("u1", (VIEWS,), 0, 1),
        "views.age": counter(VIEWS),
        "views.signals": counter(VIEWS),  # rises in error since the last review
        "views.errors": Field("f4", (VIEWS, labels), 0, 1),
        **adwin_kernel.fields("views", VIEWS, 24),
    }


@cython.final
@cython.cclass
class Votes:
    """Line ``line`` of ``row.record`` takes the joint vote, and three from ``own`` take each view's."""

    windows = cython.declare(object, visibility="readonly")
    trees: Any
    line: cython.Py_ssize_t
    own: cython.Py_ssize_t
    truth: cython.schar[::1]
    record: cython.float[:, ::1]
    votes: cython.float[:, ::1]
    running: cython.uchar[::1]
    age: cython.longlong[::1]
    signals: cython.longlong[::1]
    errors: cython.float[:, ::1]

    def __init__(self, arrays: Arrays, trees: Any, line: int, own: int) -> None:
        self.windows = adwin_kernel.Windows(arrays, "views", ADWIN_DELTA, 32, 3)
        self.trees, self.line, self.own = trees, line, own
        self.truth, self.record, self.votes = (
            arrays["row.truth"],
            arrays["row.record"],
            arrays["leaves.votes"],
        )
        self.running, self.age = arrays["views.running"], arrays["views.age"]
        self.signals, self.errors = arrays["views.signals"], arrays["views.errors"]

    def predict(self) -> None:
        oldest: cython.longlong = 0
        for view in range(self.running.shape[0]):
            if self.running[view]:
                self.trees.predict(view)
                oldest = max(oldest, self.age[view])
        for label in range(self.truth.shape[0]):
            total: cython.double = 0
            weights: cython.double = 1e-300
            for view in range(self.running.shape[0]):
                self.record[self.own + view, label] = self.votes[view, label] if self.running[view] else NAN
                if self.running[view] and self.age[view] >= min(oldest, APPRENTICESHIP):
                    weight: cython.double = 1 / (self.errors[view, label] + 1e-4)
                    weight *= weight
                    weight *= weight
                    total += weight * self.votes[view, label]
                    weights += weight
            self.record[self.line, label] = total / weights

    def learn(self, watch_drift: cython.bint) -> None:
        for view in range(self.running.shape[0]):
            if self.running[view]:
                self.age[view] += 1
                self.score(view, watch_drift)
                self.trees.learn(view, 1.0, watch_drift)

    def rehearse(self) -> None:
        for view in range(self.running.shape[0]):
            if self.running[view]:
                self.trees.rehearse(view)

    @cython.cfunc
    def score(self, view: cython.Py_ssize_t, watch_drift: cython.bint) -> cython.void:
        """Take in the squared error of what a view predicted before the label was known."""
        known: cython.int = 0
        total: cython.float = 0
        for label in range(self.truth.shape[0]):
            odds = self.record[self.own + view, label]
            if self.truth[label] >= 0 and not isnan(odds):
                miss: cython.float = self.truth[label] - 1 / (1 + expf(-min(max(odds, -15), 15)))
                self.errors[view, label] += (miss * miss - self.errors[view, label]) / ERROR_SPAN
                known += 1
                total += miss * miss
        if known and watch_drift and self.windows.add(view, total / known) > 0:
            self.signals[view] += 1
