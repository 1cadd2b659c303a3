"""Changes to the shape of the Hoeffding trees, each of which has a fixed pool of nodes.

In a pool of ``size`` leaves, nodes below ``size`` are leaves and the rest are branches. A node is free when
no root leads to it, so there is no free list for a checkpoint to damage. Shapes change once in hundreds of
rows, so this is not compiled.
"""

import math
from typing import Any

from ihomer_lite.state import Arrays

#: A member's number and the tree's.
Tree = tuple[int, int]
NO_RIVAL = -1


class Pool:
    def __init__(self, arrays: Arrays, leaves: Any, windows: Any) -> None:
        self._leaves, self._windows = leaves, windows
        self._roots, self._rival, self._trial, self._visits, self._due = (
            arrays[f"trees.{name}"] for name in ("roots", "rival", "trial", "visits", "due")
        )
        self._feature, self._threshold, self._children, self._worth = (
            arrays[f"trees.{name}"] for name in ("feature", "threshold", "children", "worth")
        )
        self._adaptive = len(arrays["nodes.buckets"]) > 0
        _, self._labels, self._size = self._due.shape

    def clear(self, tree: Tree) -> None:
        self._roots[tree], self._rival[tree] = 0, NO_RIVAL
        self.start_leaf(tree, 0)

    def leaf_count(self, tree: Tree) -> int:
        return sum(node < self._size for node in self._reachable(tree, self._roots[tree][:1].tolist()))

    def start_leaf(self, tree: Tree, leaf: int, like: int = -1) -> None:
        """A leaf with no evidence, and with the regression of the leaf ``like``, if any."""
        self._leaves.copy(*tree, like, leaf)
        self._due[tree][leaf] = 0
        self._clear_node(tree, leaf)

    def split(self, tree: Tree, leaf: int, feature: int, threshold: float, worth: float) -> None:
        """Put a branch in a leaf's place, if there is room or less useful nodes can make it."""
        free = self._free(tree, worth / 2, leaf)
        if not free or not free[0] < self._size <= free[-1]:
            return
        sibling, node = free[0], free[-1]
        self._repoint(tree, leaf, node)
        self._clear_node(tree, node)
        branch = (*tree, node - self._size)
        self._feature[branch], self._threshold[branch], self._worth[branch] = feature, threshold, worth
        self._children[branch] = leaf, sibling
        self.start_leaf(tree, sibling, like=leaf)
        self.start_leaf(tree, leaf, like=leaf)

    def start_alternate(self, tree: Tree, node: int) -> None:
        """Set a new leaf beside a node, in place of any alternate that the tree had."""
        self._rival[tree] = self._roots[tree][1] = node
        free = self._free(tree, math.inf, node)
        if free and free[0] < self._size:
            self._roots[tree][1], self._trial[tree] = free[0], 0
            self.start_leaf(tree, free[0])
        else:
            self._rival[tree] = NO_RIVAL

    def promote_alternate(self, tree: Tree) -> None:
        self._repoint(tree, self._rival[tree], self._roots[tree][1])
        self._rival[tree] = NO_RIVAL

    def _free(self, tree: Tree, worth: float, spared: int) -> list[int]:
        """The free nodes. If no leaf is free, the weakest pair of leaves under ``worth`` is folded first."""
        roots = self._roots[tree][: 1 if self._rival[tree] == NO_RIVAL else 2].tolist()
        used = self._reachable(tree, roots)
        if used >= set(range(self._size)):
            used -= self._fold(tree, used, worth, spared)
        return [node for node in range(2 * self._size) if node not in used]

    def _fold(self, tree: Tree, used: set[int], worth: float, spared: int) -> set[int]:
        """Returns the nodes that it has freed."""
        twigs = [
            (self._worth[tree][branch], self._size + branch, pair)
            for branch, pair in enumerate(self._children[tree].tolist())
            if self._size + branch in used and max(pair) < self._size and spared not in pair
        ]
        if not twigs or min(twigs)[0] >= worth:
            return set()
        _, node, pair = min(twigs)
        idle, busy = sorted(pair, key=lambda leaf: self._visits[tree][leaf])
        for gone in (node, idle):
            self._repoint(tree, gone, busy)
        self.start_leaf(tree, busy, like=busy)
        return {node, idle}

    def _reachable(self, tree: Tree, waiting: list[int]) -> set[int]:
        children, found = self._children[tree].tolist(), set()
        while waiting:
            node = waiting.pop()
            if node not in found and node >= self._size:
                waiting += children[node - self._size]
            found.add(node)
        return found

    def _repoint(self, tree: Tree, old: int, new: int) -> None:
        """Make whatever led to one node lead to another."""
        for links in (self._roots[tree], self._children[tree]):
            links[links == old] = new
        if self._rival[tree] == old:
            self._rival[tree] = new

    def _clear_node(self, tree: Tree, node: int) -> None:
        self._visits[tree][node] = 0
        if self._adaptive:
            self._windows.clear((tree[0] * self._labels + tree[1]) * 2 * self._size + node)
