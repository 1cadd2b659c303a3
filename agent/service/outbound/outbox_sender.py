"""Takes messages through the outbox to the broker: stored before they are sent, removed once acknowledged."""

import asyncio
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from functools import partial

from agent.link.link import Link
from agent.link.publisher import Publisher
from agent.service.outbound.shortening import shortened
from agent.service.storage.worker import Worker
from agent.store.outbox import Outbox, OutboxMessage, Outgoing

MAX_UNWRITTEN = 2000


class OutboxSender:
    """Whatever is posted during one write shares the next, so a flood of events costs few syncs.

    Each topic has one message with the broker at a time, so none can overtake another that is refused.
    A refusal pauses that alarm's events, and no others.

    It has a thread of its own, so that no alarm waits for a model to be saved.
    """

    def __init__(self, outbox: Outbox, link: Link, publisher: Publisher) -> None:
        self.outbox = outbox
        self.values = dict(outbox.values)
        self.worker = Worker("outbox")
        # Called with the names that are about to be written, in time to post what must be stored with them.
        self.before_write: Callable[[Container[str]], None] = lambda names: None
        self._link, self._publisher = link, publisher
        self._messages: list[OutboxMessage] = []
        self._changed: dict[str, bytes] = {}
        self._delivered: list[int] = []
        self._after_write: list[Callable[[], object]] = []
        self._runs: dict[str, deque[Outgoing]] = {}  # for each topic; the first is with the publisher
        self._wake = asyncio.Event()
        self._writing = self._failing = False

    @property
    def is_behind(self) -> bool:
        return len(self._messages) > MAX_UNWRITTEN

    @property
    def has_unwritten(self) -> bool:
        return bool(self._messages or self._changed)

    def post(self, messages: Iterable[OutboxMessage] = (), values: Mapping[str, bytes] = {}) -> None:
        """Messages and values that are posted together are stored together."""
        self._messages += messages
        self._changed |= {name: value for name, value in values.items() if self.values.get(name) != value}
        self.values |= values
        if self.has_unwritten:
            self._wake.set()

    def after_write(self, then: Callable[[], object]) -> None:
        """Call `then` once all that was posted is written, or the disk has refused it."""
        if self.has_unwritten or self._writing:
            self._after_write.append(then)
            self._wake.set()
        else:
            then()

    async def written(self) -> bool:
        """Wait for all that was posted to be written; False if the disk did not take it."""
        self._after_write.append((done := asyncio.Event()).set)
        self._wake.set()
        await done.wait()
        return not self._failing

    async def drain(self) -> None:
        """Wait until the broker has all that it will take now."""
        await self.written()
        while self._link.online_since is not None and self._runs:
            await asyncio.sleep(0.01)
            await self.written()

    def tick(self) -> None:
        """Do what can wait for a second, or for a connection."""
        if self.outbox.needs_writing or (len(self.outbox) and self._link.online_since is not None):
            self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            if self.has_unwritten:
                self.before_write(self._changed)
            self._wake.clear()
            after_write, self._after_write, self._writing = self._after_write, [], self.has_unwritten
            changes = self._messages, self._changed, self._delivered
            self._messages, self._changed, self._delivered = [], {}, []
            busy = set(self._runs)
            skipped = busy | self._publisher.backoff.paused if self._link.online_since is not None else None
            runs = await self.worker.run(self._exchange, *changes, skipped)
            self._writing, self._failing = False, not self.outbox.is_stored
            if busy - self._runs.keys():
                self._wake.set()
            for run in runs:
                self._runs[run[0].queue.topic] = deque(run)
                self._send(run[0])
            for then in after_write:
                then()

    def _exchange(
        self,
        messages: list[OutboxMessage],
        values: dict[str, bytes],
        delivered: list[int],
        skipped: set[Hashable] | None,
    ) -> list[list[Outgoing]]:
        self.outbox.write(messages, values, delivered)
        return [] if skipped is None else self.outbox.take(skipped)

    def _send(self, message: Outgoing) -> None:
        topic = message.queue.topic
        payload = shortened(message.payload, self._publisher.room(topic))
        self._publisher.send(topic, payload, partial(self._answered, topic, len(payload)), message.queue)

    def _answered(self, topic: str, size: int, taken: bool) -> None:
        run, room = self._runs[topic], self._publisher.room(topic)
        if taken:
            self._delivered.append(run.popleft().seq)
        elif size <= room:
            run.clear()
        elif len(shortened(run[0].payload, room)) < size:  # The limit has only now become known.
            self._publisher.backoff.forget(run[0].queue)
        elif run[0].queue.alarm:
            run.clear()
        else:  # An answer or advisory that cannot fit has been reported, and must not block later ones.
            self._publisher.backoff.forget(run[0].queue)
            self._delivered.append(run.popleft().seq)
        if run:
            self._send(run[0])
            return
        del self._runs[topic]
        if len(self.outbox) > len(self._delivered):  # If not, the removals can share a later write.
            self._wake.set()
