"""What a device's histories share: threads that write them, and memory for what is not yet written."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

MAX_UNWRITTEN_BYTES = 2**25
BATCH_BYTES = 2**18
_THREADS = 4


class Buffered(Protocol):
    @property
    def unwritten_bytes(self) -> int: ...

    def flush(self) -> None: ...


class WriteBehind:
    def __init__(self, max_bytes: int = MAX_UNWRITTEN_BYTES) -> None:
        self.members: set[Buffered] = set()
        self._max_bytes = max_bytes
        self._threads = ThreadPoolExecutor(_THREADS, "history")
        self._flushing: set[Buffered] = set()

    @property
    def batch_bytes(self) -> float:
        """How much is worth a write. Histories that merely wait for that much must not fill the memory."""
        return min(BATCH_BYTES, self._max_bytes / (8 * len(self.members) or 1))

    def is_full_for(self, member: Buffered) -> bool:
        """Each may always use an equal share, so one that cannot be written costs no other a row."""
        members = list(self.members)
        return (
            member.unwritten_bytes * len(members) >= self._max_bytes
            and sum(each.unwritten_bytes for each in members) >= self._max_bytes
        )

    def flush_soon(self, member: Buffered) -> None:
        if member not in self._flushing:
            self._flushing.add(member)
            self._threads.submit(self._flush, member)

    def _flush(self, member: Buffered) -> None:
        with suppress(OSError):  # The changes go on waiting, and the next sync reports it.
            try:
                member.flush()
            finally:
                self._flushing.discard(member)
