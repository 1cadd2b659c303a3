import csv
import hashlib
import io
import json
import os
import pty
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.config import load_config
from agent.monitor.frames import FrameBuilder
from agent.simulator import CHANNELS, FAULTS, Scenario, monitor_settings, simulate
from agent.simulator.signals import lagged, wander
from agent.times import instant

HOUR, DAY = 3600, 86400
NINE = ["speed", "flow", "suction", "pressure", "current", "motor_temp", "bearing_temp", "vibration", "shock"]


@pytest.fixture(scope="module")
def fleet():
    return [simulate(Scenario(), number) for number in range(1, 11)]


@pytest.fixture(scope="module")
def sound_fleet():
    return [simulate(Scenario(quiet="365d"), number) for number in range(1, 6)]


def channel(machine, name):
    """Its readings, with error values as missing."""
    values = machine.readings[:, machine.channels.index(name)]
    return np.where(np.isin(values, (-127, 32767)), np.nan, values)


def stops(machine):
    """For each stop that ends: the row of the restart, and how long the pump stood."""
    switch = channel(machine, "running")
    known = np.flatnonzero(~np.isnan(switch))
    edges = known[1:][np.diff(switch[known]) != 0]
    return [(on, machine.ts[on] - machine.ts[off]) for off, on in zip(edges[::2], edges[1::2], strict=False)]


def daily(machine, values):
    days = ((machine.ts - machine.ts[0]) // DAY).astype(int)
    return np.bincount(days, np.nan_to_num(values)) / np.bincount(days, ~np.isnan(values))


def with_a_missing_value():
    """Options for a run of a few frames in which a reading is dropped, and that run."""
    pump = simulate(Scenario(duration="10d", interval="1d", seed=1))
    assert np.isnan(pump.readings).any()
    return ["--duration", "10d", "--interval", "1d", "--seed", 1], pump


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
    first = simulate(scenario, 1).readings
    assert np.array_equal(first, simulate(scenario, 1).readings, equal_nan=True)
    for other in (simulate(scenario, 2), simulate(Scenario(duration="20d", seed=1))):
        assert not np.allclose(first[:10, :9], other.readings[:10, :9], equal_nan=True)


def test_the_plain_pump_gives_the_released_log():
    log = run("--plain", "--duration", "60d", "--fault-every", "8d", "--wear-time", "3d").stdout_bytes
    assert (
        hashlib.sha256(log).hexdigest() == "d520cd4e054f455ed53aaeb96c37c1623286363b9c2dca94d08d3405d9f4e7b8"
    )


@pytest.mark.parametrize("plain", [False, True])
def test_the_readings_the_settings_and_the_config_agree(tmp_path, plain):
    pump, settings = simulate(Scenario(duration="1d", plain=plain)), monitor_settings(plain=plain)
    assert list(pump.channels) == settings.channels == (NINE if plain else list(CHANNELS))
    assert settings.channels[:9] == NINE
    assert pump.readings.shape[1] == len(settings.channels)
    run("--duration", "1d", "--write-config", tmp_path / "pump.toml", *["--plain"] * plain)
    asset = load_config(tmp_path / "pump.toml").assets["pump1"]
    assert (asset.channels, asset.run, asset.regime) == (settings.channels, settings.run, settings.regime)
    assert (asset.run.channel, asset.regime is not None, asset.context) == ("speed", plain, None)


@pytest.mark.parametrize("log", ["pump.csv", "pump.jsonl"])
def test_a_config_of_the_nine_channels_reads_the_awkward_log(tmp_path, log):
    options, pump = with_a_missing_value()
    run("--plain", "--duration", "1h", "--write-config", tmp_path / "pump.toml")
    run(tmp_path / log, *options)
    arguments = ["replay", str(tmp_path / log), "--config", str(tmp_path / "pump.toml"), "--json"]
    assert json.loads(CliRunner().invoke(main, arguments).stdout)["frames"] == len(pump.ts)


def test_a_sound_pump_obeys_the_affinity_laws():
    pump = simulate(Scenario(duration="60d", quiet="60d", plain=True))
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
        shifts += list(
            (values[judged & pump.labels[:, FAULTS.index(fault)]] - np.nanmean(sound)) / np.nanstd(sound)
        )
    assert sign * np.nanmean(shifts) > 3


def test_faults_overlap_and_return(fleet):
    assert any((pump.labels.sum(axis=1) > 1).any() for pump in fleet)
    for pump in fleet:
        assert len({episode.fault for episode in pump.episodes}) < len(pump.episodes)
        for episode in pump.episodes:
            assert pump.ts[0] + 7 * DAY <= episode.onset < episode.failure < episode.repair
            standing = (pump.ts >= episode.repair) & (pump.ts < episode.restart)
            assert not (channel(pump, "speed")[standing] > 300).any()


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
    before = simulate(Scenario(plain=True, fault_every="10d"))
    after = simulate(Scenario(plain=True, fault_every="10d", concept_drift_at="100d"))
    changed = (before.readings != after.readings).any(axis=1)
    assert np.array_equal(before.labels, after.labels)
    assert not changed[: 100 * 144].any()
    assert changed[100 * 144 :][before.labels[100 * 144 :].any(axis=1)].mean() > 0.8


def test_input_drift_warms_the_room():
    before, after = (simulate(Scenario(duration="20d", input_drift_at=at)) for at in (None, "10d"))
    warmer = channel(after, "motor_temp") - channel(before, "motor_temp")
    since = before.ts - before.ts[0] - 10 * DAY
    assert np.nanmax(np.abs(warmer[since < 0])) == 0
    assert np.nanmean(warmer[since > 3 * HOUR]) == pytest.approx(10, abs=0.2)
    # The room's sensor sees it at once, and the motor with heat's lag.
    room = channel(after, "ambient") - channel(before, "ambient")
    assert room[since == 0] == pytest.approx(10, abs=0.11)
    assert 3 < warmer[since == 0] < 7


def test_a_meter_shift_moves_the_flow_and_nothing_else():
    before, after = (simulate(Scenario(duration="20d", meter_shift_at=at)) for at in (None, "10d"))
    changed = np.abs(after.readings - before.readings) > 0
    late = before.ts >= before.ts[0] + 10 * DAY
    assert not changed[~late].any()
    assert [CHANNELS[column] for column in np.flatnonzero(changed.any(axis=0))] == ["flow"]
    flows = [np.nanmean(channel(pump, "flow")[late]) for pump in (before, after)]
    assert flows[1] / flows[0] == pytest.approx(1.15, abs=0.01)


@pytest.mark.parametrize(("season", "swing"), [(None, 5), (0, 0), (12, 12)])
def test_the_room_has_seasons(season, swing):
    pump = simulate(Scenario(duration="3650d", interval="6h", season=season))
    summer = np.cos(2 * np.pi * (pump.ts / DAY - 200) / 365.2425)
    assert 2 * np.nanmean(channel(pump, "ambient") * summer) == pytest.approx(swing, abs=0.5)


def test_weather_lasts_for_days():
    pump = simulate(Scenario(duration="1000d", interval="1h", season=0))
    means = daily(pump, channel(pump, "ambient"))
    assert 1.5 < means.std() < 3.5
    assert np.corrcoef(means[2:], means[:-2])[0, 1] > 0.5
    assert abs(np.corrcoef(means[20:], means[:-20])[0, 1]) < 0.25


def test_the_duty_changes_and_a_set_point_comes_late(sound_fleet):
    for pump in sound_fleet:
        setpoint = channel(pump, "speed_setpoint")
        full = daily(pump, setpoint == 1450)[:364].reshape(-1, 14).mean(axis=1)
        assert np.ptp(full) > 0.35
        known = ~np.isnan(setpoint)
        values, firsts = np.unique(setpoint[known], return_index=True)
        days = np.sort(pump.ts[known][firsts] - pump.ts[0]) / DAY
        assert len(values) == 4
        assert days[2] < 30 < 90 <= days[3] < 240


def test_the_speed_follows_the_switch_and_the_set_point(fleet):
    for pump in fleet:
        switch, setpoint = channel(pump, "running"), channel(pump, "speed_setpoint")
        assert set(switch[~np.isnan(switch)]) == {0, 1}
        assert np.nanmin(setpoint) > 800
        assert np.nanmax(np.abs(channel(pump, "speed") - switch * setpoint)) < 15


def test_there_are_idle_weekends_and_a_holiday(sound_fleet):
    for pump in sound_fleet:
        long = [(row, length) for row, length in stops(pump) if length > 2.4 * DAY]
        weekends = [row for row, length in long if length < 4 * DAY]
        assert 5 < len(weekends) < 40
        assert Counter((pump.ts[weekends] // DAY + 3) % 7).most_common(1)[0][0] == 0  # Monday
        assert sum(length > 8 * DAY for _, length in long) == 1


def test_a_pump_never_fails_in_a_long_stop(fleet):
    for pump in fleet:
        for episode in (episode for episode in pump.episodes if episode.failure < pump.ts[-1]):
            last_days = (pump.ts > episode.failure - 2 * DAY) & (pump.ts < episode.failure)
            assert np.nanmean(channel(pump, "running")[last_days]) > 0.25


@pytest.mark.parametrize(("name", "least"), [("current", 0.05), ("vibration", 0.15)])
def test_cold_oil_drags_until_it_is_warm(sound_fleet, name, least):
    cold, brief, later = [], [], []
    for pump in sound_fleet:
        values, setpoint = channel(pump, name), channel(pump, "speed_setpoint")
        excess = np.full(len(values) + 24, np.nan)
        for speed in np.unique(setpoint[setpoint > 0]):
            rows = np.flatnonzero((setpoint == speed) & (channel(pump, "running") == 1))
            excess[rows] = values[rows] / np.nanmedian(values[rows]) - 1
        cold += [excess[row] for row, length in stops(pump) if length > 2 * DAY]
        later += [excess[row + 24] for row, length in stops(pump) if length > 2 * DAY]
        brief += [excess[row] for row, length in stops(pump) if length < 4 * HOUR]
    assert least < np.nanmean(cold) < 2.5 * least
    assert np.nanmean(brief) < np.nanmean(cold) / 2
    assert abs(np.nanmean(later)) < least / 5


def test_counters_count_work_roll_over_and_are_reset(fleet):
    rollovers = resets = 0
    for pump in fleet:
        energy, hours = (np.diff(channel(pump, name)) for name in ("energy_total", "run_hours"))
        switch = np.where(np.diff(pump.ts) == 600, channel(pump, "running")[1:], np.nan)
        assert np.nanmax(energy[switch == 0]) == np.nanmax(hours[switch == 0]) == 0
        assert np.nanmedian(hours[switch == 1]) == pytest.approx(1 / 6, abs=0.01)
        counting = (switch == 1) & (energy > 0) & (channel(pump, "current")[1:] > 0)
        assert np.corrcoef(energy[counting], channel(pump, "current")[1:][counting])[0, 1] > 0.99
        assert (energy[energy < 0] < -99_000).all()
        for ts in pump.ts[1:][hours < 0]:
            assert any(0 <= ts - episode.repair < 3 * HOUR for episode in pump.episodes)
        rollovers, resets = rollovers + (energy < 0).sum(), resets + (hours < 0).sum()
    assert rollovers > 1
    assert resets > 5


def test_glitches_are_rare_and_are_exactly_those_of_the_truth(fleet):
    for pump in fleet:
        assert {glitch.kind for glitch in pump.glitches} == {"gap", "probe", "register", "dropped"}
        seen = {
            "probe": pump.readings == -127,
            "register": pump.readings == 32767,
            "dropped": np.isnan(pump.readings),
        }
        assert sum(cells.sum() for cells in seen.values()) < 0.01 * len(pump.ts)
        lost = 0
        for glitch in pump.glitches:
            rows = glitch.rows(pump.ts)
            if glitch.kind == "gap":
                assert rows.start == rows.stop
                lost += (min(glitch.end, pump.ts[0] + 365 * DAY) - glitch.start) / 600
            else:
                cells = seen[glitch.kind][rows, CHANNELS.index(glitch.channel)]
                assert 1 <= cells.sum() == len(cells) <= 4
                cells[:] = False
        assert not any(cells.any() for cells in seen.values())
        assert len(pump.ts) + lost == Scenario().frames


def test_replaced_parts_move_healthy_levels_as_the_truth_says(fleet):
    for number, pump in enumerate(fleet, 1):
        untouched = simulate(Scenario(quiet="365d"), number)
        healthy = at_full_speed(pump) & at_full_speed(untouched)
        for episode in pump.episodes:
            healthy[episode.rows(pump.ts)] = False
        assert [part.at for part in pump.replacements] == sorted(
            episode.repair for episode in pump.episodes if episode.repair <= pump.ts[-1]
        )
        for name in ("vibration", "flow", "suction"):
            level = np.ones(len(pump.ts))
            for part in pump.replacements:
                level[pump.ts >= part.at] *= 1 + part.changes.get(name, 0)
            error = channel(pump, name)[healthy] / channel(untouched, name)[healthy] - level[healthy]
            assert np.nanquantile(np.abs(error), 0.95) < 0.02
            assert 0.7 < level.min() <= level.max() < 1.4
    parts = [part for pump in fleet for part in pump.replacements]
    assert 0.1 < np.mean([part.major for part in parts]) < 0.35
    for part in parts:
        assert all((abs(change) > 0.055) == part.major for change in part.changes.values())


def test_one_concern_leaves_the_others_alone():
    usual, other = simulate(Scenario()), simulate(Scenario(season=15, fault_every="9d"))
    assert usual.glitches == other.glitches
    assert np.array_equal(channel(usual, "speed_setpoint"), channel(other, "speed_setpoint"), equal_nan=True)
    assert usual.episodes == simulate(Scenario(plain=True)).episodes


@pytest.mark.parametrize(("duration", "interval"), [("10m", "10m"), ("1s", 0.001), ("3650d", "100d")])
def test_runs_of_odd_sizes_work(duration, interval):
    pump = simulate(Scenario(duration=duration, interval=interval))
    assert len(pump.ts) == len(pump.readings) == len(pump.labels) > 0


def test_csv_and_json_lines_hold_the_run(tmp_path):
    pump = simulate(Scenario(duration="100d"))
    orders, lines = tmp_path / "orders.csv", tmp_path / "pump.jsonl"
    result = run("--duration", "100d", "--orders", orders)
    table = np.genfromtxt(io.StringIO(result.stdout), delimiter=",", skip_header=1)
    assert ",," in result.stdout
    assert set(result.stdout.partition("\n")[2]) <= set("0123456789.-,\n")
    assert result.stdout.partition("\n")[0].split(",") == ["ts", *CHANNELS, *FAULTS]
    assert np.array_equal(table, np.column_stack([pump.ts, pump.readings, pump.labels]), equal_nan=True)

    written = list(csv.DictReader(orders.read_text().splitlines()))
    assert written
    assert [(row["id"], instant(row["arrived"])) for row in written] == [
        (o.id, o.arrived) for o in pump.orders
    ]

    run(lines, "--duration", "100d")
    builder = FrameBuilder(monitor_settings())
    for line in lines.read_text().splitlines():
        builder.add(json.loads(line, parse_constant=pytest.fail))
    frames = builder.take()
    assert np.array_equal(frames.readings, pump.readings, equal_nan=True)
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
    assert any(None in frame.values() for frame in frames)
    assert len(listener.values(topic + "labels")) == len(pump.orders)


def test_frames_go_to_a_port():
    far_end, port = pty.openpty()
    options, pump = with_a_missing_value()
    assert run("--serial", os.ttyname(port), *options, "--unlabelled", "--rate", 1000).exit_code == 0
    with open(far_end, "rb") as line, open(port, "rb"):
        frames = [json.loads(line.readline()) for _ in pump.ts]
    assert frames == list(pump.frame_objects(labelled=False))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--interval 0", "interval"),
        ("--interval 1s", "31,536,000 frames"),
        ("--duration soon", "not a duration"),
        ("--start 1980-01-01", "from late 2001"),
        ("pump.xlsx", ".csv or .jsonl"),
        ("--mqtt", "--device"),
        ("pump.csv --mqtt", "only one"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    result = run(*options.split())
    assert result.exit_code == 2
    assert cause in result.stderr
