"""Takes the channels of a complete first baseline into a regime's state and memory."""

from itertools import compress

import numpy as np

from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY, STEPS_PER_DAY
from agent.monitor.baseline.first_baseline import FirstBaseline, least_limits, rehearse
from agent.monitor.baseline.fit import usable_context
from agent.monitor.baseline.limits import LEAST_ROWS
from agent.monitor.baseline.robust import counts
from agent.monitor.baseline.roles import Roles
from agent.monitor.baseline.saved_regime import SavedRegime
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import MEAN
from agent.monitor.saving import Table


def enrol(
    saved: SavedRegime, state: ChannelState, buffer: Steps, roles: Roles, first: FirstBaseline, age: float
) -> bool:
    """Prepare those that have readings enough and a known kind for a fit. False if there are none."""
    signals = saved.state.names
    (names, rows), steps = first.readings(), first.steps.under(signals)
    unclear = roles.classify(names, rows)
    if not saved.fit:
        roles.find_driver(signals, steps.conditions())
    channels = steps.mask({*names} & {*roles.judged} - {*unclear}) & (counts(steps.slot(MEAN)) >= LEAST_ROWS)
    if not channels.any():
        return False
    each = first.step_seconds
    context = usable_context(steps, roles, ~np.isnan(steps.slot(0)) & channels)[0]
    steps, rehearsed = rehearse(steps, context, channels, each)
    steps.values[:, :, np.flatnonzero(state.judged)] = np.nan
    if not saved.fit:
        saved.span = min(each * max(first.count, STEPS_PER_DAY), DAY) or DAY

    forget(state, [saved.memory, buffer], channels)
    state.averages[:, channels] = rehearsed.averages[:, channels]
    state.previous[channels] = rehearsed.previous[channels]
    state.judged[channels], state.learnt_at[channels], state.back_at[channels] = 1, age, age
    state.learnt_from[channels] = saved.totals[1] - each * min(first.count, 2 * len(steps))
    state.least[channels] = Table(names, least_limits(rows)[None]).under(list(compress(signals, channels)))[0]
    merged = saved.memory + steps
    saved.memory = merged[np.argsort(merged.ages, kind="stable")]
    return True


def forget(state: ChannelState, kept: list[Steps], channels: np.ndarray) -> None:
    state.table.rows[:, channels] = 0
    for steps in kept:
        steps.values[:, :, np.flatnonzero(channels)] = np.nan
