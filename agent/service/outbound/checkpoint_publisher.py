"""Compact checkpoints, retained on the broker, from which a replaced device is restored."""

import asyncio
import hashlib
import time
from contextlib import suppress

from agent.errors import InputError
from agent.link.inbox import Inbox
from agent.link.link import Link
from agent.link.publisher import Publisher
from agent.protocol.checkpoints import CheckpointAssembler, Manifest, checkpoint_messages
from agent.protocol.topics import Topics
from agent.service.assets.asset import Asset

LISTEN_FOR = 1.5  # after a connect, for the manifests that the broker holds
_MAX_MANIFESTS = 1024


class CheckpointPublisher:
    """Publishes each model that is offered, if it has learnt anything.

    A checkpoint that another state folder made stays until the new model has seen as many frames, or an
    operator has pushed one.
    """

    def __init__(
        self, topics: Topics, link: Link, inbox: Inbox, publisher: Publisher, snapshot: asyncio.Lock
    ) -> None:
        self._topics, self._link, self._inbox, self._publisher = topics, link, inbox, publisher
        self._snapshot = snapshot
        self._due: dict[str, Asset] = {}
        self._pushed: set[str] = set()
        self._on_broker: dict[str, Manifest | None] = {}
        self._listened = False
        self._sending: str | None = None
        self._one_at_a_time = asyncio.Lock()

    def offer(self, asset: Asset, *, pushed: bool = False) -> None:
        self._due[asset.name] = asset
        if pushed:
            self._pushed.add(asset.name)

    def forget(self, name: str) -> None:
        self._due.pop(name, None)
        if self._sending == name:
            self._sending = None

    def heard(self, name: str, payload: bytes) -> None:
        """Note a manifest that is on the broker."""
        assembler = CheckpointAssembler(self._topics, name)
        with suppress(InputError):
            assembler.add(self._topics.checkpoint(name), payload)
        if name in self._on_broker or len(self._on_broker) < _MAX_MANIFESTS:
            self._on_broker[name] = assembler.manifest

    def disconnected(self, assets: list[Asset]) -> None:
        """The broker may come back without what it held, parts already sent included."""
        self._on_broker, self._listened, self._sending = {}, False, None
        for asset in assets:
            self.offer(asset)

    async def listen(self, assets: list[Asset]) -> None:
        """Wait until it is known what the broker holds, if that matters to any of `assets`."""
        while self._link.online_since and any(each.rows_learnt and not self._is_own(each) for each in assets):
            if self._has_listened():
                return
            await asyncio.sleep(0.1)

    async def share_due(self, *, stopping: bool = False) -> None:
        async with self._one_at_a_time:
            for name in list(self._due):
                asset = self._due.get(name)
                if not asset or self._link.online_since is None:
                    continue
                if self._listened or (self._is_own(asset) if stopping else self._has_listened()):
                    self._sending = self._due.pop(name).name
                    try:
                        await self._share(asset)
                    except InputError as error:
                        asset.diagnostics.report("checkpoints_unsent", str(error))

    def _has_listened(self) -> bool:
        """A manifest may be anywhere in a backlog, so the inbox has to be empty."""
        since = self._link.online_since
        self._listened |= since is not None and time.monotonic() - since > LISTEN_FOR and not self._inbox
        return self._listened

    async def _share(self, asset: Asset) -> None:
        name, held = asset.name, self._on_broker.get(asset.name)
        if self._would_replace_predecessor(asset, held) or not asset.rows_learnt:
            return
        async with self._snapshot:
            if asset.monitor.model is None:
                return
            state, copy = asset.monitor.state(), asset.monitor.model.reshaped()
            model = await asyncio.to_thread(copy.to_bytes, compact=True)
            del copy
        if held and held.sha256 == hashlib.sha256(model).hexdigest():
            return
        messages, _ = checkpoint_messages(
            self._topics, name, model, frames=state.frames, ts=state.ts, parts_before=self._parts(name, held)
        )
        for topic, payload in messages:
            if self._sending != name or not await self._publisher.deliver(topic, payload):
                return

    def _is_own(self, asset: Asset) -> bool:
        return asset.name in self._pushed or self._topics.checkpoint(asset.name) in self._publisher.topics

    def _would_replace_predecessor(self, asset: Asset, held: Manifest | None) -> bool:
        if self._is_own(asset) or held is None or held.frames <= asset.monitor.frames:
            asset.diagnostics.resolve("checkpoints_withheld")
            return False
        asset.diagnostics.report(
            "checkpoints_withheld",
            f"the broker holds an earlier device's model, from {held.frames} frames, which is left in place; "
            "restore it with ihomer checkpoint pull and push",
        )
        return True

    def _parts(self, name: str, held: Manifest | None) -> int:
        """How many parts the broker may hold."""
        prefix = self._topics.checkpoint_part(name, "")
        sent = [topic.removeprefix(prefix) for topic in self._publisher.topics if topic.startswith(prefix)]
        return max([len(held.parts) if held else 0, *(int(index) + 1 for index in sent)])
