"""The exemplar memory: a ring of the latest rows, then a store that keeps a fair share of every fault.

A row that leaves the ring joins the group of its rarest label, or one of the groups after the labels'. When
the store is full the largest group makes room, so a year of healthy rows displaces no rare fault.

Rows are kept as they came, and twice more for the stages that scan them. Their int16 *codes* are the
standardised features and then any projections of them; their *sketches* are the same, a byte each.
"""

from collections.abc import Mapping
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memcpy, memset

from ihomer_lite.state import (
    LARGEST_READING,
    Array,
    Arrays,
    Axis,
    Field,
    FieldTable,
    counter,
    padded,
    scratch,
)

#: A standardised value of 1, as a code and in a sketch.
CODE_UNIT = cython.declare(cython.float, 512)
SKETCH_UNIT = cython.declare(cython.float, 16)
CODE_LIMIT = 4096
LIMIT = cython.declare(cython.float, CODE_LIMIT)
#: The weight of all projections in a sketch, against 1 for all features.
EMPHASIS = 1.5
LONGEST_RING = 256
#: The groups after the labels': healthy; healthy, but suspected of a fault; and with no label known any more.
HEALTHY = cython.declare(cython.int, 0)
SUSPECT = cython.declare(cython.int, 1)
STALE = cython.declare(cython.int, 2)
SUSPECTS_PER_FAULT = cython.declare(cython.double, 0.7)
SUSPICION = cython.declare(cython.float, 0.05)
#: The healthy rows' share of a full store, against 1 for each other group.
HEALTHY_SHARE = cython.declare(cython.double, 4)
#: A fault counts as at least this hard, so that it is rehearsed however long the machine stays healthy.
FAULT_HARDNESS = cython.declare(cython.float, 0.05)
#: A row of a full group gets in with at least this chance, so that the group stays current.
LEAST_CHANCE = cython.declare(cython.double, 0.1)


def fields(features: Axis, labels: Axis, rows: int, projections: int = 0) -> FieldTable:
    width, most, groups = padded(features + projections), LARGEST_READING, labels + 3
    sketch = -(-width // 16) * 16
    return {
        "row.code": scratch("i2", width),
        "row.sketch": scratch("u1", sketch),
        "memory.raw": Field("f4", (rows, features), -most, most, np.nan, gaps=True, saved="coarse"),
        "memory.truth": Field("i1", (rows, labels), -1, 1, -1),
        "memory.former": Field(
            "i1", (rows, 2 * labels), -1, 1, -1
        ),  # before the last drift, and the one before
        "memory.born": counter(rows),  # the row's number, from 1
        "memory.hardness": Field("f4", (rows,), 0, 1, saved="half", compact_since=2),
        "memory.codes": Field("i2", (rows, width), -CODE_LIMIT, CODE_LIMIT, saved="full"),
        "memory.sketches": Field("u1", (rows + 3, sketch), 0, 255, saved="full"),
        "memory.group": Field("i2", (rows,), 0, groups - 1),
        "memory.held": Field("i4", (groups,), -(2**30), 2**30),
        "memory.offered": counter(groups),
        "memory.added": counter(),
        "memory.axes": Field("f4", (projections, features), -1e6, 1e6),
        "memory.z": scratch("f4", 64, features),
    }


def ring_length(rows: int) -> int:
    return min(LONGEST_RING, rows // 4)


@cython.final
@cython.cclass
class Memory:
    ring = cython.declare(cython.Py_ssize_t, visibility="readonly")
    arrays: dict
    random: Any
    scaler: Any
    emphasis: cython.float
    recalled: cython.Py_ssize_t
    row_raw: cython.float[::1]
    row_z: cython.float[::1]
    row_truth: cython.schar[::1]
    row_code: cython.short[::1]
    row_sketch: cython.uchar[::1]
    record: cython.float[:, ::1]
    raw: cython.float[:, ::1]
    truth: cython.schar[:, ::1]
    former: cython.schar[:, ::1]
    born: cython.longlong[::1]
    hardness: cython.float[::1]
    codes: cython.short[:, ::1]
    sketches: cython.uchar[:, ::1]
    group: cython.short[::1]
    held: cython.int[::1]
    offered: cython.longlong[::1]
    added: cython.longlong[::1]
    axes: cython.float[:, ::1]
    z: cython.float[:, ::1]

    def __init__(self, arrays: Arrays, random: Any, scaler: Any) -> None:
        self.arrays, self.random, self.scaler = arrays, random, scaler
        self.row_raw, self.row_z, self.row_truth = arrays["row.raw"], arrays["row.z"], arrays["row.truth"]
        self.row_code, self.row_sketch, self.record = (
            arrays["row.code"],
            arrays["row.sketch"],
            arrays["row.record"],
        )
        self.raw, self.truth, self.former = (
            arrays["memory.raw"],
            arrays["memory.truth"],
            arrays["memory.former"],
        )
        self.born, self.hardness = arrays["memory.born"], arrays["memory.hardness"]
        self.codes, self.sketches = arrays["memory.codes"], arrays["memory.sketches"]
        self.group, self.held, self.offered = (
            arrays["memory.group"],
            arrays["memory.held"],
            arrays["memory.offered"],
        )
        self.added, self.axes, self.z = arrays["memory.added"], arrays["memory.axes"], arrays["memory.z"]
        self.ring = ring_length(self.raw.shape[0])
        self.emphasis = EMPHASIS * (self.raw.shape[1] / max(self.axes.shape[0], 1)) ** 0.5

    @cython.ccall
    def size(self) -> cython.Py_ssize_t:
        """Rows 0 to ``size() - 1`` are in use; the first ``ring`` of them are the ring."""
        return min(self.added[0], self.raw.shape[0])

    @cython.ccall
    def encode(self) -> cython.void:
        """``row.z`` to ``row.code`` and ``row.sketch``."""
        self.write(
            cython.address(self.row_z[0]),
            cython.address(self.row_code[0]),
            cython.address(self.row_sketch[0]),
        )

    def recode(self) -> None:
        """Encode every row again, after the scaler or the axes have changed."""
        size, batch = self.size(), self.z.shape[0]
        for place in range(size):
            if place % batch == 0:
                self.scaler.standardise_rows(self.raw[place : min(place + batch, size)], self.z)
            z = cython.address(self.z[place % batch, 0])
            self.write(z, cython.address(self.codes[place, 0]), cython.address(self.sketches[place, 0]))

    @cython.ccall
    def recall(self, place: cython.Py_ssize_t) -> cython.void:
        """Make a stored row the current one: its ``row.z`` and ``row.truth``."""
        code, z = cython.address(self.codes[place, 0]), cython.address(self.row_z[0])
        step: cython.float = 1 / CODE_UNIT
        for feature in range(self.row_z.shape[0]):
            z[feature] = code[feature] * step
        memcpy(cython.address(self.row_truth[0]), cython.address(self.truth[place, 0]), self.truth.shape[1])
        self.recalled = place

    def recall_any(self, draws: cython.Py_ssize_t = 1) -> None:
        """Recall the hardest of some rows that are evenly spread from a random one."""
        size = max(self.size(), 1)
        place: cython.Py_ssize_t = self.random.below(size)
        hardest, stride = place, size // draws
        most = self.hardness[place]
        for _ in range(draws - 1):
            place += stride - (size if place + stride >= size else 0)
            hardest = place if self.hardness[place] > most else hardest
            most = max(most, self.hardness[place])
        self.recall(hardest)

    def rate(self, hardness: cython.float) -> None:
        """Note how hard the row just added or recalled proved, from 0 to 1."""
        for label in range(self.truth.shape[1]):
            hardness = max(hardness, FAULT_HARDNESS * (self.truth[self.recalled, label] == 1))
        self.hardness[self.recalled] = hardness

    def add(self) -> None:
        """Encode the current row and store it."""
        labels = self.truth.shape[1]
        place: cython.Py_ssize_t = self.added[0] % self.ring
        if self.added[0] >= self.ring:
            self.retire(place)
        self.added[0] += 1
        self.encode()
        self.copy_readings(
            place,
            cython.address(self.row_raw[0]),
            cython.address(self.row_code[0]),
            cython.address(self.row_sketch[0]),
        )
        memcpy(cython.address(self.truth[place, 0]), cython.address(self.row_truth[0]), labels)
        memset(cython.address(self.former[place, 0]), -1, 2 * labels)
        self.born[place], self.group[place], self.recalled = self.added[0], labels + HEALTHY, place
        for label in range(labels):
            if self.record[0, label] > SUSPICION:
                self.group[place] = labels + SUSPECT

    def regroup(self) -> None:
        """Group the store again, after its labels have been rewritten, and let new rows in freely."""
        self.held[:] = 0
        for place in range(self.ring, self.size()):
            self.group[place] = self.group_for(place)
            self.held[self.group[place]] += 1
        for group in range(self.held.shape[0]):
            self.offered[group] = self.held[group]

    def inherit(self, old: Arrays, kept: Mapping[str, tuple[Array, Array]]) -> None:
        """Add the rows of another model's memory, oldest first, under this one's names; then ``recode``."""
        (old_features, features), (old_labels, labels) = kept["features"], kept["labels"]
        raw, truth, born = self.arrays["row.raw"], self.arrays["row.truth"], old["memory.born"]
        raw[:], truth[:] = np.nan, -1
        for place in np.argsort(born, kind="stable")[np.count_nonzero(born == 0) :]:
            raw[features], truth[labels] = (
                old["memory.raw"][place, old_features],
                old["memory.truth"][place, old_labels],
            )
            self.add()
        self.recode()

    @cython.cfunc
    def group_for(self, place: cython.Py_ssize_t) -> cython.Py_ssize_t:
        labels = self.truth.shape[1]
        healthy = labels + (SUSPECT if self.group[place] == labels + SUSPECT else HEALTHY)
        group: cython.Py_ssize_t = labels + STALE
        for label in range(labels):
            if self.truth[place, label] == 0 and group >= labels:
                group = healthy
            elif self.truth[place, label] == 1 and (group >= labels or self.held[label] < self.held[group]):
                group = label
        return group

    @cython.cfunc
    def retire(self, place: cython.Py_ssize_t) -> cython.void:
        """Offer the store a row that is leaving the ring."""
        labels, group = self.truth.shape[1], self.group_for(place)
        if group == labels + SUSPECT and self.held[group] >= SUSPECTS_PER_FAULT * self.faulty_rows():
            group = labels + HEALTHY  # or, in time, they would crowd round a rare fault and hide it
        self.offered[group] += 1
        target = self.size() if self.size() < self.raw.shape[0] else self.evict(group)
        if target < 0:
            return
        self.held[group] += 1
        self.group[target], self.born[target], self.hardness[target] = (
            group,
            self.born[place],
            self.hardness[place],
        )
        self.copy_readings(
            target,
            cython.address(self.raw[place, 0]),
            cython.address(self.codes[place, 0]),
            cython.address(self.sketches[place, 0]),
        )
        memcpy(cython.address(self.truth[target, 0]), cython.address(self.truth[place, 0]), labels)
        memcpy(cython.address(self.former[target, 0]), cython.address(self.former[place, 0]), 2 * labels)

    @cython.cfunc
    def evict(self, group: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Free a place for a row of ``group``, or return -1 if the row is not to be kept."""
        largest: cython.Py_ssize_t = group
        for other in range(self.held.shape[0]):
            if self.fullness(other) > self.fullness(largest):
                largest = other
        if self.fullness(largest) <= self.fullness(group) + 1:
            largest = group
            chance: cython.double = self.held[group] / cython.cast(cython.double, self.offered[group])
            if self.random.uniform() >= max(chance, LEAST_CHANCE):
                return -1
        stored = self.raw.shape[0] - self.ring
        start: cython.Py_ssize_t = self.random.below(stored)
        for step in range(stored):
            place = self.ring + (start + step) % stored
            if self.group[place] == largest:
                self.held[largest] -= 1
                rarest = self.group_for(place)
                if 2 * self.held[rarest] >= self.held[largest] or rarest >= self.truth.shape[1]:
                    return place
                self.group[place] = rarest  # it also has a label that has since proved rare
                self.held[rarest] += 1
        return -1

    @cython.cfunc
    def faulty_rows(self) -> cython.int:
        total: cython.int = 0
        for label in range(self.truth.shape[1]):
            total += self.held[label]
        return total

    @cython.cfunc
    def fullness(self, group: cython.Py_ssize_t) -> cython.double:
        return self.held[group] / (HEALTHY_SHARE if group == self.truth.shape[1] + HEALTHY else 1)

    @cython.cfunc
    def copy_readings(
        self, place: cython.Py_ssize_t, raw: cython.p_float, code: cython.p_short, sketch: cython.p_uchar
    ) -> cython.void:
        memcpy(cython.address(self.raw[place, 0]), raw, 4 * self.raw.shape[1])
        memcpy(cython.address(self.codes[place, 0]), code, 2 * self.codes.shape[1])
        memcpy(cython.address(self.sketches[place, 0]), sketch, self.sketches.shape[1])

    @cython.cfunc
    def write(self, z: cython.p_float, code: cython.p_short, sketch: cython.p_uchar) -> cython.void:
        features, unit, limit, fine = self.raw.shape[1], CODE_UNIT, LIMIT, SKETCH_UNIT
        for feature in range(features):
            code[feature] = cython.cast(cython.short, z[feature] * unit)
        for feature in range(features):
            sketch[feature] = cython.cast(cython.int, min(max(z[feature] * fine + 128, 0), 255))
        for index in range(self.axes.shape[0]):
            axis = cython.address(self.axes[index, 0])
            along: cython.float = 0
            for feature in range(features):
                along += axis[feature] * z[feature]
            code[features + index] = cython.cast(cython.short, min(max(along * unit, -limit), limit))
            sketch[features + index] = cython.cast(
                cython.int, min(max(along * fine * self.emphasis + 128, 0), 255)
            )
