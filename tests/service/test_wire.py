"""Inbound MQTT framing, acknowledgements and the inbox's limits."""

import random

import pytest

from agent.config import MqttSettings
from agent.link import inbox as inbox_module
from agent.link.client import V311
from agent.link.connection import dial
from agent.link.inbox import MAX_BYTES, OVERLOAD_AFTER, Inbox
from agent.link.paho_socket import put_between
from agent.link.wire import MAX_PACKET_BYTES, Wire
from tests.support.waiting import wait_until

PING_ANSWER = b"\xd0\x00"


def publish(topic, payload, packet_id=0, *, flags=0, properties=b""):
    body = len(topic).to_bytes(2) + topic + (packet_id.to_bytes(2) if packet_id else b"")
    body += bytes([len(properties)]) + properties + payload
    digits = [len(body) >> shift & 127 for shift in range(0, len(body).bit_length(), 7)]
    length = bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])
    return bytes([0x30 | 2 * bool(packet_id) | flags]) + length + body


def acknowledgements(*packet_ids):
    return b"".join(b"\x40\x02" + packet_id.to_bytes(2) for packet_id in packet_ids)


def connected():
    inbox = Inbox(lambda topic: topic == "labels")
    return Wire(None, inbox, mqtt5=True), inbox


STREAM = (
    publish(b"frames", b"a" * 300, 7, flags=8)
    + PING_ANSWER
    + publish(b"frames", b"", flags=1, properties=b"\x01\x01")
    + publish(b"labels", b"c")
)


@pytest.mark.parametrize("size", [1, 3, len(STREAM)])
def test_messages_are_the_same_however_the_stream_is_cut(size):
    wire, inbox = connected()
    for start in range(0, len(STREAM), size):
        wire.feed(STREAM[start : start + size])
    assert [message[:5] for message in iter(inbox.take, None)] == [
        ("frames", b"a" * 300, False, True, 7),
        ("frames", b"", True, False, 0),
        ("labels", b"c", False, False, 0),
    ]
    assert (wire.for_paho, wire.unsent) == (PING_ANSWER, b"")


def test_acknowledgements_keep_their_order_unless_a_request_steps_aside():
    wire, inbox = connected()
    for packet_id, topic in enumerate([b"frames", b"labels", b"frames", b"labels", b"frames"], 1):
        wire.feed(publish(topic, b"x", packet_id))
    first, second, *later = [message.receipt for message in iter(inbox.take, None)]
    for receipt in reversed(later):
        receipt.acknowledge()
    assert wire.unsent == b""
    first.acknowledge()
    assert wire.unsent == acknowledgements(1)
    second.step_aside()
    assert wire.unsent == acknowledgements(1, 3, 4, 5)
    second.acknowledge()
    assert wire.unsent == acknowledgements(1, 3, 4, 5, 2)


def test_a_huge_message_is_cut_short_and_the_next_is_whole():
    wire, inbox = connected()
    stream = publish(b"frames", bytes(3 * MAX_PACKET_BYTES), 1) + publish(b"frames", b"next", 2)
    for start in range(0, len(stream), 50_000):
        wire.feed(stream[start : start + 50_000])
    huge, small = iter(inbox.take, None)
    assert 2**20 < len(huge.payload) <= MAX_PACKET_BYTES
    assert (small.payload, small.packet_id) == (b"next", 2)


def test_paho_still_does_all_its_reading_and_writing_through_the_wire(broker):
    """This fails if a release of paho changes the private attribute that `put_between` sets."""
    client = dial(MqttSettings(port=broker.port), "test", V311, "status", None)
    with client.socket() as sock:
        put_between(client, wire := Wire(sock, Inbox(bool), mqtt5=False))
        wait_until(wire.read)
        assert wire.for_paho and not client.is_connected()
        client.loop_read()
        assert client.is_connected() and not wire.for_paho
        sent = client.publish("topic", b"payload", qos=1)
        assert wire.unsent.endswith(b"payload")
        wire.feed(acknowledgements(sent.mid))
        client.loop_read()
        assert sent.is_published()


def test_ten_thousand_damaged_streams_end_the_connection_at_worst():
    chance, refused = random.Random(0), 0
    for _ in range(10_000):
        stream = bytearray(STREAM[chance.choice([0, 300, 314]) :])
        at = chance.randrange(len(stream))
        stream[at : at + chance.randrange(4)] = chance.randbytes(chance.randrange(8))
        try:
            connected()[0].feed(bytes(stream))
        except ConnectionError:
            refused += 1
    assert 0 < refused < 10_000


def test_a_full_inbox_holds_the_broker_back_and_only_lasting_overload_drops_qos_0_frames(monkeypatch):
    monkeypatch.setattr(inbox_module.time, "monotonic", lambda: now)
    (wire, inbox), now, frame = connected(), 0.0, bytes(MAX_BYTES // 20)
    while inbox.has_room():
        wire.feed(publish(b"frames", frame))
    now = OVERLOAD_AFTER - 1
    assert (inbox.has_room(), inbox.dropped, len(inbox)) == (False, 0, 20)
    now = OVERLOAD_AFTER + 1
    assert inbox.has_room()
    wire.feed(publish(b"frames", frame) * 5 + publish(b"frames", frame, 1) + publish(b"labels", b"x"))
    assert (inbox.dropped, len(inbox)) == (5, 22)
