"""Calibration: a logistic regression on the parts' log-odds, with weights that are not negative.

A label's weights are the sum of a set that all labels share and a set of its own, so a rare fault starts
from what the others have shown. Each set is fitted by an extended Kalman filter, which needs few rows to
settle and never stops adapting. When errors come in runs, a row counts for as little as it adds.
"""

import cython
from cython.cimports.libc.math import copysignf, exp, fabs, fabsf

from ihomer_lite.state import Array, Arrays, Axis, Field, FieldTable, counter, scratch

#: Variances at the start: of a label's own weights, of the shared ones, and of an intercept.
OWN_VARIANCE = cython.declare(cython.double, 0.05)
SHARED_VARIANCE = cython.declare(cython.double, 0.015)
INTERCEPT_VARIANCE = cython.declare(cython.double, 0.06)
#: The share of those variances that comes back with every row.
DRIFT = cython.declare(cython.double, 0.00003)
#: Log-odds beyond this are squeezed to less than twice it, so that no part can shout the others down.
LOUDEST = cython.declare(cython.float, 3)
#: The squared error over which its correlation from row to row is measured.
RUN_SPAN = cython.declare(cython.double, 200)
#: A smaller error is not worth an update.
SLIGHT = cython.declare(cython.double, 0.002)
#: After this many rows without a label its weights rest, or a healthy year would talk the fault down.
LONG_ABSENCE = cython.declare(cython.longlong, 800)
EPOCHS = cython.declare(cython.int, 30000)


def fields(labels: Axis, parts: int) -> FieldTable:
    size = parts + 1  # the last input is the intercept's
    return {
        "row.current": scratch(
            "u1", labels
        ),  # whether the prediction was made knowing the label as it is now
        "mixer.own": Field("f8", (labels, size), -20, 20, carried=True),
        # Checkpoints store the two covariances under the name "doubts".
        "mixer.own_doubts": Field("f8", (labels, size, size), -10, 10, carried=True),
        "mixer.shared": Field("f8", (size,), -20, 20, carried=True),
        "mixer.shared_doubts": Field("f8", (size, size), -10, 10, carried=True),
        "mixer.epochs": Field("i2", (labels,), 0, EPOCHS, carried=True),  # 0 until the label's first positive
        "mixer.absent": counter(labels, carried=True),  # rows since the label was last positive
        "mixer.misses": Field("f8", (labels,), -1, 1),  # the latest
        "mixer.lagged": Field("f8", (2,), -1e9, 1e9),  # sums of each miss times the last, and times itself
        "mixer.work": scratch("f8", 2, size),
    }


@cython.final
@cython.cclass
class Mixer:
    """Mixes lines 1 to ``parts`` of ``row.record`` into line 0, and notes the epochs on the next line."""

    #: Without it, the weights stay as they started.
    adapts = cython.declare(cython.bint, visibility="public")
    record: cython.float[:, ::1]
    truth: cython.schar[::1]
    current: cython.uchar[::1]
    own: cython.double[:, ::1]
    own_covariance: cython.double[:, :, ::1]
    shared: cython.double[::1]
    shared_covariance: cython.double[:, ::1]
    epochs: cython.short[::1]
    absent: cython.longlong[::1]
    misses: cython.double[::1]
    lagged: cython.double[::1]
    work: cython.double[:, ::1]
    start: cython.double[::1]
    parts: cython.Py_ssize_t

    def __init__(self, arrays: Arrays, start: Array) -> None:
        self.record, self.truth, self.current = (
            arrays["row.record"],
            arrays["row.truth"],
            arrays["row.current"],
        )
        self.own, self.own_covariance = arrays["mixer.own"], arrays["mixer.own_doubts"]
        self.shared, self.shared_covariance = arrays["mixer.shared"], arrays["mixer.shared_doubts"]
        self.epochs, self.misses, self.lagged = (
            arrays["mixer.epochs"],
            arrays["mixer.misses"],
            arrays["mixer.lagged"],
        )
        self.work, self.start, self.parts = arrays["mixer.work"], start, len(start)
        self.absent, self.adapts = arrays["mixer.absent"], True
        self.restart()

    def restart(self) -> None:
        """Go back to the starting weights, and disregard the predictions that still wait for their labels."""
        self.own[:, :] = 0
        self.shared[:] = 0
        self.shared[: self.parts] = self.start
        self.reset_covariance(cython.address(self.shared_covariance[0, 0]), SHARED_VARIANCE)
        for label in range(self.truth.shape[0]):
            self.reset_covariance(cython.address(self.own_covariance[label, 0, 0]), OWN_VARIANCE)
            self.outdate(label)

    @cython.ccall
    def outdate(self, label: cython.Py_ssize_t) -> cython.void:
        """Disregard one label's waiting predictions."""
        if self.epochs[label]:
            self.epochs[label] = self.epochs[label] % EPOCHS + 1

    def weight(self, line: cython.Py_ssize_t) -> float:
        """The most that any label relies on the part on a line."""
        most: cython.double = 0
        for label in range(self.truth.shape[0]):
            most = max(most, self.shared[line - 1] + self.own[label, line - 1])
        return most

    def predict(self) -> float:
        """Returns the highest probability."""
        for label in range(self.truth.shape[0]):
            for line in range(1, self.parts + 1):
                odds: cython.float = self.record[line, label]
                if not fabsf(odds) <= LOUDEST:
                    excess: cython.float = min(fabsf(odds) - LOUDEST, 1e6)
                    odds = copysignf(LOUDEST + excess / (1 + excess / LOUDEST), odds)
                    self.record[line, label] = odds if odds == odds else 0
            self.record[self.parts + 1, label] = self.epochs[label]
        return self.remix()

    @cython.ccall
    def remix(self) -> cython.double:
        """Mix again, after a line has been rewritten."""
        highest: cython.double = 0
        for label in range(self.truth.shape[0]):
            self.record[0, label] = self.mix(label)
            if self.epochs[label]:
                highest = max(highest, self.record[0, label])
        return highest

    def learn(self) -> float:
        """Returns how far the row's worst prediction was from the truth."""
        worst: cython.double = 0
        likeness: cython.double = min(max(self.lagged[0] / (fabs(self.lagged[1]) + 0.1), 0), 0.98)
        for label in range(self.truth.shape[0]):
            self.current[label] = (
                self.epochs[label] and self.record[self.parts + 1, label] == self.epochs[label]
            )
            if self.truth[label] < 0:
                continue
            if self.truth[label] and not self.epochs[label]:
                self.epochs[label] = 1
            self.absent[label] = 0 if self.truth[label] else self.absent[label] + 1
            miss: cython.double = self.truth[label] - self.record[0, label]
            worst = max(worst, fabs(miss))
            if self.current[label]:
                keep: cython.double = 1 - miss * miss / RUN_SPAN
                self.lagged[0] = keep * self.lagged[0] + miss * self.misses[label]
                self.lagged[1] = keep * self.lagged[1] + miss * miss
                self.misses[label] = miss
                if self.adapts and fabs(miss) > SLIGHT and self.absent[label] < LONG_ABSENCE:
                    self.learn_label(label, (1 - likeness) / (1 + likeness))
        return worst

    @cython.cfunc
    def mix(self, label: cython.Py_ssize_t) -> cython.double:
        total: cython.double = self.shared[self.parts] + self.own[label, self.parts]
        for part in range(self.parts):
            total += max(self.shared[part] + self.own[label, part], 0) * self.record[1 + part, label]
        return 1 / (1 + exp(-total))

    @cython.cfunc
    def learn_label(self, label: cython.Py_ssize_t, weight: cython.double) -> cython.void:
        error: cython.double = self.truth[label] - self.mix(label)
        for part in range(self.parts + 1):
            self.work[0, part] = self.record[1 + part, label] if part < self.parts else 1
        shared, own = cython.address(self.shared[0]), cython.address(self.own[label, 0])
        self.update(shared, cython.address(self.shared_covariance[0, 0]), error, weight, SHARED_VARIANCE)
        self.update(own, cython.address(self.own_covariance[label, 0, 0]), error, weight, OWN_VARIANCE)
        for part in range(self.parts):
            shared[part] = max(shared[part], 0)
            own[part] = max(own[part], -shared[part])

    @cython.cfunc
    def update(
        self,
        weights: cython.p_double,
        covariance: cython.p_double,
        error: cython.double,
        weight: cython.double,
        most: cython.double,
    ) -> cython.void:
        size = self.parts + 1
        inputs, gain = cython.address(self.work[0, 0]), cython.address(self.work[1, 0])
        information: cython.double = weight * max(fabs(error) * (1 - fabs(error)), 0.25 * error * error)
        spread: cython.double = 0
        for part in range(size):
            total: cython.double = 0
            for other in range(size):
                total += covariance[part * size + other] * inputs[other]
            gain[part] = total
            spread += total * inputs[part]
        if not 0 <= spread < 1e3:  # the covariance is no longer one
            self.reset_covariance(covariance, most)
            return
        damping: cython.double = 1 / (1 + information * spread)
        for part in range(size):
            weights[part] = min(max(weights[part] + weight * damping * error * gain[part], -20), 20)
            for other in range(size):
                covariance[part * size + other] -= damping * information * (gain[part] * gain[other])
            limit: cython.double = most if part < self.parts else INTERCEPT_VARIANCE
            if covariance[part * size + part] < limit:
                covariance[part * size + part] += DRIFT * weight * limit

    @cython.cfunc
    def reset_covariance(self, covariance: cython.p_double, variance: cython.double) -> cython.void:
        size = self.parts + 1
        for index in range(size * size):
            covariance[index] = 0 if index % (size + 1) else variance
        covariance[size * size - 1] = INTERCEPT_VARIANCE
