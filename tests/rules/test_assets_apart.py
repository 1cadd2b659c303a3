"""No asset or locked file holds up another, every label is answered, and each `raised` is `cleared`."""

import random
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from agent.service.assets.acknowledger import STALLED_AFTER
from tests.support.pump import Pump
from tests.support.site import LIMITED, Site, once_each, patched
from tests.support.stored import stored_labels, stored_rows
from tests.support.waiting import wait_until

NAMES = ("a", "b", "c")
# From when the agent is ready until it is stopping, the loop's thread may not touch the agent's folder.
WATCH_THE_LOOP = """
import os, sys, threading, traceback
from agent.service import systemd
running = False
def notify(text, real=systemd.notify):
    global running
    running = "READY" in text or (running and "STOPPING" not in text)
    real(text)
def audit(event, arguments):
    if running and threading.current_thread() is threading.main_thread():
        if event in ("open", "sqlite3.connect", "stat") and {folder!r} in str(arguments[0]):
            print("DISK CALL", event, arguments[0], *traceback.format_stack(limit=8), file=sys.stderr)
def stat(path, real=os.stat, **keys):
    audit("stat", [path])
    return real(path, **keys)
systemd.notify, os.stat = notify, stat
sys.addaudithook(audit)
"""


class Walk:
    """Each step waits for what must happen whatever is locked, and `finish` for the rest."""

    def __init__(self, site, seed):
        self.site, self.agent, self.chance = site, site.agent, random.Random(seed)
        self.pumps = {name: Pump(seed) for name in NAMES}
        self.transitions = dict.fromkeys(NAMES, 0)  # odd while the limit's alarm is raised
        self.frames = {name: [] for name in NAMES}
        self.labels = {name: set() for name in NAMES}
        self.locks, self.running = {}, ["a", "b"]
        self.start()

    def start(self):
        self.configure()
        launcher = patched(WATCH_THE_LOOP.format(folder=str(self.agent.folder)))
        self.site.start("--record", self.agent.folder / "recordings", launcher=launcher)

    def configure(self):
        self.agent.configure("".join(LIMITED.replace("pump1", name) for name in self.running))

    def cross_limit(self, name):
        self.transitions[name] += 1
        frames = self.pumps[name].run(12, temp=60 * (self.transitions[name] % 2))
        self.frames[name] += frames
        self.site.send([frames], name)
        self.site.events("limit:temp", self.transitions[name], name)

    def label(self, name):
        self.cross_limit(name)
        order = self.pumps[name].work_order(
            f"{name}{len(self.labels[name])}", self.frames[name][-12:], leak=False
        )
        self.labels[name].add(order["id"])
        self.site.listener.publish(self.agent.topic(f"assets/{name}/labels"), order)
        if name not in self.locks:
            self.answered(order["id"])

    def answered(self, label):
        assert (
            self.site.wait("commands/result", lambda each: each["id"] == label, after=0)["status"]
            == "accepted"
        )

    def lock(self, name):
        if name not in self.locks:
            self.locks[name] = sqlite3.connect(self.history(name), timeout=60, isolation_level=None)
            self.locks[name].execute("BEGIN IMMEDIATE")
        self.label(name)

    def unlock(self, name):
        if name in self.locks:
            self.locks.pop(name).close()
        for label in self.labels[name]:
            self.answered(label)

    def rename(self, name, *, while_down=False):
        self.unlock(name)
        if not self.transitions[name] % 2:
            self.cross_limit(name)
        (new,) = set(NAMES) - set(self.running)
        self.running[self.running.index(name)] = new
        if while_down:
            self.stop()
            self.start()
        else:
            before = len(self.site.listener.heard)
            self.configure()
            self.agent.reload()
            self.site.wait("config/state", lambda state: new in state["settings"]["assets"], after=before)
        self.transitions[name] += 1
        self.site.events("limit:temp", self.transitions[name], name)

    def rename_while_down(self, name):
        self.rename(name, while_down=True)

    def push(self, name):
        assert (
            self.site.push(assets={name: {"horizon": self.chance.randrange(1, 10**6) / 1e6}})["status"]
            == "accepted"
        )

    def stop(self):
        for name in NAMES:
            self.unlock(name)
        self.agent.stop()

    def history(self, name):
        return self.agent.state_dir / f"assets/{name}/history.db"

    def finish(self):
        self.stop()
        for name in NAMES:
            events = once_each(self.site.heard(f"assets/{name}/events"))
            changes = [event["change"] for event in events if event["alarm"] == "limit:temp"]
            assert changes == (["raised", "cleared"] * len(changes))[: self.transitions[name]]
            assert stored_labels(self.agent, name) == self.labels[name]
            assert rows_held(self.history(name)) == len(self.frames[name])
        assert "DISK CALL" not in self.agent.log and "Traceback" not in self.agent.log, self.agent.log


def rows_held(path):
    tables = stored_rows(
        path, "SELECT name FROM sqlite_master WHERE name LIKE 'quiet%' OR name LIKE 'suspect%'"
    )
    return sum(stored_rows(path, f"SELECT count(*) FROM {table}")[0][0] for (table,) in tables)


@pytest.mark.mosquitto
def test_a_random_walk_over_locks_labels_and_changes_of_config(agent, listener):
    walk = Walk(Site(agent, listener), seed=1)
    steps = [walk.cross_limit, walk.label, walk.lock] * 4 + [walk.rename, walk.push] * 2
    steps += [walk.rename_while_down, walk.unlock]
    walk.chance.shuffle(steps)
    for step in steps:
        step(walk.chance.choice(walk.running))
    walk.finish()


@contextmanager
def started_with_locked_history(site):
    site.start().agent.stop()
    with closing(sqlite3.connect(site.agent.state_dir / "assets/pump1/history.db")) as lock:
        lock.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;")
        yield site.start()


def test_requests_that_wait_for_the_disk_keep_their_order(agent, listener):
    site, pump, names = Site(agent, listener), Pump(), [str(number) for number in range(8)]
    with started_with_locked_history(site):
        site.send([frames := pump.run(30)])
        for name in names:  # over a whole pause between tries
            listener.publish(agent.topic("assets/pump1/labels"), pump.work_order(name, frames, leak=False))
            time.sleep(0.25)
        assert site.command("ack")["status"] == "unchanged"
    wait_until(lambda: len(stored_labels(agent)) == len(names))
    stored = stored_rows(agent.state_dir / "assets/pump1/history.db", "SELECT id FROM labels ORDER BY rowid")
    assert [name for (name,) in stored] == names


@pytest.mark.mosquitto
def test_a_command_that_waits_is_no_replay_after_a_new_connection_or_a_kill(agent, listener):
    site, pump = Site(agent, listener).start(), Pump()
    site.send([frames := pump.run(30)])
    site.label(pump.work_order("wo-1", frames, leak=False))
    agent.stop()
    with started_with_locked_history(site):
        retraction = {"id": "waits", "command": "retract", "asset": "pump1", "label_id": "wo-1"}
        listener.publish(agent.topic("commands"), site.signed("commands", retraction))
        site.health(lambda health: health["counters"].get("requests_postponed"))
        agent.configure(mqtt="keepalive = 33")
        agent.reload()
        site.health(lambda health: health["counters"].get("connections_lost"))
        site.command("ack")  # which stores the counter
        agent.kill()
    answer = site.start().wait("commands/result", lambda each: each["id"] == "waits", after=0)
    assert answer["status"] == "accepted"


@pytest.mark.mosquitto
def test_a_history_locked_since_before_the_start_loses_nothing_and_many_labels_wait_for_it(agent, listener):
    agent.configure(LIMITED)
    site, pump, path = Site(agent, listener), Pump(), agent.state_dir / "assets/pump1/history.db"
    with started_with_locked_history(site):
        site.send([frames := pump.run(30)])
        for number in range(30):
            listener.publish(
                agent.topic("assets/pump1/labels"), pump.work_order(str(number), frames, leak=False)
            )
        site.send(pump.overheat())
        site.events("limit:temp", 2)
        site.problem("cannot open the history")
        assert not site.heard("commands/result")
    wait_until(lambda: len(stored_labels(agent)) == 30)
    agent.stop()
    assert {each["status"] for each in site.heard("commands/result")} == {"accepted"}
    assert rows_held(path) == pump.sent


def with_hanging_reads(tmp_path, stalled_after=0.5):
    hang = f"""
import os, time
from agent.service.assets import asset
from agent.store.history import SqliteHistory
asset.STALLED_AFTER = {stalled_after}
def select(self, *arguments, real=SqliteHistory.select, **keys):
    while not os.path.exists("{tmp_path}/answers"):
        time.sleep(0.02)
    return real(self, *arguments, **keys)
SqliteHistory.select = select
"""
    return patched(hang)


def test_a_history_read_that_hangs_holds_up_only_its_own_asset_which_says_so(agent, listener, tmp_path):
    agent.configure(LIMITED + LIMITED.replace("pump1", "pump2"))
    site, pump = Site(agent, listener).start(launcher=with_hanging_reads(tmp_path)), Pump()
    site.send([frames := pump.run(30)])
    listener.publish(agent.topic("assets/pump1/labels"), pump.work_order("wo-1", frames, leak=False))
    for name in ("pump1", "pump2"):
        site.send([pump.overheat()], name)
    site.events("limit:temp", 2, "pump2")
    assert site.command("ack", asset="pump2")["status"] == "accepted"
    site.problem("pump1: its frames are not being judged")
    site.wait("assets/pump1/state", lambda state: state["condition"] == "not-judged")
    (tmp_path / "answers").touch()
    site.events("limit:temp", 2)
    assert site.wait("commands/result", lambda each: each["id"] == "wo-1")["status"] == "accepted"


@pytest.mark.mosquitto
def test_labels_behind_a_read_that_hangs_do_not_fill_the_window_of_mqtt_3(agent, listener, tmp_path):
    agent.configure(LIMITED + LIMITED.replace("pump1", "pump2"), mqtt='protocol = "3.1.1"')
    site, pump = Site(agent, listener).start(launcher=with_hanging_reads(tmp_path)), Pump()
    site.send([frames := pump.run(30)])
    for number in range(60):
        listener.publish(agent.topic("assets/pump1/labels"), pump.work_order(str(number), frames, leak=False))
    site.send([pump.overheat()], "pump2")
    site.events("limit:temp", 2, "pump2")
    (tmp_path / "answers").touch()
    wait_until(lambda: len({each["id"] for each in site.heard("commands/result")}) == 60)


@pytest.mark.mosquitto
def test_a_kill_loses_no_excursion_that_waits_behind_a_slow_label(agent, listener, tmp_path):
    agent.configure(LIMITED)
    site, pump = Site(agent, listener).start(launcher=with_hanging_reads(tmp_path, 60)), Pump()
    site.send([frames := pump.run(30)])
    listener.publish(agent.topic("assets/pump1/labels"), pump.work_order("wo-1", frames, leak=False))
    site.send([pump.overheat()])
    time.sleep(STALLED_AFTER + 0.5)
    agent.kill()
    site.start().events("limit:temp", 2)


@pytest.mark.mosquitto
def test_a_kill_loses_no_part_counted_delay_while_a_label_has_the_monitor(agent, listener, tmp_path):
    agent.configure(LIMITED)
    site, pump = Site(agent, listener).start(launcher=with_hanging_reads(tmp_path, 60)), Pump()
    site.send([frames := pump.run(30)])
    site.counted(30)
    excursion = pump.run(3, temp=60) + pump.run(12)
    site.send(excursion[:2])
    listener.publish(agent.topic("assets/pump1/labels"), pump.work_order("wo-1", frames, leak=False))
    time.sleep(STALLED_AFTER + 0.5)  # by which time the two frames have been acknowledged
    agent.kill()
    site.start().send(excursion[2:])
    assert site.events("limit:temp", 2)[0]["ts"] == excursion[2]["ts"]
