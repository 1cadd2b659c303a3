"""Messages that have been read from the broker and wait for the loop."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

MAX_BYTES = 2**20
OVERLOAD_AFTER = 30.0
_OVERHEAD = 150  # the memory that a message takes beside its payload


class Receipt(Protocol):
    def acknowledge(self) -> None:
        """Tell the broker that it may forget the message."""

    def step_aside(self) -> None:
        """Let later messages be acknowledged before this one."""


class Inbound(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    duplicate: bool
    packet_id: int
    receipt: Receipt | None  # None for frames at QoS 0
    is_request: bool


class Inbox:
    """A queue bounded in bytes. While it is full the link stops reading, and the broker holds the rest.

    Once it has been behind for `OVERLOAD_AFTER`, frames sent at QoS 0 are dropped here, where they can be
    counted, so that requests still get through.
    """

    def __init__(self, is_request: Callable[[str], bool]) -> None:
        self.is_request = is_request
        self.dropped = 0
        self._messages: deque[Inbound] = deque()
        self._bytes = 0
        self._behind_since: float | None = None

    def __len__(self) -> int:
        return len(self._messages)

    def has_room(self) -> bool:
        if self._bytes < MAX_BYTES:
            return True
        if self._behind_since is None:
            self._behind_since = time.monotonic()
        return self._is_overloaded() and self._bytes < 1.5 * MAX_BYTES

    def put(self, message: Inbound, *, expendable: bool) -> None:
        if expendable and self._bytes >= MAX_BYTES and self._is_overloaded():
            self.dropped += 1
        else:
            self._messages.append(message)
            self._bytes += len(message.payload) + _OVERHEAD

    def take(self) -> Inbound | None:
        if not self._messages:
            self._behind_since = None
            return None
        message = self._messages.popleft()
        self._bytes -= len(message.payload) + _OVERHEAD
        return message

    def _is_overloaded(self) -> bool:
        return self._behind_since is not None and time.monotonic() - self._behind_since > OVERLOAD_AFTER
