"""Takes messages through the outbox to the broker: stored before they are sent, removed once acknowledged."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from functools import partial

from agent.link.link import Link
from agent.link.publisher import Publisher
from agent.service.storage.worker import Worker
from agent.store.outbox import Outbox, OutboxMessage

READ_AHEAD = 128
MAX_UNWRITTEN = 2000
RETRY_REFUSED_AFTER = 600.0


class OutboxSender:
    """Whatever is posted during one write shares the next, so a flood of events costs few syncs.

    It has a thread of its own, so that no alarm waits for a model to be saved.
    """

    def __init__(self, outbox: Outbox, link: Link, publisher: Publisher) -> None:
        self.outbox = outbox
        self.values = dict(outbox.values)
        self.worker = Worker("outbox")
        self._link, self._publisher = link, publisher
        self._messages: list[OutboxMessage] = []
        self._changed: dict[str, bytes] = {}
        self._delivered: list[int] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._wake = asyncio.Event()
        self._with_publisher = 0
        self._more_stored = True
        self._failing = False
        self._refused_at: tuple[int, float] | None = None  # on which connection, and when

    @property
    def is_behind(self) -> bool:
        return len(self._messages) > MAX_UNWRITTEN

    def post(self, messages: Iterable[OutboxMessage] = (), values: Mapping[str, bytes] = {}) -> None:
        """Messages and values that are posted together are stored together."""
        self._messages += messages
        self._changed |= {name: value for name, value in values.items() if self.values.get(name) != value}
        self.values |= values
        if self._messages or self._changed:
            self._wake.set()

    async def written(self) -> bool:
        """Wait for all that was posted to be written; False if the disk did not take it."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._wake.set()
        await waiter
        return not self._failing

    def tick(self) -> None:
        """Do what can wait for a second, or for a connection."""
        if self._delivered or self._failing or self._can_send or self._should_rewind():
            self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            waiters, self._waiters = self._waiters, []
            if rewind := self._should_rewind():
                self._refused_at = None
            room = READ_AHEAD - self._with_publisher if self._link.online_since is not None else 0
            changes = self._messages, self._changed, self._delivered
            self._messages, self._changed, self._delivered = [], {}, []
            ready = await self.worker.run(self._exchange, *changes, rewind, room)
            self._failing = not self.outbox.is_stored
            self._more_stored = len(ready) == room
            self._with_publisher += len(ready)
            for seq, message in ready:
                self._publisher.send(message.topic, message.payload, partial(self._answered, seq))
            if self._can_send:
                self._wake.set()
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    @property
    def _can_send(self) -> bool:
        online = self._link.online_since is not None
        return online and self._more_stored and self._with_publisher <= READ_AHEAD // 2

    def _should_rewind(self) -> bool:
        """A message that the broker refused stays stored, and is tried again later or on a new connection."""
        if self._refused_at is None or self._with_publisher:
            return False
        connects, when = self._refused_at
        return connects != self._link.connects or time.monotonic() - when > RETRY_REFUSED_AFTER

    def _exchange(
        self,
        messages: list[OutboxMessage],
        values: dict[str, bytes],
        delivered: list[int],
        rewind: bool,
        room: int,
    ) -> list[tuple[int, OutboxMessage]]:
        self.outbox.write(messages, values, delivered)
        if rewind:
            self.outbox.rewind()
        return self.outbox.take(room)

    def _answered(self, seq: int, taken: bool) -> None:
        self._with_publisher -= 1
        if taken:
            self._delivered.append(seq)
        elif self._refused_at is None:
            self._refused_at = self._link.connects, time.monotonic()
        if self._can_send:
            self._wake.set()
