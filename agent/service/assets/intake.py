"""The work loop: takes what the feeds and the broker have brought, in order, and gives it to the monitors."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from paho.mqtt.client import topic_matches_sub

from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.link.inbox import Inbound, Inbox
from agent.link.link import Link
from agent.service.assets.acknowledger import Acknowledger
from agent.service.assets.asset import Asset
from agent.service.assets.registry import AssetRegistry
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.reporter import Reporter
from firmware_bridge.decoder import Frame

BATCH = 256  # frames, after which the loop sees to its other work
MAX_DECODED = 2**20  # bytes of one message, counted again for each asset that has a copy of its frames
MAX_QUEUED = 2**21  # bytes of frames that all assets together have yet to work off
_MAX_ROUTES = 4096
_POLL = 0.005


class Intake:
    """`on_request` is awaited once every frame that came before the request is with its asset."""

    def __init__(
        self,
        registry: AssetRegistry,
        inbox: Inbox,
        link: Link,
        sender: OutboxSender,
        reporter: Reporter,
        diagnostics: Diagnostics,
        on_request: Callable[[Inbound], Awaitable[None]],
    ) -> None:
        self._stepping = asyncio.Lock()  # A stop takes steps too, and requests must keep their order.
        self._registry, self._inbox, self._link, self._sender = registry, inbox, link, sender
        self._reporter, self._diagnostics, self._on_request = reporter, diagnostics, on_request
        self._routes: dict[str, list[Asset]] = {}
        self._acknowledger = Acknowledger(registry.assets, link, sender, diagnostics)

    async def run(self) -> None:
        waiting = self._registry.frames_waiting
        while True:
            await waiting.wait()
            waiting.clear()
            await self.step()
            if self._inbox:
                waiting.set()
                await asyncio.sleep(0)

    async def step(self) -> None:
        async with self._stepping:
            for asset in self._registry.assets.values():
                if asset.feed.reader:
                    for frames, arrival in asset.feed.take():
                        asset.add(frames, arrival)
            request = await self._decode_until_request()
            self._process(assets := list(self._registry.assets.values()))
            self._acknowledger.settle(backlog=bool(self._inbox) and not request)
            self._link.exchange()
            if request:
                await self._on_request(request)
                self._link.exchange()
        for asset in (behind := [asset for asset in assets if asset.is_behind]):
            await asset.room()
        while sum(asset.queued_bytes for asset in behind if not asset.is_stalled) > MAX_QUEUED:
            await asyncio.sleep(_POLL)
        if self._sender.is_behind:
            await self._sender.written()

    def forget_routes(self) -> None:
        self._routes.clear()

    def _process(self, assets: list[Asset]) -> None:
        for asset in assets:
            if events := asset.process():
                self._reporter.events(asset, events)

    async def _work_off(self, assets: list[Asset]) -> None:
        self._process(assets)
        for asset in assets:
            await asset.caught_up()

    async def _decode_until_request(self) -> Inbound | None:
        arrival, now, count = time.time(), time.monotonic(), 0
        while count < BATCH and (message := self._inbox.take()):
            if message.is_request:
                return message
            topic, payload, is_repeat = message.topic, message.payload, self._acknowledger.is_repeat(message)
            count += 1 + len(payload) // 1024  # a list of frames, or a waveform
            shares: list[tuple[Asset, list[Frame]]] = []
            for asset in self._routes.get(topic) or self._route(topic):
                if shares and len(shares) * len(payload) > MAX_DECODED:
                    self._acknowledger.add(message, shares, arrival, is_last=False)
                    await self._work_off([each for each, _ in shares])
                    shares, count = [], BATCH
                if self._registry.assets.get(asset.name) is not asset:  # removed meanwhile
                    continue
                decoder = asset.feed.decoder
                if is_repeat:
                    decoder.counters["repeated"] += 1
                    continue
                try:
                    shares.append((asset, decoder.decode(topic, payload, retained=message.retained, now=now)))
                except InputError as error:
                    asset.diagnostics.count("frames_refused", str(error))
            self._acknowledger.add(message, shares, arrival)
        return None

    def _route(self, topic: str) -> list[Asset]:
        assets = [
            asset
            for asset in self._registry.assets.values()
            if any(topic_matches_sub(each, topic) for each in asset.feed.decoder.filters)
        ]
        if not assets:
            self._diagnostics.count("messages_unrouted", f"no asset takes its frames from {topic}")
        elif len(self._routes) < _MAX_ROUTES:
            self._routes[topic] = assets
        return assets
