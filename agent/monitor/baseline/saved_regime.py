"""All that one regime's baseline has learnt, in the form in which it is stored."""

from copy import deepcopy
from itertools import compress

import msgspec
import numpy as np

from agent.monitor.baseline import memory
from agent.monitor.baseline.adoption import Misjudged
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY, STEPS_PER_REVIEW
from agent.monitor.baseline.dismissals import Revoked
from agent.monitor.baseline.first_baseline import FirstBaseline
from agent.monitor.baseline.fit import Fit
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.level_log import LevelLog
from agent.monitor.baseline.steps import Steps
from agent.monitor.saving import Table

MOST_UNREVIEWED = 2 * STEPS_PER_REVIEW


class Move(msgspec.Struct):
    """How far a repair moved the expected levels, and the time from which that was measured."""

    measured: Interval
    levels: Table


class SavedRegime(msgspec.Struct):
    state: Table
    totals: np.ndarray  # the tracker's
    memory: Steps
    unreviewed: Steps
    levels: LevelLog
    first: FirstBaseline | None = None  # for the channels that have no baseline yet
    fit: Fit | None = None
    span: float = DAY  # the running time of the first baseline, up to a day
    reviewed_at: float = 0
    repairs: dict[str, Interval] = {}  # the work orders whose effect is yet to be seen
    revoked: dict[str, Revoked] = {}  # by work order
    labelled_at: float = 0  # the age at the last frame that was labelled faulty
    orders_changed: bool = False  # since the last fit
    unsound: list[str] = []  # channels that were learnt from a known fault, and wait for its end
    former: "SavedRegime | None" = None  # what stood before such channels were given up
    moves: dict[str, Move] = {}  # by work order
    misjudged: list[Misjudged] = []  # the latest

    def __post_init__(self) -> None:
        names, fit = self.state.names, self.fit
        if (
            self.totals.shape != (2,)
            or not np.isfinite(self.totals).all()
            or len(self.unreviewed) > MOST_UNREVIEWED
            or not names == self.memory.names == self.unreviewed.names == self.levels.levels.names
            or (fit and not len(names) == len(fit.limits.judged) == len(fit.expectation.intercepts))
        ):
            raise ValueError("the parts of a baseline do not match")

    @classmethod
    def empty(cls, names: list[str]) -> "SavedRegime":
        return cls(
            ChannelState(names).table,
            np.zeros(2),
            Steps.blank(names),
            Steps.blank(names),
            LevelLog.empty(names),
        )

    def copy(self) -> "SavedRegime":
        """It shares the parts that are replaced rather than changed."""
        return deepcopy(self, {id(part): part for part in (self.first, self.fit, self.former)})

    def learnt_from(self, known: KnownFaults) -> list[str]:
        """The channels whose normal is that of a known fault."""
        if not self.fit:
            return []
        state = ChannelState(self.state.names, self.state)
        learnt = memory.proven(self.memory, state, self.reviewed_at, self.span)
        founded = memory.founded_on(
            self.memory.within(known), self.memory, learnt, state, self.fit.expectation
        )
        return list(compress(self.state.names, founded))
