"""Outages, refusals and limits of the broker."""

import subprocess

import pytest

from tests.support.agent import Agent
from tests.support.broker import free_port
from tests.support.listener import Listener
from tests.support.site import LIMITED, Site, on_port, once_each
from tests.support.stored import stored_events
from tests.support.waiting import wait_until

BOTH_VERSIONS = pytest.mark.parametrize("version", ["", 'protocol = "3.1.1"'], ids=["5", "3.1.1"])
pytestmark = pytest.mark.mosquitto


def assert_whole_and_in_order(events, times):
    assert [event["active"] for event in events] == [True, False] * times
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


@BOTH_VERSIONS
@pytest.mark.parametrize("outage", [("stop", "start"), ("freeze", "thaw")], ids=["down", "frozen"])
def test_alarms_raised_in_an_outage_arrive_though_the_agent_was_killed(site, port, pump, outage, version):
    site.agent.configure(on_port(port), mqtt=version)
    site.start()
    getattr(site.broker, outage[0])()
    port.send(pump.overheat(100))
    wait_until(lambda: len(stored_events(site.agent, "limit:temp")) == 200)
    site.agent.kill()
    site.agent.start()
    getattr(site.broker, outage[1])()
    assert_whole_and_in_order(site.events("limit:temp", 200), 100)
    wait_until(lambda: not stored_events(site.agent, "limit:temp"), "the outbox to empty")


def test_a_frozen_broker_is_noticed_with_nothing_to_send(site):
    site.agent.configure(mqtt="keepalive = 1")
    site.start().broker.freeze()
    wait_until(lambda: "lost the broker" in site.agent.log)
    site.broker.thaw()
    site.health(lambda health: health["counters"].get("connections_lost"))


def test_after_a_broker_loses_everything_the_agent_hears_again_and_restores_what_was_retained(site, pump):
    site.start().send(pump.lesson(20))
    site.wait("assets/pump1/checkpoint")
    before = site.retained().keys()
    site.broker.kill()
    site.broker.start()
    wait_until(lambda: site.retained().keys() >= before, "the retained topics")
    assert site.command("rebaseline")["status"] == "accepted"


@BOTH_VERSIONS
def test_labels_and_commands_sent_while_the_agent_is_down_reach_it(site, pump, version):
    site.agent.configure(LIMITED, mqtt=version)
    site.start().send(frames := pump.run(30) + pump.run(5, temp=60))
    site.events("limit:temp", 1)
    site.agent.stop()
    for number in range(30):
        order = pump.work_order(f"wo-{number}", frames[number : number + 1], leak=False)
        site.listener.publish(site.agent.topic("assets/pump1/labels"), order)
    ack = site.signed("commands", {"command": "ack", "asset": "pump1", "id": "last"})
    site.listener.publish(site.agent.topic("commands"), ack)
    site.start().wait("commands/result", lambda _: len(once_each(site.heard("commands/result"))) == 31)
    assert {result["status"] for result in site.heard("commands/result")} == {"accepted"}
    assert site.events("limit:temp", 2)[1]["change"] == "acknowledged"


@BOTH_VERSIONS
def test_a_huge_message_is_refused_once_and_never_held_in_memory(agent, broker, pump, version):
    agent.configure(mqtt=version)
    with Listener(broker, [agent.topic("+"), agent.topic("+/+/state")]) as listener:
        site = Site(agent, listener).start()
        before = agent.memory("VmHWM")
        site.send([b"[" + b"1," * 15_000_000 + b"1]"])
        site.health(lambda health: health["assets"]["pump1"]["counters"]["frames_refused"] == 1)
        assert agent.memory("VmHWM") - before < 10 * 2**20
        agent.stop()
        site.start().send(pump.run(1))
        site.counted(1)
        assert agent.log.count("frames_refused") == 1


@pytest.mark.mosquitto("max_packet_size 1200")
@BOTH_VERSIONS
def test_messages_over_the_brokers_limit_are_cut_to_fit_and_block_nothing(site, pump, version):
    site.agent.configure(
        LIMITED + "[assets.fan]\nchannels = ['a']\n[assets.mill]\nchannels = ['a']", mqtt=version
    )
    site.start()
    site.wait("config/state")
    site.health(lambda health: health["abridged"])
    site.send(pump.overheat(2))
    assert_whole_and_in_order(site.events("limit:temp", 4), 2)


def test_events_that_the_acl_denies_are_reported_kept_and_sent_once_it_allows_them(site, pump):
    acl = site.broker.folder / "acl"
    acl.write_text("topic readwrite #\ntopic deny ihomer/+/assets/+/events\n")
    site.broker.restart(f"acl_file {acl}")
    site.start().send(pump.overheat(2))
    site.problem("assets/pump1/events: Not authorized")
    assert site.command("rebaseline")["status"] == "accepted"
    site.broker.restart()
    assert_whole_and_in_order(site.events("limit:temp", 4), 2)


def test_a_full_outbox_counts_what_it_drops_and_keeps_the_newest_alarms(site, port, pump):
    site.agent.configure(on_port(port), top="outbox_bytes = 8192")
    site.start().broker.stop()
    wait_until(lambda: "lost the broker" in site.agent.log)
    port.send(frames := pump.overheat(20))
    last = frames[-4]["ts"]
    wait_until(lambda: any(event["ts"] >= last for event in stored_events(site.agent, "limit:temp")))
    site.broker.start()
    site.wait("assets/pump1/events", lambda event: event["ts"] >= last)
    dropped = site.health(lambda health: health["counters"]["outbox_dropped"])["counters"]["outbox_dropped"]
    assert dropped + len(once_each(site.heard("assets/pump1/events"))) == 40


def test_tls_verifies_the_broker_and_presents_a_client_certificate(site, pump):
    folder, tls_port = site.broker.folder, free_port()
    for name in ("broker", "device", "stranger"):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        details = f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(f"{request} {details}".split(), cwd=folder, check=True, capture_output=True)
    site.broker.restart(
        f"listener {tls_port} 127.0.0.1\nrequire_certificate true\ncafile {folder}/device.crt\n"
        f"certfile {folder}/broker.crt\nkeyfile {folder}/broker.key"
    )

    def trust(name):
        files = f'ca_file = "{folder}/{name}.crt"\ncert_file = "{folder}/device.crt"\n'
        site.agent.configure(LIMITED, mqtt=f'{files}key_file = "{folder}/device.key"')
        config = site.agent.config
        config.write_text(config.read_text().replace(f"port = {site.broker.port}", f"port = {tls_port}"))

    trust("stranger")
    site.agent.start()
    wait_until(lambda: "certificate verify failed" in site.agent.log)
    trust("broker")
    site.agent.reload()
    site.wait("status", lambda status: status == b"online")
    site.send(pump.lesson(100))
    site.counted(pump.sent)
    site.wait("assets/pump1/checkpoint")


def test_a_refused_login_is_logged_without_the_password(site):
    site.broker.restart("allow_anonymous false")
    (site.agent.folder / "password").write_text("hunter2\n")
    site.agent.configure(mqtt='username = "pi-01"\npassword_file = "password"')
    site.agent.start()
    wait_until(lambda: "Not authorized" in site.agent.log)
    site.agent.stop()
    assert "hunter2" not in site.agent.log


def test_a_cloned_card_that_keeps_evicting_the_agent_is_named_in_the_log(site, tmp_path):
    site.start()
    with Agent(tmp_path / "clone", site.broker) as clone:
        clone.start()
        wait_until(lambda: "is another device using this name?" in site.agent.log)
