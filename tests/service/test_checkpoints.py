"""What a broker is given of a model, and what is left there."""

import shutil

import numpy as np

from agent.protocol.checkpoints import CheckpointAssembler
from agent.protocol.topics import Topics
from tests.service.test_remote_control import checkpoint
from tests.support.agent import PUMP
from tests.support.learners import rows_found
from tests.support.pump import START
from tests.support.waiting import wait_until

MANIFEST = "assets/pump1/checkpoint"
OFF = "publish_checkpoints = false"


def checkpoint_topics(site):
    return sorted(site.retained(site.agent.topic("assets/+/checkpoint/#")))


def test_no_sent_row_is_in_what_reaches_the_broker(site):
    channels = ["temp", "vib", "flow", "amps", "rpm", "head"]
    site.agent.configure(f'[assets.pump1]\nchannels = {channels}\nlabels = ["bearing"]\n')
    rows = np.random.default_rng(0).normal(50, 3, (400, 6))
    frames = [
        dict(zip(channels, row, strict=True), ts=START + 60 * index, labels={"bearing": row[1] > 53})
        for index, row in enumerate(rows.tolist())
    ]
    site.start().teach(frames)
    site.agent.stop()
    site.wait(MANIFEST, lambda manifest: manifest["frames"] == len(rows))
    assembler = CheckpointAssembler(Topics("pi-01"), "pump1")
    models = {assembler.add(each.topic, each.payload) for each in site.listener.heard} - {None}
    assert models
    assert [rows_found(model, rows) for model in models] == [0] * len(models)


def test_publishing_can_be_turned_off_and_on_by_a_reload(site, pump, tmp_path):
    site.start().teach(pump.lesson(5))
    site.wait(MANIFEST)
    site.agent.configure(top=OFF)
    site.agent.reload()
    wait_until(lambda: not checkpoint_topics(site))
    assert "publish_checkpoints = false" in checkpoint(site, "pull", tmp_path / "pump.ihm").stderr
    assert site.push(publish_checkpoints=True)["status"] == "refused"

    site.teach(pump.lesson(5))
    site.agent.stop()
    assert not checkpoint_topics(site)
    site.start().agent.configure()
    site.agent.reload()
    site.wait(MANIFEST, lambda manifest: manifest and manifest["frames"] == pump.sent)


def test_turning_it_off_clears_what_an_earlier_device_left_for_any_asset(site, pump):
    site.start().teach(pump.lesson(5))
    site.agent.stop()
    assert checkpoint_topics(site)
    shutil.rmtree(site.agent.state_dir)
    site.agent.configure(PUMP.replace("pump1", "pump2"), top=OFF)
    site.start()
    wait_until(lambda: not checkpoint_topics(site))


def test_a_newer_manifest_is_named_and_left_until_it_is_cleared(site, pump, tmp_path):
    site.listener.publish(site.agent.topic(MANIFEST), {"format": 2}, retain=True)
    site.start().teach(pump.lesson(5))
    site.problem("manifest has format 2")
    assert "has format 2" in checkpoint(site, "pull", tmp_path / "pump.ihm").stderr
    site.agent.stop()
    assert site.retained()[MANIFEST] == {"format": 2}
    site.start().problem("manifest has format 2")
    site.listener.publish(site.agent.topic(MANIFEST), b"", retain=True)
    site.wait(MANIFEST, lambda manifest: manifest and manifest["format"] == 1)


def test_a_device_knows_its_own_checkpoint_though_it_has_not_stored_that_it_sent_it(site, pump):
    site.start()
    epoch = site.wait("config/state")["epoch"]
    ahead = {"format": 1, "sha256": "0" * 64, "size": 1, "parts": ["0" * 64], "frames": 10**6, "ts": None}
    site.listener.publish(site.agent.topic(MANIFEST), ahead | {"epoch": epoch}, retain=True)
    site.teach(pump.lesson(5))
    site.wait(MANIFEST, lambda manifest: manifest["frames"] == pump.sent)
