"""An asset's time: dates, millis(), strays, backlogs, stopped clocks and silence."""

import numpy as np
import pytest

from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from tests.support.monitors import START, settings
from tests.support.sender import DAY, HOUR, Sender


def times(ts, arrival):
    monitor = Monitor(settings())
    ts, arrival = np.broadcast_arrays(np.array(ts, float), np.array(arrival, float))
    outcome = monitor.process(Frames(ts, arrival, np.ones((len(ts), 4)), np.ones((len(ts), 0))))
    return outcome.ts.tolist(), monitor


def test_frames_without_a_time_get_their_arrival_or_a_minute_each():
    assert times(np.nan, [START, START + 5])[0] == [START, START + 5]
    assert times([START, np.nan, np.nan], np.nan)[0] == [START, START + 60, START + 120]


def test_uptime_is_anchored_to_arrival_through_a_backlog_and_a_reboot():
    live = np.arange(20.0)
    ts, _ = times([*(5000 + live * 1000), 25_000, 26_000, 100], [*(START + live), *[START + 90] * 3])
    assert ts == pytest.approx([*(START + live), START + 20, START + 21, START + 90], abs=0.05, rel=0)


def test_millis_stays_uptime_when_it_grows_as_large_as_a_date():
    live = np.arange(10.0)
    assert times(1e9 - 5000 + live * 1000, START + live)[0] == pytest.approx(START + live, abs=0.05, rel=0)


def test_a_board_that_has_learnt_the_date_is_believed_from_then_on():
    later = START + START / 1000  # when its millis() would have equalled the date
    assert times([0, START, later - 50], [START, START + 1, later])[0] == [START, START, later - 50]


def test_time_that_steps_back_or_leaps_is_counted_and_is_not_running_time():
    _, monitor = times([START, START + 1, START - 86400, START - 86399, START + 9e6], np.nan)
    assert (monitor.frames, monitor.counters["clock_steps_back"], monitor.counters["clock_leaps"]) == (
        5,
        1,
        1,
    )


def test_millis_that_comes_out_of_order_or_garbled_stays_uptime():
    live = np.arange(40.0)
    millis = 1e9 - 5000 + live * 1000
    millis[20], millis[30] = millis[19] - 200, 17
    assert times(millis, START + live)[0] == pytest.approx(START + live, abs=1.5, rel=0)


@pytest.mark.parametrize("days", [12, 30, 47])
@pytest.mark.parametrize("interval", [0.1, 1, 60])
def test_a_board_that_has_run_for_weeks_needs_no_reset(days, interval):
    live = interval * np.arange(300.0)
    arrival = START + live + np.random.default_rng(0).uniform(0, 0.02, 300)
    ts, monitor = times(np.round((days * DAY + live) * 1000), arrival)
    assert ts[20:] == pytest.approx(arrival[20:], abs=0.1, rel=0)
    assert not monitor.problems and not monitor.tick(59)
    assert monitor.tick(max(61, 6 * interval))


@pytest.mark.parametrize("speed", [1, 60, 500, 20_000])
def test_an_old_log_that_is_sent_live_keeps_its_dates(speed):
    ts = 1.45e9 + 60 * np.arange(300.0)
    assert times(ts, START + (ts - ts[0]) / speed)[0] == ts.tolist()


def test_a_backlog_between_live_frames_is_not_running_time_and_silences_no_limit():
    sender = Sender(1, baseline={"duration": HOUR, "frames": 20})
    sender.among_backlog(sender.rows(300, temp=99), HOUR)
    assert sender.monitor.state().progress == pytest.approx(300 / HOUR, abs=0.02)
    assert sender.changes() == [("limit:temp", "raised")]
    assert sender.monitor.state().ts == sender.wall


@pytest.mark.parametrize("old_speed", [0, 1000])
@pytest.mark.parametrize("live", [1, 5])
def test_a_backlog_in_chunks_neither_clears_nor_delays_a_limit(live, old_speed):
    sender = Sender(10, run={"channel": "speed", "above": 300})
    sender.run(50)
    backlog = sender.rows(600, speed=old_speed)
    for chunk in np.split(backlog, 30):
        sender.run(live, temp=150), sender.restart()
        chunk[:, 1] = sender.wall
        sender.send(chunk)
    assert [change for change in sender.changes() if change[0] != "abnormal"] == [("limit:temp", "raised")]
    assert sender.monitor.state().condition == "alarm"


def test_a_backlog_silences_no_limit_of_a_sender_whose_frames_each_have_some_channels():
    sender = Sender(10)
    rows = sender.rows(120, temp=np.where(np.arange(120) < 20, 60, 150))
    rows[::2, 2], rows[1::2, 3:] = np.nan, np.nan
    sender.send(rows[:20]), sender.among_backlog(rows[20:], HOUR)
    assert sender.changes() == [("limit:temp", "raised")]


@pytest.mark.parametrize("every", [2, 10])
def test_a_second_sender_whose_clock_lags_is_judged(every):
    sender = Sender(1)

    def send(temp):
        rows = sender.rows(100, temp=temp)
        second = np.arange(100) % every > 0
        rows[~second, 2], rows[second, 3:], rows[second, 0] = np.nan, np.nan, rows[second, 0] - HOUR
        sender.send(rows)

    send(99), send(60)
    assert sender.changes() == [("limit:temp", "raised"), ("limit:temp", "cleared")]


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("stray", [1.1e9, START + 10 * DAY, 4e9])
def test_one_stray_time_ends_no_shelf_and_dates_no_event(stray, live):
    sender = Sender(60)
    rows = sender.rows(20, temp=np.where(np.arange(20) < 10, 60, 99))
    rows[12, 0], rows[:, 1] = stray, rows[:, 1] if live else np.nan
    sender.send(rows[:5])
    (shelved,) = sender.monitor.shelve("abnormal", 7 * DAY)
    assert sender.send(rows[5:]).ts.tolist() == rows[5:, 0].tolist()
    assert sender.monitor.alarm("abnormal").shelved_until == shelved.shelved_until
    if live:
        assert [event.ts for event in sender.events] == [rows[11, 0]]


def test_a_shelf_runs_on_when_the_senders_clock_is_set():
    sender = Sender(60)
    sender.run(5)
    sender.monitor.shelve("abnormal", HOUR)
    sender.offset = -400 * DAY
    sender.run(50)
    assert sender.monitor.alarm("abnormal").shelved_until == pytest.approx(
        sender.wall + sender.offset + 600, abs=300
    )
    assert "clock has gone back" in sender.problems
    sender.run(20)
    assert sender.changes() == [("abnormal", "unshelved")]


@pytest.mark.parametrize("live", [True, False])
def test_settling_ends_though_the_clock_has_stopped(live):
    sender = Sender(10, run={"channel": "speed", "above": 300})
    sender.run(50)
    rows = sender.rows(100, temp=150, speed=np.where(np.arange(100) < 10, 0, 1000))
    rows[:, 0], rows[:, 1] = rows[0, 0], rows[:, 1] if live else np.nan
    sender.send(rows)
    assert sender.changes() == [("limit:temp", "raised")]
    assert "clock has stopped" in sender.problems
    sender.run(5)
    assert not sender.problems


@pytest.mark.parametrize(
    "stamps", [-10.0 * np.arange(200), np.arange(200) % 2], ids=["backwards", "trembling"]
)
def test_settling_ends_though_the_clock_gets_nowhere(stamps):
    sender = Sender(10, run={"channel": "speed", "above": 300})
    sender.run(50)
    rows = sender.rows(200, temp=150, speed=np.where(np.arange(200) < 30, 0, 1000))
    rows[:, 0] = rows[0, 0] + stamps
    sender.send(rows)
    assert sender.changes() == [("limit:temp", "raised")]


def test_a_coarse_clock_is_not_a_stopped_one():
    live = np.arange(1000) / 100
    ts, monitor = times(START + np.floor(live), START + live)
    assert ts[100:] == (START + np.floor(live[100:])).tolist()
    assert not monitor.problems


@pytest.mark.parametrize(("count", "interval"), [(300, 1), (5, 60), (60, 60), (1, HOUR)])
def test_a_sender_that_batches_or_is_slow_raises_no_data_only_once_it_is_overdue(count, interval):
    sender, period = Sender(interval), count * interval
    for _ in range(6):
        assert not sender.monitor.tick(period + 5)
        rows = sender.rows(count)
        rows[:, 1] = sender.wall
        sender.send(rows)
    assert [event.alarm for event in sender.monitor.tick(max(2 * period, 6 * interval))] == ["no-data"]


def test_a_backlog_does_not_lengthen_the_wait_for_long():
    sender = Sender(1)
    rows = sender.rows(600)
    rows[:, 1] = sender.wall
    sender.send(rows), sender.run(600)
    assert sender.monitor.tick(61)


@pytest.mark.parametrize("error", [-400 * DAY, 400 * DAY])
def test_a_device_whose_clock_was_wrong_for_a_while_is_none_the_worse(error):
    sender = Sender(60)
    rows = sender.rows(60)
    rows[:, 0] = np.nan
    rows[20:40, 1] += error
    sender.send(rows[:20]), sender.monitor.shelve("abnormal", DAY), sender.send(rows[20:])
    assert (sender.monitor.state().ts, sender.problems) == (sender.wall, "")
    if error < 0:
        assert sender.monitor.alarm("abnormal").shelved_until == pytest.approx(
            rows[19, 1] + DAY, abs=600, rel=0
        )


def test_a_board_that_sleeps_between_frames_has_no_stopped_clock():
    arrival = START + 60 * np.arange(100.0)
    ts, monitor = times(150, arrival)
    assert (ts, monitor.problems) == (pytest.approx(arrival, abs=2, rel=0), {})
