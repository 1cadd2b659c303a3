"""Every score of a replay, kept as its batches pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from agent.monitor.events import AlarmEvent, DriftEvent, Event, Evidence
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats, Frames
from agent.monitor.outcome import Outcome
from agent.monitor.settings import MonitorSettings
from agent.replay.event_scores import EventReport, EventScorer, Flags
from agent.times import seconds
from ihomer_lite.metrics import DecisionScores, LastLabel, Scores

MOST_LISTED, MOST_ESCALATIONS = 1000, 5


class Escalation(msgspec.Struct):
    frame: int
    ts: float
    evidence: list[Evidence]


class AlarmSpan(msgspec.Struct):
    """One alarm from its rise; `cleared` is None if it was still on at the end.

    `escalations` are the last few of `escalation_count`.
    """

    alarm: str
    frame: int
    ts: float
    cleared: float | None
    evidence: list[Evidence]
    escalation_count: int = 0
    escalations: list[Escalation] = []
    asset: str | msgspec.UnsetType = msgspec.UNSET


class Drift(DriftEvent, frozen=True, kw_only=True):
    asset: str | msgspec.UnsetType = msgspec.UNSET


@dataclass(frozen=True)
class Scored:
    """A batch with all that is known about it."""

    frames: Frames
    outcome: Outcome
    faults: Floats  # (n, labels) from the frames' own labels and from work orders
    alarms: Flags  # (labels + `abnormal`, n)
    last_label: Flags  # (n, labels)


class FrameScores:
    """The model's scores on the labels that frames carry, beside those of three guessers."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.model = Scores(labels)
        self.baselines = {name: DecisionScores(len(labels)) for name in ("last_label", "always", "never")}

    def update(self, scored: Scored) -> None:
        truth, outcome, last_label = scored.frames.labels, scored.outcome, scored.last_label
        if not np.isnan(truth).all():
            self.model.update(truth, outcome.probabilities, outcome.decisions)
            self.baselines["last_label"].update(truth, last_label)
            self.baselines["always"].update(truth, np.ones_like(last_label))
            self.baselines["never"].update(truth, np.zeros_like(last_label))


class Scorecard:
    """One machine's alarms against its rows' labels and `late_labels`, which are None without orders."""

    def __init__(
        self, settings: MonitorSettings, delay: int | float, late_labels: Sequence[Label] | None
    ) -> None:
        labels = settings.labels
        self.frames, self.first_ts, self.last_ts = 0, math.nan, math.nan
        self.events = EventScorer(labels)
        self.alarms: list[AlarmSpan] = []
        self.drifts: list[Drift] = []
        self.alarm_count = self.drift_count = 0
        self._open: dict[str, AlarmSpan] = {}
        self._delay, self._last_label = delay, LastLabel(len(labels), delay)
        self._has_orders = late_labels is not None
        self._settings, self._latest = settings, math.nan
        self._spans = self._spans_of(late_labels or ())
        self._one_time = self._spans_of([label for label in late_labels or () if label.has_one_time])
        self._unended: list[int] = []

    def update(self, frames: Frames, outcome: Outcome) -> Scored:
        truth, count = frames.labels, len(frames)
        clock = self.frames + np.arange(count, dtype=float) if isinstance(self._delay, int) else outcome.ts
        last_label = self._last_label.test_then_train(clock, truth)
        faults = self._with_orders(outcome, truth) if self._has_orders else truth
        alarms, start = [], 0
        for row, ts, column in self._between_rows(outcome.ts):
            alarms.append(self._score(outcome, faults, start, row))
            self.events.between_rows(ts, column)
            start = row
        alarms.append(self._score(outcome, faults, start, count))
        for event in outcome.events:
            self._list(event)
        self.first_ts = self.first_ts if self.frames else float(outcome.ts[0])
        self.frames, self.last_ts = self.frames + count, float(outcome.ts[-1])
        return Scored(frames, outcome, faults, np.hstack(alarms), last_label)

    def finish(self, accepted: Sequence[Label]) -> EventReport:
        """Of the orders that begin after the last row, those count that the monitor `accepted`."""
        for start, _, column in self._spans_of(accepted).tolist():
            if start > self._latest:
                self.events.between_rows(start, int(column))
        return self.events.finish()

    def _spans_of(self, orders: Sequence[Label]) -> Floats:
        """The start, end and column of each fault that the orders report."""
        labels, horizon = self._settings.labels, seconds(self._settings.horizon)
        spans = sorted(
            (order.span[0] - horizon, order.span[1], labels.index(name))
            for order in orders
            for name, present in order.labels.items()
            if present and name in labels
        )
        return np.array(spans).reshape(-1, 3)

    def _between_rows(self, ts: Floats) -> list[tuple[int, float, int]]:
        """The orders that cover no row, as one with a single time seldom does: the next row, time, column."""
        times = np.fmax.accumulate(np.append(self._latest, ts))
        self._latest, times[0] = times[-1], np.fmin(times[0], times[1])
        starts, ends, columns = self._spans[
            (times[0] < self._spans[:, 0]) & (self._spans[:, 1] < times[-1])
        ].T
        after = np.searchsorted(times, starts)
        found = zip(after.tolist(), starts.tolist(), columns.tolist(), ends < times[after], strict=True)
        return [(index - 1, start, int(column)) for index, start, column, uncovered in found if uncovered]

    def _score(self, outcome: Outcome, faults: Floats, start: int, end: int) -> Flags:
        last = len(outcome.ts) - 1
        events = [e for e in outcome.events if start <= min(max(e.frame - self.frames, 0), last) < end]
        rows = slice(start, end)
        return self.events.update(outcome.ts[rows], outcome.running[rows], events, faults[rows])

    def _with_orders(self, outcome: Outcome, truth: Floats) -> Floats:
        """Where a row has no label of its own, a fault is present if an order says so, and else absent.

        An order with one time does not say when its fault ended, so that is unknown while `abnormal` lasts.
        """
        ts, ordered = outcome.ts, np.zeros(truth.shape)
        ends, columns = self._one_time[:, 1], self._one_time[:, 2].astype(int)
        passed = ((self._latest if self.frames else ts[0]) <= ends) & (ends < ts.max())
        rows = np.searchsorted(np.fmax.accumulate(ts), ends[passed], side="right")
        for row, column in (
            *((0, column) for column in self._unended),
            *zip(rows, columns[passed], strict=True),
        ):
            ordered[row:, column][np.logical_and.accumulate(outcome.abnormal[row:])] = np.nan
        self._unended = np.flatnonzero(np.isnan(ordered[-1])).tolist()
        for start, end, column in self._spans[
            (self._spans[:, 0] <= ts.max()) & (self._spans[:, 1] >= ts.min())
        ]:
            ordered[(start <= ts) & (ts <= end), int(column)] = 1
        return np.where(np.isnan(truth), ordered, truth)

    def _list(self, event: Event) -> None:
        if not isinstance(event, AlarmEvent):
            self.drift_count += 1
            if self.drift_count <= MOST_LISTED:
                self.drifts.append(Drift(**msgspec.structs.asdict(event)))
        elif event.change == "raised":
            self.alarm_count += 1
            if self.alarm_count <= MOST_LISTED:
                self.alarms.append(AlarmSpan(event.alarm, event.frame, event.ts, None, event.evidence))
                self._open[event.alarm] = self.alarms[-1]
        elif event.change == "escalated" and (span := self._open.get(event.alarm)):
            span.escalation_count += 1
            span.escalations.append(Escalation(event.frame, event.ts, event.evidence))
            del span.escalations[:-MOST_ESCALATIONS]
        elif event.change == "cleared" and event.alarm in self._open:
            self._open.pop(event.alarm).cleared = event.ts
