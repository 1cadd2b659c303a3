"""Reading a config file."""

import re
from pathlib import Path

import pytest

from agent.config import load_config
from agent.config.secrets import read_command_key
from agent.errors import InputError
from agent.link.client import address, uses_tls

EXAMPLES = Path(__file__).parents[2] / "configs"
PUMP = 'device = "pi-01"\n{top}\n[assets.pump1]\nchannels = ["temp", "vib"]\n{asset}\n'


@pytest.fixture
def load(tmp_path):
    def load(top="", asset="", text=None):
        (tmp_path / "ihomer.toml").write_text(text or PUMP.format(top=top, asset=asset))
        return load_config(tmp_path / "ihomer.toml")

    return load


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    assert load_config(path).assets


def test_an_asset_is_laid_over_its_template():
    assets = load_config(EXAMPLES / "plant.toml").assets
    assert len(assets) == 30
    assert (assets["pump01"].limits["temp"].high, assets["pump22"].limits["temp"].high) == (90, 120)
    assert assets["pump22"].limits["vib"].high == 7.1


@pytest.mark.parametrize(
    ("top", "asset", "message"),
    [
        ('state_dri = "x"', "", "unknown key state_dri; the nearest is 'state_dir'"),
        ('[MQTT]\nhost = "x"', "", "unknown key MQTT; the nearest is 'mqtt'"),
        ('[mqtt]\nhots = "x"', "", "unknown key mqtt.hots; the nearest is 'host'"),
        ("", "alarms.on_dely = 2", "unknown key assets.pump1.alarms.on_dely; the nearest is 'on_delay'"),
        ("", "sensors.ranges.vib.hihg = 2", "assets.pump1.sensors.ranges.vib.hihg; the nearest is 'high'"),
        ("", 'run = { chanel = "vib" }', "assets.pump1.run.chanel; the nearest is 'channel'"),
        ("", 'trust = "broker"', "but trust belongs at the top, above the first table"),
        ("", "[assets.pump1.alarms]\nhorizon = 5", "but horizon belongs directly under assets.pump1"),
        ("", 'templat = "x"', "the nearest is 'template'"),
        ("[templates.unused]\nlables = []", "", "templates.unused.lables; the nearest is 'labels'"),
        ("[templates.pump]", 'template = "pmup"', "there is no template 'pmup'; the nearest is 'pump'"),
        ('[templates.a]\ntemplate = "a"', "", "cannot have a template of its own"),
        ('[mqtt]\nport = "1883"', "", "mqtt.port: expected a whole number, got text"),
        ("[mqtt]\nport = 70000", "", "mqtt.port: expected a whole number <= 65535"),
        ('[mqtt]\nhost = "broker:1883"', "", "mqtt: host must be a bare name"),
        ('[mqtt]\nhost = "a..b"', "", "mqtt: host must be a bare name"),
        ('[mqtt]\ntls = false\nca_file = "ca.pem"', "", "no effect with tls = false"),
        ('trust = "all"', "", 'trust: must be one of "key", "broker"'),
        ('checkpoint_every = "often"', "", "'often' is not a duration"),
        ("", "alarms.on_delay = 0", "assets.pump1.alarms.on_delay: expected a whole number >= 1"),
        ("", "limits.temp = { low = 2, high = 1 }", "assets.pump1.limits.temp: low (2.0) must be below"),
        ("", "limits.temp.high = nan", "assets.pump1.limits.temp.high is nan"),
        ("", "run.above = 1", "assets.pump1.run: the key channel is missing"),
        ("", 'labels = ["a", 2]', "assets.pump1.labels: expected text, got a whole number as item 2"),
        ("", 'labels = ["oil/leak"]', "label 'oil/leak' goes into topics"),
        ('[assets."../etc"]\nchannels = ["a"]', "", "asset '../etc' goes into topics"),
        ('[assets."a\\n"]\nchannels = ["a"]', "", "goes into topics"),
        ('state_dir = "a\\u0000"', "", "control character"),
        ("", "horizon = 7d", "line 5, column 12); text and durations go in quotes"),
        ("home_assistant = True", "", "write true or false, in lower case"),
        ("", "alarms.deadband = 0,2", "decimal point"),
        ("state_dir = \u201cx\u201d", "", "curly quotes"),
        ("state_dir\u00a0= 'x'", "", "no-break space"),
        pytest.param("a = " + "[" * 100_000, "", "nested more than 16 deep", id="deep list"),
        pytest.param("a." * 300_000 + "a = 1", "", "nested more than 16 deep", id="deep key"),
        pytest.param("#" * 2**20, "", "at most 1048576", id="too long"),
    ],
)
def test_an_error_names_the_key_and_the_cause(load, top, asset, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(top, asset)


@pytest.mark.parametrize("device", ["", "a/b", "+", "#", "$SYS", "a b", "x" * 65])
def test_a_device_name_must_be_safe_in_a_topic(load, device):
    with pytest.raises(InputError, match="goes into topics"):
        load(text=f'device = "{device}"')


@pytest.mark.parametrize(
    "line", ['password = "hunter2"', "password = hunter2", 'host = "mqtt://me:hunter2@b"']
)
def test_a_misplaced_password_is_not_quoted_back(load, line):
    with pytest.raises(InputError) as refusal:
        load(f"[mqtt]\n{line}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_a_file_from_another_editor_reads_the_same(load, tmp_path, encoding, newline):
    clean, path = load(), tmp_path / "ihomer.toml"
    path.write_text(path.read_text().rstrip(), encoding=encoding, newline=newline)
    assert load_config(path) == clean


def test_utf_16_is_named(tmp_path):
    (tmp_path / "a.toml").write_text('device = "pi"', encoding="utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_config(tmp_path / "a.toml")


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load('state_dir = "state"\n[mqtt]\nca_file = "tls/ca.pem"', 'initial_model = "../m.ihm"')
    assert (config.state_dir, config.mqtt.ca_file) == (f"{tmp_path}/state", f"{tmp_path}/tls/ca.pem")
    assert config.assets["pump1"].initial_model == f"{tmp_path.parent}/m.ihm"
    assert config.command_key_file == f"{tmp_path}/command.key"


@pytest.mark.parametrize(
    ("host", "tls", "port"),
    [("localhost", False, 1883), ("::1", False, 1883), ("broker.example", True, 8883)],
)
def test_tls_is_the_default_away_from_loopback(load, host, tls, port):
    mqtt = load(f'[mqtt]\nhost = "{host}"').mqtt
    assert (uses_tls(mqtt), address(mqtt)[1]) == (tls, port)


def test_systemd_credentials_stand_in_for_secret_files(load, tmp_path, monkeypatch):
    credentials = tmp_path / "credentials"
    credentials.mkdir()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(credentials))
    (credentials / "command.key").write_bytes(b"\xef\xbb\xbf0123456789abcdef\r\n")
    (tmp_path / "command.key").write_text("another key, just as long")
    for name, key in [
        ("command.key", b"0123456789abcdef"),
        ("unreadable/command.key", b"0123456789abcdef"),
        ("./command.key", b"another key, just as long"),
    ]:
        assert read_command_key(load(f'command_key_file = "{name}"').command_key_file) == key


def test_an_empty_key_file_is_no_key(tmp_path):
    (tmp_path / "command.key").write_text("\n")
    with pytest.raises(InputError, match="must be 16 to"):
        read_command_key(tmp_path / "command.key")
