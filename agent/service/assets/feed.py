"""Where one asset's frames come from: topics to decode, or a reader thread and its queue."""

import queue
import time
from collections.abc import Callable, Iterator

from agent.config import AssetConfig
from agent.diagnostics import Diagnostics
from agent.sources.readers import Reader, open_reader
from agent.sources.topics import TopicDecoder
from firmware_bridge.decoder import Frame

QUEUED_READS = 32
DROP_AFTER = 30.0


class Feed:
    """A reader waits while its queue is full, which holds a USB sender back, and drops after `DROP_AFTER`."""

    def __init__(
        self, settings: AssetConfig, own_topic: str, diagnostics: Diagnostics, wake: Callable[[], object]
    ) -> None:
        """`wake` is called on the reader's thread."""
        self._settings, self._diagnostics, self._wake = settings, diagnostics, wake
        self._queue: queue.Queue[tuple[list[Frame], float]] = queue.Queue(QUEUED_READS)
        self._awaited, self._is_running = True, False
        self.decoder = TopicDecoder(settings.source, own_topic, settings.categories, self._complained)
        self.reader = self._new_reader()

    @property
    def counters(self) -> dict[str, int]:
        counters = dict(self.reader.counters if self.reader else self.decoder.counters)
        return {f"source_{name}": count for name, count in counters.items()}

    def suits(self, settings: AssetConfig) -> bool:
        """Whether it can serve new settings too. Opening a port again would reset many boards."""
        mine = self._settings
        return (settings.source, settings.categories.keys()) == (mine.source, mine.categories.keys())

    def start(self) -> None:
        self._is_running = True
        if self.reader:
            self.reader.start()

    def stop(self) -> None:
        """Blocks until the port is free."""
        self._is_running = False
        if self.reader:
            self.reader.stop()

    def revive(self) -> None:
        if self._is_running and self.reader and not self.reader.is_alive():
            self._diagnostics.count("readers_restarted", "the reader thread died, and is started again")
            self.reader = self._new_reader()
            self.start()

    def take(self) -> Iterator[tuple[list[Frame], float]]:
        """The frames that have been read, with their arrival times."""
        self._awaited = True
        for _ in range(self._queue.qsize()):
            yield self._queue.get_nowait()

    def _new_reader(self) -> Reader | None:
        return open_reader(self._settings.source, self._put, self._refused, self._settings.categories)

    def _put(self, frames: list[Frame]) -> None:
        if self._queue.full():
            self._diagnostics.counters["reader_waits"] += 1
        try:
            self._queue.put((frames, time.time()), timeout=DROP_AFTER)
        except queue.Full:
            self._diagnostics.count(
                "frames_dropped", "frames come faster than they are processed", len(frames)
            )
        if self._awaited:  # one wake-up for all that is queued until the loop looks
            self._awaited = False
            self._wake()

    def _refused(self, cause: str) -> None:
        self._diagnostics.count("frames_refused", cause)

    def _complained(self, cause: str) -> None:
        self._diagnostics.count("values_refused", cause)
