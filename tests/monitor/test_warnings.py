"""The warning tier of fixed limits."""

import pytest

from agent.config.checking import typed
from agent.errors import InputError
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from tests.support.monitors import Rig, settings


def limited(**limit):
    return Rig(Monitor(settings(limits={"temp": limit}, baseline={})))


def hold(rig, count, temp):
    readings = rig.readings(count)
    readings[:, 0] = temp + rig.rng.uniform(0, 0.01, count)
    return [(event.alarm, event.change) for event in rig.send(readings).events]


def test_a_warning_comes_before_its_limit_and_goes_after_it():
    rig = limited(warn_high=85, high=95)
    assert hold(rig, 2, 86) == []
    assert hold(rig, 1, 86) == [("warning:temp", "raised")]
    assert (rig.events[0].kind, rig.events[0].evidence[0].note) == ("warning", "above 85")
    assert hold(rig, 3, 96) == [("limit:temp", "raised")]
    assert hold(rig, 50, 84) == [("limit:temp", "cleared")]
    assert hold(rig, 10, 83) == [("warning:temp", "cleared")]


def test_a_warning_may_stand_alone():
    rig = limited(warn_low=10)
    assert hold(rig, 3, 5) == [("warning:temp", "raised")]
    assert rig.events[0].evidence[0].note == "below 10"
    with pytest.raises(InputError, match="no alarm 'limit:temp'"):
        rig.monitor.acknowledge("limit:temp")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"limits": {"t": {"warn_high": 95, "high": 95}}}, "limits.t: warn_high (95.0) must be below high"),
        ({"limits": {"t": {"warn_low": 1, "low": 2}}}, "limits.t: low (2.0) must be below warn_low"),
        ({"limits": {"t": {"warn_low": 9, "high": 2}}}, "limits.t: warn_low (9.0) must be below high"),
        ({"limits": {"t": {"warn_low": 9, "warn_high": 2}}}, "warn_low (9.0) must be below warn_high"),
        ({"sensors": {"ranges": {"t": {"warn_low": 1}}}}, "unknown key sensors.ranges.t.warn_low"),
        ({"labels": ["warning:t"]}, "cannot be called 'warning:t'"),
    ],
)
def test_mistakes_are_refused_by_key(keys, message):
    with pytest.raises(InputError) as error:
        typed({"channels": ["t"]} | keys, MonitorSettings)
    assert message in str(error.value)
