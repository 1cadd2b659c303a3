"""An agent, its broker and an operator, in the words that the service's tests use."""

import json
import sys
import uuid

from agent.protocol.signing import sign
from tests.support.agent import PUMP
from tests.support.listener import Listener

KEY = b"0123456789abcdef0123456789abcdef"
LIMITED = PUMP + "limits.temp.high = 90\n"


def on_port(port, asset=LIMITED):
    return f'{asset}source = {{ serial = "{port.path}" }}\n'


def patched(code):
    """A `launcher` for `Agent.start` that runs `code` in the agent's process first."""
    return sys.executable, "-c", f"{code}\nfrom agent.cli import main\nmain()"


def once_each(events):
    """Delivery is at least once."""
    return list({event["id"]: event for event in events}.values())


class Site:
    def __init__(self, agent, listener):
        self.agent, self.listener, self.broker = agent, listener, agent.broker
        self.mark = 0
        (agent.folder / "command.key").write_bytes(KEY)

    def start(self, *options, **more):
        self.mark = len(self.listener.heard)
        self.agent.online(self.listener, *options, **more)
        return self

    def send(self, frames, asset="pump1", qos=1):
        """One frame a message."""
        for index, frame in enumerate(frames, 1 - len(frames)):
            self.listener.publish(self.agent.topic(f"assets/{asset}/frames"), frame, qos=qos, wait=not index)

    def teach(self, frames):
        """In one message, and wait until they have been processed."""
        self.send([frames])
        self.label({"id": "refused in its turn", "start": 1.7e9, "end": 1.7e9, "labels": {"unknown": True}})

    def wait(self, topic, test=lambda value: True, after=None):
        """A message since the last `start`."""
        return self.listener.wait(self.agent.topic(topic), test, after=self.mark if after is None else after)

    def heard(self, topic):
        return self.listener.values(self.agent.topic(topic))

    def counted(self, frames, asset="pump1"):
        state = self.wait(f"assets/{asset}/state", lambda state: state and state["frames"] >= frames)
        assert state["frames"] == frames
        return state

    def health(self, test):
        return self.wait("health", test)

    def problem(self, text):
        return self.health(lambda health: any(text in problem for problem in health["problems"]))

    def events(self, alarm, count, asset="pump1"):
        """The alarm's transitions, once there are `count`."""

        found = {}

        def is_enough(event):
            if event["alarm"] == alarm:
                found[event["id"]] = event
            return len(found) >= count

        self.wait(f"assets/{asset}/events", is_enough, after=0)
        return [each for each in once_each(self.heard(f"assets/{asset}/events")) if each["alarm"] == alarm]

    def ask(self, topic, payload, request_id=None):
        """Publish a request, and wait for its answer."""
        before = len(self.listener.heard)
        self.listener.publish(self.agent.topic(topic), payload)
        return self.wait("commands/result", lambda result: request_id in (None, result["id"]), after=before)

    def label(self, order, asset="pump1"):
        return self.ask(f"assets/{asset}/labels", order, order["id"])

    def signed(self, topic, body, key=KEY):
        self.wait("config/state")
        state = self.heard("config/state")[-1]
        return sign(
            key, self.agent.topic(topic), state["epoch"], state["counter"] + 1, json.dumps(body).encode()
        )

    def command(self, command, **fields):
        return self._request("commands", {"command": command, "asset": "pump1", **fields})

    def push(self, **document):
        return self._request("config/set", document)

    def retained(self, topics="#"):
        """What the broker holds now, by topic; a name under the device's own is shortened."""
        with Listener(self.broker, [topics, "end"]) as newcomer:
            newcomer.publish("end", b"end")
            newcomer.wait("end")
            base = self.agent.topic("")
            return {each.topic.removeprefix(base): each.value for each in newcomer.heard if each.retain}

    def _request(self, topic, body):
        body["id"] = uuid.uuid4().hex
        return self.ask(topic, self.signed(topic, body), body["id"])
