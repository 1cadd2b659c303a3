"""The regression on the context, and the statistics under it."""

import numpy as np
import pytest

from agent.monitor.baseline.expectation import CONDITIONS, fit_expectation
from agent.monitor.baseline.robust import one_offs, resolution, typical
from tests.support.fan import DAY, fan
from tests.support.monitors import call_outs, watch


def held(*context):
    """Conditions in which each context channel has long been at its value, on a warm machine."""
    columns = np.column_stack([*context, np.ones(len(context[0]))])
    return np.repeat(columns[:, None], CONDITIONS, axis=1)


def fitted(readings, *context, unproven=None):
    return fit_expectation(
        held(*context), np.arange(len(context)), np.tile(readings[:, None], len(context)), unproven
    )


def test_a_response_that_steepens_with_the_load_is_followed_better_than_by_a_line():
    load = np.random.default_rng(0).standard_normal(800)
    heat = np.exp(load)
    line = np.polyval(np.polyfit(load, heat, 1), load)
    assert (heat - fitted(heat, load)(held(load))[0][:, 0]).std() < 0.8 * (heat - line).std()


def test_context_channels_that_kept_together_may_part_without_a_wild_expectation():
    rng = np.random.default_rng(0)
    load, apart = rng.standard_normal((2, 800))
    fit = fitted(load + 0.3 * apart, load, load + 0.02 * apart)
    assert abs(fit(held([0], [1]))[0][0, 0]) < 2


def test_a_context_that_hardly_moved_is_not_credited_with_a_drift():
    creep = np.linspace(-1, 1, 800)
    fit = fitted(creep, 1450 + creep)
    assert abs(fit(held([1460]))[0][0, 0]) < 2


def test_most_learnt_conditions_are_familiar_and_far_ones_are_not():
    load = np.random.default_rng(0).standard_normal(800)
    fit = fitted(load, load)
    assert (fit(held(load))[1] == 1).mean() > 0.8
    assert fit(held([8]))[1][0] > 2


def test_unproven_running_shows_the_response_to_new_weather_but_not_its_wear():
    ages = np.arange(800.0)
    proven = ages < 200
    ambient = np.where(proven, 0.1, 3) * np.sin(ages / 5) - 10 * (ages - 200).clip(0) / 600
    temp = ambient + 10 * (ages - 200).clip(0) / 600
    unproven = np.where(proven, np.nan, temp)[:, None], ages
    fit = fitted(np.where(proven, temp, np.nan), ambient, unproven=unproven)
    assert fit(held([-8]))[0][0, 0] == pytest.approx(-8, abs=1.5)


def test_a_spike_in_the_context_does_not_spoil_later_fits():
    readings = fan(50, season=0)
    readings["ambient"][20 * DAY] = 1e20
    readings["bearing_temp"][48 * DAY :] += 4
    assert [event.frame // DAY for event in call_outs(watch(readings)[1])] == [48]


def test_an_excursion_that_recurs_is_no_one_off():
    rows = np.random.default_rng(0).standard_normal((400, 2))
    rows[100, 0] = rows[::40, 1] = 30
    assert one_offs(rows).sum(axis=0).tolist() == [1, 0]


def test_rounding_error_is_not_a_sensors_resolution():
    assert resolution(np.array([[0.3], [0.1 + 0.2], [0.4]])) == pytest.approx([0.1])


def test_the_typical_spread_is_a_sigma_and_is_sensible_for_a_still_sensor():
    rows = np.column_stack([np.random.default_rng(0).normal(0, 2, 2000), np.full((2000, 2), 500.0)])
    rows[0, 1] = 501
    noisy, coarse, constant = typical(rows)[1]
    assert noisy == pytest.approx(2, rel=0.1)
    assert 0.3 < coarse <= 1 < constant < 50
