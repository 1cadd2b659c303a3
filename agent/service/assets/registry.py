"""The device's assets: starting each that can start, and changing them all at once or not at all."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agent.config import AssetConfig, Config
from agent.diagnostics import Diagnostics, log
from agent.errors import InputError
from agent.monitor.events import Event
from agent.monitor.monitor import Monitor
from agent.protocol.topics import Topics
from agent.service.assets.asset import STALLED_AFTER, Asset
from agent.service.assets.feed import Feed
from agent.service.assets.starting import started, try_settings
from agent.service.storage.background_recorder import BackgroundRecorder
from agent.service.storage.restore import open_history, restore_monitor, stored_name
from agent.service.storage.worker import Worker
from agent.service.tuning import release_free_memory
from agent.store.folder import StateFolder
from agent.store.history import SqliteHistory
from agent.store.unopened_history import UnopenedHistory
from agent.store.write_behind import WriteBehind

RETRY_AFTER = 2.0, 60.0  # at first, and at the most
_THREADS = 16  # so many assets can wait for the disk before another has to


class Unstarted(NamedTuple):
    settings: AssetConfig
    cause: str
    pause: float
    retry_at: float


@dataclass
class Change:
    """What a new config needs. An altered asset's monitor was tried, and is built again at the switch."""

    added: list[Asset] = field(default_factory=list)
    altered: list[tuple[Asset, AssetConfig, Feed]] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


class AssetRegistry:
    """`values` are those stored with the outbox, among them each asset's alarm states.

    Make one change at a time. Frames go on meanwhile.
    """

    def __init__(
        self,
        folder: StateFolder,
        topics: Topics,
        values: Mapping[str, bytes],
        recordings: Path | None,
        diagnostics: Diagnostics,
    ) -> None:
        self.assets: dict[str, Asset] = {}
        self.unstarted: dict[str, Unstarted] = {}
        self.frames_waiting = asyncio.Event()
        self.snapshot = asyncio.Lock()  # held while a second copy of a model exists
        self.threads = Worker("assets", _THREADS)
        self.on_events: Callable[[Asset, list[Event]], None] = lambda asset, events: None
        self.on_feeds_changed: Callable[[], None] = lambda: None
        self._folder, self._topics, self._values, self._recordings = folder, topics, values, recordings
        self._diagnostics, self._writer = diagnostics, WriteBehind()
        self._wake: Callable[[], object] = partial(
            asyncio.get_running_loop().call_soon_threadsafe, self.frames_waiting.set
        )

    @property
    def filters(self) -> list[str]:
        """Frames for an asset that does not exist are heard too, so that a misspelt name shows in the log."""
        chosen = [each for asset in self.assets.values() for each in asset.feed.decoder.filters]
        return [self._topics.frames("+"), *chosen]

    def named(self, name: str) -> Asset:
        if name in self.unstarted:
            raise InputError(f"asset {name} cannot start: {self.unstarted[name].cause}")
        if name not in self.assets:
            known = ", ".join([*self.assets, *self.unstarted]) or "none"
            raise InputError(f"there is no asset {name!r:.80}; the device has {known}")
        return self.assets[name]

    @asynccontextmanager
    async def turn_to_rebuild(self, asset: Asset, *, is_patient: bool = True) -> AsyncIterator[None]:
        """A turn in which a new model may be built: once no other copy exists, unless the disk hangs."""
        async with AsyncExitStack() as held:
            with suppress(TimeoutError):
                async with asyncio.timeout(STALLED_AFTER):
                    await held.enter_async_context(self.snapshot)
            async with asset.turn(is_patient=is_patient):
                yield

    def due_for_retry(self) -> dict[str, AssetConfig]:
        now = time.monotonic()
        return {name: each.settings for name, each in self.unstarted.items() if now >= each.retry_at}

    async def open_each(self, assets: Mapping[str, AssetConfig]) -> Change:
        """Open those that can start. The others are reported, and become `due_for_retry`."""
        change = Change()
        for name, settings in assets.items():
            try:
                change.added.append(await self.threads.run(self._open, name, settings))
            except Exception as error:
                self._note_unstarted(name, settings, error)
        return change

    async def prepare(self, config: Config) -> Change:
        """Raises unless every asset that the config adds or alters can start. No running one is changed."""
        change = Change(
            removed=[name for name in (*self.assets, *self.unstarted) if name not in config.assets]
        )
        for name in self.assets.keys() & change.removed:
            with _naming(name):
                _require_responsive(self.assets[name])
        try:
            for name, settings in config.assets.items():
                before = self.assets.get(name) or self.unstarted.get(name)
                if not before or settings != before.settings:
                    with _naming(name):
                        await self._prepare_asset(change, name, settings)
        except BaseException:
            await self.discard(change)
            raise
        return change

    async def discard(self, change: Change) -> None:
        for asset in change.added:
            if asset.recorder:
                asset.recorder.close()
            await self.threads.run(asset.history.close)

    async def commit(self, change: Change) -> list[Asset]:
        """Switch over. Returns the assets that run no longer, for the caller to save and close."""
        stopped = [self.assets[name] for name in change.removed if name in self.assets]
        await stop_feeds(stopped + [asset for asset, _, feed in change.altered if feed is not asset.feed])
        for asset, settings, feed in change.altered:
            try:
                await self._alter(asset, settings, feed)
            except Exception as error:  # since it was tried, its model has learnt or a file has gone
                self._note_unstarted(asset.name, settings, error)
                await stop_feeds([asset])
                stopped.append(asset)
        for asset in stopped:
            del self.assets[asset.name]
        for name in [*change.removed, *(asset.name for asset in change.added)]:
            self._diagnostics.resolve("starts_failed", about=name)
            if self.unstarted.pop(name, None) and name not in change.removed:
                log.info("%s has started", name)
        for asset in change.added:
            self.assets[asset.name] = asset
            asset.feed.start()
        self.on_feeds_changed()
        self.frames_waiting.set()
        return stopped

    async def reopen_history(self, asset: Asset) -> None:
        """Try again to open a history that was locked, or had no room, when its asset started."""
        history = await self.threads.run(self._history, asset.name, asset.settings, asset.diagnostics)
        if history is None:
            return
        async with asset.turn():
            monitor = await asset.off_loop(_moved, asset, history)
            history.counters["history_rows_lost"] += asset.history.counters["history_rows_lost"]
            asset.history = history
            asset.switch(asset.settings, monitor, asset.feed)
            asset.schedule.invalidate()

    async def _prepare_asset(self, change: Change, name: str, settings: AssetConfig) -> None:
        if asset := self.assets.get(name):
            _require_responsive(asset)
            async with self.turn_to_rebuild(asset, is_patient=False):
                await asset.off_loop(try_settings, settings, asset.monitor)
            feed = asset.feed
            if not feed.suits(settings):
                feed = self._feed(name, settings, asset.diagnostics)
            change.altered.append((asset, settings, feed))
        else:
            change.added.append(asset := await self.threads.run(self._open, name, settings))
            await self.threads.run(try_settings, settings, asset.monitor)
        release_free_memory()

    async def _alter(self, asset: Asset, settings: AssetConfig, feed: Feed) -> None:
        async with self.turn_to_rebuild(asset):
            monitor = await asset.off_loop(lambda: started(settings, asset.monitor.reconfigured(settings)))
            is_new = feed is not asset.feed
            asset.switch(settings, monitor, feed)
            asset.schedule.invalidate()
            asset.history.max_bytes = settings.history_bytes
            if is_new:
                feed.start()
                self.on_feeds_changed()
        release_free_memory()

    def _open(self, name: str, settings: AssetConfig) -> Asset:
        diagnostics = Diagnostics(f"{name}: ")
        feed, alarms = self._feed(name, settings, diagnostics), self._values.get(stored_name(name, "alarms"))
        opened = self._history(name, settings, diagnostics)
        history = opened or UnopenedHistory(settings.history_bytes, self._writer)
        try:
            monitor = restore_monitor(self._folder, name, settings, history, alarms, diagnostics)
            asset = Asset(name, settings, monitor, history, feed, diagnostics, self.threads, self.on_events)
            started(settings, monitor)  # only now, so that an initial model counts as yet to be saved
        except BaseException:
            history.close()
            raise
        if self._recordings:
            asset.recorder = BackgroundRecorder(self._recordings / f"{name}.jsonl", diagnostics)
        return asset

    def _history(self, name: str, settings: AssetConfig, diagnostics: Diagnostics) -> SqliteHistory | None:
        return open_history(self._folder, name, settings.history_bytes, self._writer, diagnostics)

    def _feed(self, name: str, settings: AssetConfig, diagnostics: Diagnostics) -> Feed:
        return Feed(settings, self._topics.frames(name), diagnostics, self._wake)

    def _note_unstarted(self, name: str, settings: AssetConfig, error: Exception) -> None:
        is_expected = isinstance(error, ValueError | OSError)
        cause, before = str(error) if is_expected else repr(error), self.unstarted.get(name)
        pause = min(2 * before.pause, RETRY_AFTER[1]) if before else RETRY_AFTER[0]
        self.unstarted[name] = Unstarted(settings, cause, pause, time.monotonic() + pause)
        message = f"{name}: cannot start, so it is not being watched: {cause}"
        self._diagnostics.report("starts_failed", message, about=name, trace=not is_expected)


async def stop_feeds(assets: list[Asset]) -> None:
    """Free the assets' ports, and give the assets what was read from them."""
    reading = [asset for asset in assets if asset.feed.reader]
    await asyncio.gather(*(asyncio.to_thread(asset.feed.stop) for asset in reading))
    for asset in reading:
        for frames, arrival in asset.feed.take():
            asset.add(frames, arrival)


def _require_responsive(asset: Asset) -> None:
    if asset.is_stalled:
        raise InputError("it is waiting for the disk")


def _moved(asset: Asset, history: SqliteHistory) -> Monitor:
    """The asset's monitor on its history, which is given the frames that have waited for it."""
    monitor = Monitor(asset.settings, history, **asset.monitor.handover())
    if isinstance(asset.history, UnopenedHistory):
        asset.history.move_to(history)
    return monitor


@contextmanager
def _naming(asset: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"asset {asset}: {error}") from error
