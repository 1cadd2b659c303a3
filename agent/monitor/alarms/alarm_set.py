"""All of an asset's alarms: verdicts in, debounced events out."""

from collections.abc import Callable

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.alarms.debounce_kernel import (
    CLEAR,
    HOLD,
    LINGER,
    PAUSE,
    RAISE,
    debounce,
    judge_faults,
    judge_limits,
    judge_sensors,
)
from agent.monitor.alarms.lifecycle import Alarm
from agent.monitor.alarms.limits import FixedLimits
from agent.monitor.events import AlarmChange, AlarmEvent, AlarmKind, AlarmStatus, Evidence
from agent.monitor.frames import Codes, Floats
from agent.monitor.settings import MonitorSettings, Span
from agent.monitor.signals.checks import UNJUDGED_LIMIT, Checked
from agent.monitor.signals.gate_kernel import BEHIND, LATE, SHIFTING, STARTING, STEADY, STOPPED, UNGATED

# The phase from which each kind of alarm is judged. Below it an alarm stays as it is: a worn bearing is not
# mended by a night's stop.
_JUDGED_FROM = {
    "fault": STEADY,
    "abnormal": STEADY,
    "limit": SHIFTING,
    "warning": SHIFTING,
    "sensor": STARTING,
    "not-judged": STOPPED,
}
_UNJUDGED_BOUNDS = np.array([[-np.inf, -np.inf, 0, UNJUDGED_LIMIT]])  # It holds until all is made up for.
# [the baseline's verdict, the model's] -> the fault's. While readings are as expected, only weather or load
# can resemble the fault. While they are not, a change of load must not make its name flicker.
_WITH_BASELINE = np.array(
    [[CLEAR, HOLD, HOLD], [LINGER, HOLD, HOLD], [LINGER, HOLD, RAISE], [CLEAR, HOLD, RAISE]], np.uint8
)
# A name that is only fading from the frames before is less probable than this.
_FRESHLY_SEEN = 0.7


class SavedAlarmSet(msgspec.Struct):
    alarms: list[Alarm]
    streaks: dict[str, float]
    weakest: dict[str, float]
    streak_seconds: dict[str, float] = {}
    skew: float = 0
    named_in: dict[str, int] = {}


class AlarmSet:
    """Verdicts have a column for each fault, `abnormal`, each limit, warning and sensor, and `not-judged`.

    A shelf lasts for steady time, so its end moves along when the asset's clock is set.
    """

    def __init__(self, settings: MonitorSettings, saved: SavedAlarmSet | None) -> None:
        self._settings, self._limits = settings, FixedLimits(settings)
        saved = saved or SavedAlarmSet([], {}, {})
        kinds: dict[str, AlarmKind] = {
            **dict.fromkeys(settings.labels, "fault"),
            "abnormal": "abnormal",
            **self._limits.kinds,
            **dict.fromkeys((f"sensor:{name}" for name in settings.inputs), "sensor"),
            "not-judged": "not-judged",
            "changed": "changed",
            "no-data": "no-data",
        }
        kept = {alarm.name: alarm for alarm in saved.alarms}
        self.alarms = {name: kept.pop(name, Alarm(name, kind)) for name, kind in kinds.items()}
        # Raised under settings that have gone; whoever heard them rise must hear them clear.
        self._orphans = [alarm for alarm in kept.values() if alarm.active]
        self._shelved = [alarm for alarm in self.alarms.values() if alarm.shelved_for]
        self._debounced = [alarm for alarm in self.alarms.values() if alarm.kind in _JUDGED_FROM]
        self._debouncing = np.array(
            [
                (alarm.raised, saved.streaks.get(alarm.name, 0), saved.streak_seconds.get(alarm.name, 0))
                for alarm in self._debounced
            ],
            dtype=float,
        )
        self._delays = np.array(
            [Span.of(settings.alarms.on_delay), Span.of(settings.alarms.off_delay)], float
        )
        self._judged_from = np.array([_JUDGED_FROM[alarm.kind] for alarm in self._debounced], np.uint8)

        self.abnormal_column = len(settings.labels)
        self._weakest = np.array([saved.weakest.get(label, 0.0) for label in settings.labels])
        # The regime in which each fault was last seen.
        self._named_in = np.array([saved.named_in.get(label, -1) for label in settings.labels], int)
        self._thresholds = np.array([settings.thresholds.get(label, np.nan) for label in settings.labels])
        self._first_sensor = self.abnormal_column + 1 + len(self._limits.kinds)
        self._skew = saved.skew  # of the clock by which the shelves' ends are given
        self.probabilities = np.zeros(len(settings.labels))
        self.revision = 0

    @property
    def limit_streaks(self) -> bytes:
        return self._debouncing[self.abnormal_column + 1 : self._first_sensor].tobytes()

    def new_verdicts(self, frames: Checked, judged: Codes | None) -> Codes:
        """All but the faults'. `judged` are the verdicts on `abnormal`, or None if the baseline failed."""
        verdicts, abnormal = np.zeros((len(frames), len(self._debounced)), np.uint8), self.abnormal_column
        sensors = verdicts[:, self._first_sensor : -1]  # A derived channel has no sensor of its own.
        judge_sensors(frames.health, sensors)
        ungated = None
        if np.count_nonzero(frames.doubts):
            ungated = frames.doubts == UNGATED
            sensors[ungated] = PAUSE
        if self._limits.kinds:
            self._limits.judge(frames, verdicts[:, abnormal + 1 : self._first_sensor], ungated)
        if judged is None:
            verdicts[:, abnormal], verdicts[:, -1] = PAUSE, RAISE
        else:
            verdicts[:, abnormal] = judged
            if self._settings.run or self._settings.regime:
                judge_limits(frames.unjudged[:, None], _UNJUDGED_BOUNDS, verdicts[:, -1:])
        return verdicts

    def judge_faults(
        self, probabilities: Floats, decisions: np.ndarray, verdicts: Codes, shown: list[int], regime: int
    ) -> None:
        """`shown` are the faults whose alarms need `abnormal`, whose verdicts must be there."""
        deadband = self._settings.alarms.deadband
        judge_faults(
            probabilities, decisions.view(np.uint8), self._thresholds, deadband, self._weakest, verdicts
        )
        if shown:
            verdicts[:, shown] = _WITH_BASELINE[verdicts[:, [self.abnormal_column]], verdicts[:, shown]]
        if shown and self._settings.regime:  # Slight wear shows under one load, and not yet under another.
            own = verdicts[:, shown]
            seen = np.logical_or.accumulate((own == RAISE) & (probabilities[:, shown] > _FRESHLY_SEEN))
            own[(own == CLEAR) & ~seen & (self._named_in[shown] != regime)] = LINGER
            verdicts[:, shown] = own
            self._named_in[shown] = np.where(seen[-1], regime, self._named_in[shown])

    def advance(
        self,
        frames: Checked,
        first: int,
        verdicts: Codes,
        probabilities: Floats,
        explain: Callable[..., list[Evidence]],
        escalations: Callable[[bool, np.ndarray], list[tuple[int, int]]],
    ) -> tuple[list[AlarmEvent], np.ndarray]:
        """The events, and for each frame and alarm whether it stood raised, shelved or not.

        `escalations` gives the rows at which `abnormal` escalates, each with the channel that made it.
        """
        raised, phases = np.empty(verdicts.shape, np.uint8), frames.phases
        if np.count_nonzero(frames.doubts):
            # A backlog may raise an alarm, but must not clear or delay what live frames show.
            old = (frames.doubts == LATE) | (frames.doubts == BEHIND)
            verdicts[old[:, None] & (verdicts != RAISE)] = PAUSE
            phases = np.where(frames.doubts == UNGATED, np.uint8(SHIFTING), phases)
        changes = debounce(
            verdicts, frames.elapsed, phases, self._judged_from, self._delays, self._debouncing, raised
        )
        events = self.expire(float(frames.steady_time[0]), float(frames.ts[0]), first)
        worse = dict(escalations(self.alarms["abnormal"].raised, raised[:, self.abnormal_column]))
        for row, column in sorted(changes + [(row, self.abnormal_column) for row in worse]):
            alarm, ts, self.probabilities = self._debounced[column], float(frames.ts[row]), probabilities[row]
            if not raised[row, column]:
                change = alarm.clear(ts)
            elif alarm.raised:
                change = alarm.escalate(explain(alarm, row, worse[row]))
            else:
                change = alarm.rise(ts, explain(alarm, row))
            events += self.report(alarm, change, ts, first + row)
        self.probabilities = probabilities[-1].copy()
        return events, raised.view(bool)

    def room(self, steady_time: Floats) -> int:
        """How many of the coming frames may pass before a shelf ends."""
        if not self._shelved:
            return len(steady_time)
        until = min(alarm.shelved_until or 0 for alarm in self._shelved)
        return int(np.searchsorted(steady_time[1:] + self._skew, until)) + 1

    def follow(self, skew: float) -> None:
        """Give the shelves' ends by a clock that is `skew` ahead of steady time."""
        for alarm in self._shelved:
            if alarm.shelved_until is not None:
                alarm.shelved_until += skew - self._skew
        self._skew = skew

    def expire(self, steady_time: float, ts: float, frame: int) -> list[AlarmEvent]:
        """End the shelves whose time is up, and the alarms whose settings have gone."""
        if not self._shelved and not self._orphans:
            return []
        changes = [(alarm, alarm.expire(steady_time + self._skew)) for alarm in self._shelved]
        changes += [(alarm, alarm.clear(ts)) for alarm in self._orphans]
        self._orphans = []
        return [
            event for alarm, change in changes if change for event in self.report(alarm, change, ts, frame)
        ]

    def reset(self, name: str, ts: float, frame: int) -> list[AlarmEvent]:
        alarm = self.alarms[name]
        if alarm.kind in _JUDGED_FROM:
            self._debouncing[self._debounced.index(alarm)] = 0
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
        streaks, seconds = (
            {alarm.name: count for alarm, count in zip(self._debounced, counts, strict=True) if count}
            for counts in self._debouncing.T[1:].tolist()
        )
        weakest = dict(zip(self._settings.labels, self._weakest.tolist(), strict=True))
        regimes = zip(self._settings.labels, self._named_in.tolist(), strict=True)
        named_in = {label: regime for label, regime in regimes if regime >= 0}
        return SavedAlarmSet(alarms + self._orphans, streaks, weakest, seconds, self._skew, named_in)
