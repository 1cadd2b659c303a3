"""The stored form of an asset's baseline."""

import msgspec
import numpy as np

from agent.monitor.baseline.conditions_kernel import CLOCK, Conditions
from agent.monitor.baseline.episode_kernel import TOTALS, Episode
from agent.monitor.baseline.known_faults import Interval
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.roles import Kind
from agent.monitor.baseline.saved_regime import SavedRegime
from agent.monitor.saving import Table
from agent.monitor.settings import Regime


class Learnt(msgspec.Struct):
    """All that a rebaseline starts afresh. A baseline id is epoch x 64 + regime."""

    epoch: int = 0
    kinds: dict[str, Kind] = {}
    derived: dict[str, str] = {}
    regimes: dict[int, SavedRegime] = {}


class Undo(msgspec.Struct):
    """What stood before the last `rebaseline` or `dismiss`."""

    action: str
    age: float
    learnt: Learnt | None = None
    states: dict[int, Table] = {}
    label: str | None = None  # that a dismissed fault was given
    orders: dict[str, Interval] = {}


class SavedBaseline(msgspec.Struct):
    regime: Regime | None
    categories: list[str]  # of the regime's channel, whose places number the regimes
    learnt: Learnt
    references: dict[int, Reference]
    lags: Table
    clock: np.ndarray
    episode: Table
    episode_totals: np.ndarray
    last_regime: int = 0
    undo: Undo | None = None
    orders: dict[str, Interval] | None = None  # that call the machine faulty; None if they were not yet kept
    now: float = 0  # the time of the latest frame

    def __post_init__(self) -> None:
        sizes = len(self.lags.rows), self.clock.shape, len(self.episode.rows), self.episode_totals.shape
        if sizes != (Conditions.ROWS, (CLOCK,), Episode.ROWS, (TOTALS,)) or np.isnan(self.clock).any():
            raise ValueError(f"a baseline's state cannot have the sizes {sizes}")

    @classmethod
    def empty(cls, regime: Regime | None) -> "SavedBaseline":
        lags, episode = (Table([], np.empty((rows, 0))) for rows in (Conditions.ROWS, Episode.ROWS))
        return cls(regime, [], Learnt(), {}, lags, np.zeros(CLOCK), episode, np.zeros(TOTALS))
