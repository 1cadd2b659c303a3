"""The commands, where no device answers."""

import json

import numpy as np
import pytest

from agent.protocol.checkpoints import checkpoint_messages
from agent.protocol.topics import Topics
from ihomer_lite import IHomerPlus
from tests.support.broker import Broker, free_port

ESCAPE = "\x1b[2J"


@pytest.fixture(scope="module")
def model():
    readings = np.random.default_rng(0).normal(size=(2000, 2))
    learner = IHomerPlus(features=["temp", f"vib{ESCAPE}"], labels=["bearing", "leak"])
    learner.test_then_train(readings, readings[:, ::-1] > 1)
    return learner.to_bytes()


def test_config_check(ihomer, tmp_path):
    path = tmp_path / "ihomer.toml"
    path.write_text('device = "pi"\nassets.fan.channels = ["rpm\\u001b[2J"]')
    result = ihomer(f"config check {path}")
    assert (result.exit_code, "fan: channels rpm\\u001b[2J" in result.stdout) == (0, True)
    assert "cannot read the command key" in result.stderr
    path.write_text('device = "pi"\n[assets.fan]\nchannels = ["rpm\\u009b"]\nwindows.x = 5')
    result = ihomer(f"config check {path}")
    assert (result.exit_code, result.stdout, "\x9b" in result.stderr) == (2, "", False)


def test_checkpoint_show(ihomer, tmp_path, model):
    (tmp_path / "m").write_bytes(model)
    shown = ihomer(f"checkpoint show {tmp_path}/m").stdout
    for part in ("2,000 rows learnt", "budget of 4,194,304", "active view", "leaves"):
        assert part in shown
    assert (
        next(line for line in shown.splitlines() if line.startswith("bearing")).split()[2] == "vib\\u001b[2J"
    )
    assert json.loads(ihomer(f"checkpoint show --json {tmp_path}/m").stdout)["labels"] == ["bearing", "leak"]
    (tmp_path / "m").write_bytes(model[:-1])
    result = ihomer(f"checkpoint show {tmp_path}/m")
    assert (result.exit_code, "not a usable model file" in result.stderr) == (2, True)


def test_pull_gives_the_exact_file_or_none(ihomer, tmp_path, broker, listener, model):
    pull = f"checkpoint pull pump1 {tmp_path}/m --device pi --port {broker.port}"
    assert "has no checkpoint" in ihomer(f"{pull} --timeout 0.1").stderr
    (lost, *messages), _ = checkpoint_messages(Topics("pi"), "pump1", model, frames=2000, ts=1767225600)
    for topic, payload in [(lost[0], b"of another version"), *messages]:
        listener.publish(topic, payload, retain=True)
    assert ihomer(f"{pull} --timeout 0.3").exit_code == 1
    assert not (tmp_path / "m").exists()
    listener.publish(*lost, retain=True)
    assert "as of frame 2,000, 2026-01-01" in ihomer(pull).stdout
    assert (tmp_path / "m").read_bytes() == model


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("ack pump1", 2, "name the device"),
        ("ack pump1 --device a/#", 2, "goes into topics"),
        ("ack pump1 --device pi", 1, "cannot reach the broker"),
        ("shelve pump1 leak soon --device pi", 2, "'soon' is not a duration"),
        ("label send a/b leak --start 1 --end 2 --device pi", 2, "goes into topics"),
        ("label send p leak --start 2026-02-02 --end 2026-01-01 --device pi", 2, "must start before it ends"),
        ("label send p leak --start 01/02/2026 --end 2026-03-01 --device pi", 2, "is ambiguous"),
        ("label send p leak --device pi", 2, "give --start, --end or both"),
        ("label send p leak=maybe --start 1 --end 2 --device pi", 2, "FAULT=false"),
        ("label send p leak leak=no --start 1 --end 2 --device pi", 2, "given twice"),
    ],
)
def test_mistakes_are_named(ihomer, line, status, message):
    result = ihomer(f"{line} --port {free_port()}")
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


def test_an_unknown_device_is_named_also_on_a_broker_without_mqtt_5(ihomer, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.operator.device._RETAINED_WAIT", 0.1)
    with Broker(tmp_path, amqtt=True) as broker:
        result = ihomer(f"config show --device typo --port {broker.port} --timeout 0")
    assert result.exit_code == 1
    assert "has nothing on ihomer/typo/config/state" in result.stderr
