"""MQTT messages as gateways send them."""

import json
import math

import msgpack
import pytest

from agent.config.checking import typed
from agent.errors import InputError
from agent.sources.settings import Source
from agent.sources.topics import TopicDecoder

FRAME = {"ts": 1767225600.5, "temp": 71.2, "vib": 0.4, "labels": {"bearing": True}}


class TopicFeed:
    def __init__(self, categories=(), **source):
        self.complaints = []
        self.decoder = TopicDecoder(typed(source, Source), "own", categories, self.complaints.append)

    def __call__(self, payload, topic="own", now=0, retained=False):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return self.decoder.decode(topic, payload, retained=retained, now=now)


@pytest.fixture
def pair():
    return TopicFeed(topics={"temp": "t", "vib": "v"}, stale_after="1m")


@pytest.mark.parametrize(
    "encode", [msgpack.packb, lambda value: b"\xef\xbb\xbf " + json.dumps(value).encode()]
)
def test_a_frame_or_a_list_of_frames(encode):
    assert TopicFeed()(encode(FRAME)) == [FRAME]
    assert TopicFeed()(encode([FRAME, {"temp": math.inf}])) == [FRAME, {"temp": None}]


def test_a_bad_item_does_not_cost_the_rest_of_its_list():
    feed = TopicFeed()
    assert feed([FRAME, 7]) == [FRAME] and feed.decoder.counters["bad_items"] == 1


def test_labels_in_a_list_are_refused_with_the_right_form():
    feed = TopicFeed()
    assert feed({"temp": 1, "labels": ["bearing"]}) == [{"temp": 1}]
    assert "labels are an object" in feed.complaints[0]


def test_filters():
    assert TopicFeed().decoder.filters == ["own"]
    assert TopicFeed(topic="tele/+/SENSOR").decoder.filters == ["tele/+/SENSOR"]
    assert TopicFeed(topics={"a": "x", "b": "x", "c": "y"}).decoder.filters == ["x", "y"]
    assert TopicFeed(serial="/dev/ttyUSB0").decoder.filters == []


def test_tasmota():
    sent = {"Time": "2026-01-01T00:00:00", "DS18B20": {"Temperature": 21.5}, "ENERGY": {"Power": [10, 20]}}
    (frame,) = TopicFeed(topic="t", fields={"temp": "DS18B20.Temperature"})(sent)
    assert (frame["temp"], frame["ENERGY.Power.1"], frame["Time"]) == (21.5, 20, sent["Time"])


def test_a_gateway_s_words_do_not_cost_the_frame():
    sent = {"run": "ON", "door": "closed", "temp": "unavailable", "vib": None, "amps": " 2.5", "mode": "off"}
    assert TopicFeed(["mode"], topic="t")(sent) == [
        {"run": 1, "door": 0, "temp": None, "vib": None, "amps": 2.5, "mode": "off"}
    ]


def test_a_field_can_be_a_label_or_the_time():
    feed = TopicFeed(topic="t", fields={"labels.leak": "water_leak", "ts": "last_seen"})
    assert feed({"water_leak": "ON", "last_seen": 5}) == [{"ts": 5, "labels": {"leak": True}}]
    assert TopicFeed()({"temp": 1, "labels.leak": 0}) == [{"temp": 1, "labels": {"leak": 0}}]


def test_a_topic_can_be_a_label():
    feed = TopicFeed(topics={"temp": "t", "labels.leak": "l"})
    assert feed(b"ON", "l") + feed(1, "t") == [{"temp": 1, "labels": {"leak": True}}]


def test_a_retained_frame_is_passed_over():
    feed = TopicFeed()
    assert feed(FRAME, retained=True) == [] and feed.decoder.counters["retained"] == 1


def test_equal_readings_without_a_time_all_count():
    feed, frame = TopicFeed(), {"temp": 71.2}
    assert feed(frame) == feed(frame) == [frame]


def test_a_sensor_s_resend_is_known_by_its_time():
    feed = TopicFeed()
    assert [len(feed(FRAME | {"ts": 1767225600 + second})) for second in (0, 1, 0, 1, 2)] == [1, 1, 0, 0, 1]


@pytest.mark.parametrize("frames", [[(5, 1), (5, 1)], [(1767225600, 1), (1767225600, 2), (1767225600, 1)]])
def test_an_uptime_or_a_coarse_clock_proves_no_resend(frames):
    feed = TopicFeed()
    assert all(feed({"ts": ts, "temp": temp}) for ts, temp in frames)


def test_bare_numbers_make_a_frame_once_each_has_come(pair):
    for now in (0, 10):
        assert pair(b"71.2", "t", now) == []
        assert pair(b"0.4\n", "v", now) == [{"temp": 71.2, "vib": 0.4}]
    assert pair(b"None", "t", 20) + pair(b"nan", "v", 20) == [{"temp": None, "vib": None}]


def test_a_slow_channel_repeats_until_it_is_stale_and_no_reading_is_lost(pair):
    pair(9, "v", 0)
    frames = [frame for now in range(0, 100, 10) for frame in pair(now, "t", now)]
    assert frames == [{"temp": now, "vib": 9 if now <= 60 else None} for now in range(0, 100, 10)]


def test_readings_far_apart_never_share_a_frame(pair):
    pair(1, "t", 0)
    assert pair(2, "v", 500) == [{"temp": 1, "vib": None}, {"temp": None, "vib": 2}]


def test_a_retained_switch_holds_and_a_retained_number_does_not():
    feed = TopicFeed(topics={"temp": "t", "vib": "v", "run": "r"}, stale_after=60)
    assert feed(b"ON", "r", retained=True) == feed(b"5", "v", retained=True) == []
    assert feed(1, "t", 0) + feed(2, "t", 900) == [{"temp": n, "vib": None, "run": 1} for n in (1, 2)]


def test_channels_from_the_objects_of_several_devices():
    feed = TopicFeed(topics={"temp": "a", "humidity": "a", "vib": "b"}, fields={"vib": "strength"})
    assert feed({"temp": 20, "humidity": 50, "battery": 90}, "a") == []
    assert feed({"strength": 3, "temp": 99}, "b") == [{"temp": 20, "humidity": 50, "vib": 3}]


def test_junk_on_one_topic_spoils_no_frame(pair):
    pair(1, "t")
    assert pair(b"hot", "v") == [{"temp": 1, "vib": None}]
    assert pair.complaints == ["vib is 'hot', not a number"]


def test_a_topic_for_each_tag_with_its_quality(pair):
    pair({"value": 1, "quality": 192}, "t")
    assert pair({"Value": 9, "StatusCode": 2**31}, "v") == [{"temp": 1, "vib": None}]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "empty"),
        (b"71.2", "a frame is an object"),
        (b"[1, 2]", "a list must hold frames"),
        (b'{"temp": 7', "not valid JSON"),
        (b"\x82\xa4temp", "not valid msgpack"),
        (b" " * 2**21, "past the limit"),
        (b"[" * 30_000, "nested too deeply"),
        (b'{"a":' * 20 + b"1" + b"}" * 20, "nested more than 8 deep"),
        (b'{"a":' + b"[" * 20 + b"]" * 20 + b"}", "nested more than 8 deep"),
        (b"\x91" * 5000 + b"\x01", "not valid msgpack"),
        (msgpack.packb([{}] * 100_000), "objects and lists"),
        (json.dumps(dict.fromkeys(range(5000), 1)).encode(), "more than 4096 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(payload, cause):
    with pytest.raises(InputError, match=cause):
        TopicFeed()(payload)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"serial": "/dev/x", "topic": "t"}, "one of"),
        ({"modbus": {"registers": {"a": {"address": 0}}}}, "either"),
        ({"topic": "a/#/b"}, "not a topic"),
        ({"topic": "a\nb"}, "not a topic"),
        ({"topics": {"a": "x/+"}}, "no . or #"),
        ({"topic": "t", "format": "csv"}, "serial port"),
    ],
)
def test_a_source_that_cannot_work_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        typed(source, Source)
