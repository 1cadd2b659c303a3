"""Text from sketches: each format whole, byte by byte, and with noise."""

import doctest
import json
import random
import tracemalloc

import pytest

from firmware_bridge import lines
from firmware_bridge.decoder import MAX_BYTES
from firmware_bridge.lines import LineDecoder

FRAMES = [{"temp": 70 + i / 4, "vib": -i / 8} for i in range(200)]
COLUMNS = ["temp", "vib"]
# name -> (header, line, columns in the config)
FORMATS = {
    "json": ("", '{{"temp": {temp}, "vib": {vib}}}', []),
    "json list": ("", '[{{"temp": {temp}, "vib": {vib}}}]', []),
    "plotter": ("", "temp:{temp},vib:{vib}", []),
    "plotter, tabs": ("", "temp:{temp}\tvib:{vib}\t", []),
    "plotter, spaces": ("", "temp: {temp} vib: {vib}", []),
    "plotter, labels line": ("temp vib", "{temp} {vib}", []),
    "plotter, labels with colons": ("temp:,vib:", "{temp},{vib}", []),
    "csv, header": ("temp,vib", "{temp},{vib}", []),
    "csv, quoted header": ('"temp", "vib"', "{temp}, {vib}", []),
    "csv, BOM": ("\ufefftemp,vib", "{temp},{vib}", []),
    "csv, trailing commas": ("temp,vib,", "{temp},{vib},", []),
    "csv, columns": ("", "{temp},{vib}", COLUMNS),
    "csv, header in another order": ("vib;temp", "{vib};{temp}", COLUMNS),
}
BANNER = (
    b"\xe0\x1c\x00\xfe\x84rl\r\nets Jun  8 2016 00:22:57\r\n\r\nrst:0x1 (POWERON_RESET),boot:0x13\r\n"
    b"configsip: 0, SPIWP:0xee\r\nmode:DIO, clock div:1\r\nload:0x3fff0030,len:1184\r\n"
    b"ho 0 tail 12 room 4\r\nentry 0x400805e4\r\nSensor ready\r\nStarted at 12:30\r\n[INFO] up\r\n"
)


def stream(name, end="\r\n"):
    header, line, columns = FORMATS[name]
    return LineDecoder(columns=columns), end.join([header, *(line.format(**f) for f in FRAMES), ""]).encode()


def read(data, **options):
    return LineDecoder(**options).feed(b"\n" + data + b"\n")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", FORMATS)
def test_whole_and_byte_by_byte(name, end):
    decoder, data = stream(name, end)
    whole = decoder.feed(data)
    assert whole.frames == FRAMES
    decoder, _ = stream(name)
    steps = [decoder.feed(data[i : i + 1]) for i in range(len(data))]
    assert [frame for step in steps for frame in step.frames] == FRAMES
    assert [cause for step in steps for cause in step.refusals] == whole.refusals


@pytest.mark.parametrize("name", FORMATS)
def test_a_boot_banner_gives_no_readings_before_or_between_frames(name):
    decoder, data = stream(name)
    assert decoder.feed(BANNER + data + BANNER + data).frames == FRAMES + FRAMES


@pytest.mark.parametrize("name", FORMATS)
def test_noise_costs_only_the_lines_it_hits_and_changes_no_value(name):
    decoder, data = stream(name)
    rng, rows = random.Random(0), data.splitlines(keepends=True)
    hit = set(rng.sample(range(2, len(rows)), 40))
    for row in hit:
        at = rng.randrange(1, len(rows[row]) - 2)
        rows[row] = rows[row][:at] + bytes(rng.choices(b"\x00\x01\xfe\xff", k=3)) + rows[row][at:]
    frames, refusals = decoder.feed(b"".join(rows))
    assert frames == [frame for row, frame in enumerate(FRAMES, 1) if row not in hit]
    assert len(refusals) >= 40


@pytest.mark.parametrize("name", ["json", "plotter", "plotter, spaces", "csv, columns"])
def test_a_port_opened_mid_line_never_yields_the_half_line(name):
    data = stream(name)[1].lstrip()
    for cut in range(1, data.index(b"\r")):
        assert stream(name)[0].feed(data[cut:]).frames == FRAMES[1:]


@pytest.mark.parametrize(("name", "lost"), [("json", 0), ("plotter", 0), ("csv, columns", 1)])
def test_the_first_line_counts_where_it_is_provably_whole(name, lost):
    decoder, data = stream(name)
    assert decoder.feed(data.lstrip()).frames == FRAMES[lost:]


def test_a_restart_forgets_the_half_line_before_it():
    decoder = LineDecoder(columns=COLUMNS)
    decoder.feed(b"\n1,2\n7")
    decoder.restart()
    assert decoder.feed(b"1.5,3\n4,5\n").frames == [{"temp": 4, "vib": 5}]


@pytest.mark.parametrize("word", ["nan", "NaN", "ovf", "inf", "-inf", "Infinity"])
@pytest.mark.parametrize("line", ['{"temp": %s, "vib": 0.4}', "temp:%s,vib:0.4", "%s,0.4"])
def test_a_value_that_the_board_could_not_print_is_missing(line, word):
    assert read((line % word).encode(), columns=COLUMNS).frames == [{"temp": None, "vib": 0.4}]


def test_json_keeps_ts_labels_and_text():
    frame = {"ts": "2026-01-01T00:00:00Z", "info": 'nan "inf"', "labels": {"bearing": True}}
    data = json.dumps(frame | {"temp": float("nan")}).encode()
    assert read(b"\x00\xff" + data).frames == [frame | {"temp": None}]


@pytest.mark.parametrize(
    ("data", "frames"),
    [
        (b"ts;temp\n2026-01-01 00:00:00;71,5", [{"ts": "2026-01-01 00:00:00", "temp": 71.5}]),
        (b"temp,vib\n,0.4\n71,", [{"temp": None, "vib": 0.4}, {"temp": 71, "vib": None}]),
        ("Motor temp (°C): 71, vib: 1e-3".encode(), [{"Motor temp (°C)": 71, "vib": 0.001}]),
        (b">3V3:3.3,5V:4.9", [{"3V3": 3.3, "5V": 4.9}]),
        (b"temp,run\n7#1,ON\n71,ON", [{"temp": 71, "run": "ON"}]),
        (b"temp,vib\n71,", [{"temp": 71, "vib": None}]),
        (b"511\n512\nOverheat\n513", [{"value1": 512}, {"value1": 513}]),
        (b"Sensor ready\n1,2\n3,4", [{"value1": 3, "value2": 4}]),
    ],
)
def test_lines_as_sketches_print_them(data, frames):
    assert read(data).frames == frames


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"temp": 7', "not valid JSON"),
        (b'{"a":' * 20_000, "nested too deeply"),
        (b"[" + b"{}," * 40_000 + b"{}]", "objects and lists"),
        (b"temp:71.2,vib:0.temp:71.2,vib:0.4", "not name:number pairs"),
        (b"temp:71.2,temp:71.3,vib:0.4", "comes twice"),
        (b"temp:1_0,vib:1", "not name:number pairs"),
        (b"71.2,071.3,0.4", "3 values for 2 columns"),
        (b"71.2 0x4", "text among the numbers"),
        (b"1," * 5000, "more than 4096 values"),
        (b"\xfe\x84\x1b[2J", "check the baud rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_the_next_line_is_read(line, cause):
    frames, (refusal,) = read(line + b"\n1,2", columns=COLUMNS)
    assert cause in refusal and refusal.isprintable()
    assert frames == [{"temp": 1, "vib": 2}]


def test_a_set_format_refuses_the_others():
    data = b'{"a": 1}\nb:2\n3'
    for format, frames in {"json": [{"a": 1}], "csv": [{"c": 3}], "plotter": [{"b": 2}, {"c": 3}]}.items():
        assert read(data, format=format, columns=["c"]).frames == frames


def test_bytes_without_a_line_end_take_bounded_memory():
    decoder = LineDecoder()
    tracemalloc.start()
    for _ in range(400):
        decoder.feed(b"7" * 65536)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    frames, (refusal,) = decoder.feed(b'\n{"temp": 1}\n')
    assert peak < 2 * MAX_BYTES and frames == [{"temp": 1}] and "longer than" in refusal


def test_the_docstring_example():
    assert tuple(doctest.testmod(lines)) == (0, 1)
