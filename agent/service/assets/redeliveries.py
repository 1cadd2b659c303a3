"""Recognising a message that the broker sends again, after a lost connection or a restart of the agent."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from agent.link.inbox import Inbound

_PAGES = _PER_PAGE = 256  # a place for each packet id, and so for all that can be in flight
_PAGE_NAMES = [f"deliveries/{page}" for page in range(_PAGES)]
_BEGUN = "deliveries/begun"

Delivery = tuple[int, int]  # the packet id, and a checksum that is never 0


class Progress(NamedTuple):
    """How many frames of a message an asset has been through, while the message is not yet finished."""

    delivery: Delivery
    asset: str
    frames: int


def delivery_of(message: Inbound) -> Delivery:
    return message.packet_id, zlib.crc32(message.payload, zlib.crc32(message.topic.encode())) or 1


class Redeliveries:
    """The last finished message under each packet id, for the whole device, in 256 KiB.

    The broker flags what it sends again, but also where its first try was lost, so the flag is not enough.
    """

    def __init__(self, stored: Mapping[str, bytes]) -> None:
        self._pages = np.zeros((_PAGES, _PER_PAGE), np.uint32)
        self._checksums = self._pages.reshape(-1).data
        self._changed: set[int] = set()
        for page, name in zip(self._pages, _PAGE_NAMES, strict=True):
            if len(stored.get(name, b"")) == page.nbytes:
                page[:] = np.frombuffer(stored[name], page.dtype)
        self._begun: dict[tuple[Delivery, str], int] = {}  # by an earlier run
        with suppress(KeyError, ValueError):  # absent, or damaged
            for each in msgspec.json.decode(stored[_BEGUN], type=list[Progress]):
                self._begun[each.delivery, each.asset] = max(0, each.frames)

    def is_finished(self, delivery: Delivery) -> bool:
        return bool(self._checksums[delivery[0]] == delivery[1])

    def finish(self, delivery: Delivery) -> None:
        self._checksums[delivery[0]] = delivery[1]
        self._changed.add(delivery[0] // _PER_PAGE)

    def resume(self, delivery: Delivery, asset: str, *, duplicate: bool) -> int:
        """The number of the message's frames that an earlier run has been through."""
        if not duplicate:  # The broker repeats what it must before it sends anything new.
            self._begun.clear()
        return self._begun.pop((delivery, asset), 0) if self._begun else 0

    def take_changes(self, begun: list[Progress]) -> dict[str, bytes]:
        """The values to store, which must go with the alarm states that these messages led to."""
        pages, self._changed = self._changed, set()
        earlier = [Progress(*key, frames) for key, frames in self._begun.items()]
        values = {_PAGE_NAMES[page]: self._pages[page].tobytes() for page in pages}
        return values | {_BEGUN: msgspec.json.encode(earlier + begun)}
