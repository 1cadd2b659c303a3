"""Context is found by name and from the data. Counters, switches and set points are not faults."""

import msgspec
import numpy as np
import pytest
from scipy.signal import lfilter

from agent.monitor.monitor import Monitor
from tests.support.fan import DAY, fan
from tests.support.monitors import call_outs, settings, wander, watch

COUNT = 30 * DAY
FRAMES = np.arange(COUNT)


def context_among(*names, **keys):
    return Monitor(settings(channels=["x", *names], **keys)).state().context


@pytest.mark.parametrize(
    "name",
    [
        *("Amb_Temp_Avg", "Outdoor Air Temperature", "intakeTemp", "humidity", "WindSpeed"),
        *("Gen_RPM", "obdSpeed", "load_frac_1h", "Motor kW", "Supply Temp Set Point", "oil_PressureSP"),
    ],
)
def test_load_weather_and_set_points_are_context_by_name(name):
    assert context_among(name) == [name]


@pytest.mark.parametrize(
    "name",
    [
        *("winding_temp", "Gen_Wind_Temp", "high_speed_shaft_temp", "load_bearing_vib", "oil_inlet_temp"),
        *("temp_rise_over_ambient", "speed_error", "mapIntake", "current", "flow", "spindle", "chamber"),
        *("turbine_inlet_temp", "battery_voltage", "motor_RH_temp", "position_deviation"),
    ],
)
def test_the_machines_own_state_is_not(name):
    assert context_among(name) == []


def test_the_choice_can_be_overridden_and_never_leaves_nothing_to_watch():
    assert context_among("speed", "flow", context=["flow"]) == ["flow"]
    assert context_among("speed", context=[]) == []
    assert context_among("speed", derived={"power": "speed * x"}) == ["speed"]
    assert Monitor(settings(channels=["speed", "power"])).state().context == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"context": ["rpm"]}, "context names 'rpm'"),
        ({"context": ["temp", "vib", "flow", "amps"]}, "leaves none to be watched"),
        ({"context": ["amps"], "categories": {"amps": ["a"]}}, "make it the regime's channel"),
        ({"labels": ["changed"]}, "cannot be called 'changed'"),
    ],
)
def test_a_context_that_cannot_work_is_refused(keys, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        settings(**keys)


def test_a_load_with_no_telling_name_is_found_by_what_follows_it():
    readings = fan(30, season=0)
    lagging = readings["bearing_temp"] - readings["ambient"]
    monitor, _ = watch({"a": lagging, "b": readings["speed"]})
    assert monitor.state().context == ["b"]


def test_channels_that_only_move_together_or_shared_one_step_do_not_explain_each_other():
    rng = np.random.default_rng(0)
    for shared in (10 * wander(rng, COUNT, 0.95), 50.0 * (FRAMES > 150)):
        phases = {
            name: shared + size * rng.standard_normal(COUNT)
            for name, size in zip("abc", (0.1, 1, 3), strict=True)
        }
        assert watch(phases)[0].state().context == []


@pytest.mark.parametrize(
    "counter",
    [
        pytest.param(1000 + 0.31 * FRAMES, id="total"),
        pytest.param(FRAMES * 997 % 65536, id="rolls over"),
        pytest.param(FRAMES % DAY * 1.5, id="reset each day"),
        pytest.param(4000 - FRAMES / 6, id="counts down"),
        pytest.param(1200 + FRAMES // 100, id="seldom"),
        pytest.param(np.maximum(FRAMES - 10 * DAY, 0) // 7, id="begins late"),
    ],
)
def test_a_counter_is_no_fault_and_hides_none(counter):
    temp = 60 + np.random.default_rng(0).standard_normal(COUNT) + 10 * (FRAMES > 29 * DAY)
    monitor, outcome = watch({"temp": temp, "n": counter})
    assert [(event.frame // DAY, len(event.evidence)) for event in call_outs(outcome)] == [(29, 1)]
    assert "n" not in monitor.state().context


@pytest.mark.parametrize(
    "switch",
    [
        pytest.param(FRAMES // 50 % 2, id="daily"),
        pytest.param(FRAMES > 10 * DAY, id="first moves late"),
        pytest.param(np.select([FRAMES > 20 * DAY, FRAMES % 200 > 100], [80, 65], 50), id="a new set point"),
        pytest.param(0.01 * (FRAMES > 10 * DAY), id="one count"),
    ],
)
def test_a_switch_is_no_fault_and_hides_none(switch):
    temp = 60 + np.random.default_rng(0).standard_normal(COUNT) + 10 * (FRAMES > 29 * DAY)
    _, outcome = watch({"temp": temp, "s": switch})
    assert [(event.frame // DAY, len(event.evidence)) for event in call_outs(outcome)] == [(29, 1)]


def test_a_switch_explains_what_it_switches():
    pump = FRAMES // 50 % 2
    flow = 40 * pump + np.random.default_rng(0).standard_normal(COUNT)
    monitor, outcome = watch({"flow": flow, "b": pump})
    assert (monitor.state().context, call_outs(outcome)) == (["b"], [])


def test_a_channel_that_was_always_zero_may_move_by_a_count():
    temp = 60 + np.random.default_rng(0).standard_normal(7 * DAY)
    assert not call_outs(watch({"temp": temp, "c": 0.01 * (np.arange(7 * DAY) > 6 * DAY)})[1])


@pytest.mark.parametrize(("usual", "quiet", "loud"), [([60.0], 61, 70), ([60.0] * 30 + [61.0], 61, 66)])
def test_a_coarse_or_still_sensor_may_move_by_a_count(usual, quiet, loud):
    temp = np.concatenate(
        [np.resize(usual, 5 * DAY), np.resize([quiet] * 9 + [60], 2 * DAY), np.resize([loud, loud + 1], 20)]
    )
    assert [event.frame // DAY for event in call_outs(watch({"temp": temp})[1])] == [7]


@pytest.mark.parametrize(
    ("name", "sound"),
    [
        ("filter_dp", 0.2 + FRAMES / 1e6),
        ("total_pressure", 6 + wander(np.random.default_rng(0), COUNT, 0) / 100),
        ("pressure", np.full(COUNT, 6.0)),
        ("velocity", 0.8 + 0.1 * (FRAMES // 9 % 2)),
        ("motor_power", 5 + wander(np.random.default_rng(0), COUNT, 0) / 50),
    ],
)
def test_a_measurement_is_watched_however_much_it_looked_like_something_else(name, sound):
    temp = 60 + np.random.default_rng(1).standard_normal(COUNT)
    _, outcome = watch({"temp": temp[: 4 * DAY], name: (sound + 3 * (FRAMES > 3.5 * DAY))[: 4 * DAY]})
    assert [event.evidence[0].channel for event in call_outs(outcome)] == [name]


def test_a_total_that_jitters_or_is_named_for_a_symptom_is_a_counter():
    rng = np.random.default_rng(0)
    readings = {"energy_total": FRAMES + rng.normal(0, 0.6, COUNT), "shock_count": FRAMES // 20}
    monitor, _ = watch(readings | {"temp": 60 + rng.standard_normal(COUNT)})
    assert monitor.state().counters == list(readings)


def test_a_channel_that_another_follows_only_loosely_is_still_watched():
    rng = np.random.default_rng(0)
    lead = wander(rng, COUNT, 0.5)
    heat = lfilter([0.15], [1, -0.85], lead)
    monitor, _ = watch({"a": lead, "b": heat + 0.47 * heat.std() * wander(rng, COUNT, 0.5)})
    assert monitor.state().context == []
