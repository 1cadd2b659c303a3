"""Brokers that lack a part of MQTT, or limit it."""

import pytest

from agent.config import MqttSettings
from agent.errors import RunError
from agent.operator.session import Session
from tests.support.proxy import CUT, LOSE, PASS, PUBLISH, Proxy
from tests.support.site import LIMITED
from tests.support.waiting import wait_until

BOTH_VERSIONS = pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
NO_RETAIN, NO_QOS = pytest.mark.mosquitto("retain_available false"), pytest.mark.mosquitto("max_qos 0")
LACKS = pytest.mark.parametrize(
    "cause",
    [pytest.param("no retained messages", marks=NO_RETAIN), pytest.param("offer QoS 1", marks=NO_QOS)],
)


def assert_alarms_arrive(site, pump, cause):
    site.start().problem(cause)
    site.send(pump.overheat(3), qos=0)
    assert [event["active"] for event in site.events("limit:temp", 6)] == [True, False] * 3
    assert cause in site.agent.log and "lost the broker" not in site.agent.log


@BOTH_VERSIONS
@LACKS
def test_the_service_names_what_the_broker_lacks_and_sends_its_alarms(site, pump, protocol, cause):
    site.agent.configure(LIMITED, mqtt=f'protocol = "{protocol}"')
    assert_alarms_arrive(site, pump, cause)


@pytest.mark.mosquitto
def test_the_service_goes_on_without_a_will_that_the_broker_refuses(site, pump):
    with Proxy(site.broker) as proxy:
        site.agent.broker, proxy.rule = proxy, lambda packet: CUT if packet.has_will else PASS
        site.agent.configure(LIMITED)
        assert_alarms_arrive(site, pump, "refuses the will")


@pytest.mark.mosquitto
def test_logins_that_a_bad_link_cuts_are_not_taken_for_a_refused_will(site):
    cuts = iter([CUT] * 3)
    with Proxy(site.broker) as proxy:
        site.agent.broker, proxy.rule = proxy, lambda packet: next(cuts, PASS) if packet.has_will else PASS
        site.agent.configure(LIMITED, mqtt='protocol = "3.1.1"')
        assert site.start().wait("health")["problems"] == []


@BOTH_VERSIONS
@LACKS
def test_a_command_that_fails_names_what_the_broker_lacks(broker, protocol, cause):
    with (
        pytest.raises(RunError, match=f"no answer.*{cause}"),
        Session(MqttSettings(port=broker.port, protocol=protocol)) as session,
    ):
        session.subscribe("topic")
        session.publish("topic", "payload")
        assert session.receive(60).payload == b"payload"
        raise RunError("no answer")


@pytest.mark.mosquitto("max_inflight_messages 10")
def test_a_command_keeps_to_the_brokers_receive_maximum(broker, monkeypatch):
    monkeypatch.setattr("agent.operator.session.BROKER_TIMEOUT", 1.0)
    unanswered = []
    with Proxy(broker) as proxy:
        proxy.rule = lambda packet: (unanswered.append(packet) or LOSE) if packet.kind == PUBLISH else PASS
        with (
            pytest.raises(RunError, match="while sending"),
            Session(MqttSettings(port=proxy.port)) as session,
        ):
            for _ in range(30):
                session.publish("topic", "payload", wait=False)
        wait_until(lambda: len(unanswered) >= 10)
    assert len(unanswered) == 10


@pytest.mark.mosquitto("max_packet_size 500")
def test_a_command_names_the_brokers_size_limit(broker):
    with (
        pytest.raises(RunError, match="at most 500 bytes"),
        Session(MqttSettings(port=broker.port)) as session,
    ):
        session.publish("topic", bytes(600))
