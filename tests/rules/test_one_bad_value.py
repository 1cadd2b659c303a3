"""One bad value costs only that value, in every source and in logs."""

import json
import random
from contextlib import suppress

import msgpack
import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.settings import MonitorSettings
from agent.sources.settings import Source
from agent.sources.shaping import Shaper
from agent.sources.topics import TopicDecoder
from firmware_bridge.lines import LineDecoder
from tests.sources.rtu_slave import Slaves
from tests.sources.test_modbus import device, poll
from tests.support.logs import read_logs

NAMES = ["temp", "vib", "amps", "gear"]
SETTINGS = MonitorSettings(NAMES, categories={"gear": ["0", "1", "2"]})
MARKS = ["ERR", "#ERR", "---", "E-01", "N/A", "nan", "ovf", "?"]
WORDS = [*MARKS, "", "FAIL", "sensor error", "1.2.3", "1.#INF", "-nan(ind)", "1e999"]
DEEP = json.loads('{"a":' * 12 + "1" + "}" * 12)
OBJECTS = [*WORDS, None, [], [1, 2], {"error": 5}, DEEP, 10**400]
PACKED = [*WORDS, None, DEEP, b"\xd7\x6d\xf8", {1: 2}, msgpack.ExtType(5, b"x"), float("inf")]


def walk(seed, bad_values):
    """The rows as sent, and as they should be read. Sensors fail and recover, but never all at once."""
    rng, failing, sent, meant = random.Random(seed), {}, [], []
    for _ in range(150):
        if rng.random() < 0.5 or not sent:
            failing = {name: rng.choice(bad_values) for name in rng.sample(NAMES, rng.randint(0, 2))}
        row = {name: round(rng.uniform(-50, 50), 2) for name in NAMES} | {"gear": rng.randrange(3)}
        sent.append(row | failing)
        meant.append([np.nan if name in failing else row[name] for name in NAMES])
    sent[:2], meant[:2] = [sent[0]] * 2, [meant[0]] * 2  # a line is known from a banner by coming again
    return sent, meant


def built(frames):
    builder = FrameBuilder(SETTINGS)
    for frame in frames:
        builder.add(frame)
    return builder.take().readings


def pairs(form, between):
    return lambda row: between.join(form.format(*pair) for pair in row.items())


LINES = {
    "json": (json.dumps, OBJECTS),
    "json, printed by hand": (lambda row: "{" + pairs('"{}": {}', ", ")(row) + "}", WORDS),
    "plotter": (pairs("{}:{}", ","), WORDS),
    "plotter, spaces": (pairs("{}: {}", " "), MARKS),
    "csv": (pairs("{1}", ","), WORDS),
    "csv, tabs": (pairs("{1}", "\t"), WORDS),
    "csv, spaces": (pairs("{1}", " "), MARKS),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", LINES)
def test_on_a_port_that_is_replugged(form, seed):
    line, bad_values = LINES[form]
    sent, meant = walk(seed, bad_values)
    decoder, shaper, frames = LineDecoder(columns=NAMES), Shaper(Source(), ["gear"]), []
    for number, row in enumerate(sent):
        if number % 40 == 0:
            decoder.restart()
            decoder.feed(b"\n")
        frames += shaper.shape_all(decoder.feed(line(row).encode() + b"\r\n")).frames
    np.testing.assert_array_equal(built(frames), meant)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", [form for form in LINES if form != "csv, spaces"])
def test_in_a_log(form, seed, tmp_path):
    line, bad_values = LINES[form]
    sent, meant = walk(seed, [value for value in bad_values if value is not DEEP])
    header = [line(dict(zip(NAMES, NAMES, strict=True)))] if "csv" in form else []
    log = read_logs(tmp_path, "\n".join([*header, *map(line, sent)]), settings=SETTINGS)
    readings = np.vstack([frames.readings for frames in log.items])
    np.testing.assert_array_equal(np.where(np.isinf(readings), np.nan, readings), meant)  # out of any range


def as_tags(rows):
    return {"values": [{"id": name, "v": value, "q": True} for name, value in rows[0].items()]}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("encode", "bad_values", "size"),
    [
        (lambda rows: json.dumps(rows[0]).encode(), OBJECTS, 1),
        (
            lambda rows: json.dumps([7, dict.fromkeys(map(str, range(5000)), "x"), *rows]).encode(),
            OBJECTS,
            50,
        ),
        (lambda rows: json.dumps(rows).encode().replace(b"ERR", b"\xb0"), WORDS, 3),
        (lambda rows: msgpack.packb([*rows, None]), PACKED, 3),
        (lambda rows: json.dumps(as_tags(rows)).encode(), OBJECTS, 1),
    ],
    ids=["json", "a list with bad frames", "not utf-8", "msgpack", "tags"],
)
def test_in_messages(encode, bad_values, size, seed):
    sent, meant = walk(seed, bad_values)
    decoder, frames = TopicDecoder(Source(), "t", ["gear"]), []
    for start in range(0, len(sent), size):
        decoder.watch(SETTINGS)
        frames += decoder.decode("t", encode(sent[start : start + size]), retained=False, now=start)
    np.testing.assert_array_equal(built(frames), meant)


@pytest.mark.parametrize("seed", range(5))
def test_on_topics_that_share_a_frame(seed):
    sent, meant = walk(seed, WORDS)
    decoder, frames = TopicDecoder(Source(topics=dict(zip(NAMES, "aabb", strict=True))), "", ["gear"]), []
    for now, row in enumerate(sent):
        for topic in "ab":
            with suppress(InputError):
                frames += decoder.decode(topic, json.dumps(row).encode(), retained=False, now=now)
    np.testing.assert_array_equal(built(frames), meant)


def test_in_modbus_registers(port):
    rng, words = random.Random(0), {}
    registers = {name: {"address": address} for address, name in enumerate(NAMES)}
    with Slaves({1: words}).on(port) as where, device(where, registers=registers, timeout=20) as polled:
        for _ in range(40):
            words |= {address: rng.randrange(3) for address in range(4)}
            words[bad := rng.randrange(4)] = rng.choice([None, 0xFFFF])
            (readings,) = built([poll(polled)])
            assert all(readings[address] == words[address] for address in words if address != bad)
            assert not readings[bad] < 1e38
