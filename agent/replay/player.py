"""Plays a stream through a monitor, and releases each late label when it would have arrived."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats, Frames
from agent.monitor.monitor import Monitor
from agent.monitor.outcome import Outcome
from agent.times import CALENDAR_START

# The monitor takes a time before 2001 for a board's milliseconds, so such a log is played this much later.
_EARLY_LOG_SHIFT = 2.0**30


class OrderTally(msgspec.Struct):
    """What became of the work orders. One that arrives `after_end` of the log helps only a saved model."""

    accepted: int = 0
    refused: list[str] = []
    after_end: int = 0


class Player:
    """`orders` are in order of arrival. The stream is read only as far as it is played."""

    def __init__(
        self,
        monitor: Monitor,
        stream: Iterable[Frames | Label],
        orders: Iterable[tuple[float, Label]],
        say: Callable[[str], None],
    ) -> None:
        self._monitor, self._stream, self._waiting, self._say = monitor, iter(stream), deque(orders), say
        self._shift: float | None = None
        self._held: tuple[Frames, Floats] | None = None
        self.accepted: list[Label] = []
        self.late_labels = OrderTally()

    @property
    def next_arrival(self) -> float:
        return self._waiting[0][0] if self._waiting else math.inf

    @property
    def has_frames(self) -> bool:
        """Whether any were left when it last stopped playing."""
        return self._held is not None

    def time_ahead(self, frames: int = 1) -> float:
        """The time of the next frame, or of one up to `frames` ahead. Infinite after the last."""
        return float(self._held[1][:frames][-1]) if self._held else math.inf

    def play(self, until: float = math.inf) -> Iterator[tuple[Frames, Outcome]]:
        """The frames up to and including that time, and the orders that have arrived by then."""
        while self._waiting and self.next_arrival <= until:
            yield from self._frames_until(self.next_arrival)
            self.late_labels.after_end += not self._held
            self._release(self._waiting.popleft()[1])
        yield from self._frames_until(until)

    def _frames_until(self, time: float) -> Iterator[tuple[Frames, Outcome]]:
        while held := self._held or self._read():
            frames, times = held
            end = int(np.searchsorted(times, time, side="right"))
            self._held = (frames[end:], times[end:]) if end < len(frames) else None
            if end:
                yield frames[:end], self._process(frames[:end])
            if self._held:
                return

    def _read(self) -> tuple[Frames, Floats] | None:
        """The next frames, each with the latest date so far."""
        for item in self._stream:
            if isinstance(item, Label):
                self._release(item)
                continue
            times = np.fmax.accumulate(np.where(item.ts >= CALENDAR_START, item.ts, item.arrival))
            if self._waiting and np.isnan(times[-1]) and not self._monitor.frames:
                raise InputError(
                    "work orders need a log with dates or Unix times; name their column with --time"
                )
            return item, np.nan_to_num(times)
        return None

    def _release(self, label: Label) -> None:
        try:
            self.late_labels.accepted += self._monitor.label(label)
            self.accepted.append(label)
        except InputError as error:
            self.late_labels.refused.append(f"{label.id}: {error}")
            self._say(f"order {label.id!r} is refused: {error}")

    def _process(self, frames: Frames) -> Outcome:
        if self._shift is None:
            early = (frames.ts < CALENDAR_START).sum() > (frames.ts >= CALENDAR_START).sum()
            self._shift = _EARLY_LOG_SHIFT if early and np.isnan(frames.arrival).all() else 0
        if not (shift := self._shift):
            return self._monitor.process(frames)
        outcome = self._monitor.process(replace(frames, ts=frames.ts + shift))
        events = []
        for event in outcome.events:
            times = {key: time - shift for key in ("ts", "since") if (time := getattr(event, key, None))}
            events.append(msgspec.structs.replace(event, **times))
        return replace(outcome, ts=np.round(outcome.ts - shift, 6), events=events)
