"""The model's one source of chance: SplitMix64, whose whole state is a saved array."""

from typing import Any

import cython

from ihomer_lite.state import Arrays, Field, FieldTable


def fields() -> FieldTable:
    return {"random.state": Field("u8", (1,), 0, 2**64, carried=True)}


@cython.final
@cython.cclass
class Random:
    state: cython.ulonglong[::1]

    def __init__(self, arrays: Arrays, seed: Any) -> None:
        self.state = arrays["random.state"]
        self.state[0] = seed % 2**64

    @cython.ccall
    def uniform(self) -> cython.double:
        """A draw from [0, 1)."""
        self.state[0] += cython.cast(cython.ulonglong, 0x9E3779B97F4A7C15)
        bits: cython.ulonglong = self.state[0]
        bits = (bits ^ (bits >> 30)) * cython.cast(cython.ulonglong, 0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * cython.cast(cython.ulonglong, 0x94D049BB133111EB)
        return ((bits ^ (bits >> 31)) >> 11) / 9007199254740992.0

    def below(self, limit: cython.longlong) -> cython.longlong:
        """A whole number from 0 to ``limit - 1``."""
        return cython.cast(cython.longlong, self.uniform() * limit)

    def poisson(self) -> cython.int:
        """A draw from Poisson(1)."""
        count: cython.int = 0
        product: cython.double = self.uniform()
        while product > 0.36787944117144233:
            product *= self.uniform()
            count += 1
        return count
