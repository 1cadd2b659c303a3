"""An agent whose one asset has a large model, and each thing that might make copies of it."""

import random
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import numpy as np

from agent.protocol.checkpoints import PUSHED_PART_BYTES, push_commands
from ihomer_lite import IHomerPlus
from tests.support.broker import ROOT
from tests.support.pump import START
from tests.support.streams import names
from tests.support.waiting import PATIENCE


class LargeModel:
    def __init__(self, site, budget, channels, labels, rows=20, seed=0):
        self.rows = rows  # that a pushed model has learnt
        self.site, self.budget, self.depth = site, budget, 8
        self.channels, self.labels = names("x", channels), names("y", labels)
        self.rng, self.sent, self.orders = np.random.default_rng(seed), 0, 0

    def configure(self):
        self.site.agent.configure(
            f"[assets.pump1]\nchannels = {self.channels}\nlabels = {self.labels}\n"
            f"learner = {{ memory_budget = {self.budget}, max_depth = {self.depth} }}\n",
            top=f"remote_memory_limit = {2**29}",
        )

    def peak(self):
        """The most memory since the last call."""
        peak = self.site.agent.memory("VmHWM")
        Path(f"/proc/{self.site.agent.process.pid}/clear_refs").write_text("5")
        return peak

    def start(self):
        self.configure()
        self.site.start()

    def frames(self, count=20):
        """Labelled frames, a few to a message. Returns the times of the first and the last."""
        for _ in range(count // 10):
            rows, batch = self.rng.normal(size=(10, len(self.channels))).round(2), []
            for row in rows:
                frame = dict(zip(self.channels, row.tolist(), strict=True), ts=START + 60 * self.sent)
                batch.append(frame | {"labels": {self.labels[0]: bool(row[0] > 1)}})
                self.sent += 1
            self.site.send([batch])
        self.site.counted(self.sent)
        return START + 60 * (self.sent - count), START + 60 * (self.sent - 1)

    def restart(self):
        self.site.agent.stop()
        self.start()

    def restart_in_another_shape(self):
        self.depth = 15 - self.depth
        self.restart()

    def save_and_publish(self):
        self.frames()
        before = len(self.site.listener.heard)
        assert self.site.command("rebaseline")["status"] == "accepted"
        self.site.wait("assets/pump1/checkpoint", lambda held: held["frames"] == self.sent, after=before)

    def change_a_limit(self):
        limits = {self.channels[0]: {"high": self.rng.uniform(90, 99)}}
        assert self.site.push(assets={"pump1": {"limits": limits}})["status"] == "accepted"

    def change_the_shape(self):
        self.depth = 15 - self.depth
        assert (
            self.site.push(assets={"pump1": {"learner": {"max_depth": self.depth}}})["status"] == "accepted"
        )

    def retract(self):
        self.frames(80)
        (start, end), name = self.frames(10), f"wo-{self.orders}"
        self.orders += 1
        order = {"id": name, "start": start, "end": end, "labels": {self.labels[1]: False}}
        assert self.site.label(order)["status"] == "accepted"
        assert self.site.command("retract", label_id=name)["status"] == "accepted"

    def push_a_model(self, budget=None):
        model = IHomerPlus(self.channels[::-1], self.labels, budget or self.budget)
        readings = self.rng.normal(size=(self.rows, len(self.channels)))
        model.learn(readings, readings[:, : len(self.labels)] > 3)
        (file := self.site.agent.folder / "pushed.ihm").write_bytes(model.to_bytes(compact=True))
        command = [
            "checkpoint",
            "push",
            "pump1",
            file,
            "--config",
            self.site.agent.config,
            "--timeout",
            "100",
        ]
        subprocess.run([sys.executable, "-m", "agent", *command], cwd=ROOT, check=True, timeout=4 * PATIENCE)

    def push_a_model_of_a_larger_budget(self):
        self.push_a_model(2**29)

    def abandon_pushes(self):
        for _ in range(20):
            model = random.Random(self.rng.random()).randbytes(2 * PUSHED_PART_BYTES)
            part = push_commands("pump1", model)[0]
            fields = {"sha256": part.sha256, "index": 0, "parts": 1000, "data": b64encode(part.data).decode()}
            assert self.site.command("checkpoint", **fields)["status"] == "accepted"

    STEPS = (
        save_and_publish,
        restart,
        restart_in_another_shape,
        change_a_limit,
        change_the_shape,
        retract,
        push_a_model,
        push_a_model_of_a_larger_budget,
        abandon_pushes,
    )
