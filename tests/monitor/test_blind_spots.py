"""Each way in which frames can go unjudged is mended, or said."""

from unittest import mock

import numpy as np
import pytest

from agent.monitor.baseline.baseline import Baseline
from tests.support.monitors import call_outs, watch
from tests.support.sender import DAY, Sender

RUN = {"channel": "speed", "above": 300}
REGIME = {"channel": "speed", "edges": [1200]}


def learnt(**keys):
    sender = Sender(60, **keys)
    sender.run(450)
    return sender


def test_a_run_sensor_that_dies_in_a_stop_is_said_and_leaves_the_high_limits_judged():
    sender = learnt(run=RUN, limits={"temp": {"low": 40, "high": 90}})
    sender.run(10, speed=0), sender.run(100, speed=np.nan, temp=20)
    assert (sender.changes(), sender.monitor.state().condition) == ([], "not-judged")
    assert "speed has given no reading" in sender.problems
    sender.run(3 * 1440, speed=np.nan, temp=150)
    assert "longest_stop" in sender.events[1].evidence[0].note
    assert sender.changes() == [("limit:temp", "raised"), ("not-judged", "raised")]
    sender.run(20, speed=0)
    assert (sender.changes(), sender.monitor.state().condition) == ([("not-judged", "cleared")], "stopped")


def test_a_slow_run_channel_is_not_missed_between_its_readings():
    sender = Sender(60, run=RUN)
    seldom = np.where(np.arange(500) % 50, np.nan, 1)
    sender.run(500, speed=1000 * seldom), sender.run(500, speed=0 * seldom)
    assert (sender.monitor.state().condition, sender.problems, sender.changes()) == ("stopped", "", [])


def test_a_stop_is_doubted_once_it_is_long_or_a_limit_is_passed_in_it():
    sender = learnt(run=RUN)
    sender.run(5, speed=0, temp=95)
    assert not sender.problems
    sender.run(10, speed=0, temp=95)
    assert "temp is above its limit" in sender.problems
    sender.run(2 * 1440, speed=0)
    assert not sender.problems
    sender.run(1440, speed=0)
    assert "longer than run.longest_stop" in sender.problems
    assert sender.changes() == []


def test_a_load_that_hovers_on_an_edge_is_judged():
    sender = Sender(1, regime=REGIME, context=["speed"])
    sender.run(500, speed=1100), sender.run(500, speed=1300)
    sender.run(2000, speed=1200, vib=9)
    assert sender.changes() == [("abnormal", "raised")]


def test_a_load_that_creeps_over_an_edge_changes_band():
    sender = learnt(regime=REGIME)
    sender.run(20, speed=1185), sender.run(20, speed=1218)
    assert sender.monitor.state().progress < 0.1


@pytest.mark.parametrize(
    ("keys", "other_speed", "cause"),
    [({"run": RUN}, 0, "run.settle"), ({"regime": REGIME}, 1400, "regime.settle")],
)
def test_settling_that_never_ends_is_an_alarm(keys, other_speed, cause):
    sender = Sender(10, **keys)
    sender.run(1000, speed=np.where(np.arange(1000) // 4 % 2, 1000, other_speed))
    (evidence,) = sender.events[0].evidence
    assert (evidence.channel, cause in evidence.note) == ("speed", True)
    assert sender.monitor.state().condition == "not-judged"
    sender.run(100)
    assert sender.changes() == [("not-judged", "raised"), ("not-judged", "cleared")]


def test_ordinary_starts_are_no_alarm():
    sender = Sender(60, run=RUN)
    sender.run(3000, speed=np.where(np.arange(3000) % 30 < 10, 1000, 0))
    assert sender.changes() == []


def test_a_baseline_that_fails_is_an_alarm_and_a_problem_and_silences_no_limit():
    sender = learnt()
    with mock.patch.object(Baseline, "judge", side_effect=MemoryError):
        sender.run(5)
        assert sender.monitor.state().condition == "not-judged"
        sender.run(5, temp=150)
    assert sender.changes() == [("not-judged", "raised"), ("limit:temp", "raised")]
    assert "the baseline has failed" in sender.problems and len(sender.failures) == 2
    sender.wall += DAY
    sender.run(20)
    assert (sender.monitor.state().condition, sender.problems) == ("normal", "")


def test_a_failure_is_raised_where_nobody_asks_to_go_on():
    with mock.patch.object(Baseline, "judge", side_effect=MemoryError), pytest.raises(MemoryError):
        watch({"temp": np.ones(5)})


def test_a_renamed_channel_is_said_to_be_unwatched_until_it_has_a_baseline():
    sender = learnt()
    sender.restart(channels=["temp", "vib2", "speed"])
    sender.run(100)
    assert "does not watch vib2 yet" in sender.problems
    sender.run(400)
    assert not sender.problems


def test_an_asset_whose_only_channel_is_renamed_is_learning():
    monitor, _ = watch({"vib": np.random.default_rng(0).normal(size=500)})
    assert monitor.state().condition == "normal"
    renamed = type(monitor.settings)(channels=["vib2"])
    assert monitor.reconfigured(renamed).state().condition == "learning"


def test_an_asset_with_nothing_but_a_counter_is_not_normal():
    monitor, _ = watch({"energy_total": np.cumsum(np.random.default_rng(0).uniform(size=2000))})
    assert monitor.state().condition == "not-judged"
    assert "nothing to judge" in monitor.problems


@pytest.mark.parametrize(("first", "every"), [(0, 60), (59, 60), (0, 1440)])
def test_a_slow_channel_among_quick_ones_is_never_called_silent(first, every):
    rng = np.random.default_rng(0)
    oil = np.where(np.arange(6000) % every == first, rng.normal(size=6000), np.nan)
    assert not call_outs(watch({"temp": rng.normal(size=6000), "oil": oil}, 60)[1])


def test_a_sender_that_freezes_before_its_habits_are_known_is_a_problem():
    readings = np.random.default_rng(0).normal(size=(2, 2000))
    assert not watch(dict(zip("ab", readings, strict=True)), 60)[0].problems
    readings[:, 30:] = readings[:, [29]]
    assert "frozen" in watch(dict(zip("ab", readings, strict=True)), 60)[0].problems


def test_a_channel_may_be_said_to_have_no_error_values():
    rng = np.random.default_rng(0)
    readings = {"temp": rng.normal(size=100), "status": np.repeat([1, 65535], 50)}
    assert [event.alarm for event in call_outs(watch(readings)[1])] == ["sensor:status"]
    assert not call_outs(watch(readings, sensors={"error_values": {"status": []}})[1])


def test_a_channel_that_never_comes_is_a_problem_and_then_an_alarm():
    sender = Sender(10)
    sender.run(40, vib=np.nan)
    assert "no readings of vib are coming" in sender.problems
    sender.run(700, vib=np.nan)
    assert sender.changes() == [("sensor:vib", "raised")]
    assert "no reading" not in sender.problems


def test_a_run_sensor_whose_wire_breaks_is_not_taken_for_a_stop():
    sender = learnt(run=RUN, sensors={"ranges": {"speed": {"low": -50, "high": 1500}}})
    sender.run(40, speed=-375, temp=150)
    assert sender.changes() == [("limit:temp", "raised")]
    assert "speed has given no reading that can be true" in sender.problems


@pytest.mark.parametrize(("key", "gate", "other_speed"), [("run", RUN, 0), ("regime", REGIME, 1400)])
def test_a_shortened_settling_time_holds_at_once(key, gate, other_speed):
    sender = learnt(**{key: gate | {"settle": "5d"}})
    sender.run(5, speed=other_speed), sender.run(5), sender.restart(**{key: gate})
    sender.run(30, temp=150)
    assert {"abnormal", "limit:temp"} <= {*sender.monitor.state().alarms}


def test_a_limit_that_is_passed_in_a_stop_is_said_though_the_last_frame_lacks_its_channel():
    sender = learnt(run=RUN)
    sender.run(30, speed=0, temp=np.where(np.arange(30) % 2, np.nan, 150))
    assert "temp is above its limit" in sender.problems


def test_a_spike_on_a_dead_run_sensor_does_not_excuse_a_long_stop():
    sender = learnt(run=RUN)
    sender.run(4 * 1440, speed=np.where(np.arange(4 * 1440) % 1440, 0, 900))
    assert "longer than run.longest_stop" in sender.problems
    sender.run(10), sender.run(10, speed=0)
    assert not sender.problems


@pytest.mark.parametrize("change", [{"regime": REGIME}, {"channels": ["a", "b", "c"], "limits": {}}])
def test_an_alarm_that_keeps_a_new_baseline_from_being_learnt_is_said_to(change):
    sender = learnt()
    sender.run(30, vib=9), sender.restart(**change), sender.run(500)
    assert "it cannot clear" in sender.problems
    sender.monitor.dismiss("abnormal"), sender.run(500)
    assert (sender.monitor.state().condition, sender.problems) == ("normal", "")


def test_a_run_channel_that_is_silent_in_every_stop_is_no_problem_and_silences_no_limit():
    sender = learnt(run=RUN)
    for _ in range(3):
        sender.run(60), sender.run(1, speed=0), sender.run(600, speed=np.nan)
    assert (sender.monitor.state().condition, sender.problems, sender.changes()) == ("stopped", "", [])
    sender.run(5, speed=np.nan, temp=150)
    assert sender.monitor.state().condition == "alarm"
    sender.run(3 * 1440, speed=np.nan)
    assert sender.monitor.state().condition == "not-judged"
