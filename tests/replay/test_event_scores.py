import numpy as np
import pytest

from agent.monitor.events import AlarmEvent
from agent.replay.event_scores import Alarms, Catches, EventScorer

HOUR = 3600


def score(truth, alarms, batch=1000, running=None, ts=None):
    """Each string has a character an hour: # is true or on, and ? is unknown."""
    table = np.array([[{"#": 1, ".": 0, "?": np.nan}[mark] for mark in marks] for marks in truth.values()]).T
    ts = np.arange(len(table)) * float(HOUR) if ts is None else np.array(ts, float)
    runs = np.array([mark == "#" for mark in running or "#" * len(ts)])
    events = [
        AlarmEvent(
            alarm=name,
            kind="fault",
            active=now == "#",
            state="normal",
            since=0,
            change="raised",
            ts=0,
            frame=row,
        )
        for name, marks in alarms.items()
        for row, (before, now) in enumerate(zip("." + marks, marks, strict=False))
        if before != now
    ]
    scorer = EventScorer(list(truth))
    for at in range(0, len(ts), batch):
        rows = slice(at, at + batch)
        scorer.update(
            ts[rows], runs[rows], [event for event in events if at <= event.frame < at + batch], table[rows]
        )
    return scorer.finish()


@pytest.mark.parametrize("batch", [1, 2, 5, 1000])
def test_a_day_worked_by_hand(batch):
    report = score(
        {
            "leak":     "..####.....###........##",
            "wear":     "................##......",
        },
        {
            "leak":     "....###.#.......#......#",
            "abnormal": ".####.......#......#....",
            "sensor:t": ".........##.............",
        },
        batch,
    )  # fmt: skip
    leak = report.faults["leak"]
    assert leak.events == 3
    assert leak.by_name == Catches(2, 0.5 * HOUR, 0)
    assert leak.by_abnormal == Catches(2, 2.5 * HOUR, HOUR)
    assert leak.by_either == Catches(3, HOUR, 0)
    assert leak.alarms == Alarms(raised=4, false=1, misnamed=1, false_per_day=24 / 23, seconds=6 * HOUR)
    assert (report.overall.events, report.overall.by_either.caught) == (4, 3)
    assert (report.abnormal.raised, report.abnormal.false, report.other.raised) == (3, 1, 1)
    assert (report.overall.alarms.raised, report.overall.alarms.false) == (6, 2)
    assert report.share_in_alarm == pytest.approx(13 / 23)


def test_an_alarm_among_unknown_labels_is_not_false():
    report = score({"leak": "..??????.."}, {"abnormal": "...##...#."})
    assert (report.abnormal.unjudged, report.abnormal.false) == (1, 1)
    assert report.judged_days == pytest.approx(3 / 24)


def test_an_alarm_that_never_clears_earns_no_long_warning():
    report = score({"leak": "..#.....#."}, {"leak": "##########"})
    assert report.faults["leak"].by_name == Catches(2, 4 * HOUR, 2 * HOUR)


def test_stops_and_gaps_are_not_running_time():
    report = score({"leak": "......"}, {}, running="##..##", ts=[0, 60, 120, 180, 240, 86400])
    assert report.running_days * 86400 == pytest.approx(180)
