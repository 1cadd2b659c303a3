"""MQTT messages as frames."""

from collections.abc import Collection
from typing import Any

from agent.errors import InputError
from agent.sources.assembly import FrameAssembler
from agent.sources.payloads import parse_payload
from agent.sources.repeats import Repeats
from agent.sources.settings import Source
from agent.sources.shaping import Shaper, nest_labels
from agent.times import seconds
from firmware_bridge.decoder import Frame


class TopicDecoder:
    """Decodes one asset's messages, free of I/O. `filters` is empty for a source on a port or host.

    Pass the asset's `categories`, or a category such as "off" is read as a number.
    """

    def __init__(self, source: Source, own_topic: str, categories: Collection[str] = ()) -> None:
        self._source = source
        self._categories = categories
        self._channels: dict[str, list[str]] = {}
        for channel, topic in source.topics.items():
            self._channels.setdefault(topic, []).append(channel)
        self.filters = [] if source.local_only() else list(self._channels) or [source.topic or own_topic]
        self.counters = {"retained": 0, "repeated": 0, "bad_items": 0, "stale": 0}
        self._shaper = Shaper(source, categories)
        self._assembler = FrameAssembler(source.topics, seconds(source.stale_after))
        self._repeats = Repeats()

    def decode(
        self, topic: str, payload: bytes, *, retained: bool, duplicate: bool, now: float, mid: int = 0
    ) -> list[Frame]:
        """The frames that this message completes. `now` is monotonic, and `mid` is the packet's id."""
        if retained:  # It comes again with every subscription, and its age is unknown.
            self.counters["retained"] += 1
            if self._channels:
                self._assembler.remember(self._readings(topic, parse_payload(payload)))
            return []
        if self._repeats.redelivered(topic, payload, mid, duplicate):
            self.counters["repeated"] += 1
            return []
        sent = parse_payload(payload)
        if self._channels:
            frames = self._assembler.add(self._readings(topic, sent), now)
            self.counters["stale"] = self._assembler.stale
            return list(map(nest_labels, frames))
        frames = self._frames(sent)
        if frames and self._repeats.resent(topic, payload, frames[0].get("ts")):
            self.counters["repeated"] += 1
            return []
        return frames

    def _frames(self, sent: Any) -> list[Frame]:
        if type(sent) is not list:
            return [self._shaper.shape(sent)]
        objects = [item for item in sent if type(item) is dict]
        if sent and not objects:
            raise InputError(f"a list must hold frames, not {sent[0]!r:.40}")
        frames = [self._shaper.shape(item) for item in objects]
        self.counters["bad_items"] += len(sent) - len(objects)
        return frames

    def _readings(self, topic: str, sent: Any) -> Frame:
        """What a message says about the channels that `topics` puts on its topic."""
        channels = self._channels.get(topic, [])
        if type(sent) is not dict:
            sent = {self._source.fields.get(channel, channel): sent for channel in channels}
        frame = self._shaper.flatten(sent)
        readings = {channel: frame[channel] for channel in channels if channel in frame}
        if not readings:
            raise InputError(f"{topic} has none of {', '.join(channels)}; it has {list(frame)!r:.120}")
        for channel, value in readings.items():
            if type(value) is str and channel not in self._categories and channel != "ts":
                raise InputError(f"{channel} is {value!r:.40}, not a number")
        return readings
