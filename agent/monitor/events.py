"""What a monitor reports."""

from typing import Literal

from msgspec import Struct

AlarmKind = Literal["fault", "abnormal", "changed", "limit", "warning", "sensor", "no-data", "not-judged"]
AlarmState = Literal["normal", "unacknowledged", "acknowledged", "returned", "shelved"]
AlarmChange = Literal["raised", "escalated", "cleared", "acknowledged", "shelved", "unshelved"]
Condition = Literal["learning", "normal", "warning", "alarm", "stopped", "no-data", "not-judged"]

BASELINE_ALARMS = ("abnormal", "changed")  # each is the only alarm of its kind, and has its name


class Evidence(Struct, frozen=True):
    """A channel behind an alarm. `baseline` is what it should read now, and `sigma` its signed distance."""

    channel: str
    value: float | None
    baseline: float | None = None
    sigma: float | None = None
    note: str | None = None

    def figures(self) -> tuple[str | None, str | None]:
        """`value` and `baseline` as text, with as many digits as it takes to tell them apart."""
        for digits in (*range(4, 13), 4):
            value, baseline = (None if x is None else f"{x:.{digits}g}" for x in (self.value, self.baseline))
            if value != baseline:
                break
        return value, baseline


class AlarmStatus(Struct, frozen=True, kw_only=True):
    """`alarm` is a label, the same as `kind`, or `limit:`, `warning:` or `sensor:CHANNEL`."""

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
    """An asset at a glance. `progress` is the share of the first baseline learnt; `alarms` are active.

    `severity` is near 0 when healthy, 1 at the limit of `abnormal`, and null until there is a baseline.
    `context` are the channels that explain the others, and `counters` those that only count up.
    `shelved` are the alarms that are silenced, whether or not their cause stands.
    `unacknowledged` are those that nobody has acknowledged, also if they have cleared since.
    `life_left` is the seconds to failure, within `life_left_low` to `life_left_high` four times in five.
    All three are null without grounds for them.
    """

    condition: Condition
    frames: int
    ts: float | None
    progress: float
    probabilities: dict[str, float]
    alarms: list[str]
    severity: float | None = None
    context: list[str] = []
    counters: list[str] = []
    shelved: list[str] = []
    unacknowledged: list[str] = []
    life_left: float | None = None
    life_left_low: float | None = None
    life_left_high: float | None = None


class ChannelTrend(Struct, frozen=True):
    """`expected` and `severity` are null for a channel that is not judged, such as context."""

    reading: float | None
    expected: float | None
    severity: float | None


class Trend(Struct, frozen=True, kw_only=True):
    """The latest readings against what they should be."""

    ts: float
    severity: float | None
    channels: dict[str, ChannelTrend]
