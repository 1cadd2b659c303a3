"""The device's assets, and changing the set of them all at once or not at all."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from agent.config import AssetConfig, Config
from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.monitor import Monitor
from agent.protocol.topics import Topics
from agent.service.assets.asset import Asset
from agent.service.assets.feed import Feed
from agent.service.storage.restore import adopt_initial_model, open_history, restore_monitor, stored_name
from agent.sources.recording import Recorder
from agent.store.folder import StateFolder


@dataclass
class Change:
    """What a new config needs, built beside what is running."""

    added: list[Asset] = field(default_factory=list)
    altered: list[tuple[Asset, AssetConfig, Monitor, Feed]] = field(default_factory=list)
    removed: list[Asset] = field(default_factory=list)

    def verify(self) -> None:
        """Raise unless each new monitor can be saved, loaded as at the next start, and take a frame."""
        monitors = [asset.monitor for asset in self.added] + [monitor for _, _, monitor, _ in self.altered]
        for monitor in monitors:
            trial = Monitor(monitor.settings, saved={part: monitor.save(part) for part in Monitor.PARTS})
            builder = FrameBuilder(monitor.settings)
            builder.add(dict.fromkeys([*monitor.settings.channels, *monitor.settings.waveforms]))
            trial.process(builder.take())

    def discard(self) -> None:
        for asset in self.added:
            asset.close_recording()
            if asset.history:
                asset.history.close()


class AssetRegistry:
    """`values` are those stored with the outbox, among them each asset's alarm states."""

    def __init__(
        self, folder: StateFolder, topics: Topics, values: Mapping[str, bytes], recordings: Path | None
    ) -> None:
        self.assets: dict[str, Asset] = {}
        self.frames_waiting = asyncio.Event()
        self._folder, self._topics, self._values, self._recordings = folder, topics, values, recordings
        self._wake: Callable[[], object] = partial(
            asyncio.get_running_loop().call_soon_threadsafe, self.frames_waiting.set
        )

    @property
    def filters(self) -> list[str]:
        """Frames for an asset that does not exist are heard too, so that a misspelt name shows in the log."""
        chosen = [each for asset in self.assets.values() for each in asset.feed.decoder.filters]
        return [self._topics.frames("+"), *chosen]

    def prepare(self, config: Config) -> Change:
        change = Change(removed=[asset for name, asset in self.assets.items() if name not in config.assets])
        try:
            for name, settings in config.assets.items():
                self._prepare_asset(change, name, settings)
        except BaseException:
            change.discard()
            raise
        return change

    async def commit(self, change: Change) -> None:
        """Switch over. The caller saves and closes the removed assets."""
        new_feeds = [(asset.feed, feed) for asset, _, _, feed in change.altered if feed is not asset.feed]
        await stop_feeds([old for old, _ in new_feeds] + [asset.feed for asset in change.removed])
        for asset in change.removed:
            del self.assets[asset.name]
        for asset, settings, monitor, feed in change.altered:
            unread = list(asset.feed.take()) if feed is not asset.feed else []
            asset.switch(settings, monitor, feed)
            asset.schedule.invalidate()
            if asset.history:
                asset.history.max_bytes = settings.history_bytes
            for frames, arrival in unread:
                asset.add(frames, arrival)
        self.assets |= {asset.name: asset for asset in change.added}
        for feed in [new for _, new in new_feeds] + [asset.feed for asset in change.added]:
            feed.start()
        self.frames_waiting.set()

    def reopen_history(self, asset: Asset) -> None:
        """Give an asset the history that the disk had no room for when it started."""
        if history := open_history(self._folder, asset.name, asset.settings.history_bytes, asset.diagnostics):
            saved = {part: asset.monitor.save(part) for part in Monitor.PARTS}
            asset.history, asset.monitor = history, Monitor(asset.settings, history, saved=saved)
            asset.schedule.invalidate()

    def _prepare_asset(self, change: Change, name: str, settings: AssetConfig) -> None:
        try:
            asset = self.assets.get(name)
            if asset is None:
                asset = self._restored(name, settings)
                change.added.append(asset)
                monitor = asset.monitor
            elif settings != asset.settings:
                monitor = asset.monitor.reconfigured(settings)
                feed = (
                    asset.feed
                    if asset.feed.suits(settings)
                    else self._feed(name, settings, asset.diagnostics)
                )
                change.altered.append((asset, settings, monitor, feed))
            else:
                return
            if settings.initial_model and not (monitor.model and monitor.model.rows_learnt):
                adopt_initial_model(monitor, settings.initial_model)
        except ValueError as error:
            raise InputError(f"asset {name}: {error}") from error

    def _restored(self, name: str, settings: AssetConfig) -> Asset:
        diagnostics = Diagnostics(f"{name}: ")
        feed = self._feed(name, settings, diagnostics)
        history = open_history(self._folder, name, settings.history_bytes, diagnostics)
        try:
            alarms = self._values.get(stored_name(name, "alarms"))
            monitor = restore_monitor(self._folder, name, settings, history, alarms, diagnostics)
            recorder = Recorder(self._recordings / f"{name}.jsonl") if self._recordings else None
        except BaseException:
            if history:
                history.close()
            raise
        return Asset(name, settings, monitor, history, feed, recorder, diagnostics)

    def _feed(self, name: str, settings: AssetConfig, diagnostics: Diagnostics) -> Feed:
        return Feed(settings, self._topics.frames(name), diagnostics, self._wake)


async def stop_feeds(feeds: list[Feed]) -> None:
    await asyncio.gather(*(asyncio.to_thread(feed.stop) for feed in feeds if feed.reader))
