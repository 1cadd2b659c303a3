"""Per-label calibration: a logistic regression on the parts' log-odds, with weights that are not negative.

It is fitted by an extended Kalman filter, which needs few rows to settle and never stops adapting.
"""

import cython
from cython.cimports.libc.math import copysign, exp, fabs, log

from ihomer_lite.state import Array, Arrays, Axis, Field, Table, scratch

#: Variance of a part's weight and of the intercept at the start, and what each gains with every row.
WEIGHT_DOUBT = cython.declare(cython.double, 0.02)
INTERCEPT_DOUBT = cython.declare(cython.double, 0.2)
WEIGHT_DRIFT = cython.declare(cython.double, 2e-6)
INTERCEPT_DRIFT = cython.declare(cython.double, 1e-5)
#: Log-odds beyond this grow only as their logarithm, so that no part can shout the others down.
LOUDEST = cython.declare(cython.double, 4)


def fields(labels: Axis, parts: int) -> Table:
    return {
        "mixer.weights": Field("f8", (labels, parts + 1), -20, 20, carried=True),  # the last is the intercept
        "mixer.doubts": Field("f8", (labels, parts + 1, parts + 1), -10, 10, carried=True),
        "mixer.work": scratch("f8", 2, parts + 1),
    }


@cython.final
@cython.cclass
class Mixer:
    """Mixes lines 1 to ``parts`` of ``row.record`` into line 0."""

    record: cython.float[:, ::1]
    truth: cython.schar[::1]
    weights: cython.double[:, ::1]
    doubts: cython.double[:, :, ::1]
    work: cython.double[:, ::1]
    start: cython.double[::1]
    parts: cython.Py_ssize_t

    def __init__(self, arrays: Arrays, start: Array) -> None:
        self.record, self.truth = arrays["row.record"], arrays["row.truth"]
        self.weights, self.doubts, self.work = (
            arrays["mixer.weights"],
            arrays["mixer.doubts"],
            arrays["mixer.work"],
        )
        self.start, self.parts = start, len(start)
        for label in range(self.truth.shape[0]):
            self.reset(label)

    @cython.ccall
    def reset(self, label: cython.Py_ssize_t) -> cython.void:
        for part in range(self.parts + 1):
            self.weights[label, part] = self.start[part] if part < self.parts else 0
            for other in range(self.parts + 1):
                self.doubts[label, part, other] = 0
            self.doubts[label, part, part] = WEIGHT_DOUBT if part < self.parts else INTERCEPT_DOUBT

    def predict(self) -> None:
        for label in range(self.truth.shape[0]):
            for part in range(1, self.parts + 1):
                odds: cython.double = self.record[part, label]
                if not fabs(odds) <= LOUDEST:
                    odds = copysign(LOUDEST + log(1 + fabs(odds) - LOUDEST), odds) if fabs(odds) < 1e30 else 0
                    self.record[part, label] = odds
            self.record[0, label] = self.mix(label)

    def learn(self) -> float:
        """Returns how far the row's worst prediction was from the truth."""
        worst = 0.0
        for label in range(self.truth.shape[0]):
            if self.truth[label] >= 0:
                worst = max(worst, fabs(self.truth[label] - self.record[0, label]))
                self.learn_label(label)
        return worst

    @cython.cfunc
    def mix(self, label: cython.Py_ssize_t) -> cython.double:
        total: cython.double = self.weights[label, self.parts]
        for part in range(self.parts):
            total += self.weights[label, part] * self.record[1 + part, label]
        return 1 / (1 + exp(-total))

    @cython.cfunc
    def learn_label(self, label: cython.Py_ssize_t) -> cython.void:
        size = self.parts + 1
        inputs, gain = cython.address(self.work[0, 0]), cython.address(self.work[1, 0])
        weights, doubts = cython.address(self.weights[label, 0]), cython.address(self.doubts[label, 0, 0])
        probability = self.mix(label)
        error = self.truth[label] - probability
        information = max(probability * (1 - probability), 0.25 * error * error)
        for part in range(size):
            inputs[part] = self.record[1 + part, label] if part < self.parts else 1
        spread = 0.0
        for part in range(size):
            total = 0.0
            for other in range(size):
                total += doubts[part * size + other] * inputs[other]
            gain[part] = total
            spread += total * inputs[part]
        if not spread >= 0:  # rounding has broken the covariance
            self.reset(label)
            return
        damping = 1 / (1 + information * spread)
        for part in range(size):
            is_weight: cython.bint = part < self.parts
            weights[part] = min(
                max(weights[part] + damping * error * gain[part], 0 if is_weight else -20), 20
            )
            for other in range(size):
                doubts[part * size + other] -= damping * information * (gain[part] * gain[other])
            if doubts[part * size + part] < (WEIGHT_DOUBT if is_weight else INTERCEPT_DOUBT):
                doubts[part * size + part] += WEIGHT_DRIFT if is_weight else INTERCEPT_DRIFT
