"""A model in parts."""

import random

import msgspec
import pytest

from agent.errors import InputError
from agent.protocol.checkpoints import CheckpointAssembler, PushAssembler, checkpoint_messages, push_commands
from agent.protocol.gate import RequestGate
from agent.protocol.signing import sign
from agent.protocol.topics import Topics

TOPICS = Topics("pi")
OLD, NEW = random.Random(1).randbytes(250_000), random.Random(2).randbytes(130_000)


def published(model, parts_before=0):
    return checkpoint_messages(TOPICS, "pump1", model, frames=1, ts=None, parts_before=parts_before)[0]


def test_parts_are_small_and_a_shorter_checkpoint_clears_the_rest():
    retained = dict(published(OLD) + published(NEW, parts_before=5))
    sizes = [len(retained[TOPICS.checkpoint_part("pump1", index)]) for index in range(5)]
    assert sizes == [60_000, 60_000, 10_000, 0, 0]


def test_two_versions_in_any_order_are_never_mixed():
    chance, results = random.Random(0), set()
    for _ in range(200):
        messages, assembler = published(OLD) + published(NEW), CheckpointAssembler(TOPICS, "pump1")
        chance.shuffle(messages)
        results |= {assembler.add(*message) for message in messages}
    assert results == {None, OLD, NEW}


def test_a_reader_that_joins_half_way_through_gets_the_new_version():
    update, assembler = published(NEW, parts_before=5), CheckpointAssembler(TOPICS, "pump1")
    assert not any(assembler.add(*message) for message in dict(published(OLD) + update[:1]).items())
    assert NEW in [assembler.add(*message) for message in update[1:]]


def test_a_newer_manifest_is_refused_by_name():
    with pytest.raises(InputError, match="has format 2"):
        CheckpointAssembler(TOPICS, "pump1").add(TOPICS.checkpoint("pump1"), b'{"format": 2}')


def test_a_push_fits_through_the_gate():
    gate, assembler, key = RequestGate("pi", "key", b"k" * 16), PushAssembler(), b"k" * 16
    for command in push_commands("a" * 64, OLD):
        payload = sign(key, TOPICS.commands, gate.ledger.epoch, 1, msgspec.json.encode(command))
        model = assembler.add(gate.admit(TOPICS.commands, payload, retained=False, now=0))
    assert model == OLD


def test_interleaved_and_restarted_pushes_stay_apart():
    assembler, old, new = PushAssembler(), push_commands("a", OLD), push_commands("a", NEW)
    models = [assembler.add(part) for part in old[:2] + old[:3] + new + old[3:]]
    assert [model for model in models if model] == [NEW, OLD]


def test_a_push_with_a_part_missing_or_changed_is_refused():
    first, second, last = push_commands("a", NEW)
    assembler = PushAssembler()
    assembler.add(first)
    with pytest.raises(InputError, match="part 3 of 3 came without those before it"):
        assembler.add(last)
    assembler.add(first)
    assembler.add(msgspec.structs.replace(second, data=b"other"))
    with pytest.raises(InputError, match="hash"):
        assembler.add(last)


def test_abandoned_pushes_do_not_pile_up():
    assembler = PushAssembler()
    first, second, _ = push_commands("a", NEW)
    assembler.add(first)
    for number in range(800):
        assembler.add(msgspec.structs.replace(first, asset=str(number)))
    with pytest.raises(InputError, match="push again"):
        assembler.add(second)
