"""The binary protocol, its documented vectors, and both reference encoders."""

import json
import random
import re
import struct
import subprocess
import zlib

import pytest
from cobs import cobs

from firmware_bridge.binary import BinaryDecoder
from tests.sources.boards import packets
from tests.support.broker import ROOT

FRAMES = [{"temp": 70 + i / 4, "vib": -i / 8, "accel": [i, 0, -0.5]} for i in range(200)]
SKETCH = ROOT / "firmware_bridge/firmware/arduino/IhomerSensor"
# Just enough of Arduino for the sketch, then the documented vectors, then bursts across COBS block ends.
HOST_PROGRAM = """
#include <math.h>
#include <stdint.h>
#include <stdio.h>
struct Print {
  void begin(long) {}
  void write(const uint8_t* data, size_t size) { fwrite(data, 1, size, stdout); }
} Serial;
enum { A0, A1 };
unsigned long micros() { static unsigned long now; return now += 50; }
int analogRead(int pin) { static int count; return pin == A0 ? 256 : count++; }
#include "IhomerSensor.ino"
int main() {
  IhomerLink<Print> link(Serial);
  link.begin("temp,vib"); link.reading(71.25); link.reading(0.5); link.end();
  link.begin("ts,temp,labels.bearing"); link.time(1767225600); link.reading(NAN); link.reading(1); link.end();
  const int16_t counts[] = {0, 100, -100, 32767};
  link.begin("accel[4h]"); link.burst(counts, 4, 0.25); link.end();
  link.begin("accel[2]"); link.reading(1.5); link.reading(-2); link.end();
  int16_t dense[400];
  for (int16_t& count : dense) count = 257;
  for (int length = 100; length < 400; length++) {
    char layout[20];
    snprintf(layout, sizeof layout, "%s[%dh]", length % 2 ? "a" : "ab", length / 2 * 2);
    link.begin(layout); link.burst(dense, length / 2 * 2, 1); link.end();
  }
  setup();
  loop();
}
"""


def documented_vectors():
    page = (ROOT / "docs/binary-protocol.md").read_text()
    vectors = re.findall(r"^frame +(.+)\nwire +([0-9a-f \n]+)$", page, re.MULTILINE)
    assert len(vectors) == 4
    return [json.loads(frame) for frame, _ in vectors], [bytes.fromhex(wire) for _, wire in vectors]


def sealed(layout, body=b"", *, version=1, sequence=0):
    packet = struct.pack("<BHH", version, sequence, len(layout)) + layout + body
    return cobs.encode(packet + struct.pack("<I", zlib.crc32(packet))) + b"\0"


def test_whole_and_byte_by_byte():
    data, decoder = b"".join(packets(FRAMES)), BinaryDecoder()
    assert BinaryDecoder().feed(data) == (FRAMES, [])
    assert [frame for byte in data for frame in decoder.feed(bytes([byte])).frames] == FRAMES
    assert decoder.counters["gaps"] == decoder.counters["damaged"] == 0


def test_noise_costs_only_the_packets_it_hits_and_they_are_counted():
    rng, sent, decoder = random.Random(0), packets(FRAMES), BinaryDecoder()
    hit = set(rng.sample(range(1, 199), 60))
    for number in hit:
        packet, at = sent[number], rng.randrange(1, len(sent[number]) - 2)
        flipped = bytes([packet[at] ^ 1 << rng.randrange(8)])
        sent[number] = packet[:at] + rng.choice([flipped + packet[at + 1 :], packet[at + 1 :], b""])
    frames, _ = decoder.feed(b"rst:0x1 boot\r\n" + b"".join(sent))
    assert frames == [frame for number, frame in enumerate(FRAMES) if number not in hit]
    assert decoder.counters["missed"] == 60
    assert decoder.counters["gaps"] == sum(number - 1 not in hit for number in hit)


def test_a_wrapped_sequence_is_no_gap_and_a_reboot_is_a_restart():
    decoder = BinaryDecoder()
    decoder.feed(b"".join(sealed(b"a", bytes(4), sequence=n) for n in (65534, 65535, 0, 1, 0, 1, 4)))
    assert [decoder.counters[name] for name in ("restarts", "gaps", "missed")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        (sealed(b"a", bytes(4), version=2), "protocol version 2"),
        (sealed(b"a,b", bytes(4)), "4 bytes of values, where the layout needs 8"),
        (sealed(b"a,a", bytes(8)), "a name twice"),
        (sealed(b"a[0]"), "not NAME"),
        (sealed(b"a," * 5000), "more than 4096 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_packet_that_cannot_be_read_says_why(packet, cause):
    frames, (refusal,) = BinaryDecoder().feed(packet)
    assert not frames and cause in refusal


def test_the_documented_vectors_decode_and_are_what_micropython_sends():
    frames, wires = documented_vectors()
    assert BinaryDecoder().feed(b"".join(wires)) == (frames, [])
    frames[2] = {"accel": ([0, 100, -100, 32767], 0.25)}
    assert packets(frames) == wires


def test_micropython_bursts_across_cobs_block_ends():
    frames = [{name: ([257] * length, 1)} for length in range(100, 300) for name in ("a", "ab")]
    expected = [{name: counts for name, (counts, _) in frame.items()} for frame in frames]
    assert BinaryDecoder().feed(b"".join(packets(frames))) == (expected, [])


def test_the_arduino_sketch_compiled_on_the_host(tmp_path):
    compiler = ["g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-I", SKETCH, "-x", "c++", "-"]
    subprocess.run([*compiler, "-o", tmp_path / "board"], input=HOST_PROGRAM.encode(), check=True)
    data = subprocess.check_output(tmp_path / "board")
    assert data.startswith(b"".join(documented_vectors()[1]))
    frames, refusals = BinaryDecoder().feed(data)
    assert not refusals
    assert [list(frame.values()) for frame in frames[4:-1]] == [
        [[257] * (n // 2 * 2)] for n in range(100, 400)
    ]
    assert frames[-1]["temp"] == 75
    assert frames[-1]["accel"] == pytest.approx([count * 5 / 1024 / 0.3 for count in range(512)])
