"""Modbus RTU, where a reply names its unit, function and length, but not the request that it answers.

A unit answers in order, or not at all. So each reply is put down to the oldest unanswered request that it
fits, and a request is repeated until a reply can be to no other.
"""

import struct
import time

from pymodbus.framer.base import FramerRTU

from agent.sources.modbus.bus import Bus, Sent, find_bus
from agent.sources.modbus.registers import Reply, Request
from agent.sources.settings import Modbus, Source
from agent.times import seconds
from firmware_bridge.port import RawPort

_FUNCTIONS = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
_ERROR = 0x80
_LONGEST_REPLY = 260  # bytes
_LATEST_REPLY = 60.0  # seconds, or ten timeouts if that is more
_LONGEST_PAUSE = 30.0


class RtuUnit:
    def __init__(self, source: Source, modbus: Modbus) -> None:
        self._source, self._modbus = source, modbus
        self._unit, self._timeout = modbus.unit, seconds(modbus.timeout)
        self._gap = max(0.00175, 3.5 * 11 / source.baud)  # the silence between frames
        self._bus: Bus | None = None

    def ask(self, request: Request) -> Reply | None:
        bus = self._joined()
        function = _FUNCTIONS[request.table]
        size = 2 * request.size if function > 2 else (request.size + 7) // 8
        body = struct.pack(">BBHH", self._unit, function, request.start, request.size)
        with bus.turn():
            if isinstance(bus.line, RawPort):
                bus.line.configure(self._source.baud, self._source.parity, self._source.stop_bits)
            bus.line.open()
            bus.unanswered = [sent for sent in bus.unanswered if sent.expires > time.monotonic()]
            own: list[Sent] = []
            for _ in range(len(bus.unanswered) + 1):
                self._await_silence(bus)
                expires = time.monotonic() + max(_LATEST_REPLY, 10 * self._timeout)
                own.append(sent := Sent(self._unit, function, size, expires))
                bus.unanswered.append(sent)
                bus.line.write(body + FramerRTU.compute_CRC(body).to_bytes(2))
                if not (answer := self._await_reply(bus, sent)):
                    break
                frame, answered = answer
                sent.expires = answered.expires  # or one lost reply would cast doubt for ever
                if answered in own:
                    return _reply(request, frame)
        return None

    def pause(self, failures: int) -> float:
        """Units that do not answer get about a tenth of a shared bus's time between them."""
        if not self._bus:
            return 0
        self._bus.users[self] = failures > 0
        failing = list(self._bus.users.values())
        if all(failing):
            return 0
        return min(_LONGEST_PAUSE, self._timeout * min(3 * (failures - 1), 9) * sum(failing))

    def close(self) -> None:
        if self._bus:
            self._bus.leave(self)
        self._bus = None

    def _joined(self) -> Bus:
        bus = find_bus(self._source, self._modbus)
        if bus is not self._bus:
            self.close()
            self._bus, bus.users[self] = bus, False
        return bus

    def _await_silence(self, bus: Bus) -> None:
        deadline = time.monotonic() + self._timeout
        while (data := bus.line.read(self._gap)) and time.monotonic() < deadline:
            _settle(bus, data)
        bus.received = b""  # or bytes that fitted no request could be taken for the next one's reply

    def _await_reply(self, bus: Bus, sent: Sent) -> tuple[bytes, Sent] | None:
        """A reply that fits `sent`, and the request that it is put down to."""
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            if fitting := [answer for answer in _settle(bus, bus.line.read(left)) if _fits(answer[0], sent)]:
                return fitting[-1]
        return None


def _settle(bus: Bus, data: bytes) -> list[tuple[bytes, Sent]]:
    """Find the replies among noise and echoes. Each settles a request, and its unit's earlier ones."""
    received, answers, start = bus.received + data, [], 0
    while start + 5 <= len(received):
        head = received[start : start + 3]
        sent = next((sent for sent in bus.unanswered if _fits(head, sent)), None)
        length = 5 if head[1] & _ERROR else 5 + head[2]
        frame = received[start : start + length]
        if sent and len(frame) == length and FramerRTU.check_CRC(frame[:-2], int.from_bytes(frame[-2:])):
            later = bus.unanswered.index(sent) + 1
            bus.unanswered[:later] = [other for other in bus.unanswered[:later] if other.unit != sent.unit]
            answers.append((frame, sent))
            received, start = received[start + length :], 0
        else:
            start += 1
    bus.received = received[-_LONGEST_REPLY:]
    return answers


def _fits(frame: bytes, sent: Sent) -> bool:
    """Some devices answer the address 0 under their own."""
    unit, function, size = frame[:3]
    as_asked = function == sent.function | _ERROR or (function, size) == (sent.function, sent.size)
    return as_asked and sent.unit in (0, unit)


def _reply(request: Request, frame: bytes) -> Reply:
    if frame[1] & _ERROR:
        return Reply(exception=frame[2])
    if frame[1] > 2:
        return Reply(struct.unpack(f">{request.size}H", frame[3:-2]))
    return Reply([byte >> bit & 1 for byte in frame[3:-2] for bit in range(8)])
