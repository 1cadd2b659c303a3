"""Other units, sensors, regimes and machines raise no fault's name, and a real fault still does."""

import numpy as np
import pytest

from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from ihomer_lite import from_bytes
from tests.support.monitors import CHANNELS, Rig, settings

FAULT = {"vib": 8}
KEYS = {
    "labels": ["bearing"],
    "baseline": {"duration": 0, "frames": 1500},
    "learner": {"memory_budget": 2**19},
}
SENSORS = {
    "gain": lambda vib: vib * 9.81,
    "small gain": lambda vib: vib / 25.4,
    "offset": lambda vib: vib + 1.5,
    "another zero": lambda vib: vib * 1.8 + 32,
    "raw counts": lambda vib: vib * 400 + 13000,
    "the same level": lambda vib: (vib - 2) * 10 + 2,
}


def taught(sound=1600, **keys):
    rig = Rig(Monitor(settings(**KEYS | keys), SqliteHistory(None, 2**22)))
    rig.run(sound), rig.monitor.label(Label("wo", *rig.run(60, **FAULT), {"bearing": True})), rig.run(100)
    return rig


def named(rig, count, sensor=lambda vib: vib, **shifts):
    readings = rig.readings(count, **shifts)
    readings[:, 1] = sensor(readings[:, 1])
    rig.raised(), rig.send(readings)
    return "bearing" in rig.raised()


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("windows", [{}, {"vib": 150}], ids=["plain", "windows"])
def test_a_new_sensor_is_no_fault_after_a_rebaseline(sensor, windows):
    rig = taught(windows=windows)
    rig.monitor.rebaseline()
    assert not named(rig, 2000, SENSORS[sensor])
    assert named(rig, 200, SENSORS[sensor], **FAULT)


@pytest.mark.parametrize(("sensor", "after"), [(lambda vib: vib, 20), (SENSORS["gain"], 140)])
def test_a_real_fault_is_named_long_before_the_new_baseline_is_complete(sensor, after):
    rig = taught()
    rig.monitor.rebaseline(), named(rig, after, sensor)
    assert named(rig, 10, sensor, **FAULT)


def test_a_level_that_is_still_rising_after_a_rebaseline_is_no_fault():
    rig = taught()
    rig.monitor.rebaseline()
    assert not named(rig, 1400, lambda vib: vib - 2 * np.exp(-np.arange(1400) / 150))


def test_new_units_are_no_fault_when_the_first_baseline_was_never_completed():
    rig = taught(sound=600)
    rig.monitor.rebaseline()
    assert not named(rig, 2000, SENSORS["gain"])
    assert named(rig, 20, SENSORS["gain"], **FAULT)


def test_a_rougher_regime_is_no_fault():
    rig = taught(regime={"channel": "amps", "edges": [15]})
    assert not named(rig, 2000, lambda vib: 3 * vib, amps=10)
    assert named(rig, 20, lambda vib: 3 * vib, amps=10, **FAULT)


def test_a_sisters_model_names_nothing_in_other_units_from_the_first_frame():
    sister = Rig(Monitor(settings(**KEYS)), 1)
    sister.monitor.adopt(from_bytes(taught().monitor.model.to_bytes()))
    assert not named(sister, 2000, SENSORS["gain"])
    assert named(sister, 20, SENSORS["gain"], **FAULT)


@pytest.mark.parametrize("name", ["vib", "temp"])
def test_a_renamed_channel_is_no_fault(name):
    rig = taught()
    channels = [f"{each}_2" if each == name else each for each in CHANNELS]
    rig.monitor = rig.monitor.reconfigured(settings(**KEYS, channels=channels))
    assert not named(rig, 2000, SENSORS["gain"] if name == "vib" else lambda vib: vib)


def test_a_derived_channel_with_a_new_meaning_is_no_fault():
    rig = taught(derived={"level": "vib * 2"})
    rig.monitor = rig.monitor.reconfigured(settings(**KEYS, derived={"level": "vib * 20"}))
    assert not named(rig, 2000)
    assert named(rig, 20, **FAULT)
