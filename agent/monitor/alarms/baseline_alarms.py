"""The baseline's two alarms, `abnormal` and `changed`: their evidence, and what dismissing one means."""

import msgspec

from agent.errors import InputError
from agent.monitor.alarms.alarm_set import AlarmSet
from agent.monitor.alarms.evidence import Explainer, stepped
from agent.monitor.baseline.baseline import Baseline
from agent.monitor.events import BASELINE_ALARMS, AlarmEvent, AlarmStatus, Evidence

# With limits this many times wider than usual, an asset is `learning` rather than `normal`.
_UNFAMILIAR = 3


class BaselineAlarms:
    def __init__(self, alarm_set: AlarmSet, baseline: Baseline) -> None:
        self._alarm_set, self._baseline = alarm_set, baseline
        self._reported = baseline.changed
        self.latest: Explainer | None = None  # of the last frame
        self._judged: Explainer | None = None  # of the last one that was judged

    @property
    def unfamiliar(self) -> bool:
        return bool(self._judged and self._judged.novelty > _UNFAMILIAR)

    def follow(self, explain: Explainer, *, judged: bool) -> None:
        self.latest = explain.last()
        if judged:
            self._judged = self.latest

    def forget(self) -> None:
        """What is normal has changed, so the last frame's evidence no longer holds."""
        self.latest, self._judged = self.latest and self.latest.unjudged(), None

    def current(self, name: str) -> AlarmStatus:
        """An alarm's status, which for these two has the evidence of the last frame that was judged."""
        alarm, explain = self._alarm_set.named(name), self._judged
        status = self._alarm_set.status(alarm)
        if not (explain and alarm.raised and alarm.kind in BASELINE_ALARMS):
            return status
        evidence = (
            explain(alarm, -1)
            if alarm.kind == "abnormal"
            else explain.changes(self._reported, self._reported)
        )
        return msgspec.structs.replace(status, evidence=evidence or status.evidence)

    def meant_by(self, name: str | None) -> list[str]:
        """Which of the two go when `name`, or with None whatever stands, is dismissed."""
        standing = [each for each in BASELINE_ALARMS if self._alarm_set.alarms[each].raised]
        kind = self._alarm_set.named(name).kind if name else None
        if kind == "fault":
            return [each for each in standing if each == "abnormal"]
        if kind not in (None, *BASELINE_ALARMS):
            raise InputError(f"{name} cannot be dismissed; mend its cause, change its setting or shelve it")
        if meant := [each for each in standing if name in (None, each)]:
            return meant
        if name != "changed" and self._baseline.has_episode:  # one that has passed
            return ["abnormal"]
        raise InputError("there is nothing to dismiss; to learn what is normal afresh, rebaseline")

    def report_changed(self, ts: float, frame: int) -> list[AlarmEvent]:
        """Bring `changed` in line with the steps that the baseline has adopted."""
        alarm, steps = self._alarm_set.alarms["changed"], self._baseline.changed
        applied, self._reported = self._reported, steps
        if not steps:
            return self._alarm_set.reset("changed", ts, frame) if alarm.raised else []
        if alarm.raised and steps.items() <= applied.items():
            return []
        explain, self._judged = self._judged, None  # It expects the old level.
        evidence = [Evidence(name, None, note=stepped(step)) for name, step in steps.items()]
        evidence = explain.changes(steps, applied) if explain else evidence
        change = alarm.escalate(evidence) if alarm.raised else alarm.rise(ts, evidence)
        return self._alarm_set.report(alarm, change, ts, frame)
