"""The state folder and the outbox. A kill does not test a sync, so the calls are checked."""

import asyncio
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agent.config import load_config
from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.protocol.topics import Topics
from agent.service.assets.registry import AssetRegistry
from agent.store.folder import StateFolder
from agent.store.history import SqliteHistory
from agent.store.outbox import Outbox
from tests.support.writes import writes_by_hour


def test_a_save_syncs_the_file_then_renames_it_then_syncs_the_folder(folder, monkeypatch):
    calls = []

    def fsync(descriptor):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        calls.append(f"sync {path.name}" + (" empty" if path.is_file() and not path.stat().st_size else ""))

    def replace(source, target, real=os.replace):
        calls.append(f"rename {Path(source).name} {Path(target).name}")
        real(source, target)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "replace", replace)
    folder.save("assets/pump1/model", b"one")
    folder.save("assets/pump1/model", b"two")
    assert calls == [
        *("sync state", "sync assets"),
        *("sync model.partial", "rename model.partial model", "sync pump1"),
        *("sync model.partial", "rename model model.previous", "rename model.partial model", "sync pump1"),
    ]


def test_a_failed_save_leaves_the_old_file(folder, diagnostics, monkeypatch):
    def fsync(_):
        raise OSError(28, "No space left on device")

    folder.save("model", b"one")
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError):
        folder.save("model", b"two")
    assert folder.load("model", bytes) == b"one"
    assert "No space" in str(diagnostics.problems) and not (folder.path / "model.partial").exists()


def test_no_cut_or_changed_byte_reads_as_other_content(folder):
    folder.save("model", b"one")
    folder.save("model", two := random.Random(0).randbytes(100))
    good = (folder.path / "model").read_bytes()
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :]):
            (folder.path / "model").write_bytes(damaged)
            assert folder.load("model", bytes) in (b"one", two)


def test_newer_formats_are_refused_by_name(tmp_path, diagnostics):
    with closing(StateFolder(tmp_path, diagnostics)) as folder:
        with closing(sqlite3.connect(tmp_path / "outbox.db")) as db:
            db.execute("PRAGMA user_version = 2")
        with pytest.raises(InputError, match="format 2"):
            Outbox(folder, diagnostics)
        folder.save("format", b"2")
    with pytest.raises(InputError, match="format 2"):
        StateFolder(tmp_path, diagnostics)


def test_whichever_part_of_a_database_is_damaged_the_asset_starts(site, pump, tmp_path):
    site.start().teach(frames := pump.lesson(10) + pump.overheat(3))
    site.label(pump.work_order("wo-1", frames, leak=False))
    site.broker.stop()
    site.agent.stop()
    config, chance = load_config(site.agent.config), random.Random(0)

    async def start(folder):
        with closing(Outbox(folder, Diagnostics())) as outbox:
            outbox.take()
            registry = AssetRegistry(folder, Topics(config.device), outbox.values, None, Diagnostics())
            change = await registry.prepare(config)
            history, monitor = change.added[0].history, change.added[0].monitor
            await registry.discard(change)
            return isinstance(history, SqliteHistory), monitor.model.rows_learnt > 0

    for number in range(150):
        copy = shutil.copytree(site.agent.state_dir, tmp_path / f"copy{number}")
        path = copy / chance.choice(["outbox.db", "assets/pump1/history.db"])
        with path.open("r+b") as file:
            file.seek(chance.randrange(64, chance.choice([4096, path.stat().st_size])))
            file.write(chance.randbytes(chance.choice([1, 30, 600])))
        with closing(StateFolder(copy, Diagnostics())) as folder:
            assert asyncio.run(start(folder)) == (True, True), number


def test_an_asset_at_1_hz_writes_under_100_mb_a_day(tmp_path):
    hours = writes_by_hour(tmp_path, 7)
    assert 0 < hours[0] + sum(hours[1:]) * 4 < 100e6
