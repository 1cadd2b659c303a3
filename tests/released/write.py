"""Write a release's fixtures with that release's code: `python -m tests.released.write FOLDER`."""

import gzip
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from ihomer_lite import LEARNERS, from_bytes
from tests.released.machine import LOW, Machine
from tests.support.agent import Agent
from tests.support.broker import Broker
from tests.support.listener import Listener
from tests.support.site import Site

CONFIG = """\
device = "pi-01"
state_dir = "state"

[mqtt]
host = "127.0.0.1"
port = {port}

[assets.pump1]
channels = ["speed", "load", "temp", "vib"]
labels = ["bearing", "leak"]
run = {{ channel = "speed", above = 500, settle = "5m" }}
regime = {{ channel = "load", edges = [50], settle = "2m" }}
baseline = {{ duration = "6h", frames = 400 }}
learner = {{ memory_budget = 131072 }}

[assets.pump2]
channels = ["speed", "load", "temp", "vib"]
baseline = {{ duration = "6h", frames = 400 }}
"""


def write_state(target, scratch):
    with (
        Broker(scratch / "broker", amqtt=False) as broker,
        Listener(broker) as listener,
        Agent(scratch / "agent", broker) as agent,
    ):
        agent.config.write_text(CONFIG.format(port=broker.port))
        site, pump = Site(agent, listener).start("--record", scratch / "recordings"), Machine(1)
        site.send(pump.run(480, LOW) + pump.run(20, LOW, speed=0) + pump.run(520))
        site.send((fault := pump.run(80, vib=2)) + pump.run(100))
        order = {"id": "wo-17", "start": fault[0]["ts"], "end": fault[-1]["ts"], "labels": {"bearing": True}}
        assert site.label(order)["status"] == "accepted"
        site.send(pump.run(150) + pump.run(30, vib=2) + pump.run(80) + pump.run(40, temp=15))
        site.send(Machine(2).run(200), "pump2")
        site.counted(pump.sent)
        site.counted(200, "pump2")
        assert site.command("ack", alarm="abnormal")["status"] == "accepted"
        agent.stop()
        said = {
            "order": order,
            "states": {name: site.heard(f"assets/{name}/state")[-1] for name in ("pump1", "pump2")},
            "events": site.heard("assets/pump1/events"),
        }
    shutil.copytree(agent.state_dir, target / "state")
    shutil.copy(agent.config, target)
    shutil.copy(scratch / "recordings/pump1.jsonl", target)
    (target / "published.json").write_text(json.dumps(said, indent=1) + "\n")


def write_checkpoints(target):
    target.mkdir()
    Z = np.random.default_rng(0).normal(size=(1500, 3))
    X, Y = Z * [2, 0.1, 5] + [70, 0.4, 20], np.column_stack([Z[:, 1] > 0.8, Z[:, 0] + Z[:, 2] < -1])
    rows = [[70, 0.4, 20], [71, 0.65, 22], [66, 0.35, 12], [67, 0.6, 13], [69, 0.48, 17], [None, 0.62, 20]]
    predictions = {}
    for name, learner in LEARNERS.items():
        model = learner(["temp", "vib", "flow"], ["bearing", "leak"], memory_budget=2**17)
        model.learn(X, Y)
        for kind in ("full", "compact"):
            data = model.to_bytes(compact=kind == "compact")
            (target / f"{name}.{kind}.ihm.gz").write_bytes(gzip.compress(data, mtime=0))
            probabilities, decisions = from_bytes(data).predict(np.array(rows, dtype=float))
            predictions[f"{name}.{kind}"] = {
                "probabilities": probabilities.tolist(),
                "decisions": decisions.tolist(),
            }
    (target / "predictions.json").write_text(json.dumps({"rows": rows, "predictions": predictions}) + "\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        write_state(folder, Path(temporary))
    write_checkpoints(folder / "checkpoints")
