"""A newer format anywhere in the state folder is refused by name, and every byte is left as it was."""

import gzip
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from agent.errors import NewerFormatError
from agent.service.storage.formats import refuse_newer_state
from ihomer_lite.checkpoint import MAGIC
from tests.support.pump import Pump
from tests.support.site import LIMITED, Site
from tests.support.waiting import PATIENCE


def in_file(change):
    return lambda path: path.write_bytes(gzip.compress(change(gzip.decompress(path.read_bytes()))))


def in_database(statement):
    def edit(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.create_function("newer", 1, newer)
            db.execute(statement)

    return edit


def newer(packed):
    return packed[:1] + b"\x63" + packed[2:]


def newer_model(data):
    before, magic, after = data.partition(MAGIC.encode())
    return before + magic + b"\x63" + after[1:]


def newer_json(path):
    path.write_bytes(gzip.compress(b'{"format": 99, "unheard_of": []}'))


EDITS = [
    ("format", in_file(lambda _: b"99")),
    ("config", newer_json),
    ("counter", newer_json),
    ("outbox.pending", newer_json),
    ("outbox.db", in_database("PRAGMA user_version = 99")),
    ("outbox.db", in_database("UPDATE kept SET value = newer(value) WHERE name LIKE '%/alarms'")),
    ("assets/pump1/signals", in_file(newer)),
    ("assets/pump1/signals.previous", in_file(newer)),
    ("assets/pump1/learning", in_file(newer)),
    ("assets/pump1/learning", in_file(newer_model)),
    ("assets/pump1/history.db", in_database("PRAGMA user_version = 99")),
    ("assets/pump1/history.db", in_database("UPDATE labels SET entry = newer(entry)")),
    ("assets/pump1/history.db", in_database("UPDATE labels SET episode = newer(episode)")),
]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_stored_thing_is_refused_after_a_stop_or_a_kill(agent, listener, tmp_path):
    agent.configure(LIMITED)
    site, pump, chance = Site(agent, listener), Pump(), random.Random(0)
    for end in (agent.stop, agent.kill):
        site.start().teach(frames := pump.lesson(10) + pump.overheat())
        assert site.label(pump.work_order(end.__name__, frames, leak=False))["status"] == "accepted"
        assert site.command("rebaseline")["status"] == "accepted"
        assert site.command("rebaseline")["status"] == "accepted"
        end()
        before = contents(agent.state_dir)
        refuse_newer_state(agent.state_dir)
        assert contents(agent.state_dir) == before
        for name, edit in chance.sample(EDITS, len(EDITS)):
            copy = shutil.copytree(agent.state_dir, tmp_path / "copy")
            edit(copy / name)
            before = contents(copy)
            with pytest.raises(NewerFormatError, match=f"{name}: .* format 99"):
                refuse_newer_state(copy)
            assert contents(copy) == before
            shutil.rmtree(copy)

    in_file(newer)(agent.state_dir / "assets/pump1/signals")
    agent.configure(LIMITED.replace("pump1", "another"))
    before = contents(agent.state_dir)
    assert agent.start(wait=False).process.wait(PATIENCE) == 2
    assert "pump1/signals: it has format 99" in agent.log and contents(agent.state_dir) == before


def test_damage_that_looks_like_a_newer_format_does_not_stop_the_start(tmp_path):
    (folder := tmp_path / "assets/pump1").mkdir(parents=True)
    stored = gzip.compress(b"\x92\x01" + bytes(100_000), compresslevel=0)
    (folder / "signals").write_bytes(stored.replace(b"\x92\x01", b"\x92\x63", 1))
    refuse_newer_state(tmp_path)
    (folder / "signals").write_bytes(gzip.compress(b"\x92\x63" + bytes(100_000)))
    with pytest.raises(NewerFormatError):
        refuse_newer_state(tmp_path)
