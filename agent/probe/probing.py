"""Finding out what a port or some topics send, and the source that would read it.

Each probe fills in `findings`, and yields after every short step for as long as it is iterated.
"""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace
from paho.mqtt.client import MQTTMessage

from agent.config import MqttSettings
from agent.errors import InputError, RunError
from agent.operator.session import Session
from agent.probe.listening import STEP_SECONDS, FeedSpec, MessageDecoder, Tap
from agent.probe.survey import FrameSurvey
from agent.sources.payloads import parse_payload
from agent.sources.settings import Source
from agent.sources.shaping import Shaper
from firmware_bridge.binary import BinaryDecoder
from firmware_bridge.decoder import Decoded
from firmware_bridge.lines import LineDecoder
from firmware_bridge.port import SerialPort

_MAX_TOPICS = 256
_BARE = "topics with one value each"


@dataclass
class Finding:
    source: Source
    survey: FrameSurvey = field(default_factory=FrameSurvey)


Findings = dict[str, Finding]  # by where it was heard
Steps = Generator[None]


class _TextOrBinary(LineDecoder):
    """Reads text until a packet passes its CRC."""

    def __init__(self, source: Source) -> None:
        super().__init__("auto" if source.format == "binary" else source.format, source.columns)
        self._packets = BinaryDecoder()
        self.is_binary = source.format == "binary"

    def feed(self, data: bytes) -> Decoded:
        packets = self._packets.feed(data)
        self.is_binary |= bool(packets.frames)
        return packets if self.is_binary else super().feed(data)


def probe_port(source: Source, findings: Findings) -> Steps:
    path, decoder, shaper = str(source.serial), _TextOrBinary(source), Shaper(source)
    findings[path] = finding = Finding(source)
    with closing(SerialPort(path, decoder, source.baud)) as port:
        while True:
            try:
                decoded = port.read(STEP_SECONDS)
            except OSError as error:
                raise RunError(f"{path}: {error}") from error
            if decoder.is_binary and finding.source.format != "binary":
                findings[path] = finding = Finding(replace(source, format="binary", columns=[]))
            elif not decoder.is_binary and decoder.columns != finding.source.columns:
                finding.source = replace(source, columns=decoder.columns)  # the header may not come again
            finding.survey.add(shaper.shape_all(decoded))
            yield


def probe_topics(filters: list[str], mqtt: MqttSettings, findings: Findings) -> Steps:
    """Each topic with objects is a source. The topics with one value each make one source together.

    Retained messages count here, since they show what a slow sender will send.
    """
    decoders: dict[str, MessageDecoder] = {}
    with Session(mqtt) as session:
        session.subscribe(*filters)
        while True:
            yield
            message = session.receive(STEP_SECONDS)
            if not message or not (topic := message.topic).isprintable() or len(topic) > 200:
                continue
            if topic not in decoders and _is_bare(message):
                _add_bare(findings.setdefault(_BARE, Finding(Source())), message)
                continue
            if topic not in decoders and len(decoders) < _MAX_TOPICS:
                findings[topic] = Finding(Source(topic=topic))
                decoders[topic] = MessageDecoder(FeedSpec(findings[topic].source))
            if topic in decoders:
                findings[topic].survey.add(decoders[topic].decode(message, retained=False))


def _is_bare(message: MQTTMessage) -> bool:
    with suppress(InputError):
        return isinstance(parse_payload(bytes(message.payload)), str | int | float)
    return False


def _add_bare(finding: Finding, message: MQTTMessage) -> None:
    names = {topic: name for name, topic in finding.source.topics.items()}
    if message.topic not in names and len(names) < _MAX_TOPICS:
        levels = [level for level in message.topic.split("/") if level not in ("", "state", "value")]
        short = levels[-1] if levels else "value"
        names[message.topic] = message.topic if short in names.values() else short
        finding.source = Source(topics={name: topic for topic, name in names.items()})
    if name := names.get(message.topic):
        value = Shaper(finding.source).value(name, parse_payload(bytes(message.payload)))
        finding.survey.add(Decoded([{name: value}], []))


def probe_asset(name: str, feed: FeedSpec, mqtt: MqttSettings, findings: Findings) -> Steps:
    findings[name] = finding = Finding(feed.source)
    with Tap(feed, mqtt, with_retained=True) as tap:
        while True:
            yield
            for heard in tap.step():
                if isinstance(heard, Decoded):
                    finding.survey.add(heard)
