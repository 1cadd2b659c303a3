"""What each part of a limit is for: a kind of sound machine stays quiet, or a fault is still found."""

import numpy as np
import pytest

from agent.monitor.baseline.limits import fit_relations
from agent.monitor.baseline.robust import root_mean_square
from tests.support.fan import DAY
from tests.support.monitors import call_outs, wander, watch


def alarms(readings, **keys):
    return bool(call_outs(watch(readings, **keys)[1]))


def noise(days, seed=0):
    return np.random.default_rng(seed).standard_normal(int(days * DAY))


def since(day, days):
    return np.arange(int(days * DAY)) >= day * DAY


def loaded(days, error=0.02):
    """The load moves both channels by about 1, and explains all but `error` of them."""
    load = wander(np.random.default_rng(0), int(days * DAY), 0.7)
    return {
        "load": 50 + 10 * load,
        "temp": 60 + load + error * noise(days, 1),
        "flow": 60 + load + error * noise(days, 2),
    }


def shifted(readings, day, size):
    return readings | {"temp": readings["temp"] + size * (np.arange(len(readings["temp"])) >= day * DAY)}


def drifting(days, kept, seed, channels=4):
    rng, count = np.random.default_rng(seed), days * DAY
    return {f"p{n}": 60 + wander(rng, count, kept) for n in range(channels)}


def test_a_young_baseline_does_not_yet_believe_that_a_channel_never_wanders():
    assert not alarms(shifted(loaded(12, 0.2), 10, 0.4))


def test_a_slight_shift_is_called_out_only_once_the_long_average_has_a_record():
    def found(day):
        frames = np.arange((day + 3) * 480)
        temp = 60 + wander(np.random.default_rng(0), len(frames), 0.8) + 1.1 * (frames >= day * 480)
        return alarms({"temp": temp}, interval=180)

    assert not found(3) and found(20)


def test_a_load_that_explains_little_allows_for_little():
    assert alarms(shifted(loaded(12, 1), 10, 2.5))


def test_running_cooler_than_the_load_calls_for_is_allowed_far_more_than_running_hotter():
    assert alarms(shifted(loaded(23), 20, 0.6))
    assert not alarms(shifted(loaded(23), 20, -0.6))


def test_routine_dips_do_not_hide_a_rise():
    dips = -10.0 * (np.arange(30 * DAY) % 72 < 4)
    readings = {"temp": 60 + 0.1 * noise(30) + dips}
    assert not alarms(readings)
    readings["temp"][-24:-10] += 5.5
    assert alarms(readings)


def test_a_regular_cycle_may_grow_a_little_and_die_away_but_not_triple():
    def cycling(growth):
        swing = (-1.0) ** np.arange(22 * DAY) * np.where(since(20, 22), growth, 1)
        return {"pressure": 60 + swing + 0.01 * noise(22)}

    assert [alarms(cycling(growth)) for growth in (0.1, 1.4, 3)] == [False, False, True]


@pytest.mark.parametrize("seed", [4, 5, 7])
def test_channels_that_wander_over_days_are_quiet(seed):
    assert not alarms(drifting(30, 0.997, seed))


def test_a_channel_that_wanders_over_hours_is_quiet_once_its_limits_have_sharpened():
    assert not any(alarms(drifting(60, 0.99, seed, channels=1)) for seed in (1, 2, 3))


def test_twin_sensors_that_always_agreed_may_differ_by_a_hair():
    first = 60 + noise(22)
    assert not alarms({"a": first, "b": first + 0.005 * since(20, 22)})


def test_relations_from_few_rows_hold_for_new_rows():
    rows = np.random.default_rng(0).standard_normal((1000, 90))
    assert root_mean_square(rows[100:] @ fit_relations(rows[:100])).mean() < 1.5


def test_a_channel_that_is_seldom_there_explains_no_other():
    rows = np.random.default_rng(0).standard_normal((400, 3))
    rows[20:, 2] = np.nan
    relations = fit_relations(rows)
    assert relations[:2, :2].all() and not relations[2].any()


def test_gaps_do_not_loosen_the_relation_between_two_channels():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((800, 1)) + 0.1 * rng.standard_normal((800, 2))
    whole = fit_relations(rows)
    rows[::3, 1] = np.nan
    assert fit_relations(rows) == pytest.approx(whole, rel=0.2)


def test_the_relations_of_a_very_wide_machine_do_not_outgrow_its_storage():
    assert fit_relations(np.random.default_rng(0).standard_normal((50, 600))).nbytes < 2**20


def test_a_large_reading_that_is_nearly_constant_does_not_alarm_on_the_memorys_rounding():
    assert not alarms({"pressure": 1e7 + 0.3 + 0.01 * noise(10)})
