"""Which steps are learnt from, withdrawn and kept, and when the baseline is fitted again."""

import numpy as np

from agent.monitor.baseline import memory
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.baseline.fit import Fit, usable_context
from agent.monitor.baseline.roles import Roles
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import AGE, NOVELTY, TS, UNEXPLAINED
from tests.support.monitors import settings

NAMES = ["temp", "speed"]


def steps_on(days, novelty=1):
    steps = Steps.blank(NAMES, len(days))
    steps.stamps[:, TS] = steps.stamps[:, AGE] = np.asarray(days) * DAY
    steps.stamps[:, NOVELTY], steps.values[:] = novelty, 1
    return steps


def sound_until(day):
    """The state of channels whose first baseline was complete after a day."""
    state = ChannelState(NAMES)
    state.judged[:], state.learnt_at[:], state.back_at[:] = 1, DAY, day * DAY
    return state


def after_trouble(steps, left, day):
    """`temp` left its level on day `left`, and is out of limits in the last half of `day`."""
    state = sound_until(left)
    state.run_up[0], state.withheld_at[0], state.troubled_at[0] = left * DAY, day * DAY, day * DAY
    return memory.withdraw_troubles(steps, state, (day - 0.5) * DAY)


def test_an_older_baseline_waits_longer_to_learn_but_never_for_weeks():
    def learnt(day, ago):
        return memory.proven(steps_on([day - ago]), sound_until(day), day * DAY, DAY).all()

    assert learnt(8, ago=3) and not learnt(60, ago=3)
    assert learnt(1000, ago=14)


def test_new_conditions_are_not_learnt_before_a_fault_in_them_could_show():
    assert memory.novel(steps_on([58, 59.9], novelty=5), 60 * DAY, DAY).tolist() == [True, False]


def test_a_trouble_takes_its_run_up_with_it_but_not_the_first_baseline():
    steps = after_trouble(steps_on([0.5, 4, 8, 10]), left=5, day=10)
    assert np.isnan(steps.slot(0)[:, 0]).tolist() == [False, False, True, True]
    steps = after_trouble(steps_on([0.5, 4]), left=0.1, day=10)
    assert np.isnan(steps.slot(0)[:, 0]).tolist() == [False, True]


def test_the_echo_of_a_trouble_in_another_channel_is_not_learnt():
    steps = after_trouble(steps_on([4, 10]), left=9, day=10)
    assert np.isnan(steps.slot(1 + UNEXPLAINED)[:, 1]).tolist() == [False, True]
    assert not np.isnan(steps.slot(0)[:, 1]).any()


def test_strange_conditions_met_during_a_trouble_do_not_become_familiar():
    steps = after_trouble(steps_on([4, 9.8, 10], novelty=[50, 1, 50]), left=9, day=10)
    assert (steps.ages / DAY).tolist() == [4, 9.8]


def test_thinning_favours_new_conditions_without_crowding_out_the_usual_ones():
    steps = steps_on(np.arange(2000) / 7, novelty=np.resize([1, 1000], 2000))
    kept = memory.thinned(steps, np.zeros((2000, 2), bool), 500)
    assert 0.1 < (kept.novelty == 1).mean() < 0.3


def test_a_channel_that_learns_nothing_for_long_keeps_the_steps_that_it_has():
    learnt = np.outer(np.arange(2000) < 60, [True, False])
    kept = memory.thinned(steps_on(np.arange(2000)), learnt, 300)
    assert (kept.ages < 60 * DAY).sum() == 60


def test_each_of_many_regimes_remembers_days_of_running():
    many = settings(regime={"channel": "amps", "edges": list(range(1, 8))})
    assert memory.capacity(many) * 600 > 2 * DAY


def due(day, fitted, steps=None):
    fit = Fit([], [], None, None, fitted * DAY)
    return fit.is_old(steps or steps_on([]), sound_until(day), day * DAY, DAY)


def test_a_baseline_is_refitted_daily_when_young_and_still_monthly_when_old():
    assert due(5, fitted=4) and not due(1000, fitted=999)
    assert due(1000, fitted=970)


def test_new_conditions_bring_a_refit_forward_but_not_to_every_review():
    steps = steps_on(np.linspace(98, 100, 1000), novelty=5)
    assert due(100, fitted=99, steps=steps)
    assert not due(100, fitted=99.9, steps=steps)


def test_a_late_context_channel_is_used_without_waiting_for_half_of_the_memory():
    roles, learnt = Roles(settings(channels=NAMES), {}), np.tile([True, False], (800, 1))
    steps = steps_on(np.arange(800))
    steps.values[:600, :, 1] = np.nan
    assert usable_context(steps, roles, learnt)[0].tolist() == [1]
    steps.values[:790, :, 1] = np.nan
    assert usable_context(steps, roles, learnt)[0].tolist() == []
