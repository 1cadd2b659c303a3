"""Frame objects become arrays, and one bad value costs only that value."""

import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from tests.support.monitors import START, settings

GOOD = {"ts": START, "temp": 99, "vib": 2, "flow": 3, "amps": 4, "labels": {"bearing": True}}


def row(frames):
    return np.column_stack([frames.ts, frames.readings, frames.labels])[0]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ([1], "an object"),
        ({"rpm": 1}, "none of the channels"),
        ({"temp": "hot"}, "temp is 'hot'"),
        ({"temp": 10**400}, "not a number"),
        ({"temp": 1, "ts": "noon"}, "not a time"),
    ],
)
def test_a_frame_with_nothing_to_use_is_refused_with_its_cause(frame, cause):
    builder = FrameBuilder(settings(labels=["bearing"]))
    with pytest.raises(InputError, match=cause):
        builder.add(frame)
    assert len(builder.take()) == 0


@pytest.mark.parametrize(
    ("bad", "column", "cause"),
    [
        ({"ts": "noon"}, 0, "not a time"),
        ({"ts": [1]}, 0, "not a time"),
        ({"vib": "ERR"}, 2, "vib is 'ERR', not a number"),
        ({"vib": [1, 2]}, 2, "not a number"),
        ({"amps": 10**400}, 4, "not a number"),
        ({"labels": {"leak": True}}, 5, "'leak' is not one of"),
        ({"labels": {"bearing": []}}, 5, "not true or false"),
        ({"labels": "pump"}, 5, "not an object"),
    ],
)
def test_one_bad_value_costs_only_that_value(bad, column, cause):
    builder = FrameBuilder(settings(labels=["bearing"]))
    (complaint,) = builder.add(GOOD | bad, START)
    assert cause in complaint
    expected = [START, 99, 2, 3, 4, 1]
    expected[column] = np.nan
    np.testing.assert_array_equal(row(builder.take()), expected)


def test_a_bad_burst_or_category_costs_only_itself():
    chosen = settings(
        channels=["temp", "mode"], categories={"mode": ["a"]}, waveforms={"acc": {"rate": 1000}}
    )
    builder = FrameBuilder(chosen)
    assert len(builder.add({"temp": 99, "mode": "b", "acc": ["ERR"]})) == 2
    np.testing.assert_array_equal(builder.take().readings[0], [99] + [np.nan] * 6)


@pytest.mark.parametrize(
    ("sent", "code"), [(1.0, 2), (1, 2), ("1", 2), ("1.0", 2), (True, 2), (0.0, 1), (2.5, 3)]
)
def test_a_category_that_is_a_number_matches_however_it_is_written(sent, code):
    builder = FrameBuilder(settings(channels=["mode"], categories={"mode": ["off", "0", "1", "2.50"]}))
    assert builder.add({"mode": sent}) == []
    assert builder.take().readings.tolist() == [[code]]
