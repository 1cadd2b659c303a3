"""Which registers are read together, and what their bytes mean."""

import math
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from agent.sources.settings import Register
from firmware_bridge.decoder import Frame

# The largest 32-bit float. The monitor knows it as a sensor's error value, and a recording can hold it.
NO_READING = 3.4028235e38

_MAX_BLOCK = 120  # registers in one request; the protocol allows 125
_CODES = {"int16": "h", "int32": "i", "int64": "q", "float32": "f", "float64": "d"}


class Request(NamedTuple):
    table: str
    start: int
    size: int


class Reply(NamedTuple):
    """Registers or bits, or else the code of the device's exception."""

    words: Sequence[int] = ()
    exception: int | None = None


class Value:
    """One channel's register."""

    def __init__(self, channel: str, register: Register) -> None:
        self.channel, self.register = channel, register
        order = register.byte_order or ("CDAB" if register.word_order == "little" else "ABCD")
        self._words = struct.Struct(("<" if order in ("BADC", "DCBA") else ">") + "H" * register.width)
        self._step = -1 if order in ("CDAB", "DCBA") else 1
        code = _CODES[register.type.removeprefix("u")]
        self._number = struct.Struct(">" + (code.upper() if register.type.startswith("u") else code))
        self._span: int = 2 ** (16 * register.width)
        half = self._span // 2
        ends = {half - 1, half, self._span - 1} if register.type[0] == "u" else {half - 1, 1 - half, -half}
        self._ends = ends if register.no_reading is None and "int" in register.type else set()
        self._given = set(map(self._as_sent, register.no_reading or ()))
        self._last = math.nan

    def read(self, words: Sequence[int]) -> float:
        """The reading, from the register's own words."""
        register = self.register
        if register.is_bit:
            return words[0] * register.scale + register.offset
        raw: float = self._number.unpack(self._words.pack(*words[:: self._step]))[0]
        # A counter passes the ends of its type, and a gauge may creep to one. Others jump there.
        jumped_to_an_end = raw in self._ends and not abs(raw - self._last) <= self._span / 256
        value = raw * register.scale + register.offset
        if jumped_to_an_end or raw in self._given or not (abs(raw) < 3.4e38 and math.isfinite(value)):
            return NO_READING
        self._last = raw
        return value

    def _as_sent(self, raw: float) -> float:
        """A manual gives -1 as 0xFFFF, and -999.9 is another number in 32 bits."""
        if "int" in self.register.type:
            raw = self._number.unpack((int(raw) % self._span).to_bytes(self._number.size))[0]
        with suppress(OverflowError):
            raw = self._number.unpack(self._number.pack(raw))[0]
        return raw


@dataclass(eq=False)
class Block:
    """Neighbouring registers, read in one request. Gaps are not read: many devices refuse them."""

    values: list[Value]  # by address

    @property
    def request(self) -> Request:
        first = self.values[0].register
        end = max(value.register.address + value.register.width for value in self.values)
        return Request(first.table, first.address, end - first.address)

    def frame(self, words: Sequence[int]) -> Frame:
        start = self.values[0].register.address
        return {
            value.channel: value.read(words[value.register.address - start :][: value.register.width])
            for value in self.values
        }

    def halves(self) -> list["Block"]:
        middle = len(self.values) // 2
        return blocks(self.values[:middle]) + blocks(self.values[middle:])

    def __str__(self) -> str:
        table, start, size = self.request
        names = ", ".join(value.channel for value in self.values)
        return f"{table} {start} to {start + size - 1} ({names:.120})"


def blocks(values: Iterable[Value]) -> list[Block]:
    found: list[Block] = []
    for value in sorted(values, key=lambda value: (value.register.table, value.register.address)):
        table, start, size = found[-1].request if found else ("", 0, 0)
        if table == value.register.table and value.register.address <= start + size and size <= _MAX_BLOCK:
            found[-1].values.append(value)
        else:
            found.append(Block([value]))
    return found
