"""The frames of a first baseline, evenly thinned to a fixed size, and how far it has come."""

import msgspec
import numpy as np

from agent.monitor.baseline.known_faults import KnownFaults
from agent.monitor.frames import Floats
from agent.monitor.settings import BaselineSettings
from agent.times import seconds

# Whole blocks are kept or dropped, so that the step from one frame to the next can still be measured.
BLOCK = 64
_MOST_ROWS = 1024
FIRST_ESTIMATE = 16


class Sample(msgspec.Struct):
    """Column 0 of `rows` is the frame's place, and 1 its time.

    Only steady frames with a reading count, so that thinning leaves enough of a channel that seldom has one.
    """

    names: list[str]
    rows: np.ndarray
    frames: int = 0
    dropped: int = 0  # of `frames`, as faulty
    duration: float = 0
    stride: int = 1
    next_estimate: int = FIRST_ESTIMATE  # in frames `seen`
    withheld: int = 0  # besides `frames`: those known to be faulty when they came

    def __post_init__(self) -> None:
        if self.rows.shape[1:] != (len(self.names) + 2,) or self.stride < 1:
            raise ValueError(
                f"a sample of {len(self.names)} channels cannot have the shape {self.rows.shape}"
            )

    @classmethod
    def empty(cls, names: list[str]) -> "Sample":
        return cls(names, np.empty((0, len(names) + 2)))

    @property
    def readings(self) -> Floats:
        return self.rows[:, 2:]

    @property
    def seen(self) -> int:
        return self.frames + self.withheld

    def progress(self, wanted: BaselineSettings) -> float:
        duration = seconds(wanted.duration)
        return min(
            (self.frames - self.dropped) / wanted.frames, self.duration / duration if duration else 1, 1
        )

    def room(
        self,
        elapsed: Floats,
        steady: np.ndarray,
        faulty: np.ndarray,
        readings: Floats,
        wanted: BaselineSettings,
    ) -> int:
        """How many of the coming frames can be added before an estimate or the fit is due."""
        counted = _counted(steady, readings)
        frames = self.frames - self.dropped + np.cumsum(counted & ~faulty)
        due = (self.seen + np.cumsum(counted) >= self.next_estimate) | (
            (frames >= wanted.frames)
            & (self._durations(steady & ~faulty, elapsed) >= seconds(wanted.duration))
        )
        return int(due.argmax()) + 1 if due.any() else len(steady)

    def add(
        self, ts: Floats, elapsed: Floats, steady: np.ndarray, faulty: np.ndarray, readings: Floats
    ) -> None:
        if faulty.any():
            self.withheld += int(_counted(steady & faulty, readings).sum())
            steady = steady & ~faulty
        counted = _counted(steady, readings)
        places = self.frames + np.cumsum(counted) - 1
        kept = counted & (places // BLOCK % self.stride == 0)
        if kept.any():
            self.rows = np.vstack([self.rows, np.column_stack([places, ts, readings])[kept]])
        self.frames = int(places[-1]) + 1
        self.duration = float(self._durations(steady, elapsed)[-1])
        while self.frames > self.stride * _MOST_ROWS:
            self.stride *= 2
            self.rows = self.rows[self.rows[:, 0] // BLOCK % self.stride == 0]

    def drop(self, known: KnownFaults) -> None:
        """Take the faulty stretches out, to be made up for by later running."""
        faulty = known.cover(self.rows[:, 1])
        share = float(faulty.mean()) if len(faulty) else 0
        self.rows, self.duration = self.rows[~faulty], self.duration * (1 - share)
        self.dropped += round(share * (self.frames - self.dropped))
        if share:
            self.next_estimate = 0

    def _durations(self, steady: np.ndarray, elapsed: Floats) -> Floats:
        # Summed in order from the running total, so that rounding does not depend on the batch size.
        steps: Floats = elapsed * steady
        steps[0] += self.duration
        return np.cumsum(steps)


def _counted(steady: np.ndarray, readings: Floats) -> np.ndarray:
    result: np.ndarray = steady & ~np.isnan(readings).all(axis=1)
    return result
