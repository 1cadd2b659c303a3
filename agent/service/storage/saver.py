"""Saving monitors to disk: the loop takes a snapshot, and a thread writes it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from agent.diagnostics import log
from agent.errors import InputError
from agent.service.assets.asset import Asset
from agent.service.storage.restore import FILE_PARTS, stored_name
from agent.service.storage.worker import Worker
from agent.service.tuning import release_free_memory
from agent.store.folder import StateFolder
from agent.store.history import SqliteHistory

LAST_TRIES, LAST_PAUSE = 10, 0.5  # for a history that is locked when its asset stops
_SYNC_THREADS = 8


class Saver:
    """`on_model` is told of each new version of a model, whether or not the disk takes it.

    `snapshot` is held while a copy of a model exists, which bounds the memory.
    """

    def __init__(
        self, folder: StateFolder, on_model: Callable[[Asset], None], snapshot: asyncio.Lock
    ) -> None:
        self.worker, self._syncs = Worker("disk"), Worker("sync", _SYNC_THREADS)
        self._folder, self._on_model, self._snapshot = folder, on_model, snapshot
        self._under_way: dict[tuple[Asset, str], asyncio.Task[None]] = {}
        self._syncing: WeakKeyDictionary[Asset, asyncio.Lock] = WeakKeyDictionary()

    @property
    def is_stuck(self) -> bool:
        return self.worker.is_stuck or self._syncs.is_stuck

    def save_due(self, asset: Asset, period: float) -> None:
        """Start what is due, and do not wait for it: one asset's history must not hold up another's."""
        schedule, now = asset.schedule, time.monotonic()
        signals, learning = (schedule.is_due(part, asset.monitor, now, period) for part in FILE_PARTS)
        if learning:  # A model is read against its baseline.
            self._start(asset, "files", self.save_changed)
        elif signals:
            self._start(asset, "files", partial(self.save, part="signals"))
        if signals or learning or asset.history.error or schedule.history_is_due(asset.monitor, now):
            self._start(asset, "history", self.sync_history)

    async def finished(self, asset: Asset) -> None:
        """Wait for what `save_due` has started."""
        if tasks := [task for (owner, _), task in self._under_way.items() if owner is asset]:
            await asyncio.wait(tasks)

    async def save_changed(self, asset: Asset) -> None:
        for part in FILE_PARTS:
            if asset.schedule.has_changed(part, asset.monitor):
                with suppress(OSError, InputError):
                    await self.save(asset, part)

    async def save(self, asset: Asset, part: str) -> None:
        """Raises `OSError` if the disk does not take it."""
        try:
            while not await self._try_to_save(asset, part):
                if asset.is_away:
                    async with asset.turn():
                        pass
                else:
                    await self.sync_labels(asset)
        except OSError:
            asset.schedule.failed(part, time.monotonic())
            raise

    async def sync_labels(self, asset: Asset) -> None:
        """Labels that wait together share one sync."""
        async with self._syncing.setdefault(asset, asyncio.Lock()):
            if asset.history.has_unsynced_labels:
                await self._sync(asset)

    async def sync_history(self, asset: Asset) -> None:
        async with self._syncing.setdefault(asset, asyncio.Lock()):
            await self._sync(asset)

    async def retire(self, asset: Asset) -> None:
        """Save and close an asset that takes no more frames."""
        await self.finished(asset)
        for _ in range(LAST_TRIES):
            with suppress(OSError):
                await self.sync_history(asset)
                break
            await asyncio.sleep(LAST_PAUSE)
        await self.save_changed(asset)
        if asset.recorder:
            await asyncio.wrap_future(asset.recorder.close())
        async with self._syncing.setdefault(asset, asyncio.Lock()):
            await self._syncs.run(asset.history.close)
        if lost := asset.history.counters["history_rows_lost"]:
            log.warning("%s: %d frames could not be written to its history", asset.name, lost)

    def _start(self, asset: Asset, kind: str, job: Callable[[Asset], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await job(asset)
            except OSError:
                pass  # reported, and tried again
            except Exception as error:
                asset.diagnostics.count("saves_failed", f"the agent failed to save: {error!r}", trace=True)
            finally:
                del self._under_way[asset, kind]

        if (asset, kind) not in self._under_way:
            self._under_way[asset, kind] = asyncio.create_task(run())

    async def _try_to_save(self, asset: Asset, part: str) -> bool:
        """False if the monitor is on another thread, or if the model would be ahead of its label journal."""
        async with self._snapshot:
            if asset.is_away or (part == "learning" and asset.history.has_unsynced_labels):
                return False
            release_free_memory()
            monitor = asset.monitor
            revision, data = monitor.revision(part), monitor.snapshot(part)
            if part == "learning":
                self._on_model(asset)
            written = await self.worker.run(self._folder.save, stored_name(asset.name, part), data)
        if monitor is asset.monitor:
            asset.schedule.saved(part, revision, written, time.monotonic())
        return True

    async def _sync(self, asset: Asset) -> None:
        history = asset.history
        asset.schedule.history_synced(asset.monitor, time.monotonic())
        if not isinstance(history, SqliteHistory):
            return
        if history.is_closed:
            raise InputError(f"asset {asset.name} was stopped before this could be stored")
        try:
            await self._syncs.run(history.sync)
        except OSError as error:
            message = f"cannot store the history, so its new frames and labels wait in memory: {error}"
            asset.diagnostics.report("history_syncs_failed", message)
            raise
        asset.diagnostics.resolve("history_syncs_failed")
