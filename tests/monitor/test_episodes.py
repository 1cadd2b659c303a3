"""One trouble is one alarm, which escalates, and becomes `changed` if it is a step that nobody answers."""

import numpy as np
import pytest

from agent.monitor.monitor import Monitor
from tests.support.fan import DAY
from tests.support.monitors import LEVELS, SIGMAS, Rig, call_outs, settings, watch

RAISED, CLEARED, ESCALATED = (("abnormal", change) for change in ("raised", "cleared", "escalated"))


@pytest.fixture
def rig():
    rig = Rig(Monitor(settings(baseline={})), interval=600)
    rig.run(30 * DAY)
    return rig


def test_severity_is_absent_then_near_zero_then_follows_the_size_in_any_unit(rig):
    assert Monitor(settings()).state().severity is None
    assert rig.monitor.state().severity < 0.3
    sizes = []
    for channel, sigmas in (("vib", 5), ("flow", 5), ("flow", 10)):
        rig.run(3 * DAY, **{channel: sigmas})
        sizes.append(rig.monitor.state().severity)
        rig.run(DAY)
    assert sizes == pytest.approx([5, 5, 10], rel=0.25)
    assert rig.monitor.reconfigured(rig.monitor.settings).state().severity == rig.monitor.state().severity


def test_a_step_is_called_out_once_and_its_evidence_stays_current(rig):
    rig.run(5 * DAY, temp=10)
    assert rig.changes() == [RAISED]
    rig.run(DAY, temp=13)
    (evidence,) = rig.monitor.alarm("abnormal").evidence
    assert evidence.baseline == pytest.approx(60, abs=0.2)
    assert evidence.sigma == pytest.approx(13, abs=3)
    assert evidence.value == rig.monitor.trend().channels["temp"].reading
    rig.run(DAY // 2)
    assert rig.changes() == [CLEARED]


def test_a_trouble_that_doubles_or_spreads_is_escalated_and_needs_acknowledging_again(rig):
    rig.run(DAY, temp=10)
    rig.monitor.acknowledge(None), rig.changes()
    rig.run(DAY, temp=30)
    assert (rig.events[0].state, rig.changes()) == ("unacknowledged", [ESCALATED])
    rig.run(DAY, temp=30, flow=-5)
    assert [each.channel for each in rig.events[0].evidence] == ["flow", "temp"]
    assert rig.changes() == [ESCALATED]
    rig.run(DAY, temp=30, flow=-15), rig.run(4 * DAY, temp=30), rig.run(DAY, temp=30, flow=-5)
    assert rig.changes() == [ESCALATED, ESCALATED]


def test_a_shelved_alarm_escalates_in_silence(rig):
    rig.run(DAY, temp=10)
    rig.monitor.shelve("abnormal", 5 * 86400), rig.changes()
    rig.run(DAY, temp=30)
    assert not rig.changes()


def test_a_faint_trouble_that_shows_for_part_of_each_day_does_not_chatter():
    rng, frames = np.random.default_rng(0), np.arange(70 * DAY)
    shown = (frames > 30 * DAY) & (frames < 50 * DAY) & (frames % (2 * DAY) < 30)
    _, outcome = watch({"temp": 60 + rng.standard_normal(len(frames)) + 1.9 * shown})
    assert 1 <= len(call_outs(outcome)) <= 3
    assert not outcome.abnormal[53 * DAY :].any()


def test_an_alarm_that_began_faintly_clears_soon_after_the_repair(rig):
    for sigmas in [2, 0] * 4:
        rig.run(DAY // 4 if sigmas else DAY, temp=sigmas)
    rig.run(12 * DAY, temp=1.9), rig.run(DAY // 2)
    assert rig.monitor.state().condition == "normal"


def test_an_unanswered_step_becomes_changed_and_hides_no_later_fault(rig):
    outcome = rig.send(rig.readings(21 * DAY, temp=10))
    assert outcome.abnormal[10:].all() and rig.changes() == [RAISED]
    rig.run(DAY, temp=10)
    assert rig.events[0].evidence[0].baseline == pytest.approx(60, abs=0.2)
    assert rig.changes() == [("changed", "raised"), CLEARED]

    rig.monitor = rig.monitor.reconfigured(rig.monitor.settings)
    rig.run(60 * DAY, temp=10)
    state, (evidence,) = rig.monitor.state(), rig.monitor.alarm("changed").evidence
    assert (state.condition, state.alarms, rig.changes()) == ("alarm", ["changed"], [])
    assert (evidence.channel, evidence.note[:12]) == ("temp", "stepped by +")
    assert (evidence.baseline, evidence.value) == pytest.approx((60, 65), abs=2)

    for shifts in ({"temp": 10, "vib": 4}, {"temp": 14}):
        rig.run(DAY, **shifts), rig.run(DAY, temp=10)
        assert rig.changes() == [RAISED, CLEARED]
    rig.run(30 * DAY)  # back at the old level
    assert (rig.monitor.state().alarms, rig.changes()) == (["changed"], [])


def test_a_second_step_escalates_changed(rig):
    rig.run(25 * DAY, temp=10), rig.changes()
    rig.run(25 * DAY, temp=10, flow=-8)
    assert rig.changes() == [RAISED, ("changed", "escalated"), CLEARED]
    assert {each.channel for each in rig.monitor.alarm("changed").evidence} == {"temp", "flow"}


def test_a_step_that_goes_on_growing_stays_abnormal(rig):
    readings = rig.readings(60 * DAY, temp=10)
    readings[:, 0] += SIGMAS[0] * np.linspace(0, 20, len(readings))
    assert rig.send(readings).abnormal[10:].all()
    assert "changed" not in rig.raised()


def test_a_newer_fault_is_not_adopted_with_an_older_step(rig):
    rig.run(15 * DAY, temp=10), rig.run(10 * DAY, temp=10, vib=10)
    assert rig.monitor.state().alarms == ["abnormal", "changed"]
    assert [each.channel for each in rig.monitor.alarm("abnormal").evidence] == ["vib"]


def test_the_condition_is_warning_while_only_warnings_stand():
    rig = Rig(Monitor(settings(limits={"temp": {"warn_high": 50, "high": 70}})))
    rig.run(10)
    assert rig.monitor.state().condition == "warning"
    rig.send(np.tile(LEVELS + np.array([20, 0, 0, 0]), (5, 1)))
    assert rig.monitor.state().condition == "alarm"


def test_a_fault_that_grew_and_left_a_new_level_gets_its_full_21_days(rig):
    rig.run(8 * DAY, temp=10), rig.run(3 * DAY, temp=30), rig.run(12 * DAY, temp=10)
    assert rig.monitor.state().alarms == ["abnormal"]
