"""The operator's commands, against the agent as a process."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent.config import load_config
from agent.operator.device import connect
from agent.operator.options import Target
from agent.protocol.requests import Acknowledge
from ihomer_lite import IHomerPlus
from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE, wait_until


def test_ack_shelve_and_rebaseline(site):
    site.feed(250)
    site.feed(5, temp=600)
    assert "limit:temp" in site.settled()["alarms"]
    for line, change in [
        ("ack pump1 limit:temp", "acknowledged"),
        ("shelve pump1 limit:temp 8h", "shelved"),
        ("shelve pump1 limit:temp 0", "unshelved"),
    ]:
        assert site.run(line).startswith("accepted: ")
        site.wait(
            "assets/pump1/events",
            lambda e, change=change: (e["alarm"], e["change"]) == ("limit:temp", change),
        )
    assert site.settled()["progress"] == 1
    site.run("rebaseline pump1")
    site.feed(20)
    assert site.settled()["progress"] < 1
    assert "pump9" in site.run("ack pump9", status=2)
    assert "\x1b" not in site.run("shelve pump1 '\x1b[2J' 1h", status=2)


def test_a_label_is_sent_amended_and_retracted(site):
    site.feed(400)
    site.feed(60, vib=3.0)
    site.feed(400)
    site.settled()
    span = f"--start {site.start_time + 400 * 60} --end {site.start_time + 459 * 60}"
    assert site.run(f"label send pump1 leak --id wo-17 {span}").startswith("accepted: ")
    assert site.run(f"label send pump1 leak --id wo-17 {span}").startswith("unchanged: ")
    assert "wo-17" in site.run(f"label send pump1 bearing --id wo-17 {span}", status=2)
    assert "rust" in site.run(f"label send pump1 rust {span}", status=2)
    site.run(f"label amend pump1 bearing leak=false --id wo-17 {span}")
    site.feed(400)
    assert site.names_bearing(vib=3.0)
    site.run("label retract pump1 --id wo-17")
    site.feed(400)
    assert not site.names_bearing(vib=3.0)


@pytest.mark.mosquitto
def test_commands_wait_for_a_device_that_is_down_and_apply_once_each(site):
    site.agent.stop()
    site.wait("status", lambda status: status == b"offline")
    for alarm in ("bearing", "leak", "abnormal"):
        assert "queued" in site.run(f"shelve pump1 {alarm} 1h --timeout 0.1", status=1)
    site.start()
    results = site.agent.topic("commands/result")
    wait_until(lambda: len(site.listener.values(results)) >= 3)
    assert [result["status"] for result in site.listener.values(results)] == ["accepted"] * 3
    queued = next(heard.payload for heard in site.listener.heard if heard.topic.endswith("/commands"))
    site.agent.kill()
    # An answer that the broker had not yet confirmed is sent again after the kill.
    assert site.start().ask("commands", queued, lambda result: "cause" in result)["cause"] == "repeat"


def test_operators_at_the_same_moment_are_all_served(site):
    config = load_config(site.agent.config)
    target = Target(config.mqtt, config.device, config, config.command_key_file, PATIENCE)
    with connect(target) as slow:
        slow.state()

        def acknowledge(_):
            with connect(target) as device:
                return device.command([Acknowledge(asset="pump1")]).succeeded

        with ThreadPoolExecutor(3) as pool:
            assert all(pool.map(acknowledge, range(9)))
        assert slow.command([Acknowledge(asset="pump1")]).succeeded  # its counter is long out of date


@pytest.mark.parametrize(
    ("device", "temp", "vib"),
    [
        pytest.param("pi-01", 70, 1.0, id="a replaced device"),
        pytest.param(
            "pi-02",
            40,
            3.0,
            id="a sister whose healthy level is the other's faulty one",
        ),
    ],
)
def test_a_pulled_model_names_the_fault_on(site, make_site, broker, listener, tmp_path, device, temp, vib):
    site.teach_bearing()
    site.agent.stop()
    site.wait("assets/pump1/checkpoint", lambda manifest: manifest["frames"] == site.frames)
    site.run(f"checkpoint pull pump1 {tmp_path}/pump.ihm")
    listener.heard.clear()
    other = make_site(broker, listener, name="other", device=device).start()
    other.feed(300, temp=temp, vib=vib)
    assert not other.names_bearing(temp=temp, vib=vib + 2)
    other.run(f"checkpoint push pump1 {tmp_path}/pump.ihm")
    assert not other.names_bearing(temp=temp, vib=vib)
    assert other.settled()["progress"] == 1
    assert other.names_bearing(temp=temp, vib=vib + 2)


def test_a_model_for_other_channels_or_labels_is_refused_by_name(site, tmp_path):
    for features, labels, name in [
        (["temp", "flow"], ["bearing", "leak"], "flow"),
        (["temp", "vib"], ["bearing", "rust"], "rust"),
    ]:
        (tmp_path / "m").write_bytes(IHomerPlus(features=features, labels=labels).to_bytes())
        assert name in site.run(f"checkpoint push pump1 {tmp_path}/m", status=2)


def test_the_command_as_a_process(site):
    line = [sys.executable, "-m", "agent", "config", "show", "--json", "--config", site.agent.config]
    shown = subprocess.run(line, cwd=ROOT, capture_output=True, check=True)
    assert (json.loads(shown.stdout)["device"], shown.stderr) == ("pi-01", b"")
