"""What release 0.1.0 stored must open, and go on working. The README here says what the files hold."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ihomer_lite import from_bytes
from tests.released.machine import HIGH, LOW, Machine
from tests.support.broker import ROOT
from tests.support.site import Site

V1 = Path(__file__).parent / "v1"
PUBLISHED = json.loads((V1 / "published.json").read_text())
PREDICTED = json.loads((V1 / "checkpoints/predictions.json").read_text())
ORDER, STATES = PUBLISHED["order"], PUBLISHED["states"]


@pytest.fixture
def site(agent, listener):
    """The service, running on a copy of the released folder. It must find nothing wrong there."""
    shutil.copytree(V1 / "state", agent.state_dir)
    config = (V1 / "ihomer.toml").read_text()
    agent.config.write_text(re.sub(r"(?m)^port = \d+$", f"port = {agent.broker.port}", config))
    site = Site(agent, listener).start()
    site.wait("health")
    yield site
    agent.stop()
    assert {problem for health in site.heard("health") for problem in health["problems"]} == set()
    assert not list(agent.state_dir.rglob("*.damaged*"))
    assert "Traceback" not in agent.log, agent.log


def resumed(asset):
    return Machine(seed=7, sent=STATES[asset]["frames"])


def state_after(site, machine, frames, asset="pump1"):
    site.send([frames], asset)
    return site.counted(machine.sent, asset)


def raised_since(site, frame):
    events = site.heard("assets/pump1/events")
    return {event["alarm"] for event in events if event["change"] == "raised" and event["frame"] >= frame}


def test_the_assets_are_as_they_were_left_also_after_a_second_start(site):
    for restart in (False, True):
        if restart:
            site.agent.stop()
            site.start()
        for asset, left in STATES.items():
            state = site.counted(left["frames"], asset)
            for key in ("condition", "ts", "alarms"):
                assert state[key] == left[key]


def test_the_alarm_is_still_active_and_acknowledged(site):
    assert site.command("ack", alarm="abnormal")["status"] == "unchanged"
    assert site.command("shelve", alarm="abnormal", duration=60)["status"] == "accepted"
    (shelved,) = site.events("abnormal", 1)
    assert shelved["since"] == PUBLISHED["events"][-1]["since"]
    assert shelved["evidence"][0]["channel"] == "temp"


def test_the_journal_holds_the_order_and_the_history_takes_another(site):
    site.health(lambda health: health["assets"]["pump1"]["counters"]["labels_standing"] == 1)
    assert site.label(ORDER)["status"] == "unchanged"
    assert site.label(ORDER | {"labels": {"leak": True}})["status"] == "refused"
    assert site.label(ORDER | {"id": "wo-18", "labels": {"leak": False}})["status"] == "accepted"
    assert site.command("amend", label=ORDER | {"end": ORDER["end"] - 600})["status"] == "accepted"


@pytest.mark.parametrize("load", [LOW, HIGH])
def test_each_frozen_band_judges_at_once(site, load):
    pump = resumed("pump1")
    first = pump.sent
    state = state_after(site, pump, pump.run(100, load))
    assert (state["condition"], state["progress"], state["alarms"]) == ("normal", 1, [])
    (cleared,) = site.events("abnormal", 1)
    assert (cleared["change"], cleared["state"]) == ("cleared", "normal")
    assert raised_since(site, first) == set()

    step = pump.sent
    assert "abnormal" in state_after(site, pump, pump.run(100, load, temp=15))["alarms"]
    raised = site.events("abnormal", 2)[1]
    assert raised["change"] == "raised" and step <= raised["frame"] < step + 100
    assert raised["evidence"][0]["channel"] == "temp"


def test_the_taught_fault_is_still_named(site):
    pump = resumed("pump1")
    healthy = pump.run(100)
    onset = pump.sent
    assert "bearing" in state_after(site, pump, healthy + pump.run(30, vib=2))["alarms"]
    assert site.events("bearing", 1)[0]["frame"] >= onset
    assert "leak" not in raised_since(site, 0)


def test_its_order_gives_a_lesson(site):
    lessons = site.command("list_lessons")["lessons"]
    assert lessons == [{"id": ORDER["id"], "faults": ["bearing"]}]


def test_the_half_learnt_baseline_keeps_its_progress_and_finishes(site):
    pump = resumed("pump2")
    assert site.counted(pump.sent, "pump2")["progress"] == pytest.approx(0.5, abs=0.01)
    state = state_after(site, pump, pump.run(220), "pump2")
    assert (state["condition"], state["progress"]) == ("normal", 1)
    assert "abnormal" in state_after(site, pump, pump.run(100, temp=15), "pump2")["alarms"]


@pytest.mark.parametrize("kind", ["full", "compact"])
@pytest.mark.parametrize("learner", ["ihomer", "ahbag", "mlfsgd", "granular-knn"])
def test_a_checkpoint_predicts_the_same_and_goes_on_learning(learner, kind):
    model = from_bytes(gzip.decompress((V1 / f"checkpoints/{learner}.{kind}.ihm.gz").read_bytes()))
    rows, expected = np.array(PREDICTED["rows"], dtype=float), PREDICTED["predictions"][f"{learner}.{kind}"]
    probabilities, decisions = model.predict(rows)
    # Another compiler may sum floats in another order.
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)
    assert decisions.tolist() == expected["decisions"]
    model.learn(rows, decisions)
    assert (model.name, model.rows_learnt) == (learner, 1500 + len(rows))


def test_the_recording_replays_and_its_order_names_the_fault(tmp_path):
    command = [sys.executable, "-m", "agent", "replay", V1 / "pump1.jsonl", "--config", V1 / "ihomer.toml"]
    command += ["--asset", "pump1", "--json", "--events", tmp_path / "events.jsonl"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["frames"], result["bad_rows"]) == (STATES["pump1"]["frames"], 0)
    assert result["work_orders"]["accepted"] == 1

    def rises(events, alarm):
        return [each["frame"] for each in events if each.get("alarm") == alarm and each["change"] == "raised"]

    replayed = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    for alarm in ("abnormal", "bearing", "leak"):
        assert rises(replayed, alarm) == pytest.approx(rises(PUBLISHED["events"], alarm), abs=20)
