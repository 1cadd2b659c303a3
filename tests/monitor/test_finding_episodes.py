"""One time, or the time of the repair, is enough to find the trouble that an order means."""

import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.faults.episodes import Reported, find_episode
from agent.monitor.faults.labels import Label
from agent.monitor.faults.trace import Trace
from agent.monitor.monitor import Monitor
from agent.protocol.requests import parse_label
from agent.store.history import SqliteHistory
from agent.times import iso
from tests.support.monitors import CHANNELS, SIGMAS, START, Rig, settings

HOUR, DAY = 3600, 86400


def pump(interval=HOUR, sound=20 * DAY, history_bytes=2**22, seed=0, **keys):
    chosen = settings(baseline={}, labels=["bearing", "leak"], learner={"memory_budget": 2**17}, **keys)
    rig = Rig(Monitor(chosen, SqliteHistory(None, history_bytes)), seed, interval=interval)
    run(rig, sound)
    return rig


def run(rig, seconds, **shifts):
    """Each shift is so many sigmas, or goes from the first of a pair to the second."""
    count, start = int(seconds / rig.interval), rig.now
    ramps = [np.linspace(*np.broadcast_to(shifts.get(name, 0), 2), count) for name in CHANNELS]
    rig.send(rig.readings(count) + SIGMAS * np.transpose(ramps))
    return start, rig.now


def order(rig, start, end=None, fault="bearing"):
    label = Label(f"{fault}-{start}", start, end or start, {fault: True})
    rig.monitor.label(label)
    return label


def reach(rig, label):
    return rig.monitor._journal.reach(label)


def stretch(rig, label):
    return rig.monitor._journal.entries[label.id].stretch


def about(span, within=3 * HOUR):
    return pytest.approx(span, abs=within, rel=0)


@pytest.mark.parametrize("written", [-1.5 * DAY, 0, 5 * HOUR, DAY, 3 * DAY])
def test_one_time_in_the_trouble_or_days_after_it_finds_it(written):
    rig = pump()
    fault = run(rig, 3 * DAY, vib=10)
    run(rig, 4 * DAY)
    label = order(rig, fault[1] + written)
    assert reach(rig, label) == about(fault)
    kept = rig.monitor._history.episode(label.id).ts
    assert (kept.min(), kept.max()) == about(fault)
    report = rig.monitor.label_report(label.id)
    assert report.outcome == "taught" and f"{iso(reach(rig, label)[1])}, when vib came back" in report.message


@pytest.mark.parametrize("key", ["start", "end"])
def test_a_date_alone_finds_the_trouble_that_ended_on_it(key):
    rig = pump()
    fault = run(rig, 2 * DAY + 9 * HOUR, flow=-9)
    run(rig, 2 * DAY)
    label = parse_label({"id": "wo", key: iso(fault[1])[:10], "labels": {"leak": True}})
    rig.monitor.label(label)
    assert reach(rig, label) == about(fault)


@pytest.mark.parametrize("stop", [6 * HOUR, 12 * DAY])
def test_the_time_of_a_repair_needs_no_frame(stop):
    rig = pump()
    fault = run(rig, 2 * DAY, vib=10)
    label = order(rig, rig.now + stop - 4 * HOUR, rig.now + stop)
    assert reach(rig, label) == about((fault[0], label.end))
    assert rig.monitor.label_report(label.id).outcome == "taught"


def test_a_trouble_is_followed_to_its_repair_whatever_the_batches_and_restarts():
    def found(batch, restart):
        rig = pump()
        start, _ = run(rig, DAY, vib=10)
        label = order(rig, rig.now)
        assert "so far" in rig.monitor.label_report(label.id).message
        readings = np.vstack([rig.readings(5 * 24, vib=10), rig.readings(3 * 24)])
        for first in range(0, len(readings), batch):
            rig.send(readings[first : first + batch])
            if restart:
                saved = {part: rig.monitor.save(part) for part in Monitor.PARTS}
                rig.monitor = Monitor(rig.monitor.settings, rig.monitor._history, saved=saved)
        assert reach(rig, label) == about((start, start + 6 * DAY))
        assert "when vib came back" in rig.monitor.take_label_reports()[-1].message
        return stretch(rig, label)

    assert found(1000, restart=False) == found(31, restart=True)


def test_slow_wear_is_found_from_long_before_its_alarm():
    rig = pump(sound=30 * DAY)
    start, end = run(rig, 60 * DAY, temp=(0, 6))
    run(rig, 2 * DAY)
    assert reach(rig, order(rig, end)) == about((start + 5 * DAY, end), 8 * DAY)


def test_a_fault_that_never_raised_abnormal_is_found():
    rig = pump()
    rig.monitor = rig.monitor.reconfigured(
        settings(baseline={"sensitivity": 0.2}, labels=["bearing", "leak"], learner={"memory_budget": 2**17})
    )
    fault = run(rig, 3 * DAY, amps=3)
    run(rig, 2 * DAY)
    assert rig.raised() == []
    assert reach(rig, order(rig, fault[1])) == about(fault, 6 * HOUR)


def test_a_fault_that_only_shakes_a_channel_is_found():
    rig = pump(interval=600, sound=5 * DAY)
    start = rig.now
    rig.send(rig.readings(288) + SIGMAS * [0, 6, 0, 0] * rig.rng.standard_normal((288, 1)))
    end = rig.now
    run(rig, DAY)
    assert reach(rig, order(rig, end + HOUR)) == about((start, end))


@pytest.mark.parametrize("seed", range(4))
def test_no_trouble_nearby_teaches_nothing_and_an_old_alarm_is_left_alone(seed):
    rig = pump(seed=seed)
    run(rig, 2 * DAY, vib=10), run(rig, 9 * DAY)
    label = order(rig, rig.now - DAY - 60)
    report = rig.monitor.label_report(label.id)
    assert report.outcome == "nothing" and "no channel was off" in report.message
    assert reach(rig, label) == label.span


def test_a_time_far_beyond_the_history_is_still_refused():
    rig = pump()
    run(rig, DAY, vib=10)
    with pytest.raises(InputError, match="is outside the history"):
        order(rig, rig.now + 365 * DAY)


def test_what_ends_at_the_repair_is_what_was_repaired():
    rig = pump()
    start, _ = run(rig, 6 * DAY, vib=(0, 12))
    leak = run(rig, 2 * DAY, vib=(12, 16), flow=-9)
    first = order(rig, rig.now, fault="leak")
    _, end = run(rig, 4 * DAY, vib=(16, 24))
    second = order(rig, rig.now)
    run(rig, 2 * DAY)
    assert reach(rig, first) == about(leak)
    assert (stretch(rig, first).channels, stretch(rig, first).others) == (["flow"], ["vib"])
    assert reach(rig, second) == about((start, end), DAY)


def test_a_repair_that_another_order_explains_is_not_taken_again():
    rig = pump()
    run(rig, 2 * DAY, flow=-9)
    order(rig, rig.now, fault="leak")
    run(rig, 2 * DAY)
    assert stretch(rig, order(rig, rig.now)) is None


@pytest.mark.parametrize("reported", [True, False])
def test_an_interval_does_not_swallow_the_alarm_just_before_it(reported):
    rig = pump(interval=240, sound=2 * DAY)
    earlier = run(rig, 6 * HOUR, vib=10)
    if reported:
        order(rig, *earlier, fault="leak")
    rig.run(8)
    span = rig.run(96, vib=8, temp=5)
    label = order(rig, *span)
    rig.run(200)
    assert reach(rig, label) == span


def test_frames_each_second_in_a_thinned_history():
    rig = pump(interval=1, sound=1.2 * DAY, history_bytes=2**20)
    fault = run(rig, 3 * HOUR, vib=8)
    run(rig, 0.5 * DAY)
    assert reach(rig, order(rig, fault[1] + 2 * HOUR)) == about(fault, 600)


def test_a_horizon_adds_a_run_up_on_other_channels():
    rig = pump(horizon="5d")
    _, end = run(rig, DAY, vib=10)
    assert reach(rig, order(rig, end)) == (end - 5 * DAY, end)


def test_one_time_can_deny_the_alarm_that_stood_at_it():
    rig = pump()
    start, _ = run(rig, 2 * DAY, vib=10)
    label = Label("no", rig.now - 60, rig.now - 60, {"bearing": False})
    rig.monitor.label(label)
    assert reach(rig, label) == about((start, rig.now))


def test_the_episode_is_a_known_fault_and_its_new_part_is_learnt():
    rig = pump()
    run(rig, DAY, vib=20)
    order(rig, rig.now)
    run(rig, 3 * DAY, vib=20)
    with pytest.raises(InputError, match="says that it is a fault"):
        rig.monitor.dismiss(None)
    run(rig, 12 * DAY, vib=5)
    assert rig.monitor.state().alarms == []


def test_a_step_that_became_changed_lasts_until_its_repair():
    rig = pump()
    fault = run(rig, 32 * DAY, temp=10)
    assert rig.monitor.state().alarms == ["changed"]
    label = order(rig, rig.now)
    run(rig, 14 * DAY)
    assert reach(rig, label) == about(fault) and rig.monitor.state().alarms == []


@pytest.mark.filterwarnings("error")
def test_any_trace_gives_a_stretch_in_order_or_none():
    rng, found = np.random.default_rng(0), 0
    for _ in range(300):
        count = int(rng.integers(16, 120))
        ts = START + np.cumsum(rng.choice([1, 600, DAY], count, p=[0.2, 0.75, 0.05]))
        steps = rng.choice([0, 0, 5, -20, 1e6], (count, 3))[np.cumsum(rng.random(count) < 0.1) % count]
        departures = steps + rng.choice([0, 1]) * rng.standard_normal((count, 3))
        trace = Trace(ts, ts - ts[0], rng.random(count) < rng.random(), list("abc"), departures, judged=True)
        times = np.sort(rng.uniform(ts[0] - HOUR, ts[-1] + HOUR, (2, 2)))
        label, other = (Label("wo", start, rng.choice([start, end]), {"leak": True}) for start, end in times)
        if episode := find_episode(trace, label, [Reported(other, other.span[1])]):
            found += 1
            assert episode.start <= episode.end and episode.start <= label.span[1] and episode.channels
    assert found > 20
