"""An MQTT client that keeps what it hears, and publishes."""

import json
import threading
import time
import uuid
from typing import NamedTuple

from agent.config import MqttSettings
from agent.link.client import V311, address, make_client
from tests.support.waiting import PATIENCE


class Heard(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    at: float

    @property
    def value(self):
        """The payload as JSON, or as bytes if it is none."""
        try:
            return json.loads(self.payload)
        except ValueError:
            return self.payload


class Listener:
    """Subscribes to `topics`, in a session that outlives a broker's restart. `mqtt` is as in the config."""

    def __init__(self, broker, topics=("#",), **mqtt):
        self.heard = []
        self._changed = threading.Condition()
        subscribed = threading.Event()
        settings = MqttSettings(**{"host": broker.host, "port": broker.port, **mqtt})
        self.client = make_client(settings, f"test-{uuid.uuid4().hex[:12]}", V311, persistent=True)
        self.client.manual_ack_set(False)
        self.client.max_inflight_messages = 500
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.on_connect = lambda client, *_: client.subscribe([(topic, 1) for topic in topics])
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = self._keep
        self.client.connect(*address(settings))
        self.client.loop_start()
        assert subscribed.wait(PATIENCE), "the broker did not confirm the subscription"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def publish(self, topic, payload, *, qos=1, retain=False, wait=True):
        """Send bytes or text as they are and anything else as JSON; `wait` for the broker to take it."""
        if not isinstance(payload, bytes | str):
            payload = json.dumps(payload)
        sent = self.client.publish(topic, payload, qos, retain)
        if wait:
            sent.wait_for_publish(PATIENCE)

    def values(self, topic):
        """Every payload heard on `topic` so far."""
        return [message.value for message in list(self.heard) if message.topic == topic]

    def wait(self, topic, test=lambda value: True, *, after=0, timeout=PATIENCE):
        """The first payload on `topic` that passes `test`, among the messages from `self.heard[after]` on."""
        deadline = time.monotonic() + timeout
        while True:
            with self._changed:
                self._changed.wait_for(lambda seen=after: len(self.heard) > seen, deadline - time.monotonic())
                fresh = self.heard[after:]
            after += len(fresh)
            for message in fresh:
                if message.topic == topic and test(message.value):
                    return message.value
            assert time.monotonic() < deadline, (
                f"no match on {topic}; last: {self.values(topic)[-3:]!r:.2000}"
            )

    def _keep(self, _client, _userdata, message):
        with self._changed:
            self.heard.append(Heard(message.topic, message.payload, message.retain, time.monotonic()))
            self._changed.notify_all()
