"""Waveform features against signals whose answers are known, and against SciPy."""

import math

import numpy as np
import pytest
from scipy import stats

from agent.errors import InputError
from agent.monitor.settings import Waveform
from agent.monitor.signals.waveform import MAX_SAMPLES, waveform_features

RATE = 12_000


def features(samples, **settings):
    waveform = Waveform(RATE, **settings)
    names = [name.removeprefix("a_") for name in waveform.feature_names("a")]
    return dict(zip(names, waveform_features("a", samples, waveform), strict=True))


def sine(hertz, length=RATE):
    return np.sin(2 * np.pi * hertz * np.arange(length) / RATE + 1)


@pytest.mark.parametrize(("unit", "mm_per_s2"), [("g", 9806.65), ("m/s2", 1000)])
@pytest.mark.parametrize("length", [4096, 4099, RATE])
@pytest.mark.parametrize("hertz", [24.6, 50, 159.15, 987])
def test_velocity_rms_of_a_sine_is_right_within_two_percent(hertz, length, unit, mm_per_s2):
    expected = 0.3 * mm_per_s2 / (2 * math.pi * hertz) / math.sqrt(2)
    assert features(1 + 0.3 * sine(hertz, length), unit=unit)["velocity"] == pytest.approx(expected, rel=0.02)


def test_velocity_leaves_out_what_is_below_10_hz_or_above_1000():
    alone = features(sine(100))["velocity"]
    assert features(sine(100) + sine(4) + 5 * sine(3000))["velocity"] == pytest.approx(alone, rel=0.001)


def test_time_features():
    samples = np.random.default_rng(0).laplace(9.8, 2, 5000)
    found, peak = features(samples.tolist()), np.abs(samples - samples.mean()).max()
    expected = [samples.std(), peak, peak / samples.std(), stats.kurtosis(samples, fisher=False)]
    assert [found[name] for name in ("rms", "peak", "crest", "kurtosis")] == pytest.approx(expected)


def test_bands_hold_their_own_tones_and_are_missing_past_nyquist():
    found = features(2 * sine(50.5) + sine(3000), bands={"a": (10, 100), "b": (100, 6000), "c": (7000, 8000)})
    assert [found["band_a"], found["band_b"]] == pytest.approx(
        [2 / math.sqrt(2), 1 / math.sqrt(2)], rel=0.001
    )
    assert math.isnan(found["band_c"])


def test_the_envelope_finds_a_modulation_and_not_a_plain_tone():
    samples = (1 + 0.5 * sine(163.5)) * sine(3000) + 10 * sine(107)
    found = features(samples, lines={"inner": 162, "outer": 107})
    assert found["line_inner"] == pytest.approx(0.5 / math.sqrt(2), rel=0.02)
    assert found["line_outer"] < 0.001


def test_a_constant_burst_has_no_level_and_no_shape():
    found = features([0.1] * 100, lines={"a": 500})
    assert found["rms"] == found["velocity"] == found["line_a"] == 0 and math.isnan(found["kurtosis"])


@pytest.mark.parametrize("scale", [1e-200, 1e90])
def test_extreme_scales_keep_the_shape(scale):
    assert features(scale * sine(50))["kurtosis"] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (3.5, "not a list"),
        (np.zeros((40, 3)), "not a list"),
        ([1.0] * 31, "31 samples"),
        ([0] * (MAX_SAMPLES + 1), "131073 samples"),
        *(([1.0] * 40 + [bad], "not a number") for bad in (None, "1", [1], True)),
        *(([1.0] * 40 + [bad], "not finite") for bad in (math.nan, -math.inf, 10**400)),
    ],
)
def test_a_bad_burst_is_refused(samples, cause):
    with pytest.raises(InputError, match=cause):
        features(samples)
