"""Which of the remembered steps may be learnt from, which are withdrawn, and which make room for new ones."""

import numpy as np

from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.baseline.expectation import Expectation
from agent.monitor.baseline.limits import LEAST_ROWS
from agent.monitor.baseline.robust import quantiles, root_mean_square
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import STRANGE, UNEXPLAINED
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings

_CAPACITY, _LEAST_CAPACITY = 800, 384  # steps, for all regimes and for each
_LONGEST_QUARANTINE = 7 * DAY
_QUARANTINE_SHARE = 0.1  # of the baseline's age
NOVEL = 1.5
_MOST_FAVOURED = 5
_ENOUGH = 4 * LEAST_ROWS  # steps for a channel's baseline to go on from
_DIFFERENT = 1.5  # times as far from the sound steps' level as those are themselves


def capacity(settings: MonitorSettings) -> int:
    regime = settings.regime
    regimes = len(settings.categories.get(regime.channel, ())) or len(regime.edges) + 1 if regime else 1
    return max(_CAPACITY // regimes, _LEAST_CAPACITY)


def quarantine(state: ChannelState, age: float, span: float) -> Floats:
    """How long a step waits before it is learnt, so that an alarm or a work order can still withdraw it."""
    result: Floats = np.minimum(
        span + _QUARANTINE_SHARE * (age - state.learnt_at + span), _LONGEST_QUARANTINE
    )
    return result


def proven(memory: Steps, state: ChannelState, age: float, span: float) -> np.ndarray:
    """(n, channels) whether a step is out of quarantine, and its channel has since been back where it was.

    Weather and chance come back. Wear does not, so it is never learnt, however slow it is.
    """
    until = np.maximum(np.minimum(age - quarantine(state, age, span), state.back_at), state.learnt_at)
    result: np.ndarray = (
        (memory.ages[:, None] <= until) & ~np.isnan(memory.values[:, 0, :-1]) & (state.judged > 0)
    )
    return result


def novel(memory: Steps, age: float, span: float) -> np.ndarray:
    """(n,) steps in new conditions, where there was no level to come back to. They wait less."""
    result: np.ndarray = (memory.novelty > NOVEL) & (memory.ages <= age - span)
    return result


def withdraw_troubles(memory: Steps, state: ChannelState, since: float) -> Steps:
    """Blank each channel that has been in trouble `since` the last review, back through its run-up."""
    troubled = np.flatnonzero(state.withheld_at > since)
    if not len(troubled):
        return memory
    starts = np.where(state.run_up > 0, state.run_up, since)
    for channel in troubled:
        start = max(starts[channel], state.learnt_at[channel])
        memory.values[(memory.ages > start) & (memory.ages <= state.withheld_at[channel]), :, channel] = (
            np.nan
        )
    # One channel's trouble shows in what is unexplained of the others.
    memory.values[:, 1 + UNEXPLAINED, :-1][np.outer(memory.ages > since, state.judged > 0)] = np.nan
    state.run_up[:] = 0
    return memory[(memory.ages <= since) | (memory.novelty <= STRANGE) | (state.troubled_at <= since).all()]


def without(memory: Steps, faulty: np.ndarray) -> Steps:
    """With the `faulty` (n, channels) entries blank. They stay in `memory`, in case an order is retracted."""
    if not faulty.any():
        return memory
    values = memory.values.copy()
    np.copyto(values[:, :, :-1], np.nan, where=faulty[:, None])
    return Steps(memory.names, memory.stamps, values)


def founded_on(
    faulty: np.ndarray, memory: Steps, learnt: np.ndarray, state: ChannelState, expectation: Expectation
) -> np.ndarray:
    """Which channels took so much of their normal from `faulty` steps that leaving those out is no cure.

    The tests' record of all other steps was made against that normal. `learnt` is from `proven`.
    """
    bad, good = learnt & faulty[:, None], learnt & ~faulty[:, None]
    if not bad.any():
        return np.zeros(len(state.judged), bool)
    first = learnt & ((memory.ages[:, None] <= state.learnt_at) | (np.cumsum(learnt, axis=0) == 1))
    in_bad, in_good, in_first, in_both = (each.sum(axis=0) for each in (bad, good, first, first & bad))
    # A little of a first baseline is passed over as an excursion, and much later running outweighs it.
    founded = (in_both > in_first / 10) & ((in_both > in_good / 50) | (in_bad > in_good))
    departures = memory.slot(0) - expectation(memory.conditions())[0]
    departures -= quantiles(np.where(good, departures, np.nan), (0.5,))[0]
    far, near = (root_mean_square(np.where(rows, departures, np.nan)) for rows in (bad, good))
    result: np.ndarray = np.where(
        in_good < _ENOUGH, in_bad > in_good / 10, founded & (far > _DIFFERENT * near)
    )
    return result


def earliest(learnt: np.ndarray) -> np.ndarray:
    """Of the steps `learnt`, the first that are enough for each channel's baseline."""
    result: np.ndarray = learnt & (np.cumsum(learnt, axis=0) <= 2 * _ENOUGH)
    return result


def thinned(memory: Steps, learnt: np.ndarray, most: int) -> Steps:
    """At most `most` steps, spread evenly over time, but with more of those in new conditions.

    `learnt` is from `proven`. A channel keeps its last proven steps, however long it learns no others.
    """
    if len(memory) <= most:
        return memory
    rank = _lot(memory.ages) / np.minimum(memory.novelty, _MOST_FAVOURED)
    order = np.argsort(rank, kind="stable")
    needed = (learnt[order] & (np.cumsum(learnt[order], axis=0) <= most // 3)).any(axis=1)
    return memory[np.sort(np.concatenate([order[needed], order[~needed]])[:most])]


def _lot(ages: Floats) -> Floats:
    """A number from 0 to 1 that looks random but is fixed for each step, so that none need be stored."""
    bits = np.ascontiguousarray(ages).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    result: Floats = (bits >> np.uint64(11)) / 2.0**53
    return result
