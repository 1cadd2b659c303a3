"""Multi-label Hoeffding adaptive trees (Esteban, Cano, Zafra and Ventura, 2024) in fixed pools of nodes.

A *member* (a view, or one of an ensemble) parts the labels into clusters and has a tree for each. A tree
takes the number of its cluster's first label. In a pool of ``size`` leaves, nodes below ``size`` are
leaves and the rest are branches. A node is free when no root leads to it, so there is no list to damage.
"""

from typing import Any

import cython

from ihomer_lite.stages import adwin_kernel, leaves_kernel
from ihomer_lite.state import Arrays, Axis, Field, Table, counter, scratch

#: Rows between a leaf's attempts to split. A leaf that has seen many waits a quarter as many again.
GRACE = cython.declare(cython.float, 100)
#: Hoeffding's bound in its relative-entropy form: a split must gain this many nats over the leaf's rows.
EVIDENCE = cython.declare(cython.double, 60)
#: Rows before an alternate is judged, and after which one that is no better is dropped.
TRIAL_ROWS = cython.declare(cython.float, 100)
LONGEST_TRIAL = cython.declare(cython.float, 1500)
#: Standard errors by which the errors of a node and its alternate must differ.
TRIAL_MARGIN = cython.declare(cython.float, 2.33)
ERROR_BLOCK = cython.declare(cython.int, 32)
ADWIN_DELTA = 0.002


def fields(features: Axis, labels: Axis, members: int, size: int, adaptive: bool = True) -> Table:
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
        "trees.replaced": counter(),
        "trees.used": scratch("u1", nodes),
        "trees.stack": scratch("i2", nodes + 2),
        **leaves_kernel.fields(features, labels, members, size),
        **adwin_kernel.fields("nodes", members * labels * nodes if adaptive else 0, 12),
    }


@cython.final
@cython.cclass
class Trees:
    leaves: Any
    windows: Any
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
    worth: cython.float[:, :, ::1]
    visits: cython.float[:, :, ::1]
    due: cython.float[:, :, ::1]
    replaced: cython.longlong[::1]
    used: cython.uchar[::1]
    stack: cython.short[::1]
    reached: cython.int[:, ::1]
    errors: cython.float[:, ::1]
    buckets: cython.float[:, :, ::1]

    def __init__(self, arrays: Arrays, max_depth: int) -> None:
        self.leaves = leaves_kernel.Leaves(arrays)
        self.windows = adwin_kernel.Windows(arrays, "nodes", ADWIN_DELTA, ERROR_BLOCK, 2)
        self.z, self.truth = arrays["row.z"], arrays["row.truth"]
        self.centre, self.scale = arrays["scaler.centre"], arrays["scaler.scale"]
        self.lead, self.roots, self.rival = arrays["trees.lead"], arrays["trees.roots"], arrays["trees.rival"]
        self.trial, self.feature, self.threshold = (
            arrays["trees.trial"],
            arrays["trees.feature"],
            arrays["trees.threshold"],
        )
        self.children, self.worth, self.visits = (
            arrays["trees.children"],
            arrays["trees.worth"],
            arrays["trees.visits"],
        )
        self.due, self.replaced, self.used = (
            arrays["trees.due"],
            arrays["trees.replaced"],
            arrays["trees.used"],
        )
        self.stack, self.buckets = arrays["trees.stack"], arrays["nodes.buckets"]
        self.reached, self.errors = arrays["leaves.reached"], arrays["leaves.errors"]
        self.size, self.max_depth = self.feature.shape[2], max_depth

    def reset(self, member: cython.Py_ssize_t, lead: Any) -> None:
        """Start a member afresh. ``lead`` gives, for each label, the first label of its cluster."""
        for label in range(self.lead.shape[1]):
            self.lead[member, label] = lead[label]
        for tree in range(self.lead.shape[1]):
            self.roots[member, tree, 0], self.rival[member, tree] = 0, -1
            self.start_leaf(member, tree, -1, 0)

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
            if self.lead[member, tree] != tree:
                continue
            known, error, alternate_error = self.tree_errors(member, tree)
            if known:
                leaf, alternate = self.reached[0, tree], self.reached[1, tree]
                depth, rival_depth = self.visit(
                    member, tree, weight, error, watch_drift and self.buckets.shape[0] > 0
                )
                if alternate >= 0 and rival_depth >= 0:
                    self.grow(
                        member, tree, alternate, rival_depth + self.visit_alternate(member, tree, weight)
                    )
                self.grow(member, tree, leaf, depth)
                if alternate >= 0 and rival_depth >= 0 and watch_drift:
                    self.judge(member, tree, error - alternate_error)

    def leaf_count(self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t) -> int:
        self.mark(member, tree, False)
        return sum([self.used[leaf] for leaf in range(self.size)])

    @cython.cfunc
    @cython.inline
    def child(self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, node: cython.int) -> cython.int:
        branch = node - self.size
        feature = self.feature[member, tree, branch]
        value = self.centre[feature] + self.scale[feature] * self.z[feature]
        return self.children[
            member, tree, branch, cython.cast(cython.int, value > self.threshold[member, tree, branch])
        ]

    @cython.cfunc
    def route(self, member: cython.Py_ssize_t) -> cython.void:
        """Fill ``leaves.reached``. Every walk here is bounded, for a checkpoint could hold a cycle."""
        for label in range(self.lead.shape[1]):
            tree = self.lead[member, label]
            for side in range(2):
                self.reached[side, label] = self.reached[side, tree] if tree < label else -1
            if tree < label:
                continue
            node: cython.int = self.roots[member, label, 0]
            passed: cython.bint = node == self.rival[member, label]
            for _ in range(self.size):
                if node < self.size:
                    break
                node = self.child(member, label, node)
                passed |= node == self.rival[member, label]
            self.reached[0, label] = min(node, self.size - 1)
            if passed:
                node = self.roots[member, label, 1]
                for _ in range(self.size):
                    if node < self.size:
                        break
                    node = self.child(member, label, node)
                self.reached[1, label] = min(node, self.size - 1)

    @cython.cfunc
    def tree_errors(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t
    ) -> tuple[cython.int, cython.float, cython.float]:
        """How many of a tree's labels are known, and its own and its alternate's mean error on them."""
        known: cython.int = 0
        own: cython.float = 0
        alternate: cython.float = 0
        for label in range(tree, self.lead.shape[1]):
            if self.lead[member, label] == tree and self.truth[label] >= 0:
                known += 1
                own += self.errors[0, label]
                alternate += self.errors[1, label]
        return known, own / max(known, 1), alternate / max(known, 1)

    @cython.cfunc
    def visit(
        self,
        member: cython.Py_ssize_t,
        tree: cython.Py_ssize_t,
        weight: cython.float,
        error: cython.float,
        watch: cython.bint,
    ) -> tuple[cython.int, cython.int]:
        """Count the row and its error on its path. Returns the depth of its leaf, and the rival's or -1."""
        node: cython.int = self.roots[member, tree, 0]
        depth: cython.int = 0
        rival_depth: cython.int = -1
        for depth in range(self.size):
            self.visits[member, tree, node] += weight
            if node == self.rival[member, tree]:
                rival_depth = depth
            if watch:
                window = self.window(member, tree, node)
                block = cython.address(self.buckets[window, self.buckets.shape[1] - 1, 0])
                block[0] += 1
                block[1] += error
                block[2] += error * error
                if block[0] >= ERROR_BLOCK and self.windows.close(window) > 0 and rival_depth < 0:
                    self.start_alternate(member, tree, node)
                    return self.max_depth, -1  # the tree has changed under this row, so nothing may grow
            if node < self.size:
                break
            node = self.child(member, tree, node)
        return depth, rival_depth

    @cython.cfunc
    def visit_alternate(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, weight: cython.float
    ) -> cython.int:
        node: cython.int = self.roots[member, tree, 1]
        depth: cython.int = 0
        for depth in range(self.size):  # noqa: B007
            self.visits[member, tree, node] += weight
            if node < self.size:
                break
            node = self.child(member, tree, node)
        return depth

    @cython.cfunc
    def window(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, node: cython.int
    ) -> cython.Py_ssize_t:
        return (member * self.lead.shape[1] + tree) * 2 * self.size + node

    @cython.cfunc
    def grow(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, leaf: cython.int, depth: cython.int
    ) -> cython.void:
        """Split a leaf if its turn has come and the evidence is enough."""
        visits = self.visits[member, tree, leaf]
        if depth >= self.max_depth or visits < self.due[member, tree, leaf]:
            return
        if visits >= 65536:  # start again, so that old rows cannot outweigh a change for ever
            self.start_leaf(member, tree, leaf, leaf)
            return
        self.due[member, tree, leaf] = visits + max(GRACE, visits / 4)
        gain: cython.double
        feature: cython.int
        cut: cython.double
        gain, feature, cut = self.leaves.best_split(member, tree, leaf)
        if not gain > EVIDENCE or not self.make_room(member, tree, leaf, gain / max(visits, 1)):
            return
        sibling, branch = self.free_node(0), self.free_node(self.size)
        if branch < 0:
            return
        self.repoint(member, tree, leaf, branch)
        self.clear_node(member, tree, branch)
        branch -= self.size
        self.feature[member, tree, branch] = feature
        self.threshold[member, tree, branch] = self.centre[feature] + self.scale[feature] * min(
            max(cut, -8), 8
        )
        self.worth[member, tree, branch] = min(gain / max(visits, 1), 1e6)
        self.children[member, tree, branch, 0], self.children[member, tree, branch, 1] = leaf, sibling
        self.start_leaf(member, tree, leaf, sibling)
        self.start_leaf(member, tree, leaf, leaf)

    @cython.cfunc
    def make_room(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, spared: cython.int, worth: cython.double
    ) -> cython.bint:
        """See that a leaf is free, by folding the weakest pair of leaves if it has under half ``worth``."""
        self.mark(member, tree, True)
        if self.free_node(0) >= 0:
            return True
        weakest: cython.int = -1
        least = worth / 2
        for branch in range(self.size):
            left, right = self.children[member, tree, branch, 0], self.children[member, tree, branch, 1]
            if not self.used[self.size + branch] or max(left, right) >= self.size or spared in (left, right):
                continue
            if self.rival[member, tree] in (left, right) or self.reached[0, tree] in (left, right):
                continue
            if self.worth[member, tree, branch] < least:
                weakest, least = branch, self.worth[member, tree, branch]
        if weakest < 0:
            return False
        left, right = self.children[member, tree, weakest, 0], self.children[member, tree, weakest, 1]
        busier = left if self.visits[member, tree, left] >= self.visits[member, tree, right] else right
        self.repoint(member, tree, self.size + weakest, busier)
        self.start_leaf(member, tree, busier, busier)
        self.mark(member, tree, True)
        return self.free_node(0) >= 0

    @cython.cfunc
    def start_alternate(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, node: cython.int
    ) -> cython.void:
        """Set a new leaf beside a node whose error has risen. A tree has one alternate at a time."""
        if (
            self.rival[member, tree] >= 0
            and self.trial[member, tree, 0] < TRIAL_ROWS
            and node != self.roots[member, tree, 0]
        ):
            return
        self.rival[member, tree] = node
        self.roots[member, tree, 1] = node  # holds no node of its own, while room is found
        if not self.make_room(member, tree, -1, 1e9):
            self.rival[member, tree] = -1
            return
        self.roots[member, tree, 1] = self.free_node(0)
        self.start_leaf(member, tree, -1, self.roots[member, tree, 1])
        for column in range(3):
            self.trial[member, tree, column] = 0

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
            self.repoint(member, tree, self.rival[member, tree], self.roots[member, tree, 1])
            self.replaced[0] += 1
        if clear or trial[0] >= LONGEST_TRIAL:
            self.rival[member, tree] = -1

    @cython.cfunc
    def start_leaf(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, source: cython.int, leaf: cython.int
    ) -> cython.void:
        self.leaves.copy(member, tree, source, leaf)
        self.due[member, tree, leaf] = GRACE
        self.clear_node(member, tree, leaf)

    @cython.cfunc
    def clear_node(self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, node: cython.int) -> cython.void:
        self.visits[member, tree, node] = 0
        if self.buckets.shape[0]:
            self.windows.clear(self.window(member, tree, node))

    @cython.cfunc
    def mark(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, alternate_too: cython.bint
    ) -> cython.void:
        """Fill ``used`` with the nodes that the roots lead to."""
        self.used[:] = 0
        self.stack[0], self.stack[1] = self.roots[member, tree, 0], self.roots[member, tree, 1]
        waiting: cython.int = 2 if alternate_too and self.rival[member, tree] >= 0 else 1
        while waiting:
            waiting -= 1
            node = self.stack[waiting]
            if not self.used[node] and node >= self.size:
                for side in range(2):
                    self.stack[waiting] = self.children[member, tree, node - self.size, side]
                    waiting += 1
            self.used[node] = 1

    @cython.cfunc
    def free_node(self, first: cython.int) -> cython.int:
        for node in range(first, first + self.size):
            if not self.used[node]:
                return node
        return -1

    @cython.cfunc
    def repoint(
        self, member: cython.Py_ssize_t, tree: cython.Py_ssize_t, old: cython.int, new: cython.int
    ) -> cython.void:
        """Make whatever led to one node lead to another."""
        if self.rival[member, tree] == old:
            self.rival[member, tree] = new
        for side in range(2):
            if self.roots[member, tree, side] == old:
                self.roots[member, tree, side] = new
            for branch in range(self.size):
                if self.children[member, tree, branch, side] == old:
                    self.children[member, tree, branch, side] = new
