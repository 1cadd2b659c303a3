"""The config's types."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from agent.errors import InputError
from agent.monitor.settings import MonitorSettings, Section
from agent.sources.settings import Source
from agent.times import Duration, seconds

Text = Annotated[str, Meta(min_length=1, max_length=1024)]
Trust = Literal["key", "broker"]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_HOST = re.compile(r"[\w%:-]{1,63}(\.[\w%:-]{1,63})*\.?")


def checked_name(what: str, name: str) -> str:
    """`name`, if it is safe as one level of a topic and as a file name."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{what} {name!r:.80} goes into topics: write it as 1 to 64 of A-Z, a-z, 0-9, _ and -"
        )
    return name


class MqttSettings(Section, frozen=True):
    """The broker link. TLS is on unless the host is loopback, and the port follows it."""

    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    protocol: Literal["auto", "5", "3.1.1"] = "auto"
    client_id: Text | None = None
    keepalive: Annotated[int, Meta(ge=1, le=65535)] = 30
    username: Text | None = None
    password_file: Text | None = None
    tls: bool | None = None
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None

    def __post_init__(self) -> None:
        # The host is not quoted back, since a URL may hold a password.
        if self.host.count(":") == 1 or not _HOST.fullmatch(self.host):
            raise InputError("host must be a bare name or address, with no mqtt://, user or port")
        if self.password_file and not self.username:
            raise InputError("password_file needs a username")
        if self.key_file and not self.cert_file:
            raise InputError("key_file needs a cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise InputError("ca_file and cert_file have no effect with tls = false")


class AssetConfig(MonitorSettings, frozen=True):
    """One asset, with its template applied. It starts from `initial_model` until it has its own.

    An order on one asset teaches the others of its `sister_group`, which is its template's name unless given.
    """

    source: Source = Source()
    initial_model: Text | None = None
    sister_group: str | None = None
    learn_with_sisters: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for label in self.labels:
            checked_name("label", label)


class Config(Section, frozen=True):
    """One device."""

    device: str
    version: Annotated[int, Meta(ge=0, le=2**53)] = 0
    state_dir: Text = "/var/lib/ihomer"
    mqtt: MqttSettings = MqttSettings()
    assets: dict[str, AssetConfig] = field(default_factory=dict)
    trust: Trust = "key"
    command_key_file: Text = "command.key"
    remote_memory_limit: Annotated[int, Meta(ge=0, le=2**40)] = 256 * 2**20
    checkpoint_every: Duration = "6h"
    outbox_bytes: Annotated[int, Meta(ge=2**12, le=2**32)] = 16 * 2**20
    home_assistant: bool = False
    trend_every: Duration = "1m"
    publish_checkpoints: bool = True

    def __post_init__(self) -> None:
        checked_name("device", self.device)
        for name in self.assets:
            checked_name("asset", name)
        seconds(self.trend_every)
        if not seconds(self.checkpoint_every):
            raise InputError("checkpoint_every must be longer than 0")
