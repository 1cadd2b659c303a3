"""Scores as a plant judges them: events caught, warning time, false alarms and time in alarm.

    scorer = EventScorer(monitor.settings.labels)
    outcome = monitor.process(frames)
    scorer.update(outcome.ts, outcome.running, outcome.events, truth)  # for each batch, from the first
    report = scorer.finish()

An event is an unbroken run of rows in which one fault is true. Memory is constant.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from agent.monitor.events import AlarmEvent, Event
from agent.monitor.frames import Floats

Flags = NDArray[np.bool_]

_DAY = 86400
_LONGEST_STEP = 3600  # or ten usual steps; anything longer is a gap in the log


class Catches(Struct):
    """Events during which an alarm was on. A warning runs from the alarm's rise to the event's last row."""

    caught: int
    median_warning_seconds: float | None
    shortest_warning_seconds: float | None


class Alarms(Struct):
    """A `false` alarm met no fault, a `misnamed` one only other faults, an `unjudged` one no known label."""

    raised: int = 0
    false: int = 0
    misnamed: int = 0
    unjudged: int = 0
    false_per_day: float | None = None
    seconds: float = 0


class FaultReport(Struct):
    events: int
    by_name: Catches
    by_abnormal: Catches
    by_either: Catches
    alarms: Alarms


class EventReport(Struct):
    """`overall.alarms` counts a fault alarm and `abnormal` that are on together as one call-out.

    `other` is `changed` and the limit, warning and sensor alarms, which no fault label can judge. Rates are
    per running day, of the days whose labels are known.
    """

    running_days: float
    judged_days: float
    share_in_alarm: float | None
    overall: FaultReport
    faults: dict[str, FaultReport]
    abnormal: Alarms
    other: Alarms


class EventScorer:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = list(labels)
        self._columns = {name: column for column, name in enumerate([*labels, "abnormal"])}
        self._events = [_Events() for _ in labels]
        self._alarms = [_Alarm() for _ in range(len(labels) + 3)]  # faults, abnormal, any of those, other
        self._active: set[str] = set()
        self._frames = 0
        self._last_truth = np.zeros((1, len(labels)))
        self._recent_ts = np.empty(0)
        self._seconds = np.zeros(3)  # running, judged, in any alarm

    def update(self, ts: Floats, running: Flags, events: Iterable[Event], truth: Floats | Flags) -> Flags:
        """`truth` is (n, labels), NaN for unknown. Returns which alarms are on: (labels + `abnormal`, n)."""
        on, other = self._alarms_on(events, len(ts))
        if len(ts):
            self._score(ts, self._steps(ts) * running, on, other, truth)
            self._frames, self._last_truth = self._frames + len(ts), np.array(truth[-1:], float)
        return on

    def between_rows(self, ts: float, column: int) -> None:
        """That fault was true at a time after the last row, which meets the alarms as that row left them."""
        truth = self._last_truth.copy()
        truth[0, column] = 1
        self._score(np.array([ts]), np.zeros(1), *self._alarms_on((), 1), truth)

    def _score(self, ts: Floats, seconds: Floats, on: Flags, other: Flags, truth: Floats | Flags) -> None:
        by_label = np.ascontiguousarray(truth.T, dtype=np.float64)
        true, known = by_label == 1, ~np.isnan(by_label)
        faulty, judged, either = (np.logical_or.reduce(flags) for flags in (true, known, on))
        self._seconds += seconds.sum(), seconds @ judged, seconds @ (either | other)

        *named, abnormal, call_outs, others = self._alarms
        abnormal_since = abnormal.update(ts, seconds, on[-1], faulty, faulty, judged)
        call_outs.update(ts, seconds, either, faulty, faulty, judged)
        others.update(ts, seconds, other, *np.zeros((3, len(ts)), bool))
        for column, (alarm, fault) in enumerate(zip(named, self._events, strict=True)):
            named_since = alarm.update(ts, seconds, on[column], true[column], faulty, known[column])
            fault.update(ts, true[column], named_since, abnormal_since)

    def finish(self) -> EventReport:
        """End the events and alarms that are still going on, and report."""
        running, judged, alarmed = self._seconds.tolist()
        *named, abnormal, call_outs, other = (alarm.finish(judged / _DAY) for alarm in self._alarms)
        other.false_per_day = None
        for fault in self._events:
            fault.finish()
        each = zip(self._labels, self._events, named, strict=True)
        return EventReport(
            running_days=running / _DAY,
            judged_days=judged / _DAY,
            share_in_alarm=alarmed / running if running else None,
            overall=_fault_report(self._events, call_outs),
            faults={label: _fault_report([fault], alarms) for label, fault, alarms in each},
            abnormal=abnormal,
            other=other,
        )

    def add(self, other: "EventScorer") -> None:
        """Count in what another machine's finished scorer found."""
        self._seconds += other._seconds
        for alarm, theirs in zip(self._alarms, other._alarms, strict=True):
            alarm.add(theirs)
        for fault, their_fault in zip(self._events, other._events, strict=True):
            fault.add(their_fault)

    def _alarms_on(self, events: Iterable[Event], rows: int) -> tuple[Flags, Flags]:
        other = len(self._columns)
        steps = np.zeros((other + 1, rows + 1), np.int32)
        for name in self._active:
            steps[self._columns.get(name, other), 0] += 1
        for event in events:
            if isinstance(event, AlarmEvent) and event.active != (event.alarm in self._active):
                self._active ^= {event.alarm}
                row = min(max(event.frame - self._frames, 0), rows)
                steps[self._columns.get(event.alarm, other), row] += 1 if event.active else -1
        on = steps[:, :-1].cumsum(axis=1, dtype=np.int32) > 0
        return on[:-1], on[-1]

    def _steps(self, ts: Floats) -> Floats:
        """The time that each row stands for."""
        times = np.append(self._recent_ts if len(self._recent_ts) else ts[0], ts)
        self._recent_ts = times[-64:]
        steps = np.diff(times)
        usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
        steps = steps[-len(ts) :]
        return np.where((steps < 0) | (steps > max(10 * usual, _LONGEST_STEP)), usual, steps)


class _Runs:
    """Unbroken runs of flagged rows, each summed up by the least of some values over its rows."""

    def __init__(self, values: int) -> None:
        self._open = np.empty((values, 0))

    def ended(self, flags: Flags, *values: Floats | Flags) -> Floats:
        """The runs that this batch ends: (values, runs)."""
        if not self._open.size and not flags.any():
            return self._open
        flags = np.append(np.ones(self._open.shape[1], bool), flags)
        table = np.hstack([self._open, np.stack(values)]).compress(flags, axis=1)
        starts = np.flatnonzero((flags & ~np.append(False, flags[:-1]))[flags])
        runs = np.minimum.reduceat(table, starts, axis=1)
        ended, self._open = np.hsplit(runs, [len(starts) - int(flags[-1])])
        return ended

    def end(self) -> Floats:
        last, self._open = self._open, self._open[:, :0]
        return last


class _Alarm:
    def __init__(self) -> None:
        self._runs, self._tally = _Runs(3), Alarms()
        self._since = np.inf

    def update(
        self, ts: Floats, seconds: Floats, on: Flags, right: Flags, faulty: Flags, known: Flags
    ) -> Floats:
        """Returns, for each row, when the alarm rose: infinity while it is off."""
        self._tally.seconds += float(seconds @ on)
        self._count(self._runs.ended(on, ~right, ~faulty, ~known))
        rises = on & ~np.append(self._since < np.inf, on[:-1])
        since = np.where(on, np.append(self._since, ts[rises])[rises.cumsum()], np.inf)
        self._since = since[-1]
        return since

    def add(self, other: "_Alarm") -> None:
        for field in ("raised", "false", "misnamed", "unjudged", "seconds"):
            setattr(self._tally, field, getattr(self._tally, field) + getattr(other._tally, field))

    def finish(self, days: float) -> Alarms:
        self._count(self._runs.end())
        self._tally.false_per_day = self._tally.false / days if days else None
        return self._tally

    def _count(self, runs: Floats) -> None:
        right, faulty, known = runs == 0
        self._tally.raised += len(right)
        self._tally.false += int((known & ~faulty).sum())
        self._tally.misnamed += int((known & faulty & ~right).sum())
        self._tally.unjudged += int((~known).sum())


class _Events:
    """One fault's events, and their warning times by name, by `abnormal` and by either."""

    def __init__(self) -> None:
        self._runs = _Runs(3)
        self._previous_end = -np.inf
        self.count = 0
        self.warnings: list[Counter[float]] = [Counter(), Counter(), Counter()]

    def update(self, ts: Floats, true: Flags, named_since: Floats, abnormal_since: Floats) -> None:
        self._count(self._runs.ended(true, named_since, abnormal_since, -ts))

    def add(self, other: "_Events") -> None:
        self.count += other.count
        for warnings, theirs in zip(self.warnings, other.warnings, strict=True):
            warnings.update(theirs)

    def finish(self) -> None:
        self._count(self._runs.end())

    def _count(self, runs: Floats) -> None:
        if not runs.size:
            return
        ends = -runs[2]
        # An alarm that never cleared warns of this event only from the end of the one before.
        rises = np.maximum([runs[0], runs[1], runs[:2].min(axis=0)], np.append(self._previous_end, ends[:-1]))
        for warnings, seconds in zip(self.warnings, ends - rises, strict=True):
            warnings.update(_rounded(seconds[np.isfinite(seconds)]).tolist())
        self.count += len(ends)
        self._previous_end = ends[-1]


def _rounded(seconds: Floats) -> Floats:
    """To whole seconds and four digits, which bounds how many different ones there are."""
    unit: Floats = 10 ** np.floor(np.log10(np.maximum(seconds, 1000)) - 3)
    return np.round(np.maximum(seconds, 0) / unit) * unit


def _fault_report(faults: Sequence[_Events], alarms: Alarms) -> FaultReport:
    catches = (_catches(sum((fault.warnings[way] for fault in faults), Counter[float]())) for way in range(3))
    by_name, by_abnormal, by_either = catches
    return FaultReport(sum(fault.count for fault in faults), by_name, by_abnormal, by_either, alarms)


def _catches(warnings: Counter[float]) -> Catches:
    if not warnings:
        return Catches(0, None, None)
    seconds, caught = sorted(warnings), warnings.total()
    middle = np.searchsorted(
        np.cumsum([warnings[value] for value in seconds]), [caught / 2, (caught + 1) / 2]
    )
    return Catches(caught, (seconds[middle[0]] + seconds[middle[1]]) / 2, seconds[0])
