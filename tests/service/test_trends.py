"""Severity, trends, the evidence of standing alarms and the context, as the device reports them."""

import json

import jsonschema
import pytest

from agent.monitor.events import AlarmEvent, ChannelTrend, Trend
from agent.protocol.reports import trend_payload
from agent.protocol.schemas import schema_files
from agent.service.outbound.reporter import _importance
from tests.support.site import patched
from tests.support.waiting import wait_until

PUMP = """
[assets.pump1]
channels = ["temp", "vib"]
context = []
baseline = { duration = 0, frames = 400 }
"""
TREND, ABNORMAL, CHANGED = (f"assets/pump1/{leaf}" for leaf in ("trend", "alarms/abnormal", "alarms/changed"))
ESCALATE_EACH_LONE_FRAME = """
import msgspec
from agent.monitor.events import AlarmEvent
from agent.monitor.monitor import Monitor

def process(self, frames, *more, process=Monitor.process):
    outcome = process(self, frames, *more)
    if len(frames) == 1:
        status = msgspec.structs.asdict(self.alarm("abnormal"))
        outcome.events.append(AlarmEvent(**status, change="escalated", ts=0.0, frame=self.frames - 1))
    return outcome

Monitor.process = process
"""


def run(site, pump, count, **shifts):
    """Returns the time of the last frame, once a tick has reported it."""
    site.send([frames := pump.run(count, **shifts)])
    site.counted(pump.sent)
    return frames[-1]["ts"]


def test_a_trend_comes_at_first_and_when_an_alarm_gets_worse_and_not_between(site, pump):
    site.agent.configure(PUMP)
    site.start(launcher=patched(ESCALATE_EACH_LONE_FRAME))
    assert site.counted(0)["severity"] is None
    first = run(site, pump, 500)
    run(site, pump, 50)
    assert site.counted(pump.sent)["severity"] < 1
    raised = run(site, pump, 100, temp=15)
    run(site, pump, 5, temp=15)
    escalated = run(site, pump, 1, temp=15)
    trend = site.wait(TREND, lambda trend: trend["ts"] == escalated)
    assert [each["ts"] for each in site.heard(TREND)] == [first, raised, escalated]

    jsonschema.validate(trend, json.loads(schema_files()["trend.json"]))
    temp, vib = trend["channels"].values()
    assert (temp["reading"], temp["expected"]) == pytest.approx((75, 60), abs=4)
    assert trend["severity"] == site.counted(pump.sent)["severity"] > 1
    assert temp["severity"] > vib["severity"]
    assert site.retained()[TREND] == trend


def test_trends_follow_new_frames_and_are_cleared_when_turned_off(site, pump):
    site.agent.configure(PUMP, top='trend_every = "1s"')
    site.start()
    for _ in range(2):
        last = run(site, pump, 10)
        trend = site.wait(TREND, lambda trend, last=last: trend["ts"] == last)
    assert (trend["severity"], trend["channels"]["temp"]["expected"]) == (None, None)
    assert "local only" in site.push(trend_every=5)["message"]

    site.agent.configure(PUMP, top="trend_every = 0")
    site.agent.reload()
    site.wait(TREND, lambda payload: payload == b"")
    run(site, pump, 500)
    run(site, pump, 100, temp=15)
    site.events("abnormal", 1)
    assert TREND not in site.retained()


def test_a_newcomer_finds_the_evidence_until_the_asset_is_removed(site, pump):
    site.agent.configure(PUMP)
    site.start()
    assert [site.wait(topic)["active"] for topic in (ABNORMAL, CHANGED)] == [False, False]
    run(site, pump, 500)
    run(site, pump, 100, temp=15)
    held = site.retained()
    jsonschema.validate(held[ABNORMAL], json.loads(schema_files()["fault.json"]))
    assert (held[ABNORMAL]["active"], held[ABNORMAL]["evidence"][0]["channel"]) == (True, "temp")
    site.command("dismiss")
    assert not site.retained()[ABNORMAL]["active"]

    site.agent.stop()
    site.agent.configure("")
    site.start()
    wait_until(lambda: not any("pump1" in topic for topic in site.retained()), "the topics to be cleared")


def test_the_context_is_logged_when_it_is_known_and_when_it_changes(site, pump):
    site.agent.configure(PUMP.replace("context = []\n", ""))
    site.start()
    run(site, pump, 10)
    assert "context" not in site.agent.log
    for count in (500, 10, 10):
        run(site, pump, count)
    assert site.push(assets={"pump1": {"context": ["vib"]}})["status"] == "accepted"
    run(site, pump, 10)
    found, given = (line for line in site.agent.log.splitlines() if "context is" in line)
    assert "(found; " in found
    assert given.endswith("pump1: context is vib (given in the config)")


def test_a_trend_is_rounded_but_keeps_a_counters_whole_digits():
    channels = {"a": ChannelTrend(1.23456789e-5, 0.0, 1 / 3), "kwh": ChannelTrend(123456789.4, None, None)}
    assert json.loads(trend_payload(Trend(ts=1767225600.25, severity=2 / 3, channels=channels))) == {
        "ts": 1767225600.25,
        "severity": 0.667,
        "channels": {
            "a": {"reading": 1.23457e-5, "expected": 0, "severity": 0.333},
            "kwh": {"reading": 123456789, "expected": None, "severity": None},
        },
    }


def test_a_full_outbox_keeps_an_escalation_as_long_as_a_rise():
    status = {"alarm": "abnormal", "kind": "abnormal", "active": True, "state": "unacknowledged", "since": 0}
    raised, escalated, acknowledged = (
        _importance(AlarmEvent(**status, change=change, ts=0, frame=0))
        for change in ("raised", "escalated", "acknowledged")
    )
    assert raised == escalated > acknowledged
