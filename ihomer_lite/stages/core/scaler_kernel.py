"""Online standardisation that no spike can poison.

The centre and scale are robust statistics of a small sample of rows, worked out again now and then.
Standardised values are linear out to ``LINEAR`` and logarithmic beyond, so far-out rows keep their order.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import copysignf, fabsf, isnan, logf

from ihomer_lite.state import LARGEST_READING, Arrays, Axis, Field, FieldTable, counter, scratch

SAMPLE_ROWS = 128
#: The sample stands for about this many of the latest rows.
SAMPLE_SPAN = cython.declare(cython.longlong, 16384)
LONGEST_PAUSE = cython.declare(cython.longlong, 2048)
#: Deviations count toward the scale up to this many times their upper quartile.
WINSOR = 4.0
TOLERANCE = 0.3
LINEAR = cython.declare(cython.float, 4)
#: No standardised value is larger.
Z_LIMIT = 8.0
LIMIT = cython.declare(cython.float, Z_LIMIT)


def fields(features: Axis) -> FieldTable:
    most = LARGEST_READING
    return {
        "row.z": scratch("f4", features),  # standardised; 0 where missing
        "scaler.sample": Field("f4", (SAMPLE_ROWS, features), -most, most, np.nan, gaps=True, carried=True),
        "scaler.centre": Field("f4", (features,), -most, most, carried=True),
        "scaler.scale": Field("f4", (features,), 0, 4 * most, carried=True),  # 0 until a feature has varied
        "scaler.seen": counter(features, carried=True),  # values, not counting missing ones
        "scaler.rows": counter(),
        "scaler.changed": counter(),  # rows that have entered the sample since it was last used
        "scaler.due": counter(),
    }


@cython.final
@cython.cclass
class Scaler:
    arrays: dict
    random: Any
    raw: cython.float[::1]
    z: cython.float[::1]
    sample: cython.float[:, ::1]
    centre: cython.float[::1]
    scale: cython.float[::1]
    seen: cython.longlong[::1]
    rows: cython.longlong[::1]
    changed: cython.longlong[::1]
    due: cython.longlong[::1]

    def __init__(self, arrays: Arrays, random: Any) -> None:
        self.arrays, self.random, self.changed = arrays, random, arrays["scaler.changed"]
        self.raw, self.z, self.sample = arrays["row.raw"], arrays["row.z"], arrays["scaler.sample"]
        self.centre, self.scale = arrays["scaler.centre"], arrays["scaler.scale"]
        self.seen, self.rows, self.due = arrays["scaler.seen"], arrays["scaler.rows"], arrays["scaler.due"]

    def standardise(self) -> None:
        """``row.raw`` to ``row.z``."""
        self.convert(cython.address(self.raw[0]), cython.address(self.z[0]))

    def standardise_rows(self, raw: cython.float[:, ::1], z: cython.float[:, ::1]) -> None:
        for row in range(raw.shape[0]):
            self.convert(cython.address(raw[row, 0]), cython.address(z[row, 0]))

    def learn(self) -> bool:
        """Take in ``row.raw`` and standardise it. True when what rests on the scaler should be renewed."""
        size = self.sample.shape[0]
        draw: cython.double = self.random.uniform()
        self.rows[0] += 1
        urgent: cython.bint = False
        sampled: cython.bint = False
        for feature in range(self.raw.shape[0]):
            value, seen = self.raw[feature], self.seen[feature]
            if isnan(value):
                continue
            place = seen if seen < size else cython.cast(cython.longlong, draw * min(seen + 1, SAMPLE_SPAN))
            if self.scale[feature] == 0 and value != self.centre[feature]:
                # A flag that has never been up may be just what names a fault: it cannot wait for its turn.
                place, urgent = place % size, True
            if place < size:
                self.sample[place, feature], sampled = value, True
            self.seen[feature] = seen + 1
            urgent |= seen == 0 or seen == 8 or seen == 32  # for a feature that has come late
        self.changed[0] += sampled
        renew: cython.bint = urgent or self.rows[0] >= self.due[0]
        if renew:
            self.due[0] = self.rows[0] + min(1 + self.rows[0] // 8, LONGEST_PAUSE)
        if urgent or (renew and self.changed[0] > min(self.rows[0], size) // 3):
            self.changed[0] = 0
            _estimate(self.arrays["scaler.sample"], self.arrays["scaler.centre"], self.arrays["scaler.scale"])
        self.standardise()
        return renew

    def hasten(self) -> None:
        """Renew at the next row."""
        self.due[0] = 0

    @cython.cfunc
    def convert(self, raw: cython.p_float, z: cython.p_float) -> cython.void:
        centre, scale = cython.address(self.centre[0]), cython.address(self.scale[0])
        far: cython.int = 0
        for feature in range(self.z.shape[0]):
            value: cython.float = (raw[feature] - centre[feature]) / scale[feature]
            value = value if (value == value) & (scale[feature] > 0) else 0
            far |= fabsf(value) > LINEAR
            z[feature] = value
        for feature in range(self.z.shape[0] if far else 0):
            if fabsf(z[feature]) > LINEAR:
                squeezed = LINEAR + 0.5 * logf(1 + 2 * (fabsf(z[feature]) - LINEAR))
                z[feature] = copysignf(min(squeezed, LIMIT), z[feature])


def _estimate(sample: Any, centre: Any, scale: Any) -> None:
    """Each column's winsorised mean and deviation. A column that does not vary keeps the scale it had."""
    values = np.sort(sample.T, axis=1).astype(float)  # NaN sorts last
    columns = np.arange(len(values))
    present = (values == values).sum(axis=1)
    median = np.nan_to_num(values[columns, present // 2 % len(sample)])
    deviations = np.nan_to_num(values - median[:, None])
    sizes = np.sort(np.abs(deviations), axis=1)
    varied = np.count_nonzero(sizes, axis=1)
    reach = WINSOR * sizes[columns, -1 - (varied + 2) // 4, None]
    deviations = deviations.clip(-reach, reach)
    shift = deviations.sum(axis=1) / np.maximum(present, 1)
    variance = (deviations**2).sum(axis=1) / np.maximum(present, 1) - shift**2
    deviation = np.where(variance > 0, np.sqrt(np.abs(variance)).clip(1e-30), scale)
    # Whatever was learnt in the old units is a little wrong in the new, so small moves are not followed.
    moved = np.maximum(np.abs(median + shift - centre), np.abs(deviation - scale)) >= TOLERANCE * scale
    centre[moved], scale[moved] = (median + shift)[moved], deviation[moved]
