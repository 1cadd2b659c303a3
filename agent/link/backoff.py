"""Pauses before what the broker refused is tried again."""

import time
from collections.abc import Hashable

FIRST, LONGEST = 1.0, 300.0


class Backoff:
    """Each key's pause doubles with every refusal in a row."""

    def __init__(self) -> None:
        self._lengths: dict[Hashable, float] = {}
        self._ends: dict[Hashable, float] = {}

    @property
    def paused(self) -> set[Hashable]:
        return set(filter(self.is_paused, self._ends))

    def is_paused(self, key: Hashable) -> bool:
        return key in self._ends and time.monotonic() < self._ends[key]

    def pause(self, key: Hashable) -> None:
        self._lengths[key] = min(2 * self._lengths[key], LONGEST) if key in self._lengths else FIRST
        self._ends[key] = time.monotonic() + self._lengths[key]

    def forget(self, key: Hashable) -> None:
        self._lengths.pop(key, None)
        self._ends.pop(key, None)

    def end_pauses(self) -> None:
        self._ends.clear()
