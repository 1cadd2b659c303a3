"""What becomes of the limits and the memory when a departure is accepted as normal."""

import numpy as np
import pytest

from agent.monitor.faults.labels import Label
from tests.support.fan import DAY
from tests.support.monitors import call_outs, seasoned_rig, watch


@pytest.fixture
def rig():
    return seasoned_rig()


def order(rig):
    rig.monitor.label(Label("wo", rig.now - 86400, rig.now, {"bearing": True}))


def expected(rig, channel):
    return rig.monitor.trend().channels[channel].expected


def test_a_dismissal_does_not_accept_the_noise_on_top_of_the_trouble(rig):
    rig.run(3 * DAY, temp=4), rig.monitor.dismiss(None), rig.raised()
    rig.run(2 * DAY, temp=6.6)
    assert rig.raised() == ["abnormal"]


def test_a_large_dismissed_trouble_may_come_back_a_little_larger(rig):
    rig.run(DAY, temp=50), rig.monitor.dismiss(None), rig.run(DAY), rig.raised()
    rig.run(4 * DAY, temp=55)
    assert not rig.raised()


def test_a_trouble_dismissed_in_its_first_minutes_is_accepted_at_its_full_size(rig):
    rig.run(4, temp=40), rig.monitor.dismiss(None), rig.raised()
    rig.run(3 * DAY, temp=40)
    assert not rig.raised()


def test_a_dismissed_fault_alarms_again_once_it_has_been_repaired(rig):
    rig.run(3 * DAY, temp=20), rig.monitor.dismiss(None), order(rig)
    rig.run(4 * DAY, temp=-4), rig.raised()
    rig.run(DAY, temp=10)
    assert "abnormal" in rig.raised()


def test_repairing_a_changed_channel_ends_the_alarm_and_restores_its_level(rig):
    rig.run(25 * DAY, temp=10), order(rig), rig.run(4 * DAY)
    assert "changed" not in rig.monitor.state().alarms
    assert expected(rig, "temp") == pytest.approx(60, abs=0.2)


def test_a_repair_that_restores_the_old_level_moves_nothing(rig):
    rig.run(DAY, temp=20), order(rig), rig.run(DAY)
    before = expected(rig, "temp")
    rig.run(2 * DAY, temp=0.2)
    assert expected(rig, "temp") == pytest.approx(before, abs=0.02)


def test_a_large_dismissed_level_that_stays_loses_its_margin(rig):
    rig.run(DAY, temp=50), rig.monitor.dismiss(None), rig.run(25 * DAY, temp=50), rig.raised()
    rig.run(2 * DAY, temp=54)
    assert rig.raised() == ["abnormal"]


def test_a_repair_that_takes_a_changed_channel_further_out_is_not_the_new_normal(rig):
    rig.run(25 * DAY + 20, temp=10), order(rig), rig.run(4 * DAY, temp=20)
    assert "abnormal" in rig.monitor.state().alarms


def test_channels_that_part_for_good_become_changed_and_may_meet_again():
    rng, days = np.random.default_rng(0), np.arange(70 * DAY) / DAY
    a, b = 60 + rng.standard_normal(len(days)) + 0.02 * rng.standard_normal((2, len(days)))
    _, outcome = watch({"a": a + 0.45 * ((days > 30) & (days < 65)), "b": b})
    assert [event.alarm for event in call_outs(outcome)] == ["abnormal", "changed"]
    assert not outcome.abnormal[55 * DAY :].any()


def test_a_step_takes_along_another_as_old_but_not_one_within_its_limits(rig):
    rig.run(DAY, temp=10, amps=0.75), rig.run(21 * DAY, temp=10, amps=0.75, flow=-8)
    assert {each.channel for each in rig.monitor.alarm("changed").evidence} == {"temp", "flow"}


def test_a_fault_that_was_taken_for_a_new_part_is_given_back_by_its_order(rig):
    rig.run(DAY, temp=30), order(rig)
    start, _ = rig.run(4 * DAY, temp=8)
    assert expected(rig, "temp") == pytest.approx(64, abs=0.3)
    rig.monitor.label(Label("next", start, rig.now + 86400, {"bearing": True}))
    rig.run(6, temp=8)
    assert expected(rig, "temp") == pytest.approx(60, abs=0.3)
