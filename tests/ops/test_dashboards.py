import json
import re
import signal
import subprocess
import sys

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from agent.config import AssetConfig, Config
from agent.dashboards.board import MAX_ASSETS, Board
from agent.dashboards.home_assistant import discovery
from agent.dashboards.table import board_table, news_line
from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE, wait_until

PUMP = "ihomer/pi/assets/pump1/"


def state(**fields):
    usual = {"condition": "normal", "frames": 1200, "ts": 1767225600, "progress": 1, "probabilities": {}}
    return json.dumps({**usual, "alarms": [], **fields}).encode()


def event(**fields):
    usual = {"id": "1", "asset": "pump1", "alarm": "leak", "kind": "fault", "active": True, "since": 1}
    moment = {"state": "unacknowledged", "change": "raised", "ts": 1767225600, "frame": 7}
    return json.dumps({**usual, **moment, **fields}).encode()


def shown(renderable):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(renderable)
    return capture.get()


def rows(board):
    return [line.split() for line in shown(board_table(board)).splitlines()[2:]]


def test_what_needs_a_person_comes_first():
    board = Board()
    board.hear("ihomer/a/assets/fan/state", state(condition="learning", progress=0.25))
    board.hear("ihomer/b/assets/fan/state", state())
    board.hear("ihomer/b/status", b"offline")
    board.hear("ihomer/c/status", b"online")
    board.hear(PUMP + "state", state(condition="alarm", alarms=["leak"], probabilities={"leak": 0.9}))
    assert [row[:4] for row in rows(board)] == [
        ["pi/pump1", "alarm", "leak", "90%"],
        ["b/fan", "offline", "1,200", "2026-01-01"],
        ["a/fan", "learning", "25%", "1,200"],
        ["c", "online"],
    ]


def test_the_time_left_is_shown_while_an_asset_has_one():
    board = Board()
    board.hear("ihomer/pi/assets/fan/state", state())
    assert "Time left" not in shown(board_table(board))
    board.hear(PUMP + "state", state(life_left=302400, life_left_low=7200, life_left_high=864000))
    assert "Time left" in shown(board_table(board)) and "3.5 d (2 h to 10 d)" in shown(board_table(board))


def test_the_worst_is_first_by_its_alarms_and_then_its_severity():
    worst_first = {
        "z": state(condition="alarm", alarms=["abnormal"], severity=7.126),
        "y": state(condition="stopped", alarms=["changed"], severity=2),
        "x": state(condition="alarm", alarms=["limit:t"]),
        "w": state(condition="warning", alarms=["warning:t"], severity=0.1),
        "v": state(condition="no-data", alarms=["no-data"], severity=0.2),
        "u": state(shelved=["abnormal"], severity=0.3),
        "t": state(severity=0.9),
        "s": state(condition="stopped", severity=0.4),
    }
    board = Board()
    for name in sorted(worst_first):
        board.hear(f"ihomer/pi/assets/{name}/state", worst_first[name])
    assert [" ".join(row[:-3]) for row in rows(board)] == [
        "pi/z alarm 7.13 abnormal",
        "pi/y stopped 2.00 changed",
        "pi/x alarm limit:t",
        "pi/w warning 0.10 warning:t",
        "pi/v no-data 0.20 no-data",
        "pi/u shelved 0.30 abnormal (shelved)",
        "pi/t normal 0.90",
        "pi/s stopped 0.40",
    ]


def test_acknowledgement_is_shown_and_what_awaits_it_is_first():
    board = Board()
    alarmed = {"condition": "alarm", "alarms": ["abnormal", "limit:t"]}
    board.hear("ihomer/pi/assets/a/state", state(**alarmed, unacknowledged=[], severity=9))
    board.hear("ihomer/pi/assets/b/state", state(**alarmed, unacknowledged=["limit:t"], severity=2))
    board.hear("ihomer/pi/assets/c/state", state(unacknowledged=["leak"], probabilities={"leak": 0.1}))
    assert [" ".join(row[:-3]) for row in rows(board)] == [
        "pi/b alarm 2.00 limit:t, abnormal (acknowledged)",
        "pi/a alarm 9.00 abnormal (acknowledged), limit:t (acknowledged)",
        "pi/c normal leak (returned)",
    ]


def test_only_an_asset_that_is_judged_and_quiet_looks_healthy():
    worst_first = {
        "z": state(condition="stopped", alarms=["not-judged"], severity=0.3),
        "y": state(condition="not-judged", severity=0.2),
        "x": state(condition="learning", progress=0.5, shelved=["limit:t"]),
        "w": state(condition="learning", severity=0.9),
        "v": state(condition="learning", progress=0.999, severity=0.8),
        "u": state(severity=0.7),
    }
    board = Board()
    for name in sorted(worst_first):
        board.hear(f"ihomer/pi/assets/{name}/state", worst_first[name])
    assert [" ".join(row[:-3]) for row in rows(board)] == [
        "pi/z stopped 0.30 not-judged",
        "pi/y not-judged 0.20",
        "pi/x shelved limit:t (shelved)",
        "pi/w unfamiliar 0.90",
        "pi/v learning 99% 0.80",
        "pi/u normal 0.70",
    ]


def test_a_devices_problems_are_shown_even_once_it_is_offline():
    board = Board()
    health = {"version": "1", "ts": 0, "uptime": 0, "memory_bytes": 0, "problems": ["the disk is full"]}
    board.hear("ihomer/pi/health", json.dumps(health).encode())
    assert "pi: the disk is full" in shown(board_table(board))
    board.hear("ihomer/pi/status", b"offline")
    assert "pi (offline): the disk is full" in shown(board_table(board))


def test_an_escalation_is_news_with_its_evidence():
    news = Board().hear(PUMP + "events", event(change="escalated", evidence=[{"channel": "vib", "value": 9}]))
    assert news_line(news).plain.endswith("leak escalated: vib 9")


def test_a_reading_is_told_apart_from_what_is_usual():
    evidence = [{"channel": "rpm", "value": 2388.21, "baseline": 2388.04}]
    news = Board().hear(PUMP + "events", event(evidence=evidence))
    assert news_line(news).plain.endswith("rpm 2388.2 (usually 2388)")


def test_a_cleared_topic_removes_its_row():
    board = Board()
    board.hear(PUMP + "state", state())
    board.hear(PUMP + "state", b"")
    assert [row[0] for row in rows(board)] == ["pi"]
    board.hear("ihomer/pi/status", b"")
    assert not board.devices


def test_an_event_delivered_twice_is_news_once():
    board = Board()
    evidence = [{"channel": "flow", "value": 41.23, "baseline": 50}]
    news = board.hear(PUMP + "events", event(evidence=evidence))
    assert news_line(news).plain == "2026-01-01 00:00  pi/pump1  leak raised: flow 41.23 (usually 50)"
    assert board.hear(PUMP + "events", event(evidence=evidence)) is None


def test_names_stay_text():
    board, name = Board(), "[/red]\x1b[2J\n:smile:"
    board.hear(f"ihomer/{name.replace('/', '')}/assets/a/state", state(alarms=[name]))
    news = board.hear(PUMP + "events", event(alarm=name, ts=1e300))
    for text in (shown(board_table(board)), shown(news_line(news))):
        assert r"[/red]\u001b[2J\u000a:smile:" in text
        assert "\x1b" not in text


def test_the_board_is_capped():
    board = Board()
    for number in range(MAX_ASSETS + 5):
        board.hear(f"ihomer/pi/assets/a{number}/state", state())
    assert (len(board.devices["pi"].assets), board.passed_over) == (MAX_ASSETS, 5)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(["state", "events", "drift", "checkpoint"]),
    st.binary(min_size=1)
    | st.just(b'{"x":' + b"[" * 50_000)
    | st.floats().map(lambda ts: state(frames=[ts])),
)
def test_junk_is_counted_and_passed_over(leaf, payload):
    board = Board()
    assert board.hear(PUMP + leaf, payload) is None
    assert "could not be read: 1" in shown(board_table(board))


def watch(broker, *options, **more):
    command = [sys.executable, "-m", "agent", "watch", "--port", str(broker.port), *options]
    return subprocess.Popen(command, cwd=ROOT, text=True, **more)


def test_watch_once_prints_the_retained_state_of_one_device(broker, listener):
    listener.publish(PUMP + "state", state(), retain=True)
    listener.publish("ihomer/other/assets/fan/state", state(), retain=True)
    output, _ = watch(broker, "--once", "--device", "pi", stdout=subprocess.PIPE).communicate(
        timeout=PATIENCE
    )
    assert re.search(r"pi/pump1 +normal +1,200", output)
    assert "other" not in output


def test_watch_into_a_file_logs_news_until_ctrl_c(broker, listener, tmp_path):
    log = tmp_path / "watch.log"
    with log.open("w") as file, watch(broker, stdout=file) as process:
        try:
            wait_until(lambda: "No device" in log.read_text(), "the table")
            listener.publish(PUMP + "events", event())
            wait_until(lambda: "pi/pump1  leak raised" in log.read_text(), "the alarm")
            broker.kill()
            wait_until(lambda: "is lost" in log.read_text(), "word of the outage")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def announced(**assets):
    sections = {name: AssetConfig(channels=["temp"], labels=labels) for name, labels in assets.items()}
    config = Config(device="pi", assets=sections, home_assistant=True)
    assert discovery(msgspec.structs.replace(config, home_assistant=False)) == {}
    return {topic: json.loads(payload) for topic, payload in discovery(config).items()}


def test_home_assistant_gets_a_device_per_asset_and_a_problem_sensor_per_fault():
    entities = announced(pump1=["bearing", "leak"], fan=[])
    assert {entity["device"]["name"] for entity in entities.values()} == {"pi pump1", "pi fan"}
    assert {entity["availability_topic"] for entity in entities.values()} == {"ihomer/pi/status"}
    leak = entities["homeassistant/binary_sensor/ihomer_pi/5_pump1_fault_leak/config"]
    assert (leak["device_class"], leak["state_topic"]) == ("problem", PUMP + "faults/leak")
    assert all(re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", topic) for topic in entities)


def test_home_assistant_gets_the_time_left_of_an_asset_that_can_have_one():
    entities = {entity["name"]: entity for entity in announced(pump1=["leak"]).values()}
    assert (entities["Time left"]["device_class"], entities["Time left"]["unit_of_measurement"]) == (
        "duration",
        "d",
    )
    assert "value_json.life_left_low / 86400" in entities["Time left, at least"]["value_template"]
    assert "Time left" not in {entity["name"] for entity in announced(fan=[]).values()}


def test_home_assistant_gets_severity_changed_and_the_warning_condition():
    entities = {entity["name"]: entity for entity in announced(pump1=[]).values()}
    assert entities["Severity"]["value_template"] == "{{ value_json.severity }}"
    assert "'changed' in value_json.alarms" in entities["Changed"]["value_template"]
    assert entities["Changed"]["json_attributes_topic"] == PUMP + "alarms/changed"
    assert {"warning", "not-judged"} <= set(entities["Condition"]["options"])
    assert entities["Not judged"]["json_attributes_topic"] == PUMP + "alarms/not-judged"


def test_home_assistant_ids_never_collide():
    entities = announced(a=["b_fault_c", "alarm", "condition"], a_fault_b=["c"])
    assert len({entity["unique_id"] for entity in entities.values()}) == 10 + 3 + 10 + 1
