"""Readings that come close to looking like a counter, a switch or a load, and are none."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.support.fan import DAY
from tests.support.monitors import wander, watch

COUNT = 4 * DAY
FRAMES = np.arange(COUNT)


def noise(seed):
    return np.random.default_rng(seed).standard_normal(COUNT)


def lagging(load, kept=0.8):
    return lfilter([1 - kept], [1, -kept], load)


def state_of(**readings):
    return watch(readings)[0].state()


def test_power_that_varies_is_the_load():
    assert state_of(power=50 + 10 * noise(0), temp=60 + noise(1)).context == ["power"]


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param(50.5 + FRAMES // 120, id="has risen only a few times"),
        pytest.param(50.5 + FRAMES % 8, id="a short sawtooth"),
        pytest.param(50.5 + np.cumsum(np.where(FRAMES % 30, 0.1, -0.2)), id="climbs with small setbacks"),
    ],
)
def test_what_mostly_rises_is_not_yet_a_counter(readings):
    assert state_of(x=readings, temp=60 + noise(0)).counters == []


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param(10.0 * (1 + FRAMES // 10 * 5 % 12), id="many levels"),
        pytest.param(2.0 + (noise(1) > 0), id="flickers"),
        pytest.param(60.0 + FRAMES // 50 % 2, id="levels close together"),
    ],
)
def test_a_coarse_sensor_is_no_switch(readings):
    assert state_of(x=readings, temp=60 + noise(0)).context == []


LOAD = wander(np.random.default_rng(0), COUNT, 0.7)
SLOW = lagging(wander(np.random.default_rng(0), COUNT, 0.9), 0.9)


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param({"vib": LOAD, "b": lagging(LOAD)}, id="a symptom"),
        pytest.param(
            {"a": LOAD, "b": lagging(LOAD)} | {name: noise(ord(name)) for name in "cdefgh"}, id="of one loop"
        ),
        pytest.param({"a": LOAD, "b": lagging(LOAD, 0.4)}, id="hardly slower"),
        pytest.param({"a": SLOW + 0.15 * noise(1), "b": SLOW}, id="a noisier twin"),
        pytest.param({"a": LOAD, "b": np.where(FRAMES < 200, lagging(LOAD), LOAD)}, id="for a while"),
    ],
)
def test_a_channel_that_another_follows_is_not_always_the_load(readings):
    assert state_of(**readings).context == []
