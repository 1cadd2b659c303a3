"""One connection to the broker, from dialling to its end, driven by the event loop."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any, cast

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from agent.config import MqttSettings
from agent.link.client import V5, address, make_client
from agent.link.inbox import Inbox
from agent.link.wire import Wire
from agent.protocol.reports import OFFLINE

SESSION_EXPIRY = 90 * 86400
_CHUNKS_PER_TURN = 4
_PING_ANSWER = b"\xd0\x00"


def dial(settings: MqttSettings, client_id: str, protocol: MQTTProtocolVersion, will_topic: str) -> Client:
    """A new client that has sent CONNECT. This blocks, on name lookup, TCP and TLS."""
    client = make_client(settings, client_id, protocol, persistent=True)
    client.will_set(will_topic, OFFLINE, qos=1, retain=True)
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

    def __init__(self, client: Client, inbox: Inbox, on_inbound: Callable[[], None]) -> None:
        self.client = client
        self._loop = asyncio.get_running_loop()
        self.answer: asyncio.Future[ReasonCode] = self._loop.create_future()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self.broken_by_broker = False
        self.receive_maximum, self.max_packet_bytes = 65535, 2**28
        self._inbox, self._on_inbound = inbox, on_inbound
        self._socket = cast(socket.socket, client.socket())
        self.wire = Wire(self._socket, inbox, mqtt5=client.protocol == V5)
        client._sock = cast(socket.socket, self.wire)  # paho has no public way to wrap its socket
        client.on_connect, client.on_disconnect = self._answered, self._disconnected
        self._reading = self._writing = self._heard = False
        self.exchange()

    @property
    def refusal(self) -> str | None:
        """Why the login has not been accepted."""
        if self.answer.done():
            return str(self.answer.result()) if self.answer.result().is_failure else None
        return self.ended.result() if self.ended.done() else "the broker does not answer"

    def exchange(self) -> None:
        """Send what is waiting, and read on if the inbox has room. Call it after using either."""
        if self.ended.done():
            return
        try:
            if self.client.want_write():  # what was published from inside one of paho's callbacks
                self.client.loop_write()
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
        """Call every second. The answer to a ping may be far down a backlog, so any bytes count as one."""
        if self._heard and not self.ended.done():
            self._heard = False
            self.wire.for_paho += _PING_ANSWER
            self.client.loop_read()
        self.client.loop_misc()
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
                self._heard = True
                while self.wire.for_paho and not self.ended.done():
                    self.client.loop_read()
                if self.ended.done() or not self._inbox.has_room():
                    break
        except Exception as error:  # paho too raises on some packets; a new connection is the cure
            self.broken_by_broker = True
            self.end(str(error) or repr(error))
        if self._inbox:
            self._on_inbound()
        self.exchange()

    def _answered(self, _client: Client, _data: None, _flags: Any, code: ReasonCode, properties: Any) -> None:
        self.receive_maximum = getattr(properties, "ReceiveMaximum", self.receive_maximum)
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", self.max_packet_bytes)
        self.answer.set_result(code)

    def _disconnected(self, _client: Client, _data: None, _flags: Any, code: ReasonCode, _more: Any) -> None:
        self.broken_by_broker = str(code) not in ("Keep alive timeout", "Session taken over")
        self.end(str(code))
