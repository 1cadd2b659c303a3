"""What came of a batch of frames."""

from dataclasses import dataclass

import numpy as np

from agent.monitor.events import Event
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings


@dataclass(frozen=True, slots=True)
class Outcome:
    events: list[Event]
    ts: Floats  # (n,) the frames' own times, as Unix time
    probabilities: Floats  # (n, labels), each made before its own label was learnt
    decisions: np.ndarray  # (n, labels) bool, not debounced
    abnormal: np.ndarray  # (n,) bool, debounced, from the baseline alone
    running: np.ndarray  # (n,) bool
    severity: Floats  # (n,) near 0 when healthy, 1 at the limit of `abnormal`; 0 without a baseline
    readings: Floats  # (n, signals) without error values
    life_left: Floats  # (n, 3) seconds to failure, then its 80% interval; NaN without grounds

    @classmethod
    def joined(cls, parts: list["Outcome"], settings: MonitorSettings) -> "Outcome":
        if len(parts) == 1:
            return parts[0]
        if not parts:
            none, labels = np.empty(0), np.empty((0, len(settings.labels)))
            readings = np.empty((0, len(settings.signals)))
            return cls([], none, labels, labels > 0, none > 0, none > 0, none, readings, np.empty((0, 3)))
        arrays = [np.concatenate([getattr(part, field) for part in parts]) for field in cls.__slots__[1:]]
        return cls([event for part in parts for event in part.events], *arrays)
