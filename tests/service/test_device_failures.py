"""Power cuts, damaged files, a full disk, a wrong clock, a loose cable and junk."""

import random
import resource

import pytest

from tests.support.agent import Agent
from tests.support.kills import kill_repeatedly
from tests.support.site import on_port, patched
from tests.support.stored import stored_labels
from tests.support.waiting import PATIENCE, wait_until


def limit_file_size(agent, size):
    """At 1 byte, every write fails as it would on a full disk."""
    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.mosquitto
def test_kill_9_at_random_moments_loses_no_stored_event_and_no_label(site):
    counts = kill_repeatedly(site, 5)
    assert counts["events"] and counts["labels"]
    assert not any(
        counts[key] for key in ("events_lost", "events_out_of_turn", "labels_lost", "files_damaged")
    )


@pytest.mark.mosquitto
def test_a_label_is_neither_answered_nor_acknowledged_until_it_is_synced(site, pump, tmp_path):
    hang = f"""
import os, pathlib, threading
def fsync(descriptor, real=os.fsync):
    if os.readlink(f"/proc/self/fd/{{descriptor}}").endswith("history.db-wal"):
        pathlib.Path("{tmp_path}/syncing").touch()
        threading.Event().wait()
    real(descriptor)
os.fsync = fsync
"""
    site.start(launcher=patched(hang)).send(frames := pump.run(10))
    site.listener.publish(
        site.agent.topic("assets/pump1/labels"), pump.work_order("wo-1", frames, leak=False)
    )
    wait_until((tmp_path / "syncing").exists)
    site.send(pump.overheat())
    site.events("limit:temp", 2)  # A slow disk holds up neither frames nor alarms.
    site.agent.kill()
    assert not site.heard("commands/result")
    assert site.start().wait("commands/result")["id"] == "wo-1"


def test_damaged_files_are_set_aside_and_the_last_good_model_goes_on(site, pump):
    for _ in range(2):
        site.start().teach(pump.lesson(50))
        site.agent.stop()
    names = ["assets/pump1/learning", "assets/pump1/history.db", "outbox.db", "counter", "config"]
    for name in names:
        path = site.agent.state_dir / name
        path.write_bytes(bytes(40) + path.read_bytes()[40:])

    site.start().health(lambda health: health["counters"]["files_set_aside"] == len(names))
    assert all((site.agent.state_dir / f"{name}.damaged").exists() for name in names)
    site.send(pump.run(10, vib=2))
    site.wait("assets/pump1/faults/bearing", lambda fault: fault["active"])
    assert site.command("ack")["status"] == "accepted"


def test_two_agents_cannot_share_a_state_folder(site):
    site.start()
    with Agent(site.agent.folder, site.broker) as second:
        assert second.start(wait=False).process.wait(PATIENCE) == 1
    assert "another agent is using the state folder" in site.agent.log


@pytest.mark.mosquitto
def test_a_full_disk_stops_neither_monitoring_nor_alarms_and_a_label_waits_for_room(site, pump):
    site.start().send(frames := pump.run(30))
    assert site.label(pump.work_order("wo-1", frames[:5], leak=False))["status"] == "accepted"
    limit_file_size(site.agent, 1)
    site.listener.publish(
        site.agent.topic("assets/pump1/labels"), pump.work_order("wo-2", frames, leak=False)
    )
    site.send(pump.overheat(30))
    site.events("limit:temp", 60)
    site.problem("cannot write outbox.db")
    site.problem("cannot save")
    assert [result["id"] for result in site.heard("commands/result")] == ["wo-1"]

    limit_file_size(site.agent, resource.RLIM_INFINITY)
    site.wait("commands/result", lambda result: (result["id"], result["status"]) == ("wo-2", "accepted"))
    site.agent.stop()
    assert stored_labels(site.agent) == {"wo-1", "wo-2"}
    assert site.start().wait("assets/pump1/state")["frames"] == pump.sent


def test_it_starts_on_a_full_disk_and_takes_labels_once_there_is_room(site, pump):
    full = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (1, r.RLIM_INFINITY))"
    site.start(launcher=patched(full), env={"PYTHONDONTWRITEBYTECODE": "1"}).send(pump.overheat())
    site.events("limit:temp", 2)
    site.problem("cannot open the history")
    limit_file_size(site.agent, resource.RLIM_INFINITY)
    site.health(lambda health: not health["problems"])
    assert {"config", "counter", "format"} <= {path.name for path in site.agent.state_dir.iterdir()}
    site.send(frames := pump.run(10))
    assert site.label(pump.work_order("wo-1", frames, leak=False))["status"] == "accepted"
    site.counted(pump.sent)


def test_a_clock_stepped_back_a_day_stops_nothing(site, pump, tmp_path):
    step = f"""
import os, time
time.time = lambda real=time.time: real() - 86400 * os.path.exists("{tmp_path}/stepped")
"""
    undated = [{"temp": frame["temp"], "vib": frame["vib"]} for frame in pump.overheat()]
    site.start(launcher=patched(step)).send(undated)
    site.events("limit:temp", 2)
    (tmp_path / "stepped").touch()
    site.send(undated)
    site.counted(2 * len(undated))
    assert [event["active"] for event in site.events("limit:temp", 4)] == [True, False] * 2
    assert site.command("ack")["status"] == "accepted"
    site.agent.stop()
    site.health(lambda health: health["assets"]["pump1"]["counters"]["clock_steps_back"] == 1)


def test_a_serial_port_that_is_unplugged_mid_line_is_read_again_when_it_returns(site, port, pump):
    site.agent.configure(on_port(port))
    site.start()
    port.send(pump.run(10))
    port.write(b'{"temp": 7')
    site.counted(10)
    port.unplug()
    site.problem("no such port")
    port.plug().send(pump.run(10))
    site.counted(20)
    site.health(lambda health: health["assets"]["pump1"]["frames"] == 20 and not health["problems"])


def test_a_reader_thread_that_dies_is_noticed_and_replaced(site, port, pump):
    die_once = """
from firmware_bridge.port import SerialPort
def read(self, timeout, real=SerialPort.read):
    SerialPort.read = real
    raise RuntimeError("staged")
SerialPort.read = read
"""
    site.agent.configure(on_port(port))
    site.start(launcher=patched(die_once))
    site.health(lambda health: health["assets"]["pump1"]["counters"].get("readers_restarted") == 1)
    port.send(pump.run(5))
    site.counted(5)


def test_the_watchdog_starves_while_the_disk_hangs(site, pump):
    hang = """
import threading
from agent.service.storage import saver
from agent.service.storage import worker
worker.STUCK_AFTER = 0
saver.StateFolder.save = lambda self, name, *_, **__: name.startswith("assets") and threading.Event().wait()
"""
    site.start(launcher=patched(hang), env={"WATCHDOG_USEC": "1000000"}).send(pump.run(5))

    def pings_during_a_round_trip():
        before = site.agent.notifications.count("WATCHDOG=1")
        site.send(pump.run(1))
        site.counted(pump.sent)
        return site.agent.notifications.count("WATCHDOG=1") - before

    wait_until(lambda: "WATCHDOG=1" in site.agent.notifications)
    wait_until(lambda: not pings_during_a_round_trip() + pings_during_a_round_trip())


def test_junk_on_every_inbound_topic_is_counted_and_the_next_frame_is_processed(site, pump):
    chance = random.Random(0)
    junk = [b"null", b"[]", b"{", b'{"temp": "hot"}', b"\xc1", b"[" * 100_000, b'{"\\u001b[2J": 1}', b"\x00"]
    junk += [chance.randbytes(chance.randrange(1, 200)) for _ in range(100)]
    topics = [
        "commands",
        "config/set",
        "assets/pump1/frames",
        "assets/pump1/labels",
        "assets/pump1/checkpoint",
    ]
    site.start()
    for topic in [*topics, "assets/pump9/frames", "assets/pump9/labels"]:
        for payload in junk:
            site.listener.publish(site.agent.topic(topic), payload, wait=False)
    site.send(pump.run(1))
    site.counted(1)

    def refused(health):
        return sum(count for name, count in health["counters"].items() if "requests_refused_" in name)

    health = site.health(
        lambda health: refused(health) >= 4 * len(junk) and health["assets"]["pump1"]["frames"]
    )
    assert health["assets"]["pump1"]["counters"]["frames_refused"] == len(junk) - 1  # [] is no frames
    assert health["counters"]["messages_unrouted"] == len(junk)
    assert refused(health) == 4 * len(junk)
    assert len(site.agent.log.splitlines()) < 50 and "\x1b" not in site.agent.log


def test_a_monitor_that_fails_is_a_problem_until_frames_pass_again(site, pump):
    fail = """
from agent.monitor.monitor import Monitor
def process(self, frames, *more, real=Monitor.process):
    if frames.readings[:, 0].max() > 1000:
        raise RuntimeError("staged")
    return real(self, frames, *more)
Monitor.process = process
"""
    site.start(launcher=patched(fail)).send([[*pump.run(4), {"temp": 60, "vib": "ERR"}]])
    site.health(lambda health: health["assets"]["pump1"]["counters"].get("values_refused") == 1)
    site.send(pump.run(1, temp=2000))
    site.problem("the monitor fails: RuntimeError('staged')")
    site.wait("assets/pump1/state", lambda state: state["condition"] == "not-judged")
    before = len(site.listener.heard)
    site.send(pump.run(1))
    site.wait("health", lambda health: not health["problems"], after=before)
    assert site.counted(6)["condition"] == "learning" and "Traceback" in site.agent.log
