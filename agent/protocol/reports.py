"""What a device publishes. An asset's retained topics hold the monitor's own types."""

import uuid
from typing import Any

import msgspec
from msgspec import Struct

from agent.config.remote import ActiveConfig
from agent.config.schema import Trust
from agent.monitor.events import AlarmEvent, AssetState, ChannelTrend, DriftEvent, Event, Trend
from agent.protocol.gate import RequestGate
from agent.protocol.topics import Topics

ONLINE, OFFLINE = b"online", b"offline"
REQUEST_LIFETIME = 4 * 86400  # a long weekend


class AlarmReport(AlarmEvent, frozen=True, kw_only=True):
    """An alarm's transition. It may be delivered more than once, always with the same `id`."""

    id: str
    asset: str


class DriftReport(DriftEvent, frozen=True, kw_only=True):
    """A drift advisory. It may be delivered more than once, always with the same `id`."""

    id: str
    asset: str


class AssetHealth(Struct, frozen=True, kw_only=True):
    """One asset's share of the work. `connected` is about its port or host, and null over MQTT."""

    frames: int
    frames_per_second: float = 0.0
    model_bytes: int = 0
    connected: bool | None = None
    counters: dict[str, int] = {}


class Health(Struct, frozen=True, kw_only=True):
    """The agent itself. `counters` hold all that was refused or dropped; `problems` need a person.

    It is `abridged` if the broker would not take it whole: `assets` is then empty, and perhaps `counters`.
    """

    version: str
    ts: float
    uptime: float
    memory_bytes: int
    frames_per_second: float = 0.0
    outbox: int = 0
    counters: dict[str, int] = {}
    problems: list[str] = []
    assets: dict[str, AssetHealth] = {}
    abridged: bool = False


class ConfigState(Struct, frozen=True, kw_only=True):
    """The settings in force, those of them that differ from the device's file, and what to sign with.

    A request should expire after `request_lifetime` seconds, unless its sender chooses otherwise.
    `settings` is null if the broker would not take them. `packed` then holds `overrides` and `settings`
    as JSON compressed by zlib, if the broker takes that.
    """

    device: str
    version: int
    trust: Trust
    epoch: str
    counter: int
    overrides: list[str]
    settings: dict[str, Any] | None
    publish_checkpoints: bool = True
    request_lifetime: int | None = None
    packed: bytes | msgspec.UnsetType = msgspec.UNSET


def event_message(topics: Topics, asset: str, event: Event) -> tuple[str, bytes]:
    """The topic and payload of an event, under a new id. Store them, so that a resend keeps the id."""
    fields: dict[str, Any] = dict(msgspec.structs.asdict(event), id=uuid.uuid4().hex, asset=asset)
    if isinstance(event, DriftEvent):
        return topics.drift(asset), msgspec.json.encode(DriftReport(**fields))
    return topics.events(asset), msgspec.json.encode(AlarmReport(**fields))


def state_payload(state: AssetState) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(state, severity=_short_severity(state.severity)))


def trend_payload(trend: Trend) -> bytes:
    channels = {
        name: ChannelTrend(_short(each.reading), _short(each.expected), _short_severity(each.severity))
        for name, each in trend.channels.items()
    }
    return msgspec.json.encode(
        Trend(ts=trend.ts, severity=_short_severity(trend.severity), channels=channels)
    )


def config_state(active: ActiveConfig, gate: RequestGate) -> ConfigState:
    return ConfigState(
        device=active.config.device,
        version=active.config.version,
        trust=gate.trust,
        epoch=gate.ledger.epoch,
        counter=gate.ledger.counter,
        overrides=active.overrides,
        settings=active.settings,
        publish_checkpoints=active.config.publish_checkpoints,
        request_lifetime=REQUEST_LIFETIME,
    )


def _short(value: float | None) -> float | None:
    """Six significant digits, but every whole one, or a large counter would seem to stand still."""
    return value and float(format(value, ".6g" if abs(value) < 1e6 else ".0f"))


def _short_severity(severity: float | None) -> float | None:
    return severity and round(severity, 3)
