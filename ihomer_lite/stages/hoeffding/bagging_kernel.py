"""Online bagging in which each member tests its own error rate, and is rebuilt when that has risen.

The rows that a member keeps while it is in warning are the latest of the memory's ring.
"""

from typing import Any

import cython
from cython.cimports.libc.math import sqrt

from ihomer_lite.stages.memory.memory_kernel import LONGEST_RING
from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter, scratch

#: Wrong labels between a member's tests.
MISTAKES = cython.declare(cython.int, 30)
#: One-sided normal quantiles for 0.05 and 0.01.
WARNING_Z = cython.declare(cython.double, 1.645)
DRIFT_Z = cython.declare(cython.double, 2.326)
#: The highest correlation between one row's error and the next that the test allows for.
MOST_LIKENESS = cython.declare(cython.double, 0.98)
#: The step of a leaf's weights, against its intercept's. At 1 the weights do the intercept's work, and one
#: fault's far-out readings then raise another whose rows never held them.
PACE = cython.declare(cython.float, 0.25)


def fields(features: Axis, members: int) -> FieldTable:
    return {
        "row.step": scratch("f4", features),
        # Of each row's share of wrong labels: count, sum, sum of squares, sum times the last; the last.
        "bagging.errors": Field("f8", (members, 5), 0, 1e15),
        "bagging.lowest": Field("f8", (members, 2), 0, 1, 1),  # the error rate and its standard error
        "bagging.mistakes": Field("i4", (members,), 0, MISTAKES),
        "bagging.kept": Field("i4", (members,), 0, LONGEST_RING),  # 0 unless in warning
        "bagging.rebuilds": counter(),
    }


@cython.final
@cython.cclass
class Bagging:
    """Line ``line`` of ``row.record`` takes the joint vote, and those from ``own`` take each member's."""

    z: cython.float[::1]
    step: cython.float[::1]
    trees: Any
    memory: Any
    random: Any
    line: cython.Py_ssize_t
    own: cython.Py_ssize_t
    ring: cython.Py_ssize_t
    truth: cython.schar[::1]
    record: cython.float[:, ::1]
    votes: cython.float[:, ::1]
    added: cython.longlong[::1]
    errors: cython.double[:, ::1]
    lowest: cython.double[:, ::1]
    mistakes: cython.int[::1]
    kept: cython.int[::1]
    rebuilds: cython.longlong[::1]

    def __init__(self, arrays: Arrays, trees: Any, memory: Any, random: Any, line: int, own: int) -> None:
        self.trees, self.memory, self.random = trees, memory, random
        self.line, self.own, self.ring = line, own, memory.ring
        self.truth, self.record, self.votes = (
            arrays["row.truth"],
            arrays["row.record"],
            arrays["leaves.votes"],
        )
        self.added, self.errors, self.lowest = (
            arrays["memory.added"],
            arrays["bagging.errors"],
            arrays["bagging.lowest"],
        )
        self.mistakes, self.kept = arrays["bagging.mistakes"], arrays["bagging.kept"]
        self.z, self.step = arrays["row.z"], arrays["row.step"]
        self.rebuilds = arrays["bagging.rebuilds"]
        for member in range(self.kept.shape[0]):
            self.restart(member)

    def predict(self) -> None:
        members = self.kept.shape[0]
        self.record[self.line, :] = 0
        for member in range(members):
            self.trees.predict(member)
            for label in range(self.truth.shape[0]):
                self.record[self.own + member, label] = self.votes[member, label]
                self.record[self.line, label] += self.votes[member, label] / members

    def learn(self, watch_drift: cython.bint) -> None:
        """Call once the memory has added the row. A row out of order is no evidence, and is always learnt."""
        self.aim()
        for member in range(self.kept.shape[0]):
            if self.kept[member]:  # a warning lapses when the ring can keep no more
                self.kept[member] = self.kept[member] + 1 if self.kept[member] < self.ring else 0
            if watch_drift and self.count_mistakes(member):
                excess = self.excess(member)
                self.kept[member] = max(self.kept[member], 1) if excess > WARNING_Z else 0
                if excess > DRIFT_Z:
                    self.rebuild(member)
                    continue
            if not self.kept[member] or not watch_drift:
                self.teach(member)

    def rehearse(self) -> None:
        """Teach a recalled row to the leaves of the members that are not in warning."""
        self.aim()
        for member in range(self.kept.shape[0]):
            if not self.kept[member]:
                self.trees.rehearse(member)

    @cython.cfunc
    def aim(self) -> cython.void:
        for feature in range(self.z.shape[0]):
            self.step[feature] = PACE * self.z[feature]

    @cython.cfunc
    def teach(self, member: cython.Py_ssize_t) -> cython.void:
        weight = self.random.poisson()
        if weight:
            self.trees.learn(member, weight, False)

    @cython.cfunc
    def count_mistakes(self, member: cython.Py_ssize_t) -> cython.bint:
        """Score what the member said before the label was known. Returns whether a test is due."""
        known: cython.int = 0
        wrong: cython.int = 0
        for label in range(self.truth.shape[0]):
            known += self.truth[label] >= 0
            wrong += self.truth[label] == (self.record[self.own + member, label] <= 0)
        errors = cython.address(self.errors[member, 0])
        share: cython.double = cython.cast(cython.double, wrong) / max(known, 1)
        errors[0] += 1
        errors[1] += share
        errors[2] += share * share
        errors[3] += share * errors[4]
        errors[4] = share
        due: cython.bint = self.mistakes[member] + wrong >= MISTAKES
        self.mistakes[member] = 0 if due else self.mistakes[member] + wrong
        return due

    @cython.cfunc
    def excess(self, member: cython.Py_ssize_t) -> cython.double:
        """By how many standard errors the error rate is above its lowest.

        For one label and independent rows the standard error is the paper's, the root of p (1 - p) / n.
        Mistakes that come in runs widen it, or every missed fault would count as a drift.
        """
        errors, lowest = cython.address(self.errors[member, 0]), cython.address(self.lowest[member, 0])
        rate: cython.double = min(errors[1] / errors[0], 1)
        variance: cython.double = max(errors[2] / errors[0] - rate * rate, 1e-9)
        likeness: cython.double = min(max((errors[3] / errors[0] - rate * rate) / variance, 0), MOST_LIKENESS)
        doubt: cython.double = min(sqrt(variance * (1 + likeness) / (1 - likeness) / errors[0]), 1)
        if rate + doubt < lowest[0] + lowest[1]:
            lowest[0], lowest[1] = rate, doubt
        return (rate - lowest[0]) / (lowest[1] + 1e-12)

    @cython.cfunc
    def rebuild(self, member: cython.Py_ssize_t) -> cython.void:
        """Grow a new tree from the kept rows. The last is the current row, so that is left in place."""
        kept: cython.longlong = min(self.kept[member], self.added[0])
        self.restart(member)
        for number in range(self.added[0] - kept, self.added[0]):
            self.memory.recall(number % self.ring)
            self.aim()
            self.teach(member)
        self.rebuilds[0] += 1

    @cython.cfunc
    def restart(self, member: cython.Py_ssize_t) -> cython.void:
        self.trees.reset(member, [0] * self.truth.shape[0])  # one tree for all the labels
        self.errors[member, :] = 0
        self.lowest[member, :] = 1
        self.kept[member] = 0
