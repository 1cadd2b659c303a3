"""Ridge regression of each label on the features, in its discriminant form, from running moments.

One covariance serves all labels. Each label has its own class means, at a slow and a fast rate of
forgetting, and a class's mean moves only when that class is seen: unknown labels cost nothing, and a
rare fault is not forgotten between its visits. Moments are in the features' own units, so that they
outlive changes of the scaler.
"""

import cython
from cython.cimports.libc.math import copysign, fabs, log, sqrt

from ihomer_lite.stages.core.scaler_kernel import Z_LIMIT
from ihomer_lite.stages.memory.memory_kernel import CODE_LIMIT
from ihomer_lite.state import Arrays, Axis, Field, FieldTable, scratch

#: Rows that the covariance and the slow means remember; the fast means remember FAST_SPAN.
SLOW_SPAN = cython.declare(cython.double, 8000)
FAST_SPAN = cython.declare(cython.double, 600)
#: A class's mean remembers at least this many of its own rows.
LEAST_SPAN = cython.declare(cython.double, 60)
#: Bounds on the penalty: the least, and the most in rows of unit variance for each feature.
LEAST_PENALTY = cython.declare(cython.double, 0.00001)
MOST_PENALTY = cython.declare(cython.double, 10)
#: The least share of a label's variance that is taken to be unexplained. It bounds the log-odds' slope.
LEAST_RESIDUAL = cython.declare(cython.double, 0.1)
#: The same two for the inverse that gradient steps use; its penalty is the larger.
STEP_PENALTY = cython.declare(cython.double, 0.001)
STEP_ROWS = cython.declare(cython.double, 0.1)
#: However long a fault stays away, its prior is no lower.
RAREST = cython.declare(cython.double, 0.01)
LIMIT = cython.declare(cython.double, Z_LIMIT)
UNIT = cython.declare(cython.double, CODE_LIMIT / Z_LIMIT)
#: Added to whatever fades, which would otherwise end as a denormal number and be slow.
TINY = cython.declare(cython.double, 1e-150)


def fields(features: Axis, labels: Axis) -> FieldTable:
    return {
        # The lower triangle of the covariance, line by line.
        "ridge.moments": Field("f8", (features * (features + 1) // 2,), -1e60, 1e60),
        "ridge.mean": Field("f8", (features,)),
        "ridge.rows": Field("f8", (1,), 0, 1e9),
        "ridge.means": Field("f8", (2, labels, 2, features)),  # rate, label, class
        "ridge.counts": Field("f8", (2, labels, 2), 0, 1e9),
        "ridge.priors": Field("f8", (2, labels, 2), 0, 1e9),
        "ridge.weights": Field("f4", (2, labels, features), -1e9, 1e9),
        "ridge.offsets": Field("f4", (2, labels), -1e15, 1e15),
        "ridge.spreads": Field("f4", (2, labels), 0),  # deviation of each output within a class
        "ridge.penalty": Field("f8", (1,), 1e-9, 1e9, 1),
        "ridge.factor": scratch("f8", features * (features + 1) // 2),
        "ridge.work": scratch("f8", 3, features),  # two vectors, then the inverse of each scale
    }


@cython.final
@cython.cclass
class Ridge:
    z: cython.float[::1]
    truth: cython.schar[::1]
    record: cython.float[:, ::1]
    centre: cython.float[::1]
    scale: cython.float[::1]
    moments: cython.double[::1]
    mean: cython.double[::1]
    rows: cython.double[::1]
    means: cython.double[:, :, :, ::1]
    counts: cython.double[:, :, ::1]
    priors: cython.double[:, :, ::1]
    weights: cython.float[:, :, ::1]
    offsets: cython.float[:, ::1]
    spreads: cython.float[:, ::1]
    penalty: cython.double[::1]
    inverse: cython.float[:, ::1]
    codes: cython.short[:, ::1]
    stored_truth: cython.schar[:, ::1]
    fitted: cython.double
    unexplained: cython.double
    factor: cython.double[::1]
    work: cython.double[:, ::1]

    def __init__(self, arrays: Arrays) -> None:
        self.penalty, self.inverse = arrays["ridge.penalty"], arrays["steps.inverse"]
        self.codes, self.stored_truth = arrays["memory.codes"], arrays["memory.truth"]
        self.z, self.truth, self.record = arrays["row.z"], arrays["row.truth"], arrays["row.record"]
        self.centre, self.scale = arrays["scaler.centre"], arrays["scaler.scale"]
        self.moments, self.mean = arrays["ridge.moments"], arrays["ridge.mean"]
        self.rows, self.means = arrays["ridge.rows"], arrays["ridge.means"]
        self.counts, self.priors = arrays["ridge.counts"], arrays["ridge.priors"]
        self.weights, self.offsets = arrays["ridge.weights"], arrays["ridge.offsets"]
        self.spreads, self.factor = arrays["ridge.spreads"], arrays["ridge.factor"]
        self.work = arrays["ridge.work"]

    def predict(self, line: cython.Py_ssize_t) -> None:
        """Write the slow and the fast log-odds to two lines of ``row.record``."""
        z = cython.address(self.z[0])
        for rate in range(2):
            for label in range(self.truth.shape[0]):
                weights = cython.address(self.weights[rate, label, 0])
                total: cython.float = self.offsets[rate, label]
                for feature in range(self.z.shape[0]):
                    total += weights[feature] * z[feature]
                self.record[line + rate, label] = total

    def learn(self) -> None:
        features = self.z.shape[0]
        values, gaps = cython.address(self.work[0, 0]), cython.address(self.work[1, 0])
        self.rows[0] = min(self.rows[0] + 1, SLOW_SPAN)
        step, tiny = 1 / self.rows[0], TINY
        for feature in range(features):
            values[feature] = (
                self.centre[feature] + cython.cast(cython.double, self.scale[feature]) * self.z[feature]
            )
            gaps[feature] = values[feature] - self.mean[feature]
            self.mean[feature] += step * gaps[feature]
        moments = cython.address(self.moments[0])
        for feature in range(features):
            pull = step * gaps[feature]
            for other in range(feature + 1):
                moments[other] = (1 - step) * (moments[other] + pull * gaps[other]) + tiny
            moments += feature + 1
        for label in range(self.truth.shape[0]):
            if self.truth[label] >= 0:
                self.learn_class(0, label, SLOW_SPAN)
                self.learn_class(1, label, FAST_SPAN)

    @cython.cfunc
    def learn_class(self, rate: cython.int, label: cython.Py_ssize_t, span: cython.double) -> cython.void:
        truth = self.truth[label]
        for kind in range(2):
            self.priors[rate, label, kind] *= 1 - 1 / span
            self.priors[rate, label, kind] += 1 if kind == truth else TINY
        count = min(self.counts[rate, label, truth] + 1, max(self.priors[rate, label, truth], LEAST_SPAN))
        self.counts[rate, label, truth] = count
        mean, values = cython.address(self.means[rate, label, truth, 0]), cython.address(self.work[0, 0])
        step = 1 / count
        for feature in range(self.z.shape[0]):
            mean[feature] += step * (values[feature] - mean[feature])

    def solve(self) -> None:
        """Work out the weights, for the scaler as it now stands."""
        for feature in range(self.z.shape[0]):
            scale: cython.double = self.scale[feature]
            self.work[2, feature] = 1 / scale if scale > 0 else 0
            if self.moments[feature * (feature + 3) // 2] > (4 * LIMIT * scale) ** 2:
                self.forget(feature)
        self.factorise(self.penalty[0])
        self.fitted = self.unexplained = 1e-9
        for rate in range(2):
            for label in range(self.truth.shape[0]):
                self.solve_label(rate, label)
        self.tune_penalty()

    def invert(self) -> None:
        """Write the inverse covariance to ``steps.inverse``. Call after ``solve``."""
        features = self.inverse.shape[0]
        if not features:
            return
        self.factorise(max(STEP_PENALTY, STEP_ROWS * features / (self.rows[0] + 1)))
        column = cython.address(self.work[0, 0])
        for feature in range(features):
            for other in range(features):
                column[other] = other == feature
            self.forward(column, features)
            self.backward(column)
            for other in range(features):
                self.inverse[feature, other] = _bounded(column[other], 1e9) if self.scale[feature] > 0 else 0

    def is_due(self, rows: cython.longlong) -> bool:
        """Whether to solve now: often at first, and less often the more it costs."""
        pause: cython.longlong = 8
        while pause < 64 and pause * 64 < rows:
            pause *= 2
        return rows % max(pause, self.z.shape[0] // 4) == 1

    def relearn(self, label: cython.Py_ssize_t, stored: cython.Py_ssize_t) -> None:
        """Take a label's class means from the exemplar memory."""
        self.means[:, label] = 0
        self.counts[:, label] = 0
        for place in range(stored):
            truth = self.stored_truth[place, label]
            if truth >= 0:
                self.counts[0, label, truth] += 1
                total, code = (
                    cython.address(self.means[0, label, truth, 0]),
                    cython.address(self.codes[place, 0]),
                )
                for feature in range(self.z.shape[0]):
                    total[feature] += code[feature]
        for kind in range(2):
            count = self.counts[0, label, kind]
            for feature in range(self.z.shape[0]):
                z = self.means[0, label, kind, feature] / max(count, 1) / UNIT
                self.means[:, label, kind, feature] = self.centre[feature] + self.scale[feature] * z
            self.counts[1, label, kind] = min(count, LEAST_SPAN)

    @cython.cfunc
    def tune_penalty(self) -> cython.void:
        """Move halfway to MacKay's estimate: the noise over the squared weights, for each free direction."""
        features, rows = self.z.shape[0], self.rows[0]
        free: cython.double = 0.01
        for feature in range(features):
            free += 1 - self.penalty[0] * self.factor[feature * (feature + 3) // 2] ** 2
        wanted: cython.double = free * self.unexplained / (self.fitted * max(rows - free, 1))
        if wanted > 0:
            halfway: cython.double = max(sqrt(wanted * self.penalty[0]), LEAST_PENALTY)
            self.penalty[0] = min(halfway, MOST_PENALTY * features / (rows + 1))

    @cython.cfunc
    def backward(self, vector: cython.p_double) -> cython.void:
        """Divide a vector by the factor's transpose, in place."""
        for feature in range(self.z.shape[0] - 1, -1, -1):
            line = cython.address(self.factor[feature * (feature + 1) // 2])
            vector[feature] *= line[feature]
            value = vector[feature]
            for other in range(feature):
                vector[other] -= line[other] * value

    @cython.cfunc
    def forget(self, feature: cython.Py_ssize_t) -> cython.void:
        """Drop a feature's moments: they date from a spike that the scaler has since seen through."""
        for other in range(self.z.shape[0]):
            low, high = min(feature, other), max(feature, other)
            self.moments[high * (high + 1) // 2 + low] = 0
        self.moments[feature * (feature + 3) // 2] = cython.cast(cython.double, self.scale[feature]) ** 2
        self.mean[feature] = self.centre[feature]
        self.means[:, :, :, feature] = self.centre[feature]

    @cython.cfunc
    @cython.inline
    def rein(self, mean: cython.p_double, feature: cython.Py_ssize_t) -> cython.void:
        """Pull in a mean that lies farther out than rows now can, since the scale has shrunk."""
        z: cython.double = (mean[feature] - self.centre[feature]) * self.work[2, feature]
        if fabs(z) > LIMIT:
            mean[feature] = self.centre[feature] + self.scale[feature] * copysign(0.75 * LIMIT, z)

    @cython.cfunc
    def factorise(self, penalty: cython.double) -> cython.void:
        """Cholesky's factor of the standardised covariance plus the penalty, with its diagonal inverted."""
        features = self.z.shape[0]
        inverse = cython.address(self.work[2, 0])
        for feature in range(features):
            moments = cython.address(self.moments[feature * (feature + 1) // 2])
            line = cython.address(self.factor[feature * (feature + 1) // 2])
            for other in range(feature + 1):
                line[other] = moments[other] * inverse[feature] * inverse[other]
            self.forward(line, feature)
            rest = line[feature]
            for other in range(feature):
                rest -= line[other] * line[other]
            line[feature] = 1 / sqrt(penalty + (rest if rest > 0 else 0))

    @cython.cfunc
    def forward(self, vector: cython.p_double, length: cython.Py_ssize_t) -> cython.void:
        """Divide a vector by the factor's first ``length`` lines, in place."""
        line = cython.address(self.factor[0])
        for feature in range(length):
            rest = vector[feature]
            for other in range(feature):
                rest -= line[other] * vector[other]
            vector[feature] = rest * line[feature]
            line += feature + 1

    @cython.cfunc
    def solve_label(self, rate: cython.int, label: cython.Py_ssize_t) -> cython.void:
        features = self.z.shape[0]
        direction, inverse = cython.address(self.work[0, 0]), cython.address(self.work[2, 0])
        no, yes = cython.address(self.means[rate, label, 0, 0]), cython.address(self.means[rate, label, 1, 0])
        share = (self.priors[rate, label, 1] + 0.5) / (
            self.priors[rate, label, 0] + self.priors[rate, label, 1] + 1
        )
        fewest = min(self.counts[rate, label, 0], self.counts[rate, label, 1])
        for feature in range(features):
            self.rein(no, feature)
            self.rein(yes, feature)
            direction[feature] = (yes[feature] - no[feature]) * inverse[feature] if fewest > 0 else 0
        self.forward(direction, features)
        separation = 0.0  # of the class means, squared, in units of the total spread
        for feature in range(features):
            separation += direction[feature] * direction[feature]
        self.backward(direction)
        if rate == 0 and fewest > 0:
            self.unexplained += max(1 - share * (1 - share) * separation, 0.01)
            for feature in range(features):
                self.fitted += share * (1 - share) * direction[feature] * direction[feature]
        slope = fewest / (fewest + 2) / max(1 - share * (1 - share) * separation, LEAST_RESIDUAL)
        offset = log(max(share, RAREST) / (1 - share))
        for feature in range(features):
            weight = _bounded(slope * direction[feature], 1e6)
            self.weights[rate, label, feature] = weight
            offset -= weight * ((yes[feature] + no[feature]) / 2 - self.centre[feature]) * inverse[feature]
        self.offsets[rate, label] = _bounded(offset, 1e12)
        self.spreads[rate, label] = _bounded(sqrt(slope * separation), 1e12)


@cython.cfunc
@cython.exceptval(check=False)
def _bounded(value: cython.double, limit: cython.double) -> cython.double:
    return value if -limit <= value <= limit else 0
