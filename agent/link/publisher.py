"""Outbound messages: a small window, retained state that outlasts a connection, and no blocking."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from paho.mqtt.reasoncodes import ReasonCode

from agent.diagnostics import Diagnostics
from agent.link.connection import Connection

WINDOW = 20
STRIKES = 3  # times that the broker may hang up on one message, alone in flight, before it is held back
HOLD_BACK_FOR = 3600.0
_HANG_UP_WITHIN = 5.0


@dataclass(slots=True)
class _Message:
    topic: str
    payload: bytes
    retain: bool
    done: Callable[[bool], None] | None = None  # told whether the broker took it
    sent_at: float = 0.0


class Publisher:
    """Publishes at QoS 1, in order. What is not acknowledged is sent again on the next connection.

    `topics` are all that may hold a retained message from this device.
    """

    def __init__(self, diagnostics: Diagnostics, topics: Iterable[str]) -> None:
        self.topics = set(topics)
        self._diagnostics = diagnostics
        self._connection: Connection | None = None
        self._retained: dict[str, bytes] = {}
        self._waiting: OrderedDict[Hashable, _Message] = OrderedDict()  # a retained one is under its topic
        self._in_flight: dict[int, tuple[Hashable, _Message]] = {}
        self._strikes: dict[Hashable, int] = {}  # for each message in flight when the broker hung up
        self._held_back: dict[str, tuple[int, float]] = {}  # topic -> from what size, and until when
        self._sending = False
        self.max_packet_bytes = 2**28

    def room(self, topic: str) -> int:
        """The largest payload that the broker takes on `topic`."""
        return self.max_packet_bytes - len(topic.encode()) - 10

    def __len__(self) -> int:
        return len(self._waiting) + len(self._in_flight)

    def send(self, topic: str, payload: bytes, done: Callable[[bool], None] | None = None) -> None:
        """The caller bounds how many wait."""
        self._queue(object(), _Message(topic, payload, False, done))

    def retain(self, topic: str, payload: bytes, *, perishable: bool = False) -> None:
        """Keep a topic at `payload`, now and on each connect; empty clears it.

        A `perishable` payload, soon replaced, goes at QoS 0 sooner than wait for room in the window.
        """
        if self._retained.get(topic) == payload:
            return
        self._retained[topic] = payload
        self.topics.add(topic)
        link = self._connection
        if (
            perishable
            and link
            and self._waiting
            and not (link.wire.unsent or self._strikes or self._held_back)
        ):
            self._waiting.pop(topic, None)
            link.client.publish(topic, payload, qos=0, retain=True)
            link.exchange()
        else:
            self._queue(topic, _Message(topic, payload, True))

    async def deliver(self, topic: str, payload: bytes) -> bool:
        """Publish a retained message that is too large to keep, and wait until the broker has answered."""
        taken = asyncio.get_running_loop().create_future()
        self._retained.pop(topic, None)
        self.topics.add(topic)
        message = _Message(topic, payload, True, lambda ok: None if taken.done() else taken.set_result(ok))
        self._queue(object(), message)
        return bool(await taken)

    def attach(self, connection: Connection) -> None:
        self._connection = connection
        connection.client.on_publish = self._acknowledged
        for topic, payload in self._retained.items():
            self._waiting[topic] = _Message(topic, payload, True)
        # Events go first, so that they get out even while the broker hangs up on one topic after another.
        self._waiting = OrderedDict(sorted(self._waiting.items(), key=lambda entry: entry[1].retain))
        self._send_waiting()

    def detach(self) -> None:
        """Some brokers hang up on a message that they dislike. Sending singly finds out which it is."""
        hung_up = self._connection is not None and self._connection.broken_by_broker
        in_flight, self._in_flight, self._connection = list(self._in_flight.values()), {}, None
        for key, message in reversed(in_flight):
            if hung_up and time.monotonic() - message.sent_at < _HANG_UP_WITHIN:
                self._strikes[key] = self._strikes.get(key, 0) + (len(in_flight) == 1)
            if self._strikes.get(key, 0) >= STRIKES:
                self._held_back[message.topic] = len(message.payload), time.monotonic() + HOLD_BACK_FOR
            self._waiting.setdefault(key, message)
            self._waiting.move_to_end(key, last=False)

    def _queue(self, key: Hashable, message: _Message) -> None:
        self._waiting[key] = message
        self._send_waiting()

    def _send_waiting(self) -> None:
        link = self._connection
        if link is None or self._sending:  # `done` may queue the next message
            return
        self._sending = True
        try:
            while self._waiting and len(self._in_flight) < (
                1 if self._strikes else min(WINDOW, link.receive_maximum)
            ):
                self._send(link, *self._waiting.popitem(last=False))
        finally:
            self._sending = False
        link.exchange()

    def _send(self, link: Connection, key: Hashable, message: _Message) -> None:
        from_size, until = self._held_back.get(message.topic, (math.inf, 0.0))
        message.sent_at = time.monotonic()
        if len(message.payload) >= from_size and message.sent_at < until:
            self._settle(key, message, "it hangs up on it")
        elif len(message.topic) + len(message.payload) + 10 > link.max_packet_bytes:
            self._settle(key, message, f"it takes at most {link.max_packet_bytes} bytes")
        else:
            try:
                sent = link.client.publish(message.topic, message.payload, qos=1, retain=message.retain)
            except ValueError as error:  # a topic that was damaged on disk
                self._settle(key, message, str(error))
            else:
                self._in_flight[sent.mid] = key, message

    def _acknowledged(self, _client: Any, _data: None, mid: int, code: ReasonCode, _more: Any) -> None:
        if mid in self._in_flight:  # paho reports QoS 0 too
            self._settle(*self._in_flight.pop(mid), str(code) if code.is_failure else None)
            self._send_waiting()

    def _settle(self, key: Hashable, message: _Message, refusal: str | None) -> None:
        topic = message.topic
        self._strikes.pop(key, None)
        if refusal:
            what = f"the broker refused a message of {len(message.payload)} bytes on {topic}: {refusal}"
            self._diagnostics.report("publishes_refused", what, about=topic)
        else:
            self._diagnostics.resolve("publishes_refused", about=topic)
            if not message.payload and not self._retained.get(topic):
                self._retained.pop(topic, None)
                self.topics.discard(topic)
        if message.done:
            message.done(refusal is None)
