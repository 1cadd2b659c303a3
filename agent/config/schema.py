"""The config's types."""

from typing import Literal

from agent.monitor.settings import MonitorSettings, Section
from agent.sources.settings import Source


class MqttSettings(Section, frozen=True):
    """The broker link. TLS is on unless the host is loopback, and the port follows it."""

    host: str = "127.0.0.1"
    port: int | None = None
    protocol: Literal["auto", "5", "3.1.1"] = "auto"
    client_id: str | None = None
    keepalive: int = 30
    username: str | None = None
    password_file: str | None = None
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class AssetConfig(MonitorSettings, frozen=True):
    """One asset, with its template already applied."""

    source: Source = Source()


class Config(Section, frozen=True):
    """One device."""

    device: str
    state_dir: str = "/var/lib/ihomer"
    mqtt: MqttSettings = MqttSettings()
    assets: dict[str, AssetConfig] = {}
    trust: Literal["key", "broker"] = "key"
    command_key_file: str | None = None
    checkpoint_every: float | str = "6h"
    outbox_bytes: int = 16 * 2**20
    home_assistant: bool = False
