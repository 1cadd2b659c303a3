"""Gateways' lists of tags, over MQTT and in logs."""

import json
import random
import tracemalloc

import pytest

from agent.config import AssetConfig
from agent.config.checking import typed
from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.sources.samples import SampleFinder
from agent.times import iso
from tests.sources.commands import listening, run
from tests.sources.test_through_the_agent import frames_counted
from tests.sources.test_topics import TopicFeed
from tests.support.logs import read_logs

T = 1767225600


def kepware(tags, ts):
    values = [{"id": name, "v": value, "q": good, "t": ts * 1000} for name, value, good in tags]
    return {"timestamp": ts * 1000, "values": values}


def _data_value(value, good, ts):
    status = {} if good else {"StatusCode": {"Symbol": "BadNoCommunication", "Code": 0x80310000}}
    return {"Value": value, "SourceTimestamp": iso(ts).replace("Z", ".0000000Z")} | status


def _listed(item, key=None, **envelope):
    def message(tags, ts):
        items = [item(name, value, good, ts) for name, value, good in tags]
        return {key: items} | {name: make(ts) for name, make in envelope.items()} if key else items

    return message


GATEWAYS = {
    "kepware": kepware,
    "kepware template": _listed(
        lambda n, v, g, t: {"tagname": n, "timestamp": t * 1000, "value": v if g else None}
    ),
    "ignition": _listed(
        lambda n, v, g, t: {
            "tagPath": n,
            "value": v,
            "quality": "Good" if g else "Bad_Stale",
            "timestamp": iso(t),
        }
    ),
    "opc da": _listed(lambda n, v, g, t: {"Name": n, "Value": str(v), "Quality": 192 * g}, "Tags", Time=iso),
    "sparkplug": lambda tags, ts: {
        "topic": {"groupId": "G1", "type": "DDATA"},
        "payload": _listed(
            lambda n, v, g, t: (
                {"name": n, "timestamp": t * 1000, "dataType": "Float", "value": v}
                | ({} if g else {"properties": {"Quality": {"type": "Int32", "value": -2147483132}}})
            ),
            "metrics",
            seq=lambda ts: 7,
        )(tags, ts),
    },
    "azure samples": _listed(
        lambda n, v, g, t: {"NodeId": f"ns=2;s={n}", "DisplayName": n, "Value": _data_value(v, g, t)}
    ),
    "azure pubsub": lambda tags, ts: {
        "MessageId": "27",
        "Messages": [{"DataSetWriterId": 1, "Payload": {n: _data_value(v, g, ts) for n, v, g in tags}}],
    },
    "azure iot operations": lambda tags, ts: {n: _data_value(v, g, ts) for n, v, g in tags},
    "node-red": _listed(
        lambda n, v, g, t: {
            "nodeId": n,
            "value": {"dataType": "Double", "value": v},
            "statusCode": {"value": 0 if g else 0x80000000},
            "sourceTimestamp": iso(t),
        }
    ),
    "advantech": _listed(
        lambda n, v, g, t: {"tag": n, "value": v if g else None}, "d", ts=lambda t: iso(t)[:-1] + "+0000"
    ),
    "siemens": _listed(lambda n, v, g, t: {"id": n, "qc": 3 * g, "ts": iso(t), "val": v}, "vals"),
    "teltonika": _listed(
        lambda n, v, g, t: {"timestamp": t, "addr": 4, "name": n, "data": f"[{v}]" if g else ""}, "input1"
    ),
    "history": _listed(lambda n, v, g, t: {"name": n, "values": [{"v": v, "q": g, "t": t}]}, "tags"),
}


def feed_for(*channels, **source):
    feed = TopicFeed(**source)
    feed.decoder.watch(MonitorSettings(list(channels)))
    return feed


def said(ts, **values):
    return kepware([(name, value, True) for name, value in values.items()], T + ts)


@pytest.mark.parametrize("configured", [True, False])
@pytest.mark.parametrize("gateway", GATEWAYS.values(), ids=GATEWAYS)
def test_each_gateway_over_mqtt_and_in_a_log(gateway, configured, tmp_path):
    sent = [
        [("temp", 71.5, True), ("vib", 0.25, True)],
        [("vib", 0.5, True)],
        [("temp", 999, False), ("vib", 0.75, True)],
        [("vib", 1.25, True)],
        [("temp", 72.5, True)],
    ]
    messages = [gateway(tags, T + row) for row, tags in enumerate(sent)]
    expected = {"temp": [71.5, 71.5, None, None, 72.5], "vib": [0.25, 0.5, 0.75, 1.25, 1.25]}
    feed = feed_for("temp", "vib") if configured else TopicFeed()
    frames = [frame for message in messages for frame in feed(message)]
    assert {name: [frame[name] for frame in frames] for name in frames[0]} == expected | {
        "ts": [T + row for row in range(5)]
    }
    settings = MonitorSettings(["temp", "vib"]) if configured else None
    log = read_logs(tmp_path, "\n".join(map(json.dumps, messages)), settings=settings)
    assert (log.channels, log.ts) == (expected, [T + row for row in range(5)])


def test_thingsboard_s_devices_are_kept_apart():
    sent = {name: [{"ts": T * 1000, "values": {"temp": temp}}] for name, temp in (("A", 1), ("B", 2))}
    assert feed_for("temp", fields={"temp": "B.temp"})(sent) == [{"ts": T, "temp": 2}]
    assert feed_for("temp")(sent["A"]) == feed_for("temp")(sent["A"][0]) == [{"ts": T, "temp": 1}]


def test_a_sparkplug_alias_stands_for_the_name_at_birth():
    feed = feed_for("temp")
    feed({"metrics": [{"name": "temp", "alias": 0, "value": 1}, {"name": "x", "alias": 1, "value": 5}]})
    assert feed({"metrics": [{"alias": 0, "value": 2}, {"alias": 1, "value": 6}]}) == [{"temp": 2}]
    assert feed({"metrics": [{"alias": 0, "is_null": True}]}) == [{"temp": None}]


@pytest.mark.parametrize(
    ("key", "good", "bad"),
    [
        (
            "q",
            [True, 1, 192, "192", 216.0, "GOOD", "true", None],
            [False, 0, 24, 64, "Bad", "Uncertain", "", []],
        ),
        ("StatusCode", [0, 0x00960000, "Good", "0x0"], [0x80000000, 0x40000000, -(2**31), "0x80310000"]),
        (
            "status",
            ["running", "OK", 0, "no error", "override"],
            ["BadTimeout", "error", "Comm Failure", "NOT_CONNECTED", "disconnected"],
        ),
        ("valid", [True, 1], [False, 0]),
        ("isGood", [True], [False]),
    ],
)
def test_qualities(key, good, bad):
    for quality, value in [*((each, 5) for each in good), *((each, None) for each in bad)]:
        assert feed_for("a")([{"id": "a", "v": 5, key: quality}]) == [{"a": value}], quality


def test_a_site_s_own_good_quality():
    sent, plain = [{"tag": "a", "value": 5, "quality": 0}], feed_for("a")
    assert plain(sent) == plain(sent) == [{"a": None}]
    assert len(plain.complaints) == 1 and "good_quality" in plain.complaints[0]
    assert feed_for("a", good_quality=[0])(sent) == [{"a": 5}]


def test_several_samples_of_a_tag_are_frames_in_order_of_time():
    values = [
        {"id": n, "v": v, "t": T + t} for n, v, t in [("a", 3, 2), ("a", 1, 0), ("b", 7, 0.01), ("a", 2, 1)]
    ]
    assert feed_for("a", "b")({"values": values}) == [
        {"ts": T + ts, "a": a, "b": 7} for ts, a in [(0.01, 1), (1, 2), (2, 3)]
    ]


def test_tags_that_come_one_to_a_message_make_one_frame_a_round():
    feed = feed_for("a", "b", "c")
    frames = [f for turn in range(4) for name in "abc" for f in feed({"tag": name, "value": turn})]
    assert frames[-3:] == [dict.fromkeys("abc", turn) for turn in (1, 2, 3)]


def test_neither_a_backlog_nor_a_stray_time_spoils_what_is_held():
    feed = feed_for("run", "vib")
    for message in (said(100, run=1), said(5, run=0)):
        feed(message)
    assert feed(said(101, vib=1))[0]["run"] == 1
    for message in (said(10**9, run=1), said(102, run=0)):
        feed(message)
    assert feed(said(103, vib=2))[0]["run"] == 0


def test_an_unchanged_value_with_its_old_time_does_not_stop_the_clock():
    feed = feed_for("a")
    assert [feed(said(0, a=1) | {"timestamp": T + now})[0]["ts"] for now in range(3)] == [T, T + 1, T + 2]


def test_a_retained_list_sets_only_its_switches():
    feed = feed_for("run", "temp", "vib")
    assert feed(said(0, run=True, temp=5), retained=True) == []
    assert feed(said(9, vib=1)) == [{"ts": T + 9, "run": True, "vib": 1}]


def test_other_machines_tags_make_no_frame_and_wrong_ids_are_named():
    feed = feed_for("temp")
    with pytest.raises(InputError, match=r"source\.fields.*C\.D\.temp"):
        feed(said(0, **{"C.D.temp": 1}))
    assert feed(said(1, temp=1)) and feed(said(2, other=1)) == []


def test_values_can_still_be_named_by_their_place():
    assert feed_for("values.0.v")(said(0, x=4))[0]["values.0.v"] == 4
    assert feed_for("temp", fields={"temp": "values.1.v"})(said(0, x=4, y=5))[0]["temp"] == 5
    assert feed_for("values.temp")({"ts": T, "values": {"temp": 6}})[0]["values.temp"] == 6
    assert feed_for("x", "rpm")(said(0, x=4) | {"rpm": 9}) == [{"ts": T, "x": 4, "rpm": 9}]


@pytest.mark.parametrize(
    "frame", [{"id": "m1", "value": 3}, {"name": "m1", "v": 230, "amps": 2}, {"name": "m", "status": "error"}]
)
def test_a_frame_that_resembles_a_tag_stays_a_frame(frame):
    assert TopicFeed()([frame]) == TopicFeed()(frame) == feed_for("value", "v")(frame) == [frame]


@pytest.mark.parametrize(
    ("readings", "names"),
    [
        ({"a": 1, "grid": {"p": 4, "q": 5, "v": 230}}, {"a", "grid.p", "grid.q", "grid.v"}),
        ({"a": 1, "flow": {"q": 5, "p": 2}}, {"a", "flow.q", "flow.p"}),
        ({"m": {"name": "pump", "v": 230, "amps": 2}}, {"m.v", "m.amps"}),
        ({"id": "node1", "v": 230, "t": 21.5}, {"v", "t"}),
    ],
)
def test_readings_spelt_like_a_tag_s_parts_stay_in_a_log(readings, names, tmp_path):
    log = read_logs(tmp_path, "\n".join(json.dumps({"ts": T + row} | readings) for row in range(3)))
    assert log.channels.keys() == names


def test_an_uptime_beside_tags_is_a_log_s_time(tmp_path):
    lines = [json.dumps({"time": 10 * row, "a": {"value": row, "status": "ok"}}) for row in range(3)]
    assert read_logs(tmp_path, "\n".join(lines)).ts == [0, 10, 20]


@pytest.mark.parametrize("configured", [True, False])
def test_a_list_inside_a_frame_neither_replaces_nor_displaces_its_readings(configured):
    def frame(row, name):
        return {"ts": T + row, "temp": row, "alerts": [{"name": name, "value": 99}]}

    feed = feed_for("temp", "door") if configured else TopicFeed()
    frames = feed(frame(0, "temp")) + feed([frame(1, "door"), 7, frame(2, "temp"), frame(3, "door")])
    assert [(each["ts"], each["temp"]) for each in frames] == [(T + row, row) for row in range(4)]


def test_a_tag_with_a_channel_s_name_is_not_mixed_with_the_one_that_fields_gives_it():
    assert feed_for("temp", fields={"temp": "temp2"})(said(0, temp=20, temp2=70)) == [{"ts": T, "temp": 70}]


MACHINES = {
    "keys": lambda tags: {name: {"temp": {"value": v, "quality": 192}} for name, v in tags.items()},
    "lists": lambda tags: {name: [{"tag": "temp", "value": v}] for name, v in tags.items()},
    "devices": lambda tags: {
        "devices": [{"deviceId": name, "tags": [{"tag": "temp", "value": v}]} for name, v in tags.items()]
    },
    "names": lambda tags: [{"name": name, "tags": [{"tag": "temp", "value": v}]} for name, v in tags.items()],
    "on each tag": lambda tags: [{"device": name, "tag": "temp", "value": v} for name, v in tags.items()],
}


@pytest.mark.parametrize("message", MACHINES.values(), ids=MACHINES)
def test_machines_whose_tags_share_an_id_are_kept_apart(message):
    both, feed = message({"a": 1, "b": 50}), TopicFeed()
    assert feed(both) + feed(message({"b": 51})) == [{"a.temp": 1, "b.temp": 50}, {"a.temp": 1, "b.temp": 51}]
    feed = feed_for("temp", fields={"temp": "b.temp"})
    assert feed(both) + feed(message({"a": 2})) + feed(message({"b": 51})) == [{"temp": 50}, {"temp": 51}]
    with pytest.raises(InputError, match=r"a\.temp.*b\.temp"):
        feed_for("temp")(both)


def test_frames_with_no_tag_s_key_are_not_searched(monkeypatch):
    monkeypatch.setattr(SampleFinder, "find", None)
    frame = {"ts": T, "id": "m1", "motor": {"amps": [1, 2]}, "labels": {"leak": False}}
    assert len(TopicFeed()(frame) + TopicFeed()([frame, frame])) == 3


def alarms(messages, *channels):
    feed, settings = feed_for(*channels), MonitorSettings(list(channels))
    builder = FrameBuilder(settings)
    for message in messages:
        for frame in feed(message):
            builder.add(frame)
    return {event.alarm for event in Monitor(settings).process(builder.take()).events}


def test_a_tag_sent_on_change_is_neither_silent_nor_stuck_but_a_dead_one_is_found():
    rng, last, messages = random.Random(0), {}, []
    for row in range(3000):
        now = {"vib": rng.gauss(1, 0.1), "setpoint": 50, "level": row // 200 % 5 / 2, "mode": row // 1400}
        changed = {name: value for name, value in now.items() if last.get(name) != value}
        messages.append(
            said(60 * row, **changed, **({"timed": 3, "lively": rng.random()} if row < 2000 else {}))
        )
        last = now
    assert alarms(messages, *now, "timed", "lively") == {"sensor:timed", "sensor:lively"}


@pytest.mark.parametrize("configured", [True, False])
def test_memory_does_not_follow_invented_tags(configured):
    feed = feed_for("temp") if configured else TopicFeed()

    def send(rows):
        for row in rows:
            metrics = [{"name": f"{row}.{n}", "alias": 300 * row + n + 1, "value": 1} for n in range(300)]
            feed({"metrics": [{"name": "temp", "alias": 10**6 + row, "value": row}, *metrics]})

    send(range(10))
    tracemalloc.start()
    send(range(10, 50))
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 500_000


def test_a_long_message_of_a_wide_asset_loses_no_sample_and_stays_small():
    names = [f"c{number}" for number in range(1000)]
    feed = feed_for(*names)
    feed(said(0, **dict.fromkeys(names, 1)))
    frames = feed({"values": [{"id": "c0", "v": row, "t": T + 1 + row} for row in range(5000)]})
    assert [frame["c0"] for frame in frames] == list(range(5000))
    assert sum(map(len, frames)) < 200_000 and len(frames[-1]) == 1001


def test_a_log_follows_the_config_s_fields(tmp_path):
    asset = typed({"channels": ["temp"], "source": {"fields": {"temp": "C.D.temp"}}}, AssetConfig)
    lines = [said(0, other=5), said(1, **{"C.D.temp": 1}), said(2, other=5)]
    assert read_logs(tmp_path, "\n".join(map(json.dumps, lines)), settings=asset).channels == {"temp": [1]}


def test_from_a_probe_to_the_service_its_recording_and_the_raw_log(agent, broker, listener, tmp_path):
    messages = [
        kepware(
            [("C.D.vib", 1 + row % 7 / 10, not 60 <= row < 100), ("C.D.RunHours", 12, True)]
            + [("C.D.temp", 150 if row == 20 else 70, True)] * (row in (0, 20, 30)),
            T + row,
        )
        for row in range(120)
    ]
    with listening("probe", "gw", "--device", "pi-01", "--port", broker.port, "--frames", 3) as probe:
        for message in messages[:3]:
            listener.publish("gw", message)
    assert 'channels = ["C.D.vib", "C.D.temp"]' in probe.out
    agent.config.write_text(probe.out + 'limits."C.D.temp".high = 100\n')
    agent.online(listener, "--record", tmp_path / "recordings")
    for message in messages:
        listener.publish("gw", message)
    frames_counted(listener, agent, "machine", len(messages))
    topic = agent.topic("assets/machine/events")
    listener.wait(topic, lambda event: event["alarm"] == "sensor:C.D.vib" and not event["active"])
    agent.stop()

    def outline(events):
        return [(e["alarm"], e["active"], e["ts"]) for e in events if e["alarm"] != "no-data"]

    live = outline(listener.values(topic))
    assert [active for _, active, _ in live] == [True, False, True, False]
    (tmp_path / "raw.jsonl").write_text("\n".join(map(json.dumps, messages)))
    for log in (tmp_path / "recordings/machine.jsonl", tmp_path / "raw.jsonl"):
        replay = run("replay", log, "--config", agent.config, "--events", tmp_path / "events")
        assert replay.returncode == 0, replay.stderr
        assert outline(map(json.loads, (tmp_path / "events").read_text().splitlines())) == live
