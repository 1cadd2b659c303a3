"""A whole replay thinned to a fixed number of points, for plots. Each point keeps its rows' extremes."""

import numpy as np

from agent.monitor.events import AlarmEvent, Event
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings
from agent.replay.scorecard import Scored

MOST_POINTS = 1200
GUESSERS = ("model", "repeat the last label", "always")


class Timeline:
    """Point i covers `rows_per_point` rows from row `i * rows_per_point`; when full, pairs merge."""

    def __init__(self, settings: MonitorSettings) -> None:
        self.settings = settings
        self.rows, self.rows_per_point = 0, 1
        inputs, labels = len(settings.inputs), len(settings.labels)
        self._edges = np.cumsum([1, 1, 1, inputs, inputs, labels])
        self._peaks = np.full((self._edges[-1] + labels + 1, MOST_POINTS), np.nan)
        self._counts = np.zeros((2 * len(GUESSERS), MOST_POINTS))  # hits, then errors
        self._sums = np.zeros((2 * inputs, MOST_POINTS))  # of readings while running, then how many
        self._is_changed = False

    def update(self, scored: Scored) -> None:
        outcome, truth = scored.outcome, scored.frames.labels
        readings = outcome.readings[:, : len(self.settings.inputs)].T
        rows = self.rows + np.arange(len(truth))
        self.rows += len(rows)
        while self.rows > MOST_POINTS * self.rows_per_point:
            self._halve()
        points, starts = np.unique(rows // self.rows_per_point, return_index=True)

        changed = self._follow_changed(rows, outcome.events)
        extremes = np.vstack(
            [-outcome.ts, outcome.severity, changed, -readings, readings, scored.faults.T, scored.alarms]
        )
        self._peaks[:, points] = np.fmax(self._peaks[:, points], np.fmax.reduceat(extremes, starts, axis=1))
        counted = ~np.isnan(readings) & outcome.running
        self._sums[:, points] += np.add.reduceat(
            np.vstack([np.where(counted, readings, 0), counted]), starts, axis=1
        )

        true, false = truth == 1, truth == 0
        guesses = (outcome.decisions, scored.last_label, np.ones_like(true))
        hits = [(true & said).sum(axis=1) for said in guesses]
        errors = [(true & ~said | false & said).sum(axis=1) for said in guesses]
        self._counts[:, points] += np.add.reduceat(np.stack(hits + errors), starts, axis=1)

    @property
    def first_rows(self) -> Floats:
        return np.arange(0, self.rows, self.rows_per_point, dtype=float)

    def series(self) -> dict[str, Floats]:
        """Each is (series, points). `alarms` are the labels' and then `abnormal`; `mean` leaves out stops."""
        used = len(self.first_rows)
        ts, severity, changed, low, high, faults, alarms = np.vsplit(self._peaks[:, :used], self._edges)
        total, count = np.vsplit(self._sums[:, :used], 2)
        mean = total / np.where(count, count, np.nan)
        return {
            "ts": -ts,
            "low": -low,
            "high": high,
            "mean": mean,
            "faults": faults,
            "alarms": alarms,
            "severity": severity,
            "changed": changed,
        }

    def micro_f1(self, window: int) -> tuple[Floats, Floats]:
        """For each of `GUESSERS` and each point: so far, and over the last `window` points."""
        so_far = self._counts[:, : len(self.first_rows)].cumsum(axis=1)
        recent = so_far - np.pad(so_far, ((0, 0), (window, 0)))[:, :-window]
        with np.errstate(invalid="ignore"):
            first, second = (
                2 * hits / (2 * hits + errors)
                for hits, errors in (np.vsplit(so_far, 2), np.vsplit(recent, 2))
            )
        return first, second

    def _follow_changed(self, rows: np.ndarray, events: list[Event]) -> np.ndarray:
        """For each row, whether the alarm `changed` is on."""
        on = np.full(len(rows), self._is_changed)
        for event in events:
            if isinstance(event, AlarmEvent) and event.kind == "changed":
                on[rows >= event.frame] = self._is_changed = event.active
        return on

    def _halve(self) -> None:
        half = MOST_POINTS // 2
        self._peaks[:, :half], self._peaks[:, half:] = (
            np.fmax(self._peaks[:, ::2], self._peaks[:, 1::2]),
            np.nan,
        )
        for sums in (self._counts, self._sums):
            sums[:, :half], sums[:, half:] = sums[:, ::2] + sums[:, 1::2], 0
        self.rows_per_point *= 2
