"""Pushed configs, SIGHUP, commands and travelling models, on the device's side."""

import shutil
import signal
import subprocess
import sys

import pytest

from agent.protocol.checkpoints import checkpoint_messages
from agent.protocol.topics import Topics
from ihomer_lite import IHomerPlus, from_bytes
from tests.support.agent import PUMP
from tests.support.broker import ROOT
from tests.support.site import LIMITED, on_port, patched
from tests.support.waiting import PATIENCE, wait_until


def names_bearing(site, pump, asset="pump1"):
    before = len(site.listener.heard)
    site.send(pump.run(15) + pump.run(10, vib=2), asset)
    return site.wait(f"assets/{asset}/faults/bearing", lambda fault: fault["active"], after=before)


def high_limit(site):
    return site.heard("config/state")[-1]["settings"]["assets"]["pump1"]["limits"]["temp"]["high"]


def limit(high):
    return {"pump1": {"limits": {"temp": {"high": high}}}}


def checkpoint(site, verb, file):
    command = [
        sys.executable,
        "-m",
        "agent",
        "checkpoint",
        verb,
        "pump1",
        file,
        "--config",
        site.agent.config,
    ]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)


def test_a_push_keeps_what_was_learnt_takes_effect_at_once_and_outlasts_a_kill(site, pump):
    site.start().teach(pump.lesson(60))
    grown = {"channels": ["temp", "vib", "flow"], "labels": ["bearing", "leak", "seal"], **limit(50)["pump1"]}
    assert site.push(assets={"pump1": grown})["status"] == "accepted"
    assert site.wait("assets/pump1/faults/seal")["active"] is False
    assert names_bearing(site, pump)
    site.events("limit:temp", 1)
    site.agent.kill()
    site.start().wait("config/state")
    assert high_limit(site) == 50


def test_bad_stale_forged_and_replayed_configs_change_nothing(site):
    site.start()
    first = site.signed("config/set", {"version": 5, "assets": limit(80)})
    assert site.ask("config/set", first)["status"] == "accepted"
    assert site.push(assets=limit(70))["status"] == "accepted"
    site.agent.kill()
    site.start()
    refusals = {
        "lables": site.push(assets={"pump1": {"lables": []}}),
        "older": site.push(version=3, assets=limit(10)),
        "local only": site.push(mqtt={"port": 1}),
        "not signed": site.ask("config/set", {"assets": limit(10)}),
        "bad signature": site.ask("config/set", site.signed("config/set", {"assets": limit(10)}, b"x" * 32)),
        "replay": site.ask("config/set", first),
    }
    for cause, result in refusals.items():
        assert result["status"] == "refused" and cause in result["message"]
    assert high_limit(site) == 70


def test_the_same_config_twice_does_nothing_and_no_push_reopens_the_port(site, port, pump):
    site.agent.configure(on_port(port))
    site.start()
    assert [site.push(assets=limit(80))["status"] for _ in range(2)] == ["accepted", "unchanged"]
    port.send(pump.run(5))
    site.counted(5)
    assert site.agent.log.count(f"{port.path}: connected") == 1


def test_a_config_that_cannot_be_applied_is_rolled_back_whole(site, pump):
    site.start().teach(pump.lesson(60))
    for learner, cause in (({"memory_budget": 100}, "memory_budget"), ({"name": "mlfsgd"}, "has learnt")):
        result = site.push(assets={"fan": {"channels": ["rpm"]}, "pump1": {"learner": learner}})
        assert result["status"] == "rolled-back" and cause in result["message"]
    assert not site.heard("assets/fan/state") and site.heard("config/state")[-1]["version"] == 0
    assert names_bearing(site, pump)


@pytest.mark.mosquitto
@pytest.mark.parametrize(
    ("step", "status", "high"),
    [("AssetRegistry.prepare", "rolled-back", 90), ("AssetRegistry.commit", "accepted", 80)],
)
def test_a_crash_half_way_through_a_push_leaves_one_whole_config_and_says_which(site, step, status, high):
    crash = f"""
import os
from agent.service.assets.registry import AssetRegistry
def crash(*arguments, real={step}):
    return os.kill(os.getpid(), 9) if arguments[0].assets else real(*arguments)
{step} = crash
"""
    site.start(launcher=patched(crash))
    push = site.signed("config/set", {"id": "a", "assets": limit(80)})
    site.listener.publish(site.agent.topic("config/set"), push)
    assert site.agent.process.wait(PATIENCE) == -signal.SIGKILL
    site.start()
    assert site.wait("commands/result")["status"] == status
    assert site.command("rebaseline")["status"] == "accepted"
    assert high_limit(site) == high


def test_a_removed_asset_leaves_the_broker_and_comes_back_with_its_model(site, pump):
    site.agent.configure(top="home_assistant = true")
    site.start().teach(pump.lesson(60))
    site.wait("assets/pump1/checkpoint")
    assert any(topic.startswith("homeassistant/") for topic in site.retained())
    assert site.push(assets={"pump1": None})["status"] == "accepted"
    wait_until(lambda: site.retained().keys() == {"status", "health", "config/state"})
    site.push(assets={"pump1": {"channels": ["temp", "vib"], "labels": ["bearing", "leak"]}})
    assert names_bearing(site, pump)


def test_an_asset_removed_while_the_agent_was_stopped_leaves_the_broker_too(site):
    site.start().agent.stop()
    site.agent.configure(PUMP.replace("pump1", "pump2"))
    site.start()
    wait_until(lambda: not any("pump1" in topic for topic in site.retained()))


def test_sighup_reloads_the_file_and_the_later_change_to_a_key_wins(site, pump):
    site.start().push(assets=limit(80), checkpoint_every="1h")
    site.agent.config.write_text("device = ")
    site.agent.reload()
    site.problem("was not reloaded")
    site.agent.configure(LIMITED.replace("90", "70") + PUMP.replace("pump1", "pump2"))
    site.agent.reload()
    state = site.wait("config/state", lambda state: "pump2" in state["settings"]["assets"])
    assert (high_limit(site), state["settings"]["checkpoint_every"]) == (70, "1h")
    site.send(pump.run(3), "pump2")
    site.counted(3, "pump2")


def test_a_shelf_and_an_amended_label_are_stored_before_they_are_answered(site, pump):
    site.start().send(frames := pump.run(30))
    order = pump.work_order("wo-1", frames, leak=False)
    assert [site.label(order)["status"] for _ in range(2)] == ["accepted", "unchanged"]
    long_ago = {**order, "id": "wo-2", "start": 1_100_000_000, "end": 1_100_000_009}
    assert "outside the history" in site.label(long_ago)["message"]
    assert "no asset 'pump9'" in site.label(order, "pump9")["message"]
    assert site.command("amend", label={**order, "labels": {"bearing": False}})["status"] == "accepted"
    assert site.command("shelve", alarm="leak", duration="1d")["status"] == "accepted"
    site.agent.kill()
    site.start()
    assert site.wait("assets/pump1/faults/leak")["state"] == "shelved"
    assert site.label({**order, "labels": {"bearing": False}})["status"] == "unchanged"
    assert site.command("retract", label_id="wo-1")["status"] == "accepted"


@pytest.mark.mosquitto
def test_a_replacement_leaves_the_brokers_checkpoint_alone_and_is_restored_from_it(site, pump, tmp_path):
    site.start().teach(pump.lesson(100))
    site.agent.stop()
    manifest = site.retained()["assets/pump1/checkpoint"]
    shutil.rmtree(site.agent.state_dir)

    site.start().send(pump.run(30, labels={"bearing": False}))
    site.problem("earlier device's model")
    site.agent.stop()
    assert site.retained()["assets/pump1/checkpoint"] == manifest

    site.start()
    (file := tmp_path / "pump.model").write_bytes(
        IHomerPlus(["temp", "rpm"], ["bearing", "leak"]).to_bytes(True)
    )
    assert "rpm" in checkpoint(site, "push", file).stderr
    file.unlink()
    assert [checkpoint(site, verb, file).returncode for verb in ("pull", "push")] == [0, 0]
    site.agent.kill()
    assert names_bearing(site.start(), pump)


def test_an_initial_model_is_used_until_the_asset_has_its_own(site, pump, tmp_path):
    site.start().teach(pump.lesson(100))
    site.agent.stop()
    checkpoint(site, "pull", file := tmp_path / "seed.model")
    assert from_bytes(file.read_bytes()).rows_learnt == pump.sent
    site.agent.configure(PUMP.replace("pump1", "sister") + f'initial_model = "{file}"')
    assert names_bearing(site.start(), pump, "sister")
    site.agent.stop()
    file.unlink()
    assert names_bearing(site.start(), pump, "sister")


def test_the_parts_left_over_from_a_longer_checkpoint_are_cleared(site, pump):
    messages, count = checkpoint_messages(Topics("pi-01"), "pump1", bytes(600_000), frames=1, ts=None)
    for topic, payload in messages:
        site.listener.publish(topic, payload, retain=True)
    site.start().teach(pump.lesson(5))
    site.agent.stop()
    held = site.retained(site.agent.topic("assets/pump1/checkpoint/#"))
    assert len(held) - 1 == len(held["assets/pump1/checkpoint"]["parts"]) < count


def test_an_asset_that_has_switched_is_reported_while_another_is_still_switching(site):
    slow = """
import time
from agent.monitor.monitor import Monitor
def reconfigured(self, settings, real=Monitor.reconfigured):
    time.sleep(1.2 * (settings.horizon == 1))
    return real(self, settings)
Monitor.reconfigured = reconfigured
"""
    site.agent.configure(LIMITED + PUMP.replace("pump1", "pump2"))
    site.start(launcher=patched(slow)).command("shelve", alarm="leak", duration="1d")
    assert (
        site.push(assets={"pump1": {"labels": ["bearing"]}, "pump2": {"horizon": 1}})["status"] == "accepted"
    )
    wait_until(lambda: "assets/pump1/faults/leak" not in site.retained())


@pytest.mark.mosquitto
def test_a_topic_is_given_up_though_the_same_reload_changes_the_link(site, pump):
    site.agent.configure(LIMITED + 'source.topic = "old"\n')
    site.start().agent.configure(LIMITED, mqtt="keepalive = 33")
    site.agent.reload()
    site.health(lambda health: health["counters"].get("connections_lost"))
    site.command("ack")
    site.listener.publish("old", pump.run(1))
    site.teach(pump.run(1))
    site.agent.stop()
    assert "no asset takes its frames" not in site.agent.log
