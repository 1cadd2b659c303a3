"""A running device, and an operator at the command line."""

import random
import shlex

import pytest
from click.testing import CliRunner

from agent.cli import main
from tests.support.agent import Agent

KEY = "a-command-key-for-tests-only"
PUMP = """
[assets.pump1]
channels = ["temp", "vib"]
labels = ["bearing", "leak"]
limits.temp.high = 500
baseline = { duration = 0, frames = 200 }
"""


def run_ihomer(line, **env):
    """The command, in this process: an interpreter for each call would triple these tests' time."""
    unset = {"IHOMER_CONFIG": None, "IHOMER_COMMAND_KEY_FILE": None}
    return CliRunner().invoke(main, shlex.split(line), env=unset | env, catch_exceptions=False)


class Site:
    """An agent with its key, a listener that also plays the sensor, and the operator."""

    key, pump, start_time = KEY, PUMP, 1767225600

    def __init__(self, agent, listener):
        self.agent, self.listener = agent, listener
        self.frames = 0
        self._noise = random.Random(0)
        (agent.folder / "command.key").write_text(KEY + "\n")

    def start(self):
        before = len(self.listener.heard)
        self.agent.online(self.listener)
        self.wait("config/state", after=before)
        return self

    def run(self, line, status=0):
        result = run_ihomer(line, IHOMER_CONFIG=str(self.agent.config))
        assert result.exit_code == status, result.output + self.agent.log
        return result.stdout if status == 0 else result.stderr

    def push(self, text, status=0):
        (self.agent.folder / "push.toml").write_text(text)
        return self.run(f"config push {self.agent.folder}/push.toml", status)

    def wait(self, topic, test=lambda value: True, after=0):
        return self.listener.wait(self.agent.topic(topic), test, after=after)

    def ask(self, topic, payload, test=lambda result: True):
        """Publish as any MQTT client might, and return the device's answer."""
        before = len(self.listener.heard)
        self.listener.publish(self.agent.topic(topic), payload)
        return self.wait("commands/result", test, after=before)

    def feed(self, count, temp=70.0, vib=1.0, **more):
        """Send `count` noisy frames a minute apart."""
        frames = [
            {
                "ts": self.start_time + 60 * (self.frames + row),
                "temp": self._noise.gauss(temp, 1),
                "vib": self._noise.gauss(vib, 0.1),
                **more,
            }
            for row in range(count)
        ]
        self.frames += count
        self.listener.publish(self.agent.topic("assets/pump1/frames"), frames)

    def settled(self):
        return self.wait("assets/pump1/state", lambda state: state["frames"] == self.frames)

    def teach_bearing(self):
        self.feed(300, labels={"bearing": False, "leak": False})
        for _ in range(5):
            self.feed(30, vib=3.0, labels={"bearing": True, "leak": False})
            self.feed(60, labels={"bearing": False, "leak": False})
        self.settled()

    def names_bearing(self, **readings):
        self.feed(20, **readings)
        return "bearing" in self.settled()["alarms"]


@pytest.fixture
def ihomer():
    return run_ihomer


@pytest.fixture
def make_site(tmp_path, request):
    def make(broker, listener, assets=PUMP, name="agent", **more):
        agent = Agent(tmp_path / name, broker, assets, **more)
        request.addfinalizer(agent.__exit__)
        return Site(agent, listener)

    return make


@pytest.fixture
def site(make_site, broker, listener):
    return make_site(broker, listener).start()
