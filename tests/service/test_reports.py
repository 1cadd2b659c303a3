"""What reaches the broker and the log: alarms' topics, problems, answers, and all that under a size limit."""

import json
import logging
import time
import tomllib

import msgspec
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.monitor.events import AlarmEvent, AssetState, Evidence
from agent.protocol.abridging import fitted, health_forms, state_forms
from agent.protocol.reports import Health
from agent.service.outbound.alarm_log import ALARM_RATE, AlarmLog
from agent.service.outbound.alarm_topics import MAX_QUIET
from tests.support.clocks import WallClock
from tests.support.site import LIMITED, patched
from tests.support.waiting import PATIENCE, wait_until

DAY = 86400


def ihomer(site, *words, timeout=PATIENCE):
    options = ["--config", str(site.agent.config), "--timeout", str(timeout)]
    return CliRunner().invoke(main, [*words, *options], catch_exceptions=False)


def alarm_topics(site):
    return {topic.rpartition("/")[2]: value for topic, value in site.retained("+/+/+/+/alarms/+").items()}


def test_every_alarm_has_a_topic_and_a_log_line_whatever_its_channel_is_called(site):
    name, level = "a/+#%\né", "a%2F%2B%23%25%0Aé"
    asset = f"[assets.pump1]\nchannels = [{json.dumps(name)}]\n"
    site.agent.configure(asset + f"limits.{json.dumps(name)} = {{ high = 90, warn_high = 80 }}")
    site.start().send([[{name: 95.0 + row} for row in range(4)]])
    assert site.wait(f"assets/pump1/alarms/limit:{level}", lambda s: s["active"])["alarm"] == f"limit:{name}"
    always = {"abnormal", "changed", "no-data", "not-judged", f"sensor:{level}"}
    assert alarm_topics(site).keys() == always | {f"limit:{level}", f"warning:{level}"}
    assert "pump1: limit:a/+#%\\u000aé raised: a/+#%\\u000aé 97" in site.agent.log

    site.agent.stop()
    site.agent.configure(asset)
    site.start().wait(f"assets/pump1/alarms/warning:{level}", lambda status: status == b"")
    assert alarm_topics(site).keys() == always
    wait_until(lambda: "pump1: limit:a/+#%\\u000aé cleared" in site.agent.log)


def test_a_pushed_config_adds_and_clears_alarms_topics(site, pump):
    site.start().send([pump.run(4, temp=60)])
    site.wait("assets/pump1/alarms/limit:temp", lambda status: status["active"])
    assert site.push(assets={"pump1": {"limits": {"temp": None, "vib": {"high": 9}}}})["status"] == "accepted"
    site.wait("assets/pump1/alarms/limit:temp", lambda status: status == b"")
    assert not site.wait("assets/pump1/alarms/limit:vib")["active"]


def test_a_wide_asset_keeps_topics_for_its_active_alarms_and_few_others(site):
    names = [f"c{number}" for number in range(2048)]
    limits = "".join(f"limits.{name}.high = 90\n" for name in names)
    site.agent.configure(f"[assets.pump1]\nchannels = {json.dumps(names)}\n{limits}")
    site.start().wait("assets/pump1/state")

    def send(count, hot):
        values = {name: 95 if name in hot else 50 for name in names}
        site.send([[{name: value + row / 10 for name, value in values.items()} for row in range(count)]])

    send(4, names[-100:])
    site.wait("assets/pump1/alarms/limit:c2047", lambda status: status["active"])
    assert sum(status["active"] for status in alarm_topics(site).values()) == 100
    send(12, [])
    wait_until(lambda: len(alarm_topics(site)) == 4 + MAX_QUIET)
    assert not any(status["active"] for status in alarm_topics(site).values())
    assert sum("/alarms/" in each.topic for each in site.listener.heard) < 400


def test_a_flapping_alarm_gets_few_lines_and_the_last_says_how_it_stands(caplog):
    caplog.set_level(logging.INFO)
    alarm_log = AlarmLog("pump1")

    def change(alarm, what, now):
        status = {"kind": "limit", "active": what == "raised", "state": "normal", "since": 0}
        evidence = [Evidence("temp", 95.0, 60.0)]
        alarm_log.add(AlarmEvent(alarm=alarm, change=what, ts=0, frame=0, evidence=evidence, **status), now)

    for number in range(1001):
        change("limit:temp", ["raised", "cleared"][number % 2], now=1)
    change("abnormal", "escalated", now=1)
    assert len(caplog.messages) == ALARM_RATE[1] + 1
    assert caplog.messages[-1] == "pump1: abnormal escalated: temp 95 (usually 60)"
    alarm_log.tick(302)
    assert caplog.messages[-1].startswith("pump1: limit:temp raised: temp 95 (usually 60) (the last of 991 ")


def test_health_says_how_many_problems_it_leaves_out_and_names_no_port(site, tmp_path):
    boards = "".join(
        f'[assets.a{n}]\nchannels = ["t"]\nsource.serial = "{tmp_path}/tty{n}"\n' for n in range(25)
    )
    site.agent.configure(boards)
    health = site.start().health(lambda health: "6 more problems are not listed" in health["problems"])
    assert [problem.partition(":")[0] for problem in health["problems"][:19]] == [f"a{n}" for n in range(19)]
    assert "tty" not in str(health)
    assert f"{tmp_path}/tty0" in site.agent.log


def test_one_assets_problems_do_not_crowd_out_anothers(site):
    many = "{f'p{n}': f'trouble {n}' for n in range(50 if self.settings.labels else 1)}"
    code = f"from agent.monitor.monitor import Monitor\nMonitor.problems = property(lambda self: {many})"
    site.agent.configure(LIMITED + '[assets.fan]\nchannels = ["t"]\n')
    problems = site.start(launcher=patched(code)).problem("more problems")["problems"]
    assert problems[:3] == ["pump1: trouble 0", "fan: trouble 0", "pump1: trouble 1"]
    assert problems[19:] == ["32 more problems are not listed"]


@pytest.mark.parametrize("max_bytes", [300, 1000, 3000])
def test_the_first_problems_and_the_condition_fit_a_small_message(max_bytes):
    problems = [f"asset{n}: " + "trouble " * 10 for n in range(40)]
    health = Health(version="1", ts=0, uptime=0, memory_bytes=0, problems=problems * 3)
    payload = fitted(health_forms(msgspec.structs.replace(health, counters={"c" * 999: 1})), max_bytes + 100)
    *shown, rest = json.loads(payload)["problems"]
    assert len(payload) <= max_bytes + 100
    assert shown == problems[: len(shown)] != []
    assert rest == f"{120 - len(shown)} more problems are not listed"

    alarms = [f"sensor:c{n}" for n in range(2048)]
    state = AssetState(condition="alarm", frames=1, ts=0, progress=1, probabilities={}, alarms=alarms)
    payload = fitted(state_forms(state), max_bytes)
    assert len(payload) <= max_bytes
    assert json.loads(payload)["alarms"][0] == "sensor:c0"


@pytest.mark.parametrize(
    ("protocol", "assets", "shows"),
    [
        pytest.param("5", 256, True, marks=pytest.mark.mosquitto("max_packet_size 10000")),
        pytest.param("3.1.1", 40, True, marks=pytest.mark.mosquitto("max_packet_size 5000")),
        pytest.param("5", 8, False, marks=pytest.mark.mosquitto("max_packet_size 600")),
    ],
)
def test_a_brokers_size_limit_silences_neither_problems_nor_commands(site, tmp_path, protocol, assets, shows):
    plant = "".join(f'[assets.a{n}]\nchannels = ["t"]\n' for n in range(assets))
    site.agent.configure(plant + f'source.serial = "{tmp_path}/tty"', mqtt=f'protocol = "{protocol}"')
    assert site.start().problem(f"a{assets - 1}: ")["abridged"]
    assert site.command("shelve", asset="a0", alarm="abnormal", duration="1h")["status"] == "accepted"
    assert ihomer(site, "ack", "a0").exit_code == 0
    shown = ihomer(site, "config", "show")
    if shows:
        assert len(tomllib.loads(shown.stdout)["assets"]) == assets
    else:
        assert (shown.exit_code, shown.stdout) == (1, "")
        assert "raise its size limit" in shown.stderr


@pytest.mark.mosquitto
@pytest.mark.parametrize(("protocol", "count"), [("5", 2400), ("3.1.1", 600)])
def test_each_order_of_a_backfill_is_answered_and_junk_is_not_stored(site, pump, protocol, count):
    site.agent.configure(LIMITED, mqtt=f'protocol = "{protocol}"')
    frames = pump.run(100)
    site.start().teach(frames)
    old = {"start": "2020-01-01", "end": "2020-01-02", "labels": {"bearing": True}}
    orders = [old | {"id": f"o{n}"} | ({"oops": 1} if n % 2 else {}) for n in range(count)]
    site.agent.stop()  # so that all of it comes at once
    written = (site.agent.state_dir / "outbox.db").stat().st_size
    for order in orders:
        site.listener.publish(site.agent.topic("assets/pump1/labels"), order, wait=False)
    site.send([pump.overheat()])
    site.start()
    assert site.label(pump.work_order("good", frames[50:], bearing=True))["status"] == "accepted"
    ids = {order["id"] for order in orders}
    wait_until(lambda: ids <= {result["id"] for result in site.heard("commands/result")}, "every answer")
    site.events("limit:temp", 2)
    if protocol == "5":
        topics = [each.topic.rpartition("/")[2] for each in site.listener.heard]
        assert topics[topics.index("events") :].count("result") > 100, "the alarm waited for the backfill"
    site.agent.stop()
    assert (site.agent.state_dir / "outbox.db").stat().st_size <= written + 2**15


@pytest.mark.mosquitto
def test_a_queued_command_expires_and_a_wrong_clock_shuts_no_one_out(site):
    clock = WallClock(site.agent.folder)
    site.start().wait("config/state")
    for down_for, cause in [(3 * DAY, None), (5 * DAY, "expired")]:
        site.agent.stop()
        assert "has queued the request" in ihomer(site, "shelve", "pump1", "leak", "1h", timeout=0.1).stderr
        clock.set(down_for)
        assert site.start(launcher=clock.launcher).wait("commands/result").get("cause") == cause
    for ahead in (400 * DAY, -time.time()):
        clock.set(ahead)
        done = ihomer(site, "shelve", "pump1", "leak", "1h")
        assert (done.exit_code, "note: the clock of pi-01 reads" in done.stderr) == (0, ahead > 0)


def test_a_withheld_request_lapses_without_a_clock(site):
    site.start(launcher=patched("import agent.protocol.ledger as ledger\nledger.ADVANCE_AFTER = 1"))
    withheld = site.signed("commands", {"command": "ack", "asset": "pump1"})
    site.wait("config/state", lambda state: state["counter"] > json.loads(withheld)["counter"])
    assert site.ask("commands", withheld)["cause"] == "stale"
