"""Changing the config of a running device: validate, apply, verify, and else roll back.

New settings are tried beside the running monitors, which stay as they are until the new config is on disk. So
there is nothing to roll back, and a crash leaves one whole config or the other.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from agent.config import load_config
from agent.config.remote import ActiveConfig, activate
from agent.diagnostics import Diagnostics, log
from agent.errors import InputError
from agent.link.client import make_client
from agent.protocol.requests import ConfigPush, Result, Status, answer
from agent.service.assets.registry import AssetRegistry, Change
from agent.service.storage.worker import Worker
from agent.store.folder import StateFolder

FILE = "config"
ATTEMPT = "config-attempt"  # there from when a push is taken up until it is answered


class _Attempt(msgspec.Struct):
    id: str | None
    version: int


def stored_config(folder: StateFolder, local: ActiveConfig) -> ActiveConfig:
    """The local config with what was pushed laid over it; stored, so that later edits can be told apart."""
    found = folder.load(FILE, lambda saved: (activate(local.config, local.folder, saved), saved))
    active, saved = found or (local, None)
    if active.save() != saved:
        folder.save_or_owe(FILE, active.save())
    if active.notice:
        log.warning("%s", active.notice)
    return active


class Reconfigurer:
    """Hold `changing` around a `push` or a `reload`. `switch` makes a prepared change the running one."""

    def __init__(
        self,
        path: Path,
        active: ActiveConfig,
        folder: StateFolder,
        registry: AssetRegistry,
        disk: Worker,
        diagnostics: Diagnostics,
        switch: Callable[[Change], Awaitable[None]],
    ) -> None:
        self.active, self.changing = active, asyncio.Lock()
        self._path, self._folder, self._registry, self._disk = path, folder, registry, disk
        self._diagnostics, self._switch = diagnostics, switch

    async def interrupted(self) -> Result | None:
        """The answer to a push that the last run did not live to give."""
        attempt = await self._disk.run(self._folder.load, ATTEMPT, msgspec.json.Decoder(_Attempt).decode)
        if attempt is None:
            return None
        push, version = ConfigPush(attempt.id, {}), self.active.config.version
        if version >= attempt.version:
            return answer(push, "accepted", f"version {version} is in force")
        return answer(
            push, "rolled-back", f"the agent stopped while applying it; version {version} is in force"
        )

    async def answered(self) -> None:
        with suppress(OSError):
            await self._disk.run(self._folder.remove, ATTEMPT)

    async def push(self, push: ConfigPush, taken_up: Callable[[], Awaitable[None]]) -> tuple[Status, str]:
        """`taken_up` uses the request up, so that one which kills the agent is not delivered for ever."""
        candidate = await asyncio.to_thread(self.active.pushed, push.document)  # It looks for files.
        version, changes = candidate.config.version, candidate.changes_from(self.active)
        if not changes and version == self.active.config.version:
            return "unchanged", f"version {version} is in force already"
        try:
            await self._disk.run(self._folder.save, ATTEMPT, msgspec.json.encode(_Attempt(push.id, version)))
            await taken_up()
            await self._apply(candidate, must_store=True)
        except Exception as error:
            cause = f"{error}; version {self.active.config.version} is still in force"
            self._diagnostics.count(
                "configs_rolled_back", cause, trace=not isinstance(error, InputError | OSError)
            )
            for name in {FILE, ATTEMPT} - self._folder.owed.keys():  # What is on disk is what is in force.
                self._diagnostics.resolve("saves_failed", about=name)
            return "rolled-back", cause
        if not changes:
            return "unchanged", f"these settings were in force already, and are now version {version}"
        log.info("config version %d is in force", version)
        return "accepted", f"version {version} is in force, and changed {', '.join(changes)}"

    async def reload(self) -> None:
        """Read the local file again. If anything is wrong with it, go on as before."""
        try:
            candidate = await asyncio.to_thread(self._read_again)
            await self._apply(candidate, must_store=False)
        except Exception as error:
            self._diagnostics.report("reloads_failed", f"{self._path} was not reloaded: {error}")
        else:
            self._diagnostics.resolve("reloads_failed")
            log.info("reloaded %s%s", self._path, f"; {candidate.notice}" if candidate.notice else "")

    def _read_again(self) -> ActiveConfig:
        before = self.active.config
        candidate = activate(load_config(self._path), self._path.parent, self.active.save())
        if (candidate.config.device, candidate.config.state_dir) != (before.device, before.state_dir):
            raise InputError("a new device or state_dir needs a restart")
        make_client(candidate.config.mqtt, "")  # reads the password and the certificates
        return candidate

    async def _apply(self, candidate: ActiveConfig, *, must_store: bool) -> None:
        change = await self._registry.prepare(candidate.config)
        try:
            save = self._folder.save if must_store else self._folder.save_or_owe
            await self._disk.run(save, FILE, candidate.save())
        except BaseException:
            await self._registry.discard(change)
            raise
        self.active = candidate
        await self._switch(change)
