"""What is hidden in text that goes to the broker, and what must stay readable."""

import tomllib
from pathlib import Path

import pytest

from agent.config.loading import build_config
from agent.config.remote import activate
from agent.protocol.redaction import Redactor

CONFIG = """
device = "pi"
state_dir = "/srv/plant data/state"
mqtt = { host = "broker", username = "pi", password_file = "mqtt.password" }
[assets.a]
channels = ["flow/in"]
source.serial = "/dev/serial/by-id/usb-Acme Board:1.0"
initial_model = "/opt/my models/a b"
[assets.b]
channels = ["t"]
source.modbus = { host = "plc-7.works.example", registers.t.address = 0 }
[assets.plc2]
channels = ["t"]
source.modbus = { host = "plc2", registers.t.address = 0 }
"""


@pytest.fixture(scope="module")
def redact():
    folder = Path("/etc/north site")
    return Redactor(activate(build_config(tomllib.loads(CONFIG), folder), folder))


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("cannot open /dev/serial/by-id/usb-Acme Board:1.0: busy", "cannot open <source.serial>: busy"),
        ("/opt/my models/a b: No such file", "<initial_model>: No such file"),
        ("denied: '/srv/plant data/state/assets/a/history.db'", "denied: '<state_dir>'"),
        ("/etc/north site/pi.toml was not reloaded", "<path> was not reloaded"),
        ("cannot read /etc/north site/mqtt.password.", "cannot read <mqtt.password_file>."),
        ("PLC-7.works.example:1502 unit 1: refused", "<source.modbus.host> unit 1: refused"),
        ("plc2: plc2:502 unit 1", "plc2: <source.modbus.host> unit 1"),
        ("the broker at broker:8883 is not 'broker'", "the broker at <mqtt.host> is not '<mqtt.host>'"),
        ("cannot load /new/private ca/ca.pem and its key", "cannot load <path> and its key"),
        ("initial_model /new/pump two.ihm: damaged", "initial_model <path>: damaged"),
        ("initial_model /etc/north site/line two/pump two.ihm: damaged", "initial_model <path>: damaged"),
        ("OSError(2, '/media/usb stick')", "OSError(2, '<path>')"),
        ("/a/b was not reloaded: c.d: wrong", "<path> was not reloaded: c.d: wrong"),
        ("failed ('10.1.2.3', 502), 10.1.2.4:502.", "failed <address>, <address>."),
        ("no route to fe80::1:2%eth0 or [2001:db8::7]:502", "no route to <address> or <address>"),
        ("'socket://gateway:4001' is no port", "'<url>' is no port"),
    ],
)
def test_paths_ports_and_hosts_are_hidden(redact, text, published):
    assert redact(text) == published


@pytest.mark.parametrize(
    "text",
    [
        "the broker refused a message of 12 bytes on ihomer/pi/assets/a/trend: Not authorized",
        "limit:flow/in is over 3.5 m3/h since 2026-01-01T10:20:30Z, and a / b is 1.2.3",
        "assets/a/history.db was damaged, and is set aside as history.db.damaged",
    ],
)
def test_topics_channels_and_times_stay(redact, text):
    assert redact(text) == text


def test_a_long_text_is_not_cut_inside_a_host(redact):
    for padding in range(970, 1000):
        assert "plc" not in redact("x" * padding + " plc-7.works.example: refused" * 3)
