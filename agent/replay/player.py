"""Plays a stream through a monitor, and releases each late label when it would have arrived."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.outcome import Outcome
from agent.replay.logs.options import Notes
from agent.times import CALENDAR_START

# The monitor takes a time before 2001 for a board's milliseconds, so such a log is played this much later.
_EARLY_LOG_SHIFT = 2.0**30


class OrderTally(msgspec.Struct):
    """What became of the work orders. One that arrives `after_end` of the log helps only a saved model."""

    accepted: int = 0
    refused: list[str] = []
    after_end: int = 0


class Player:
    def __init__(self, monitor: Monitor, orders: Iterable[tuple[float, Label]], notes: Notes) -> None:
        self._monitor, self._waiting, self._notes = monitor, deque(orders), notes
        self._shift: float | None = None
        self.late_labels = OrderTally()

    def play(self, stream: Iterable[Frames | Label]) -> Iterator[tuple[Frames, Outcome]]:
        for item in stream:
            if isinstance(item, Label):
                self._release(item)
                continue
            for frames in self._between_arrivals(item):
                yield frames, self._process(frames)
        self.late_labels.after_end = len(self._waiting)
        for _, label in self._waiting:
            self._release(label)
        self._monitor.finish_training()

    def _between_arrivals(self, frames: Frames) -> Iterator[Frames]:
        if self._waiting:
            times = np.fmax.accumulate(np.where(frames.ts >= CALENDAR_START, frames.ts, frames.arrival))
            if np.isnan(times[-1]) and not self._monitor.frames:
                raise InputError(
                    "work orders need a log with dates or Unix times; name their column with --time"
                )
            times = np.nan_to_num(times)
        start = 0
        while self._waiting and self._waiting[0][0] < times[-1]:
            arrival, label = self._waiting.popleft()
            end = int(np.searchsorted(times, arrival, side="right"))
            if end > start:
                yield frames[start:end]
            start = end
            self._release(label)
        yield frames[start:]

    def _release(self, label: Label) -> None:
        try:
            self.late_labels.accepted += self._monitor.label(label)
        except InputError as error:
            self.late_labels.refused.append(f"{label.id}: {error}")
            self._notes.say(f"order {label.id!r} is refused: {error}")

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
