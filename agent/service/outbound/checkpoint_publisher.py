"""Compact checkpoints, retained on the broker, from which a replaced device is restored."""

import asyncio
import hashlib
import time

from agent.errors import InputError, NewerFormatError
from agent.link.inbox import Inbox
from agent.link.link import Link
from agent.link.publisher import Publisher
from agent.protocol.checkpoints import MAX_PARTS, Manifest, checkpoint_messages, read_manifest
from agent.protocol.topics import Topics
from agent.service.assets.asset import Asset
from ihomer_lite.summaries import GROUP

LISTEN_FOR = 1.5  # after a connect, for the manifests that the broker holds
_MAX_MANIFESTS = 1024

_Held = Manifest | InputError  # a manifest on the broker, or why it cannot be read


class CheckpointPublisher:
    """Publishes each model that is offered, if it has learnt enough rows for none of them to show.

    A checkpoint that another state folder made stays until the new model has seen as many frames, and one of
    a newer format for good, unless an operator pushes a model. With publishing off, all are cleared.
    """

    def __init__(
        self, topics: Topics, link: Link, inbox: Inbox, publisher: Publisher, snapshot: asyncio.Lock
    ) -> None:
        self._topics, self._link, self._inbox, self._publisher = topics, link, inbox, publisher
        self._snapshot = snapshot
        self._enabled, self._epoch = True, ""
        self._due: dict[str, Asset] = {}
        self._withheld: dict[str, Asset] = {}
        self._pushed: set[str] = set()
        self._on_broker: dict[str, _Held] = {}
        self._listened = False
        self._sending: str | None = None
        self._one_at_a_time = asyncio.Lock()

    def configure(self, enabled: bool, assets: list[Asset], epoch: str = "") -> None:
        """`epoch` is the state folder's."""
        switched, self._enabled, self._epoch = enabled != self._enabled, enabled, epoch
        for asset in assets if switched else ():
            self.forget(asset.name)
            self.offer(asset)
            asset.diagnostics.resolve("checkpoints_withheld")
            asset.diagnostics.resolve("checkpoints_unsent")

    def offer(self, asset: Asset, *, pushed: bool = False) -> None:
        self._due[asset.name] = asset
        if pushed:
            self._pushed.add(asset.name)

    def forget(self, name: str) -> None:
        self._due.pop(name, None)
        self._withheld.pop(name, None)
        if self._sending == name:
            self._sending = None

    def heard(self, name: str, payload: bytes) -> None:
        """Note a manifest that is on the broker."""
        self._on_broker.pop(name, None)
        if payload and len(self._on_broker) < _MAX_MANIFESTS:
            try:
                self._on_broker[name] = read_manifest(payload)
            except InputError as error:
                self._on_broker[name] = type(error)(str(error))  # without the frames that hold the payload
        if asset := self._withheld.pop(name, None):
            self.offer(asset)

    def disconnected(self, assets: list[Asset]) -> None:
        """The broker may come back without what it held, parts already sent included."""
        self._on_broker, self._listened, self._sending = {}, False, None
        for asset in assets:
            self.offer(asset)

    async def listen(self, assets: list[Asset]) -> None:
        """Wait until it is known what the broker holds, if that matters to any of `assets`."""
        while self._link.online_since and any(each.rows_learnt and not self._is_own(each) for each in assets):
            if self._has_listened() or not self._enabled:
                return
            await asyncio.sleep(0.1)

    async def share_due(self, *, stopping: bool = False) -> None:
        async with self._one_at_a_time:
            if not self._enabled:
                await self._clear()
            for name in list(self._due):
                asset = self._due.get(name)
                if not asset or not self._enabled or self._link.online_since is None:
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
        if reason := self._reason_to_leave(asset, held):
            self._withheld[name] = asset
            asset.diagnostics.report("checkpoints_withheld", reason)
            return
        asset.diagnostics.resolve("checkpoints_withheld")
        if asset.rows_learnt < GROUP:
            return
        async with self._snapshot:
            if asset.is_away and self._sending == name:
                self.offer(asset)
            if asset.is_away or asset.monitor.model is None:
                return
            state = asset.monitor.state()
            model = await asyncio.to_thread(asset.monitor.model.compactor())
        if isinstance(held, Manifest) and held.sha256 == hashlib.sha256(model).hexdigest():
            return
        messages, _ = checkpoint_messages(
            self._topics,
            name,
            model,
            frames=state.frames,
            ts=state.ts,
            epoch=self._epoch,
            parts_before=self._parts(name),
        )
        for topic, payload in messages:
            if self._sending != name or not await self._publisher.deliver(topic, payload):
                return
        asset.diagnostics.resolve("checkpoints_unsent")

    async def _clear(self) -> None:
        """Remove every checkpoint of this device's name. The manifest goes last, as it tells of the parts."""
        sent = {self._topics.asset_of(topic) for topic in self._publisher.topics if "/checkpoint" in topic}
        for name in sorted({*self._on_broker, *filter(None, sent)}):
            manifest = self._topics.checkpoint(name)
            topics = [self._topics.checkpoint_part(name, index) for index in range(self._parts(name))]
            if name in self._on_broker or manifest in self._publisher.topics:
                topics.append(manifest)
            for topic in topics:
                if self._enabled or self._link.online_since is None:
                    return
                if not await self._publisher.deliver(topic, b""):
                    break
            else:
                self._on_broker.pop(name, None)

    def _is_own(self, asset: Asset) -> bool:
        return asset.name in self._pushed or self._topics.checkpoint(asset.name) in self._publisher.topics

    def _reason_to_leave(self, asset: Asset, held: _Held | None) -> str | None:
        if isinstance(held, NewerFormatError) and asset.name not in self._pushed:
            return f"no checkpoint is published, so as to keep the one on the broker: {held}"
        if (
            not isinstance(held, Manifest)
            or self._is_own(asset)
            or (held.epoch and held.epoch == self._epoch)
        ):
            return None
        if held.frames <= asset.monitor.frames:
            return None
        return (
            f"the broker holds an earlier device's model, from {held.frames} frames, which is left in place; "
            "restore it with ihomer checkpoint pull and push"
        )

    def _parts(self, name: str) -> int:
        """How many parts the broker may hold."""
        held, prefix = self._on_broker.get(name), self._topics.checkpoint_part(name, "")
        if isinstance(held, InputError):
            return MAX_PARTS
        sent = [topic.removeprefix(prefix) for topic in self._publisher.topics if topic.startswith(prefix)]
        return max([len(held.parts) if held else 0, *(int(index) + 1 for index in sent)])
