"""What each label and command does to an asset, and what then has to be stored."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from agent.errors import InputError
from agent.monitor.events import BASELINE_ALARMS, Event
from agent.protocol.checkpoints import PushAssembler
from agent.protocol.requests import (
    Acknowledge,
    Amend,
    ConfigPush,
    Dismiss,
    ModelPart,
    NewLabel,
    Rebaseline,
    Request,
    Retract,
    Shelve,
    Undo,
)
from agent.service.assets.asset import Asset
from agent.service.assets.registry import AssetRegistry
from agent.service.control.reconfigurer import Reconfigurer
from agent.service.outbound.checkpoint_publisher import CheckpointPublisher
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.reporter import Reporter
from agent.service.storage.saver import Saver
from ihomer_lite import from_bytes


class Effect(NamedTuple):
    changed: bool
    message: str
    store: Callable[[], Awaitable[None]]  # raises OSError, and may be called again


class Actions:
    def __init__(
        self,
        registry: AssetRegistry,
        reconfigurer: Reconfigurer,
        saver: Saver,
        checkpoints: CheckpointPublisher,
        sender: OutboxSender,
        reporter: Reporter,
    ) -> None:
        self._registry, self._reconfigurer = registry, reconfigurer
        self._saver, self._checkpoints = saver, checkpoints
        self._sender, self._reporter = sender, reporter
        self._pushes = PushAssembler()

    async def apply(self, request: Request) -> Effect:
        """Raises `InputError` to refuse, and `OSError` if it may succeed later. It never waits."""
        assert not isinstance(request, ConfigPush)
        asset = self._registry.assets.get(request.asset)
        if asset is None:
            known = ", ".join(self._registry.assets) or "none"
            raise InputError(f"there is no asset {request.asset!r:.80}; the device has {known}")
        match request:
            case NewLabel() | Amend() | Retract():
                return self._label(asset, request)
            case Acknowledge():
                events = asset.monitor.acknowledge(request.alarm)
                names = ", ".join(getattr(event, "alarm", "") for event in events)
                return self._alarms(asset, events, f"acknowledged {names}", "nothing awaited acknowledgement")
            case Shelve():
                events = asset.monitor.shelve(request.alarm, request.seconds)
                done = f"{'shelved' if request.seconds else 'unshelved'} {request.alarm}"
                return self._alarms(asset, events, done, f"{request.alarm} was not shelved")
            case Rebaseline():
                return self._relearnt(asset, asset.monitor.rebaseline(), "learning a new baseline")
            case Dismiss():
                return self._dismiss(asset, request.alarm)
            case Undo():
                action, events = asset.monitor.undo(request.action)
                return self._relearnt(
                    asset, events, f"took back the last {action}; it applies from the next frame"
                )
            case ModelPart():
                return self._model_part(asset, request)

    def _label(self, asset: Asset, request: NewLabel | Amend | Retract) -> Effect:
        if asset.history is None:
            raise OSError("the history cannot be opened")
        if isinstance(request, Retract):
            changed, name, done = asset.monitor.retract(request.label_id), request.label_id, "retracted"
        elif isinstance(request, Amend):
            changed, name, done = asset.monitor.amend(request.label), request.label.id, "amended"
        else:
            changed, name, done = asset.label(request.label), request.label.id, "stored"
        if changed:
            asset.schedule.taught()
        message = f"label {name} {'is' if changed else 'was already'} {done}"
        return Effect(changed, message, partial(self._saver.sync_history, asset))

    def _alarms(self, asset: Asset, events: list[Event], done: str, needless: str) -> Effect:
        self._reporter.events(asset, events)
        return Effect(bool(events), done if events else needless, partial(self._store, asset))

    def _dismiss(self, asset: Asset, alarm: str | None) -> Effect:
        monitor = asset.monitor
        before = [monitor.alarm(name) for name in ([alarm] if alarm else BASELINE_ALARMS)]
        events = monitor.dismiss(alarm)
        # A shelved alarm clears without an event, so the statuses say what was dismissed.
        cleared = [old.alarm for old in before if old.active or monitor.alarm(old.alarm).since != old.since]
        what = " and ".join(cleared) or f"the last episode of {alarm or 'abnormal'}"
        return self._relearnt(asset, events, f"dismissed {what}; `ihomer undo {asset.name}` takes that back")

    def _relearnt(self, asset: Asset, events: list[Event], message: str) -> Effect:
        """What is normal has changed, and with it perhaps the model."""
        self._reporter.events(asset, events)
        self._reporter.refresh(asset)
        model = ["learning"] if asset.schedule.has_changed("learning", asset.monitor) else []
        return Effect(True, message, partial(self._store, asset, "signals", *model))

    def _model_part(self, asset: Asset, part: ModelPart) -> Effect:
        data = self._pushes.add(part)
        if data is None:
            return Effect(
                True, f"received part {part.index + 1} of {part.parts}", partial(self._store, asset)
            )
        most = max(self._reconfigurer.active.config.remote_memory_limit, asset.settings.learner.memory_budget)
        try:
            model = from_bytes(data, max_budget=most)
        except ValueError as error:
            raise InputError(str(error)) from error
        asset.monitor.adopt(model)
        self._checkpoints.offer(asset, pushed=True)
        message = f"{asset.name} now uses the model, which has learnt {model.rows_learnt} rows"
        return Effect(True, message, partial(self._store, asset, "learning"))

    async def _store(self, asset: Asset, *parts: str) -> None:
        for part in parts:
            await self._saver.save(asset, part)
        if not await self._sender.written():
            raise OSError("the outbox cannot be written")
