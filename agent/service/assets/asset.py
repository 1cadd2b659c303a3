"""One asset in the running service: its monitor, with the feed, history and recording around it."""

import time
from collections.abc import Callable
from typing import Any

from agent.config import AssetConfig
from agent.diagnostics import Diagnostics, log
from agent.errors import InputError
from agent.monitor.events import AssetState, Event
from agent.monitor.faults.labels import Label
from agent.monitor.frames import FrameBuilder
from agent.monitor.monitor import Monitor
from agent.service.assets.feed import Feed
from agent.service.storage.schedule import Schedule
from agent.sources.recording import Recorder
from agent.store.history import SqliteHistory
from agent.terminal import printable
from firmware_bridge.decoder import Frame


class Asset:
    def __init__(
        self,
        name: str,
        settings: AssetConfig,
        monitor: Monitor,
        history: SqliteHistory | None,
        feed: Feed,
        recorder: Recorder | None,
        diagnostics: Diagnostics,
    ) -> None:
        self.name, self.history, self.diagnostics = name, history, diagnostics
        self.schedule = Schedule(monitor, time.monotonic())
        self._recorder = recorder
        self._heard_at = time.monotonic()
        self._context_logged = ""
        self.switch(settings, monitor, feed)

    @property
    def rows_learnt(self) -> int:
        return self.monitor.model.rows_learnt if self.monitor.model else 0

    def switch(self, settings: AssetConfig, monitor: Monitor, feed: Feed) -> None:
        """Go on with other parts. Frames that were added must have been processed."""
        self.settings, self.monitor, self.feed = settings, monitor, feed
        self._builder = FrameBuilder(settings)

    def add(self, frames: list[Frame], arrival: float) -> None:
        for frame in frames:
            try:
                self._builder.add(frame, arrival)
            except InputError as error:
                self.diagnostics.count("frames_refused", str(error))
            else:
                if self._recorder:
                    self._record(Recorder.frame, frame, arrival)

    def process(self) -> list[Event]:
        """Run the frames added so far through the monitor, as one batch."""
        if not len(self._builder):
            return []
        frames, self._heard_at = self._builder.take(), time.monotonic()
        try:
            return self.monitor.process(frames).events
        except Exception as error:  # one asset's trouble must not stop the others
            self.diagnostics.count("frames_failed", f"the monitor failed: {error!r}", len(frames), trace=True)
            return []

    def tick(self, now: float) -> list[Event]:
        self._record(Recorder.flush)
        self.feed.revive()
        return self.monitor.tick(now - self._heard_at, time.time())

    def label(self, label: Label) -> bool:
        if is_new := self.monitor.label(label):
            self._record(Recorder.label, label)
        return is_new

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

    def close_recording(self) -> None:
        self._record(Recorder.close)
        self._recorder = None

    def _record(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            if self._recorder:
                write(self._recorder, *arguments)
        except OSError as error:  # A recording with a hole in it would not replay to the same events.
            self._recorder = None
            self.diagnostics.report("recording_stopped", f"the recording has stopped: {error}")
