"""Sends frames from MicroPython in the binary protocol of docs/binary-protocol.md."""

import struct
from binascii import crc32


class IhomerLink:
    """`output` is anything with `write(bytes)`: a `machine.UART`, or `sys.stdout.buffer` for USB."""

    def __init__(self, output):
        self._output = output
        self._sequence = 0

    def send(self, frame):
        """Send a dict. A value is a number, None, a list of samples, or a pair (int16 counts, scale)."""
        fields = [_field(name, value) for name, value in frame.items()]
        layout = ",".join(name for name, _ in fields).encode()
        packet = struct.pack("<BHH", 1, self._sequence, len(layout)) + layout
        packet += b"".join(data for _, data in fields)
        self._sequence = (self._sequence + 1) & 0xFFFF
        self._output.write(b"\0" + _cobs(packet + struct.pack("<I", crc32(packet))) + b"\0")


def _field(name, value):
    if name == "ts":
        return name, struct.pack("<I", int(value))
    if value is None:
        return name, struct.pack("<f", float("nan"))
    if isinstance(value, (bool, int, float)):
        return name, struct.pack("<f", float(value))
    if isinstance(value, tuple) and len(value) == 2:
        counts, scale = value
        return f"{name}[{len(counts)}h]", struct.pack(f"<f{len(counts)}h", scale, *counts)
    return f"{name}[{len(value)}]", struct.pack(f"<{len(value)}f", *value)


def _cobs(packet):
    blocks = []
    for run in packet.split(b"\0"):
        for start in range(0, len(run) + 1, 254):
            block = run[start : start + 254]
            blocks.append(bytes([len(block) + 1]) + block)
    return b"".join(blocks)
