"""The socket as paho sees it, with inbound messages taken off before paho does.

paho reads a message in three system calls, at about 60 us each under MQTT 5, and holds one of any size in
memory. Read in bulk here, a message costs 2 us, and one that is too large is cut short as it streams past.
Every other packet is paho's business.
"""

import socket
import ssl
from collections import OrderedDict
from dataclasses import dataclass

from agent.link.inbox import Inbound, Inbox

# Above every payload limit, so that a packet cut to this size is still refused for its size.
MAX_PACKET_BYTES = 2**20 + 2**17

_PUBLISH, _PUBACK = 3, b"\x40\x02"
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Wire:
    """One connection's bytes. Methods raise `OSError` when it breaks, or carries what is not MQTT."""

    def __init__(self, sock: socket.socket, inbox: Inbox, *, mqtt5: bool) -> None:
        self.accepting = True  # if not, messages are left unacknowledged, for the broker to send again
        self.unsent = bytearray()
        self.for_paho = bytearray()
        self._socket, self._inbox, self._mqtt5 = sock, inbox, mqtt5
        self._partial = b""
        self._to_skip = 0
        self._topics: dict[bytes, tuple[str, bool]] = {}
        # Whether each may be acknowledged. MQTT wants acknowledgements in the order of arrival.
        self._unacknowledged: OrderedDict[bytes, bool] = OrderedDict()

    def read(self) -> bool:
        """Take in one chunk from the socket; False if there was none."""
        try:
            chunk = self._socket.recv(2**16)
        except _WOULD_BLOCK:
            return False
        if not chunk:
            raise ConnectionResetError("the broker closed the connection")
        self.feed(chunk)
        return True

    def feed(self, chunk: bytes) -> None:
        skipped = min(self._to_skip, len(chunk))
        self._to_skip -= skipped
        data, start = self._partial + chunk[skipped:], 0
        while start + 2 <= len(data):
            length, body = _variable_int(data, start + 1)
            end = body + min(length, MAX_PACKET_BYTES)
            if end > len(data):
                break
            if data[start] >> 4 != _PUBLISH:
                self.for_paho += data[start:end]
            elif self.accepting:
                self._message(data, data[start], body, end)
            start = body + length
        self._to_skip += max(0, start - len(data))
        self._partial = data[start:]

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self._socket.send(self.unsent)]
        except _WOULD_BLOCK:
            pass

    def acknowledge(self, packet_id: bytes) -> None:
        if packet_id in self._unacknowledged:
            self._unacknowledged[packet_id] = True
            self._acknowledge_in_order()
        else:
            self.unsent += _PUBACK + packet_id

    def step_aside(self, packet_id: bytes) -> None:
        self._unacknowledged.pop(packet_id, None)
        self._acknowledge_in_order()

    # What paho needs of a socket.

    def recv(self, size: int) -> bytes:
        if not self.for_paho:
            raise BlockingIOError
        data = bytes(self.for_paho[:size])
        del self.for_paho[:size]
        return data

    def send(self, data: bytes) -> int:
        self.unsent += data
        return len(data)

    def close(self) -> None:
        """The connection closes the socket, once it has stopped watching it."""

    def _message(self, data: bytes, flags: int, start: int, end: int) -> None:
        after_topic = start + 2 + int.from_bytes(data[start : start + 2])
        name = data[start + 2 : after_topic]
        qos = flags >> 1 & 3
        payload_at = after_topic + 2 if qos else after_topic
        if self._mqtt5 and payload_at <= end:
            properties, payload_at = _variable_int(data, payload_at)
            payload_at += properties
        if payload_at > end or qos > 1:
            raise ConnectionError("the broker sent a malformed message")
        topic, is_request = self._topics.get(name) or self._learn_topic(name)
        packet_id = data[after_topic : after_topic + 2] if qos else b""
        receipt = _Receipt(self, packet_id) if qos or is_request else None
        if qos:
            self._unacknowledged[packet_id] = False
        payload, number = data[payload_at:end], int.from_bytes(packet_id)
        message = Inbound(topic, payload, flags & 1 > 0, flags & 8 > 0, number, receipt, is_request)
        self._inbox.put(message, expendable=receipt is None)

    def _learn_topic(self, name: bytes) -> tuple[str, bool]:
        topic = name[:1024].decode(errors="replace")
        known = topic, self._inbox.is_request(topic)
        if len(self._topics) < 1024 and len(name) <= 256:
            self._topics[name] = known
        return known

    def _acknowledge_in_order(self) -> None:
        while next(iter(self._unacknowledged.values()), False):
            self.unsent += _PUBACK + self._unacknowledged.popitem(last=False)[0]


@dataclass(slots=True)
class _Receipt:
    wire: Wire
    packet_id: bytes  # empty at QoS 0

    def acknowledge(self) -> None:
        if self.packet_id:
            self.wire.acknowledge(self.packet_id)

    def step_aside(self) -> None:
        self.wire.step_aside(self.packet_id)


def _variable_int(data: bytes, start: int) -> tuple[int, int]:
    """An MQTT length and the place after it, which is past the end of `data` if the length is unfinished."""
    value = 0
    for index, byte in enumerate(data[start : start + 4]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    if start + 4 <= len(data):
        raise ConnectionError("the broker sent something that is not MQTT")
    return 0, len(data) + 1
