"""Dismissing, undoing, and what a repair changes."""

import msgspec
import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from tests.support.fan import DAY
from tests.support.monitors import SIGMAS, Rig, seasoned_rig, settings


@pytest.fixture
def rig():
    return seasoned_rig()


def restart(rig):
    rig.monitor = rig.monitor.reconfigured(rig.monitor.settings)


def names(events):
    return [(event.alarm, event.change) for event in events]


@pytest.mark.parametrize(("lasted", "passed"), [(8, False), (DAY, False), (30, True)])
def test_what_was_dismissed_does_not_alarm_again_but_worse_or_other_things_do(rig, lasted, passed):
    rig.run(lasted, temp=10)
    if passed:
        rig.run(DAY)
    assert rig.raised() == ["abnormal"]
    assert names(rig.monitor.dismiss(None)) == ([] if passed else [("abnormal", "cleared")])
    restart(rig)
    rig.run(3 * DAY, temp=10), rig.run(5 * DAY), rig.run(3 * DAY, temp=10.8), rig.run(DAY)
    assert not rig.raised()
    for shifts in ({"temp": 16}, {"temp": -4}, {"vib": 4}):
        rig.run(DAY, **shifts), rig.run(2 * DAY)
        assert rig.raised() == ["abnormal"]


def test_a_dismissed_level_that_stays_is_watched_closely_again_and_is_never_changed(rig):
    rig.run(DAY, temp=20), rig.monitor.dismiss("abnormal"), rig.raised()
    rig.run(30 * DAY, temp=20)
    assert not rig.raised()
    assert rig.monitor.trend().channels["temp"].expected == pytest.approx(70, abs=0.3)
    rig.run(2 * DAY, temp=22.5)
    assert rig.raised() == ["abnormal"]


def test_dismissed_roughness_does_not_alarm_again(rig):
    def shake():
        rig.send(rig.readings(DAY) + SIGMAS * [0, 4, 0, 0] * (-1) ** np.arange(DAY)[:, None])
        rig.run(DAY)

    shake()
    assert rig.events[0].evidence[0].note == "rougher than usual"
    rig.raised(), rig.monitor.dismiss(None), shake()
    assert not rig.raised()


def test_a_dismissal_can_be_undone_also_after_a_restart(rig):
    rig.run(DAY, temp=10), rig.monitor.dismiss(None), rig.run(DAY, temp=10), rig.raised(), restart(rig)
    assert rig.monitor.alarm("abnormal").state == "normal"
    with pytest.raises(InputError, match="last action was dismiss"):
        rig.monitor.undo("rebaseline")
    assert rig.monitor.undo() == ("dismiss", [])
    rig.run(5, temp=10)
    assert rig.raised() == ["abnormal"]
    with pytest.raises(InputError, match="no dismiss or rebaseline to undo"):
        rig.monitor.undo()


def test_changed_is_dismissed_alone_and_comes_back_with_an_undo(rig):
    rig.run(23 * DAY, temp=10), rig.run(DAY, temp=10, vib=10)
    assert names(rig.monitor.dismiss("changed")) == [("changed", "cleared")]
    rig.run(DAY, temp=10, vib=10)
    assert rig.monitor.state().alarms == ["abnormal"]
    assert names(rig.monitor.undo()[1]) == [("changed", "raised")]
    assert names(rig.monitor.rebaseline()) == [("abnormal", "cleared"), ("changed", "cleared")]
    trend = rig.monitor.trend()
    assert (trend.severity, trend.channels["vib"].severity) == (None, None)


@pytest.mark.parametrize(
    ("alarm", "cause"),
    [(None, "nothing to dismiss"), ("no-data", "cannot be dismissed"), ("bearing", "not active")],
)
def test_only_what_the_agent_judged_can_be_dismissed(rig, alarm, cause):
    with pytest.raises(InputError, match=cause):
        rig.monitor.dismiss(alarm)


@pytest.mark.parametrize("days", [0, 1, 10])
def test_a_rebaseline_can_be_undone_however_often_it_was_repeated(rig, days):
    rig.run(DAY, temp=10), rig.monitor.rebaseline(), rig.monitor.rebaseline(), restart(rig)
    rig.run(days * DAY + 1, temp=10), rig.raised()
    assert rig.monitor.undo("rebaseline")[0] == "rebaseline"
    rig.run(10, temp=10)
    assert rig.raised() == ["abnormal"]
    rig.run(20 * DAY)
    assert (rig.monitor.state().condition, rig.raised()) == ("normal", [])


def test_an_undo_is_possible_for_thirty_days(rig):
    rig.monitor.rebaseline(), rig.run(31 * DAY)
    with pytest.raises(InputError, match="no dismiss or rebaseline"):
        rig.monitor.undo()


def test_dismissing_a_named_fault_teaches_that_it_was_absent(rig):
    rig.monitor.label(Label("wo", *rig.run(DAY, vib=10, temp=10), {"bearing": True}))
    rig.run(5 * DAY), rig.run(DAY, vib=10, temp=6)
    assert "bearing" in rig.raised()
    assert names(rig.monitor.dismiss("bearing")) == [("bearing", "cleared"), ("abnormal", "cleared")]
    rig.run(DAY), rig.raised(), rig.run(DAY, vib=10, temp=6)
    assert (rig.raised(), rig.monitor.counters["labels_standing"]) == ([], 2)
    rig.monitor.undo()
    assert rig.monitor.counters["labels_standing"] == 1


def repair(rig, before, after, late=3):
    """A fault of three days, and a work order for its last day that comes `late` days after the repair."""
    _, end = rig.run(3 * DAY, **before)
    rig.run(late * DAY, **after)
    rig.monitor.label(Label("wo", end - 86400, end, {"bearing": True}))
    restart(rig), rig.run(3 * DAY, **after)
    return "abnormal" in rig.monitor.state().alarms


@pytest.mark.parametrize("late", [1, 7, 30])
def test_what_a_repair_changed_is_learnt_again(rig, late):
    after = {"temp": -8, "flow": 6}
    assert not repair(rig, {"vib": 20, "temp": 10}, after, late)
    assert "changed" not in rig.monitor.state().alarms
    rig.raised(), rig.run(DAY, temp=-4, flow=6)
    assert "abnormal" in rig.raised()


@pytest.mark.parametrize("after", [{"vib": 20}, {"vib": 35}, {"flow": 8}])
def test_what_a_repair_did_not_mend_stays_abnormal(rig, after):
    assert repair(rig, {"vib": 20, "flow": 8}, after)


def test_a_new_fault_after_a_repair_is_not_the_new_normal(rig):
    _, end = rig.run(DAY, vib=20)
    rig.monitor.label(Label("wo", end - 86400, end, {"bearing": True}))
    rig.run(DAY), rig.run(5 * DAY, flow=10)
    assert "abnormal" in rig.monitor.state().alarms


def test_a_retracted_order_relearns_nothing(rig):
    _, end = rig.run(DAY, vib=20)
    rig.monitor.label(Label("wo", end - 86400, end, {"bearing": True})), rig.monitor.retract("wo")
    rig.run(5 * DAY, temp=-8)
    assert rig.monitor.state().alarms == ["abnormal"]


@pytest.mark.parametrize("how", ["order", "frames"])
def test_a_known_fault_too_faint_to_alarm_does_not_widen_normal(rig, how):
    def spread():
        rig.run(12 * DAY), rig.run(10, temp=20), rig.run(20, temp=0)
        (evidence,) = next(event for event in rig.events if event.alarm == "abnormal").evidence
        rig.events = []
        return (evidence.value - evidence.baseline) / evidence.sigma

    start, noise = rig.now, rig.readings(15 * DAY)
    noise[:, 0] = 60 + 1.25 * (noise[:, 0] - 60)
    rig.send(noise, 1 if how == "frames" else np.nan)
    if how == "order":
        rig.monitor.label(Label("wo", start, rig.now, {"bearing": True}))
    assert spread() == pytest.approx(0.5, rel=0.06)


def test_an_order_for_all_time_does_not_cost_the_baseline(rig):
    rig.monitor.label(Label("wo", 1e9, rig.now, {"bearing": True}))
    rig.run(3 * DAY), rig.raised(), rig.run(10, temp=15)
    assert "abnormal" in rig.raised()


def taught(rig, **shifts):
    rig.monitor.label(Label("wo", *rig.run(DAY, **shifts), {"bearing": True}))
    rig.run(3 * DAY), rig.raised()


def test_a_fault_that_came_with_abnormal_is_not_named_while_readings_are_as_expected():
    chosen = settings(baseline={}, labels=["bearing"], context=["amps"], learner={"memory_budget": 2**18})
    rig = Rig(Monitor(chosen, SqliteHistory(None, 2**22)), interval=600)
    for load in [0, 0, 0, 6] * 5:
        rig.run(DAY, amps=load, vib=load)
    taught(rig, amps=6, vib=14), restart(rig)
    rig.run(DAY, amps=16, vib=16)
    assert not rig.raised()
    rig.run(DAY, amps=6, vib=14)
    assert "bearing" in rig.raised()


def test_a_name_does_not_flicker_while_its_trouble_stands(rig):
    taught(rig, vib=15)
    for _ in range(4):
        rig.run(30, vib=15), rig.run(60, flow=10)
    rig.run(30, vib=15), rig.run(3 * DAY, vib=15, flow=10)
    assert [change for alarm, change in rig.changes() if alarm == "bearing"] == ["raised"]
    rig.run(DAY + 20, flow=10)
    assert rig.monitor.state().alarms == ["abnormal"]


def test_a_counter_does_not_teach_that_later_days_are_the_fault():
    chosen = settings(baseline={}, labels=["bearing"], learner={"memory_budget": 2**18})
    rig = Rig(Monitor(chosen, SqliteHistory(None, 2**22)), interval=600)

    def run(days, **shifts):
        readings, start = rig.readings(days * DAY, **shifts), rig.now
        readings[:, 2] = rig.monitor.frames + np.arange(len(readings))
        return rig.send(readings), (start + 600, rig.now)

    rig.monitor = rig.monitor.reconfigured(
        msgspec.structs.replace(chosen, channels=["temp", "vib", "hours", "amps"])
    )
    run(10)
    rig.monitor.label(Label("wo", *run(5, vib=6)[1], {"bearing": True}))
    run(1)
    assert run(10)[0].probabilities.mean() < 0.05
    assert run(1, vib=6)[0].decisions.mean() > 0.9


@pytest.mark.parametrize("phase", range(0, 48, 8))
def test_a_repair_is_learnt_whenever_its_order_comes(rig, phase):
    rig.run(phase + 1)
    _, end = rig.run(3 * DAY, vib=20, temp=10)
    rig.monitor.label(Label("wo", end - 86400, end, {"bearing": True}))
    rig.run(4 * DAY, flow=8)
    assert "abnormal" not in rig.monitor.state().alarms
