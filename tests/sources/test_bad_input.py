"""10,000 seeded bad inputs for each parser: a refusal or a frame, and never a crash."""

import json
import random
import struct
import zlib
from contextlib import suppress

import msgpack
import msgspec
import pytest
from cobs import cobs

from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.settings import MonitorSettings, Waveform
from agent.sources.settings import Source
from agent.sources.shaping import Shaper
from agent.sources.topics import TopicDecoder
from firmware_bridge.binary import BinaryDecoder
from firmware_bridge.lines import LineDecoder
from tests.sources.boards import packets

FRAME = {"ts": 1767225600, "temp": 71.2, "vib": {"x": ["ON", None]}, "labels": {"bearing": True}}
BURST = {"temp": 1.5, "accel": [i % 5 for i in range(32)]}
SETTINGS = MonitorSettings(["temp", "vib"], ["bearing"], waveforms={"accel": Waveform(1000, lines={"a": 50})})
PIECES = [
    *(bytes([byte]) for byte in b'{}[]":,;\t\n\r\\ -.e\x00\x1b\x81\x91\xc1\xc7\xd6\xdd\xff'),
    *(b"nan", b"ovf", b"1e999", b"9" * 400, b"\\ud800", b"null", b"labels.", b"ts", "٣é".encode()),
]


def mutations(*samples):
    rng = random.Random(0)
    for _ in range(10_000):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice((0, 1, 1, 5))] = rng.choice([rng.choice(PIECES), rng.randbytes(1), b""])
        yield bytes(data)


def accepted(frames):
    """How many of the frames the monitor takes. All must read back from a recording as they were."""
    builder = FrameBuilder(SETTINGS)
    for frame in frames:
        assert msgspec.json.decode(msgspec.json.encode(frame)) == frame
        with suppress(InputError):
            builder.add(frame)
    return len(builder.take())


@pytest.mark.parametrize(
    "samples",
    [
        (json.dumps(FRAME).encode(), json.dumps([BURST]).encode()),
        (b"temp:71.2,vib:0.4", b"temp: nan\tvib: -1e3 labels.bearing:1"),
        (b'"temp",vib\n71.2,0.4', b"71,2;0,4", b"71.2 0.4", b"2026-01-01T00:00:00Z,3"),
    ],
    ids=["json", "plotter", "csv"],
)
def test_lines(samples):
    decoder, count = LineDecoder(), 0
    for data in mutations(*samples):
        frames, refusals = Shaper(Source()).shape_all(decoder.feed(data + b"\n"))
        assert all(cause.isprintable() and len(cause) < 500 for cause in refusals)
        count += accepted(frames)
    assert 0 < count < 10_000
    assert decoder.feed(b'{"temp": 1}\n').frames == [{"temp": 1}]


def test_packets_damaged_on_the_wire_give_no_other_frame():
    decoder = BinaryDecoder()
    assert all(frame == BURST for data in mutations(*packets([BURST])) for frame in decoder.feed(data).frames)
    assert decoder.counters["damaged"] > 9000


def test_packets_that_are_wrong_under_a_sound_crc():
    sent = packets([{"ts": 5, "temp": 1, "labels.bearing": 1}, BURST, {"accel": ([3] * 32, 0.5)}])
    decoder, count = BinaryDecoder(), 0
    for data in mutations(*(cobs.decode(packet.strip(b"\0"))[:-4] for packet in sent)):
        decoded = decoder.feed(cobs.encode(data + struct.pack("<I", zlib.crc32(data))) + b"\0")
        count += accepted(Shaper(Source()).shape_all(decoded).frames)
    assert 0 < count < 10_000


@pytest.mark.parametrize(
    ("source", "samples"),
    [
        (Source(), (json.dumps(FRAME).encode(), json.dumps([BURST]).encode())),
        (Source(), (msgpack.packb(FRAME), msgpack.packb([BURST]))),
        (Source(topics={"temp": "t", "vib": "v"}), (b"71.2", b"ON", b'"3"', json.dumps(FRAME).encode())),
    ],
    ids=["json", "msgpack", "bare"],
)
def test_messages(source, samples):
    decoder, count = TopicDecoder(source, "t"), 0
    for now, data in enumerate(mutations(*samples)):
        try:
            frames = decoder.decode("tv"[now % 2], data, retained=now % 9 == 0, now=now)
        except InputError as error:
            assert str(error).isprintable() and len(str(error)) < 500
        else:
            count += accepted(frames)
    assert 0 < count < 10_000
