"""Delays in frames and in running time."""

import numpy as np
import pytest

from agent.config.checking import typed
from agent.errors import InputError
from agent.monitor.alarms.debounce_kernel import CLEAR, LINGER, PAUSE, RAISE, debounce
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings, Span
from agent.times import seconds
from tests.support.monitors import START, Rig, settings

TIMED = settings(
    limits={"temp": {"high": 70}},
    alarms={"on_delay": "2m", "off_delay": "5m"},
    sensors={"stuck_after": "10m", "silent_after": "20m"},
    baseline={"duration": "1h", "frames": 100, "sensitivity": 0.1},
)


def naive_debounce(verdicts, elapsed, judged, on_delay, off_delay):
    raised, streak, active = False, [], []
    for verdict, time in zip(np.where(judged, verdicts, -1), elapsed, strict=True):
        wanted, delay = (CLEAR, off_delay) if raised else (RAISE, on_delay)
        if verdict == wanted or (verdict == PAUSE and streak):
            streak.append((verdict, time))
        elif verdict != -1:
            streak = []
        if isinstance(delay, int):
            due = sum(one == wanted for one, _ in streak) >= delay
        else:
            due = sum(time for _, time in streak) >= seconds(delay)
        if verdict == wanted and due:
            raised, streak = not raised, []
        active.append(raised)
    return active


@pytest.mark.parametrize("delays", [(1, 1), (3, 10), ("30s", "1m"), ("0s", 4), (2, "45s")])
def test_the_debouncer_agrees_with_its_naive_twin(delays):
    rng = np.random.default_rng(0)
    verdicts = rng.integers(4, size=(900, 3), dtype=np.uint8).repeat(rng.integers(1, 6, 900), axis=0)
    elapsed = rng.integers(20, size=len(verdicts)).astype(float)
    phases, least = rng.integers(4, size=len(verdicts), dtype=np.uint8), np.arange(3, dtype=np.uint8)
    spans, state = np.array([Span.of(delay) for delay in delays], float), np.zeros((3, 3))
    active = np.empty_like(verdicts)
    changes = debounce(verdicts, elapsed, phases, least, spans, state, active)
    for alarm in range(3):
        twin = naive_debounce(verdicts[:, alarm].astype(int), elapsed, phases >= alarm, *delays)
        assert active[:, alarm].tolist() == twin
        rows = np.flatnonzero(np.diff(twin, prepend=False)).tolist()
        assert [row for row, column in changes if column == alarm] == rows != []


def test_a_lingering_alarm_clears_after_a_day_or_at_the_usual_delay():
    def active(*runs):
        verdicts = np.concatenate([np.full((hours, 1), verdict, np.uint8) for verdict, hours in runs])
        phases, result = np.zeros(len(verdicts), np.uint8), np.empty_like(verdicts)
        spans = np.array([Span.of(1), Span.of(3)], float)
        debounce(
            verdicts, np.full(len(verdicts), 3600.0), phases, phases[:1], spans, np.zeros((1, 3)), result
        )
        return int(result.sum())

    assert active((LINGER, 5), (RAISE, 1), (LINGER, 40)) == 24
    assert active((RAISE, 1), (LINGER, 1), (CLEAR, 9)) == 3


def minutes_of_events(interval, batch=10**6, restart=False, temp_every=1):
    """After 200 minutes, for half an hour: temp is high, vib is frozen and flow is gone."""
    time = np.arange(0, 250 * 60, interval)
    readings, trouble = Rig(None).readings(len(time)), (time > 200 * 60) & (time <= 230 * 60)
    readings[trouble, 0] += 15
    readings[trouble, 1:3] = readings[trouble.argmax() - 1, 1], np.nan
    readings[np.arange(len(time)) % temp_every > 0, 0] = np.nan
    frames = Frames(START + time, time * np.nan, readings, np.empty((len(time), 0)))
    monitor, events = Monitor(TIMED), []
    for start in range(0, len(time), batch):
        monitor = monitor.reconfigured(TIMED) if restart else monitor
        events += monitor.process(frames[start : start + batch]).events
    return [(event.alarm, (event.ts - START) / 60) for event in events if event.kind in ("limit", "sensor")]


@pytest.mark.parametrize(("interval", "temp_every"), [(0.1, 1), (1.0, 1), (1.0, 20), (30.0, 1)])
def test_a_duration_takes_as_long_at_any_frame_rate(interval, temp_every):
    alarms, minutes = zip(*sorted(minutes_of_events(interval, temp_every=temp_every)), strict=True)
    assert alarms == ("limit:temp",) * 2 + ("sensor:flow",) * 2 + ("sensor:vib",) * 2
    assert minutes == pytest.approx([202, 235, 222, 235, 212, 235], abs=interval * temp_every / 59)


def test_batches_and_restarts_do_not_move_a_delay():
    assert minutes_of_events(30.0) == minutes_of_events(30.0, 1) == minutes_of_events(30.0, 3, restart=True)


def test_a_stop_is_not_running_time():
    keys = {"run": {"channel": "amps", "settle": 0}, "alarms": {"on_delay": "5m"}}
    rig = Rig(Monitor(settings(limits={"temp": {"high": 70}}, **keys)))
    rig.run(5), rig.run(4, temp=50), rig.run(100, temp=50, amps=-100)
    assert rig.raised() == []
    rig.run(1, temp=50)
    assert rig.raised() == ["limit:temp"]


@pytest.mark.parametrize(
    "key", ["alarms.on_delay", "alarms.off_delay", "sensors.stuck_after", "sensors.silent_after"]
)
@pytest.mark.parametrize("delay", ["30", "soon", "", "-1s", 2.5, 0])
def test_a_delay_that_is_neither_frames_nor_a_duration_is_refused(key, delay):
    table, name = key.split(".")
    with pytest.raises(InputError, match=f"{table}.+{name}"):
        typed({"channels": ["t"], table: {name: delay}}, MonitorSettings)
