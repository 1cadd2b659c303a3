"""What a replay found."""

from typing import Any

import msgspec

from agent.monitor.events import DriftEvent
from agent.replay.event_scores import EventReport
from agent.replay.player import OrderTally
from agent.replay.scorecard import AlarmSpan


class ReplayResult(msgspec.Struct, kw_only=True):
    """`alarms` and `drift_alarms` are the first thousand of `alarm_count` and `drift_count`."""

    frames: int
    scored_frames: int
    bad_rows: int
    start: float
    end: float
    time_columns: list[str]
    channels: list[str]
    context: list[str]
    context_given: bool
    counters: list[str]
    labels: list[str]
    scores: dict[str, float]
    per_label: dict[str, dict[str, float]]
    baselines: dict[str, dict[str, float]]
    events: EventReport
    work_orders: OrderTally
    alarm_count: int
    alarms: list[AlarmSpan]
    drift_count: int
    drift_alarms: list[DriftEvent]
    baseline_progress: float
    model_bytes: int
    model: dict[str, Any] | None
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """The object that `--json` prints: the scores are at the top level, and one not defined is None."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return {"frames": self.frames, **plain.pop("scores"), **plain}
