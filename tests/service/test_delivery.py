"""Events and frames over a link that breaks, refuses and loses acknowledgements, and across kills."""

import sqlite3
from contextlib import closing

import pytest

from agent.diagnostics import Diagnostics
from agent.store.folder import StateFolder
from agent.store.outbox import Outbox, OutboxMessage
from tests.support.kills import transitions
from tests.support.proxy import CUT, LOSE, PASS, PUBACK, REFUSE, Proxy
from tests.support.site import LIMITED, once_each, patched
from tests.support.stored import stored_rows
from tests.support.waiting import wait_until

V311 = 'protocol = "3.1.1"'
BOTH_VERSIONS = pytest.mark.parametrize("version", ["", V311], ids=["5", "3.1.1"])
PATIENT = "import agent.service.assets.acknowledger as a; a.QUIET_FOR = 600"
pytestmark = pytest.mark.mosquitto


@pytest.fixture
def proxy(site):
    with Proxy(site.broker) as site.agent.broker:
        site.agent.configure(LIMITED)
        yield site.agent.broker


def first(times, verdict, matches):
    """A rule that gives `verdict` to the first packets that match, and keeps them in `rule.hit`."""

    def rule(packet):
        if len(rule.hit) < times and matches(packet):
            rule.hit.append(packet)
            return verdict
        return PASS

    rule.hit = []
    return rule


def is_event(packet):
    return packet.topic.endswith("/events")


def kept(site, names):
    return stored_rows(site.agent.state_dir / "outbox.db", f"SELECT * FROM kept WHERE name LIKE '{names}'")


def start_patiently(site, pump):
    """An agent that holds a streak's frames for long, and has made the writes that a start brings."""
    site.start(launcher=patched(PATIENT)).send(pump.run(1))
    return wait_until(lambda: "/trend" in repr(rows := kept(site, "%")) and rows)


def changes(events):
    return [event["change"] for event in events]


@BOTH_VERSIONS
def test_a_link_that_drops_on_one_event_withholds_and_shortens_nothing(site, proxy, pump, version):
    site.agent.configure(LIMITED, mqtt=version)
    proxy.rule = first(3, CUT, is_event)
    site.start().send(pump.overheat(4))
    events = site.events("limit:temp", 8)
    assert len(proxy.rule.hit) == 3 and changes(events) == ["raised", "cleared"] * 4
    assert all(event["evidence"] for event in events[::2])


def test_a_refused_event_holds_back_its_own_alarm_and_no_other(site, proxy, pump):
    site.agent.configure(LIMITED + "limits.vib.high = 5\n")
    proxy.rule = lambda packet: (
        REFUSE if is_event(packet) and b"limit:temp" in packet.body and b'"raised"' in packet.body else PASS
    )
    site.start().send(pump.overheat(2) + pump.run(4, vib=9))
    site.events("limit:vib", 1)
    site.problem("Quota exceeded")
    assert not transitions(site.heard("assets/pump1/events"))
    proxy.rule = lambda packet: PASS
    assert changes(site.events("limit:temp", 4)) == ["raised", "cleared"] * 2


@BOTH_VERSIONS
def test_a_topic_that_the_broker_hangs_up_on_keeps_out_neither_other_assets_nor_health(
    site, proxy, pump, version
):
    site.agent.configure(LIMITED + LIMITED.replace("pump1", "pump2"), mqtt=version)
    proxy.rule = lambda packet: CUT if packet.topic.endswith("pump1/events") else PASS
    site.start().send(pump.overheat(50))
    site.send(pump.overheat(), "pump2")
    assert changes(site.events("limit:temp", 2, "pump2")) == ["raised", "cleared"]
    site.problem("pump1/events: it hangs up on it")


@pytest.mark.mosquitto("max_packet_size 1000")
@BOTH_VERSIONS
def test_an_event_too_large_for_the_broker_arrives_with_less_evidence(site, pump, version):
    wordy = """
from agent.monitor.alarms.lifecycle import Alarm
rise = Alarm.rise
Alarm.rise = lambda alarm, ts, evidence: rise(alarm, ts, evidence * 20)
"""
    site.agent.configure(LIMITED, mqtt=version)
    site.start(launcher=patched(wordy)).send(pump.overheat(2))
    events = site.events("limit:temp", 4)
    assert changes(events) == ["raised", "cleared"] * 2
    assert all(0 < len(event["evidence"]) < 20 for event in events[::2])


@pytest.mark.mosquitto("max_packet_size 1000")
def test_a_stored_answer_that_cannot_fit_blocks_no_later_one(site):
    with (
        closing(StateFolder(site.agent.state_dir, Diagnostics())) as folder,
        closing(Outbox(folder, Diagnostics())) as outbox,
    ):
        outbox.write([OutboxMessage(0, site.agent.topic("commands/result"), bytes(2000))])
    assert site.start().command("ack")["status"] == "unchanged"


@BOTH_VERSIONS
def test_an_excursion_that_straddles_kills_is_raised_and_cleared_on_time(site, pump, version):
    """At the first kill the streak's frames are still unacknowledged, and at the second it is stored."""
    site.agent.configure(LIMITED, mqtt=version)
    start_patiently(site, pump)
    frames = pump.run(3, temp=60) + pump.run(10)
    site.send(frames[:2])
    site.counted(3)
    site.agent.kill()
    site.start().send(frames[2:3])
    site.events("limit:temp", 1)
    before = kept(site, "%/alarms")
    site.send([frames[3:10]])
    wait_until(lambda: kept(site, "%/alarms") not in (before, []))
    site.agent.kill()
    site.start().send(frames[10:])
    assert transitions(site.events("limit:temp", 2)) == [
        ("raised", frames[2]["ts"]),
        ("cleared", frames[12]["ts"]),
    ]


@pytest.mark.parametrize("killed", [False, True], ids=["cut", "killed"])
def test_frames_whose_acknowledgements_were_lost_count_once(site, proxy, pump, killed):
    proxy.rule = lambda packet: LOSE if packet.kind == PUBACK else PASS
    site.start().send(pump.overheat() + pump.run(1468) + pump.overheat())
    site.events("limit:temp", 4)
    site.counted(1500)
    if killed:
        site.agent.kill()
        site.start()
    else:
        proxy.cut()
    site.send(frames := pump.overheat())
    site.wait("assets/pump1/events", lambda event: event["ts"] == frames[13]["ts"])
    assert len(transitions(site.heard("assets/pump1/events"))) == 6
    if not killed:
        site.counted(1516)


def test_a_huge_message_that_a_kill_cuts_in_half_raises_nothing_twice(site, pump):
    frames = [frame for _ in range(15) for frame in pump.overheat() + pump.run(984)]
    site.start().send([frames])
    site.events("limit:temp", 1)
    site.agent.kill()
    site.start().command("ack", alarm="no-data")  # It is applied after every frame.
    site.wait("assets/pump1/events", lambda event: event["ts"] == frames[-987]["ts"], after=0)
    due = [
        (change, frames[start + row]["ts"])
        for start in range(0, 15_000, 1000)
        for change, row in (("raised", 2), ("cleared", 13))
    ]
    assert transitions(site.heard("assets/pump1/events")) == due


def test_brief_streaks_are_acknowledged_without_a_write(site, proxy, pump):
    site.agent.configure(LIMITED, mqtt=V311)
    before = start_patiently(site, pump)
    proxy.rule = first(90, PASS, lambda packet: packet.kind == PUBACK)
    for sent in range(3, 91, 3):
        site.send(pump.run(2, temp=60) + pump.run(1))
        wait_until(lambda sent=sent: len(proxy.rule.hit) == sent)
    site.agent.kill()
    assert kept(site, "%") == before


@pytest.mark.mosquitto("max_inflight_messages 1")
def test_a_broker_that_sends_one_frame_at_a_time_is_not_kept_waiting(site, pump):
    site.agent.configure(LIMITED, mqtt=V311)
    site.start().send(pump.overheat(10))
    assert changes(site.events("limit:temp", 20)) == ["raised", "cleared"] * 10


@pytest.mark.parametrize(
    "hold",
    ["BEGIN; SELECT * FROM kept", "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"],
    ids=["reader", "exclusive"],
)
def test_a_program_that_holds_the_outbox_across_restarts_costs_no_alarm(site, pump, hold):
    site.start().send(pump.run(4, temp=60))
    site.events("limit:temp", 1)
    site.agent.stop()
    with closing(sqlite3.connect(site.agent.state_dir / "outbox.db")) as other:
        other.executescript(hold)
        site.start().send(pump.run(12) + pump.run(4, temp=60))
        site.events("limit:temp", 3)
        site.agent.kill()
        site.start().send(pump.run(12))
        site.events("limit:temp", 4)
    site.agent.stop()
    site.start().send(pump.overheat())
    assert changes(once_each(site.events("limit:temp", 6))) == ["raised", "cleared"] * 3
    assert not (site.agent.state_dir / "outbox.pending").exists()
