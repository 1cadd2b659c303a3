"""Telling a message that the broker hangs up on from a link that merely breaks."""

import sys
import time
from dataclasses import dataclass

STRIKES = 3  # hang-ups in a row on one topic, each with its message alone in flight, that make a refusal
SIZE_LIMIT_FOR = 3600.0


@dataclass(slots=True)
class _Record:
    strikes: int = 0
    largest_taken: int = 0  # on any topic, since this one fell under suspicion


class Suspects:
    """The topics that were in flight at a hang-up, or were refused, until one of their messages is taken."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._size_limit, self._size_limit_until = 0, 0.0

    def __contains__(self, topic: str) -> bool:
        return topic in self._records

    @property
    def size_limit(self) -> int:
        """A guess at the largest packet that the broker takes. MQTT 3.1.1 cannot state it."""
        return self._size_limit if time.monotonic() < self._size_limit_until else sys.maxsize

    def is_likely(self, topic: str) -> bool:
        """Whether one more hang-up would count as a refusal."""
        return topic in self._records and self._records[topic].strikes >= STRIKES - 1

    def hung_up(self, topic: str, size: int, *, alone: bool) -> bool:
        """Whether this counts as a refusal. Size is blamed only if smaller packets pass, and no larger."""
        record = self._records.setdefault(topic, _Record())
        record.strikes += alone
        if not alone or record.strikes < STRIKES:
            return False
        if 0 < record.largest_taken < size:
            self._size_limit = min(self.size_limit, max(record.largest_taken, size // 2))
            self._size_limit_until = time.monotonic() + SIZE_LIMIT_FOR
        return True

    def refused(self, topic: str) -> None:
        self._records.setdefault(topic, _Record()).strikes = STRIKES - 1

    def taken(self, topic: str, size: int) -> None:
        self._records.pop(topic, None)
        self._size_limit = max(self._size_limit, size)
        for record in self._records.values():
            record.largest_taken = max(record.largest_taken, size)
