"""What a history answers does not depend on how far its writing has got, or on who has locked its file."""

import sqlite3
import tempfile
import threading
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from agent.monitor.faults.history import Entry
from agent.monitor.faults.labels import Label
from agent.monitor.saving import pack
from agent.store.history import SqliteHistory
from agent.store.write_behind import WriteBehind
from agent.times import CALENDAR_END
from tests.support.monitors import START

CAP = 2**18
LAYOUTS = [[f"c{number}" for number in range(count)] for count in (20, 50)]


def append(history, ts, names=LAYOUTS[0], alarmed=False):
    history.append(names, ts, np.tile(ts[:, None] % 1e4, len(names)), 0, True, np.full(len(ts), alarmed))


class Twins(RuleBasedStateMachine):
    """One history is written by threads, as in the service, and the other at once, as in replay."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "history.db"
        self.served, self.replayed = SqliteHistory(self.path, CAP, WriteBehind()), SqliteHistory(None, CAP)
        self.now, self.lock = START, None

    @rule(
        count=st.sampled_from([1, 40, 700, 2000]),
        step=st.sampled_from([0, 0, 0, -500_000, 900]),
        names=st.sampled_from(LAYOUTS),
        alarmed=st.booleans(),
    )
    def frames(self, count, step, names, alarmed):
        ts = self.now + step + 60.0 * np.arange(1, count + 1)
        self.now = ts[-1]
        for history in (self.served, self.replayed):
            append(history, ts, names, alarmed)
        self.ask(self.now - 50_000, 96, alarmed)

    @rule(name=st.sampled_from("abc"))
    def label(self, name):
        entry = Entry(Label(name, self.now - 6000, self.now, {"bearing": True}))
        rows = self.replayed.select(LAYOUTS[0], 0, CALENDAR_END, 20, alarmed=False)
        for history in (self.served, self.replayed):
            history.write(entry, rows)
        assert self.served.entries() == self.replayed.entries()
        assert not len(rows) or pack(self.served.episode(name)) == pack(rows)

    @precondition(lambda self: not self.lock)
    @rule()
    def take_lock(self):
        self.lock = sqlite3.connect(self.path, timeout=60, isolation_level=None)
        self.lock.execute("BEGIN IMMEDIATE")

    @rule()
    def release_lock(self):
        if self.lock:
            self.lock.close()
        self.lock = None

    @rule()
    def sync(self):
        with suppress(OSError) if self.lock else nullcontext():
            self.served.sync()
            assert not self.served.has_unsynced_labels

    @rule(start=st.sampled_from([0, START + 9000]), most=st.sampled_from([50, 9999]), alarmed=st.booleans())
    def ask(self, start, most, alarmed):
        served, replayed = (
            (history.span(), pack(history.select(LAYOUTS[1], start, CALENDAR_END, most, alarmed=alarmed)))
            for history in (self.served, self.replayed)
        )
        assert served == replayed

    def teardown(self):
        self.release_lock()
        self.served.close()
        assert self.served.counters["history_rows_lost"] == 0
        self.served = SqliteHistory(self.path, CAP)
        self.ask(0, 9999, False)
        assert self.served.entries() == self.replayed.entries()
        self.served.close()
        self.replayed.close()
        assert self.path.stat().st_size < 1.5 * CAP
        self.folder.cleanup()


TestTwins = Twins.TestCase
TestTwins.settings = settings(
    max_examples=15, stateful_step_count=25, derandomize=True, deadline=None, phases=[Phase.generate]
)


def test_past_the_memory_cap_only_the_locked_history_loses_rows_and_it_counts_them(tmp_path):
    writer = WriteBehind(2**20)
    locked, free = (SqliteHistory(tmp_path / name, 2**24, writer) for name in ("a.db", "b.db"))
    lock = sqlite3.connect(tmp_path / "a.db", isolation_level=None)
    lock.execute("BEGIN IMMEDIATE")
    for ts in START + np.arange(10_000.0).reshape(-1, 100):
        append(locked, ts)
        append(free, ts)
        free.sync()
    with pytest.raises(OSError, match="too much"):
        locked.write(Entry(Label("a", START, START, {"leak": True})), None)
    lock.close()
    locked.sync()
    held = [len(each.select([], 0, CALENDAR_END, 10**5, alarmed=False)) for each in (locked, free)]
    assert held == [10_000 - locked.counters["history_rows_lost"], 10_000] and 3000 < held[0] < 4000


def test_one_connection_makes_every_write_and_checkpoint(tmp_path, monkeypatch):
    writers, statements = set(), []

    def connect(*arguments, real=sqlite3.connect, **keys):
        db, token = real(*arguments, **keys), object()

        def note(statement):
            statements.append(statement[:21])
            if statement.startswith(("INSERT", "DELETE", "PRAGMA wal_checkpoint")):
                writers.add(token)

        db.set_trace_callback(note)
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    history = SqliteHistory(tmp_path / "history.db", 2**24, WriteBehind())
    append(history, START + np.arange(8000.0), LAYOUTS[1])
    syncing = threading.Thread(target=history.sync)
    syncing.start()
    history.span()
    syncing.join()
    assert "PRAGMA wal_checkpoint" in statements and len(writers) == 1


def test_many_histories_on_a_sound_disk_lose_nothing(tmp_path):
    class Prompt(WriteBehind):
        def flush_soon(self, member):
            member.flush()

    writer = Prompt(2**18)
    histories = [SqliteHistory(tmp_path / f"{number}.db", 2**24, writer) for number in range(8)]
    for ts in START + np.arange(250.0).reshape(-1, 10):
        for history in histories:
            append(history, ts)
    assert [history.counters["history_rows_lost"] for history in histories] == [0] * 8
