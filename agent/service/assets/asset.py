"""One asset in the running service: its monitor, with the feed, history and recording around it.

The monitor works on the loop, a bounded chunk of frames at a time. Whatever may read the disk takes it to a
thread instead, and meanwhile only this asset's frames wait.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agent.config import AssetConfig
from agent.diagnostics import Diagnostics, log
from agent.errors import InputError
from agent.monitor.events import AssetState, Event
from agent.monitor.frames import FrameBuilder, Frames
from agent.monitor.monitor import Monitor
from agent.service.assets.feed import Feed
from agent.service.assets.work_queue import WorkQueue
from agent.service.storage.background_recorder import BackgroundRecorder
from agent.service.storage.restore import StoredHistory
from agent.service.storage.schedule import Schedule
from agent.service.storage.worker import Worker
from agent.terminal import printable
from firmware_bridge.decoder import Frame

CHUNK_VALUES, CHUNK_FRAMES = 2**17, 1024
STALLED_AFTER = 10.0  # on a thread; from then on the asset is a problem, and holds no other back
_POLL, _MOMENT = 0.005, 0.1
_LONG_QUEUE = 128  # messages
_STALLED = "the asset is waiting for the disk"

T = TypeVar("T")


class _Summary(NamedTuple):
    state: AssetState
    counters: dict[str, int]
    problems: list[str]
    streaks: bytes
    alarms: bytes


class Asset:
    """While it `is_away`, only the thread that has the monitor may use it.

    `on_events` is given the events of frames that `process` left for later.
    """

    def __init__(
        self,
        name: str,
        settings: AssetConfig,
        monitor: Monitor,
        history: StoredHistory,
        feed: Feed,
        diagnostics: Diagnostics,
        threads: Worker,
        on_events: Callable[["Asset", list[Event]], None],
    ) -> None:
        self.name, self.history, self.diagnostics = name, history, diagnostics
        self.recorder: BackgroundRecorder | None = None
        self.schedule = Schedule(monitor, time.monotonic())
        self.waiting = 0  # frames that were added, and whose events are yet to be handed over
        self.lessons_passed_over = 0  # its sisters', which do not fit it or are beyond a cap
        self._threads, self._on_events = threads, on_events
        self._queue = WorkQueue()
        self._task: asyncio.Task[None] | None = None
        self._left_at = math.inf
        self._before_leaving: _Summary | None = None
        self._heard_at = time.monotonic()
        self._context_logged = ""
        self.switch(settings, monitor, feed)

    @property
    def rows_learnt(self) -> int:
        return self.monitor.model.rows_learnt if self.monitor.model else 0

    @property
    def is_behind(self) -> bool:
        return self._task is not None

    @property
    def queued_bytes(self) -> int:
        return self._queue.size()

    @property
    def is_away(self) -> bool:
        return self._before_leaving is not None

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() - self._left_at > STALLED_AFTER

    @property
    def counters(self) -> dict[str, int]:
        of_monitor = self._before_leaving.counters if self._before_leaving else self.monitor.counters
        own = {"lessons_passed_over": self.lessons_passed_over, **self.diagnostics.counters}
        return {**self.feed.counters, **self.history.counters, **of_monitor, **own}

    @property
    def problems(self) -> list[str]:
        found = self._before_leaving.problems if self._before_leaving else [*self.monitor.problems.values()]
        if self.is_stalled:
            found = [*found, "its frames are not being judged, since it has been waiting for the disk"]
        return [*self.diagnostics.problems.values(), *(f"{self.name}: {text}" for text in found)]

    @property
    def streaks(self) -> bytes:
        return self._before_leaving.streaks if self._before_leaving else self.monitor.streaks

    def saved_alarms(self) -> bytes:
        """As the frames that are no longer `waiting` have left them."""
        return self._before_leaving.alarms if self._before_leaving else self.monitor.save("alarms")

    def state(self) -> AssetState:
        state = self._before_leaving.state if self._before_leaving else self.monitor.state()
        is_blind = self.is_stalled or "frames_failed" in self.diagnostics.problems
        return replace(state, condition="not-judged") if is_blind and state.condition != "alarm" else state

    def switch(self, settings: AssetConfig, monitor: Monitor, feed: Feed) -> None:
        """Go on with other parts. Call it in a `turn`."""
        self.settings, self.monitor, self.feed = settings, monitor, feed
        feed.decoder.watch(settings)
        self._builder = FrameBuilder(settings)
        width = len(settings.signals) + 3 * len(settings.windows) + len(settings.labels)
        width += sum(map(len, settings.categories.values()))
        self._chunk = min(CHUNK_VALUES // width + 1, CHUNK_FRAMES)

    def add(self, frames: list[Frame], arrival: float) -> None:
        if self._task and self.is_stalled and self._queue.is_full():
            self.diagnostics.count("frames_dropped", "too many frames wait for the disk", len(frames))
        elif frames:
            self._queue.add_frames(frames, arrival)
            self.waiting += len(frames)

    def process(self) -> list[Event]:
        """Run a chunk of the added frames through the monitor, if that needs no disk. The rest follow."""
        if self._task or not self._queue:
            return []
        frames, count = self._take_chunk()
        if self.monitor.may_read_history(frames):
            self._task = asyncio.create_task(self._catch_up((frames, count)))
            return []
        events = self._judge(frames)
        self.waiting -= count
        if self._queue:
            self._task = asyncio.create_task(self._catch_up(None))
        return events

    async def room(self) -> None:
        """Wait until it can take more frames, unless it is waiting for a disk that hangs.

        A burst takes less memory with the broker than decoded here, so a long queue is given a moment too.
        """
        until = time.monotonic() + _MOMENT
        while self._task and not self.is_stalled:
            if not self._queue.is_full() and (len(self._queue) < _LONG_QUEUE or time.monotonic() > until):
                return
            await asyncio.wait([self._task], timeout=_POLL)

    async def caught_up(self) -> bool:
        """Wait until all that was added is done. False if it is waiting for a disk that hangs."""
        while self._task and not self.is_stalled:
            await asyncio.wait([self._task], timeout=1)
        return not self._task

    @asynccontextmanager
    async def turn(self, *, is_patient: bool = True) -> AsyncIterator[None]:
        """Use the monitor after the frames added so far, and before any that follow.

        Unless it `is_patient`, this raises `OSError` once the asset is stalled.
        """
        if self.is_stalled and not is_patient:
            raise OSError(_STALLED)
        turn = self._queue.add_turn(is_patient=is_patient)
        self._task = self._task or asyncio.create_task(self._catch_up(None))
        try:
            await turn.granted.wait()
            if turn.over.is_set():
                raise OSError(_STALLED)
            yield
        finally:
            turn.over.set()

    async def off_loop(self, job: Callable[..., T], *arguments: object) -> T:
        """Run a job that uses the monitor on a thread. Call it in a `turn`."""
        monitor = self.monitor
        self._before_leaving = _Summary(
            monitor.state(),
            monitor.counters,
            [*monitor.problems.values()],
            monitor.streaks,
            monitor.save("alarms"),
        )
        self._left_at = time.monotonic()
        stall = asyncio.get_running_loop().call_later(STALLED_AFTER, self._queue.turn_away)
        try:
            return await self._threads.run(job, *arguments)
        finally:
            stall.cancel()
            self._before_leaving, self._left_at = None, math.inf

    def tick(self, now: float) -> list[Event]:
        self.feed.revive()
        if self.recorder:
            self.recorder.flush_soon()
        if self.is_away or self.waiting:
            return []
        return self.monitor.tick(now - self._heard_at, time.time())

    def log_context(self, state: AssetState) -> None:
        """Say which channels are the context, once it is known and whenever it changes."""
        given = self.settings.context is not None
        if not (given or state.context or state.severity is not None):
            return
        source = "given in the config" if given else "found; the asset's `context` key overrides it"
        line = f"{', '.join(state.context) or 'none'} ({source})"
        if line != self._context_logged:
            self._context_logged = line
            log.info("%s: context is %s", self.name, printable(line))

    async def _catch_up(self, chunk: tuple[Frames, int] | None) -> None:
        while chunk or self._queue:
            if not chunk and (turn := self._queue.take_turn()):
                turn.granted.set()
                await turn.over.wait()
                continue
            count = 0
            try:
                frames, count = chunk or self._take_chunk()
                if self.monitor.may_read_history(frames):
                    self._on_events(self, await self.off_loop(self._judge, frames))
                elif events := self._judge(frames):
                    self._on_events(self, events)
            except Exception as error:  # Nothing else would work off the queue.
                self._failed(error, count)
            self.waiting -= count
            chunk = None
            if self._queue:
                await asyncio.sleep(0)
        self._task = None

    def _take_chunk(self) -> tuple[Frames, int]:
        """The next frames as arrays, and how many they were before any was refused."""
        count, add, recorder = 0, self._builder.add, self.recorder
        for frames, arrival in self._queue.take_frames(self._chunk):
            count += len(frames)
            for frame in frames:
                try:
                    for complaint in add(frame, arrival):
                        self.diagnostics.count("values_refused", complaint)
                    if recorder:
                        recorder.frame(frame, arrival)
                except InputError as error:
                    self.diagnostics.count("frames_refused", str(error))
                except Exception as error:
                    self._failed(error, 1)
        return self._builder.take(), count

    def _judge(self, frames: Frames) -> list[Event]:
        if not len(frames):
            return []
        self._heard_at = time.monotonic()
        try:
            events = self.monitor.process(frames, self._part_failed).events
        except Exception as error:  # one asset's trouble must not stop the others
            self._failed(error, len(frames))
            return []
        self.diagnostics.resolve("frames_failed")
        return events

    def _part_failed(self, error: Exception) -> None:
        self.diagnostics.count("monitor_failures", f"a part of the monitor failed: {error!r}", trace=True)

    def _failed(self, error: Exception, frames: int) -> None:
        message = f"its frames are not being judged, since the monitor fails: {error!r}"
        self.diagnostics.report("frames_failed", message, frames, trace=True)
