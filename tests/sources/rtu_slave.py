"""Modbus RTU units that can be slow, deaf or noisy, on a pty or behind a TCP port."""

import os
import select
import socket
import struct
import threading
from contextlib import contextmanager, suppress


def with_crc(body):
    crc = 0xFFFF
    for byte in body:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return body + crc.to_bytes(2, "little")


class Slaves:
    """`units` holds each unit's registers by address. `fate(unit, start)` says what becomes of a reply.

    "late" keeps it, and all after it, until a later reply is "prompt": then one reply is sent for each
    request. "flush" sends all that is kept, and "lost" drops it.
    """

    def __init__(self, units, fate=lambda unit, start: "flush"):
        self.units, self.fate, self.requests = units, fate, []
        self._kept = {unit: [] for unit in units}

    def answer(self, request):
        unit, function, start, count = struct.unpack(">BBHH", request[:6])
        assert with_crc(request[:6]) == request
        self.requests.append((unit, start, count))
        if unit not in self.units or (fate := self.fate(unit, start)) == "lost":
            return b""
        words = [self.units[unit].get(address) for address in range(start, start + count)]
        if None in words:
            body = bytes([unit, function | 0x80, 2])
        else:
            body = struct.pack(f">BBB{count}H", unit, function, 2 * count, *words)
        kept = self._kept[unit]
        kept.append(with_crc(body))
        due = {"late": 0, "prompt": 1}.get(fate, len(kept))
        sent, kept[:] = b"".join(kept[:due]), kept[due:]
        return request + b"\0\xff" + sent if fate == "echo" else sent

    def _serve(self, descriptor, stopping):
        received = b""
        while not stopping.is_set():
            if select.select([descriptor], [], [], 0.02)[0]:
                if not (data := os.read(descriptor, 512)):
                    return
                received += data
                while len(received) >= 8:
                    os.write(descriptor, self.answer(received[:8]))
                    received = received[8:]

    @contextmanager
    def _running(self, serve):
        stopping = threading.Event()
        thread = threading.Thread(target=serve, args=[stopping])
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()

    @contextmanager
    def on(self, port=None):
        """Yields the source's own keys, and those of its `modbus`: for `port`, or else for a converter."""
        if port:
            with self._running(lambda stopping: self._serve(port._ends[0], stopping)):
                yield {"serial": str(port.path)}, {}
            return

        def accept(stopping):
            while not stopping.is_set():
                with suppress(OSError), server.accept()[0] as connection:
                    self._serve(connection.fileno(), stopping)

        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(0.02)
            with self._running(accept):
                yield {}, {"host": "127.0.0.1", "port": server.getsockname()[1], "rtu_over_tcp": True}
