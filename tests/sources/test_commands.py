"""Probing and recording, as a user runs them."""

import json

import pytest

from agent.config import load_config
from agent.errors import InputError
from agent.sources.recording import Recorder
from agent.sources.settings import Source
from tests.sources.boards import packets
from tests.sources.commands import listening, run
from tests.support.waiting import wait_until


@pytest.fixture
def assets(tmp_path):
    """The assets of a probe's output, read as it was printed."""

    def load(probe):
        assert probe.returncode == 0, probe.err
        (tmp_path / "probed.toml").write_text(probe.out)
        return load_config(tmp_path / "probed.toml").assets

    return load


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_probe_shows_values_and_refusals_and_keeps_a_banner_out_of_the_config(port, assets):
    with listening("probe", port.path, "--frames", 5) as probe:
        port.write(b"\nload:0x3fff0030,len:1184\nFree heap: 23456\n" + b"millis:5,temp:71.2,vib:nan\r\n" * 4)
    assert "4 x, last 71.2" in probe.out and "not name:number pairs: 'load:0x3fff" in probe.out
    machine = assets(probe)["machine"]
    assert (machine.channels, machine.source) == (["temp", "vib"], Source(serial=str(port.path)))


def test_probe_writes_down_a_header_since_it_may_not_come_again(port, assets):
    with listening("probe", port.path, "--frames", 1, "--asset", "pump1", "--labels", "leak") as probe:
        port.write(b"temp,vib\n71.2,0.4\n")
    pump = assets(probe)["pump1"]
    assert (pump.source.columns, pump.labels) == (["temp", "vib"], ["leak"])
    assert "it names the columns" in probe.out


def test_probe_recognises_the_binary_protocol(port, assets):
    with listening("probe", port.path, "--frames", 2, "--rate", 4000) as probe:
        port.write(b"".join(packets([{"temp": 1, "accel": [0.5] * 64, "labels.bearing": 0}] * 2)))
    machine = assets(probe)["machine"]
    assert (machine.source.format, machine.labels, machine.waveforms["accel"].rate) == (
        "binary",
        ["bearing"],
        4000,
    )


def test_probe_leaves_counters_out_and_says_so(port, assets):
    frames = [
        {"temp": "ERR" if row == 11 else 70 + row, "ai1": row / 7, "total_power": 5, "dust_count": row % 3}
        | {"Energy kWh": 812.4, "UptimeMinutes": 7, "flow_total": 3 + row // 9 / 10, "n": 500 + 3 * row}
        for row in range(12)
    ]
    with listening("probe", port.path, "--frames", len(frames)) as probe:
        port.send(frames)
    assert assets(probe)["machine"].channels == ["temp", "ai1", "total_power", "dust_count"]
    assert probe.out.count("left out: a counter") == 4


def test_probe_keeps_a_sender_s_names_as_text(port, assets):
    names = ['a"\n[evil]\x1b[2J', "température \U0001f321\x7f"]
    with listening("probe", port.path, "--frames", 1) as probe:
        port.send([dict.fromkeys(names, 1) | {"labels": {"not/a topic": True}}])
    assert assets(probe)["machine"].channels == names and "\x1b" not in probe.out


def test_probe_sorts_topics_into_sources(broker, listener, assets):
    listener.publish("tele/plug/SENSOR", {"Time": "x", "ENERGY": {"Power": 40}}, retain=True)
    with listening("probe", "tele/#", "esp/#", "--port", broker.port, "--frames", 4) as probe:
        for topic, payload in {
            "status": "online",
            "sensor/temp/state": "71.2",
            "switch/run/state": "ON",
        }.items():
            listener.publish(f"esp/{topic}", payload)
    plug, esp = assets(probe).values()
    assert (plug.channels, plug.source.topic) == (["ENERGY.Power"], "tele/plug/SENSOR")
    assert esp.source.topics == {"temp": "esp/sensor/temp/state", "run": "esp/switch/run/state"}


def test_probe_of_an_asset_refuses_what_the_service_would(agent, listener):
    with listening("probe", "--config", agent.config, "--frames", 1) as probe:
        listener.publish(agent.topic("assets/pump1/frames"), [{"temp": "hot"}, {"temp": 1}])
    assert "1 frames, 1 refused" in probe.out and "temp is 'hot', not a number" in probe.out


def test_a_silent_or_missing_port_fails_with_advice(broker, port, tmp_path):
    silent = run("probe", port.path, "--duration", 0.1, "--port", broker.port)
    assert silent.returncode == 1 and "--baud" in silent.stderr
    missing = run("record", tmp_path / "ttyUSB9", "-o", tmp_path / "log.jsonl", "--port", broker.port)
    assert missing.returncode == 1 and missing.stderr.count("no such port") == 1
    assert not (tmp_path / "log.jsonl").exists()


def test_record_keeps_frames_and_late_labels_in_order_until_it_is_stopped(agent, listener, tmp_path):
    log, label = (
        tmp_path / "log.jsonl",
        {"id": "wo-1", "start": 1767225600, "end": 1767225601, "labels": {"leak": True}},
    )
    with listening("record", "--config", agent.config, "-o", log) as record:
        for topic, payload in [
            ("frames", {"temp": 1}),
            ("labels", label),
            ("frames", {"temp": "hot"}),
            ("frames", {"temp": 2}),
        ]:
            listener.publish(agent.topic(f"assets/pump1/{topic}"), payload)
        wait_until(lambda: log.read_text().count("\n") == 4)
        record.terminate()
    assert record.returncode == 0 and "2 frames, 1 labels, 1 refused" in record.out
    header, first, late, second = entries(log)
    assert (header, late, first["temp"], second["temp"]) == ({"ihomer_recording": 1}, {"_label": label}, 1, 2)
    assert 1e9 < first["_arrival"] <= second["_arrival"]


def test_a_recording_goes_on_after_a_cut_line_and_a_sender_cannot_forge_a_label(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text('{"ihomer_recording": 1}\n{"temp": 7')
    recorder = Recorder(log, max_bytes=50)
    recorder.frame({"temp": 1, "_label": {"id": "x"}}, 5.0)
    with pytest.raises(OSError, match="full"):
        recorder.frame({"temp": 2}, 6.0)
    recorder.close()
    assert log.read_text().splitlines()[1:] == ['{"temp":1,"_arrival":5.0}']


@pytest.mark.parametrize(
    ("text", "cause"), [("a,b\n", "not a recording"), ('{"ihomer_recording": 2}', "version 2")]
)
def test_another_file_is_never_written_to(tmp_path, text, cause):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=cause):
        Recorder(tmp_path / "log")
    assert (tmp_path / "log").read_text() == text
