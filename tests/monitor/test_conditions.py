"""The baseline learns load and weather, and never wear."""

import numpy as np
import pytest

from agent.monitor.monitor import Monitor
from agent.simulator import Scenario, monitor_settings, simulate
from tests.support.fan import DAY, fan, ramp
from tests.support.monitors import START, Rig, call_outs, settings, wander, watch


@pytest.mark.parametrize("seed", range(3))
def test_a_first_winter_is_quiet_and_wear_in_it_is_found(seed):
    readings = fan(240, seed)
    monitor, outcome = watch(readings)
    assert not call_outs(outcome)
    assert monitor.state().context == ["speed", "ambient"]
    assert np.median(outcome.severity[10 * DAY :]) < 0.05

    readings["bearing_temp"] = ramp(readings["bearing_temp"], 170, 20, 10)
    first = call_outs(watch(readings)[1])[0]
    assert 170 * DAY < first.frame < 182 * DAY
    (evidence,) = first.evidence
    assert evidence.channel == "bearing_temp"
    assert evidence.baseline == pytest.approx(fan(240, seed)["bearing_temp"][first.frame], abs=1.5)
    assert "above expected" in evidence.note


def test_without_its_context_the_same_weather_is_an_alarm():
    assert call_outs(watch(fan(240), context=["speed"])[1])[0].evidence[0].channel in (
        "ambient",
        "bearing_temp",
    )


def test_heat_is_expected_to_lag_the_load():
    speed = np.where(np.arange(60 * DAY) // 50 % 2, 1400, 800)
    readings = fan(60, speed=speed)
    monitor, _ = watch({name: column[:-19] for name, column in readings.items()})  # two frames after a fall
    trend = monitor.trend().channels
    assert trend["bearing_temp"].expected == pytest.approx(trend["bearing_temp"].reading, abs=1.5)
    assert (trend["speed"].expected, trend["speed"].severity) == (None, None)


def test_a_new_duty_is_learning_at_first_and_then_watched():
    speed = np.where(np.arange(70 * DAY) < 60 * DAY, 1450, 1000)
    readings = fan(70, speed=speed, season=0)
    monitor, _ = watch({name: column[: 60 * DAY + 20] for name, column in readings.items()})
    assert (monitor.state().condition, monitor.state().progress) == ("learning", 1)
    readings["vibration"][65 * DAY :] += 1
    (event, *_) = call_outs(watch(readings)[1])
    assert (event.frame // DAY, event.evidence[0].channel) == (65, "vibration")


def test_a_fault_is_not_cleared_or_learnt_by_a_new_duty():
    speed = np.where(np.arange(50 * DAY) < 41 * DAY, 1450, 1000)
    readings = fan(50, speed=speed, season=0)
    readings["vibration"][40 * DAY :] += 1
    assert watch(readings)[1].abnormal[40 * DAY + 10 :].all()


@pytest.mark.parametrize(("kept", "loaded"), [(0, False), (0.9, False), (0, True)])
def test_a_ramp_over_a_year_is_never_learnt(kept, loaded):
    rng, count = np.random.default_rng(0), 365 * DAY
    readings = fan(365) if loaded else {"vibration": 2 + 0.05 * wander(rng, count, kept)}
    readings["vibration"] = ramp(readings["vibration"], 0, 365, 12 * 0.05)
    _, outcome = watch(readings)
    last = slice(-count // 4, None)
    assert outcome.abnormal[last].all()
    months = [part.mean() for part in np.array_split(outcome.severity[last], 3)]
    assert 1 < months[0] < months[1] < months[2]
    assert {event.alarm for event in call_outs(outcome)} == {"abnormal"}
    assert len(call_outs(outcome)) <= 6


def test_faults_that_pass_unreported_do_not_hide_the_next():
    readings, starts = fan(300), range(40, 280, 30)
    for start in starts:
        readings["bearing_temp"] = ramp(readings["bearing_temp"], start, 15, 12)
    _, outcome = watch(readings)
    delays = [outcome.abnormal[start * DAY :].argmax() / DAY for start in starts]
    assert 0 < min(delays) <= max(delays) < 4


def test_limits_sharpen_with_age():
    def found(day):
        readings = fan(day + 1.5, season=0)
        readings["bearing_temp"][day * DAY :] += 2
        return watch(readings)[1].abnormal[-1]

    assert not found(4) and found(120)


def test_a_machine_alarms_at_about_the_same_time_at_any_frame_rate():
    def hours(interval, fault):
        rng, days = np.random.default_rng(0), np.arange(0, 26, interval / 86400)
        temp = 60 + rng.standard_normal(len(days)) + fault(days - 20)
        (event, *_) = call_outs(watch({"temp": temp}, interval)[1])
        return (event.ts - START) / 3600 - 20 * 24

    steps, ramps = (
        [hours(interval, fault) for interval in (5, 60, 600, 3600)]
        for fault in (lambda days: 10 * (days > 0), lambda days: 2 * days.clip(0))
    )
    assert min(steps) > 0 and max(steps) < 6
    assert min(ramps) > 10 and max(ramps) < 36


def test_a_machine_that_seldom_runs_or_reports_is_judged_after_a_week_or_so():
    rng = np.random.default_rng(0)
    hourly, _ = watch({"temp": 60 + rng.standard_normal(9 * 24)}, 3600)
    minutes = (np.arange(12)[:, None] * 1440 + np.arange(60)).ravel()
    briefly, _ = watch({"temp": 60 + rng.standard_normal(len(minutes))}, ts=START + 60.0 * minutes)
    daily, _ = watch({"temp": 60 + rng.standard_normal(60)}, 86400)
    assert [each.state().condition for each in (hourly, briefly, daily)] == ["normal", "normal", "learning"]


def test_cold_starts_are_learnt_from_gaps_in_the_frames():
    rng, minutes = np.random.default_rng(0), np.arange(240)
    ts = START + 60.0 * (np.arange(60)[:, None] * 1440 + minutes).ravel()
    temp = np.tile(90 - 60 * np.exp(-minutes / 15), 60) + rng.normal(0, 0.5, len(ts))
    assert not call_outs(watch({"temp": temp}, ts=ts)[1])
    temp[-3 * 240 :] += 25
    assert call_outs(watch({"temp": temp}, ts=ts)[1])[0].frame >= len(ts) - 3 * 240


def test_a_stopped_clock_does_not_stop_the_judging():
    rig = Rig(Monitor(settings(baseline={})))
    rig.run(1500)
    rig.interval = 0
    rig.run(100), rig.run(30, vib=15)
    assert rig.raised() == ["abnormal"]


def test_a_spike_in_the_context_is_soon_forgotten():
    readings = fan(40)
    readings["ambient"][[100, 30 * DAY]] = 1e20
    readings["bearing_temp"][31 * DAY :] += 25
    assert call_outs(watch(readings)[1])[0].frame // DAY == 31


def test_a_change_of_context_keeps_the_baseline():
    readings = fan(80)
    readings["vibration"][70 * DAY :] += 1.5
    rig = Rig(
        Monitor(settings(channels=list(readings), baseline={}, context=["speed", "ambient"])), interval=600
    )
    table = np.column_stack(list(readings.values()))
    rig.send(table[: 60 * DAY])
    rig.monitor = rig.monitor.reconfigured(
        settings(channels=list(readings), baseline={}, context=["ambient"])
    )
    rig.send(table[60 * DAY : 70 * DAY])
    assert not rig.raised()
    rig.send(table[70 * DAY :])
    assert rig.events[0].evidence[0].channel == "vibration"


def test_a_derived_channel_that_changes_its_meaning_is_learnt_afresh():
    rig = Rig(Monitor(settings(derived={"rise": "temp - amps"})))
    rig.run(500)
    rig.monitor = rig.monitor.reconfigured(settings(derived={"rise": "temp + amps"}))
    rig.run(500)
    assert not rig.raised()
    assert rig.monitor.trend().channels["rise"].expected == pytest.approx(74, abs=0.3)


@pytest.mark.parametrize("number", range(1, 4))
def test_a_sound_pump_is_quiet_for_an_awkward_year(number):
    pump, monitor = simulate(Scenario(quiet="400d"), number), Monitor(monitor_settings())
    outcome = monitor.process(pump.frames(labelled=False))
    assert {event.kind for event in call_outs(outcome)} <= {"sensor"}
    assert monitor.state().counters == ["energy_total", "run_hours"]


def test_the_baseline_of_thirty_channels_stays_within_a_mebibyte_even_with_its_undo():
    rng, names = np.random.default_rng(0), [f"c{n}" for n in range(25)] + [f"load{n}" for n in range(5)]
    rig, sizes = Rig(Monitor(settings(channels=names, baseline={})), interval=600), []
    for day in range(100):
        rig.send(rng.standard_normal((DAY, 30)))
        sizes.append(len(rig.monitor.save("signals")))
        if day == 70:
            rig.monitor.rebaseline()
    assert max(sizes) < 0.95 * 2**20


def test_a_small_move_of_a_steady_context_hides_no_fault():
    rng, frames = np.random.default_rng(0), np.arange(20 * DAY)
    vib = 2 + rng.normal(0, 0.1, len(frames)) + 3 * (frames > 8.3 * DAY)
    _, outcome = watch({"setpoint": 50 + (frames > 8 * DAY), "vib": vib})
    assert outcome.abnormal[int(8.5 * DAY) :].all()


def test_a_brief_pulse_of_a_context_channel_is_fitted_wherever_it_falls():
    rng, frames = np.random.default_rng(0), np.arange(1500)
    for start in range(700, 760, 3):
        readings = {"heater_kw": 3.5 * (frames == start), "temp": 60 + rng.standard_normal(1500)}
        assert watch(readings, 60)[0].state().severity < 1


@pytest.mark.parametrize("failure", ["silent", "stuck"])
def test_a_failed_context_sensor_is_no_fault_and_blunts_only_what_it_explains(failure):
    readings = fan(90, season=30)
    readings["ambient"][30 * DAY :] = np.nan if failure == "silent" else readings["ambient"][30 * DAY]
    readings["vibration"][88 * DAY :] += 0.5
    found = [(event.alarm, event.frame // DAY) for event in call_outs(watch(readings)[1])]
    assert found == [("sensor:ambient", 30), ("abnormal", 88)]


def test_a_context_sensor_that_comes_late_sharpens_the_limits():
    readings = fan(45, season=0)
    readings["ambient"][: 4 * DAY] = np.nan
    readings["bearing_temp"][42 * DAY :] += 4
    assert [event.frame // DAY for event in call_outs(watch(readings)[1]) if event.kind == "abnormal"] == [42]


def test_a_restart_keeps_the_first_baseline_of_channels_that_were_added():
    rig = Rig(Monitor(settings(channels=["temp", "vib"])))
    rig.send(rig.readings(400)[:, :2])
    for _ in range(2):
        rig.monitor = rig.monitor.reconfigured(settings(context=["amps"]))
        rig.run(210)
    assert rig.monitor.trend().channels["flow"].expected == pytest.approx(120, abs=2)


def test_the_first_move_of_a_set_point_may_move_the_others():
    rng, moved = np.random.default_rng(0), np.arange(12 * DAY) > 8 * DAY
    _, outcome = watch(
        {"setpoint": 50 + 20.0 * moved, "flow": 100 + 40 * moved + rng.standard_normal(12 * DAY)}
    )
    assert not call_outs(outcome)


def test_a_change_of_context_does_not_blunt_the_channels_that_it_never_explained():
    rig = Rig(Monitor(settings(context=["amps"], baseline={})), interval=600)
    rig.run(30 * DAY)
    rig.monitor = rig.monitor.reconfigured(settings(context=[], baseline={}))
    for channel in ("temp", "vib", "flow"):
        rig.run(2 * DAY, **{channel: 1.8}), rig.run(4 * DAY)
        assert rig.raised() == ["abnormal"]


def test_a_baseline_of_a_few_frames_is_wary():
    def alarms(seed):
        noise = np.random.default_rng(seed).standard_normal((6, 300))
        return bool(
            call_outs(
                watch(dict(zip("abcdef", noise, strict=True)), baseline={"duration": 0, "frames": 20})[1]
            )
        )

    assert sum(map(alarms, range(40))) <= 8


def test_minutes_of_baseline_say_little_of_how_far_two_channels_drift_apart():
    def alarms(seed):
        rng = np.random.default_rng(seed)
        a, b = 3 * rng.standard_normal(1500) + 0.1 * rng.standard_normal((2, 1500))
        readings = {"a": a + 0.3 * wander(rng, 1500, 0.998), "b": b}
        return bool(call_outs(watch(readings, 1, baseline={"duration": 0, "frames": 400})[1]))

    assert sum(map(alarms, range(30))) <= 1
