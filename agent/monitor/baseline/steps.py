"""A table of the steps that the tracker has ended: the form in which the baseline remembers running."""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from agent.monitor.baseline.conditions_kernel import STEP_SECONDS
from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.known_faults import KnownFaults
from agent.monitor.baseline.tracker_kernel import AGE, NOVELTY, TESTS, TS
from agent.monitor.frames import Floats

SLOTS = 1 + TESTS


class Steps(msgspec.Struct):
    """`tracker_kernel` names the columns of `stamps` and the slots of `values`.

    After the channels, `values` has a column for whether the machine ran, and its lags.
    """

    names: list[str]
    stamps: np.ndarray  # (n, 4)
    values: np.ndarray  # (n, SLOTS, channels + 1), float32

    def __post_init__(self) -> None:
        count = len(self.stamps)
        if (self.stamps.shape, self.values.shape) != ((count, 4), (count, SLOTS, len(self.names) + 1)):
            raise ValueError(f"steps of {len(self.names)} channels cannot have the shape {self.values.shape}")

    def __len__(self) -> int:
        return len(self.stamps)

    def __getitem__(self, rows: slice | np.ndarray) -> "Steps":
        return Steps(self.names, self.stamps[rows], self.values[rows])

    def __add__(self, later: "Steps") -> "Steps":
        stamps, values = np.vstack([self.stamps, later.stamps]), np.vstack([self.values, later.values])
        return Steps(self.names, stamps, values)

    @classmethod
    def blank(cls, names: list[str], count: int = 0) -> "Steps":
        return cls(names, np.zeros((count, 4)), np.full((count, SLOTS, len(names) + 1), np.nan, np.float32))

    @property
    def ts(self) -> Floats:
        return self.stamps[:, TS]

    @property
    def ages(self) -> Floats:
        return self.stamps[:, AGE]

    @property
    def novelty(self) -> Floats:
        return self.stamps[:, NOVELTY]

    def within(self, known: KnownFaults) -> np.ndarray:
        """Which steps may hold a frame of a known fault. A step's time is that of its last frame."""
        gaps = np.abs(np.diff(self.ts, prepend=-np.inf))
        return known.cover(self.ts - 0.999 * np.minimum(gaps, STEP_SECONDS), self.ts)

    def mask(self, names: Collection[str]) -> np.ndarray:
        """Which of the channels are among `names`."""
        chosen = set(names)
        return np.array([name in chosen for name in self.names])

    def slot(self, slot: int | slice) -> Floats:
        """A copy in double precision, of the channels alone."""
        return self.values[:, slot, :-1].astype(float)

    def conditions(self) -> Floats:
        """As `Conditions` gave them. They mean something only for channels that were not judged."""
        conditions = self.values[:, :CONDITIONS].astype(float)
        conditions[:, 0] = np.where(np.isnan(conditions[:, 0]), conditions[:, 1], conditions[:, 0])
        return conditions

    def under(self, names: Sequence[str]) -> "Steps":
        """With the channels `names`; those that it lacks are blank."""
        if names == self.names:
            return self
        column, result = (
            {name: index for index, name in enumerate(self.names)},
            Steps.blank(list(names), len(self)),
        )
        kept = [index for index, name in enumerate(names) if name in column]
        result.values[:, :, [*kept, -1]] = self.values[:, :, [*(column[names[index]] for index in kept), -1]]
        result.stamps[:] = self.stamps
        return result
