"""All of an asset's alarms: verdicts in, debounced events out."""

from collections.abc import Callable

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.alarms.debounce_kernel import CLEAR, PAUSE, RAISE, debounce, judge_faults, judge_limits
from agent.monitor.alarms.lifecycle import Alarm
from agent.monitor.events import AlarmChange, AlarmEvent, AlarmKind, AlarmStatus, Evidence
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings, Range
from agent.monitor.signals.checks import Checked, Codes, bounds
from agent.monitor.signals.timing_kernel import SHIFTING, STARTING, STEADY

# The phase from which each kind of alarm is judged. Below it an alarm stays as it is: a worn bearing is not
# mended by a night's stop.
_JUDGED_FROM = {"fault": STEADY, "abnormal": STEADY, "limit": SHIFTING, "sensor": STARTING}
# By a sensor's health: sound, doubted, stuck, silent, out of range.
_SENSOR_VERDICTS = np.array([CLEAR, PAUSE, RAISE, RAISE, RAISE], np.uint8)


class SavedAlarmSet(msgspec.Struct):
    alarms: list[Alarm]
    streaks: dict[str, float]
    weakest: dict[str, float]


class AlarmSet:
    """Verdicts have a column per alarm: the faults, `abnormal`, the limits, then the sensors."""

    def __init__(self, settings: MonitorSettings, saved: SavedAlarmSet | None) -> None:
        self._settings, inputs = settings, settings.inputs
        saved = saved or SavedAlarmSet([], {}, {})
        kinds: dict[str, AlarmKind] = {
            **dict.fromkeys(settings.labels, "fault"),
            "abnormal": "abnormal",
            **dict.fromkeys((f"limit:{name}" for name in settings.limits), "limit"),
            **dict.fromkeys((f"sensor:{name}" for name in inputs), "sensor"),
            "no-data": "no-data",
        }
        kept = {alarm.name: alarm for alarm in saved.alarms}
        self.alarms = {name: kept.pop(name, Alarm(name, kind)) for name, kind in kinds.items()}
        # Raised under settings that have gone; whoever heard them rise must hear them clear.
        self._orphans = [alarm for alarm in kept.values() if alarm.active]
        self._shelved = [alarm for alarm in self.alarms.values() if alarm.shelved_for]
        self._debounced = list(self.alarms.values())[:-1]
        self._raised = np.array([alarm.raised for alarm in self._debounced], dtype=float)
        self._streaks = np.array([saved.streaks.get(alarm.name, 0.0) for alarm in self._debounced])
        self._judged_from = np.array([_JUDGED_FROM[alarm.kind] for alarm in self._debounced], np.uint8)

        self.abnormal_column = len(settings.labels)
        self._weakest = np.array([saved.weakest.get(label, 0.0) for label in settings.labels])
        self._thresholds = np.array([settings.thresholds.get(label, np.nan) for label in settings.labels])
        self._limit_columns = np.array([inputs.index(name) for name in settings.limits], dtype=int)
        self._limit_bounds = np.array(
            [_with_deadband(limit, settings.alarms.deadband) for limit in settings.limits.values()]
        )
        self.probabilities = np.zeros(len(settings.labels))
        self.revision = 0

    def new_verdicts(self, frames: Checked) -> Codes:
        """Verdicts with the limits and sensors filled in."""
        verdicts = np.zeros((len(frames), len(self._debounced)), np.uint8)
        sensors = verdicts.shape[1] - frames.health.shape[1]
        verdicts[:, sensors:] = _SENSOR_VERDICTS.take(frames.health)
        if len(self._limit_columns):
            values = frames.readings.take(self._limit_columns, axis=1)
            judge_limits(values, self._limit_bounds, verdicts[:, self.abnormal_column + 1 : sensors])
        return verdicts

    def judge_faults(self, probabilities: Floats, decisions: np.ndarray, verdicts: Codes) -> None:
        deadband = self._settings.alarms.deadband
        judge_faults(
            probabilities, decisions.view(np.uint8), self._thresholds, deadband, self._weakest, verdicts
        )

    def advance(
        self,
        frames: Checked,
        first: int,
        verdicts: Codes,
        probabilities: Floats,
        explain: Callable[[Alarm, int], list[Evidence]],
    ) -> tuple[list[AlarmEvent], np.ndarray]:
        """The events, and for each frame and alarm whether it stood raised, shelved or not."""
        raised, timing = np.empty(verdicts.shape, np.uint8), self._settings.alarms
        changes = debounce(
            verdicts,
            frames.phases,
            self._judged_from,
            timing.on_delay,
            timing.off_delay,
            self._raised,
            self._streaks,
            raised,
        )
        events = self.expire(float(frames.ts[0]), first)
        for row, column in changes:
            alarm, ts, self.probabilities = self._debounced[column], float(frames.ts[row]), probabilities[row]
            change = alarm.rise(ts, explain(alarm, row)) if raised[row, column] else alarm.clear(ts)
            events += self.report(alarm, change, ts, first + row)
        self.probabilities = probabilities[-1].copy()
        return events, raised.view(bool)

    def room(self, ts: Floats) -> int:
        """How many of the coming frames may pass before a shelf needs looking at again."""
        room = len(ts)
        for alarm in self._shelved:
            until = alarm.shelved_until or 0
            due = (ts[1:] >= until) | (ts[1:] < ts[:-1]) | (ts[0] + alarm.shelved_for < until)
            room = min(room, int(due.argmax()) + 1) if due.any() else room
        return room

    def expire(self, ts: float, frame: int) -> list[AlarmEvent]:
        """End the shelves whose time is up, and the alarms whose settings have gone."""
        if not self._shelved and not self._orphans:
            return []
        changes = [(alarm, alarm.expire(ts)) for alarm in self._shelved]
        changes += [(alarm, alarm.clear(ts)) for alarm in self._orphans]
        self._orphans = []
        return [
            event for alarm, change in changes if change for event in self.report(alarm, change, ts, frame)
        ]

    def reset(self, name: str, ts: float, frame: int) -> list[AlarmEvent]:
        alarm = self.alarms[name]
        column = self._debounced.index(alarm)
        self._raised[column] = self._streaks[column] = 0
        return self.report(alarm, alarm.clear(ts), ts, frame)

    def named(self, name: str) -> Alarm:
        if name not in self.alarms:
            raise InputError(f"there is no alarm {name!r:.60}; the asset has {', '.join(self.alarms):.400}")
        return self.alarms[name]

    def status(self, alarm: Alarm) -> AlarmStatus:
        labels = self._settings.labels
        return alarm.status(
            float(self.probabilities[labels.index(alarm.name)]) if alarm.name in labels else None
        )

    def report(self, alarm: Alarm, change: AlarmChange | None, ts: float, frame: int) -> list[AlarmEvent]:
        self.revision += 1
        if change in ("shelved", "unshelved"):
            self._shelved = [alarm for alarm in self.alarms.values() if alarm.shelved_for]
        if not change:
            return []
        return [AlarmEvent(**msgspec.structs.asdict(self.status(alarm)), change=change, ts=ts, frame=frame)]

    def saved(self) -> SavedAlarmSet:
        alarms = [alarm for alarm in self.alarms.values() if alarm != Alarm(alarm.name, alarm.kind)]
        streaks = {
            alarm.name: streak
            for alarm, streak in zip(self._debounced, self._streaks.tolist(), strict=True)
            if streak
        }
        return SavedAlarmSet(
            alarms + self._orphans,
            streaks,
            dict(zip(self._settings.labels, self._weakest.tolist(), strict=True)),
        )


def _with_deadband(limit: Range, deadband: float) -> tuple[float, float, float, float]:
    """The band is a share of the allowed range, or a fifth of that share of a one-sided limit."""
    low, high = bounds(limit, np.inf)
    if limit.low is not None and limit.high is not None:
        band = min(deadband, 0.4) * (high - low)
    else:
        band = deadband / 5 * abs(limit.low or limit.high or 0)
    return low, low + band, high - band, high
