"""One hidden layer of leaky rectifiers, shared by the labels, for borders that curve.

It learns by gradient steps along ``row.step``, and predicts with a running average of its weights.
"""

from typing import Any

import cython
from cython.cimports.libc.math import expf, fabsf, sqrtf

from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter, scratch

#: A step is divided by the squared length of its layer's input, so these suit any shape.
INNER_RATE = cython.declare(cython.float, 2)
OUTER_RATE = cython.declare(cython.float, 2)
#: The slope of a unit that is off. With none, noisy labels switch every unit off for good.
LEAK = cython.declare(cython.float, 0.1)
#: The spread of a unit's input at the start.
START = 0.25
#: Steps after which the rates have fallen to 0.7 of their start, and the least share that they fall to.
SETTLING = cython.declare(cython.float, 5000)
LEAST_RATE = cython.declare(cython.float, 0.2)
#: The average moves this far toward the weights, and they shrink by DECAY, once in AVERAGE_STEPS.
AVERAGING = cython.declare(cython.float, 0.1)
DECAY = cython.declare(cython.float, 0.001)
AVERAGE_STEPS = cython.declare(cython.int, 32)
#: A row on which every label is missed by less teaches nothing.
NEGLIGIBLE = cython.declare(cython.float, 0.003)


def fields(features: Axis, labels: Axis, units: int) -> FieldTable:
    """``units`` is a multiple of 16, the number that the loops take at a time."""
    return {  # the weights that learn, then their average
        "network.inner": Field("f4", (2, features, units), -1e6, 1e6, carried=True),
        "network.inner_bias": Field("f4", (2, units), -1e6, 1e6, carried=True),
        "network.outer": Field("f4", (2, labels, units), -1e6, 1e6, carried=True),
        "network.outer_bias": Field("f4", (2, labels), -1e6, 1e6, carried=True),
        "network.steps": counter(carried=True),
        "network.hidden": scratch("f4", 2, units),  # activations, and the error passed back to them
    }


@cython.final
@cython.cclass
class Network:
    z: cython.float[::1]
    step: cython.float[::1]
    truth: cython.schar[::1]
    record: cython.float[:, ::1]
    inner: cython.float[:, :, ::1]
    inner_bias: cython.float[:, ::1]
    outer: cython.float[:, :, ::1]
    outer_bias: cython.float[:, ::1]
    steps: cython.longlong[::1]
    hidden: cython.float[:, ::1]

    def __init__(self, arrays: Arrays, random: Any) -> None:
        self.z, self.step, self.truth = arrays["row.z"], arrays["row.step"], arrays["row.truth"]
        self.inner, self.inner_bias = arrays["network.inner"], arrays["network.inner_bias"]
        self.outer, self.outer_bias = arrays["network.outer"], arrays["network.outer_bias"]
        self.record, self.steps = arrays["row.record"], arrays["network.steps"]
        self.hidden = arrays["network.hidden"]
        reach = START * (3 / self.z.shape[0]) ** 0.5
        for unit in range(self.inner.shape[2]):
            self.inner_bias[0, unit] = self.inner_bias[1, unit] = START * (2 * random.uniform() - 1)
            for feature in range(self.z.shape[0]):
                self.inner[0, feature, unit] = self.inner[1, feature, unit] = reach * (
                    2 * random.uniform() - 1
                )

    def predict(self, line: cython.Py_ssize_t) -> None:
        """Write the log-odds for ``row.z`` to a line of ``row.record``."""
        self.activate(1)
        for label in range(self.truth.shape[0]):
            self.record[line, label] = self.output(1, label)

    def learn(self) -> float:
        """Take one step. Returns the row's largest miss."""
        units, features = self.inner.shape[2], self.z.shape[0]
        hidden, back = cython.address(self.hidden[0, 0]), cython.address(self.hidden[1, 0])
        self.activate(0)
        self.steps[0] += 1
        settled: cython.float = max(1 / sqrtf(1 + self.steps[0] / SETTLING), LEAST_RATE)
        rate: cython.float = settled * OUTER_RATE / (2 + _dot(hidden, hidden, units))
        for unit in range(units):
            back[unit] = 0
        worst: cython.float = 0
        for label in range(self.truth.shape[0]):
            miss: cython.float = self.truth[label] - 1 / (1 + expf(-min(max(self.output(0, label), -30), 30)))
            if self.truth[label] >= 0 and fabsf(miss) > NEGLIGIBLE:
                worst = max(worst, fabsf(miss))
                weights = cython.address(self.outer[0, label, 0])
                _add(back, weights, miss, units)
                _add(weights, hidden, rate * miss, units)
                self.outer_bias[0, label] += rate * miss
        if worst > 0:
            step, leak = cython.address(self.step[0]), LEAK
            rate = settled * INNER_RATE / (2 + fabsf(_dot(step, cython.address(self.z[0]), features)))
            for unit in range(units):
                back[unit] = rate * min(max(back[unit], -2), 2) * (1 if hidden[unit] > 0 else leak)
            _add(cython.address(self.inner_bias[0, 0]), back, 1, units)
            for feature in range(features):
                _add(cython.address(self.inner[0, feature, 0]), back, step[feature], units)
        if self.steps[0] % AVERAGE_STEPS == 0:
            share: cython.float = max(AVERAGING, 4 / (3.0 + self.steps[0] // AVERAGE_STEPS))
            _average(cython.address(self.inner[0, 0, 0]), units * features, share)
            _average(cython.address(self.inner_bias[0, 0]), units, share)
            _average(cython.address(self.outer[0, 0, 0]), units * self.truth.shape[0], share)
            _average(cython.address(self.outer_bias[0, 0]), self.truth.shape[0], share)
        return worst

    @cython.cfunc
    def activate(self, copy: cython.Py_ssize_t) -> cython.void:
        totals = cython.declare(cython.float[16])
        leak = LEAK
        for first in range(0, self.inner.shape[2], 16):
            for lane in range(16):
                totals[lane] = self.inner_bias[copy, first + lane]
            for feature in range(self.z.shape[0]):
                weights, value = cython.address(self.inner[copy, feature, first]), self.z[feature]
                if value:  # as in Preconditioner.aim
                    for lane in range(16):
                        totals[lane] += value * weights[lane]
            for lane in range(16):
                self.hidden[0, first + lane] = max(totals[lane], leak * totals[lane])

    @cython.cfunc
    def output(self, copy: cython.Py_ssize_t, label: cython.Py_ssize_t) -> cython.float:
        weights, hidden = cython.address(self.outer[copy, label, 0]), cython.address(self.hidden[0, 0])
        return _dot(weights, hidden, self.inner.shape[2]) + self.outer_bias[copy, label]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _dot(first: cython.p_float, second: cython.p_float, length: cython.Py_ssize_t) -> cython.float:
    total: cython.float = 0
    for index in range(length):
        total += first[index] * second[index]
    return total


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add(
    target: cython.p_float, source: cython.p_float, factor: cython.float, length: cython.Py_ssize_t
) -> cython.void:
    for index in range(length // 16 * 16):
        target[index] += factor * source[index]


@cython.cfunc
@cython.exceptval(check=False)
def _average(weights: cython.p_float, length: cython.Py_ssize_t, share: cython.float) -> cython.void:
    """Move the average, which follows the weights in memory, toward them; and shrink them."""
    keep: cython.float = 1 - DECAY
    for index in range(length):
        weight: cython.float = weights[index] * keep
        weights[index] = weight if (fabsf(weight) < 1e6) & (fabsf(weight) > 1e-12) else 0
        weights[length + index] += share * (weights[index] - weights[length + index])
