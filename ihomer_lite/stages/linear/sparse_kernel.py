"""Online feature selection: a linear model for each label, of which only a few weights are not zero."""

import cython
from cython.cimports.libc.math import fabsf, sqrtf

from ihomer_lite.state import Arrays, Axis, Field, FieldTable, scratch

#: The paper's lambda and eta.
PENALTY = cython.declare(cython.float, 0.01)
RATE = cython.declare(cython.float, 0.2)
#: The intercept's step, against the weights'.
BIAS_RATE = cython.declare(cython.float, 0.1)
#: The rows over which a label's frequency is taken, and the least that is assumed for either class.
SHARE_SPAN = cython.declare(cython.float, 500)
LEAST_SHARE = cython.declare(cython.float, 0.02)
#: A weight that has decayed below this is 0, for arithmetic on subnormal numbers is slow.
NEGLIGIBLE = cython.declare(cython.float, 1e-20)


def fields(features: Axis, labels: Axis) -> FieldTable:
    return {
        "sparse.weights": Field("f4", (labels, features), -11, 11, carried=True),  # in a ball of radius 10
        "sparse.bias": Field("f4", (labels,), -1e6, 1e6, carried=True),
        "sparse.share": Field("f4", (labels,), 0, 1, 0.5, carried=True),
        "sparse.places": scratch("i4", features),
        "sparse.values": scratch("f4", features),
    }


@cython.final
@cython.cclass
class Sparse:
    """Inputs are ``row.z`` over the root of its length: the method assumes rows of norm about 1."""

    budget: cython.Py_ssize_t
    unit: cython.float
    z: cython.float[::1]
    truth: cython.schar[::1]
    record: cython.float[:, ::1]
    weights: cython.float[:, ::1]
    bias: cython.float[::1]
    share: cython.float[::1]
    places: cython.int[::1]
    values: cython.float[::1]

    def __init__(self, arrays: Arrays, budget: int) -> None:
        self.z, self.truth, self.record = arrays["row.z"], arrays["row.truth"], arrays["row.record"]
        self.weights, self.bias, self.share = (
            arrays["sparse.weights"],
            arrays["sparse.bias"],
            arrays["sparse.share"],
        )
        self.places, self.values = arrays["sparse.places"], arrays["sparse.values"]
        self.budget, self.unit = min(budget, self.z.shape[0]), 1 / sqrtf(self.z.shape[0])

    def predict(self, line: cython.Py_ssize_t) -> None:
        """Write each label's margin to a line of ``row.record``."""
        for label in range(self.truth.shape[0]):
            self.record[line, label] = self.margin(label)

    def learn(self) -> None:
        """For each known label: decay; and if the hinge loss is not 0, step, project and truncate."""
        z, keep, negligible = cython.address(self.z[0]), 1 - PENALTY * RATE, NEGLIGIBLE
        for label in range(self.truth.shape[0]):
            if self.truth[label] < 0:
                continue
            rate = self.signed_rate(label)
            step, weights = rate * self.unit, cython.address(self.weights[label, 0])
            for feature in range(self.z.shape[0]):
                weight: cython.float = keep * weights[feature] + step * z[feature]
                weights[feature] = weight if fabsf(weight) > negligible else 0
            if rate:
                self.bias[label] += rate * BIAS_RATE
                self.constrain(label)

    @cython.ccall
    def constrain(self, label: cython.Py_ssize_t) -> cython.void:
        """Scale a label's weights into the ball, and keep the largest."""
        weights, places, values = (
            cython.address(self.weights[label, 0]),
            cython.address(self.places[0]),
            cython.address(self.values[0]),
        )
        squares: cython.float = 0
        for feature in range(self.z.shape[0]):
            squares += weights[feature] * weights[feature]
        shrink: cython.float = 1 / sqrtf(PENALTY * squares) if PENALTY * squares > 1 else 1
        kept: cython.Py_ssize_t = 0
        bar: cython.float = 0
        for feature in range(self.z.shape[0]):
            size = fabsf(weights[feature])
            if size > bar:
                rank = min(kept, self.budget - 1)
                kept = rank + 1
                while rank and fabsf(values[rank - 1]) < size:
                    values[rank], places[rank] = values[rank - 1], places[rank - 1]
                    rank -= 1
                values[rank], places[rank] = weights[feature], feature
                bar = fabsf(values[kept - 1]) if kept == self.budget else 0
            weights[feature] = 0
        for rank in range(kept):
            weights[places[rank]] = shrink * values[rank]

    @cython.cfunc
    def signed_rate(self, label: cython.Py_ssize_t) -> cython.float:
        """The rarer class takes longer steps, or a rare fault would be best met with no weights at all."""
        truth = self.truth[label]
        self.share[label] += (truth - self.share[label]) / SHARE_SPAN
        self.share[label] = max(self.share[label], NEGLIGIBLE)
        sign: cython.float = 2 * truth - 1
        if sign * self.margin(label) > 1:
            return 0
        return (
            sign * RATE / sqrtf(2 * max(self.share[label] if truth else 1 - self.share[label], LEAST_SHARE))
        )

    @cython.cfunc
    def margin(self, label: cython.Py_ssize_t) -> cython.float:
        weights, z = cython.address(self.weights[label, 0]), cython.address(self.z[0])
        total: cython.float = 0
        for feature in range(self.z.shape[0]):
            total += weights[feature] * z[feature]
        return total * self.unit + self.bias[label]
