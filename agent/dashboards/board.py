"""What the broker has said about each device and asset."""

from collections import deque
from dataclasses import dataclass, field

import msgspec

from agent.monitor.events import AssetState
from agent.protocol.checkpoints import Manifest
from agent.protocol.limits import MAX_CONFIG_BYTES
from agent.protocol.reports import OFFLINE, ONLINE, AlarmReport, DriftReport, Health
from agent.protocol.topics import Topics

MAX_DEVICES, MAX_ASSETS = 1000, 256
_IDS_KEPT = 1000


@dataclass
class AssetView:
    state: AssetState | None = None
    drift: DriftReport | None = None
    checkpoint: Manifest | None = None


@dataclass
class DeviceView:
    online: bool | None = None
    health: Health | None = None
    assets: dict[str, AssetView] = field(default_factory=dict)


@dataclass(frozen=True)
class News:
    """Something that has just happened to an asset."""

    device: str
    asset: str
    what: AlarmReport | DriftReport | Manifest


def filters(device: str | None = None) -> list[str]:
    """What a board needs to hear, of one device or of all."""
    topics = Topics(device or "+")
    of_assets = (topics.state, topics.events, topics.drift, topics.checkpoint)
    return [topics.status, topics.health, *(topic("+") for topic in of_assets)]


class Board:
    """Takes messages that match `filters`. Those it cannot read or has no room for count as `passed_over`."""

    def __init__(self) -> None:
        self.devices: dict[str, DeviceView] = {}
        self.passed_over = 0
        self._ids: deque[str] = deque(maxlen=_IDS_KEPT)

    def hear(self, topic: str, payload: bytes, *, retained: bool = False) -> News | None:
        try:
            if len(payload) > MAX_CONFIG_BYTES:
                raise ValueError("too large")
            match topic.split("/"):
                case [_, device, "status" | "health" as leaf]:
                    self._about_device(device, leaf, payload)
                case [_, device, "assets", asset, "state" | "events" | "drift" | "checkpoint" as leaf]:
                    if (what := self._about_asset(device, asset, leaf, payload)) and not retained:
                        return News(device, asset, what)
        except (ValueError, RecursionError):
            self.passed_over += 1
        return None

    def _about_device(self, name: str, leaf: str, payload: bytes) -> None:
        if not payload:  # a retained topic has been cleared
            if leaf == "status":
                self.devices.pop(name, None)
        elif leaf == "health":
            self._device(name).health = msgspec.json.decode(payload, type=Health)
        elif payload in (ONLINE, OFFLINE):
            self._device(name).online = payload == ONLINE
        else:
            raise ValueError("not a status")

    def _about_asset(
        self, device: str, name: str, leaf: str, payload: bytes
    ) -> AlarmReport | DriftReport | Manifest | None:
        if not payload:
            if leaf == "state" and device in self.devices:
                self.devices[device].assets.pop(name, None)
            return None
        if leaf == "state":
            state = msgspec.json.decode(payload, type=AssetState)
            if b'"unacknowledged"' not in payload:  # What a device does not say, nobody has acknowledged.
                state = msgspec.structs.replace(state, unacknowledged=state.alarms)
            self._asset(device, name).state = state
            return None
        if leaf == "checkpoint":
            manifest = self._asset(device, name).checkpoint = msgspec.json.decode(payload, type=Manifest)
            return manifest
        report: AlarmReport | DriftReport
        if leaf == "drift":
            report = self._asset(device, name).drift = msgspec.json.decode(payload, type=DriftReport)
        else:
            report = msgspec.json.decode(payload, type=AlarmReport)
        if report.id in self._ids:  # delivery is at least once
            return None
        self._ids.append(report.id)
        return report

    def _device(self, name: str) -> DeviceView:
        if name not in self.devices and len(self.devices) >= MAX_DEVICES:
            raise ValueError("too many devices")
        return self.devices.setdefault(name, DeviceView())

    def _asset(self, device: str, name: str) -> AssetView:
        assets = self._device(device).assets
        if name not in assets and len(assets) >= MAX_ASSETS:
            raise ValueError("too many assets")
        return assets.setdefault(name, AssetView())
