"""Derived channels: their arithmetic, their errors, and every place where a channel can stand."""

import json
import re

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.config.checking import typed
from agent.errors import InputError
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Signals
from agent.monitor.signals.sensors_kernel import DOUBTED
from tests.support.monitors import START, Rig, settings
from tests.support.site import Site

NAMES = ["a", "b", "Total kWh", "\N{MICRO SIGN}m", "return"]
RISE = {"rise": "temp - amps"}


def checked(made, rows):
    ts = START + np.arange(len(rows))
    return Signals(made, None).check(Frames(ts, ts, np.array(rows, float), np.empty((len(rows), 0))))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b * 2 + 0.5", -3.5),
        ("-(a + b) / 4", -2),
        ("-a ** 2", -16),
        ("sqrt(a) + abs(-b)", 6),
        ("min(a, 7, 3) + max(b, 1e1)", 13),
        (" 'Total kWh'\n / \"return\"", 2),
        ("\N{MICRO SIGN}m * 2", 2),
        ("1 / (a - b)", np.nan),
        ("min(a / 0, 1)", np.nan),
        ("(a / 0) ** 0", np.nan),
        ("a + 1 / 0", np.nan),
        ("sqrt(-a)", np.nan),
        ("(-a) ** 0.5", np.nan),
        ("a ** 9 ** 9 ** 9", np.nan),
        ("a * 1e30", np.nan),
    ],
)
@pytest.mark.filterwarnings("error")
def test_arithmetic(text, expected):
    frames = checked(settings(channels=NAMES, derived={"x": text}), [[4, 4, 10, 1, 5]])
    np.testing.assert_equal([frames.readings[0, -1], frames.given[0, -1]], [expected] * 2)
    assert (frames.health[0, -1] > DOUBTED) == np.isnan(expected)


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"x": "tmep - 1"}, "derived.x: there is no channel 'tmep'; the nearest is 'temp'"),
        ({"x": "x + temp"}, "derived.x: a cycle, in which x uses x"),
        ({"x": "y", "y": "z", "z": "x"}, "derived.x: a cycle, in which x uses y uses z uses x"),
        ({"x": "mode * 2"}, "derived.x: 'mode' carries categories"),
        ({"temp": "temp * 2"}, "derived.temp: a cycle|derived.temp: a frame has a key"),
        ({"x": "Total kWh / 2"}, "derived.x: .* is not arithmetic.*goes in quotes"),
        ({"x": ""}, "is not arithmetic"),
        ({"x": "temp\0"}, "is not arithmetic"),
        ({"x": "temp#2"}, "# is not allowed"),
        ({"x": "1 + 2"}, "uses no channel"),
        ({"x": "temp * 1e999"}, "too large"),
        ({"x": "min(temp)"}, "two values or more"),
        ({"x": "abs(temp, 1)"}, "one value"),
        ({"x": "temp" + " + 1" * 300}, "at most 1000 characters"),
        ({"x": "-" * 990 + "temp"}, "nested more than 50 deep|is not arithmetic"),
        ({"x": "-" * 51 + "temp"}, "nested more than 50 deep"),
        *(
            ({"x": text}, "derived.x: .* is not allowed")
            for text in (
                "temp ^ 2",
                "temp > 1",
                "temp.real",
                "temp[0]",
                "log(temp)",
                "temp + True",
                "temp * 1j",
            )
        ),
    ],
)
def test_errors_name_the_key_and_the_cause(derived, message):
    keys = {"channels": ["temp", "mode"], "categories": {"mode": ["eco"]}, "derived": derived}
    with pytest.raises(InputError, match=f"^pump: .*({message})"):
        typed(keys, MonitorSettings, ("pump",))


def test_derived_channels_use_features_and_each_other_in_any_order():
    derived = {"twice": "2 * ratio + temp", "ratio": "accel_rms / temp"}
    made = settings(channels=["temp"], waveforms={"accel": {"rate": 1000}}, derived=derived)
    assert made.signals == [*made.inputs, "twice", "ratio"]
    assert made.derived_from == {"twice": ["accel_rms", "temp"], "ratio": ["accel_rms", "temp"]}
    assert checked(made, [[2, 6, 0, 0, 0, 0]]).readings[0, -2:].tolist() == [8, 3]


@pytest.mark.parametrize("bad", [np.nan, 500, -127, 60.0], ids=["silent", "range", "error", "stuck"])
def test_a_bad_input_is_one_sensor_alarm_and_a_missing_value(bad):
    made = settings(
        derived=RISE | {"more": "rise + 1"},
        sensors={"ranges": {"temp": {"high": 150}}},
        limits={"more": {"low": 0, "high": 100}},
    )
    rig = Rig(Monitor(made))
    readings = rig.readings(700)
    readings[500:, 0] = bad
    rig.send(readings)
    assert rig.raised() == ["sensor:temp"]
    frames = checked(made, readings)
    assert np.isnan(frames.readings[-1, -2:]).all()
    assert (frames.health[-1, -2:] == frames.health[-1, 0]).all()


def test_limits_the_baseline_and_the_model_see_it():
    made = settings(derived=RISE, limits={"rise": {"high": 55}}, windows={"rise": 5}, labels=["hot"])
    rig = Rig(Monitor(made))
    rig.run(900)
    assert rig.raised() == []
    rig.run(5, temp=30)
    evidence = {event.alarm: {one.channel: one for one in event.evidence} for event in rig.events}
    assert evidence["limit:rise"]["rise"].value == pytest.approx(61, abs=2)
    assert evidence["abnormal"]["rise"].baseline == pytest.approx(46, abs=0.2)
    assert {"rise", "rise:slope"} <= set(rig.monitor.model.features)
    assert rig.monitor.trend().channels["rise"].reading == pytest.approx(61, abs=2)


def test_it_can_be_the_run_gate_the_regime_and_context():
    made = settings(
        derived={"power": "amps * flow"},
        run={"channel": "power", "above": 100, "settle": 0},
        regime={"channel": "power", "edges": [1000]},
        context=["power"],
    )
    frames = checked(made, [[1, 1, 10, 1], [1, 1, 20, 10], [1, 1, 200, 10]])
    assert ((frames.phases > 0).tolist(), frames.regimes.tolist()) == ([False, True, True], [0, 0, 1])


def test_it_has_no_sensor_to_give_a_range():
    with pytest.raises(msgspec.ValidationError, match=re.escape("sensors.ranges names 'rise'")):
        settings(derived=RISE, sensors={"ranges": {"rise": {"low": 0}}})


def test_it_is_added_to_and_taken_from_a_monitor_that_has_learnt():
    rig = Rig(Monitor(settings(labels=["hot"])))
    rig.run(500, 0)
    for derived in (RISE, {}):
        rig.monitor = rig.monitor.reconfigured(settings(labels=["hot"], derived=derived))
        rig.run(500, 0)
    assert rig.raised() == []


def test_replay_computes_it_from_the_logs_columns(tmp_path):
    (tmp_path / "log.csv").write_text(
        "ts,Oil temp,room\n" + "".join(f"{START + row:.0f},{50 + row},20\n" for row in range(30))
    )
    (tmp_path / "pi.toml").write_text(
        'device = "pi"\n[assets.a]\nchannels = ["Oil temp", "room"]\n'
        "derived.rise = \"'Oil temp' - room\"\nlimits.rise = { warn_high = 40, high = 50 }"
    )
    line = f"replay {tmp_path}/log.csv --config {tmp_path}/pi.toml --events {tmp_path}/events"
    assert CliRunner().invoke(main, line, catch_exceptions=False).exit_code == 0
    events = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert [(event["alarm"], event["frame"]) for event in events] == [
        ("warning:rise", 13),
        ("limit:rise", 23),
    ]


def test_the_service_takes_it_in_a_push_and_keeps_it(agent, listener):
    site = Site(agent, listener).start()
    pump = {
        "derived": {"sum": "temp + vib"},
        "limits": {"sum": {"warn_high": 50}},
        "alarms": {"on_delay": "2m"},
        "sensors": {"error_values": {"temp": [-55]}},
    }
    assert "the nearest is 'temp'" in site.push(assets={"pump1": {"derived": {"x": "tmep"}}})["message"]
    site.push(assets={"pump1": pump})
    agent.kill()
    site.start().send([{"ts": START + 60 * row, "temp": 49, "vib": 2} for row in range(3)])
    assert site.events("warning:sum", 1)[0]["evidence"][0]["value"] == 51
