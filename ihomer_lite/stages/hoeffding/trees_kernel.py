"""Multi-label Hoeffding adaptive trees (Esteban, Cano, Zafra and Ventura, 2024).

A *member* (a view, or one of an ensemble) parts the labels into clusters and has a tree for each. A tree
takes the number of its cluster's first label. This stage routes rows, and decides when a leaf splits and when
an alternate starts or takes over; ``pool`` makes those changes. Every walk is bounded, because a checkpoint
could hold a cycle.
"""

from typing import Any

import cython

from ihomer_lite.stages.hoeffding import adwin_kernel, leaves_kernel
from ihomer_lite.stages.hoeffding.pool import Pool
from ihomer_lite.state import Arrays, Axis, Field, FieldTable, counter

#: Rows between a leaf's attempts to split. A leaf that has seen many waits a quarter as many again.
GRACE = cython.declare(cython.float, 100)
#: Hoeffding's bound in its relative-entropy form: a split must gain this many nats over the leaf's rows.
EVIDENCE = cython.declare(cython.double, 60)
#: After this many rows a leaf gathers its evidence afresh, so that old rows cannot outweigh a change.
LONGEST_WAIT = cython.declare(cython.float, 65536)
#: Rows before an alternate is judged, and after which one that is no better is dropped.
TRIAL_ROWS = cython.declare(cython.float, 100)
LONGEST_TRIAL = cython.declare(cython.float, 1500)
#: Standard errors by which the errors of a node and its alternate must differ.
TRIAL_MARGIN = cython.declare(cython.float, 2.33)
ERROR_BLOCK = cython.declare(cython.int, 32)
ADWIN_DELTA = 0.002


def fields(features: Axis, labels: Axis, members: int, size: int, adaptive: bool = True) -> FieldTable:
    """``size`` is the number of leaves in each tree's pool. Trees that are not ``adaptive`` have no ADWIN."""
    trees, nodes = (members, labels), 2 * size
    return {
        "trees.lead": Field("i4", trees, 0, labels - 1),  # each label's tree
        "trees.roots": Field("i2", (*trees, 2), 0, nodes - 1),  # of the tree, and of its alternate
        "trees.rival": Field("i2", trees, -1, nodes - 1, -1),  # the node that the alternate would replace
        "trees.trial": Field("f4", (*trees, 3)),  # count, sum and sum of squares of the alternate's gains
        "trees.feature": Field("i2", (*trees, size), 0, features - 1),
        "trees.threshold": Field("f4", (*trees, size)),  # in the feature's own units
        "trees.children": Field("i2", (*trees, size, 2), 0, nodes - 1),
        "trees.worth": Field("f4", (*trees, size), 0),  # a branch's gain for each row that it sees
        "trees.visits": Field("f4", (*trees, nodes), 0),
        "trees.due": Field("f4", (*trees, size), 0),  # visits at which a leaf next tries to split
        "trees.replaced": counter(),  # nodes that an alternate has replaced
        **leaves_kernel.fields(features, labels, members, size),
        **adwin_kernel.fields("nodes", members * labels * nodes if adaptive else 0, 12),
    }


@cython.final
@cython.cclass
class Trees:
    leaves: Any
    windows: Any
    pool = cython.declare(object, visibility="readonly")
    size: cython.int
    max_depth: cython.int
    z: cython.float[::1]
    truth: cython.schar[::1]
    centre: cython.float[::1]
    scale: cython.float[::1]
    lead: cython.int[:, ::1]
    roots: cython.short[:, :, ::1]
    rival: cython.short[:, ::1]
    trial: cython.float[:, :, ::1]
    feature: cython.short[:, :, ::1]
    threshold: cython.float[:, :, ::1]
    children: cython.short[:, :, :, ::1]
    visits: cython.float[:, :, ::1]
    due: cython.float[:, :, ::1]
    replaced: cython.longlong[::1]
    reached: cython.int[:, ::1]
    errors: cython.float[:, ::1]
    buckets: cython.float[:, :, ::1]

    def __init__(self, arrays: Arrays, max_depth: int) -> None:
        self.leaves = leaves_kernel.Leaves(arrays)
        self.windows = adwin_kernel.Windows(arrays, "nodes", ADWIN_DELTA, ERROR_BLOCK, 2)
        self.pool = Pool(arrays, self.leaves, self.windows)
        self.z, self.truth = arrays["row.z"], arrays["row.truth"]
        self.centre, self.scale = arrays["scaler.centre"], arrays["scaler.scale"]
        self.lead, self.roots, self.rival = arrays["trees.lead"], arrays["trees.roots"], arrays["trees.rival"]
        self.feature, self.threshold = arrays["trees.feature"], arrays["trees.threshold"]
        self.children, self.trial = arrays["trees.children"], arrays["trees.trial"]
        self.visits, self.due = arrays["trees.visits"], arrays["trees.due"]
        self.replaced, self.buckets = arrays["trees.replaced"], arrays["nodes.buckets"]
        self.reached, self.errors = arrays["leaves.reached"], arrays["leaves.errors"]
        self.size, self.max_depth = self.feature.shape[2], max_depth

    def reset(self, member: cython.Py_ssize_t, lead: Any) -> None:
        """Start a member afresh. ``lead`` gives, for each label, the first label of its cluster."""
        for label in range(self.lead.shape[1]):
            self.lead[member, label] = lead[label]
        for tree in range(self.lead.shape[1]):
            self.pool.clear((member, tree))

    def leaf_count(self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t) -> int:
        return self.pool.leaf_count((member, tree))

    def predict(self, member: cython.Py_ssize_t) -> None:
        """Write the member's log-odds for ``row.z`` to ``leaves.votes``."""
        self.route(member)
        self.leaves.predict(member)

    def rehearse(self, member: cython.Py_ssize_t) -> None:
        """Teach the leaves a row that they may have seen before. It is no evidence for a split or a drift."""
        self.route(member)
        self.leaves.learn(member, 1.0, False)

    def learn(
        self, member: cython.Py_ssize_t, weight: cython.float = 1, watch_drift: cython.bint = True
    ) -> None:
        self.route(member)
        self.leaves.learn(member, weight, True)
        for tree in range(self.lead.shape[1]):
            if self.lead[member, tree] == tree:
                self.learn_tree(member, tree, weight, watch_drift and self.buckets.shape[0] > 0)

    @cython.cfunc
    @cython.inline
    def child(self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, node: cython.int) -> cython.int:
        branch = node - self.size
        feature = self.feature[member, tree, branch]
        above: cython.int = self.unscaled(feature, self.z[feature]) > self.threshold[member, tree, branch]
        return self.children[member, tree, branch, above]

    @cython.cfunc
    @cython.inline
    def unscaled(self, feature: cython.Py_ssize_t, z: cython.float) -> cython.float:
        return self.centre[feature] + self.scale[feature] * z

    @cython.cfunc
    def route(self, member: cython.Py_ssize_t) -> cython.void:
        """Fill ``leaves.reached``: each label's leaf in its tree, and in any alternate on the way."""
        for label in range(self.lead.shape[1]):
            tree = self.lead[member, label]
            for side in range(2):
                self.reached[side, label] = self.reached[side, tree] if tree < label else -1
            passed: cython.bint = False
            for side in range(2 if tree >= label else 0):
                node: cython.int = self.roots[member, label, side]
                for _ in range(self.size):
                    passed |= node == self.rival[member, label]
                    if node < self.size:
                        break
                    node = self.child(member, label, node)
                self.reached[side, label] = min(node, self.size - 1)
                if not passed:
                    break

    @cython.cfunc
    def learn_tree(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, weight: cython.float, watch: cython.bint
    ) -> cython.void:
        """Count the row along its path. A tree changes shape at most once for each row."""
        known: cython.int = 0
        error: cython.float = 0
        gain: cython.float = 0  # of the alternate
        for label in range(tree, self.lead.shape[1]):
            if self.lead[member, label] == tree and self.truth[label] >= 0:
                known += 1
                error += self.errors[0, label]
                gain += self.errors[0, label] - self.errors[1, label]
        if not known:
            return
        node: cython.int = self.roots[member, tree, 0]
        rival_depth: cython.int = -1
        depth: cython.int = 0
        while True:
            self.visits[member, tree, node] += weight
            if node == self.rival[member, tree]:
                rival_depth = depth
            if watch and self.has_worsened(member, tree, node, error / known) and rival_depth < 0:
                young: cython.bint = (
                    self.rival[member, tree] >= 0 and self.trial[member, tree, 0] < TRIAL_ROWS
                )
                if depth == 0 or not young:
                    self.pool.start_alternate((member, tree), node)
                    return
            if node < self.size or depth == self.size:
                break
            node, depth = self.child(member, tree, node), depth + 1
        if self.grow(member, tree, self.reached[0, tree], depth) or rival_depth < 0:
            return
        if not self.grow_alternate(member, tree, weight, rival_depth) and watch:
            self.judge(member, tree, gain / known)

    @cython.cfunc
    def has_worsened(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, node: cython.int, error: cython.float
    ) -> cython.bint:
        """Add an error to a node's ADWIN window. Filling its open block here saves a call."""
        window = (member * self.lead.shape[1] + tree) * 2 * self.size + node
        block = cython.address(self.buckets[window, self.buckets.shape[1] - 1, 0])
        block[0] += 1
        block[1] += error
        block[2] += error * error
        return block[0] >= ERROR_BLOCK and self.windows.close(window) > 0

    @cython.cfunc
    def grow_alternate(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, weight: cython.float, depth: cython.int
    ) -> cython.bint:
        node: cython.int = self.roots[member, tree, 1]
        while node >= self.size and depth <= self.size:
            node, depth = self.child(member, tree, node), depth + 1
        if node >= self.size:
            return False
        self.visits[member, tree, node] += weight
        return self.grow(member, tree, node, depth)

    @cython.cfunc
    def grow(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, leaf: cython.int, depth: cython.int
    ) -> cython.bint:
        """Split a leaf if its turn has come and the evidence is enough. True if the tree may have changed."""
        visits: cython.float = self.visits[member, tree, leaf]
        if depth >= self.max_depth or visits < max(self.due[member, tree, leaf], GRACE):
            return False
        if visits >= LONGEST_WAIT:
            self.pool.start_leaf((member, tree), leaf, leaf)
            return True
        self.due[member, tree, leaf] = visits + max(GRACE, visits / 4)
        gain, feature, cut = self.leaves.best_split(member, tree, leaf)
        if not gain > EVIDENCE:
            return False
        self.pool.split((member, tree), leaf, feature, self.unscaled(feature, cut), min(gain / visits, 1e6))
        return True

    @cython.cfunc
    def judge(self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, gain: cython.float) -> cython.void:
        """Compare the alternate with its rival on one more row; then promote it, drop it, or wait."""
        trial = cython.address(self.trial[member, tree, 0])
        trial[0] += 1
        trial[1] += gain
        trial[2] += gain * gain
        if trial[0] < TRIAL_ROWS:
            return
        clear: cython.bint = trial[1] * trial[1] > TRIAL_MARGIN * TRIAL_MARGIN * trial[2]
        if clear and trial[1] > 0:
            self.pool.promote_alternate((member, tree))
            self.replaced[0] += 1
        elif clear or trial[0] >= LONGEST_TRIAL:
            self.rival[member, tree] = -1
