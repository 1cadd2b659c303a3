"""One connection to the broker, from dialling to its end, driven by the event loop."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from agent.config import MqttSettings
from agent.link.client import V5, address, make_client
from agent.link.features import Features
from agent.link.inbox import Inbox
from agent.link.paho_socket import put_between
from agent.link.wire import Wire
from agent.protocol.reports import OFFLINE

SESSION_EXPIRY = 90 * 86400
_CHUNKS_PER_TURN = 4
_PING = b"\xc0\x00"
_UNUSED_FILTER = "ihomer/unused"


class Will(NamedTuple):
    """How the broker is to publish `offline` when the connection breaks."""

    qos: int
    retain: bool


def dial(
    settings: MqttSettings, client_id: str, protocol: MQTTProtocolVersion, will_topic: str, will: Will | None
) -> Client:
    """A new client that has sent CONNECT. This blocks, on name lookup, TCP and TLS."""
    client = make_client(settings, client_id, protocol, persistent=True)
    if will:
        client.will_set(will_topic, OFFLINE, will.qos, will.retain)
    client.max_inflight_messages = 0  # the publisher keeps its own window
    session: dict[str, Any] = {}
    if protocol == V5:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = SESSION_EXPIRY
        properties.ReceiveMaximum = 65535  # a burst waits in flight, where the broker drops none of it
        session = {"clean_start": False, "properties": properties}
    client.connect(*address(settings), settings.keepalive, **session)
    return client


class Connection:
    """paho runs no thread here, so none can die. `ended` gives the cause of its end."""

    def __init__(
        self, client: Client, will: Will | None, inbox: Inbox, on_inbound: Callable[[], None]
    ) -> None:
        self.client, self._will = client, will
        self.on_answer: Callable[[int, str | None], None] = lambda packet_id, refusal: None
        self._loop = asyncio.get_running_loop()
        self.answer: asyncio.Future[ReasonCode] = self._loop.create_future()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self.broken_by_broker = False
        self.features = Features()
        self._inbox, self._on_inbound = inbox, on_inbound
        self._socket = cast(socket.socket, client.socket())
        self.wire = Wire(self._socket, inbox, mqtt5=client.protocol == V5)
        put_between(client, self.wire)
        client.on_connect, client.on_disconnect = self._answered, self._disconnected
        client.on_publish, client.on_unsubscribe = self._acknowledged, self._unsubscribed
        self._reading = self._writing = False
        self._answers: deque[tuple[int, str | None]] = deque()
        self._keepalive = client.keepalive
        self._since_ping = 0  # in calls of `keep_alive`, so that a stalled loop is not taken for silence
        self._unanswered_for: int | None = None
        self.exchange()

    @property
    def refusal(self) -> str | None:
        """Why the login has not been accepted."""
        if self.answer.done():
            return str(self.answer.result()) if self.answer.result().is_failure else None
        return self.ended.result() if self.ended.done() else "the broker does not answer"

    @property
    def is_unanswered(self) -> bool:
        return not (self.answer.done() or self.ended.done())

    def publish(self, topic: str, payload: bytes, retain: bool) -> int:
        """Returns the number with which `on_answer` is called once the broker has the message."""
        sent = self.client.publish(topic, payload, self.features.qos, retain and self.features.retain)
        if self.features.qos:
            return sent.mid
        # QoS 0 has no answer. That to the next packet shows that the broker has read this far.
        return self.client.unsubscribe(_UNUSED_FILTER)[1] or 0

    def exchange(self) -> None:
        """Send what is waiting, and read on if the inbox has room. Call it after using either."""
        if self.ended.done():
            return
        try:
            self.wire.flush()
        except OSError:
            self.wire.unsent.clear()  # Reading finds the end too, after what has already arrived.
        if self._writing != bool(self.wire.unsent):
            self._writing = not self._writing
            if self._writing:
                self._loop.add_writer(self._socket, self.exchange)
            else:
                self._loop.remove_writer(self._socket)
        if self._reading != self._inbox.has_room():
            self._reading = not self._reading
            if self._reading:
                self._loop.add_reader(self._socket, self._read)
            else:
                self._loop.remove_reader(self._socket)

    def keep_alive(self) -> None:
        """Call every second. paho would wait for a ping's own answer, which may be far down a backlog."""
        self._since_ping += 1
        if self._unanswered_for is not None and self._reading:
            self._unanswered_for += 1
            if self._unanswered_for >= self._keepalive:
                self.end("Keep alive timeout")
        if self._since_ping >= self._keepalive - 1:
            self._since_ping, self._unanswered_for = 0, self._unanswered_for or 0
            self.wire.unsent += _PING
        self.exchange()

    def end(self, cause: str) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()

    def disconnect(self) -> None:
        """End without the will."""
        self.client.on_disconnect = None
        self.client.disconnect()
        self.exchange()
        self.end("the agent is stopping")

    def _read(self) -> None:
        try:
            for _ in range(_CHUNKS_PER_TURN):
                if not self.wire.read():
                    break
                self._unanswered_for = None
                while self.wire.for_paho and not self.ended.done():
                    self.client.loop_read()
                    while self._answers:  # Publishing inside one of paho's callbacks can deadlock it.
                        self.on_answer(*self._answers.popleft())
                if self.ended.done() or not self._inbox.has_room():
                    break
        except Exception as error:  # paho too raises on some packets; a new connection is the cure
            self.broken_by_broker = True
            self.end(str(error) or repr(error))
        if self._inbox:
            self._on_inbound()
        self.exchange()

    def _answered(self, _client: Client, _data: None, _flags: Any, code: ReasonCode, properties: Any) -> None:
        features, will = Features.stated(properties), self._will
        if will and self.client.protocol != V5:  # which shows what it lacks only by the will that it takes
            features = replace(features, qos=will.qos, retain=will.retain)
        self.features = replace(features, will=will is not None and will.retain == features.retain)
        self._keepalive = getattr(properties, "ServerKeepAlive", 0) or self._keepalive
        self.answer.set_result(code)

    def _acknowledged(self, _client: Client, _data: None, mid: int, code: ReasonCode, _more: Any) -> None:
        self._answers.append((mid, str(code) if code.is_failure else None))

    def _unsubscribed(self, _client: Client, _data: None, mid: int, _codes: Any, _more: Any) -> None:
        self._answers.append((mid, None))

    def _disconnected(self, _client: Client, _data: None, _flags: Any, code: ReasonCode, _more: Any) -> None:
        self.broken_by_broker = str(code) not in (
            "Keep alive timeout",
            "Session taken over",
            "Server shutting down",
        )
        self.end(str(code))
