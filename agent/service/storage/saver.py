"""Saving monitors to disk: the loop takes a snapshot, and the disk's thread writes it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress

from agent.service.assets.asset import Asset
from agent.service.storage.restore import FILE_PARTS, HISTORY, stored_name
from agent.service.storage.worker import Worker
from agent.service.tuning import release_free_memory
from agent.store.folder import StateFolder

LONG_LOG_BYTES = 2**22


class Saver:
    """`on_model` is told of each new version of a model, whether or not the disk takes it.

    `snapshot` is held while a copy of a model exists, which bounds the memory.
    """

    def __init__(
        self, folder: StateFolder, on_model: Callable[[Asset], None], snapshot: asyncio.Lock
    ) -> None:
        self.worker = Worker("disk")
        self._folder, self._on_model, self._snapshot = folder, on_model, snapshot

    async def save_due(self, asset: Asset, period: float) -> None:
        schedule, now = asset.schedule, time.monotonic()
        signals, learning = (schedule.is_due(part, asset.monitor, now, period) for part in FILE_PARTS)
        with suppress(OSError):  # reported, and tried again
            if learning:
                await self.save_changed(asset)  # A model is read against its baseline.
            elif signals:
                await self.save(asset, "signals")
            elif schedule.history_is_due(asset.monitor, now):
                await self.sync_history(asset)

    def needs_pause(self, asset: Asset) -> bool:
        """Whether a backlog has made the history's log long; only a sync without frames empties it."""
        with suppress(OSError):
            if asset.schedule.history_is_due(asset.monitor, time.monotonic()):
                log = self._folder.path / stored_name(asset.name, f"{HISTORY}-wal")
                return log.stat().st_size > LONG_LOG_BYTES
        return False

    async def save_changed(self, asset: Asset) -> None:
        for part in FILE_PARTS:
            if asset.schedule.has_changed(part, asset.monitor):
                with suppress(OSError):
                    await self.save(asset, part)

    async def save(self, asset: Asset, part: str) -> None:
        """Raises `OSError` if the disk does not take it."""
        async with self._snapshot:
            release_free_memory()
            monitor = asset.monitor
            revision, data = monitor.revision(part), monitor.save(part)
            if part == "learning":
                self._on_model(asset)
            try:
                await self.sync_history(asset)  # A model must not be ahead of its label journal.
                written = await self.worker.run(self._folder.save, stored_name(asset.name, part), data)
            except OSError:
                asset.schedule.failed(part, time.monotonic())
                raise
            if monitor is asset.monitor:
                asset.schedule.saved(part, revision, written, time.monotonic())

    async def sync_history(self, asset: Asset) -> None:
        if asset.history is None:
            return
        asset.schedule.history_synced(asset.monitor, time.monotonic())
        try:
            asset.history.flush()
            await self.worker.run(asset.history.sync)
        except (OSError, sqlite3.Error) as error:
            asset.diagnostics.report("history_syncs_failed", f"cannot store the history: {error}")
            raise OSError(str(error)) from error
        asset.diagnostics.resolve("history_syncs_failed")

    async def retire(self, asset: Asset) -> None:
        """Save and close an asset that takes no more frames."""
        await self.save_changed(asset)
        asset.close_recording()
        history, asset.history = asset.history, None
        if history:
            await self.worker.run(history.close)  # behind any sync that is still under way
