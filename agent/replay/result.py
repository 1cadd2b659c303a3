"""What a replay found."""

from typing import Any

import msgspec

from agent.monitor.events import AssetState
from agent.replay.event_scores import EventReport
from agent.replay.player import OrderTally
from agent.replay.scorecard import AlarmSpan, Drift


class Findings(msgspec.Struct, kw_only=True):
    """What is said of each machine of a fleet, and of the whole replay."""

    frames: int
    scored_frames: int
    start: float
    end: float
    context: list[str]
    counters: list[str]
    scores: dict[str, float]
    events: EventReport
    work_orders: OrderTally
    alarm_count: int
    drift_count: int
    baseline_progress: float


class MachineResult(Findings, kw_only=True):
    """`state` is as at the machine's last frame."""

    state: AssetState


class ReplayResult(Findings, kw_only=True):
    """`alarms` and `drift_alarms` are the first thousand of `alarm_count` and `drift_count`.

    `assets` are the machines of a fleet, whose totals the rest then are.
    """

    bad_rows: int
    time_columns: list[str]
    channels: list[str]
    context_given: bool
    labels: list[str]
    per_label: dict[str, dict[str, float]]
    baselines: dict[str, dict[str, float]]
    alarms: list[AlarmSpan]
    drift_alarms: list[Drift]
    model_bytes: int
    model: dict[str, Any] | None
    assets: dict[str, MachineResult]
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """The object that `--json` prints: the scores are at the top level, and one not defined is None."""
        plain = _flat(msgspec.json.decode(msgspec.json.encode(self)))
        return plain | {"assets": {name: _flat(each) for name, each in plain["assets"].items()}}


def _flat(findings: dict[str, Any]) -> dict[str, Any]:
    return {"frames": findings["frames"], **findings.pop("scores"), **findings}
