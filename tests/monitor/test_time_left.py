from dataclasses import replace

import msgspec
import numpy as np
import pytest

from agent.monitor.faults.labels import Label
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.saving import Table
from agent.store.history import SqliteHistory
from ihomer_lite import RunUps, from_bytes
from tests.support.monitors import SIGMAS, START, Rig, settings, watch

DAY, HOUR = 86400, 3600
BEARING, LEAK = np.array([10, 30, 0, 0]), np.array([0, 0, -30, 0])
LIMIT = {"limits": {"temp": {"high": 80}}}


def plant(seed=0, interval=HOUR, healthy=300, history=True, **keys):
    usual = {"labels": ["bearing", "leak"], "learner": {"memory_budget": 2**19}}
    chosen = settings(baseline={"duration": 0, "frames": 100}, **usual | keys)
    rig = Rig(Monitor(chosen, SqliteHistory(None, 2**22) if history else None), seed, interval=interval)
    rig.run(healthy)
    return rig


def worn(rig, count=240, signs=BEARING, power=2):
    return rig.readings(count) + SIGMAS * signs * (np.arange(1, count + 1)[:, None] / count) ** power


def fail(rig, fault="bearing", late=100, **course):
    rig.send(worn(rig, **course))
    label = Label(f"wo-{rig.now}", rig.now, rig.now, {fault: True})
    if late:
        rig.run(late)
    rig.monitor.label(label)
    return label


def pupil_of(rig, **keys):
    pupil = plant(seed=9, history=False, **keys)
    pupil.monitor.adopt(from_bytes(rig.monitor.model.to_bytes(compact=True)))
    return pupil


def holds(told, truth):
    return told[1] <= truth <= told[2]


@pytest.mark.parametrize("interval", [1, HOUR, DAY])
def test_one_run_up_gives_a_wide_interval_while_that_wear_returns_and_at_no_other_time(interval):
    rig = plant(interval=interval)
    assert np.isnan(rig.send(worn(rig)).life_left).all()
    rig.run(200)
    fail(rig)
    assert np.isnan(rig.send(rig.readings(200)).life_left).all()

    told = rig.send(worn(rig)[:160]).life_left[-1]
    assert holds(told, 80 * interval) and told[2] > 4 * told[1]
    state = rig.monitor.state()
    assert [state.life_left, state.life_left_low, state.life_left_high] == told.tolist()
    assert np.isnan(rig.send(rig.readings(100)).life_left[6:]).all()  # mended, with no order
    assert np.isnan(rig.send(worn(rig, signs=LEAK)).life_left).all()


def test_a_sudden_failure_is_no_grounds_and_nor_is_a_step():
    rig = plant()
    fail(rig, "leak", count=30, signs=LEAK, power=0)
    assert not rig.monitor.model.extra(RunUps)
    fail(rig)
    rig.run(100)
    assert np.isnan(rig.send(worn(rig, signs=BEARING / 2, power=0)).life_left[20:]).all()


def test_a_retracted_order_takes_its_run_up_back_and_an_amended_one_moves_it():
    rig = plant()
    label = fail(rig)
    rig.send(worn(rig)[:160])
    told = rig.monitor.state().life_left
    rig.monitor.adopt(from_bytes(rig.monitor.model.to_bytes()))  # which must not count it twice
    rig.monitor.amend(msgspec.structs.replace(label, labels={"leak": True}))
    assert rig.monitor.model.extra(RunUps).faults == ("leak",) and told
    rig.monitor.retract(label.id)
    assert rig.monitor.state().life_left is None and not rig.monitor.model.extra(RunUps).keys


def test_a_sister_is_told_by_a_lesson_until_it_is_withdrawn_and_not_by_one_that_makes_no_sense():
    rig, sister = plant(), plant(seed=1)
    fail(rig)
    [lesson] = rig.monitor.lessons()
    sister.send(worn(sister)[:160])
    sister.monitor.borrow([lesson])
    assert 30 * HOUR < sister.monitor.state().life_left < 200 * HOUR
    sister.monitor.borrow([], [lesson.heading.key])
    assert sister.monitor.state().life_left is None
    sister.monitor.borrow([msgspec.structs.replace(lesson, run_up=Table(["length"], np.array([[-1.0]])))])
    assert np.isnan(sister.send(worn(sister)[160:]).life_left).all()


def test_machines_that_wear_all_their_lives_are_told_by_age_and_start_again_after_a_repair():
    rig = plant(interval=DAY, healthy=100)
    for count in (150, 170, 160, 180, 140, 165, 155, 175):
        fail(rig, count=count, power=3, late=0)
    assert holds(rig.send(worn(rig, 160, power=3)[:10]).life_left[-1], 150 * DAY)


def test_an_order_for_a_trouble_that_goes_on_is_no_repair():
    rig = plant()
    fail(rig)
    course = worn(rig)
    rig.send(course[:160])
    rig.monitor.label(Label("seen", rig.now, rig.now, {"bearing": True}))
    told = rig.send(course[160:]).life_left
    assert not np.isnan(told).any() and holds(told[0], 80 * HOUR)


def test_a_worn_out_machine_gets_no_new_life_until_its_repair_shows():
    rig = plant(interval=DAY, healthy=100)
    for count in (150, 170, 160, 180, 140, 165, 155, 175):
        fail(rig, count=count, power=3, late=0)
    assert rig.monitor.state().life_left < 30 * DAY


def test_the_time_left_is_by_the_calendar_for_a_machine_that_runs_half_the_day():
    teacher = plant(run={"channel": "amps", "above": 5, "settle": 0})
    fail(teacher)
    rig = pupil_of(teacher, run={"channel": "amps", "above": 5, "settle": 0})
    shifts = np.vstack([rig.readings(360), worn(rig)[:156]]).reshape(-1, 12, 4)
    told = rig.send(np.hstack([shifts, 0 * shifts]).reshape(-1, 4)).life_left
    assert 0.7 < told[-1, 0] / (2 * 84 * HOUR) < 1.5 and (told[-13:] == told[-1]).all()


def test_neither_batches_nor_restarts_change_it():
    def played(size):
        rig, told = plant(interval=100, limits={"flow": {"low": 40}}), []
        fail(rig)
        readings = np.vstack([rig.readings(50), worn(rig, 120), rig.readings(30), worn(rig, 90, LEAK)])
        for first in range(0, len(readings), size):
            told.append(rig.send(readings[first : first + size]).life_left)
            saved = {part: rig.monitor.save(part) for part in Monitor.PARTS}
            rig.monitor = Monitor(rig.monitor.settings, rig.monitor._history, saved=saved)
        return np.vstack(told)

    whole = played(1000)
    assert np.array_equal(whole, played(17), equal_nan=True) and not np.isnan(whole[150]).any()


@pytest.mark.parametrize(("interval", "count"), [(1, 20_000), (600, 1500), (DAY, 60)])
@pytest.mark.parametrize("side", [1, -1])
def test_a_trend_toward_a_limit_needs_no_labels_and_no_baseline(interval, count, side):
    readings = 60 + 14 * np.arange(count) / count + np.random.default_rng(0).normal(0, 0.3, count)
    limits = {"temp": {"high": 80} if side > 0 else {"low": -80}}
    monitor, outcome = watch({"temp": side * readings}, interval, limits=limits, baseline={"frames": 10**6})
    truth = 6 / 14 * count * interval
    assert holds(outcome.life_left[-1], truth) and 0.8 < monitor.state().life_left / truth < 1.2

    ts = START + interval * (count + np.arange(count // 10 + 5.0))
    mended = Frames(ts, ts * np.nan, side * readings[: len(ts), None], np.empty((len(ts), 0)))
    assert np.isnan(monitor.process(mended).life_left[-1]).all()


@pytest.mark.parametrize(
    "course",
    [
        lambda days: 0 * days,
        lambda days: 8 * np.sin(2 * np.pi * days),
        lambda days: -8 * np.cos(2 * np.pi * days),
        lambda days: 12 * (days > 3),
        lambda days: -15 * np.expm1(-8 * days),
        lambda days: -2 * days,
    ],
    ids=["flat", "daily", "daily from its low", "step", "warming up", "falling"],
)
def test_without_a_trend_a_limit_gives_no_number(course):
    days = np.arange(0, 6, 600 / DAY)
    readings = 60 + course(days) + np.random.default_rng(1).normal(0, 0.5, len(days))
    assert np.isnan(watch({"temp": readings}, **LIMIT)[1].life_left).all()


def test_a_checkpoint_with_a_senseless_run_up_is_refused():
    sound = RunUps(("temp",), ("a",), ("bearing",), np.array([[1e5, 2, 1e6, 9]], "f4"))
    for row in ([0, 2, 1e6, 9], [1e5, np.nan, 1e6, 9], [1e5, 2, 1e6, 0], [1e5, 2, 1e6]):
        with pytest.raises(ValueError, match="run-ups"):
            replace(sound, rows=np.array([row], "f4"))
