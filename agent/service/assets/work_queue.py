"""What waits for one asset's monitor, in order: frames, and turns at using it for something else."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

import msgspec

from firmware_bridge.decoder import Frame

MAX_BYTES = 2**21  # as JSON
_FRAME_BYTES = 16  # A frame takes memory however little it holds.


@dataclass
class Turn:
    is_patient: bool
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _Arrived:
    frames: list[Frame]
    arrival: float
    size: int | None = None


class WorkQueue:
    """Most frames are taken as soon as they come, so they are measured only when `size` asks."""

    def __init__(self) -> None:
        self._items: deque[_Arrived | Turn] = deque()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._items)

    def is_full(self) -> bool:
        return self.size() > MAX_BYTES

    def size(self) -> int:
        for item in reversed(self._items):
            if isinstance(item, _Arrived):
                if item.size is not None:
                    break
                item.size = _size(item.frames)
                self._bytes += item.size
        return self._bytes

    def add_frames(self, frames: list[Frame], arrival: float) -> None:
        self._items.append(_Arrived(frames, arrival))

    def add_turn(self, *, is_patient: bool) -> Turn:
        self._items.append(turn := Turn(is_patient))
        return turn

    def turn_away(self) -> None:
        """Wake, in order, those who would rather not wait for their turn. They find it over."""
        for item in self._items:
            if isinstance(item, Turn) and not item.is_patient:
                item.over.set()
                item.granted.set()

    def take_turn(self) -> Turn | None:
        """The next item, if it is a turn."""
        if self._items and isinstance(first := self._items[0], Turn):
            self._items.popleft()
            return first
        return None

    def take_frames(self, most: int) -> list[tuple[list[Frame], float]]:
        """Up to `most` of the frames that come before the next turn, with their arrival times."""
        taken, items = [], self._items
        while most and items and isinstance(first := items[0], _Arrived):
            frames = first.frames
            if len(frames) > most:
                frames, first.frames = frames[:most], frames[most:]
            else:
                items.popleft()
                self._bytes -= first.size or 0
            taken.append((frames, first.arrival))
            most -= len(frames)
        return taken


def _size(frames: list[Frame]) -> int:
    try:
        return len(msgspec.json.encode(frames)) + _FRAME_BYTES * len(frames)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return MAX_BYTES // 8
