"""Per-label thresholds. For calibrated probabilities, F1 peaks at a threshold of half the best F1."""

import cython
from cython.cimports.libc.math import exp

from ihomer_lite.state import Arrays, Axis, Field, FieldTable

LOWEST_THRESHOLD = cython.declare(cython.double, 0.2)
#: How many positives and alarms the running F1 remembers.
F1_SPAN = cython.declare(cython.double, 2000)
#: How far a recall bias of 1 lowers the threshold, in log-odds.
BIAS_REACH = cython.declare(cython.double, 2)
#: A label that has never been positive is given this before any row is learnt, and ever less after.
UNSEEN = cython.declare(cython.double, 0.03)


def fields(labels: Axis) -> FieldTable:
    return {
        "decision.hits": Field("f8", (labels,), 0, 1e9, carried=True),
        "decision.chances": Field("f8", (labels,), 0, 1e9, carried=True),  # positives plus alarms
        "decision.seen": Field("u1", (labels,), 0, 1, carried=True),
    }


@cython.final
@cython.cclass
class Decider:
    recall_bias = cython.declare(cython.double, visibility="public")
    record: cython.float[:, ::1]
    truth: cython.schar[::1]
    decisions: cython.uchar[::1]
    hits: cython.double[::1]
    chances: cython.double[::1]
    learnt: cython.longlong[::1]
    seen: cython.uchar[::1]

    def __init__(self, arrays: Arrays) -> None:
        self.record, self.truth, self.decisions = (
            arrays["row.record"],
            arrays["row.truth"],
            arrays["row.decisions"],
        )
        self.hits, self.chances = arrays["decision.hits"], arrays["decision.chances"]
        self.seen, self.learnt = arrays["decision.seen"], arrays["stream.learnt"]

    def threshold(self, label: cython.int) -> float:
        return biased(self.neutral(label, self.overall()), self.recall_bias)

    def decide(self) -> None:
        """Turn the probabilities in ``row.record`` into ``row.decisions``."""
        overall = self.overall()
        for label in range(self.seen.shape[0]):
            probability: cython.float = self.record[0, label]
            probability = min(probability, 1) if probability >= 0 else 0  # NaN too becomes 0
            if not self.seen[label]:
                probability = UNSEEN / (1 + UNSEEN * self.learnt[0])
            self.record[0, label] = probability
            self.decisions[label] = self.seen[label] and probability > biased(
                self.neutral(label, overall), self.recall_bias
            )

    def learn(self) -> None:
        overall = self.overall()
        for label in range(self.seen.shape[0]):
            if self.truth[label] < 0:
                continue
            positive: cython.int = self.truth[label] == 1
            alarm: cython.int = self.record[0, label] > self.neutral(label, overall)
            if positive or alarm:
                keep = 1 - 1 / F1_SPAN
                self.hits[label] = keep * self.hits[label] + (positive and alarm)
                self.chances[label] = keep * self.chances[label] + positive + alarm
                self.seen[label] |= positive

    @cython.cfunc
    def overall(self) -> cython.double:
        """Half the running micro F1, which starts at 0.8."""
        hits, chances = 4.0, 10.0
        for label in range(self.seen.shape[0]):
            hits += self.hits[label]
            chances += self.chances[label]
        return hits / chances

    @cython.cfunc
    def neutral(self, label: cython.Py_ssize_t, overall: cython.double) -> cython.double:
        """A label that is hard to predict is held to the overall threshold, or it would cry wolf."""
        own = (self.hits[label] + 10 * overall) / (self.chances[label] + 10)
        return min(max(own, overall, LOWEST_THRESHOLD), 0.5)


@cython.ccall
@cython.exceptval(check=False)
def biased(threshold: cython.double, recall_bias: cython.double) -> cython.double:
    if recall_bias == 0:
        return threshold
    return threshold / (threshold + (1 - threshold) * exp(BIAS_REACH * recall_bias))
