"""The service's assets in the test's own process, with no broker."""

import asyncio
import tempfile
from pathlib import Path

import tomli_w

from agent.config import load_config
from agent.diagnostics import Diagnostics
from agent.protocol.topics import Topics
from agent.service.assets.registry import AssetRegistry
from agent.service.storage.saver import Saver
from agent.store.folder import StateFolder


class Assets:
    def __init__(self):
        self._temporary, self._runner = tempfile.TemporaryDirectory(), asyncio.Runner()
        self.folder, self.run = Path(self._temporary.name), self._runner.run
        self.file = self.folder / "ihomer.toml"
        self._state = StateFolder(self.folder / "state", Diagnostics())
        self.registry = None

    def write(self, assets):
        self.file.write_text(tomli_w.dumps({"device": "pi", "state_dir": "state", "assets": assets}))

    async def start(self):
        await self.stop()
        self.diagnostics = Diagnostics()
        self.registry = AssetRegistry(self._state, Topics("pi"), {}, None, self.diagnostics)
        await self.registry.commit(await self.registry.open_each(load_config(self.file).assets))

    async def reload(self):
        await self._retire(await self.registry.commit(await self.registry.prepare(load_config(self.file))))

    async def feed(self, name, frames):
        asset = self.registry.assets[name]
        asset.add(frames, frames[0].get("ts", 1.8e9))
        asset.process()
        await asset.caught_up()

    async def stop(self):
        await self._retire(self.registry.assets.values() if self.registry else [])
        self.registry = None

    def close(self):
        self.run(self.stop())
        self._runner.close()
        self._state.close()
        self._temporary.cleanup()

    async def _retire(self, assets):
        for asset in assets:
            await Saver(self._state, lambda asset: None, asyncio.Lock()).retire(asset)
