"""The leaves of the Hoeffding trees: what they predict, and where they would split.

Every leaf has a cell for each label of its tree. A cell holds a logistic regression, the label's
frequency, and each class's mean and spread of every feature. It predicts by whichever of the first two
has lately been the better, so a pure leaf gives its majority.
"""

import cython
from cython.cimports.libc.math import expf, log, logf, sqrt, sqrtf
from cython.cimports.libc.string import memcpy, memset

from ihomer_lite.stages.core.scaler_kernel import Z_LIMIT
from ihomer_lite.state import Arrays, Axis, Field, FieldTable, scratch

RATE = cython.declare(cython.float, 0.5)
#: The share of its past squared gradients that a cell keeps at each step. Below 1, it never stops adapting.
GRADIENT_KEEP = cython.declare(cython.float, 0.999)
COUNT_KEEP = cython.declare(cython.float, 0.999)
ADVANTAGE_KEEP = cython.declare(cython.float, 0.998)
#: Cuts tried on each feature.
CUTS = cython.declare(cython.int, 7)


def fields(features: Axis, labels: Axis, members: int, leaves: int) -> FieldTable:
    cells = (members, labels, leaves)
    return {
        "leaves.weights": Field("f4", (*cells, features), -1e6, 1e6, saved="half"),
        "leaves.bias": Field("f4", cells, -1e6, 1e6),
        "leaves.gradient": Field("f4", cells, 0),
        "leaves.frequency": Field("f4", (*cells, 2), 0),
        "leaves.advantage": Field("f4", cells),  # of the regression over the frequency, in squared error
        "leaves.observed": Field("f4", (*cells, 2), 0, saved="full"),  # rows of each class
        "leaves.moments": Field("f4", (*cells, 2, 2, features), saved="full"),  # class; sum, sum of squares
        # For the tree itself and for its alternate: the leaf that the row reached (-1: none), and its error.
        "leaves.reached": scratch("i4", 2, labels),
        "leaves.errors": scratch("f4", 2, labels),
        "leaves.votes": scratch("f4", members, labels),  # log-odds
    }


@cython.final
@cython.cclass
class Leaves:
    z: cython.float[::1]
    step: cython.float[::1]
    truth: cython.schar[::1]
    lead: cython.int[:, ::1]
    weights: cython.float[:, :, :, ::1]
    bias: cython.float[:, :, ::1]
    gradient: cython.float[:, :, ::1]
    frequency: cython.float[:, :, :, ::1]
    advantage: cython.float[:, :, ::1]
    observed: cython.float[:, :, :, ::1]
    moments: cython.float[:, :, :, :, :, ::1]
    reached: cython.int[:, ::1]
    errors: cython.float[:, ::1]
    votes: cython.float[:, ::1]

    def __init__(self, arrays: Arrays) -> None:
        self.step = arrays["row.step"]
        self.z, self.truth, self.lead = arrays["row.z"], arrays["row.truth"], arrays["trees.lead"]
        self.weights, self.bias, self.gradient = (
            arrays["leaves.weights"],
            arrays["leaves.bias"],
            arrays["leaves.gradient"],
        )
        self.frequency, self.advantage = arrays["leaves.frequency"], arrays["leaves.advantage"]
        self.observed, self.moments = arrays["leaves.observed"], arrays["leaves.moments"]
        self.reached, self.errors, self.votes = (
            arrays["leaves.reached"],
            arrays["leaves.errors"],
            arrays["leaves.votes"],
        )

    def predict(self, member: cython.Py_ssize_t) -> None:
        for label in range(self.truth.shape[0]):
            leaf = self.reached[0, label]
            if self.advantage[member, label, leaf] >= 0:
                self.votes[member, label] = self.margin(member, label, leaf)
            else:
                counts = cython.address(self.frequency[member, label, leaf, 0])
                self.votes[member, label] = logf((counts[1] + 0.5) / (counts[0] + 0.5))

    def learn(self, member: cython.Py_ssize_t, weight: cython.float, fresh: cython.bint) -> None:
        """Teach the leaves that the row reached. Only a ``fresh`` row, not a rehearsed one, is evidence."""
        z = cython.address(self.z[0])
        length: cython.float = 1  # squared, with the intercept's input
        for feature in range(self.z.shape[0]):
            length += z[feature] * self.step[feature]
        for side in range(2):
            for label in range(self.truth.shape[0]):
                leaf = self.reached[side, label]
                if leaf >= 0 and self.truth[label] >= 0:
                    miss = self.descend(member, label, leaf, weight, length)
                    self.errors[side, label] = self.compare(member, label, leaf, weight, miss)
                    if fresh:
                        self.observe(member, label, leaf, weight)

    def copy(
        self,
        member: cython.Py_ssize_t,
        tree: cython.int,
        source: cython.Py_ssize_t,
        target: cython.Py_ssize_t,
    ) -> None:
        """Start a leaf with another's regression (none if ``source`` is -1), and with no evidence."""
        features = self.z.shape[0]
        for label in range(self.truth.shape[0]):
            if self.lead[member, label] != tree:
                continue
            weights = cython.address(self.weights[member, label, target, 0])
            if source < 0:
                memset(weights, 0, 4 * features)
                self.bias[member, label, target] = self.gradient[member, label, target] = 0
            elif source != target:
                memcpy(weights, cython.address(self.weights[member, label, source, 0]), 4 * features)
                self.bias[member, label, target] = self.bias[member, label, source]
                self.gradient[member, label, target] = self.gradient[member, label, source]
            self.advantage[member, label, target] = 0.5
            memset(cython.address(self.frequency[member, label, target, 0]), 0, 8)
            memset(cython.address(self.observed[member, label, target, 0]), 0, 8)
            memset(cython.address(self.moments[member, label, target, 0, 0, 0]), 0, 16 * features)

    def best_split(
        self, member: cython.Py_ssize_t, tree: cython.int, leaf: cython.Py_ssize_t
    ) -> tuple[float, int, float]:
        """The greatest fall in the labels' entropy, in nats over all the leaf's rows; its feature and cut."""
        gains = cython.declare(cython.double[16])
        best, best_feature, best_cut = 0.0, 0, 0.0
        for feature in range(self.z.shape[0]):
            mean, spread = self.pooled(member, tree, leaf, feature)
            memset(gains, 0, cython.sizeof(gains))
            for label in range(self.truth.shape[0] if spread > 0 else 0):
                counts = cython.address(self.observed[member, label, leaf, 0])
                if self.lead[member, label] == tree and counts[0] >= 2 and counts[1] >= 2:
                    self.add_gains(member, label, leaf, feature, mean, spread, gains)
            for cut in range(CUTS):
                if gains[cut] > best:
                    best, best_feature, best_cut = gains[cut], feature, _cut(mean, spread, cut)
        return best, best_feature, min(max(best_cut, -Z_LIMIT), Z_LIMIT)

    @cython.cfunc
    @cython.inline
    def margin(
        self, member: cython.Py_ssize_t, label: cython.Py_ssize_t, leaf: cython.Py_ssize_t
    ) -> cython.float:
        weights, z = cython.address(self.weights[member, label, leaf, 0]), cython.address(self.z[0])
        total: cython.float = 0
        for feature in range(self.z.shape[0]):
            total += weights[feature] * z[feature]
        return total + self.bias[member, label, leaf]

    @cython.cfunc
    def descend(
        self,
        member: cython.Py_ssize_t,
        label: cython.Py_ssize_t,
        leaf: cython.Py_ssize_t,
        weight: cython.float,
        length: cython.float,
    ) -> cython.float:
        """One AdaGrad step. Returns the truth less the regression's probability before it."""
        odds = min(max(self.margin(member, label, leaf), -30), 30)
        miss: cython.float = self.truth[label] - 1 / (1 + expf(-odds))
        if miss * miss > 1e-6:
            gradient = cython.address(self.gradient[member, label, leaf])
            gradient[0] = GRADIENT_KEEP * gradient[0] + weight * miss * miss * length
            step: cython.float = RATE * weight * miss / sqrtf(gradient[0] + length)
            weights, z = cython.address(self.weights[member, label, leaf, 0]), cython.address(self.step[0])
            for feature in range(self.z.shape[0]):
                weights[feature] += step * z[feature]
            self.bias[member, label, leaf] += 2 * step
        return miss

    @cython.cfunc
    def compare(
        self,
        member: cython.Py_ssize_t,
        label: cython.Py_ssize_t,
        leaf: cython.Py_ssize_t,
        weight: cython.float,
        miss: cython.float,
    ) -> cython.float:
        """Score the frequency against the regression. Returns the squared error of the one in use."""
        truth = self.truth[label]
        counts = cython.address(self.frequency[member, label, leaf, 0])
        advantage = cython.address(self.advantage[member, label, leaf])
        majority_miss: cython.float = truth - (counts[1] + 0.5) / (counts[0] + counts[1] + 1)
        error = miss * miss if advantage[0] >= 0 else majority_miss * majority_miss
        advantage[0] = ADVANTAGE_KEEP * advantage[0] + majority_miss * majority_miss - miss * miss
        counts[1 - truth] = COUNT_KEEP * counts[1 - truth] if counts[1 - truth] > 1e-6 else 0
        counts[truth] = COUNT_KEEP * counts[truth] + weight
        return error

    @cython.cfunc
    def observe(
        self,
        member: cython.Py_ssize_t,
        label: cython.Py_ssize_t,
        leaf: cython.Py_ssize_t,
        weight: cython.float,
    ) -> cython.void:
        truth, features = self.truth[label], self.z.shape[0]
        if self.observed[member, label, leaf, truth] < 1e5:  # beyond that, float32 sums lose the spread
            self.observed[member, label, leaf, truth] += weight
            sums, z = (
                cython.address(self.moments[member, label, leaf, truth, 0, 0]),
                cython.address(self.z[0]),
            )
            for feature in range(features):
                sums[feature] += weight * z[feature]
                sums[features + feature] += weight * z[feature] * z[feature]

    @cython.cfunc
    def pooled(
        self, member: cython.Py_ssize_t, tree: cython.int, leaf: cython.Py_ssize_t, feature: cython.Py_ssize_t
    ) -> tuple[cython.double, cython.double]:
        """A feature's mean and deviation in a leaf."""
        count: cython.double = 1e-9
        total: cython.double = 0
        squares: cython.double = 0
        for label in range(self.truth.shape[0]):
            for kind in range(2 if self.lead[member, label] == tree else 0):
                count += self.observed[member, label, leaf, kind]
                total += self.moments[member, label, leaf, kind, 0, feature]
                squares += self.moments[member, label, leaf, kind, 1, feature]
        return total / count, sqrt(max(squares / count - (total / count) ** 2, 0))

    @cython.cfunc
    def add_gains(
        self,
        member: cython.Py_ssize_t,
        label: cython.Py_ssize_t,
        leaf: cython.Py_ssize_t,
        feature: cython.Py_ssize_t,
        mean: cython.double,
        spread: cython.double,
        gains: cython.p_double,
    ) -> cython.void:
        """Add one label's gain at each cut, taking each class to be bell-shaped."""
        counts = cython.address(self.observed[member, label, leaf, 0])
        means = cython.declare(cython.double[2])
        slopes = cython.declare(cython.double[2])
        below = cython.declare(cython.double[2])
        for kind in range(2):
            means[kind] = self.moments[member, label, leaf, kind, 0, feature] / counts[kind]
            variance = self.moments[member, label, leaf, kind, 1, feature] / counts[kind] - means[kind] ** 2
            # The logistic curve with this slope is within 0.01 of the normal distribution's.
            slopes[kind] = 1.702 / sqrt(max(variance, 0) + spread * spread / counts[kind])
        before = _entropy(counts[0], counts[1])
        for cut in range(CUTS):
            for kind in range(2):
                below[kind] = counts[kind] / (
                    1 + expf(slopes[kind] * (means[kind] - _cut(mean, spread, cut)))
                )
            gains[cut] += (
                before - _entropy(below[0], below[1]) - _entropy(counts[0] - below[0], counts[1] - below[1])
            )


@cython.cfunc
@cython.exceptval(check=False)
def _cut(mean: cython.double, spread: cython.double, index: cython.int) -> cython.double:
    return mean + spread * 0.6 * (index - CUTS // 2)


@cython.cfunc
@cython.exceptval(check=False)
def _entropy(no: cython.double, yes: cython.double) -> cython.double:
    """In nats, over all the rows."""
    if no < 1e-3 or yes < 1e-3:
        return 0
    return -no * log(no / (no + yes)) - yes * log(yes / (no + yes))
