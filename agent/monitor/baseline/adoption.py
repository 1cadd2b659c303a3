"""The three ways in which a departure becomes normal: a dismissal, a repair, and a step that has lasted."""

from collections.abc import Callable

import msgspec
import numpy as np

from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.level_log import CHANGED_AFTER, LevelLog
from agent.monitor.baseline.limits import Limits
from agent.monitor.baseline.tracker_kernel import LONG, MEDIUM, SAME_TROUBLE, SHORT, UNEXPLAINED
from agent.monitor.frames import Floats
from agent.monitor.saving import Table

_CHANCE = 0.4  # of a limit: about what noise adds to a trouble's peak
_MARGIN = 1.15  # for the same thing being a little larger next time


class Misjudged(msgspec.Struct):
    """From `start` to `end`, a sound machine would have read `levels` more than was expected, in spreads.

    That is so between a repair and the learning of its levels, and the other way while a step is `changed`.
    """

    start: float
    end: float
    levels: Table


def accept(state: ChannelState, limits: Limits, channels: np.ndarray) -> None:
    """Move the limits of `channels` (a mask) out beyond their latest trouble."""
    peaks = state.peaks - _CHANCE * np.nan_to_num(limits.widths, posinf=0)
    # Whichever average saw it, the others would too if it lasted longer, or has only just begun.
    level = np.maximum(peaks[:, SHORT], np.outer([-1, 1], state.previous * state.troubled))
    peaks[:, : LONG + 1] = np.maximum(peaks[:, : LONG + 1], level[:, None])
    state.accepted[..., channels] = np.maximum(state.accepted, _MARGIN * peaks)[..., channels]
    state.troubled[channels] = state.troubled_since[channels] = 0


def repaired_levels(
    state: ChannelState,
    limits: Limits,
    log: LevelLog,
    repair: Interval,
    known: KnownFaults,
    span: float,
    spans: int,
) -> Floats | None:
    """The new level of each channel that a repair changed, else 0. None while it is too soon to tell."""
    found = log.repaired(repair, known, span, spans, _least_step(limits), -state.changed)
    if found is None:
        return None
    levels, answered = _worth_moving_to(found, limits), ~np.isnan(found) & (state.changed != 0)
    state.accepted[..., (levels != 0) | answered] = state.changed[answered] = 0
    return levels


def lasting_levels(
    state: ChannelState, limits: Limits, log: LevelLog, age: float, reported: Callable[[], np.ndarray]
) -> Floats:
    """The new level of each channel that stepped 21 days ago and has been flat since, else 0.

    One that stood in alarm all that time is `changed`. One that was dismissed just moves. One whose trouble
    is `reported` as a fault stays where it is.
    """
    since = np.where(age - state.troubled_at < SAME_TROUBLE, state.troubled_since, 0)
    overdue = (since > 0) & (age - since >= CHANGED_AFTER)
    dismissed = (since == 0) & state.accepted[:, LONG].any(axis=0)
    if not (overdue | dismissed).any():
        return np.zeros(len(since))
    found = log.lasting_steps(age, 2 * _least_step(limits), limits.widths[1, MEDIUM])
    levels = np.where(reported() & (since > 0), 0, _worth_moving_to(found, limits))
    if levels[overdue].any():  # Channels that stepped with it go with it, in alarm or not.
        state.changed += levels * ~dismissed
    else:
        levels *= dismissed
    # The old level stays normal too, so that going back to it is no alarm.
    back = np.zeros(state.accepted.shape[1:])
    back[: LONG + 1] = levels
    if len(limits.relations):
        back[UNEXPLAINED] = levels @ limits.relations
    state.accepted[:] = np.maximum(
        state.accepted + np.array([back, -back]) * np.where([back < 0, back > 0], _MARGIN, 1), 0
    )
    return levels


def shift(state: ChannelState, log: LevelLog, levels: Floats) -> None:
    """Expect each channel to read `levels` more than before."""
    moved = np.flatnonzero(levels)
    state.shift += levels
    log.levels.rows -= levels
    state.averages[:, moved] = state.cut[:, moved] = 0
    state.troubled[moved] = state.troubled_since[moved] = state.troubled_at[moved] = 0


def _worth_moving_to(levels: Floats, limits: Limits) -> Floats:
    return np.where(np.abs(levels) > _least_step(limits) / 2, levels, 0)


def _least_step(limits: Limits) -> Floats:
    """Half of the least shift of one channel that some test would call out."""
    gain = np.diag(limits.relations) if len(limits.relations) else 0
    unexplained = limits.widths[1, UNEXPLAINED] / np.maximum(gain, 1e-300)
    result: Floats = np.minimum(limits.widths[1, : LONG + 1].min(axis=0), unexplained) / 2
    return result
