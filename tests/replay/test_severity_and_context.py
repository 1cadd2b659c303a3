"""What replay shows of severity, context, escalations and the alarm `changed`."""

import json
from html import unescape
from pathlib import Path

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.monitor.events import AlarmEvent, Evidence
from agent.monitor.monitor import Monitor
from agent.replay.scorecard import MOST_ESCALATIONS


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """A frame a minute. The baseline is the first 400, and `temp` is 15 sigmas up from 600."""
    monkeypatch.chdir(tmp_path)
    readings = np.random.default_rng(0).normal(size=(800, 4))
    readings[600:, 0] += 15
    table = np.column_stack([1767225600 + 60 * np.arange(800), readings, np.zeros(800)])
    np.savetxt("log.csv", table, "%.4f", ",", header="ts,temp,vib,load_a,<b>load_b,leak", comments="")


def replay(*options, status=0):
    arguments = ["replay", "log.csv", "--labels", "leak", "--baseline-rows", "400", *options]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stderr if status else json.loads(done.stdout) if "--json" in options else done.stdout


def test_predictions_end_with_a_short_severity_and_no_time_left_without_grounds():
    replay("--context", "none", "--predictions", "out.csv")
    header, *rows = (line.split(",") for line in Path("out.csv").read_text().splitlines())
    assert header[-5:] == ["abnormal", "severity", "life_left", "life_left_low", "life_left_high"]
    assert {tuple(row[-3:]) for row in rows} == {("", "", "")}
    assert max(len(row[-4].partition(".")[2]) for row in rows) == 4
    severity = np.array([float(row[-4]) for row in rows])
    assert not severity[:399].any()
    assert np.median(severity[400:600]) < 1 < severity[700:].min()


@pytest.mark.parametrize(
    ("given", "context"),
    [("VIB, load_a", ["vib", "load_a"]), ("*load_?", ["load_a", "<b>load_b"]), ("none", [])],
)
def test_the_context_is_given_by_names_or_globs(given, context):
    result = replay("--context", given, "--json")
    assert (result["context"], result["context_given"]) == (context, True)


def test_a_context_that_cannot_be_is_refused():
    assert "the nearest is 'load_a'" in replay("--context", "lod_a", status=2)
    assert "no channel matches 'leak'" in replay("--context", "leak", status=2)
    assert "none to be judged" in replay("--context", "*", status=2)


def test_the_option_overrides_a_configs_context():
    Path("a.toml").write_text('device = "a"\n[assets.a]\nchannels = ["temp", "vib"]\ncontext = ["vib"]\n')
    for options, context in [((), ["vib"]), (("--context", "temp"), ["temp"]), (("--context", "none"), [])]:
        assert replay("--config", "a.toml", "--json", *options)["context"] == context


def test_the_terminal_and_the_report_say_what_the_context_is(monkeypatch):
    said = ": <b>load_b (given); --context NAMES or --context none overrides it"
    assert said in replay("--context", "<b>*", "--report", "r.html")
    page = Path("r.html").read_text()
    assert said in unescape(page)
    assert ("<b>" in page, "(1 is the limit)" in page, ">changed<" in page) == (False, True, False)

    state, found = Monitor.state, {"context": ["load_a"], "counters": ["vib"]}
    monkeypatch.setattr(Monitor, "state", lambda self: msgspec.structs.replace(state(self), **found))
    assert (found | {"context_given": False}).items() <= replay("--json").items()
    assert ": load_a (found); --context" in (output := replay())
    assert "only count up: vib" in output


def test_an_escalation_neither_starts_nor_ends_an_alarm(monkeypatch):
    script = [
        (100, "warning:temp", "raised"),
        (110, "warning:temp", "cleared"),
        (600, "abnormal", "raised"),
        *((610 + step, "abnormal", "escalated") for step in range(7)),
        (700, "abnormal", "cleared"),
        (700, "changed", "raised"),
    ]

    def process(self, frames, process=Monitor.process):
        first, outcome = self.frames, process(self, frames)
        outcome.events[:] = [
            AlarmEvent(
                alarm=alarm,
                kind=alarm.partition(":")[0],
                active=change != "cleared",
                state="unacknowledged",
                since=None,
                evidence=[Evidence("vib" if change == "escalated" else "temp", frame)],
                change=change,
                ts=float(outcome.ts[frame - first]),
                frame=frame,
            )
            for frame, alarm, change in script
            if first <= frame < self.frames
        ]
        return outcome

    monkeypatch.setattr(Monitor, "process", process)
    result = replay("--json")
    assert [alarm["alarm"] for alarm in result["alarms"]] == ["warning:temp", "abnormal", "changed"]
    abnormal, events = result["alarms"][1], result["events"]
    assert (abnormal["cleared"] - abnormal["ts"], abnormal["escalation_count"]) == (6000, 7)
    assert [each["frame"] for each in abnormal["escalations"]] == list(range(617 - MOST_ESCALATIONS, 617))
    assert (result["alarm_count"], events["abnormal"]["raised"], events["other"]["raised"]) == (3, 1, 2)
    assert events["abnormal"]["seconds"] == 6000

    output, page = replay("--report", "r.html"), Path("r.html").read_text()
    for text in ("Alarms: 3", "escalated (7 of 7)", "vib 616", "warning:temp"):
        assert text in output and text in page
    assert ">changed</text>" in page
