"""Listening to one source from a command, outside the service."""

import queue
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from paho.mqtt.client import MQTTMessage

from agent.config import AssetConfig, MqttSettings
from agent.errors import InputError, RunError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import FrameBuilder
from agent.operator.session import Session
from agent.protocol.limits import MAX_LABEL_BYTES, decode_object
from agent.protocol.requests import parse_label
from agent.sources.readers import open_reader
from agent.sources.settings import Source
from agent.sources.topics import TopicDecoder
from firmware_bridge.decoder import Decoded, Frame

STEP_SECONDS = 0.1


@dataclass(frozen=True)
class FeedSpec:
    """A source, and what its asset adds to it if it has one."""

    source: Source
    asset: AssetConfig | None = None
    frames_topic: str = ""
    labels_topic: str | None = None


class MessageDecoder:
    """Gives a message's frames together with all that was refused in it."""

    def __init__(self, feed: FeedSpec) -> None:
        self._complaints: list[str] = []
        categories = feed.asset.categories if feed.asset else ()
        self._decoder = TopicDecoder(feed.source, feed.frames_topic, categories, self._complaints.append)
        if feed.asset:
            self._decoder.watch(feed.asset)
        self.filters = self._decoder.filters

    def decode(self, message: MQTTMessage, retained: bool) -> Decoded:
        self._complaints.clear()
        try:
            payload = bytes(message.payload)
            frames = self._decoder.decode(message.topic, payload, retained=retained, now=time.monotonic())
        except InputError as error:
            return Decoded([], [str(error)])
        return Decoded(frames, self._complaints.copy())


class Tap:
    """Gives a feed's frames, refusals and late labels as the service would get them.

    A port or broker that cannot be reached at the start is an error; one that goes later is waited for.
    """

    def __init__(self, feed: FeedSpec, mqtt: MqttSettings, *, with_retained: bool = False) -> None:
        self._feed, self._with_retained = feed, with_retained
        self._builder = FrameBuilder(feed.asset) if feed.asset else None
        categories = feed.asset.categories if feed.asset else ()
        self._decoder = MessageDecoder(feed)
        self._filters = self._decoder.filters + ([feed.labels_topic] if feed.labels_topic else [])
        self._session = Session(mqtt)
        self._inbox: queue.Queue[Decoded] = queue.Queue(1024)
        self._reader = open_reader(feed.source, self._on_frames, self._on_refusal, categories)

    def __enter__(self) -> Self:
        with ExitStack() as opened:
            if self._filters:
                opened.enter_context(self._session).subscribe(*self._filters)
            if self._reader:
                self._reader.logs_first_try = False
                self._reader.start()
                opened.callback(self._reader.stop)
                self._reader.tried.wait()
                if not self._reader.counters["connects"]:
                    raise RunError(f"{self._reader.name}: {self._reader.error}")
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def step(self) -> Iterator[Decoded | Label]:
        """What arrives in the next tenth of a second."""
        for heard in self._arrivals():
            if self._builder is not None and isinstance(heard, Decoded):
                heard = _checked(heard, self._builder)
            yield heard

    def _arrivals(self) -> Iterator[Decoded | Label]:
        if self._reader:
            deadline = time.monotonic() + STEP_SECONDS
            try:
                while (left := deadline - time.monotonic()) > 0:
                    yield self._inbox.get(timeout=left)
            except queue.Empty:
                pass
        if self._filters:
            yield from map(self._read, self._session.messages(0.001 if self._reader else STEP_SECONDS))

    def _on_frames(self, frames: list[Frame]) -> None:
        self._inbox.put(Decoded(frames, []))

    def _on_refusal(self, cause: str) -> None:
        self._inbox.put(Decoded([], [cause]))

    def _read(self, message: MQTTMessage) -> Decoded | Label:
        if message.topic != self._feed.labels_topic:
            return self._decoder.decode(message, message.retain and not self._with_retained)
        try:
            return parse_label(decode_object(bytes(message.payload), MAX_LABEL_BYTES))
        except ValueError as error:
            return Decoded([], [f"a label: {error}"])


def _checked(decoded: Decoded, builder: FrameBuilder) -> Decoded:
    checked = Decoded([], decoded.refusals)
    for frame in decoded.frames:
        try:
            checked.refusals.extend(builder.add(frame))
            checked.frames.append(frame)
        except InputError as error:
            checked.refusals.append(str(error))
    builder.take()
    return checked
