"""The outbox's file: syncs, locks, damage and formats. tests/rules has its order, and what it drops."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from agent.errors import NewerFormatError, RunError
from agent.store.outbox import FILE, PENDING, Outbox, OutboxMessage


@pytest.fixture
def opened(folder, diagnostics):
    return lambda: closing(Outbox(folder, diagnostics))


def payloads(outbox):
    return [message.payload for run in outbox.take() for message in run]


def test_messages_and_values_are_committed_together_with_a_full_sync(opened):
    with opened() as outbox:
        statements = []
        outbox._db.set_trace_callback(statements.append)
        outbox.write([OutboxMessage(0, "t", b"a")], {"alarms": b"raised"})
    assert statements[0] == "PRAGMA synchronous = FULL"
    assert [each.split()[0] for each in statements[1:]] == ["BEGIN", "REPLACE", "REPLACE", "COMMIT"]


def test_a_full_outbox_drops_the_least_important_and_then_the_oldest(opened, diagnostics):
    with opened() as outbox:
        outbox.max_bytes = 4 * 66
        for importance, payload in zip((3, 1, 3, 0, 1, 3), b"abcdef", strict=True):
            outbox.write([OutboxMessage(importance, "t", bytes([payload]))])
        assert (payloads(outbox), diagnostics.counters["outbox_dropped"]) == ([b"a", b"c", b"e", b"f"], 2)


def test_a_flapping_alarm_keeps_to_the_cap_and_pushes_out_no_other_alarms_latest_episode(opened):
    def episode(alarm):
        events = [
            {"alarm": alarm, "change": change, "active": change == "raised", "state": ""}
            for change in ("raised", "cleared")
        ]
        return [OutboxMessage(3, alarm, json.dumps(event).encode()) for event in events]

    with opened() as outbox:
        outbox.max_bytes = 3000
        outbox.write(episode("quiet") + episode("flapping") * 500)
        assert 15 < len(outbox) < 25
        assert payloads(outbox)[:2] == [message.payload for message in episode("quiet")]


def test_a_backup_can_read_the_outbox_while_it_is_written(opened, folder):
    with opened() as outbox, closing(sqlite3.connect(folder.path / FILE, timeout=0)) as backup:
        outbox.write(values={"alarms": b"raised"})
        backup.execute("BEGIN")
        assert backup.execute("SELECT value FROM kept").fetchall() == [(b"raised",)]
        outbox.write(values={"alarms": b"cleared"})
        assert not outbox.needs_writing


def test_pending_changes_that_outlive_their_commit_are_not_applied_again(opened, folder):
    with opened() as outbox, closing(sqlite3.connect(folder.path / FILE)) as other:
        other.execute("BEGIN IMMEDIATE")
        outbox.write([OutboxMessage(0, "t", b"a")], {"alarms": b"raised"})
        stale = (folder.path / PENDING).read_bytes()
    with opened() as outbox:
        outbox.write(values={"alarms": b"cleared"}, delivered=[outbox.take()[0][0].seq])
    (folder.path / PENDING).write_bytes(stale)
    with opened() as outbox:
        assert (outbox.values["alarms"], payloads(outbox)) == (b"cleared", [])


def test_alarm_states_survive_damage_to_the_messages(opened, folder):
    with opened() as outbox:
        outbox.write([OutboxMessage(0, "t", bytes(500))] * 100, {"alarms": b"raised"})
    with (folder.path / FILE).open("r+b") as file:
        file.seek(-4096, 2)
        file.write(b"\xff" * 4096)
    for _ in range(2):
        with opened() as outbox:
            assert outbox.values == {"alarms": b"raised"}
    assert (folder.path / f"{FILE}.damaged").exists()


def test_a_schema_damaged_into_bytes_that_are_no_text_is_set_aside(opened, folder):
    with opened():
        path = folder.path / FILE
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE letters", b"CREATE \xffABLE letters"))
    with opened() as outbox:
        outbox.write(values={"alarms": b"raised"})
        assert outbox.is_stored and (folder.path / f"{FILE}.damaged").exists()


def test_an_outbox_that_cannot_be_read_is_not_taken_for_empty(opened, folder):
    (folder.path / FILE / "entry").mkdir(parents=True)
    with pytest.raises(RunError, match=r"cannot read the alarm states in .*outbox\.db"):
        opened()


@pytest.mark.parametrize("state", ["closed", "killed", "locked"])
def test_a_newer_outbox_is_refused_by_name_and_left_untouched(opened, folder, tmp_path, state):
    path = tmp_path / FILE if state == "killed" else folder.path / FILE
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA user_version = 2"
        )
        for each in tmp_path.glob(f"{FILE}*"):
            shutil.copy(each, folder.path)
        if state == "closed":
            db.close()
        before = {each: each.read_bytes() for each in folder.path.iterdir()}
        with pytest.raises(NewerFormatError, match=r"outbox\.db has format 2"):
            opened()
        assert {each: each.read_bytes() for each in before} == before
