import gzip
import json

import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.settings import MonitorSettings, Waveform
from agent.sources.recording import Recorder

FRAMES = [
    {"ts": 1767225600, "temp": 71.5, "mode": "low", "labels": {"leak": False}},
    {"ts": "2026-01-01T00:01:00Z", "mode": "high", "temp": None},
    {"labels": {"leak": True}, "temp": "3", "ts": 1767225720000, "motor": {"amps": 2}},
]
LINES = "".join(json.dumps(frame) + "\n" for frame in FRAMES)


@pytest.mark.parametrize(
    "content",
    [LINES, gzip.compress(LINES.encode()), "\ufeff\r\n" + LINES.replace("null", "NaN"), json.dumps(FRAMES)],
    ids=["lines", "gzip", "from Python on Windows", "a list"],
)
def test_frames_become_columns(read, content):
    log = read(content)
    assert log.ts == [1767225600, 1767225660, 1767225720]
    assert log.channels == {
        "temp": [71.5, None, 3],
        "mode": ["low", "high", None],
        "motor.amps": [None, None, 2],
    }
    assert log.labels == {"leak": [0, None, 1]}


def test_a_carried_label_is_never_a_channel(read):
    content = '{"a": 1, "worn": "yes", "labels": {"leak": true, "hot": false}}'
    assert (read(content, labels="leak").labels, read(content, labels="worn").labels) == (
        {"leak": [1]},
        {"worn": [1]},
    )
    assert list(read(content, labels="worn").channels) == ["a"]
    assert list(read(content, ignore="hot").labels) == ["leak"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"temp": 1,', r"line 4: this is not JSON \(column 12\)"),
        ("7", "line 4: a frame is an object"),
        ('{"temp": [1]}', "line 4: in column 'temp'"),
        ("[" * 100_000, "line 4: this is not JSON"),
        ('{"a":' * 20 + "1" + "}" * 20, "nested more than 8 deep"),
        ('{"ihomer_recording": 2}', "has format 2, and this version reads format 1"),
    ],
    ids=["cut", "number", "list", "deep list", "deep object", "newer"],
)
def test_bad_lines(read, line, cause):
    with pytest.raises(InputError, match=cause):
        read(LINES + line)


@pytest.mark.parametrize("settings", [None, MonitorSettings(channels=["temp"], labels=["leak"])])
def test_a_recording_keeps_its_order_and_passes_over_what_the_service_refused(read, tmp_path, settings):
    label = Label("wo-1", 1767225600, 1767225601, {"leak": True})
    recorder = Recorder(tmp_path / "live.jsonl")
    recorder.frame({"temp": 1.0, "ts": 500}, 1767225600.0)
    recorder.frame({"temp": "hot"}, 1767225601.0)
    recorder.label(label)
    recorder.frame({"temp": 2.0}, 1767225602.0)
    recorder.close()
    log = read((tmp_path / "live.jsonl").read_bytes(), settings=settings)
    before, between, after = log.items
    assert (before.arrival.tolist(), between, after.arrival.tolist()) == ([1767225600], label, [1767225602])
    assert (log.ts, log.channels) == ([500, None], {"temp": [1, 2]})
    assert "skipped log1.csv, line 3" in log.notes


def test_an_indented_document_is_refused_as_such(read):
    with pytest.raises(InputError, match=r"line 1: .*each line must hold one whole frame"):
        read(json.dumps(FRAMES, indent=2), labels="leak")


def test_waveforms_need_a_config(read):
    content = json.dumps({"temp": 1, "vib": [1, -1] * 256})
    assert "'vib' is left out: it holds lists" in read(content).notes
    settings = MonitorSettings(channels=["temp"], waveforms={"vib": Waveform(rate=4000)})
    assert read(content, settings=settings).channels["vib_rms"] == [pytest.approx(1)]
