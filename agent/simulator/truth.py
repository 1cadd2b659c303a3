"""What happened to a machine besides wear, for a benchmark to score against."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from agent.monitor.frames import Floats

GlitchKind = Literal["gap", "probe", "register", "dropped"]


@dataclass(frozen=True)
class Glitch:
    """Readings that are wrong or lost from `start` until just before `end`. A gap has no `channel`."""

    kind: GlitchKind
    channel: str | None
    start: float
    end: float

    def rows(self, ts: Floats) -> slice:
        return slice(*np.searchsorted(ts, [self.start, self.end]))


@dataclass(frozen=True)
class Replacement:
    """The part fitted at a repair of `fault`. `changes` are shares of each channel's level before `at`."""

    fault: str
    at: float
    changes: dict[str, float]
    major: bool
