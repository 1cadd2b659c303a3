"""The main job, with a real broker, a pty and the agent as a process."""

import json
import subprocess
import sys

import pytest

from tests.support.agent import PUMP, Agent
from tests.support.broker import ROOT, Broker
from tests.support.listener import Listener
from tests.support.pump import Pump
from tests.support.site import Site, on_port, patched
from tests.support.waiting import wait_until


def two_pumps(port):
    return PUMP + on_port(port, PUMP.replace("pump1", "pump2"))


def test_both_inputs_raise_the_right_fault_notice_a_new_concept_and_resume(site, port):
    site.agent.configure(two_pumps(port))
    site.start()
    inputs = {"pump1": (Pump(1), site.send), "pump2": (Pump(2), port.send)}

    def raised_by_vibration(asset):
        pump, send = inputs[asset]
        first = pump.sent
        send(pump.run(20, vib=2) + pump.run(20))
        site.counted(pump.sent, asset)
        site.wait(
            f"assets/{asset}/events", lambda event: event["frame"] >= first + 20 and event["kind"] == "fault"
        )
        events = site.heard(f"assets/{asset}/events")
        return {e["alarm"] for e in events if e["frame"] >= first and e["kind"] == "fault" and e["active"]}

    for asset, (pump, send) in inputs.items():
        assert site.wait(f"assets/{asset}/faults/leak")["active"] is False
        send(pump.lesson(100))
        assert raised_by_vibration(asset) == {"bearing"}
        changed_at = pump.sent
        send(pump.lesson(150, swapped=True))
        drift = site.wait(f"assets/{asset}/drift", lambda drift: drift["kind"] == "concept")
        assert drift["frame"] >= changed_at
    site.agent.stop()
    held = site.retained()
    assert held["status"] == b"offline"
    assert {"assets/pump1/checkpoint", "assets/pump2/checkpoint/0"} <= held.keys()

    site.start()
    for asset in inputs:
        assert raised_by_vibration(asset) == {"leak"}


def test_a_work_order_days_late_and_after_a_restart_names_the_fault_when_it_returns(site):
    pump = Pump(interval=600)
    site.start().send(pump.run(600))
    site.send(fault := pump.run(80, vib=2))
    site.send(pump.run(100))
    site.counted(pump.sent)
    site.agent.stop()

    site.start().send(pump.run(5 * 144))
    assert site.label(pump.work_order("wo-17", fault, bearing=True))["status"] == "accepted"
    site.send(pump.run(300))
    returns_at = pump.now
    site.send(pump.run(30, vib=2))
    assert site.events("bearing", 1)[0]["ts"] >= returns_at
    assert site.wait("assets/pump1/faults/bearing", lambda fault: fault["active"])
    assert all(event["alarm"] != "leak" for event in site.heard("assets/pump1/events"))
    site.wait("assets/pump1/checkpoint")


def test_the_minimal_config_works_against_a_broker_that_speaks_only_3_1_1(tmp_path, pump):
    with (
        Broker(tmp_path / "amqtt", "http.client", amqtt=True) as broker,
        Listener(broker) as listener,
        Agent(tmp_path / "agent", broker) as agent,
    ):
        site = Site(agent, listener)
        (agent.folder / "command.key").unlink()
        site.start().send(frames := pump.run(50))
        assert site.label(pump.work_order("wo-1", frames, leak=False))["status"] == "accepted"
        site.counted(50)
        refusal = site.ask("commands", {"command": "rebaseline", "asset": "pump1"})
        assert refusal["status"] == "refused" and "not signed" in refusal["message"]
        agent.stop()
        assert "MQTT 3.1.1" in agent.log


@pytest.mark.mosquitto("max_queued_messages 1000")
@pytest.mark.parametrize("qos", [0, 1])
def test_a_burst_is_counted_in_full_and_a_label_behind_it_waits_its_turn(agent, broker, port, qos):
    agent.configure(two_pumps(port))
    with Listener(broker, [agent.topic(rest) for rest in ("+", "+/+/state", "commands/result")]) as listener:
        site, pump = Site(agent, listener).start(), Pump()
        frames = pump.run(20_000)
        site.send(frames, qos=qos)
        assert site.label(pump.work_order("wo-1", frames[-3:], leak=False))["status"] == "accepted"
        port.send(frames)
        site.counted(20_000)
        site.counted(20_000, "pump2")


@pytest.mark.mosquitto
def test_frames_sent_up_to_a_stop_are_counted_once(site, pump):
    site.start().send(pump.run(3000))
    site.agent.stop()
    site.send(pump.run(10))
    site.start().counted(3010)


def test_a_recording_holds_the_frames_and_labels_in_order(site, pump, tmp_path):
    site.start("--record", tmp_path / "recordings").send(frames := pump.run(30) + pump.overheat(3))
    site.label(pump.work_order("wo-1", frames[:30], leak=False))
    site.agent.stop()
    lines = [json.loads(line) for line in (tmp_path / "recordings/pump1.jsonl").read_text().splitlines()]
    assert [line["ts"] for line in lines[1:-1]] == [frame["ts"] for frame in frames]
    assert lines[-1]["_label"]["id"] == "wo-1"


def test_it_starts_with_the_broker_down_and_the_port_unplugged(site, port, pump):
    site.agent.configure(on_port(port))
    port.unplug()
    site.broker.stop()
    site.agent.start(env={"WATCHDOG_USEC": "400000"})
    wait_until(lambda: site.agent.notifications.count("WATCHDOG=1") >= 3)
    site.broker.start()
    site.problem("no such port")
    port.plug().send(pump.run(10))
    site.counted(10)


def test_the_service_loads_nothing_heavy(site, pump):
    report = "import atexit, sys; atexit.register(lambda: print('loaded', *sys.modules))"
    site.agent.configure(top="home_assistant = true")
    site.start(launcher=patched(report)).send(pump.lesson(5))
    site.counted(pump.sent)
    site.agent.stop()
    loaded = set(site.agent.log.partition("loaded ")[2].split())
    assert "numpy" in loaded
    assert not loaded & {
        "rich",
        "matplotlib",
        "agent.operator",
        "scipy",
        "pandas",
        "river",
        "sklearn",
        "amqtt",
    }


@pytest.mark.parametrize(
    ("mqtt", "cause"), [("prot = 1", "prot"), ('username = "a"\npassword_file = "gone"', "password_file")]
)
def test_a_bad_config_ends_with_status_2_and_the_cause(agent, mqtt, cause):
    agent.configure(mqtt=mqtt)
    command = [sys.executable, "-m", "agent", "run", "--config", agent.config]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, cause in ended.stderr) == (2, True)
