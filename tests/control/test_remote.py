"""Pushed settings over the local file."""

import re
import tomllib
from pathlib import Path

import pytest

from agent.config.loading import build_config
from agent.config.remote import activate
from agent.config.templates import expanded
from agent.errors import InputError

FOLDER = Path("/etc/ihomer")
FILE = """
device = "pi-01"
state_dir = "state"
[mqtt]
host = "broker.example"
username = "agent"
password_file = "mqtt.password"
[templates.pump]
channels = ["temp", "vib"]
labels = ["bearing"]
alarms = { on_delay = 4, off_delay = 20 }
[assets.pump1]
template = "pump"
initial_model = "pump.ihm"
source = { serial = "/dev/ttyUSB0", baud = 9600 }
[assets.pump2]
template = "pump"
"""
SLOWER = "assets.pump1.alarms.on_delay = 9"


def start(text=FILE, after=None):
    return activate(build_config(expanded(tomllib.loads(text)), FOLDER), FOLDER, after and after.save())


def push(active, text):
    return active.pushed(tomllib.loads(text))


def test_a_patch_changes_only_its_keys_and_survives_a_restart():
    before = start()
    after = push(before, SLOWER)
    assert after.changes_from(before) == after.overrides == ["assets.pump1.alarms.on_delay"]
    assert (after.config.version, after.config.assets["pump1"].source.baud) == (1, 9600)
    assert start(after=after).config == after.config


def test_the_whole_file_may_repeat_its_local_keys():
    before = start()
    assert push(before, FILE).config == before.config
    after = push(before, FILE.replace("on_delay = 4", "on_delay = 5"))
    assert after.changes_from(before) == ["assets.pump1.alarms.on_delay", "assets.pump2.alarms.on_delay"]


def test_a_whole_config_drops_what_it_leaves_out_but_no_local_key():
    config = push(start(), 'device = "pi-01"\nassets.pump1.channels = ["temp"]').config
    assert list(config.assets) == ["pump1"]
    assert config.assets["pump1"].alarms.on_delay == 3
    assert (config.assets["pump1"].source.serial, config.mqtt.username) == ("/dev/ttyUSB0", "agent")


def test_a_file_without_assets_removes_none():
    assert len(push(start(), 'device = "pi-01"\ncheckpoint_every = "1h"').config.assets) == 2


def test_null_in_a_json_patch_removes_a_key():
    config = start().pushed({"assets": {"pump2": None, "pump1": {"alarms": {"on_delay": None}}}}).config
    assert (list(config.assets), config.assets["pump1"].alarms.on_delay) == (["pump1"], 3)


def test_what_the_device_shows_has_nothing_local_and_can_be_pushed_back():
    active = push(start(), SLOWER)
    assert not re.search(r"broker\.example|password|tty|/etc|\.ihm", str(active.settings))
    assert active.pushed({"device": "pi-01", **active.settings}).config == active.config


def test_versions():
    first = push(start(), f"version = 5\n{SLOWER}")
    assert push(first, f"version = 5\n{SLOWER}").config == push(first, SLOWER).config == first.config
    assert push(first, "home_assistant = true").config.version == 6
    with pytest.raises(InputError, match="version 4 is older than version 5"):
        push(start(after=first), "version = 4")
    with pytest.raises(InputError, match="raise it to 6"):
        push(first, "version = 5\nhome_assistant = true")


@pytest.mark.parametrize(
    ("patch", "key"),
    [
        ('device = "pi-02"', "device"),
        ('state_dir = "/home"', "state_dir"),
        ('trust = "broker"', "trust"),
        ('command_key_file = "other.key"', "command_key_file"),
        ("remote_memory_limit = 1", "remote_memory_limit"),
        ('mqtt.host = "other.example"', "mqtt.host"),
        ("mqtt.tls = false", "mqtt.tls"),
        ('mqtt.password_file = "command.key"', "mqtt.password_file"),
        ('assets.pump1.source.serial = "/dev/ttyUSB1"', "assets.pump1.source.serial"),
        ("assets.pump1.source.baud = 300", "assets.pump1.source.baud"),
        ('assets.pump2.source.serial = "/dev/ttyUSB0"', "assets.pump2.source"),
        ('assets.pump2.initial_model = "pump.ihm"', "assets.pump2.initial_model"),
        (
            'templates.t.source.serial = "x"\nassets.new = { template = "t", channels = ["a"] }',
            "assets.new.source",
        ),
    ],
)
def test_local_keys_cannot_be_pushed(patch, key):
    with pytest.raises(InputError, match=f"^{re.escape(key)}: local only"):
        push(start(), patch)


def test_a_patch_that_would_change_nothing_by_its_template_says_so():
    with pytest.raises(InputError, match=r"no asset in this patch names templates\.pump"):
        push(start(), "templates.pump.alarms.on_delay = 9")


def test_a_patch_for_a_misspelt_asset_or_with_a_device_says_what_is_wrong():
    with pytest.raises(InputError, match=r"no asset 'pmup2' \(the nearest is 'pump2'\)"):
        push(start(), "assets.pmup2.horizon = 5")
    with pytest.raises(InputError, match="leave out device"):
        push(start(), f'device = "pi-01"\n{SLOWER}')


def test_assets_that_come_and_go_are_named_so():
    changes = push(start(), FILE.replace("pump2", "pump3")).changes_from(start())
    assert changes == ["assets.pump2 (removed)", "assets.pump3 (added)"]


def test_a_push_cannot_exhaust_the_memory():
    with pytest.raises(InputError, match="remote_memory_limit"):
        push(start(), "assets.pump1.learner.memory_budget = 1_000_000_000")


def test_the_later_change_to_each_key_wins():
    pushed = push(start(), f"{SLOWER}\nassets.pump1.alarms.off_delay = 99\nassets.fan.channels = ['rpm']")
    edited = FILE.replace("on_delay = 4", "on_delay = 6").replace("ttyUSB0", "ttyACM0")
    active = start(edited, after=pushed)
    pump = active.config.assets["pump1"]
    assert (pump.alarms.on_delay, pump.alarms.off_delay, pump.source.serial) == (6, 99, "/dev/ttyACM0")
    assert "fan" in active.config.assets
    assert start(edited, after=push(active, SLOWER)).config.assets["pump1"].alarms.on_delay == 9


def test_an_asset_that_a_push_removed_returns_when_the_file_changes_it():
    removed = start().pushed({"assets": {"pump2": None}})
    assert "pump2" not in start(after=removed).config.assets
    assert start(FILE + "horizon = '1d'", after=removed).config.assets["pump2"].channels == ["temp", "vib"]


def test_the_file_rules_when_the_two_no_longer_fit():
    pushed = push(start(), "assets.pump1.limits.vib.high = 7")
    active = start(FILE.replace('"vib"', '"flow"'), after=pushed)
    assert (active.overrides, active.config.version) == ([], 1)
    assert "limits names 'vib'" in active.notice


def test_a_newer_format_is_refused_by_name():
    active = start()
    with pytest.raises(ValueError, match="has format 2"):
        activate(active.local, FOLDER, active.save().replace(b'"format":1', b'"format":2'))
