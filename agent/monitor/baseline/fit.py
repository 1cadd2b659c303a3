"""From the remembered steps to what is expected of each channel, and to its limits."""

import msgspec
import numpy as np

from agent.monitor.baseline import memory
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.baseline.expectation import CONDITIONS, Expectation, fit_expectation
from agent.monitor.baseline.limits import LEAST_ROWS, Ages, Limits, fit_limits
from agent.monitor.baseline.robust import wild
from agent.monitor.baseline.roles import Roles
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import RUNNING

_CONTEXT_ROWS = 128
_REFIT_SHARE, _LONGEST_WAIT = 0.1, 10 * DAY  # of the baseline's age


class Fit(msgspec.Struct, frozen=True):
    context: list[str]
    used: list[str]  # those of the context that have readings enough
    expectation: Expectation
    limits: Limits
    age: float

    def is_old(self, steps: Steps, state: ChannelState, age: float, span: float) -> bool:
        """A young baseline is refitted often, and so is one that has met new conditions."""
        waited = age - self.age
        if waited < span / 4:
            return False
        newly_novel = memory.novel(steps, age, span) & (steps.ages > self.age - span)
        usual = min(_REFIT_SHARE * (age - state.learnt_at[state.judged > 0].min() + span), _LONGEST_WAIT)
        return bool(waited >= usual or newly_novel.sum() >= LEAST_ROWS)


def usable_context(steps: Steps, roles: Roles, learnt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns of the context that can be used, and `learnt` less the steps from before they came."""
    columns = []
    for column in np.flatnonzero(steps.mask(roles.context)):
        with_it = learnt & ~np.isnan(steps.values[:, 1, column, None])
        enough = with_it.sum(axis=0) >= np.clip(learnt.sum(axis=0) / 2, 1, _CONTEXT_ROWS)
        if enough.any():
            columns.append(column)
            learnt = np.where(enough, with_it, learnt)
    return np.array(columns, int), learnt


def fit_baseline(
    steps: Steps, state: ChannelState, roles: Roles, age: float, span: float, running: float
) -> Fit | None:
    """None if no channel has steps enough. `running` is the regime's running time so far."""
    proven, novel = memory.proven(steps, state, age, span), memory.novel(steps, age, span)
    waited = steps.ages[:, None] <= age - memory.quarantine(state, age, span)
    rows = (proven | waited & (state.judged > 0)).any(axis=1) | novel
    if rows.sum() < LEAST_ROWS:
        return None
    context, proven = usable_context(steps, roles, proven)
    rows[rows] = ~wild(steps.values[rows, :CONDITIONS][..., context].reshape(rows.sum(), -1)).any(axis=1)
    judged = proven[rows].sum(axis=0) >= LEAST_ROWS
    if not judged.any():
        return None
    steps, proven, novel = steps[rows], proven[rows] & judged, novel[rows, None] & judged
    conditions, readings = steps.conditions(), steps.slot(0)
    unproven = (
        np.where(waited[rows] & (steps.ages[:, None] > state.back_at) & judged & ~novel, readings, np.nan),
        steps.ages,
    )
    expectation = fit_expectation(conditions, context, np.where(proven | novel, readings, np.nan), unproven)

    expected = np.where(proven, expectation(conditions)[0], np.nan)
    averages = np.where(proven[:, None], steps.slot(slice(1, None)), np.nan)
    learnt = (proven * steps.stamps[:, RUNNING, None]).max(axis=0) - state.learnt_from
    ages = Ages(running - state.learnt_from, learnt, span)
    least = np.maximum(state.least, state.inherited * np.sqrt(DAY / np.maximum(learnt, DAY)))
    least = np.maximum(least, 1e-6 * np.abs(expectation.intercepts) + 1e-12)  # the memory's precision
    effects = np.column_stack([expectation.effects(conditions), context])
    limits = fit_limits(
        averages, readings - expected, expected, effects, ages, least, steps.mask(roles.symptoms)
    )
    return Fit(roles.context, [steps.names[column] for column in context], expectation, limits, age)
