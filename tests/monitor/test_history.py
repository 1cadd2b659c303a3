import sqlite3

import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.faults.departures import SUFFIXES
from agent.store.history import SqliteHistory
from tests.support.monitors import START

NAMES = ["a", "b"]


def fill(history, ts, alarmed=False, names=NAMES):
    features = np.tile((ts - START)[:, None], len(names))
    history.append(names, ts, features, 0, True, np.broadcast_to(alarmed, len(ts)))


def test_it_stays_under_its_cap_thins_with_age_and_keeps_alarms_longest(tmp_path):
    history, seconds = SqliteHistory(tmp_path / "h.db", 2**20), np.arange(300_000)
    fill(history, START + seconds, (seconds >= 1000) & (seconds < 2000))
    history.sync()

    def held(start, alarmed=False):
        return len(history.select(NAMES, START + start, START + start + 999, 5000, alarmed=alarmed))

    assert held(299_000) == held(1000, alarmed=True) == 1000
    assert 0 < held(3000) < held(280_000) < 1000
    assert history.span()[0] < START + 1100
    history.close()
    assert (tmp_path / "h.db").stat().st_size <= 2**20


def test_a_fast_source_is_thinned_at_once():
    history = SqliteHistory(None, 2**25)
    fill(history, START + np.arange(60_000) / 100)
    assert len(history.select(NAMES, START + 500, START + 600, 5000, alarmed=False)) in (99, 100, 101)


def test_rows_are_found_by_name_after_a_change_of_channels(tmp_path):
    history = SqliteHistory(tmp_path / "h.db", 2**20)
    fill(history, START + np.array([1.0]))
    history.close()
    history = SqliteHistory(tmp_path / "h.db", 2**20)
    fill(history, START + np.array([2.0]), names=["c", "b"])
    rows = history.select(["b", "c"], START, START + 9, 9, alarmed=False)
    np.testing.assert_array_equal(rows.features.rows, [[1, np.nan], [2, 2]])


def test_a_newer_format_is_refused_by_name(tmp_path):
    sqlite3.connect(tmp_path / "h.db").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match="format 99"):
        SqliteHistory(tmp_path / "h.db", 2**20)


@pytest.mark.parametrize("period", [2, 16, 60])
def test_a_thinned_sample_sees_every_phase_of_a_cycle(period):
    history = SqliteHistory(None, 2**24)
    fill(history, START + np.arange(30_000.0))
    rows = history.select(NAMES, START, START + 30_000, 768, alarmed=False)
    assert len(set(rows.features.rows[:, 0] % period)) == period


def test_the_cap_holds_on_a_device_that_restarts_often(tmp_path):
    names = [f"c{number}" for number in range(100)]
    for day in range(20):
        history = SqliteHistory(tmp_path / "h.db", 2**19)
        fill(history, START + 600.0 * np.arange(144 * day, 144 * (day + 1)), names=names)
        history.close()
    assert (tmp_path / "h.db").stat().st_size < 1.4 * 2**19


def test_the_cap_holds_after_a_restart_among_rows_of_two_widths(tmp_path):
    wide, seconds = [f"c{number}" for number in range(40)], iter(START + np.arange(10**6).reshape(-1, 1000))
    history = SqliteHistory(tmp_path / "h.db", 2**20)
    for names in (wide, *[NAMES] * 8, *[wide] * 4):
        fill(history, next(seconds), names=names)
    history.close()
    history = SqliteHistory(tmp_path / "h.db", 2**20)
    for _ in range(6):
        fill(history, next(seconds), names=wide)
    history.close()
    assert (tmp_path / "h.db").stat().st_size <= 2**20


def test_frames_with_departures_are_kept_less_often_except_early_in_an_alarm_or_when_slow():
    history, seconds = SqliteHistory(None, 2**25), np.arange(36_000)
    names = [f"c{number}{suffix}" for suffix in ("", *SUFFIXES) for number in range(30)]
    fill(history, START + seconds, seconds >= 31_000, names)
    fill(history, START + np.arange(36_010, 37_010, 10), False, names)

    def held(start, alarmed):
        return len(history.select([], START + start, START + start + 1000, 5000, alarmed=alarmed))

    assert [held(30_000, False), held(34_999, True)] == pytest.approx([200, 200], abs=10)
    assert (held(31_000, True), held(36_000, False)) == (1001, 100)
