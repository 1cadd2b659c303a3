"""MQTT messages as frames."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from agent.errors import InputError
from agent.monitor.settings import FRAME_KEYS, MonitorSettings
from agent.sources.assembly import FrameAssembler
from agent.sources.payloads import parse_payload
from agent.sources.repeats import Repeats
from agent.sources.samples import SampleFinder
from agent.sources.settings import Source
from agent.sources.shaping import Shaper, ignore, nest_labels
from agent.sources.tags import TagReader
from agent.times import seconds
from firmware_bridge.decoder import Decoded, Frame


class TopicDecoder:
    """Decodes one asset's messages, free of I/O. `filters` is empty for a source on a port or host.

    Pass the asset's `categories`, or a category such as "off" is read as a number. `on_complaint` is
    told of each part of a message that is left out.
    """

    def __init__(
        self,
        source: Source,
        own_topic: str,
        categories: Collection[str] = (),
        on_complaint: Callable[[str], None] = ignore,
    ) -> None:
        self._source, self._complain = source, on_complaint
        self._text = {*categories, *FRAME_KEYS}
        self._channels: dict[str, list[str]] = {}
        for channel, topic in source.topics.items():
            self._channels.setdefault(topic, []).append(channel)
        self.filters = [] if source.local_only() else list(self._channels) or [source.topic or own_topic]
        self.counters = {"retained": 0, "repeated": 0, "bad_items": 0, "stale": 0}
        self._shaper = Shaper(source, categories, on_complaint)
        self._tags = TagReader(source, categories, on_complaint)
        self._finder = SampleFinder(source.good_quality)
        self._assembler = FrameAssembler(source.topics, seconds(source.stale_after))
        self._repeats = Repeats()

    def watch(self, settings: MonitorSettings) -> None:
        """Keep only this asset's tags, of all that a gateway lists."""
        self._tags.watch([*settings.channels, *settings.waveforms])

    def decode(self, topic: str, payload: bytes, *, retained: bool, now: float) -> list[Frame]:
        """The frames that this message completes. `now` is monotonic."""
        if retained:  # It comes again with every subscription, and its age is unknown.
            self.counters["retained"] += 1
            if self._channels:
                self._assembler.remember(self._readings(topic, parse_payload(payload)))
            else:
                with suppress(InputError):
                    self._tags.remember(parse_payload(payload))
            return []
        sent = parse_payload(payload)
        if self._channels:
            frames = self._assembler.add(self._readings(topic, sent), now)
            self.counters["stale"] = self._assembler.stale
            return list(map(nest_labels, frames))
        frames = self._frames(sent, now)
        if frames and self._repeats.resent(topic, payload, frames[0].get("ts")):
            self.counters["repeated"] += 1
            return []
        return frames

    def _frames(self, sent: Any, now: float) -> list[Frame]:
        if type(sent) is dict and self._shaper.is_plain(sent):
            return [sent]
        if (frames := self._tags.read(sent, now)) is not None:
            return frames
        if type(sent) is not list:
            return [self._shaper.shape(sent)]
        if sent and dict not in map(type, sent):
            raise InputError(f"a list must hold frames, not {sent[0]!r:.40}")
        frames, refusals = self._shaper.shape_all(Decoded(sent, []))
        self.counters["bad_items"] += len(refusals)
        if refusals and not frames:
            raise InputError(refusals[0])
        if refusals:
            self._complain(refusals[0])
        return frames

    def _readings(self, topic: str, sent: Any) -> Frame:
        """What a message says about the channels that `topics` puts on its topic."""
        names = {
            channel: self._source.fields.get(channel, channel) for channel in self._channels.get(topic, [])
        }
        frame = self._shaper.flatten(sent if type(sent) is dict else dict.fromkeys(names.values(), sent))
        readings = {channel: frame[channel] for channel in names if channel in frame}
        if len(readings) < len(names) and type(sent) in (dict, list):
            readings = self._tag_readings(names, sent) | readings
        if not readings:
            raise InputError(f"{topic} has none of {', '.join(names)}; it has {list(frame)!r:.120}")
        for channel, value in readings.items():
            if type(value) is str and channel not in self._text:  # or it would be held, as a state is
                self._complain(f"{channel} is {value!r:.40}, not a number")
                readings[channel] = None
        return readings

    def _tag_readings(self, names: dict[str, str], sent: Any) -> Frame:
        """Each channel's last sample. A value with a quality and no id is that of the topic's one channel."""
        samples = self._finder.find(sent)
        only = len(names) == len(samples) == 1 and samples[0].ids == ("",)
        last = {name: sample for sample in samples for name in (names.values() if only else sample.ids)}
        return {
            channel: None if last[name].bad_quality else self._shaper.value(name, last[name].value)
            for channel, name in names.items()
            if name in last
        }
