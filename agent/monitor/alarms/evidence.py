"""Readings against what they should be: the channels behind an alarm, and an asset's trend."""

import math
from dataclasses import replace

import numpy as np

from agent.monitor.alarms.lifecycle import Alarm
from agent.monitor.baseline.episode_kernel import severity_of
from agent.monitor.baseline.judgement import SCORE, TEST, VALUE, Judgement
from agent.monitor.baseline.limits import Limits
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.tracker_kernel import LONG, MEDIUM, ROUGH, SHORT, UNEXPLAINED
from agent.monitor.events import ChannelTrend, Evidence
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import UNJUDGED_LIMIT, bounds
from agent.monitor.signals.gate_kernel import SHIFTING, STARTING, STEADY, STOPPED, UNGATED
from agent.monitor.signals.sensors_kernel import ERROR_VALUE, OUT_OF_RANGE, SILENT, STUCK, SUSPECT
from agent.monitor.signals.values_kernel import LARGEST_READING

_MOST_CHANNELS = 5
_SENSOR_NOTES = {
    STUCK: "stuck",
    SILENT: "silent",
    OUT_OF_RANGE: "out of range",
    SUSPECT: "error value",
    ERROR_VALUE: "error value",
}
_UNJUDGED_NOTES = {
    STOPPED: "no reading for longer than run.longest_stop, so a start would go unseen",
    STARTING: "the machine stops again before run.settle is over",
    SHIFTING: "the regime changes again before regime.settle is over",
}
_SPANS = {SHORT: "just now", MEDIUM: "lately", LONG: "for some time"}


class Explainer:
    """Speaks of the frames that one `Judgement` covers. `reference` stands in where nothing is expected."""

    def __init__(self, settings: MonitorSettings, judgement: Judgement, reference: Reference | None) -> None:
        self._settings, self._judgement, self._reference = settings, judgement, reference

    @property
    def novelty(self) -> float:
        return float(self._judgement.novelty[-1])

    def last(self) -> "Explainer":
        return Explainer(self._settings, self._judgement.last(), self._reference)

    def unjudged(self) -> "Explainer":
        """The same readings, with nothing expected of them."""
        limits = Limits.unlimited(np.zeros(len(self._settings.signals)))
        return Explainer(self._settings, replace(self._judgement, limits=limits), None)

    def __call__(self, alarm: Alarm, row: int, first: int | None = None) -> list[Evidence]:
        """The column `first` leads, whatever its score."""
        frames, signals = self._judgement.frames, self._settings.signals
        if alarm.kind in ("limit", "warning", "sensor"):
            channel = alarm.name.partition(":")[2]
            column = signals.index(channel)
            if alarm.kind == "sensor":
                return [self._of(signals, row, column, _SENSOR_NOTES[frames.health[row, column]])]
            low, high = bounds(self._settings.limits[channel].tier(alarm.kind), math.inf)
            note = f"below {low:g}" if frames.given[row, column] < low else f"above {high:g}"
            return [self._of(signals, row, column, note)]
        if alarm.kind == "not-judged":
            return [self._why_unjudged(signals, row)]
        if alarm.kind == "fault":
            usual = np.array([self._usual(signals, row, column) for column in range(len(signals))]).T
            weights = np.nan_to_num(np.abs(frames.readings[row] - usual[0]) / usual[1])
            weights *= (frames.health[row] < STUCK) & (
                self._judgement.limits.judged >= self._judgement.judged
            )
            return [self._of(signals, row, column) for column in _leading(weights, weights.max() / 4)]
        scores = self._judgement.findings[SCORE, row]
        # Whatever is out of limits has a part in it, unless it only echoes a far greater trouble.
        tests = self._judgement.findings[TEST, row]
        leading = _leading(scores, np.where(tests <= LONG, min(scores.max() / 2, 1), scores.max() / 2))
        columns = list(dict.fromkeys(leading if first is None else [first, *leading]))[:_MOST_CHANNELS]
        return [self._of(signals, row, column, self._finding(row, column)) for column in columns]

    def changes(self, steps: dict[str, float], applied: dict[str, float]) -> list[Evidence]:
        """The last readings against what was expected before `steps`, of which it knew those `applied`."""
        signals, spreads = self._settings.signals, self._judgement.limits.spread
        sizes = np.array([abs(steps.get(name, 0)) for name in signals]) / spreads
        return [
            self._of(signals, -1, column, stepped(steps[signals[column]]), applied.get(signals[column], 0))
            for column in _leading(sizes, 0)
        ]

    def trends(self) -> dict[str, ChannelTrend]:
        """As of the last frame. Nothing is expected of a machine that stands, or has not settled."""
        steady = self._judgement.frames.phases[-1] == STEADY
        judgement = self._judgement
        rows = (
            judgement.frames.readings[-1],
            judgement.expected[-1],
            judgement.findings[SCORE, -1],
            judgement.limits.judged,
        )
        return {
            name: ChannelTrend(
                _finite(value),
                *((expected if steady else None, severity_of(score)) if judged else (None, None)),
            )
            for name, value, expected, score, judged in zip(
                self._settings.signals, *(row.tolist() for row in rows), strict=True
            )
        }

    def _why_unjudged(self, signals: list[str], row: int) -> Evidence:
        frames, run, regime = self._judgement.frames, self._settings.run, self._settings.regime
        gate = (run if frames.phases[row] < SHIFTING else regime) or run or regime
        if not gate or frames.unjudged[row] < UNJUDGED_LIMIT:
            return Evidence("baseline", None, note="it fails on every frame")
        # Short runs may have used up the patience by the time of a stop.
        short_runs = gate is run and frames.doubts[row] != UNGATED
        note = _UNJUDGED_NOTES[STARTING if short_runs else STOPPED if gate is run else SHIFTING]
        return Evidence(
            gate.channel, _finite(float(frames.given[row, signals.index(gate.channel)])), note=note
        )

    def _usual(self, signals: list[str], row: int, column: int) -> tuple[float, float]:
        judgement = self._judgement
        if judgement.limits.judged[column]:
            return float(judgement.expected[row, column]), float(judgement.limits.spread[column])
        usual = self._reference.channels if self._reference else {}
        return usual.get(signals[column], (math.nan, math.nan))

    def _of(
        self, signals: list[str], row: int, column: int, note: str | None = None, step: float = 0
    ) -> Evidence:
        value, (expected, spread) = (
            float(self._judgement.frames.given[row, column]),
            self._usual(signals, row, column),
        )
        value = value if abs(value) <= LARGEST_READING else math.nan  # a sender's mark for no reading
        sigma = round((value - expected + step) / spread, 1)
        return Evidence(signals[column], _finite(value), _finite(expected - step), _finite(sigma), note)

    def _finding(self, row: int, column: int) -> str:
        """One reading may look normal while its average does not, so the note says what the test saw."""
        test, value = (self._judgement.findings[part, row, column] for part in (TEST, VALUE))
        if test == ROUGH:
            return "rougher than usual"
        if test == UNEXPLAINED:
            return f"{'high' if value > 0 else 'low'} for what the other channels read"
        return f"averaged {abs(value):.3g} {'above' if value > 0 else 'below'} expected {_SPANS[int(test)]}"


def stepped(step: float) -> str:
    return f"stepped by {step:+.3g}"


def _leading(weights: np.ndarray, least: np.ndarray | float) -> list[int]:
    ranked = np.argsort(-weights, kind="stable")
    result: list[int] = ranked[((weights >= least) & (weights > 0))[ranked]][:_MOST_CHANNELS].tolist()
    return result


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
