import numpy as np
import pytest
from scipy.signal import lfilter

from agent.monitor.events import DriftEvent
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from tests.support.monitors import LEVELS, SIGMAS, START, Rig, settings
from tests.support.slow_plant import slow_plant


def learnt_rig(**keys):
    rig = Rig(Monitor(settings(**keys)))
    rig.run(400)
    return rig


def test_conditions_go_from_no_data_through_learning_to_normal():
    rig = Rig(Monitor(settings(baseline={})))
    assert rig.monitor.state().condition == "no-data"
    rig.run(721)
    assert (rig.monitor.state().condition, rig.monitor.state().progress) == ("learning", 0.5)
    rig.run(720)
    assert rig.monitor.state().condition == "normal"


def test_a_step_is_abnormal_names_its_channel_and_clears():
    rig = learnt_rig()
    rig.run(50, vib=12)
    (event,) = rig.events
    assert (event.alarm, event.frame, rig.monitor.state().condition) == ("abnormal", 403, "alarm")
    assert event.evidence[0].channel == "vib"
    assert event.evidence[0].baseline == pytest.approx(2, abs=0.03)
    assert event.evidence[0].value > 2.8
    rig.run(50)
    assert rig.monitor.state().condition == "normal"


def test_channels_that_part_company_are_abnormal_though_each_is_in_range():
    rig = Rig(Monitor(settings()))
    load = np.sin(np.arange(1000) / 7)[:, None] * SIGMAS * 20
    rig.send(rig.readings(600) + load[:600])
    assert not rig.raised()
    rig.send(rig.readings(400) + load[600:] * [1, 1, -1, 1])
    assert rig.raised()[0] == "abnormal"


def test_more_noise_about_the_same_level_is_abnormal():
    rig = learnt_rig()
    rig.send(LEVELS + (rig.readings(200) - LEVELS) * [1, 6, 1, 1])
    assert rig.raised()[0] == "abnormal"


@pytest.mark.parametrize("spike", [1e28, 1e30, np.inf, -np.inf])
def test_a_spike_neither_alarms_nor_blinds(spike):
    rig = Rig(Monitor(settings()))
    readings = rig.readings(800)
    readings[[0, 200, 600], 1] = spike
    rig.send(readings)
    assert not rig.raised()
    rig.run(30, vib=10)
    assert rig.raised() == ["abnormal"]


def test_a_fault_while_the_baseline_is_learnt_does_not_become_normal():
    rig = Rig(Monitor(settings()))
    rig.run(200), rig.run(30, vib=30), rig.run(300)
    rig.run(30, vib=10)
    assert rig.raised() == ["abnormal"]


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_steady_noise_is_quiet_and_a_slow_ramp_is_one_drift(correlation):
    def run(ramp):
        rig = Rig(Monitor(settings(baseline={"duration": 0, "frames": 2880})))
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rig.rng.normal(size=(46080, 4)), 0)
        noise[2880:, 0] += np.linspace(0, ramp, 43200)
        return rig, rig.send(LEVELS + SIGMAS * noise)

    assert run(0)[1].events == []
    rig, outcome = run(10)
    assert outcome.abnormal[2880 : 2880 + 25920].mean() > 0.5
    assert [(e.kind, e.moved) for e in outcome.events if isinstance(e, DriftEvent)] == [("input", ["temp"])]
    assert len(rig.raised()) <= 5


def test_starts_and_stops_are_quiet_behind_a_run_gate():
    rig = learnt_rig(run={"channel": "amps", "above": 5, "settle": "10m"})
    for _ in range(3):
        rig.send(np.zeros((100, 4)))
        assert rig.monitor.state().condition == "stopped"
        rig.run(9, temp=-40, amps=50)
        rig.run(50)
    assert not rig.raised()
    rig.run(20, temp=20)
    assert rig.raised() == ["abnormal"]


def test_each_regime_has_its_own_baseline():
    rig = learnt_rig(regime={"channel": "amps", "edges": [17]})
    for _ in range(3):
        rig.run(300, amps=30, vib=20), rig.run(300)
    assert not rig.raised()
    rig.run(30, vib=20)
    assert rig.raised() == ["abnormal"]


def test_rebaseline_ends_the_alarm_of_a_repaired_machine():
    rig = learnt_rig()
    rig.run(50, temp=15)
    assert [(e.alarm, e.active) for e in rig.monitor.rebaseline()] == [("abnormal", False)]
    assert rig.monitor.state().condition == "learning"
    rig.raised(), rig.run(800, temp=15)
    assert not rig.raised()
    rig.run(30)
    assert rig.raised() == ["abnormal"]


def test_a_new_channel_learns_its_baseline_while_the_others_stay_frozen():
    rig = Rig(Monitor(settings(channels=["temp", "vib", "flow"])))
    rig.send(rig.readings(400)[:, :3])
    rig.monitor = rig.monitor.reconfigured(settings())
    rig.run(20, vib=15), rig.run(500)
    assert rig.raised() == ["abnormal"]
    rig.run(20, amps=15)
    assert rig.events[0].evidence[0].channel == "amps"


@pytest.mark.parametrize(("value", "note"), [(2.0, "stuck"), (np.nan, "silent"), (-999, "out of range")])
def test_a_bad_sensor_has_its_own_alarm_and_scoring_goes_on(value, note):
    rig = Rig(Monitor(settings(sensors={"ranges": {"vib": {"low": 0, "high": 50}}})))
    load = np.sin(np.arange(900) / 7)[:, None] * SIGMAS * 20 + np.array([0, 3, 0, 0])
    readings = rig.readings(900) + load
    readings[600:, 1] = value + 3
    readings[850:, 0] += 40
    rig.send(readings[:850])
    assert [(e.alarm, e.evidence[0].note) for e in rig.events] == [("sensor:vib", note)]
    rig.send(readings[850:])
    assert rig.raised() == ["sensor:vib", "abnormal"]


def test_set_points_and_slow_channels_are_not_bad_sensors():
    rig = Rig(Monitor(settings()))
    readings = rig.readings(3000)
    readings[:, 0] = 20
    readings[np.arange(3000) % 20 > 0, 2] = np.nan
    rig.send(readings)
    assert not rig.raised()


def send_slowly(rig, count, every, **shifts):
    readings = rig.readings(count, **shifts)
    readings[np.arange(count) % every > 0, 1] = np.nan
    rig.send(readings)


def test_a_jump_in_a_slow_channel_is_abnormal_and_one_spike_is_not():
    rig = Rig(Monitor(settings()))
    send_slowly(rig, 1000, 5), send_slowly(rig, 5, 5, vib=30), send_slowly(rig, 100, 5)
    assert not rig.raised()
    send_slowly(rig, 15, 5, vib=30)
    assert rig.raised() == ["abnormal"]


def test_a_channel_too_rare_for_the_first_baseline_gets_its_own():
    rig = Rig(Monitor(settings(baseline={"duration": "10d", "frames": 20})))
    send_slowly(rig, 36_000, 600), rig.raised()
    send_slowly(rig, 1800, 600, vib=30)
    assert rig.raised() == ["abnormal"]


def test_rare_bursts_are_no_silent_sensor_until_they_stop():
    rig = Rig(Monitor(settings(channels=["temp"], waveforms={"vib": {"rate": 4000}})))
    readings = rig.rng.normal(size=(1000, 6))
    readings[(np.arange(1000) % 60 != 50) | (np.arange(1000) > 600), 1:] = np.nan
    rig.send(readings[:600])
    assert not rig.raised()
    rig.send(readings[600:])
    assert "sensor:vib_rms" in rig.raised()


@pytest.mark.parametrize(("modes", "condition"), [(["a", "b", "c"], "normal"), (["b", "a"], "learning")])
def test_a_regime_never_inherits_another_categorys_baseline(modes, condition):
    def by(modes):
        return settings(categories={"amps": modes}, regime={"channel": "amps"})

    rig = Rig(Monitor(by(["a", "b"])))
    rig.send(rig.readings(400) * [1, 1, 1, 0])
    assert rig.monitor.reconfigured(by(modes)).state().condition == condition


def test_a_new_regime_neither_clears_nor_learns_a_fault_that_another_has_seen():
    rig = learnt_rig(regime={"channel": "amps", "edges": [17]})
    rig.run(30, vib=20), rig.run(600, amps=30, vib=20)
    assert (rig.monitor.state().alarms, rig.monitor.state().progress) == (["abnormal"], 0)


@pytest.mark.parametrize("width", [6, 30])
def test_slow_channels_at_one_hertz_are_quiet_after_the_default_baseline(width):
    readings, count = slow_plant(np.random.default_rng(0), 200_000, width), 200_000
    readings[190_000:, 0] += 12 * readings[:, 0].std()
    monitor = Monitor(settings(channels=[f"c{n}" for n in range(width)], baseline={}))
    frames = Frames(START + np.arange(count), np.full(count, np.nan), readings, np.empty((count, 0)))
    first = monitor.process(frames).events[0]
    assert (first.alarm, first.evidence[0].channel, 190_000 < first.frame < 190_600) == (
        "abnormal",
        "c0",
        True,
    )
