"""The service's parts put together, from the start to a clean stop."""

import asyncio
import resource
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from agent.config import load_config
from agent.config.remote import ActiveConfig, activate
from agent.diagnostics import Diagnostics, log
from agent.link.client import make_client
from agent.link.inbox import Inbound, Inbox
from agent.link.link import Link
from agent.link.publisher import Publisher
from agent.service import systemd
from agent.service.assets.asset import Asset
from agent.service.assets.intake import Intake
from agent.service.assets.registry import AssetRegistry, Change, stop_feeds
from agent.service.assets.sisters import Sisters
from agent.service.assets.stored_alarms import assets_with_alarms, cleared, unstarted_state
from agent.service.control.actions import Actions, label_result
from agent.service.control.backlog import RequestBacklog
from agent.service.control.command_auth import command_key, open_gate
from agent.service.control.reconfigurer import Reconfigurer, stored_config
from agent.service.control.requests import Requests
from agent.service.health import HealthReporter
from agent.service.outbound.checkpoint_publisher import CheckpointPublisher
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.reporter import Reporter
from agent.service.storage.formats import refuse_newer_state
from agent.service.storage.saver import Saver
from agent.store.folder import StateFolder
from agent.store.outbox import Outbox
from agent.store.unopened_history import UnopenedHistory
from agent.times import seconds

TICK = 1.0
GRACE = 5.0  # for each step of a stop that needs the broker
_OFFLINE = "No broker yet; alarms wait in the outbox"


async def serve(path: Path, recordings: Path | None = None) -> None:
    """Run until SIGTERM or SIGINT."""
    local = activate(load_config(path), path.parent)
    make_client(local.config.mqtt, "")  # so that an unreadable password or certificate is an error now
    _allow_open_files()
    refuse_newer_state(Path(local.config.state_dir))
    diagnostics = Diagnostics()
    with (
        closing(StateFolder(Path(local.config.state_dir), diagnostics)) as folder,
        closing(Outbox(folder, diagnostics)) as outbox,
    ):
        await Service(path, stored_config(folder, local), folder, outbox, diagnostics, recordings).run()


def _allow_open_files() -> None:
    """An asset's history holds up to four, and the usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class _OnBroker(msgspec.Struct):
    """What this device has left on the broker, so that a later run can clear what it no longer wants."""

    topics: list[str] = []
    filters: list[str] = []


class Service:
    def __init__(
        self,
        path: Path,
        active: ActiveConfig,
        folder: StateFolder,
        outbox: Outbox,
        diagnostics: Diagnostics,
        recordings: Path | None,
    ) -> None:
        self._folder = folder
        self._gate = gate = open_gate(folder, active.config)
        self._topics = topics = gate.topics
        left = _OnBroker()
        with suppress(KeyError, TypeError, ValueError):  # absent, or damaged
            left = msgspec.json.decode(outbox.values[topics.base], type=_OnBroker)
        self._inbox = inbox = Inbox(self._is_request)
        self._publisher = publisher = Publisher(diagnostics, left.topics)
        self._link = link = Link(active.config.mqtt, topics, diagnostics, publisher, inbox, left.filters)
        self._sender = sender = OutboxSender(outbox, link, publisher)
        self._reporter = reporter = Reporter(topics, publisher, sender, diagnostics)
        self._health = HealthReporter(topics.health, publisher, diagnostics, reporter.redact)
        self._registry = registry = AssetRegistry(folder, topics, sender.values, recordings, diagnostics)
        snapshot = registry.snapshot
        self._checkpoints = checkpoints = CheckpointPublisher(topics, link, inbox, publisher, snapshot)
        self._saver = saver = Saver(folder, checkpoints.offer, snapshot)
        self._reconfigurer = reconfigurer = Reconfigurer(
            path, active, folder, registry, saver.worker, diagnostics, self._switch
        )
        self._sisters = sisters = Sisters(registry, reconfigurer.changing)
        actions = Actions(registry, reconfigurer, saver, checkpoints, sender, reporter, sisters)
        self._requests = Requests(
            gate, actions, reconfigurer, folder, saver.worker, link, sender, reporter, diagnostics
        )
        self._backlog = RequestBacklog(
            self._handle_request, lambda: reporter.is_busy or self._requests.is_busy
        )
        self._intake = Intake(registry, inbox, link, sender, reporter, diagnostics, self._on_request)
        self._stop, self._reload = asyncio.Event(), asyncio.Event()
        registry.on_events = reporter.events
        registry.on_feeds_changed = self._intake.forget_routes
        link.on_inbound = registry.frames_waiting.set
        link.on_online = self._on_online
        link.on_offline = self._on_offline

    @property
    def _assets(self) -> list[Asset]:
        return list(self._registry.assets.values())

    @property
    def _without_history(self) -> list[Asset]:
        return [asset for asset in self._assets if isinstance(asset.history, UnopenedHistory)]

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop.set)
        loop.add_signal_handler(signal.SIGINT, self._stop.set)
        loop.add_signal_handler(signal.SIGHUP, self._reload.set)
        await self._switch(await self._registry.open_each(self._reconfigurer.active.config.assets))
        async with asyncio.TaskGroup() as group:  # If any of these fails the process ends, and is restarted.
            carriers = [self._link.run(), self._sender.run(), self._intake.run(), self._backlog.run()]
            sharing = self._checkpoints.share_due, self._sisters.share
            chores = map(_each_tick, (self._tick, self._recover, self._age, *sharing))
            watch = [systemd.feed_watchdog(self._is_working), self._reload_when_asked()]
            tasks = [group.create_task(each) for each in (*carriers, *chores, *watch)]
            log.info("%s is watching %s", self._topics.device, ", ".join(self._registry.assets) or "no asset")
            systemd.notify(f"READY=1\nSTATUS={_OFFLINE}")
            await self._answer_interrupted_push()
            await self._stop.wait()
            systemd.notify("STOPPING=1")
            await self._shut_down()
            for task in tasks:
                task.cancel()

    async def _answer_interrupted_push(self) -> None:
        async with self._reconfigurer.changing:
            if result := await self._reconfigurer.interrupted():
                self._reporter.result(result)
                await self._sender.written()
                await self._reconfigurer.answered()

    async def _switch(self, change: Change) -> None:
        """Put a prepared change into force, along with the rest of the active config."""
        active = self._reconfigurer.active
        stopped = await self._registry.commit(change)
        self._gate.trust, self._sender.outbox.max_bytes = active.config.trust, active.config.outbox_bytes
        if active.config.mqtt != self._link.settings:
            self._link.reconnect(active.config.mqtt)
        self._link.subscribe([*self._gate.filters, self._topics.checkpoint("+"), *self._registry.filters])
        await asyncio.gather(*map(self._retire, stopped))
        self._clear_removed_assets({asset.name: asset for asset in stopped})
        for asset in stopped:
            self._checkpoints.forget(asset.name)
        for asset in change.added:
            self._checkpoints.offer(asset)
        self._checkpoints.configure(active.config.publish_checkpoints, self._assets, self._gate.ledger.epoch)
        self._reporter.layout(active, self._assets)
        stored = assets_with_alarms(self._sender.values)
        for name in self._registry.unstarted:
            self._reporter.retain_state(name, unstarted_state(stored.get(name)))
        self._reporter.config(active, self._gate)
        self._remember_broker()

    async def _retire(self, asset: Asset) -> None:
        if events := asset.process():
            self._reporter.events(asset, events)
        if await asset.caught_up():
            self._reporter.events(asset, [])  # the alarms' delays, part counted
            await self._saver.retire(asset)

    def _clear_removed_assets(self, stopped: dict[str, Asset]) -> None:
        """Whoever heard an alarm rise must hear it clear, also if its asset went while the agent was down."""
        for name, stored in assets_with_alarms(self._sender.values).items():
            if name not in self._reconfigurer.active.config.assets:
                state = stopped[name].state() if name in stopped else unstarted_state(None)
                events, alarms = cleared(stored, state.ts or time.time(), state.frames)
                self._reporter.post_events(name, events, alarms)

    def _is_request(self, topic: str) -> bool:
        topics, asset = self._topics, self._topics.asset_of(topic) or ""
        return topic in (topics.commands, topics.config_set, topics.labels(asset), topics.checkpoint(asset))

    async def _on_request(self, message: Inbound) -> None:
        assert message.receipt
        asset = self._topics.asset_of(message.topic)
        if asset and message.topic == self._topics.checkpoint(asset):
            self._checkpoints.heard(asset, message.payload)
            message.receipt.acknowledge()
        else:
            await self._backlog.take(message)

    async def _handle_request(self, message: Inbound) -> None:
        assert message.receipt
        await self._requests.handle(message, message.receipt)

    def _on_online(self) -> None:
        self._report(force=True)
        self._sender.tick()
        systemd.notify("STATUS=Connected to the broker")

    def _on_offline(self) -> None:
        self._checkpoints.disconnected(self._assets)
        systemd.notify(f"STATUS={_OFFLINE}")

    async def _tick(self) -> None:
        self._link.keep_alive()
        self._sender.tick()
        period = seconds(self._reconfigurer.active.config.checkpoint_every)
        for asset in [] if self._stop.is_set() else self._assets:
            if events := asset.tick(time.monotonic()):
                self._reporter.events(asset, events)
            self._report_labels(asset)
            self._saver.save_due(asset, period)
        self._report()

    def _report_labels(self, asset: Asset) -> None:
        """Say what each work order taught, where its answer could not yet."""
        for report in [] if asset.is_away else asset.monitor.take_label_reports():
            self._reporter.result(label_result(asset.name, report))

    async def _age(self) -> None:
        if self._link.online_since is not None and self._gate.ledger.age(TICK):
            await self._requests.announce_counter()

    def _report(self, *, force: bool = False) -> None:
        for asset in self._assets:
            self._reporter.state(asset)
        self._reporter.tick()
        counters = {**self._gate.counters, "frames_dropped": self._inbox.dropped}
        self._health.tick(self._assets, counters, len(self._sender.outbox), force=force)
        self._remember_broker()

    def _remember_broker(self) -> None:
        left = _OnBroker(sorted(self._publisher.topics), sorted(self._link.filters))
        self._sender.post(values={self._topics.base: msgspec.json.encode(left)})

    async def _recover(self) -> None:
        """Try again to start the assets, open the histories and save the files that could not be."""
        registry = self._registry
        async with self._reconfigurer.changing:
            if self._stop.is_set():
                return
            if self._folder.owed:
                await self._saver.worker.run(self._folder.save_owed)
            for asset in self._without_history:
                await registry.reopen_history(asset)
            if (change := await registry.open_each(registry.due_for_retry())).added:
                await self._switch(change)

    async def _reload_when_asked(self) -> None:
        while True:
            await self._reload.wait()
            self._reload.clear()
            async with self._reconfigurer.changing:
                if not self._stop.is_set():
                    await self._reconfigurer.reload()
                    self._gate.key = await asyncio.to_thread(command_key, self._reconfigurer.active.config)

    def _is_working(self) -> bool:
        return not (self._saver.is_stuck or self._sender.worker.is_stuck or self._registry.threads.is_stuck)

    async def _shut_down(self) -> None:
        self._sisters.stop()
        await _within_grace(self._catch_up())  # Only a model that has learnt is worth listening for.
        await _within_grace(self._checkpoints.listen(self._assets))
        self._link.stop_accepting()
        while self._inbox:  # It may hold a config that starts a reader.
            await self._intake.step()
        self._backlog.abandon()
        async with self._reconfigurer.changing:  # A change that is under way is finished first.
            await stop_feeds(self._assets)
        await self._intake.step()
        await self._catch_up()
        if self._requests.under_way:
            await asyncio.wait(self._requests.under_way, timeout=GRACE)
        if not any(asset.is_away for asset in self._assets):
            for request in self._requests.under_way:  # Unacknowledged, it comes again at the next start.
                request.cancel()
        await asyncio.gather(*map(self._retire, self._assets))
        self._report(force=True)
        await self._sender.written()
        await _within_grace(self._sign_off())
        self._remember_broker()
        await self._sender.written()
        self._reporter.flush_log()
        log.info("stopped")

    async def _catch_up(self) -> None:
        await asyncio.gather(*(asset.caught_up() for asset in self._assets))

    async def _sign_off(self) -> None:
        await self._sender.drain()
        await self._checkpoints.share_due(stopping=True)
        await self._link.sign_off()


async def _each_tick(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(TICK - time.monotonic() % TICK)  # all at the same moment: one wake-up
        await chore()


async def _within_grace(step: Awaitable[None]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(step, GRACE)
