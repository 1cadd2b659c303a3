"""Ten thousand seeded bad inputs for each parser: a refusal or a result, and never a crash."""

import copy
import json
import random
import tomllib
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from agent.config.loading import build_config, parse_document
from agent.config.remote import activate
from agent.config.templates import expanded
from agent.errors import InputError
from agent.protocol.checkpoints import CheckpointAssembler, checkpoint_messages
from agent.protocol.gate import RequestGate
from agent.protocol.requests import Result
from agent.protocol.signing import sign
from agent.protocol.topics import Topics

ROUNDS = 10_000
TOPICS, FOLDER, KEY = Topics("pi"), Path("/etc/ihomer"), b"0123456789abcdef"
CONFIG = """device = "pi"
version = 1
state_dir = "state"
mqtt = { host = "localhost", port = 1883 }
[templates.t]
channels = ["a", "b"]
run = { channel = "a", settle = "5m" }
[assets.p]
template = "t"
labels = ["x"]
limits.a = { high = 9.5 }
source = { serial = "/dev/ttyUSB0" }
"""
LABEL = {"id": "wo", "start": 1767225600, "end": "2026-01-02", "labels": {"x": True}}
COMMANDS = [
    {"command": "shelve", "id": "1", "asset": "p", "alarm": "x", "duration": "8h"},
    {"command": "amend", "asset": "p", "label": LABEL},
    {"command": "checkpoint", "asset": "p", "sha256": "0" * 64, "index": 0, "parts": 1, "data": "AAAA"},
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    10**400,
    1e308,
    0.5,
    "",
    "\0",
    "~x",
    "nan",
    "a/#",
    "\u00e9" * 300,
    [],
    [[]],
    {},
]
ODD_VALUES += [{"": {}}, {"template": []}, [None], "0001-01-01T00:00+23:59", "t", ["a", "a"]]


def damaged_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, source = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        insert = chance.choice([b"", chance.randbytes(1), data[source : source + 9], b"[" * 40, b'"\\ud800'])
        data[at : at + chance.randint(0, 4)] = insert
    return bytes(data)


def damaged_value(chance, document):
    """A copy with one entry, at any depth, removed, renamed or given an odd value."""
    table = root = copy.deepcopy(document)
    while isinstance(table[key := chance.choice(list(table))], dict) and table[key] and chance.random() < 0.7:
        table = table[key]
    old = table.pop(key)
    if (choice := chance.random()) < 0.9:
        table[key if choice < 0.8 else key[1:]] = chance.choice(ODD_VALUES) if choice < 0.8 else old
    return root


def damaged_json(chance, document):
    if chance.random() < 0.5:
        return damaged_bytes(chance, json.dumps(document).encode())
    return json.dumps(damaged_value(chance, document)).encode()


def refusals(attempt, refusal=InputError):
    chance, count = random.Random(0), 0
    for _ in range(ROUNDS):
        try:
            attempt(chance)
        except refusal:
            count += 1
    return count


def started():
    return activate(build_config(expanded(tomllib.loads(CONFIG)), FOLDER), FOLDER)


def test_config_files():
    def attempt(chance):
        text = damaged_bytes(chance, CONFIG.encode()).decode(errors="replace")
        build_config(expanded(parse_document(text)), FOLDER)

    assert refusals(attempt) > ROUNDS / 2


def test_pushed_configs_never_touch_a_local_key():
    active, whole = started(), tomllib.loads(CONFIG) | {"version": 2}
    patch = {"assets": whole["assets"], "templates": whole["templates"]}

    def attempt(chance):
        config = active.pushed(damaged_value(chance, chance.choice([whole, patch]))).config
        assert (config.device, config.state_dir, config.mqtt) == (
            "pi",
            "/etc/ihomer/state",
            active.config.mqtt,
        )
        for name, asset in config.assets.items():
            assert asset.source.serial == ("/dev/ttyUSB0" if name == "p" else None)

    assert refusals(attempt) > ROUNDS / 2


@pytest.mark.parametrize(
    ("topic", "documents"),
    [
        (TOPICS.commands, COMMANDS),
        (TOPICS.labels("p"), [LABEL]),
        (TOPICS.config_set, [tomllib.loads(CONFIG)]),
    ],
)
def test_requests(topic, documents):
    gate, chance, refused = RequestGate("pi", "broker", None), random.Random(0), Counter()
    for now in range(ROUNDS):
        outcome = gate.admit(topic, damaged_json(chance, chance.choice(documents)), retained=False, now=now)
        refused[isinstance(outcome, Result)] += 1
        assert not isinstance(outcome, Result) or len(msgspec.json.encode(outcome)) < 8000
    assert min(refused[True], refused[False]) > 100


def test_no_damaged_envelope_gets_another_command_in():
    gate, chance = RequestGate("pi", "key", KEY), random.Random(0)
    payload = sign(KEY, TOPICS.commands, gate.ledger.epoch, 1, json.dumps(COMMANDS[0]).encode())
    assert gate.admit(TOPICS.commands, payload, retained=False, now=0).alarm == "x"
    for now in range(ROUNDS):
        damaged = damaged_bytes(chance, payload) if now % 2 else damaged_json(chance, json.loads(payload))
        assert isinstance(gate.admit(TOPICS.commands, damaged, retained=False, now=now), Result)


def test_checkpoint_manifests_and_parts():
    (part, (topic, manifest)), _ = checkpoint_messages(TOPICS, "p", b"a model", frames=1, ts=None)

    def attempt(chance):
        assembler = CheckpointAssembler(TOPICS, "p")
        assembler.add(*part)
        assembler.add(damaged_bytes(chance, part[0].encode()).decode(errors="replace"), chance.randbytes(7))
        assert assembler.add(topic, damaged_json(chance, json.loads(manifest))) in (None, b"a model")

    assert refusals(attempt) > ROUNDS / 2


def test_stored_state():
    active, gate = started(), RequestGate("pi", "key", KEY)
    config, ledger = json.loads(active.save()), json.loads(gate.save())

    def restore_config(chance):
        activate(active.local, FOLDER, damaged_json(chance, config))

    assert refusals(restore_config, ValueError) > ROUNDS / 4
    assert (
        refusals(lambda chance: RequestGate("pi", "key", KEY, damaged_json(chance, ledger)), ValueError)
        > ROUNDS / 2
    )
