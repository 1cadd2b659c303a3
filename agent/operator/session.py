"""A command's connection to the broker.

::

    with Session(target.mqtt) as session:
        session.subscribe("ihomer/+/status")
        session.publish(topic, payload)              # returns once the broker has it
        for message in session.messages(5.0): ...    # paho messages, for five seconds

Failures raise `RunError` with the cause. Once connected, a session reconnects and resubscribes by itself.
"""

import contextlib
import math
import queue
import ssl
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from agent.config import MqttSettings
from agent.errors import RunError
from agent.link.client import V5, address, make_client, protocols, uses_tls
from agent.link.features import Features, packet_bytes
from agent.protocol.topics import ROOT

BROKER_TIMEOUT = 15.0
_INBOX_MESSAGES = 10_000
_SEND_WINDOW = 100
_TRIAL_TIMEOUT = 2.0


class _WrongProtocol(RunError):
    """The broker turned the connection down in a way that another MQTT version may mend."""


class Session:
    def __init__(self, settings: MqttSettings) -> None:
        self._settings = settings
        self.broker = "{}:{}".format(*address(settings))
        self._inbox: queue.Queue[MQTTMessage] = queue.Queue(_INBOX_MESSAGES)
        self._filters: list[str] = []
        self._unconfirmed: deque[tuple[str, MQTTMessageInfo]] = deque()
        self._refused: dict[int, ReasonCode] = {}
        self._granted: dict[int | None, list[ReasonCode]] = {}
        self._greeting: ReasonCode | None = None
        self._hung_up = self._closing = False
        self._changed = threading.Condition()
        self.features = Features()

    def __enter__(self) -> Self:
        *preferred, last = protocols(self._settings)
        for protocol in preferred:
            with contextlib.suppress(_WrongProtocol):
                self._connect(protocol)
                return self
        self._connect(last)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if error is None:
                self.flush()
        finally:
            self._close()
        if isinstance(error, RunError):
            error.args = ("; also, ".join([str(error), *self._shortcomings()]),)

    @property
    def connected(self) -> bool:
        return self._client.is_connected()

    def room(self, topic: str) -> int:
        """The largest payload that the broker says it takes on `topic`."""
        return self.features.max_packet_bytes - packet_bytes(topic)

    def subscribe(self, *filters: str) -> None:
        """Returns once the broker has confirmed; retained messages follow."""
        self._filters += filters
        _, mid = self._client.subscribe([(name, 1) for name in filters])
        with self._changed:
            if not self._changed.wait_for(lambda: mid in self._granted, BROKER_TIMEOUT):
                raise RunError(f"the broker at {self.broker} did not confirm the subscription")
        for name, code in zip(filters, self._granted[mid], strict=False):
            if code.is_failure:
                raise RunError(f"the broker at {self.broker} refused the subscription to {name}: {code}")
            if code.value == 0 and self._client.protocol != V5:
                self.features = replace(self.features, qos=0)

    def publish(
        self, topic: str, payload: bytes | str, *, qos: int = 1, retain: bool = False, wait: bool = True
    ) -> None:
        """Without `wait`, several messages are under way at once; leaving the session waits for them."""
        data = payload.encode() if isinstance(payload, str) else payload
        if len(data) > self.room(topic):
            raise RunError(
                f"the broker at {self.broker} takes at most {self.features.max_packet_bytes} bytes, "
                f"and the message to {topic} has {len(data)}"
            )
        sent = self._client.publish(topic, data, min(qos, self.features.qos), retain)
        self._unconfirmed.append((topic, sent))
        self._confirm(0 if wait else min(_SEND_WINDOW, self.features.receive_maximum) - 1)

    def flush(self) -> None:
        self._confirm(0)

    def receive(self, timeout: float) -> MQTTMessage | None:
        """The next message, or None after `timeout` seconds."""
        try:
            return self._inbox.get(timeout=min(max(timeout, 0.0), threading.TIMEOUT_MAX))
        except queue.Empty:
            return None

    def messages(self, duration: float = math.inf) -> Iterator[MQTTMessage]:
        deadline = time.monotonic() + duration
        while (left := deadline - time.monotonic()) > 0 and (message := self.receive(left)):
            yield message

    def _confirm(self, leaving: int) -> None:
        while len(self._unconfirmed) > leaving:
            topic, sent = self._unconfirmed.popleft()
            if sent.rc == 0:
                sent.wait_for_publish(BROKER_TIMEOUT)
            if sent.rc != 0 or not sent.is_published():
                raise RunError(f"lost the broker at {self.broker} while sending to {topic}")
            if sent.mid in self._refused:
                raise RunError(f"the broker refused the message to {topic}: {self._refused.pop(sent.mid)}")

    def _shortcomings(self) -> list[str]:
        """A 3.1.1 broker states nothing, but one without retained messages turns down a retained will."""
        if (
            self._client.protocol != V5
            and not self._takes_will(retain=True)
            and self._takes_will(retain=False)
        ):
            self.features = replace(self.features, retain=False)
        return self.features.shortcomings

    def _takes_will(self, *, retain: bool) -> bool:
        client = self._new_client(self._client.protocol)
        client.will_set(f"{ROOT}/unused", b"", 0, retain)
        with contextlib.suppress(OSError):
            client.connect(*address(self._settings))
            client.loop(_TRIAL_TIMEOUT)
        accepted = client.is_connected()
        client.disconnect()
        return accepted

    def _new_client(self, protocol: MQTTProtocolVersion) -> Client:
        # Never the config's client id, which would throw the agent off the broker.
        return make_client(self._settings, f"ihomer-cli-{uuid.uuid4().hex[:12]}", protocol)

    def _connect(self, protocol: MQTTProtocolVersion) -> None:
        self._client = client = self._new_client(protocol)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe, client.on_publish = self._on_subscribe, self._on_publish
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 10)
        self._greeting, self._hung_up, self._closing = None, False, False
        try:
            client.connect(*address(self._settings), keepalive=min(self._settings.keepalive, 30))
        except ssl.SSLCertVerificationError as error:
            raise RunError(
                f"cannot trust the broker at {self.broker}: {error.verify_message} (see --ca-file and --host)"
            ) from None
        except OSError as error:
            how = " over TLS (--no-tls turns that off)" if uses_tls(self._settings) else ""
            raise RunError(f"cannot reach the broker at {self.broker}{how}: {error}") from None
        client.loop_start()
        with self._changed:
            self._changed.wait_for(lambda: self._greeting is not None or self._hung_up, BROKER_TIMEOUT)
        if self._greeting is None or self._greeting.is_failure:
            failure = self._why_not_connected()
            self._close()
            raise failure

    def _why_not_connected(self) -> RunError:
        if self._greeting is not None:
            kind = _WrongProtocol if self._greeting.getName() == "Unsupported protocol version" else RunError
            return kind(f"the broker at {self.broker} refused the connection: {self._greeting}")
        if not self._hung_up:
            return RunError(f"the broker at {self.broker} does not answer")
        wanted = "a client certificate (--cert-file)" if uses_tls(self._settings) else "TLS (--tls)"
        return _WrongProtocol(f"the broker at {self.broker} hung up; it may want {wanted}")

    def _close(self) -> None:
        self._closing = True
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, properties: Any) -> None:
        if client.protocol == V5:
            self.features = Features.stated(properties)
        if self._filters and not code.is_failure:
            client.subscribe([(name, 1) for name in self._filters])
        with self._changed:
            self._greeting = code
            self._changed.notify_all()

    def _on_disconnect(self, *_: Any) -> None:
        with self._changed:
            self._hung_up = True
            self._changed.notify_all()

    def _on_subscribe(
        self, _client: Client, _data: Any, mid: int, codes: list[ReasonCode], _more: Any
    ) -> None:
        with self._changed:
            self._granted[mid] = codes
            self._changed.notify_all()

    def _on_publish(self, _client: Client, _data: Any, mid: int, code: ReasonCode, _properties: Any) -> None:
        if code.is_failure:
            self._refused[mid] = code

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        while not self._closing:  # a full inbox holds the broker back, so that nothing is dropped here
            with contextlib.suppress(queue.Full):
                return self._inbox.put(message, timeout=0.2)
