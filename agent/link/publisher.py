"""Outbound messages: a small window, retained state that outlasts a connection, and no blocking."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from agent.diagnostics import Diagnostics
from agent.link.backoff import Backoff
from agent.link.connection import Connection
from agent.link.features import Features, packet_bytes
from agent.link.suspects import Suspects

WINDOW = 20
_HANG_UP_WITHIN = 5.0  # of a message, for that to be a possible cause


@dataclass(slots=True)
class _Message:
    topic: str
    payload: bytes
    retain: bool
    done: Callable[[bool], None] | None = None  # told whether the broker took it
    queue: Hashable = None  # what a refusal pauses, if not the whole topic
    sent_at: float = 0.0

    @property
    def size(self) -> int:
        return packet_bytes(self.topic, self.payload)


class Publisher:
    """Publishes at QoS 1. What is not acknowledged is sent again on the next connection.

    A refusal pauses its topic and no other, and later messages may pass the refused one. So where order
    matters, send the next message only when the last is `done`.

    `topics` are all that may hold a retained message from this device.
    """

    def __init__(self, diagnostics: Diagnostics, topics: Iterable[str]) -> None:
        self.topics = set(topics)
        self.backoff = Backoff()
        self.features = Features()  # of the latest connection
        self._diagnostics = diagnostics
        self._connection: Connection | None = None
        self._retained: dict[str, bytes] = {}
        self._owed: dict[str, int] = {}  # retained topics that were refused, and at what size
        self._waiting: OrderedDict[Hashable, _Message] = OrderedDict()  # a retained one is under its topic
        self._in_flight: dict[int, tuple[Hashable, _Message]] = {}
        self._suspects = Suspects()
        self._sending = self._just_refused = False

    def __len__(self) -> int:
        return len(self._waiting) + len(self._in_flight)

    def room(self, topic: str) -> int:
        """The largest payload worth trying on `topic`, by the broker's stated limit or by its hang-ups."""
        return min(self.features.max_packet_bytes, self._suspects.size_limit) - packet_bytes(topic)

    def send(
        self, topic: str, payload: bytes, done: Callable[[bool], None] | None = None, queue: Hashable = None
    ) -> None:
        """The caller bounds how many wait. With `queue`, a refusal pauses that key of `backoff` alone."""
        self._queue(object(), _Message(topic, payload, False, done, queue))

    def retain(self, topic: str, payload: bytes, *, perishable: bool = False) -> None:
        """Keep a topic at `payload`, now and on each connect; empty clears it.

        A `perishable` payload, soon replaced, goes at QoS 0 sooner than wait for room in the window.
        """
        if self._retained.get(topic) == payload:
            return
        self._retained[topic] = payload
        self.topics.add(topic)
        if topic in self._owed and len(payload) <= self.room(topic) < self._owed[topic]:
            self.backoff.forget(topic)
        link = self._connection
        if (
            perishable
            and link
            and self._waiting
            and not (link.wire.unsent or topic in self._suspects or self._suspect_in_flight)
            and len(payload) <= self.room(topic)
        ):
            self._waiting.pop(topic, None)
            link.client.publish(topic, payload, qos=0, retain=link.features.retain)
            link.exchange()
        else:
            self._queue(topic, _Message(topic, payload, True))

    async def deliver(self, topic: str, payload: bytes) -> bool:
        """Publish a retained message that is too large to keep, and wait until the broker has answered."""
        taken = asyncio.get_running_loop().create_future()
        self._retained.pop(topic, None)
        self._waiting.pop(topic, None)
        self.topics.add(topic)
        message = _Message(topic, payload, True, lambda ok: None if taken.done() else taken.set_result(ok))
        self._queue(object(), message)
        return bool(await taken)

    def tick(self) -> None:
        """Try again the retained topics whose pause is over."""
        for topic in self._owed.keys() - self.backoff.paused:
            if self._owed.pop(topic, None) is not None and topic in self._retained:
                self._queue(topic, _Message(topic, self._retained[topic], True))

    def attach(self, connection: Connection) -> None:
        self._connection, self.features, self._just_refused = connection, connection.features, False
        connection.on_answer = self._answered
        for topic, payload in self._retained.items():
            self._waiting[topic] = _Message(topic, payload, True)
        # Events go before retained topics, and whatever is likely to end the connection goes last.
        self._waiting = OrderedDict(
            sorted(self._waiting.items(), key=lambda e: (self._suspects.is_likely(e[1].topic), e[1].retain))
        )
        self._send_waiting()

    def detach(self) -> bool:
        """Take back what was in flight. True if the broker hung up over a message, and so is not down."""
        link, in_flight = self._connection, list(self._in_flight.values())
        self._connection, self._in_flight = None, {}
        if link is None:
            return False
        explained = link.broken_by_broker and self._just_refused  # Some brokers refuse, and then hang up.
        for key, message in reversed(in_flight):
            recent = time.monotonic() - message.sent_at < _HANG_UP_WITHIN
            if link.broken_by_broker and recent and not explained:
                explained = self._suspects.hung_up(message.topic, message.size, alone=len(in_flight) == 1)
                if explained:
                    self._settle(key, message, f"it hangs up on it ({link.ended.result()})")
                    break
            if not isinstance(key, str) or key in self._retained:
                self._waiting.setdefault(key, message)
                self._waiting.move_to_end(key, last=False)
        if not explained:  # The broker may come back with other rules.
            self.backoff.end_pauses()
        return explained

    @property
    def _suspect_in_flight(self) -> bool:
        return len(self._in_flight) == 1 and next(iter(self._in_flight.values()))[1].topic in self._suspects

    def _queue(self, key: Hashable, message: _Message) -> None:
        self._waiting[key] = message
        self._send_waiting()

    def _send_waiting(self) -> None:
        link = self._connection
        if link is None or self._sending:  # `done` may queue the next message
            return
        self._sending = True
        try:
            while self._waiting and self._has_turn(link, next(iter(self._waiting.values()))):
                self._send(link, *self._waiting.popitem(last=False))
        finally:
            self._sending = False
        link.exchange()

    def _has_turn(self, link: Connection, message: _Message) -> bool:
        """A suspect travels alone, so that a hang-up can be put down to it."""
        alone = message.topic in self._suspects or self._suspect_in_flight
        return len(self._in_flight) < (1 if alone else min(WINDOW, link.features.receive_maximum))

    def _send(self, link: Connection, key: Hashable, message: _Message) -> None:
        limit, message.sent_at = link.features.max_packet_bytes, time.monotonic()
        if self.backoff.is_paused(message.queue or message.topic):
            self._give_back(key, message)
        elif message.size > limit:
            self._settle(key, message, f"it takes at most {limit} bytes")
        else:
            try:
                self._in_flight[link.publish(message.topic, message.payload, message.retain)] = key, message
            except ValueError as error:  # a topic that was damaged on disk
                self._settle(key, message, str(error))

    def _answered(self, packet_id: int, refusal: str | None) -> None:
        if packet_id in self._in_flight:  # paho reports QoS 0 too
            key, message = self._in_flight.pop(packet_id)
            self._just_refused = refusal is not None
            if refusal:
                self._suspects.refused(message.topic)
            else:
                self._suspects.taken(message.topic, message.size)
            self._settle(key, message, refusal)
            self._send_waiting()

    def _settle(self, key: Hashable, message: _Message, refusal: str | None) -> None:
        topic, queue = message.topic, message.queue or message.topic
        if refusal:
            what = f"the broker refused a message of {len(message.payload)} bytes on {topic}: {refusal}"
            self._diagnostics.report("publishes_refused", what, about=str(queue))
            if message.queue or message.size <= self.features.max_packet_bytes:  # or a smaller may follow
                self.backoff.pause(queue)
            self._give_back(key, message)
            return
        self._diagnostics.resolve("publishes_refused", about=str(queue))
        self.backoff.forget(queue)
        self._owed.pop(topic, None)
        if not message.payload and not self._retained.get(topic):
            self._retained.pop(topic, None)
            self.topics.discard(topic)
        if message.done:
            message.done(True)

    def _give_back(self, key: Hashable, message: _Message) -> None:
        if key == message.topic and self.backoff.is_paused(key):
            self._owed[message.topic] = len(message.payload)
        if message.done:
            message.done(False)
