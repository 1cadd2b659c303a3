"""What each label and command does to an asset, and what then has to be stored."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import NamedTuple

from agent.errors import InputError
from agent.monitor.events import BASELINE_ALARMS, Event
from agent.monitor.faults.labels import LabelReport
from agent.protocol.checkpoints import PushAssembler
from agent.protocol.limits import MAX_LESSON_BYTES
from agent.protocol.requests import (
    Acknowledge,
    Amend,
    Command,
    Dismiss,
    FetchLesson,
    LessonCommand,
    LessonPart,
    ListLessons,
    ModelPart,
    NewLabel,
    Rebaseline,
    Result,
    Retract,
    Shelve,
    Undo,
    WithdrawLessons,
)
from agent.service.assets.asset import Asset
from agent.service.assets.registry import AssetRegistry
from agent.service.assets.sisters import Sisters
from agent.service.control import lesson_actions
from agent.service.control.reconfigurer import Reconfigurer
from agent.service.outbound.checkpoint_publisher import CheckpointPublisher
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.reporter import Reporter
from agent.service.storage.saver import Saver
from agent.store.unopened_history import UnopenedHistory
from ihomer_lite import StoredModel

AssetRequest = NewLabel | Command
OVERTAKING = Acknowledge, Shelve, ModelPart  # These need not wait behind a label.


class Effect(NamedTuple):
    changed: bool
    message: str
    store: Callable[[], Awaitable[None]]  # raises OSError, and may be called again
    details: Mapping[str, object] = {}  # further fields of the `Result`


class Actions:
    def __init__(
        self,
        registry: AssetRegistry,
        reconfigurer: Reconfigurer,
        saver: Saver,
        checkpoints: CheckpointPublisher,
        sender: OutboxSender,
        reporter: Reporter,
        sisters: Sisters,
    ) -> None:
        self._registry, self._reconfigurer = registry, reconfigurer
        self._saver, self._checkpoints = saver, checkpoints
        self._sender, self._reporter, self._sisters = sender, reporter, sisters
        self._pushes, self._lesson_pushes = PushAssembler(), PushAssembler()

    def backlog(self, requests: Mapping[str, int]) -> int:
        """How many of `requests`, counted by asset, are for assets that are working them off."""
        assets = self._registry.assets
        return sum(
            count for name, count in requests.items() if name in assets and not assets[name].is_stalled
        )

    async def apply(self, request: AssetRequest) -> Effect:
        """Raises `InputError` to refuse, and `OSError` if it may succeed later.

        A label or command takes its place behind the asset's frames before it first waits.
        """
        asset = self._registry.named(request.asset)
        is_last_part = isinstance(request, ModelPart) and request.index + 1 == request.parts
        turn = partial(self._registry.turn_to_rebuild, asset) if is_last_part else asset.turn
        async with turn(is_patient=False):
            return await self._apply(asset, request)

    async def _apply(self, asset: Asset, request: AssetRequest) -> Effect:
        match request:
            case NewLabel() | Amend() | Retract():
                return await self._label(asset, request)
            case Acknowledge():
                events = asset.monitor.acknowledge(request.alarm)
                names = ", ".join(getattr(event, "alarm", "") for event in events)
                return self._alarms(asset, events, f"acknowledged {names}", "nothing awaited acknowledgement")
            case Shelve():
                events = asset.monitor.shelve(request.alarm, request.seconds)
                done = f"{'shelved' if request.seconds else 'unshelved'} {request.alarm}"
                return self._alarms(asset, events, done, f"{request.alarm} was not shelved")
            case Rebaseline():
                events = await asset.off_loop(asset.monitor.rebaseline)
                remarks = filter(None, ["learning a new baseline", asset.monitor.problems.get("label open")])
                return self._relearnt(asset, events, "; ".join(remarks))
            case Dismiss():
                return await self._dismiss(asset, request.alarm)
            case Undo():
                _require_history(asset)  # It may retract a label.
                action, events = await asset.off_loop(asset.monitor.undo, request.action)
                return self._relearnt(
                    asset, events, f"took back the last {action}; it applies from the next frame"
                )
            case ModelPart():
                return await self._model_part(asset, request)
            case _:
                return await self._lesson(asset, request)

    async def _label(self, asset: Asset, request: NewLabel | Amend | Retract) -> Effect:
        _require_history(asset)
        monitor = asset.monitor
        if isinstance(request, Retract):
            name, done = request.label_id, "retracted"
            changed = await asset.off_loop(monitor.retract, name)
        elif isinstance(request, Amend):
            name, done = request.label.id, "amended"
            changed = await asset.off_loop(monitor.amend, request.label)
        else:
            name, done = request.label.id, "stored"
            changed = await asset.off_loop(monitor.label, request.label)
            if changed and asset.recorder:
                asset.recorder.label(request.label)
        if changed:
            asset.schedule.taught()
        message = f"label {name} {'is' if changed else 'was already'} {done}"
        store = partial(self._saver.sync_labels, asset)
        if isinstance(request, Retract):
            return Effect(changed, message, store)
        report = monitor.label_report(name)
        remark = await self._sisters.remark(asset, request.label, is_pending=report.outcome == "pending")
        message += f": {'; '.join(filter(None, [report.message, remark]))}"
        return Effect(changed, message, store, {"outcome": report.outcome})

    async def _lesson(self, asset: Asset, request: LessonCommand) -> Effect:
        _require_history(asset)
        config, monitor = self._reconfigurer.active.config, asset.monitor
        name, store = f"{config.device}/{asset.name}", partial(self._saver.sync_labels, asset)
        match request:
            case ListLessons():
                lessons = await asset.off_loop(lesson_actions.summaries, monitor)
                return Effect(False, f"lessons: {len(lessons)}", store, {"lessons": lessons})
            case FetchLesson():
                if not config.publish_checkpoints:
                    raise InputError("the device has publish_checkpoints = false, so no lesson leaves it")
                part = await asset.off_loop(lesson_actions.fetch, monitor, request, name)
                return Effect(False, f"part {request.index + 1} of {part.parts}", store, {"part": part})
            case LessonPart():
                if (data := self._lesson_pushes.add(request, MAX_LESSON_BYTES)) is None:
                    return Effect(True, f"received part {request.index + 1} of {request.parts}", store)
                changed, message = await asset.off_loop(lesson_actions.add, monitor, data, name)
            case WithdrawLessons():
                changed, message = await asset.off_loop(lesson_actions.withdraw, monitor, request)
        if changed:
            asset.schedule.taught()
        return Effect(changed, message, store)

    def _alarms(self, asset: Asset, events: list[Event], done: str, needless: str) -> Effect:
        self._reporter.events(asset, events)
        return Effect(bool(events), done if events else needless, partial(self._store, asset))

    async def _dismiss(self, asset: Asset, alarm: str | None) -> Effect:
        monitor = asset.monitor
        if alarm in asset.settings.labels:  # That writes a label.
            _require_history(asset)
        before = [monitor.alarm(name) for name in ([alarm] if alarm else BASELINE_ALARMS)]
        events = await asset.off_loop(monitor.dismiss, alarm)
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

    async def _model_part(self, asset: Asset, part: ModelPart) -> Effect:
        most = max(self._reconfigurer.active.config.remote_memory_limit, asset.settings.learner.memory_budget)
        data = self._pushes.add(part, most)
        if data is None:
            return Effect(
                True, f"received part {part.index + 1} of {part.parts}", partial(self._store, asset)
            )
        try:
            model = await asset.off_loop(partial(StoredModel, data, max_budget=most))
            await asset.off_loop(asset.monitor.adopt, model)
        except ValueError as error:
            raise InputError(str(error)) from error
        self._checkpoints.offer(asset, pushed=True)
        message = f"{asset.name} now uses the model, which has learnt {model.rows_learnt} rows"
        return Effect(True, message, partial(self._store, asset, "learning"))

    async def _store(self, asset: Asset, *parts: str) -> None:
        if parts:
            await self._saver.sync_labels(asset)
        for part in parts:
            await self._saver.save(asset, part)
        if not await self._sender.written():
            raise OSError("the outbox cannot be written")


def label_result(asset: str, report: LabelReport) -> Result:
    message = f"label {report.id}: {report.message}"
    return Result(
        id=report.id,
        command="label_report",
        asset=asset,
        status="accepted",
        outcome=report.outcome,
        message=message,
    )


def _require_history(asset: Asset) -> None:
    if isinstance(asset.history, UnopenedHistory):
        raise OSError("the history cannot be opened")
