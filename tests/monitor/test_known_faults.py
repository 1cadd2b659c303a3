"""What a work order or a frame's label calls a fault stays out of the baseline, or leaves it."""

from unittest import mock

import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from tests.support.fan import DAY
from tests.support.monitors import START, Rig, seasoned_rig, settings

YEAR = 365 * 86400


def installed(interval=600, **keys):
    chosen = settings(baseline={}, labels=["bearing"], learner={"memory_budget": 2**18}, **keys)
    return Rig(Monitor(chosen, SqliteHistory(None, 2**22)), interval=interval)


def order(rig, start, end, name="wo"):
    rig.monitor.label(Label(name, start, end, {"bearing": True}))


def restart(rig):
    rig.monitor = rig.monitor.reconfigured(rig.monitor.settings)


def knows_health(rig, **duty):
    """Whether the sound machine is normal, and a third of the usual fault is not."""
    rig.run(30, **duty)
    alarms, expected = rig.monitor.state().alarms, rig.monitor.trend().channels["vib"].expected
    rig.raised(), rig.run(20, vib=4, **duty)
    return "abnormal" not in alarms and expected == pytest.approx(2, abs=0.05) and "abnormal" in rig.raised()


@pytest.mark.parametrize("interval", [60, 600])
def test_labelled_frames_are_no_part_of_a_first_baseline(interval):
    rig, frames = installed(interval), max(86400 // interval, 400)
    rig.run(2 * frames, 1, vib=12)
    assert rig.monitor.state().progress == 0
    assert "no label calls faulty" in rig.monitor.problems["baseline waiting"]
    for _ in range(frames // 25 + 1):
        rig.run(25), rig.run(14, 1, vib=12)
    rig.run(300)
    assert knows_health(rig)


def test_a_first_baseline_waits_for_the_end_of_an_open_order_and_says_so():
    rig = installed()
    rig.run(20, vib=12), order(rig, START, rig.now + 5 * 86400), restart(rig)
    rig.run(5 * DAY - 1, vib=12)
    assert (rig.monitor.state().progress, "'wo'" in rig.monitor.problems["label open"]) == (0, True)
    rig.run(400)
    assert knows_health(rig) and not rig.monitor.problems


def test_a_new_regime_does_not_learn_an_open_order():
    rig = installed(regime={"channel": "amps", "edges": [15]})
    rig.run(500), order(rig, rig.now, rig.now + 4 * 86400)
    rig.run(4 * DAY, amps=10, vib=12), rig.run(420, amps=10)
    assert knows_health(rig, amps=10)


@pytest.mark.parametrize(("sound", "faulty"), [(0, 900), (250, 150), (100, 80), (0, 40 * DAY)])
@pytest.mark.parametrize("late", [0, 3 * DAY])
def test_a_fault_that_was_there_at_the_start_is_unlearnt_and_then_named(sound, faulty, late):
    rig = installed()
    sound and rig.run(sound)
    span = rig.run(faulty, vib=12)
    rig.run(max(late, 400 - sound - faulty, 1)), order(rig, *span)
    assert "is learnt afresh" in rig.monitor.label_report("wo").message
    restart(rig), rig.raised(), rig.run(410)
    assert not rig.raised()
    assert knows_health(rig)
    rig.run(20, vib=12)
    assert "bearing" in rig.monitor.state().alarms


def test_a_shaking_that_was_there_at_the_start_does_not_leave_the_limits_wide():
    rig = installed()
    rig.send(rig.readings(600) + rig.rng.normal(0, [0, 1, 0, 0], (600, 4)))
    order(rig, START, rig.now), rig.run(410)
    assert knows_health(rig)


def test_an_early_fault_costs_only_the_channels_that_it_moved():
    rig = installed()
    span = rig.run(100, vib=12)
    rig.run(600), rig.run(30, temp=10), order(rig, *span), rig.run(5 * DAY, temp=10)
    assert "temp" in [each.channel for each in rig.monitor.alarm("abnormal").evidence]


def test_until_an_open_order_ends_its_first_baseline_still_shows_a_fault_that_grows():
    rig = installed()
    rig.run(600, vib=12), order(rig, START, rig.now + 10 * 86400), rig.run(9 * DAY, vib=12)
    rig.run(DAY, vib=24)
    assert rig.raised() == ["abnormal"]
    rig.run(410)
    assert knows_health(rig)


@pytest.mark.parametrize("correction", ["retract", "amend"])
def test_correcting_a_mistyped_order_brings_the_baseline_back(correction):
    rig = seasoned_rig()
    span = rig.run(DAY, vib=12)
    order(rig, START - YEAR, rig.now), rig.run(DAY), restart(rig)
    assert rig.monitor.state().condition == "learning"
    if correction == "retract":
        rig.monitor.retract("wo")
    else:
        rig.monitor.amend(Label("wo", *span, {"bearing": True}))
    rig.run(DAY)
    assert knows_health(rig)


def test_an_order_that_reached_the_journal_but_not_the_saved_baseline_still_counts():
    rig = installed()
    span = rig.run(600, vib=12)
    history, saved = rig.monitor._history, {part: rig.monitor.save(part) for part in Monitor.PARTS}
    order(rig, *span)
    rig.monitor = Monitor(rig.monitor.settings, history, saved=saved)
    rig.run(410)
    assert knows_health(rig)


def test_a_rebaseline_during_an_open_order_learns_the_repaired_machine():
    rig = seasoned_rig()
    order(rig, rig.run(DAY, vib=12)[0], rig.now + 5 * 86400), rig.monitor.rebaseline()
    rig.run(5 * DAY, vib=12), rig.run(410)
    assert knows_health(rig)


@pytest.mark.parametrize("how", ["open order", "closed order", "labelled frames"])
def test_a_known_fault_is_neither_dismissed_nor_adopted(how):
    rig = seasoned_rig()
    span = rig.run(DAY, 1 if how == "labelled frames" else np.nan, vib=12)
    if how != "labelled frames":
        order(rig, span[0], span[1] + YEAR * (how == "open order"))
    rig.run(10, vib=12)
    with pytest.raises(InputError, match="cannot be dismissed"):
        rig.monitor.dismiss(None)
    rig.run(30 * DAY, vib=12)
    assert "abnormal" in rig.monitor.state().alarms and "changed" not in rig.raised()


def test_a_step_is_adopted_after_all_once_its_order_is_retracted():
    rig = seasoned_rig()
    order(rig, rig.run(DAY, vib=12)[0], rig.now + YEAR), rig.run(23 * DAY, vib=12)
    rig.monitor.retract("wo"), rig.run(DAY, vib=12)
    assert rig.monitor.state().alarms == ["changed"]


def test_an_older_order_does_not_keep_another_trouble_from_being_dismissed():
    rig = seasoned_rig()
    order(rig, *rig.run(DAY, vib=12)), rig.run(DAY), rig.run(30, flow=10)
    rig.monitor.dismiss("abnormal"), rig.raised(), rig.run(DAY, flow=10)
    assert "abnormal" not in rig.raised()


def test_a_wrong_name_can_be_dismissed_during_an_order_but_not_the_orders_own():
    rig = seasoned_rig()
    order(rig, rig.run(DAY, vib=12)[0], rig.now + YEAR), rig.run(50, vib=12)
    with pytest.raises(InputError, match="says that bearing is present"):
        rig.monitor.dismiss("bearing")
    rig.monitor.amend(Label("wo", rig.now - 86400, rig.now, {"bearing": True})), rig.run(50, vib=12)
    rig.monitor.dismiss("bearing")
    assert rig.monitor.state().alarms == ["abnormal"]


@pytest.mark.parametrize("recurrence", [False, True])
def test_an_order_takes_back_a_dismissal_of_its_trouble_until_it_is_retracted(recurrence):
    rig = seasoned_rig()
    span = rig.run(12, vib=12)
    rig.monitor.dismiss(None), rig.run(5 * DAY)
    if recurrence:
        span = rig.run(12, vib=12)
    order(rig, span[0] - 86400, rig.now, "wider"), order(rig, *span), rig.monitor.retract("wider")
    rig.run(5 * DAY)
    assert knows_health(rig)
    rig.run(DAY), rig.monitor.retract("wo"), rig.raised(), rig.run(20, vib=12)
    assert not rig.raised()


@pytest.mark.parametrize("part", ["enrolment.rehearse", "regime.fit_baseline"])
@pytest.mark.parametrize("sound", [0, 500])
def test_a_fit_that_fails_loses_nothing_and_is_tried_again_now_and_then(part, sound):
    rig, failures = installed(), []
    sound and rig.run(sound)
    rig.monitor = rig.monitor.reconfigured(
        settings(**{"baseline": {}, "labels": ["bearing"], "derived": {"twice": "2 * temp"}})
    )
    ts = rig.now + 600 * np.arange(1, 2001)
    frames, rig.now = Frames(ts, ts, rig.readings(2000), np.full((2000, 1), np.nan)), ts[-1]
    with mock.patch(f"agent.monitor.baseline.{part}", side_effect=MemoryError):
        rig.monitor.process(frames, failures.append)
    assert 2 <= len(failures) <= 8
    assert (rig.monitor.state().progress < 1) == (not sound)
    if not sound:
        restart(rig)
    rig.run(480 if sound else 1)
    assert rig.monitor.trend().channels["twice"].expected or not sound
    assert knows_health(rig)
