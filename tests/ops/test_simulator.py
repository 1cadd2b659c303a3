import csv
import io
import json
import os
import pty

import numpy as np
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.config import load_config
from agent.monitor.frames import FrameBuilder
from agent.simulator import CHANNELS, FAULTS, Scenario, monitor_settings, simulate
from agent.simulator.signals import lagged, wander
from agent.times import instant

DAY = 86400


@pytest.fixture(scope="module")
def fleet():
    return [simulate(Scenario(), number) for number in range(1, 11)]


def channel(machine, name):
    return machine.readings[:, CHANNELS.index(name)]


def at_full_speed(machine):
    fast = channel(machine, "speed") > 1400
    return fast & np.roll(fast, 6)


def run(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)])


def test_the_lag_equals_the_recursion():
    target = np.random.default_rng(0).normal(size=1000)
    keep, expected = np.exp(-1 / 40), [target[0]]
    for value in target[1:]:
        expected.append(keep * expected[-1] + (1 - keep) * value)
    assert np.allclose(lagged(target, 40), expected)


def test_noise_has_unit_variance_and_the_correlation_asked_for():
    noise = wander(np.random.default_rng(0), (200_000,), 10)
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert np.corrcoef(noise[10:], noise[:-10])[0, 1] == pytest.approx(np.exp(-1), abs=0.03)


def test_a_seed_repeats_and_machines_differ():
    scenario = Scenario(duration="20d")
    assert np.array_equal(simulate(scenario, 1).readings, simulate(scenario, 1).readings)
    assert not np.allclose(simulate(scenario, 1).readings, simulate(scenario, 2).readings)
    assert not np.allclose(simulate(scenario).readings, simulate(Scenario(duration="20d", seed=1)).readings)


def test_a_sound_pump_obeys_the_affinity_laws():
    pump = simulate(Scenario(duration="60d", quiet="60d"))
    speed, head = channel(pump, "speed"), channel(pump, "pressure") - channel(pump, "suction")
    fast, slow, stopped = speed > 1400, (speed > 300) & (speed < 1100), speed < 300
    flow = channel(pump, "flow")
    assert flow[slow].mean() / flow[fast].mean() == pytest.approx(0.72, abs=0.01)
    assert head[slow].mean() / head[fast].mean() == pytest.approx(0.72**2, abs=0.01)
    assert np.corrcoef(flow[fast], head[fast])[0, 1] < -0.5
    assert 0.05 < stopped.mean() < 0.25
    assert channel(pump, "current")[stopped].max() < 0.5


@pytest.mark.parametrize(
    ("fault", "name", "sign"),
    [
        ("bearing", "shock", 1),
        ("imbalance", "vibration", 1),
        ("cavitation", "suction", -1),
        ("leak", "flow", -1),
        ("cooling", "motor_temp", 1),
    ],
)
def test_each_fault_shows_where_it_should(fleet, fault, name, sign):
    shifts = []
    for pump in fleet:
        judged, values = at_full_speed(pump), channel(pump, name)
        sound = values[judged & ~pump.labels.any(axis=1)]
        shifts += list((values[judged & pump.labels[:, FAULTS.index(fault)]] - sound.mean()) / sound.std())
    assert sign * np.mean(shifts) > 3


def test_faults_overlap_and_return(fleet):
    assert any((pump.labels.sum(axis=1) > 1).any() for pump in fleet)
    for pump in fleet:
        assert len({episode.fault for episode in pump.episodes}) < len(pump.episodes)
        for episode in pump.episodes:
            assert pump.ts[0] + 7 * DAY <= episode.onset < episode.failure < episode.repair
            standing = (pump.ts >= episode.repair) & (pump.ts < episode.restart)
            assert (channel(pump, "speed")[standing] < 300).all()


def test_orders_are_sparse_short_and_late(fleet):
    share = sum(len(pump.orders) for pump in fleet) / sum(len(pump.episodes) for pump in fleet)
    assert 0.4 < share < 0.75
    for pump in fleet:
        for order in pump.orders:
            assert order.end - order.start <= 1.5 * DAY
            assert order.arrived - order.end >= 2 * DAY
            covered = (pump.ts >= order.start) & (pump.ts <= order.end)
            assert pump.labels[covered, FAULTS.index(order.fault)].all()


def test_concept_drift_changes_what_faults_look_like_and_nothing_else():
    before = simulate(Scenario(fault_every="10d"))
    after = simulate(Scenario(fault_every="10d", concept_drift_at="100d"))
    changed = (before.readings != after.readings).any(axis=1)
    assert np.array_equal(before.labels, after.labels)
    assert not changed[: 100 * 144].any()
    assert changed[100 * 144 :][before.labels[100 * 144 :].any(axis=1)].mean() > 0.8


def test_input_drift_warms_the_room():
    before, after = (simulate(Scenario(duration="20d", input_drift_at=at)) for at in (None, "10d"))
    warmer = channel(after, "motor_temp") - channel(before, "motor_temp")
    assert np.allclose(warmer[:1440], 0)
    assert np.allclose(warmer[1460:], 10, atol=0.11)


def test_csv_and_json_lines_hold_the_run(tmp_path):
    pump = simulate(Scenario(duration="100d"))
    orders, config, lines = tmp_path / "orders.csv", tmp_path / "pump.toml", tmp_path / "pump.jsonl"
    result = run("--duration", "100d", "--orders", orders, "--write-config", config)
    table = np.loadtxt(io.StringIO(result.stdout), delimiter=",", skiprows=1)
    assert result.stdout.partition("\n")[0].split(",") == ["ts", *CHANNELS, *FAULTS]
    assert np.array_equal(table, np.column_stack([pump.ts, pump.readings, pump.labels]))

    written = list(csv.DictReader(orders.read_text().splitlines()))
    assert written
    assert [(row["id"], instant(row["arrived"])) for row in written] == [
        (o.id, o.arrived) for o in pump.orders
    ]
    assert load_config(config).assets["pump1"].regime == monitor_settings().regime

    run(lines, "--duration", "100d")
    builder = FrameBuilder(monitor_settings())
    for line in lines.read_text().splitlines():
        builder.add(json.loads(line))
    frames = builder.take()
    assert np.array_equal(frames.readings, pump.readings)
    assert np.array_equal(frames.labels, pump.labels)


def test_frames_and_orders_go_over_mqtt(broker, listener):
    pump = simulate(Scenario(duration="20d", interval="1h", quiet=0, fault_every="1d", wear_time="2d"))
    options = "--duration 20d --interval 1h --quiet 0 --fault-every 1d --wear-time 2d --unlabelled --rate 1e6"
    assert run("--mqtt", "--port", broker.port, "--device", "pi", *options.split()).exit_code == 0
    topic = "ihomer/pi/assets/pump1/"
    listener.wait(topic + "frames", lambda frames: frames[-1]["ts"] == pump.ts[-1])
    listener.wait(topic + "labels", lambda label: label["id"] == pump.orders[-1].id)
    frames = [frame for message in listener.values(topic + "frames") for frame in message]
    assert frames == list(pump.frame_objects(labelled=False))
    assert len(listener.values(topic + "labels")) == len(pump.orders)


def test_frames_go_to_a_port():
    far_end, port = pty.openpty()
    assert run("--serial", os.ttyname(port), "--duration", "1h", "--rate", 1000).exit_code == 0
    with open(far_end, "rb") as line, open(port, "rb"):
        frames = [json.loads(line.readline()) for _ in range(6)]
    assert frames == list(simulate(Scenario(duration="1h")).frame_objects(labelled=True))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--interval 0", "interval"),
        ("--interval 1s", "31,536,000 frames"),
        ("--duration soon", "not a duration"),
        ("--start 1980-01-01", "between"),
        ("pump.xlsx", ".csv or .jsonl"),
        ("--mqtt", "--device"),
        ("pump.csv --mqtt", "only one"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    result = run(*options.split())
    assert result.exit_code == 2
    assert cause in result.stderr
