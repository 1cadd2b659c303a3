"""Which requests a device lets in."""

import json
import random

import msgspec
import pytest

from agent.protocol import limits
from agent.protocol.gate import RequestGate
from agent.protocol.ledger import ADVANCE_AFTER, REMEMBERED
from agent.protocol.requests import Acknowledge, ConfigPush, NewLabel, Result
from agent.protocol.signing import sign

KEY = b"0123456789abcdef"
COMMANDS, CONFIG = "ihomer/pi/commands", "ihomer/pi/config/set"
PLAIN = b'{"command": "ack", "asset": "pump1"}'


@pytest.fixture
def gate():
    return RequestGate("pi", "key", KEY)


def signed(gate, request_id, key=KEY, topic=COMMANDS, ahead=1, expires=None):
    body = json.dumps({"command": "ack", "asset": "pump1", "id": str(request_id)}).encode()
    return sign(key, topic, gate.ledger.epoch, gate.ledger.counter + ahead, body, expires)


def admit(gate, payload, topic=COMMANDS, retained=False, now=0.0):
    return gate.admit(topic, payload, retained=retained, now=now)


def test_a_signed_command_is_applied_once_even_across_a_restart(gate):
    payload = signed(gate, "a")
    assert admit(gate, payload) == Acknowledge(id="a", asset="pump1")
    assert admit(gate, payload).cause == "repeat"
    assert admit(RequestGate("pi", "key", KEY, gate.save()), payload).cause == "repeat"


def test_commands_queued_while_the_device_was_down_all_apply(gate):
    queued = [signed(gate, number) for number in range(1000)]
    assert all(isinstance(admit(gate, payload), Acknowledge) for payload in queued)


def test_a_withheld_command_lapses_once_a_later_one_is_applied(gate):
    withheld = signed(gate, "withheld")
    admit(gate, signed(gate, "a"))
    admit(gate, signed(gate, "b"))
    assert admit(gate, withheld).cause == "stale"


@pytest.mark.parametrize("share_fresh", [0, 0.001, 0.5])
def test_no_command_applies_twice_however_many_came_between(gate, share_fresh):
    chance, sent = random.Random(0), []
    for number in range(3 * REMEMBERED):
        sent.append(signed(gate, number, ahead=int(chance.random() < share_fresh)))
        assert isinstance(admit(gate, sent[-1], now=number), Acknowledge)
        assert isinstance(admit(gate, sent[max(0, number - REMEMBERED)], now=number), Result | None)
    assert all(isinstance(admit(gate, payload, now=1e6), Result | None) for payload in sent)
    assert len(gate.save()) < 32_000


@pytest.mark.parametrize("topic", [COMMANDS, CONFIG])
def test_an_unsigned_request_is_told_so(gate, topic):
    result = admit(gate, b'{"id": "mine", "command": "ack", "asset": "pump1"}', topic)
    assert (result.id, result.status, result.cause) == ("mine", "refused", "unsigned")
    assert "not signed" in result.message


def test_a_signature_binds_key_device_topic_counter_and_body(gate):
    for forged in [
        signed(gate, "a", key=b"another key entirely"),
        signed(gate, "a", topic="ihomer/other/commands"),
        signed(gate, "a", topic=CONFIG),
        signed(gate, "a", ahead=0).replace(b'"counter":0', b'"counter":1'),
        signed(gate, "a").replace(b"pump1", b"pump2"),
    ]:
        assert admit(gate, forged).cause == "signature"
    assert isinstance(admit(gate, signed(gate, "a")), Acknowledge)  # the forgeries used up nothing
    assert gate.counters["requests_refused_signature"] == 5


def test_an_expired_request_is_refused_with_the_devices_time_and_uses_nothing_up():
    gate = RequestGate("pi", "key", KEY, clock=lambda: 1767225600)
    result = admit(gate, signed(gate, "a", expires=1767225599))
    assert (result.cause, result.clock.ts) == ("expired", 1767225600)
    assert "the device's clock reads 2026-01-01T00:00:00Z" in result.message
    assert result.clock.is_signed_by(KEY, "a")
    assert not result.clock.is_signed_by(KEY, "b")
    assert not msgspec.structs.replace(result.clock, ts=4_000_000_000).is_signed_by(KEY, "a")
    assert isinstance(admit(gate, signed(gate, "a", expires=1767225600)), Acknowledge)


def test_a_clock_that_is_far_behind_shuts_no_one_out():
    gate = RequestGate("pi", "key", KEY, clock=lambda: 0)
    assert isinstance(admit(gate, signed(gate, "a", expires=1767225600)), Acknowledge)


@pytest.mark.parametrize("instead", [b"", b',"expires":null', b',"expires":4000000000'])
def test_changing_the_expiry_breaks_the_signature(gate, instead):
    payload = signed(gate, "a", expires=1000)
    assert admit(gate, payload.replace(b',"expires":1000', instead)).cause == "signature"


@pytest.mark.parametrize(("periods", "cause"), [(1, None), (2, "stale")])
def test_a_request_without_an_expiry_lapses_while_the_device_is_connected(gate, periods, cause):
    withheld = signed(gate, "withheld")
    assert sum(gate.ledger.age(ADVANCE_AFTER / 4) for _ in range(4 * periods)) == periods
    assert getattr(admit(gate, withheld), "cause", None) == cause
    assert isinstance(admit(gate, signed(gate, "fresh")), Acknowledge)


def test_the_counter_does_not_move_on_amid_queued_requests(gate):
    first, second = signed(gate, "a"), signed(gate, "b")
    gate.ledger.age(ADVANCE_AFTER - 1)
    admit(gate, first)
    gate.ledger.age(1)
    assert isinstance(admit(gate, second), Acknowledge)


def test_every_label_is_admitted_or_answered(gate):
    topic, label = "ihomer/pi/assets/pump1/labels", {"start": 1767225600, "labels": {"bearing": True}}
    for number in range(3000):
        good = json.dumps(label | {"id": number, "end": 1767229200}).encode()
        assert isinstance(admit(gate, good, topic), NewLabel)
        assert admit(gate, json.dumps(label | {"id": number}).encode(), topic).id == str(number)


def test_a_replaced_device_takes_nothing_signed_for_the_old_one(gate):
    assert admit(RequestGate("pi", "key", KEY), signed(gate, "a")).cause == "stale"


def test_a_counter_cannot_leap_ahead(gate):
    assert admit(gate, signed(gate, "a", ahead=2**52)).cause == "stale"


def test_without_a_key_nothing_is_signed():
    gate = RequestGate("pi", "key", None)
    assert "no command key" in admit(gate, signed(gate, "a", key=b"")).message


def test_trusting_the_broker_takes_plain_json_unless_it_is_retained():
    gate = RequestGate("pi", "broker", None)
    assert admit(gate, PLAIN) == admit(gate, PLAIN) == Acknowledge(asset="pump1")
    assert admit(gate, b'{"id": "c", "version": 2}', CONFIG) == ConfigPush("c", {"version": 2})
    assert admit(gate, b'{"id": "c", "version": 2}', CONFIG).cause == "repeat"
    assert admit(gate, PLAIN, retained=True).cause == "retained"
    assert admit(gate, b"") is None


def test_labels_need_no_signature(gate):
    label = b'{"id": "wo-17", "start": "2026-01-01", "end": 1767229200, "labels": {"bearing": true}}'
    request = admit(gate, label, "ihomer/pi/assets/pump1/labels")
    assert isinstance(request, NewLabel)
    assert (request.asset, request.label.span) == ("pump1", (1767225600, 1767229200))
    result = admit(gate, label.replace(b"start", b"strat"), "ihomer/pi/assets/pump1/labels")
    assert (result.id, result.command, result.asset) == ("wo-17", "label", "pump1")
    assert "the nearest is 'start'" in result.message


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        pytest.param(b" " * 60_001, "over the limit of 60000", id="large"),
        pytest.param(b'{"a":' + b"[" * 50_000, "nested more than 16 deep", id="endless"),
        (b'{"a":' + b"[" * 16 + b"]" * 16 + b"}", "nested more than 16 deep"),
        (b"[]", "not a JSON object"),
        (b'{"command": "shelf"}', "the nearest is 'shelve'"),
        (b'{"command": "shelve", "asset": "a", "alarm": "b", "duration": "soon"}', "not a duration"),
    ],
)
def test_a_bad_payload_is_refused_with_its_cause(payload, message):
    assert message in admit(RequestGate("pi", "broker", None), payload).message


def test_a_flood_of_junk_is_counted_barely_answered_and_shuts_out_no_one(gate):
    answers = [admit(gate, b"junk") for _ in range(5000)]
    assert sum(answer is not None for answer in answers) == limits.REFUSAL_RATE[1]
    assert gate.counters["requests_refused_invalid"] == 5000
    assert isinstance(admit(gate, signed(gate, "a")), Acknowledge)


def test_requests_past_the_rate_are_refused_until_time_passes():
    gate = RequestGate("pi", "broker", None)
    assert all(isinstance(admit(gate, PLAIN), Acknowledge) for _ in range(limits.REQUEST_RATE[1]))
    assert admit(gate, PLAIN).cause == "rate"
    assert isinstance(admit(gate, PLAIN, now=1.0), Acknowledge)
