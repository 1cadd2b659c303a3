"""ADWIN (Bifet and Gavaldà, 2007): windows that drop their older part when its mean differs from the newer's.

Many windows share one array. Each is a list of buckets, oldest first, that double in size with age. Values
are gathered into a block before they become a bucket, and the window is tested once for each block.
"""

import cython
from cython.cimports.libc.math import fabs, log, sqrt

from ihomer_lite.state import Arrays, Field, FieldTable


def fields(name: str, windows: int, buckets: int) -> FieldTable:
    return {
        # Count, sum, and sum of squares. The last bucket is the open block.
        f"{name}.buckets": Field("f4", (windows, buckets + 1, 3), 0, 1e12, compact_since=2),
        f"{name}.used": Field("i2", (windows,), 0, buckets - 1, compact_since=2),
    }


@cython.final
@cython.cclass
class Windows:
    """Values are from 0 to 1."""

    buckets: cython.float[:, :, ::1]
    used: cython.short[::1]
    delta: cython.double
    block: cython.int
    per_size: cython.int

    def __init__(self, arrays: Arrays, name: str, delta: float, block: int, per_size: int) -> None:
        self.buckets, self.used = arrays[f"{name}.buckets"], arrays[f"{name}.used"]
        self.delta, self.block, self.per_size = delta, block, per_size

    def clear(self, window: cython.Py_ssize_t) -> None:
        self.used[window] = 0
        for column in range(3):
            self.buckets[window, self.buckets.shape[1] - 1, column] = 0

    def add(self, window: cython.Py_ssize_t, value: cython.double) -> cython.int:
        """Returns 1 if the mean has risen, -1 if it has fallen, and otherwise 0."""
        block = cython.address(self.buckets[window, self.buckets.shape[1] - 1, 0])
        block[0] += 1
        block[1] += value
        block[2] += value * value
        return self.close(window) if block[0] >= self.block else 0

    @cython.ccall
    def close(self, window: cython.Py_ssize_t) -> cython.int:
        """Make the open block a bucket and test the window. Returns as ``add`` does."""
        block = cython.address(self.buckets[window, self.buckets.shape[1] - 1, 0])
        for column in range(3):
            self.buckets[window, self.used[window], column] = block[column]
            block[column] = 0
        self.used[window] += 1
        self.compress(window)
        change = latest = self.test(window)
        while latest:
            self.remove(window, 0)
            latest = self.test(window)
        return change

    @cython.ccall
    def summary(self, window: cython.Py_ssize_t) -> tuple[cython.double, cython.double, cython.double]:
        """The count, mean and variance of the values in a window."""
        count: cython.double = 0
        total: cython.double = 0
        squares: cython.double = 0
        for bucket in range(self.used[window]):
            count += self.buckets[window, bucket, 0]
            total += self.buckets[window, bucket, 1]
            squares += self.buckets[window, bucket, 2]
        if count < 1:
            return 0.0, 0.0, 0.0
        return count, total / count, max(squares / count - (total / count) ** 2, 0)

    @cython.cfunc
    def compress(self, window: cython.Py_ssize_t) -> cython.void:
        """Merge the two oldest buckets of any size that has too many, and keep a place free."""
        alike: cython.int = 1
        for bucket in range(self.used[window] - 2, -1, -1):
            alike = alike + 1 if self.buckets[window, bucket, 0] == self.buckets[window, bucket + 1, 0] else 1
            if alike > self.per_size:
                for column in range(3):
                    self.buckets[window, bucket, column] += self.buckets[window, bucket + 1, column]
                self.remove(window, bucket + 1)
                alike = 1
        if self.used[window] == self.buckets.shape[1] - 1:
            self.remove(window, 0)

    @cython.cfunc
    def remove(self, window: cython.Py_ssize_t, bucket: cython.Py_ssize_t) -> cython.void:
        self.used[window] -= 1
        for later in range(bucket, self.used[window]):
            for column in range(3):
                self.buckets[window, later, column] = self.buckets[window, later + 1, column]

    @cython.cfunc
    def test(self, window: cython.Py_ssize_t) -> cython.int:
        count, mean, variance = self.summary(window)
        if count < 10:
            return 0
        confidence = log(2 * log(count) / self.delta)
        older: cython.double = 0
        older_total: cython.double = 0
        for bucket in range(self.used[window] - 1):
            older += self.buckets[window, bucket, 0]
            older_total += self.buckets[window, bucket, 1]
            if older < 5 or count - older < 5:
                continue
            rise = (mean * count - older_total) / (count - older) - older_total / older
            reciprocal = 1 / older + 1 / (count - older)
            if fabs(rise) > sqrt(2 * reciprocal * variance * confidence) + 2 / 3.0 * reciprocal * confidence:
                return 1 if rise > 0 else -1
        return 0
