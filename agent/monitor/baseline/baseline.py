"""Learns what is normal in each regime, freezes it, and then judges frames against it."""

from dataclasses import dataclass
from itertools import compress

import msgspec
import numpy as np

from agent.monitor.baseline.detector_kernel import Detector, find_shifts
from agent.monitor.baseline.fit import Fit, fit_baseline, typical
from agent.monitor.baseline.sample import Sample
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings, Regime
from agent.monitor.signals.checks import Checked, Codes
from agent.monitor.signals.sensors_kernel import SILENT, STUCK
from agent.monitor.signals.timing_kernel import STEADY
from agent.times import seconds

_REGIMES = 64
_MOST_REFERENCES = 256
_LEAST_READINGS = 16
_SHIFT_FRAMES = 300


class Reference(msgspec.Struct):
    """Channel -> its typical value and spread, under one baseline. An estimate until `frozen`."""

    channels: dict[str, tuple[float, float]] = {}
    frozen: bool = False


class _Group(msgspec.Struct):
    """Channels that were fitted together. One added later gets its own group, and the rest stay frozen."""

    fit: Fit
    state: np.ndarray
    shifts: np.ndarray

    def __post_init__(self) -> None:
        size = len(self.fit.names)
        if (self.state.shape, self.shifts.shape) != ((Detector.ROWS, 2 * size), (3, size)):
            raise ValueError("a baseline's state does not match its channels")


class _Learnt(msgspec.Struct):
    groups: list[_Group] = []
    sample: Sample | None = None


class SavedBaseline(msgspec.Struct):
    """A baseline id stands for one regime between two rebaselines: epoch x 64 + regime."""

    regime: Regime | None
    categories: list[str] = []  # of the regime's channel, whose places number the regimes
    epoch: int = 0
    regimes: dict[int, _Learnt] = {}
    references: dict[int, Reference] = {}


@dataclass(frozen=True, slots=True)
class Judgement:
    judged: bool  # whether the regime has a frozen baseline
    blame: Floats  # (n, inputs) each channel's score; 1 is the limit
    shifts: list[tuple[int, list[str]]]  # for each lasting shift, its row and the channels then out


class _Watch:
    """A frozen group, bound to today's columns."""

    def __init__(self, group: _Group, inputs: list[str]) -> None:
        self.group, self.detector = group, Detector(group.fit, group.state)
        column = {name: index for index, name in enumerate(inputs)}
        self.columns = np.array([column.get(name, -1) for name in group.fit.names])
        self.removed = self.columns < 0
        self.whole = group.fit.names == inputs


class Baseline:
    def __init__(self, settings: MonitorSettings, saved: SavedBaseline | None) -> None:
        self._settings, self._inputs = settings, settings.inputs
        self._saved = saved or SavedBaseline(settings.regime)
        self._watches: dict[int, list[_Watch]] = {}
        self._sample_columns: dict[int, np.ndarray] = {}
        self._shift_seconds = seconds(settings.baseline.duration) / 144
        self.revision = 0  # rises whenever a reference changes, or a sample loses rows
        old, new = self._saved.regime, settings.regime
        categories = settings.categories.get(new.channel, []) if new else []
        renumbered = categories[: len(self._saved.categories)] != self._saved.categories
        if renumbered or (old and (old.channel, old.edges)) != (new and (new.channel, new.edges)):
            self.restart()
        self._saved.regime, self._saved.categories = new, categories

    @property
    def references(self) -> dict[int, Reference]:
        return self._saved.references

    def baseline_id(self, regime: int) -> int:
        return self._saved.epoch * _REGIMES + regime

    def progress(self, regime: int) -> float:
        learnt = self._bound(regime)
        return learnt.sample.progress(self._settings.baseline) if learnt.sample and not learnt.groups else 1.0

    def room(self, regime: int, frames: Checked) -> int:
        """How many of `frames` may be judged and learnt before the baseline itself changes."""
        sample = self._bound(regime).sample
        if not sample or len(frames) == 1:
            return len(frames)
        readings = self._sampled(regime, frames)
        return sample.room(frames.elapsed, frames.phases == STEADY, readings, self._settings.baseline)

    def judge(self, regime: int, frames: Checked, verdicts: Codes) -> Judgement:
        blame, shifts = np.zeros(frames.readings.shape), []
        self._bound(regime)
        for watch in self._watches[regime]:
            readings, health, scores = frames.readings, frames.health, blame
            if not watch.whole:
                readings, health = readings.take(watch.columns, axis=1), health.take(watch.columns, axis=1)
                health[:, watch.removed], scores = SILENT, np.zeros(readings.shape)
            levels = np.empty(readings.shape)
            tuning = self._settings.baseline.sensitivity, self._settings.alarms.deadband
            watch.detector.score(readings, health, frames.phases, *tuning, verdicts, scores, levels)
            if not watch.whole:
                blame[:, watch.columns[~watch.removed]] = scores[:, ~watch.removed]
            found = find_shifts(
                levels, frames.elapsed, frames.phases, _SHIFT_FRAMES, self._shift_seconds, *watch.group.shifts
            )
            for row in found:
                shifts.append((row, list(compress(watch.group.fit.names, np.abs(levels[row]) > 0.7))))
        return Judgement(bool(self._watches[regime]), blame, shifts)

    def learn(self, regime: int, frames: Checked) -> None:
        sample = self._bound(regime).sample
        if not sample:
            return
        sample.add(frames.ts, frames.elapsed, frames.phases == STEADY, self._sampled(regime, frames))
        if sample.progress(self._settings.baseline) >= 1:
            self._freeze(regime, sample)
        elif sample.frames >= sample.next_estimate:
            sample.next_estimate = max(400, 4 * sample.next_estimate)
            self._refer(regime, sample)

    def exclude(self, start: float, end: float) -> None:
        """Keep a stretch that is known to be faulty out of any baseline that is still being learnt."""
        for learnt in self._saved.regimes.values():
            if learnt.sample:
                learnt.sample.drop(start, end)
                self.revision += 1

    def calm(self, current: int) -> None:
        """The machine is sound again, so what the other regimes last saw of it is out of date."""
        for regime, learnt in self._saved.regimes.items():
            for group in learnt.groups if regime != current else ():
                group.state[:] = 0

    def restart(self) -> None:
        self._saved.epoch += 1
        self._saved.regimes.clear()
        self._watches.clear()
        self.revision += 1

    def saved(self) -> SavedBaseline:
        return self._saved

    def _bound(self, regime: int) -> _Learnt:
        """The regime's state, with a sample under way for whichever channels have no baseline yet."""
        if regime in self._watches:
            return self._saved.regimes[regime]
        learnt = self._saved.regimes.setdefault(regime, _Learnt())
        self._watches[regime] = [_Watch(group, self._inputs) for group in learnt.groups]
        covered = {name for group in learnt.groups for name in group.fit.names}
        wanting = [name for name in self._settings.numeric_inputs if name not in covered]
        if not learnt.sample or not set(learnt.sample.names) <= set(wanting):
            learnt.sample = Sample.empty(wanting) if wanting else None
        if learnt.sample:
            self._sample_columns[regime] = np.array(
                [self._inputs.index(name) for name in learnt.sample.names]
            )
        return learnt

    def _sampled(self, regime: int, frames: Checked) -> Floats:
        believed = np.where(frames.health >= STUCK, np.nan, frames.readings)
        return believed.take(self._sample_columns[regime], axis=1)

    def _refer(self, regime: int, sample: Sample) -> tuple[list[str], Floats]:
        """Update the baseline's reference from the channels that have readings, and return those."""
        seen = (~np.isnan(sample.readings)).sum(axis=0) >= _LEAST_READINGS
        names, rows = list(compress(sample.names, seen)), sample.readings[:, seen]
        if not names:
            return names, rows
        reference = self.references.setdefault(self.baseline_id(regime), Reference())
        centres, spreads = typical(rows)
        reference.channels.update(
            zip(names, zip(centres.tolist(), spreads.tolist(), strict=True), strict=True)
        )
        if len(self.references) > _MOST_REFERENCES:
            del self.references[min(self.references)]
        self.revision += 1
        return names, rows

    def _freeze(self, regime: int, sample: Sample) -> None:
        learnt, (names, rows) = self._saved.regimes[regime], self._refer(regime, sample)
        if names:
            fit = fit_baseline(names, rows, sample.follows, sample.duration)
            learnt.groups.append(
                _Group(fit, np.zeros((Detector.ROWS, 2 * len(names))), np.zeros((3, len(names))))
            )
            self.references[self.baseline_id(regime)].frozen = True
        learnt.sample = None
        del self._watches[regime]
