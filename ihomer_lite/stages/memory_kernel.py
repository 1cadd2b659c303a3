"""The exemplar memory: a ring of the latest rows, then a store that keeps a fair share of every fault.

A row that leaves the ring joins the group of its rarest label, or that of the healthy rows. When the store
is full the largest group makes room, so a year of healthy rows displaces no rare fault.

Rows are kept as they came, and again as int16 codes for the stages that scan them: the standardised
features, then any projections of them.
"""

from collections.abc import Mapping
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memcpy

from ihomer_lite.state import LARGEST_READING, Array, Arrays, Axis, Field, Table, counter, padded, scratch

#: A standardised value of 1, as a code.
CODE_UNIT = 512
CODE_LIMIT = 4096
UNIT = cython.declare(cython.float, CODE_UNIT)
LIMIT = cython.declare(cython.float, CODE_LIMIT)
LONGEST_RING = 256
#: The healthy rows' share of a full store, against 1 for a fault.
HEALTHY_SHARE = cython.declare(cython.double, 4)
#: A row of a full group gets in with at least this chance, so that the group stays current.
LEAST_CHANCE = cython.declare(cython.double, 0.1)
#: A healthy row that was given this probability of a fault marks a border, and has a group of its own.
SUSPECT = cython.declare(cython.float, 0.05)
_BATCH = 64


def fields(features: Axis, labels: Axis, rows: int, projections: int = 0) -> Table:
    width, most, groups = padded(features + projections), LARGEST_READING, labels + 2
    return {
        "row.code": scratch("i2", width),
        "memory.raw": Field("f4", (rows, features), -most, most, np.nan, gaps=True, saved="coarse"),
        "memory.truth": Field("i1", (rows, labels), -1, 1, -1),
        "memory.former": Field("i1", (rows, labels), -1, 1, -1),  # what a drift has overruled
        "memory.codes": Field("i2", (rows, width), -CODE_LIMIT, CODE_LIMIT, saved="full"),
        "memory.group": Field("i2", (rows,), 0, groups - 1),
        "memory.held": Field("i4", (groups,), -(2**30), 2**30),
        "memory.offered": counter(groups),
        "memory.added": counter(),
        "memory.axes": Field("f4", (projections, features), -1e6, 1e6),
        "memory.z": scratch("f4", _BATCH, features),
    }


def ring_length(rows: int) -> int:
    return min(LONGEST_RING, rows // 4)


@cython.final
@cython.cclass
class Memory:
    ring = cython.declare(cython.Py_ssize_t, visibility="readonly")
    arrays = cython.declare(dict, visibility="readonly")
    random: Any
    scaler: Any
    row_raw: cython.float[::1]
    row_z: cython.float[::1]
    row_truth: cython.schar[::1]
    row_code: cython.short[::1]
    record: cython.float[:, ::1]
    raw: cython.float[:, ::1]
    truth: cython.schar[:, ::1]
    former: cython.schar[:, ::1]
    codes: cython.short[:, ::1]
    group: cython.short[::1]
    held: cython.int[::1]
    offered: cython.longlong[::1]
    added: cython.longlong[::1]
    axes: cython.float[:, ::1]
    z: cython.float[:, ::1]

    def __init__(self, arrays: Arrays, random: Any, scaler: Any) -> None:
        self.arrays, self.random, self.scaler = arrays, random, scaler
        self.row_raw, self.row_z, self.row_truth = arrays["row.raw"], arrays["row.z"], arrays["row.truth"]
        self.row_code, self.record = arrays["row.code"], arrays["row.record"]
        self.raw, self.truth, self.former = (
            arrays["memory.raw"],
            arrays["memory.truth"],
            arrays["memory.former"],
        )
        self.codes, self.group, self.held = (
            arrays["memory.codes"],
            arrays["memory.group"],
            arrays["memory.held"],
        )
        self.offered, self.added = arrays["memory.offered"], arrays["memory.added"]
        self.axes, self.z = arrays["memory.axes"], arrays["memory.z"]
        self.ring = ring_length(self.raw.shape[0])

    @cython.ccall
    def size(self) -> cython.Py_ssize_t:
        """Rows 0 to ``size() - 1`` are in use; the first ``ring`` of them are the ring."""
        return min(self.added[0], self.raw.shape[0])

    def latest(self, count: int) -> Array:
        """The places of the newest rows, oldest first; at most the ring's."""
        added = self.added[0]
        return (added - np.arange(min(count, added, self.ring), 0, -1)) % self.ring

    def encode(self) -> None:
        """``row.z`` to ``row.code``."""
        self.write_code(cython.address(self.row_z[0]), cython.address(self.row_code[0]))

    def recode(self) -> None:
        """Encode every row again, after the scaler or the axes have changed."""
        size = self.size()
        for start in range(0, size, _BATCH):
            first: cython.Py_ssize_t = start
            count = min(self.z.shape[0], size - first)
            self.scaler.standardise_rows(
                self.arrays["memory.raw"][first : first + count], self.arrays["memory.z"]
            )
            for row in range(count):
                self.write_code(cython.address(self.z[row, 0]), cython.address(self.codes[first + row, 0]))

    @cython.ccall
    def recall(self, place: cython.Py_ssize_t) -> cython.void:
        """Make a stored row the current one: its ``row.z`` and ``row.truth``."""
        code, z = cython.address(self.codes[place, 0]), cython.address(self.row_z[0])
        step: cython.float = 1 / UNIT
        for feature in range(self.row_z.shape[0]):
            z[feature] = code[feature] * step
        memcpy(cython.address(self.row_truth[0]), cython.address(self.truth[place, 0]), self.truth.shape[1])

    def recall_any(self) -> None:
        self.recall(self.random.below(self.size()))

    def add(self) -> None:
        """Store the current row, and encode it."""
        place = self.added[0] % self.ring
        if self.added[0] >= self.ring:
            self.retire(place)
        self.added[0] += 1
        self.encode()
        memcpy(cython.address(self.raw[place, 0]), cython.address(self.row_raw[0]), 4 * self.raw.shape[1])
        memcpy(
            cython.address(self.codes[place, 0]), cython.address(self.row_code[0]), 2 * self.codes.shape[1]
        )
        labels = self.truth.shape[1]
        self.group[place] = labels
        for label in range(labels):
            self.truth[place, label], self.former[place, label] = self.row_truth[label], -1
            if self.record[0, label] > SUSPECT:
                self.group[place] = labels + 1

    def inherit(self, old: Any, kept: Mapping[str, tuple[Array, Array]]) -> None:
        """Add another memory's rows, under this one's names. The caller recodes."""
        (old_features, features), (old_labels, labels) = kept["features"], kept["labels"]
        raw, truth = self.arrays["row.raw"], self.arrays["row.truth"]
        raw[:], truth[:] = np.nan, -1
        for place in [*range(old.ring, old.size()), *old.latest(old.ring)]:
            raw[features] = old.arrays["memory.raw"][place, old_features]
            truth[labels] = old.arrays["memory.truth"][place, old_labels]
            self.add()

    @cython.cfunc
    def retire(self, place: cython.Py_ssize_t) -> cython.void:
        """Offer the store a row that is leaving the ring."""
        labels = self.truth.shape[1]
        group: cython.Py_ssize_t = max(self.group[place], labels)
        for label in range(labels):
            if self.truth[place, label] == 1 and (group >= labels or self.held[label] < self.held[group]):
                group = label
        self.offered[group] += 1
        target = self.size()
        if target == self.raw.shape[0]:
            target = self.evict(group)
            if target < 0:
                return
        self.group[target] = group
        self.held[group] += 1
        memcpy(cython.address(self.raw[target, 0]), cython.address(self.raw[place, 0]), 4 * self.raw.shape[1])
        memcpy(
            cython.address(self.codes[target, 0]),
            cython.address(self.codes[place, 0]),
            2 * self.codes.shape[1],
        )
        memcpy(cython.address(self.truth[target, 0]), cython.address(self.truth[place, 0]), labels)
        memcpy(cython.address(self.former[target, 0]), cython.address(self.former[place, 0]), labels)

    @cython.cfunc
    def evict(self, group: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Free a place for a row of ``group``, or return -1 if the row is not to be kept."""
        largest = group
        for other in range(self.held.shape[0]):
            if self.fullness(other) > self.fullness(largest):
                largest = other
        if self.fullness(largest) <= self.fullness(group) + 1:
            largest = group
            chance = max(self.held[group] / cython.cast(cython.double, self.offered[group]), LEAST_CHANCE)
            if self.random.uniform() >= chance:
                return -1
        stored = self.raw.shape[0] - self.ring
        start: cython.Py_ssize_t = self.random.below(stored)
        for step in range(stored):
            place = self.ring + (start + step) % stored
            if self.group[place] == largest:
                self.held[largest] -= 1
                return place
        return -1

    @cython.cfunc
    def fullness(self, group: cython.Py_ssize_t) -> cython.double:
        return self.held[group] / (HEALTHY_SHARE if group == self.truth.shape[1] else 1)

    @cython.cfunc
    def write_code(self, z: cython.p_float, code: cython.p_short) -> cython.void:
        features = self.raw.shape[1]
        unit, limit = UNIT, LIMIT
        for feature in range(features):
            code[feature] = cython.cast(cython.short, z[feature] * unit)
        for index in range(self.axes.shape[0]):
            axis = cython.address(self.axes[index, 0])
            along: cython.float = 0
            for feature in range(features):
                along += axis[feature] * z[feature]
            code[features + index] = cython.cast(cython.short, min(max(along * unit, -limit), limit))
