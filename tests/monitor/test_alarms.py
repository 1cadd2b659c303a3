import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.events import Evidence
from agent.monitor.monitor import Monitor
from tests.support.monitors import Rig, settings

LIMITED = settings(limits={"temp": {"high": 100}}, baseline={})


def hold(rig, count, temp):
    readings = rig.readings(count)
    readings[:, 0] = temp + rig.rng.uniform(0, 0.01, count)
    return [(event.change, event.state) for event in rig.send(readings).events]


def test_a_limit_works_from_the_first_frame_with_delays_and_a_deadband():
    rig = Rig(Monitor(LIMITED))
    assert hold(rig, 2, 101) == hold(rig, 1, 60) == hold(rig, 2, 101) == []
    assert hold(rig, 1, 101) == [("raised", "unacknowledged")]
    assert rig.events[0].evidence[0].note == "above 100"
    assert hold(rig, 50, 99) == hold(rig, 9, 90) == []
    assert hold(rig, 1, 90) == [("cleared", "returned")]


def test_an_acknowledged_alarm_clears_to_normal_and_rises_again():
    rig = Rig(Monitor(LIMITED))
    hold(rig, 3, 101)
    assert [event.state for event in rig.monitor.acknowledge(None)] == ["acknowledged"]
    assert rig.monitor.acknowledge("limit:temp") == []
    assert hold(rig, 10, 60) == [("cleared", "normal")]
    assert hold(rig, 3, 101) == [("raised", "unacknowledged")]
    with pytest.raises(InputError, match="no alarm 'tmep'"):
        rig.monitor.acknowledge("tmep")


def test_a_shelved_alarm_is_silent_until_the_shelf_expires_even_across_a_restart():
    rig = Rig(Monitor(LIMITED))
    hold(rig, 1, 60)
    rig.monitor.shelve("limit:temp", 3600)
    assert hold(rig, 30, 101) == []
    rig.monitor = rig.monitor.reconfigured(LIMITED)
    assert hold(rig, 60, 101) == [("unshelved", "unacknowledged")]
    assert (rig.events[0].active, rig.events[0].frame) == (True, 60)


def test_a_shelf_expires_in_silence_too():
    rig = Rig(Monitor(LIMITED))
    hold(rig, 3, 60)
    rig.monitor.shelve("no-data", 3600)
    assert rig.monitor.tick(3000) == []
    assert [(event.alarm, event.active) for event in rig.monitor.tick(3600)] == [("no-data", True)]


def test_silence_is_no_data_until_the_next_frame():
    rig = Rig(Monitor(LIMITED))
    rig.run(5)
    assert rig.monitor.tick(299) == []
    assert [event.alarm for event in rig.monitor.tick(301)] == ["no-data"]
    assert rig.monitor.state().condition == "no-data"
    assert hold(rig, 1, 60) == [("cleared", "returned")]


def test_an_alarm_whose_limit_is_removed_is_cleared():
    rig = Rig(Monitor(LIMITED))
    hold(rig, 3, 101)
    rig.monitor = rig.monitor.reconfigured(settings(baseline={}))
    assert hold(rig, 1, 101) == [("cleared", "returned")]


def test_a_threshold_replaces_the_models_own():
    rig = Rig(Monitor(settings(labels=["bearing"], thresholds={"bearing": 0.9})))
    for _ in range(5):
        rig.run(60, 0), rig.run(20, 1, vib=2)
    outcome = rig.send(np.vstack([rig.readings(50), rig.readings(50, vib=3)]))
    assert ((outcome.probabilities > 0.5) & (outcome.probabilities < 0.9)).any()
    assert (outcome.decisions == (outcome.probabilities >= 0.9)).all()


def test_no_data_before_any_frame_has_the_wall_time():
    assert [event.ts for event in Monitor(LIMITED).tick(7200, 1767225600)] == [1767225600]


def test_evidence_has_the_digits_that_tell_a_reading_from_what_was_expected():
    assert Evidence("temp", 2388.31, 2388.02).figures() == ("2388.3", "2388")
    assert Evidence("temp", 1 / 3, 1 / 3).figures() == ("0.3333", "0.3333")
    assert Evidence("temp", 71.23456).figures() == ("71.23", None)
