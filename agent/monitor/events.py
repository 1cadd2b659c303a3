"""What a monitor reports."""

from typing import Literal

from msgspec import Struct

AlarmKind = Literal["fault", "abnormal", "limit", "sensor", "no-data"]
AlarmState = Literal["normal", "unacknowledged", "acknowledged", "returned", "shelved"]
AlarmChange = Literal["raised", "cleared", "acknowledged", "shelved", "unshelved"]
Condition = Literal["learning", "normal", "alarm", "stopped", "no-data"]


class Evidence(Struct, frozen=True):
    """A channel behind an alarm. `sigma` is its signed distance from `baseline`."""

    channel: str
    value: float | None
    baseline: float | None = None
    sigma: float | None = None
    note: str | None = None


class AlarmStatus(Struct, frozen=True, kw_only=True):
    """`alarm` is a label, `abnormal`, `no-data`, `limit:CHANNEL` or `sensor:CHANNEL`."""

    alarm: str
    kind: AlarmKind
    active: bool
    state: AlarmState
    since: float | None
    probability: float | None = None
    shelved_until: float | None = None
    evidence: list[Evidence] = []


class AlarmEvent(AlarmStatus, frozen=True, kw_only=True):
    """An alarm's transition, at the asset's time `ts` and its frame number `frame` (from 0)."""

    change: AlarmChange
    ts: float
    frame: int


class DriftEvent(Struct, frozen=True, kw_only=True):
    """An advisory. `moved` names the labels or channels, and `action` says what the model did."""

    kind: Literal["concept", "labels", "input"]
    ts: float
    frame: int
    moved: list[str]
    action: str


Event = AlarmEvent | DriftEvent


class AssetState(Struct, frozen=True, kw_only=True):
    """An asset at a glance. `progress` is the share of the baseline learnt; `alarms` are the active ones."""

    condition: Condition
    frames: int
    ts: float | None
    progress: float
    probabilities: dict[str, float]
    alarms: list[str]
