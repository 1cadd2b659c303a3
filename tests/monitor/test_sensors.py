"""Error values and stuck sensors, against the true readings that resemble them."""

import msgspec
import numpy as np
import pytest

from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.signals.checks import Signals
from agent.monitor.signals.sensors_kernel import DOUBTED
from tests.support.monitors import START, Rig, settings

SURE = [-127, -999, -999.9, -9999, -99999, 99999, 32767, -32768, 65535, 3276.7, -327.68, 6553.5, 2**31 - 1]
SURE += [-(2**31), 2**32 - 1, 4294967.295, *np.float32([-999.9, 2**31 - 1, 3.4028235e38, -3.4028235e38])]
EVERYDAY = [85, 999, 999.9, 9999]


def noise(count, level=60, sigma=0.5):
    return np.random.default_rng(count).normal(level, sigma, count)


def frames_of(*pieces):
    temp = np.concatenate(pieces, dtype=float)
    ts = START + 60 * np.arange(len(temp))
    return Frames(ts, ts, temp[:, None], np.empty((len(temp), 0)))


def raised(*pieces, **keys):
    events = Monitor(settings(channels=["temp"], **keys)).process(frames_of(*pieces)).events
    return [
        (event.alarm, event.evidence[0].note) for event in events if getattr(event, "change", "") == "raised"
    ]


def checked(*pieces, **keys):
    return Signals(settings(channels=["temp"], **keys), None).check(frames_of(*pieces))


@pytest.mark.parametrize("code", SURE + EVERYDAY)
def test_an_error_value_is_a_sensor_alarm_and_never_a_reading(code):
    pieces = noise(600), [code] * 4, noise(100)
    assert raised(*pieces) == [("sensor:temp", "error value")]
    frames = checked(*pieces)
    assert np.flatnonzero(np.isnan(frames.readings)).tolist() == [600, 601, 602, 603]
    assert (frames.health[600:604] > DOUBTED).all()


@pytest.mark.parametrize("before", [[], [21.0] * 500], ids=["first frames", "quiet channel"])
def test_only_the_unmistakable_ones_count_without_a_lively_past(before):
    for code in SURE:
        assert np.isnan(checked(before, [code] * 4).readings[-4:]).all()
    for code in EVERYDAY:
        assert not checked(before, [code] * 400).health.any()


@pytest.mark.parametrize(
    "pieces",
    [
        [noise(500, 999, 1).round()],
        [noise(500, 990, 0.5), [999] * 5],
        [np.zeros(500), [999] * 5],
        [np.tile([*noise(20, 500, 3), *noise(20, 1500, 3)], 10), [999] * 5],
        [noise(500), np.arange(60, 85), [85] * 20],
        [np.arange(32700, 32800).repeat(5)],
        [[32760] * 900, [32767] * 9],
        [np.arange(32700, 32768), [-32768] * 5, [-32767] * 5],
        [np.arange(-100, -140, -1).repeat(5)],
        [np.repeat([60, 85, 60, 999, 20, 5000], 300)],
        [np.tile([0, 0, 1], 200), np.ones(50), np.zeros(500)],
        [noise(600, 1450, 3), np.zeros(2000)],
    ],
    ids="999-rpm near-999 start duties walk counter idle-counter wrap cold set-point switch stop".split(),  # noqa: SIM905
)
def test_true_readings_are_believed(pieces):
    frames = checked(*pieces)
    assert (frames.health <= DOUBTED).all()
    assert (frames.readings == frames.given).all()


def test_a_counter_that_starts_on_an_error_value_loses_that_reading_and_no_more():
    assert np.isnan(checked(np.arange(32767, 32800)).readings).sum() == 1


def test_a_sites_own_error_values_count_wherever_they_come():
    for listed in ([61], {"temp": [0, 61]}):
        assert raised(noise(50), [61] * 3, sensors={"error_values": listed}) == [
            ("sensor:temp", "error value")
        ]
    with pytest.raises(msgspec.ValidationError, match="error_values names 'tmep'"):
        settings(sensors={"error_values": {"tmep": [1]}})


@pytest.mark.parametrize(("value", "limited"), [(85, True), (777, True), (999, False), (-127, False)])
@pytest.mark.parametrize("channel", ["temp", "twice"])
def test_a_guess_does_not_silence_a_limit_on_a_plausible_reading(value, limited, channel):
    size = 2 if channel == "twice" else 1
    keys = {"derived": {"twice": "2 * temp"}, "limits": {channel: {"low": 5, "high": 80 * size}}}
    alarms = dict(raised(noise(100), [value] * 9, **keys))
    assert "sensor:temp" in alarms
    # A derived channel has no value while its input is stuck.
    assert (f"limit:{channel}" in alarms) == (limited and (channel, value) != ("twice", 777))


def test_an_error_value_neither_stops_nor_starts_the_machine():
    run = {"channel": "temp", "above": 30, "settle": 0}
    assert raised(noise(100), [-127] * 4, run=run) == [("sensor:temp", "error value")]
    assert not checked(np.zeros(100), [65535] * 4, run=run).phases.any()


def test_a_wild_value_that_repeats_is_stuck_at_once():
    assert raised(noise(600), [412.3] * 4, noise(50), [7.7] * 4, noise(50)) == [("sensor:temp", "stuck")] * 2
    assert [alarm for alarm, _ in raised(noise(600), noise(50, 412.3))] == ["abnormal"]


def test_a_channel_that_parked_while_young_may_park_again():
    young = noise(200), [3] * 100, noise(3000)
    assert (checked(*young, [3] * 100).health[-100:] <= DOUBTED).all()


def test_zero_is_stuck_where_a_run_gate_says_that_the_machine_runs():
    rig = Rig(Monitor(settings(run={"channel": "amps"}, baseline={})))
    rig.run(200), rig.send(rig.readings(70) * [1, 0, 1, 1])
    assert rig.raised() == ["sensor:vib"]


def test_one_freeze_does_not_excuse_a_longer_one():
    pieces = [piece for length in (50, 190, 750, 2900, 11000) for piece in (noise(500), [60.1] * length)]
    assert raised(*pieces) == [("sensor:temp", "stuck")] * 4


def test_a_habit_still_grows_by_degrees():
    pieces = [piece for length in range(1, 200, 2) for piece in (noise(500), [60.1] * length)]
    assert raised(*pieces) == []


def test_whole_degrees_may_sit_still_for_hours_but_not_for_days():
    flicker = noise(2000, 60.5, 0.2).round()
    assert raised(flicker, [61] * 600, flicker) == []
    assert raised(flicker, [61] * 1500) == [("sensor:temp", "stuck")]


def test_batches_and_restarts_change_no_sensors_health():
    made = settings(channels=["temp"])
    frames = frames_of(noise(99), [85] * 9, noise(20), [412] * 9, [np.nan] * 40, [-127] * 9, noise(30))
    signals, health = Signals(made, None), []
    for start in range(0, len(frames), 2):
        signals = Signals(made, signals.saved())
        health += signals.check(frames[start : start + 2]).health.tolist()
    assert health == Signals(made, None).check(frames).health.tolist()
