"""The binary protocol of docs/binary-protocol.md: COBS packets with a CRC and a sequence number."""

import math
import re
import struct
import zlib
from functools import lru_cache
from typing import NamedTuple

from cobs import cobs

from firmware_bridge.decoder import MAX_FIELDS, Decoded, Decoder, Frame, Refusal

VERSION = 1

_HEADER = struct.Struct("<BHH")  # version, sequence number, bytes of layout
_CRC_BYTES = 4
_FIELD = re.compile(r"([^\[\]]{1,200})(?:\[([1-9][0-9]{0,5})(h?)\])?")


class _Layout(NamedTuple):
    names: list[str]
    values: struct.Struct
    bursts: dict[str, str]  # name -> the samples' struct code


class BinaryDecoder(Decoder):
    """Each packet names its own fields, so damage costs no other packet."""

    delimiter = b"\0"

    def __init__(self) -> None:
        super().__init__()
        self.counters |= {"damaged": 0, "gaps": 0, "missed": 0, "restarts": 0}
        self._expected: int | None = None

    def _decode(self, piece: bytes, decoded: Decoded) -> None:
        if not piece:
            return
        packet = self._verified(piece)
        version, sequence, layout_bytes = _HEADER.unpack_from(packet)
        if version != VERSION:
            raise Refusal(f"protocol version {version}, and this bridge reads version {VERSION}")
        self._count_gap(sequence)
        start = _HEADER.size + layout_bytes
        decoded.frames.append(_frame(_layout(packet[_HEADER.size : start]), packet[start:]))

    def _verified(self, piece: bytes) -> bytes:
        try:
            checked: bytes = cobs.decode(piece)
        except cobs.DecodeError:
            checked = b""
        packet, crc = checked[:-_CRC_BYTES], checked[-_CRC_BYTES:]
        if len(packet) < _HEADER.size or zlib.crc32(packet) != int.from_bytes(crc, "little"):
            self.counters["damaged"] += 1
            raise Refusal("a damaged packet (its COBS or CRC is wrong)")
        return packet

    def _count_gap(self, sequence: int) -> None:
        missed = 0 if self._expected is None else (sequence - self._expected) % 2**16
        self._expected = (sequence + 1) % 2**16
        if missed and (sequence == 0 or missed >= 2**15):
            self.counters["restarts"] += 1
        elif missed:
            self.counters["gaps"] += 1
            self.counters["missed"] += missed


@lru_cache(maxsize=16)
def _layout(text: bytes) -> _Layout:
    if text.count(b",") >= MAX_FIELDS:
        raise Refusal(f"more than {MAX_FIELDS} fields")
    names, codes, bursts = [], "<", {}
    for part in text.decode(errors="replace").split(","):
        field = _FIELD.fullmatch(part.strip())
        if not field:
            raise Refusal(f"the layout has {part!r:.40}, which is not NAME, NAME[N] or NAME[Nh]")
        name, count, scaled = field.groups()
        names.append(name)
        if count:
            bursts[name] = scaled or "f"
            codes += f"{4 + 2 * int(count) if scaled else 4 * int(count)}s"
        else:
            codes += "I" if name == "ts" else "f"
    if len(set(names)) < len(names):
        raise Refusal("the layout has a name twice")
    return _Layout(names, struct.Struct(codes), bursts)


def _frame(layout: _Layout, body: bytes) -> Frame:
    if len(body) != layout.values.size:
        raise Refusal(f"{len(body)} bytes of values, where the layout needs {layout.values.size}")
    values = layout.values.unpack(body)
    frame = dict(zip(layout.names, values, strict=True))
    if layout.bursts or not math.isfinite(sum(values)):
        for name, value in frame.items():
            if name in layout.bursts:
                frame[name] = _samples(value, layout.bursts[name])
            elif not math.isfinite(value):
                frame[name] = None
    return frame


def _samples(data: bytes, code: str) -> list[float] | None:
    if code == "f":
        samples = list(struct.unpack(f"<{len(data) // 4}f", data))
    else:
        scale, *counts = struct.unpack(f"<f{len(data) // 2 - 2}h", data)
        samples = [scale * count for count in counts]
    return samples if math.isfinite(sum(samples)) else None
