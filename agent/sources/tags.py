"""Gateways' lists of tags as frames. The service, the probe and replay all read them here."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from agent.errors import InputError
from agent.monitor.settings import FRAME_KEYS, MAX_INPUTS
from agent.sources.samples import Sample, SampleFinder
from agent.sources.settings import Source
from agent.sources.shaping import Shaper, nest_labels
from agent.times import CALENDAR_END, CALENDAR_START, instant, seconds
from firmware_bridge.decoder import Frame

_RESENDS = 10  # of an unchanged value, which show that a tag is sent on a timer. A reconnection gives one.
_ROUND_SECONDS = 1.0  # within which the messages of one scan come
_LONGEST_TEXT = 200  # of a channel's name or a category
_MOST_HELD = 2**17  # values added to the frames of one message


class _Reading(NamedTuple):
    channel: str
    value: Any
    time: float  # 0 if it has none


@dataclass(slots=True)
class _Tag:
    """A channel's last reading, and the habits of its tag. Frames are counted from the reader's start."""

    last: _Reading
    newest: _Reading  # by its time; a backlog may have come since
    heard_at: float
    frame: int
    turn: int = 0  # among all readings
    longest_gap: int = 1  # in frames
    resends: int = 0
    bad_quality: str | None = None


class TagReader:
    """A tag that a message leaves out keeps its last value, since gateways send only what has changed.

    Only the `channels` are kept, or with none given, the first `MAX_INPUTS` tags.
    """

    def __init__(self, source: Source, categories: Collection[str], complain: Callable[[str], None]) -> None:
        self._source, self._complain = source, complain
        self._stale_after = seconds(source.stale_after)
        self._shaper = Shaper(source, categories, complain)
        self._tags: dict[str, _Tag] = {}
        self._aliases: dict[int, str] = {}
        self._pending: dict[str, _Reading] = {}
        self._awaited: set[str] = set()
        self._frames = self._turns = 0
        self._sent: Any = None  # the last message's time
        self.watch(None)

    def watch(self, channels: Collection[str] | None) -> None:
        """Go on with these channels. Those that stay keep their values."""
        self._finder = SampleFinder(self._source.good_quality, guessing=channels is None)
        self._open, self._full = channels is None, False
        fields = self._source.fields
        self._channels = {fields.get(name, name): name for name in (*(channels or ()), *fields)}
        self._readings = self._channels.keys() - {fields.get(key, key) for key in FRAME_KEYS}
        self._path = min(self._readings, default="").split(".")  # of a channel, were it in a nested frame
        self._names = kept = {*FRAME_KEYS, *self._channels.values()}
        self._roots = {root for name in (*kept, *self._channels) for root in (name, name.partition(".")[0])}
        self._tags = {name: tag for name, tag in self._tags.items() if name in kept}
        self._aliases = {alias: name for alias, name in self._aliases.items() if name in kept}
        self._pending, self._awaited = {}, set()

    def read(self, message: Any, now: float = math.nan) -> list[Frame] | None:
        """The frames that a message completes, or None if it is to be read as a frame or a list of them."""
        if not self._finder.may_find(message) or self._is_frame(message):
            return None
        if not (samples := self._finder.find(message)):
            return None
        if type(message) is list and self._has_own_readings(message[0]):
            return self._read_each(message, now)
        known = [(channel, sample) for sample in samples if (channel := self._channel(sample))]
        beside = self._beside_tags(message) if type(message) is dict else {}
        if beside and not samples[0].alone:  # A frame's list of alerts may name its channels too.
            known = [pair for pair in known if type(beside.get(pair[0])) not in (int, float)]
        if not known:
            return self._about_others(message, samples)
        readings = [self._reading(channel, sample) for channel, sample in known]
        sent, sent_before = known[0][1].sent, self._sent
        self._sent = sent
        if sent != sent_before and all(map(self._is_restated, readings)) and (time := self._time(sent)):
            readings = [reading._replace(time=time) for reading in readings]
        frames = list(self._assemble(readings, now, samples[0].alone))
        for channel, sample in known:
            self._note_quality(channel, sample)
        if frames and beside:
            frames[-1] = beside | frames[-1]
        return list(map(nest_labels, frames))

    def remember(self, message: Any) -> None:
        """Take the switches and categories of a retained message. A retained number may be of any age."""
        for sample in self._finder.find(message):
            if (channel := self._channel(sample)) and channel not in self._tags:
                reading = self._reading(channel, sample)._replace(time=0)
                if isinstance(reading.value, bool | str):
                    self._tags[channel] = _Tag(reading, reading, math.nan, self._frames)

    def _is_frame(self, message: Any) -> bool:
        """Spares the search where the first object plainly holds channels and no list."""
        first = message[0] if type(message) is list and message else message
        if type(first) is not dict or list in map(type, first.values()):
            return False
        if (name := next(filter(self._readings.__contains__, first), None)) is not None:
            return type(first[name]) is not dict
        for key in self._path:
            first = first.get(key) if type(first) is dict else None
        return type(first) in (int, float)

    def _has_own_readings(self, item: Any) -> bool:
        """Whether a list's item has readings of its own, and so is a message by itself."""
        if type(item) is not dict or any(sample.alone for sample in self._finder.find(item)):
            return False
        return bool(self._beside_tags(item).keys() - FRAME_KEYS)

    def _read_each(self, messages: list[Any], now: float) -> list[Frame]:
        frames: list[Frame] = []
        for message in messages:
            try:
                read = self.read(message, now) if type(message) is dict else None
                frames += [self._shaper.shape(message)] if read is None else read
            except InputError as error:
                self._complain(str(error))
        return frames

    def _channel(self, sample: Sample) -> str | None:
        if not sample.ids:
            return self._aliases.get(sample.alias or 0)
        names = (sample.place + sample.ids[0], *sample.ids)
        channel = next((self._channels[name] for name in names if name in self._channels), None)
        if channel is None and self._open and 0 < len(sample.ids[0]) <= _LONGEST_TEXT:
            channel = self._admit(sample.ids[0])
        if sample.alias is not None:
            self._aliases.pop(sample.alias, None)
            if channel:
                self._aliases[sample.alias] = channel
            if len(self._aliases) > len(self._channels):
                del self._aliases[next(iter(self._aliases))]
        return None if channel in FRAME_KEYS else channel

    def _admit(self, name: str) -> str | None:
        if len(self._channels) < MAX_INPUTS:
            return self._channels.setdefault(name, name)
        if not self._full:
            self._complain(f"only the first {MAX_INPUTS} tags are read; a config can name others")
        self._full = True
        return None

    def _about_others(self, message: Any, samples: list[Sample]) -> list[Frame] | None:
        """No tag is a channel. The config may name values by their place, as in `values.0.v`."""
        for item in message if type(message) is list else [message]:
            if type(item) is dict and self._beside_tags(item).keys() - FRAME_KEYS:
                return None
        if self._tags:
            return []
        ids = [sample.ids[0] for sample in samples[:20] if sample.ids and sample.ids[0]]
        if not ids or self._open:
            return None
        raise InputError(f"no tag of the message is a channel or in `source.fields`; it has {ids!r:.200}")

    def _beside_tags(self, message: Frame) -> Frame:
        """The channels, labels and time that the message holds outside its list."""
        if self._open:
            return self._shaper.shape(self._finder.other_readings(message, self._roots))
        outside = {key: value for key, value in message.items() if key in self._roots}
        return {name: value for name, value in self._shaper.shape(outside).items() if name in self._names}

    def _reading(self, channel: str, sample: Sample) -> _Reading:
        sent_as = self._source.fields.get(channel, channel)
        value = None if sample.bad_quality else self._shaper.value(sent_as, sample.value)
        if type(value) is str:
            value = value[: _LONGEST_TEXT + 1]
        return _Reading(channel, value, self._time(sample.time) or self._time(sample.sent))

    def _time(self, stamp: Any) -> float:
        """Gateways stamp a tag that they have never read with 0, or with the year 1 or 1601."""
        if type(stamp) not in (int, float, str):
            return 0
        try:
            time = instant(stamp)
        except InputError as error:
            self._complain(f"a tag's time is passed over: {error}")
            return 0
        return time if CALENDAR_START <= time <= CALENDAR_END else 0

    def _is_restated(self, reading: _Reading) -> bool:
        """A value that is sent again often bears the time of its last change."""
        tag = self._tags.get(reading.channel)
        return tag is not None and tag.last.value == reading.value and reading.time <= tag.last.time

    def _note_quality(self, channel: str, sample: Sample) -> None:
        if (tag := self._tags.get(channel)) and sample.bad_quality != tag.bad_quality:
            tag.bad_quality = sample.bad_quality
            if sample.bad_quality:
                cause = f"{channel} has the quality {sample.bad_quality!r}, and so no reading"
                self._complain(f"{cause}; if that quality is good, list it in `source.good_quality`")

    def _assemble(self, readings: list[_Reading], now: float, alone: bool) -> Iterator[Frame]:
        """A frame ends just before a tag would be in it twice, and with the message.

        Where each tag comes `alone`, it waits for those that came right after it last time.
        """
        room = _MOST_HELD
        for _, group in groupby(sorted(readings, key=attrgetter("time")), attrgetter("time")):
            together = list(group)
            ends_frame = any(reading.channel in self._pending for reading in together)
            for reading in together:
                if ends_frame or reading.channel in self._pending:
                    room, ends_frame = room - len(self._tags), False
                    yield self._take(now, hold=room > 0)
                self._add(reading, now, alone)
        if not alone or self._awaited <= self._pending.keys():
            yield self._take(now, hold=True)

    def _add(self, reading: _Reading, now: float, alone: bool) -> None:
        self._turns += 1
        tag = self._tags.get(reading.channel)
        if tag is None:
            tag = self._tags[reading.channel] = _Tag(reading, reading, now, self._frames)
        else:
            if alone and not self._pending:
                self._awaited = {
                    name
                    for name, other in self._tags.items()
                    if other.turn > tag.turn and not other.heard_at - tag.heard_at > _ROUND_SECONDS
                }
            tag.resends += reading.value == tag.last.value and reading.value is not None
            tag.longest_gap = max(tag.longest_gap, self._frames - tag.frame)
        self._pending[reading.channel] = reading
        if type(reading.value) is list:  # A waveform's burst is never repeated.
            reading = reading._replace(value=None)
        if reading.time >= tag.newest.time or not reading.time:
            tag.newest = reading
        tag.last, tag.heard_at, tag.frame, tag.turn = reading, reading.time or now, self._frames, self._turns

    def _take(self, now: float, *, hold: bool) -> Frame:
        time = max(reading.time for reading in self._pending.values())
        frame: Frame = {"ts": time} if time else {}
        if hold:
            frame |= {name: self._held(tag, time, now) for name, tag in self._tags.items()}
        frame |= {name: reading.value for name, reading in self._pending.items()}
        self._pending, self._awaited = {}, set()
        self._frames += 1
        return frame

    def _held(self, tag: _Tag, time: float, now: float) -> Any:
        """A tag that is sent on a timer is missing once it is long overdue."""
        if tag.resends >= _RESENDS and self._frames - tag.frame > 4 * tag.longest_gap:
            recent = 0 <= (time or now) - tag.heard_at <= self._stale_after
            if not recent:
                return None
        return (tag.newest if tag.newest.time <= time else tag.last).value
