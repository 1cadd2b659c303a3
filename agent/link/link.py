"""The service's link to the broker: connects for ever, and keeps the subscriptions in place."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from paho.mqtt.client import topic_matches_sub
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from agent.config import MqttSettings
from agent.diagnostics import Diagnostics, log
from agent.errors import InputError
from agent.link.client import V5, address, protocols
from agent.link.connection import Connection, Will, dial
from agent.link.inbox import Inbox
from agent.link.login import log_in, until_any
from agent.link.publisher import Publisher
from agent.protocol.reports import OFFLINE, ONLINE
from agent.protocol.topics import Topics

RETRY_AFTER = (0.1, 30.0)  # a quarter of the outage so far, within these bounds
_STEADY_AFTER = 10.0
_FILTERS_PER_PACKET = 8  # the limit at AWS IoT


class Link:
    """`filters` are all that the broker's session may hold, so that those no longer wanted can be removed."""

    def __init__(
        self,
        settings: MqttSettings,
        topics: Topics,
        diagnostics: Diagnostics,
        publisher: Publisher,
        inbox: Inbox,
        filters: Iterable[str],
    ) -> None:
        self.settings = settings
        self.filters = set(filters)
        self.on_inbound: Callable[[], None] = lambda: None
        self.on_online: Callable[[], None] = lambda: None
        self.on_offline: Callable[[], None] = lambda: None
        self.connects = 0
        self.online_since: float | None = None
        self._topics, self._diagnostics, self._publisher, self._inbox = topics, diagnostics, publisher, inbox
        self._connection: Connection | None = None
        self._wanted: set[str] = set()
        self._asked: dict[int, list[str]] = {}
        self._subscribed = asyncio.Event()
        self.accepting = True
        self._brief_connections = 0  # in a row; two clients with one id keep evicting each other
        publisher.retain(topics.status, ONLINE)

    @property
    def in_flight_limited(self) -> bool:
        """Whether the broker may send nothing more once about 20 messages are unacknowledged."""
        return not self._connection or self._connection.client.protocol != V5

    async def run(self) -> None:
        down_since = time.monotonic()
        while True:
            try:
                connection = await log_in(self._dial, *protocols(self.settings))
            except (OSError, InputError, UnicodeError) as error:
                host, port = address(self.settings)
                self._diagnostics.count("connects_failed", f"cannot connect to {host}:{port}: {error}")
            else:
                started = time.monotonic()
                over_a_message = await self._serve(connection)
                self._brief_connections += 1
                if over_a_message or time.monotonic() - started > _STEADY_AFTER:
                    down_since, self._brief_connections = time.monotonic(), 0
            delay = min(max(RETRY_AFTER[0], (time.monotonic() - down_since) / 4), RETRY_AFTER[1])
            await asyncio.sleep(delay * random.uniform(0.5, 1))  # a fleet must not return all at once

    def subscribe(self, filters: Iterable[str]) -> None:
        """Make these the subscriptions. Those that stay are left alone, and replay no retained message."""
        before, self._wanted = self._wanted, _without_overlap(set(filters))
        if self._connection and not self._connection.ended.done():  # or else it is left to the next
            self._change_subscriptions(self._connection, self._wanted - before)

    def exchange(self) -> None:
        """Send acknowledgements, and read on if the inbox has room again."""
        if self._connection:
            self._connection.exchange()

    def keep_alive(self) -> None:
        if self._connection:
            self._connection.keep_alive()
            self._publisher.tick()

    def reconnect(self, settings: MqttSettings) -> None:
        self.settings = settings
        if self._connection:
            self._connection.end("the broker settings changed")

    def stop_accepting(self) -> None:
        self.accepting = False
        if self._connection:
            self._connection.wire.accepting = False

    async def sign_off(self) -> None:
        """Publish `offline`, which a clean disconnect leaves to the client."""
        if self.online_since is not None and await self._publisher.deliver(self._topics.status, OFFLINE):
            assert self._connection
            self._connection.disconnect()

    async def _dial(
        self, protocol: MQTTProtocolVersion, will: Will | None, *, trial: bool = False
    ) -> Connection:
        settings = self.settings
        client_id = settings.client_id or f"ihomer-{self._topics.device}"
        client = await asyncio.to_thread(dial, settings, client_id, protocol, self._topics.status, will)
        connection = Connection(client, will, self._inbox, self.on_inbound)
        connection.wire.accepting = self.accepting and not trial
        if settings is not self.settings:
            connection.end("the broker settings changed")
        return connection

    async def _serve(self, connection: Connection) -> bool:
        """Returns when the connection has ended: True if the broker ended it over a message."""
        self._connection, self._asked = connection, {}
        connection.client.on_subscribe = self._granted
        try:
            self._change_subscriptions(connection, self._wanted)
            subscribed = asyncio.ensure_future(self._subscribed.wait())
            await until_any(subscribed, connection.ended)
            subscribed.cancel()
            if not connection.ended.done():  # `online` promises that what is sent from now on is heard
                self._go_online(connection)
            cause = await asyncio.shield(connection.ended)
            if self.accepting:
                twin = "; is another device using this name?" if self._brief_connections >= 3 else ""
                self._diagnostics.count("connections_lost", f"lost the broker: {cause}{twin}")
        finally:
            connection.end("the agent is stopping")
            self._connection = self.online_since = None
            over_a_message = self._publisher.detach()
            self.on_offline()
        return over_a_message

    def _go_online(self, connection: Connection) -> None:
        self.connects += 1
        self.online_since = time.monotonic()
        version = "5" if connection.client.protocol == V5 else "3.1.1"
        log.info("connected to %s:%d with MQTT %s", *address(self.settings), version)
        self._diagnostics.resolve("broker_unsuitable")
        if shortcomings := connection.features.shortcomings:
            self._diagnostics.report("broker_unsuitable", "; also, ".join(shortcomings))
        self._publisher.features = connection.features
        self.on_online()
        self._publisher.attach(connection)

    def _change_subscriptions(self, connection: Connection, new: set[str]) -> None:
        ordered = sorted(new)
        for start in range(0, len(ordered), _FILTERS_PER_PACKET):
            some = ordered[start : start + _FILTERS_PER_PACKET]
            _, mid = connection.client.subscribe([(each, 1) for each in some])
            self._asked[mid or 0] = some
            self._subscribed.clear()
        for stale in self.filters - self._wanted:
            connection.client.unsubscribe(stale)
            self._diagnostics.resolve("subscriptions_refused", about=stale)
        self.filters = self._wanted
        connection.exchange()

    def _granted(self, _client: Any, _data: None, mid: int, codes: list[ReasonCode], _more: Any) -> None:
        for wanted, code in zip(self._asked.pop(mid, []), codes, strict=False):
            self._diagnostics.resolve("subscriptions_refused", about=wanted)
            if code.is_failure:
                refusal = f"the broker refused the subscription to {wanted}: {code}"
                self._diagnostics.report("subscriptions_refused", refusal, about=wanted)
            elif code.value == 0 and self._connection and self._connection.client.protocol != V5:
                self._connection.features = replace(self._connection.features, qos=0)
        if not self._asked:
            self._subscribed.set()


def _without_overlap(filters: set[str]) -> set[str]:
    """Drop filters that another covers, since a broker may deliver a message once for each match."""

    def covers(wide: str, narrow: str) -> bool:
        return wide != narrow and topic_matches_sub(wide, narrow) and ("#" in wide or "#" not in narrow)

    wild = [each for each in filters if "+" in each or "#" in each]
    return {each for each in filters if not any(covers(wide, each) for wide in wild)}
