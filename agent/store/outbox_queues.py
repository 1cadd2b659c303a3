"""The order in which the outbox's messages leave, and which of them a full outbox can spare."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, Self

import msgspec

from agent.monitor.events import AlarmChange

RUN = 16  # messages of one topic that are handed out before the delivered ones are removed
_OVERHEAD = 64
_seq = attrgetter("seq")


class Queue(NamedTuple):
    """Messages that must arrive in order: one alarm's events, or all of a topic that has no alarms."""

    topic: str
    alarm: str


class _Event(msgspec.Struct):
    alarm: str
    change: AlarmChange
    active: bool
    state: str


_decode_event = msgspec.json.Decoder(_Event).decode


@dataclass(slots=True, eq=False)
class Entry:
    seq: int
    importance: int
    queue: Queue
    size: int
    change: AlarmChange | None = None
    active: bool = False  # after the change, like `shelved`
    shelved: bool = False
    may_be_out: bool = False  # so that the broker may have it

    @classmethod
    def of(cls, seq: int, importance: int, topic: str, payload: bytes) -> Self:
        size = len(topic) + len(payload) + _OVERHEAD
        try:
            event = _decode_event(payload)
        except (ValueError, RecursionError):
            return cls(seq, importance, Queue(topic, ""), size)
        queue, shelved = Queue(topic, event.alarm), event.state == "shelved"
        return cls(seq, importance, queue, size, event.change, event.active, shelved)


class Queues:
    """An index of the waiting messages, without their payloads."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.bytes = 0
        self._queues: dict[Queue, list[Entry]] = {}

    def add(self, entry: Entry, *, from_earlier_run: bool = False) -> None:
        queue = self._queues.setdefault(entry.queue, [])
        if queue:
            entry.queue = queue[0].queue  # one copy of the names
        entry.may_be_out = from_earlier_run and len(queue) < RUN
        queue.append(entry)
        self.entries[entry.seq] = entry
        self.bytes += entry.size

    def remove(self, seq: int) -> None:
        if entry := self.entries.pop(seq, None):
            self.bytes -= entry.size
            queue = self._queues[entry.queue]
            del queue[bisect_left(queue, seq, key=_seq)]
            if not queue:
                del self._queues[entry.queue]

    def next_runs(self, skipped: Container[object]) -> Iterator[list[Entry]]:
        """For each topic, its oldest messages. `skipped` are the topics and queues to leave out."""
        heads: dict[str, list[list[Entry]]] = defaultdict(list)
        for name, queue in self._queues.items():
            if name not in skipped and name.topic not in skipped:
                heads[name.topic].append(queue[:RUN])
        return (list(islice(heapq.merge(*each, key=_seq), RUN)) for each in heads.values())

    def spare(self, candidates: Iterable[int]) -> Iterator[list[Entry]]:
        """Groups that can go, the least important and then the oldest first. Remove each before the next."""
        for entry in sorted(map(self.entries.__getitem__, candidates), key=attrgetter("importance", "seq")):
            if entry.seq in self.entries and (group := self._spare_from(entry)):
                yield group

    def _spare_from(self, first: Entry) -> list[Entry]:
        """Events go only in a group that leaves their alarm as it found it, and never an alarm's latest."""
        if first.change in (None, "acknowledged", "escalated"):
            return [first]
        queue = self._queues[first.queue]
        start = bisect_left(queue, first.seq, key=_seq)
        if first.may_be_out or first.change == "cleared":
            return []
        if first.change == "raised":
            before = False, False
        elif start:
            before = queue[start - 1].active, queue[start - 1].shelved
        else:
            return []
        for end in range(start, len(queue) - 1):
            if queue[end].change == "cleared" and any(before):  # It answers a rise from before the group.
                break
            if (queue[end].active, queue[end].shelved) == before:
                return queue[start : end + 1]
        return []
