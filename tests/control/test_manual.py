"""The manual's examples, run as they are written but for the broker's port."""

import json
import re
import shlex
import subprocess
import tomllib

import jsonschema
import pytest

from agent.config.loading import build_config
from agent.config.templates import expanded
from agent.protocol.schemas import schema_files
from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE

SCHEMA_OF_TOPIC = {
    "/health": "health",
    "/config/state": "config-state",
    "/result": "result",
    "/pump1/state": "state",
    "/faults/bearing": "fault",
    "/events": "event",
    "/checkpoint": "checkpoint",
    "/labels": "label",
    "/commands": "command",
    "/config/set": "config-set",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def examples(program, broker):
    lines = "".join(blocks("topics.md", "sh")).splitlines()
    return [
        [*shlex.split(line), "-h", broker.host, "-p", str(broker.port)]
        for line in lines
        if line.startswith(program)
    ]


@pytest.mark.parametrize("page", ["config.md", "topics.md", "security.md", "sisters.md"])
def test_the_configs_are_valid(page, tmp_path):
    assert {build_config(expanded(tomllib.loads(text)), tmp_path).device for text in blocks(page, "toml")}


def test_the_signing_recipe(site):
    recipe = {}
    exec(blocks("security.md", "python")[0], recipe)
    body = '{"id": "mine", "command": "rebaseline", "asset": "pump1"}'
    payload = recipe["envelope"](
        site.key.encode(), site.agent.topic("commands"), site.wait("config/state"), body
    )
    assert site.ask("commands", payload)["status"] == "accepted"


@pytest.mark.mosquitto
def test_the_mosquitto_examples_and_the_schemas_of_what_they_cause(make_site, broker, listener):
    site = make_site(broker, listener, top='trust = "broker"').start()
    for line in examples("mosquitto_pub", broker):
        before = len(listener.heard)
        subprocess.run(line, check=True, timeout=PATIENCE)
        if "ihomer/pi-01/assets/pump1/frames" in line:
            site.frames += 1
            site.feed(1500, labels={"leak": False})
            site.settled()
        else:
            assert site.wait("commands/result", after=before)["status"] == "accepted"
    (site.agent.folder / "command.key").unlink()
    site.run("ack pump1")

    *retained, live = examples("mosquitto_sub", broker)
    outputs = [subprocess.check_output(line, text=True, timeout=PATIENCE) for line in retained]
    assert outputs[0] == "ihomer/pi-01/status online\n"
    assert json.loads(outputs[1])["frames"] == site.frames
    assert "faults/bearing {" in outputs[2]
    with subprocess.Popen(
        [*live, "-C", "1", "-W", str(PATIENCE)], stdout=subprocess.PIPE, text=True
    ) as events:
        while events.poll() is None:  # until it has subscribed and heard one
            site.run("shelve pump1 leak 1h")
            site.run("shelve pump1 leak 0")
        assert "pump1/events {" in events.stdout.read()

    site.feed(50, labels={"leak": False})  # The order gave it a new model, which has yet to learn.
    site.settled()
    site.agent.stop()
    site.wait("assets/pump1/checkpoint")
    for ending, name in SCHEMA_OF_TOPIC.items():
        payload = [heard.value for heard in listener.heard if heard.topic.endswith(ending)][-1]
        jsonschema.validate(payload, json.loads(schema_files()[f"{name}.json"]))
