"""Concept drift: readings that the memory knows well as a fault keep turning out not to be it.

The witness is the vote of the stored rows without the latest ones, so it does not follow a run. Each label
has a CUSUM of the witness's confident mistakes. A mistake counts as far as the row was both familiar and
well clear of any row without the label. A run of rows with the same labels adds at most 1, and an alarm
takes more, so neither one long fault nor one wrong label can raise it.
"""

from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.libc.math import log

from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter

#: Log-odds from which the witness claims a label.
CONFIDENT = cython.declare(cython.float, 2.5)
#: A mistake is excused when the nearest stored row is this many times farther than is usual for the label.
UNFAMILIAR = cython.declare(cython.float, 1.6)
#: How many times farther the rows without the label must be, for a mistake to count at all, and in full.
SLIM_MARGIN = cython.declare(cython.double, 1.1)
CLEAR_MARGIN = cython.declare(cython.double, 2.3)
#: The rows that make a whole run.
RUN_ROWS = cython.declare(cython.double, 12)
#: What a run of true claims takes from its label's evidence, and the share that each takes from all labels'.
CONFIRMATION = cython.declare(cython.double, 0.5)
FADING = cython.declare(cython.double, 0.002)
#: The worth of a label's evidence beyond one run's. Faults that look alike also repeat one mistake.
REPEAT = cython.declare(cython.double, 0.4)
#: The evidence that raises the alarm. It grows with the labels, which give more chances to be unlucky.
ALARM = 1.1
ALARM_PER_LABEL = 0.2
HIGHEST_ALARM = 3.0


def fields(labels: Axis) -> FieldTable:
    return {
        "concept.evidence": Field("f8", (labels,), 0, 1e9),
        "concept.onset": counter(labels),  # the row, as in memory.born, at which the evidence began
        "concept.spent": Field("f8", (1,), 0, 2),  # the evidence that this run has given
        "concept.reach": Field("f4", (labels, 2), 0),  # true claims, and their mean distance
        "concept.first": counter(labels),  # the label's first positive row; 0 before it
    }


@cython.final
@cython.cclass
class Concept:
    """The witness's vote is on line ``line`` of ``row.record``. ``note`` turns it into claims."""

    neighbours: Any
    line: cython.Py_ssize_t
    ring: cython.Py_ssize_t
    alarm: cython.double
    truth: cython.schar[::1]
    current: cython.uchar[::1]
    record: cython.float[:, ::1]
    distances: cython.int[::1]
    added: cython.longlong[::1]
    run: cython.longlong[::1]
    evidence: cython.double[::1]
    onset: cython.longlong[::1]
    spent: cython.double[::1]
    reach: cython.float[:, ::1]
    probation: cython.longlong[::1]
    first: cython.longlong[::1]

    def __init__(self, arrays: Arrays, memory: Any, neighbours: Any, line: int) -> None:
        self.neighbours, self.line, self.ring = neighbours, line, memory.ring
        self.truth, self.current, self.record = (
            arrays["row.truth"],
            arrays["row.current"],
            arrays["row.record"],
        )
        self.distances, self.added = arrays["neighbours.distances"], arrays["memory.added"]
        self.run, self.evidence = arrays["pairs.run"], arrays["concept.evidence"]
        self.onset, self.spent = arrays["concept.onset"], arrays["concept.spent"]
        self.reach, self.first = arrays["concept.reach"], arrays["concept.first"]
        self.probation = arrays[
            "verification.left"
        ]  # while it lasts, the last drift is still coming to light
        self.alarm = min(ALARM + ALARM_PER_LABEL * self.truth.shape[0], HIGHEST_ALARM)

    def note(self, searched: cython.bint) -> None:
        """For each label write the claim's distance, 0 for no claim, or -1 if the witness has not met it."""
        for label in range(self.truth.shape[0]):
            claimed: cython.bint = searched and self.record[self.line, label] > CONFIDENT
            self.record[self.line, label] = self.distances[0] + 2.0 if claimed else 0
            if not self.first[label] or self.added[0] < self.first[label] + self.ring + RUN_ROWS:
                self.record[self.line, label] = -1

    def learn(self, watch_drift: cython.bint) -> bool:
        """Call once the memory has added the row. Returns whether to raise the alarm."""
        claims = cython.address(self.record[self.line, 0])
        for label in range(self.truth.shape[0]):
            if self.truth[label] == 1:
                self.first[label] = self.first[label] or self.added[0]
                watch_drift &= claims[label] >= 0  # a new fault may well look like a known one
        if self.run[0] == 1:
            self.spent[0] = 0
        total: cython.double = 0
        for label in range(self.truth.shape[0] if watch_drift else 0):
            if self.current[label] and claims[label] > 0:
                if self.truth[label] == 1:
                    self.confirm(label)
                elif self.truth[label] == 0 and self.spent[0] < 1:
                    self.contradict(label)
            total += min(self.evidence[label], 1 + REPEAT * (self.evidence[label] - 1))
        return total > self.alarm * (2 if self.probation[0] else 1)

    def take_alarm(self) -> tuple[list[int], int]:
        """The labels that raised the alarm, and the row at which their trouble began. Clears the evidence."""
        evidence, onsets = list(self.evidence), list(self.onset)
        labels = [label for label, amount in enumerate(evidence) if amount >= max(evidence) / 4]
        self.evidence[:] = 0
        return labels, max(min([onsets[label] for label in labels]), 1)

    def clear(self, labels: Iterable[int]) -> None:
        """Drop the evidence against some labels, which has been acted on."""
        label: cython.Py_ssize_t
        for label in labels:
            self.evidence[label] = 0

    @cython.cfunc
    def confirm(self, label: cython.Py_ssize_t) -> cython.void:
        reach = cython.address(self.reach[label, 0])
        reach[0] = min(reach[0] + 1, 300)
        reach[1] += (self.record[self.line, label] - reach[1]) / reach[0]
        self.evidence[label] -= CONFIRMATION / RUN_ROWS
        for other in range(self.truth.shape[0]):
            self.evidence[other] = self.evidence[other] * (1 - FADING) if self.evidence[other] > 0.005 else 0

    @cython.cfunc
    def contradict(self, label: cython.Py_ssize_t) -> cython.void:
        usual = self.reach[label, 1]
        strangeness: cython.double = max(self.record[self.line, label] / usual, 1) if usual > 0 else 1
        if strangeness > UNFAMILIAR:
            return
        margin: cython.double = self.neighbours.margin(label, self.added[0] - self.ring + 1)
        weight: cython.double = min(
            log(margin / strangeness / SLIM_MARGIN) / log(CLEAR_MARGIN / SLIM_MARGIN), 1
        )
        if weight > self.spent[0]:
            if self.evidence[label] < 1 / RUN_ROWS / 2:
                self.onset[label] = self.added[0]
            self.evidence[label] += weight / RUN_ROWS
            self.spent[0] += weight / RUN_ROWS
