"""Keeps the device's sister assets in step. Each monitor is used in its own turn, on a thread."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from agent.config import AssetConfig
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.labels import Label
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.monitor import Monitor
from agent.monitor.sisters import choose, lessons_given, take
from agent.service.assets.asset import STALLED_AFTER, Asset
from agent.service.assets.registry import AssetRegistry
from agent.store.unopened_history import UnopenedHistory

_MOST_NAMED = 8

T = TypeVar("T")


class _Given(NamedTuple):
    revision: int
    headings: list[Heading]
    pending: list[Label]  # What these taught before a restart stays with the sisters meanwhile.


_Group = dict[str, _Given | None]  # None for a sister that cannot be asked at present


class Sisters:
    """Only headings are kept here. `changing` is held while the assets change."""

    def __init__(self, registry: AssetRegistry, changing: asyncio.Lock) -> None:
        self._registry, self._changing = registry, changing
        self._given: WeakKeyDictionary[Monitor, _Given] = WeakKeyDictionary()
        # What the group gave when each monitor was last brought into step.
        self._in_step: WeakKeyDictionary[Monitor, _Group] = WeakKeyDictionary()
        self._jobs: set[asyncio.Task[object]] = set()
        self._is_stopped = False

    def stop(self) -> None:
        """The next start takes up whatever is left."""
        self._is_stopped = True

    async def share(self) -> None:
        async with self._changing:
            groups = self._groups()
        for names in groups:
            assets = [asset for name in names if (asset := self._usable(name))]
            given: _Group = dict.fromkeys(names)
            for asset in assets if len(names) > 1 else ():
                given[asset.name] = await self._given_by(asset)
            fetched: dict[str, Lesson] = {}
            for asset in assets:
                if self._in_step.get(asset.monitor) != given:
                    await self._bring_into_step(asset, given, fetched)
                else:  # The same lists compare at once, where equal ones take time.
                    self._in_step[asset.monitor] = given

    async def remark(self, asset: Asset, label: Label, *, is_pending: bool) -> str | None:
        """For a label's answer: which sisters it teaches too, and which not. Call it in the asset's turn."""
        names = next((group for group in self._groups() if asset.name in group), [])
        sisters = {name: self._usable(name) for name in names if name != asset.name}
        if not sisters or not label.faults:
            return None
        borrowed = {name: sister.monitor.borrowed if sister else None for name, sister in sisters.items()}
        return await asset.off_loop(_remark, asset, label, is_pending, borrowed)

    def _groups(self) -> list[list[str]]:
        """An asset that has no sisters is a group too, since it may have had some."""
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, each in (self._registry.assets | self._registry.unstarted).items():
            groups[_group(name, each.settings)].append(name)
        return list(groups.values())

    def _usable(self, name: str) -> Asset | None:
        asset = self._registry.assets.get(name)
        return None if not asset or isinstance(asset.history, UnopenedHistory) else asset

    async def _given_by(self, asset: Asset) -> _Given | None:
        known = self._given.get(asset.monitor)
        if not known or not (asset.is_away or known.revision == asset.monitor.lessons_revision):
            known = await self._run(asset, partial(_listed, asset.name, self._given))
        return known

    async def _bring_into_step(self, asset: Asset, given: _Group, fetched: dict[str, Lesson]) -> None:
        monitor = asset.monitor
        held = [heading for heading in monitor.borrowed.headings.values() if not heading.is_copy]
        offered = _offered({name: each for name, each in given.items() if name != asset.name}, held)
        chosen = await self._registry.threads.run(choose, monitor.borrowed, offered) if offered else []
        lacking = monitor.borrowed.lacking(chosen)
        for heading in lacking:
            if heading.key not in fetched and (sister := self._usable(heading.origin)):
                lesson = await self._run(sister, partial(Monitor.lesson, label_id=heading.label.id))
                if lesson and lesson.under(heading):
                    fetched[heading.key] = lesson
                else:  # It has changed since it was listed.
                    self._given.pop(sister.monitor, None)
        if (lacking or len(chosen) != len(held)) and await self._run(
            asset, partial(take, chosen=chosen, lessons=fetched)
        ):
            asset.schedule.taught()
        asset.lessons_passed_over = len(offered) - len(chosen)
        now_held = [heading for heading in monitor.borrowed.headings.values() if not heading.is_copy]
        if len(now_held) == len(chosen) and not monitor.borrowed.lacking(chosen):
            self._in_step[monitor] = given

    async def _run(self, asset: Asset, job: Callable[[Monitor], T]) -> T | None:
        """None if it failed, or is waiting for a disk that hangs and must not hold up the others."""
        task = asyncio.create_task(self._in_turn(asset, job))
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        await asyncio.wait([task], timeout=STALLED_AFTER)
        return task.result() if task.done() else None

    async def _in_turn(self, asset: Asset, job: Callable[[Monitor], T]) -> T | None:
        if self._is_stopped:
            return None
        try:
            async with asset.turn(is_patient=False):
                is_running = self._registry.assets.get(asset.name) is asset
                return await asset.off_loop(job, asset.monitor) if is_running else None
        except Exception as error:  # one asset's trouble must not stop the others
            message = f"cannot share lessons with its sisters, and will try again: {error}"
            asset.diagnostics.count("lessons_postponed", message, trace=not isinstance(error, OSError))
            return None


def _group(name: str, settings: AssetConfig) -> tuple[str, str]:
    if settings.learn_with_sisters and settings.labels and settings.sister_group is not None:
        return "group", settings.sister_group
    return "alone", name


def _offered(sisters: _Group, held: list[Heading]) -> list[Heading]:
    """What the sisters give, and of the `held`, those that they can neither give nor disown at present."""
    offered = {heading.key: heading for each in sisters.values() if each for heading in each.headings}
    for heading in held:
        if heading.origin in sisters and not (heading.key in offered and offered[heading.key].shown_on):
            sister = sisters[heading.origin]
            if not sister or heading.label in sister.pending:
                offered[heading.key] = heading
    return list(offered.values())


def _listed(name: str, given: WeakKeyDictionary[Monitor, _Given], monitor: Monitor) -> _Given:
    monitor.resume()
    headings = [lesson.heading for lesson in lessons_given(name, monitor)]
    given[monitor] = listed = _Given(monitor.lessons_revision, headings, monitor.orders_pending())
    return listed


def _remark(asset: Asset, label: Label, is_pending: bool, sisters: dict[str, Borrowed | None]) -> str | None:
    lesson = asset.monitor.lesson(label.id)
    if not (lesson or is_pending):
        return None
    # Until it is learnt, only its faults are known.
    heading = (
        replace(lesson.heading, origin=asset.name) if lesson else Heading(asset.name, label, "", (), True)
    )
    by_reason: dict[str | None, list[str]] = defaultdict(list)
    for name, borrowed in sisters.items():
        by_reason[_reason_against(borrowed, heading) if borrowed else None].append(name)
    verb = "it also teaches" if lesson else "it will also teach"
    return "; ".join(
        f"it does not teach {_some(names)}: {reason}" if reason else f"{verb} {_some(names)}"
        for reason, names in sorted(by_reason.items(), key=lambda item: item[0] or "")
    )


def _reason_against(borrowed: Borrowed, heading: Heading) -> str | None:
    held = [each for key, each in borrowed.headings.items() if not each.is_copy and key != heading.key]
    is_wanted = any(each.key == heading.key for each in choose(borrowed, [*held, heading]))
    return None if is_wanted else borrowed.objection(heading) or "enough other orders have"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
