"""The rule: whatever fails, the device publishes only what docs/security.md lists, a signed request expires
where the device's clock allows, and every label is answered. Held by a seeded walk against the real service.
"""

import base64
import hashlib
import json
import random
import re
import socket
import time

import pytest
from paho.mqtt.client import topic_matches_sub

from agent.protocol.signing import sign
from tests.support.broker import ROOT
from tests.support.clocks import WallClock
from tests.support.pump import Pump
from tests.support.site import KEY, LIMITED, Site
from tests.support.waiting import wait_until

DAY = 86400
PASSWORD = "correct-horse-battery"
SENT_BY_THE_TEST = re.compile(r".*/(frames|labels|commands|config/set)")


def listed_topics():
    table = (
        (ROOT / "docs/security.md").read_text().partition("| topic | tells a reader |")[2].split("\n\n")[0]
    )
    names = [name for row in table.splitlines()[2:] for name in re.findall("`(.*?)`", row.split("|")[1])]
    filters = [re.sub(r"\b[A-Z]+\b", "+", name) for name in names]
    return [each if each.startswith("homeassistant") else f"ihomer/+/{each}" for each in filters]


class Walk:
    def __init__(self, site, port, modbus_port, seed):
        self.site, self.agent, self.port, self.chance = site, site.agent, port, random.Random(seed)
        self.pump, self.clock = Pump(seed), WallClock(site.agent.folder)
        self.model = self.agent.folder.parent / "private models" / "first.ihm"
        self.assets = f"""{LIMITED}
            [assets.board]
            channels = ["t"]
            source.serial = "{port.path}"
            [assets.plc]
            channels = ["t"]
            source.modbus = {{ host = "127.0.0.1", port = {modbus_port}, registers.t.address = 0 }}
        """
        (self.agent.folder / "mqtt.password").write_text(PASSWORD)
        self.private = [
            *map(re.escape, [PASSWORD, KEY.decode(), self.agent.folder.parent.name, port.path.name]),
            *(rf"([^\"]:| ){number}\b" for number in (modbus_port, site.broker.port)),
            *[
                r"127\.0\.0\.1",
                "/dev/",
                "private models",
                r"first\.ihm",
                r"ihomer\.toml",
                r"mqtt\.password\b",
            ],
        ]
        self.labels, self.requests, self.frames = [], 0, self.pump.run(60)
        self.configure()
        self.start()
        site.teach(self.frames)

    def configure(self, assets="", mqtt='password_file = "mqtt.password"'):
        self.agent.configure(
            self.assets + assets, top="home_assistant = true", mqtt=f'username = "pi-01"\n{mqtt}'
        )

    def start(self):
        self.site.start(launcher=self.clock.launcher).wait("config/state")

    def overheat(self):
        self.site.send([self.pump.overheat(self.chance.randint(1, 3)), self.chance.randbytes(20)])

    def replug(self):
        if self.port.path.exists():
            self.port.unplug()
            self.site.problem("board: ")
        else:
            self.port.plug()

    def reload_a_bad_file(self):
        missing = self.model.with_name("absent one.pem")
        extra = f'[assets.extra]\nchannels = ["t"]\nlabels = ["x"]\ninitial_model = "{self.model}"'
        mistakes = [
            {"assets": "[assets"},
            {"assets": f'password = "{PASSWORD}"'},
            {"assets": extra},
            {"mqtt": f'password_file = "{missing}"'},
            {"mqtt": f'ca_file = "{missing}"'},
            {"mqtt": f'cert_file = "{self.agent.folder}/mqtt.password"'},
        ]
        for mistake in self.chance.sample(mistakes, 3):
            before = len(self.agent.log)
            self.configure(**mistake)
            self.agent.reload()
            wait_until(lambda before=before: "reloaded" in self.agent.log[before:], "the reload")
            self.site.wait("assets/pump1/state", after=self.tick())
        self.configure()

    def crash_and_damage_a_file(self):
        self.agent.kill()
        name = self.chance.choice(["config", "assets/board/history.db", "assets/pump1/signals"])
        (self.agent.state_dir / name).write_bytes(self.chance.randbytes(5000))
        self.start()

    def block_a_save(self):
        obstacle = self.agent.state_dir / "config.partial"
        obstacle.mkdir()
        assert self.site.push(outbox_bytes=2**20 + self.chance.randrange(2**20))["status"] == "rolled-back"
        obstacle.rmdir()

    def send_labels(self):
        for _ in range(self.chance.randint(200, 700)):
            order = self.pump.work_order(f"o{len(self.labels)}", self.frames[20:30], bearing=False)
            self.labels.append(order["id"])
            mistakes = [{"start": "2020-01-01", "end": "2020-01-02"}, {"end": "soon"}, {"label": "x"}]
            order |= {} if self.chance.random() < 0.01 else self.chance.choice(mistakes)
            self.site.listener.publish(self.agent.topic("assets/pump1/labels"), order, wait=False)

    def ask_for_lessons(self):
        junk = self.chance.randbytes(200)
        part = {"sha256": hashlib.sha256(junk).hexdigest(), "index": 0, "parts": 1}
        answers = [
            self.site.command("list_lessons"),
            self.site.command("fetch_lesson", label_id="o0"),
            self.site.command("lesson", **part, data=base64.b64encode(junk).decode()),
            self.site.ask(
                "commands", {"id": "u", "command": "fetch_lesson", "asset": "pump1", "label_id": "o0"}, "u"
            ),
        ]
        assert [answer.get("cause") for answer in answers] == [None, "invalid", "invalid", "unsigned"]

    def restart_the_broker(self):
        before = len(self.site.listener.heard)
        self.site.broker.restart()
        self.site.wait("health", lambda health: health["counters"].get("connections_lost"), after=before)

    def deliver_a_request_late(self):
        for _ in range(3):
            self.clock.set(self.chance.choice([0, 0, -400 * DAY, 2 * DAY, 400 * DAY]))
            expires = int(time.time()) + self.chance.choice([-DAY, DAY, 4 * DAY])
            self.requests += 1
            body = json.dumps({"id": f"r{self.requests}", "command": "ack", "asset": "pump1"}).encode()
            state = self.site.heard("config/state")[-1]
            payload = sign(
                KEY, self.agent.topic("commands"), state["epoch"], state["counter"] + 1, body, expires
            )
            answer = self.site.ask("commands", payload, f"r{self.requests}")
            assert answer.get("cause") == ("expired" if time.time() + self.clock.ahead > expires else None)
        self.clock.set(0)

    def tick(self):
        """Where the messages begin that come after a frame sent now."""
        self.site.send(self.pump.run(1))
        return len(self.site.listener.heard)

    def unanswered(self):
        return set(self.labels) - {result["id"] for result in self.site.heard("commands/result")}

    def check(self):
        listed, private = listed_topics(), re.compile("|".join(self.private).encode())
        for topic, payload, *_ in list(self.site.listener.heard):
            if not SENT_BY_THE_TEST.fullmatch(topic):
                assert any(topic_matches_sub(each, topic) for each in listed), topic
                assert not private.search(payload), (topic, payload)


@pytest.mark.mosquitto
@pytest.mark.parametrize("seed", [1])
def test_nothing_leaks_and_every_request_gets_its_due(agent, listener, port, seed):
    with socket.socket() as closed:  # bound and not listening, so the Modbus device refuses
        closed.bind(("127.0.0.1", 0))
        walk = Walk(Site(agent, listener), port, closed.getsockname()[1], seed)
        steps = 2 * [
            walk.overheat,
            walk.replug,
            walk.reload_a_bad_file,
            walk.crash_and_damage_a_file,
            walk.block_a_save,
            walk.send_labels,
            walk.ask_for_lessons,
            walk.restart_the_broker,
            walk.deliver_a_request_late,
        ]
        walk.chance.shuffle(steps)
        for step in steps:
            step()
            walk.check()
        wait_until(lambda: not walk.unanswered(), "an answer to every label")
        agent.stop()
        walk.check()
    assert str(port.path) in agent.log
    assert str(agent.config) in agent.log
