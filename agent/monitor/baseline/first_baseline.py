"""The running from which channels get their first baseline, and the tests' record over it."""

from itertools import compress

import msgspec
import numpy as np

from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import STEP_SECONDS
from agent.monitor.baseline.expectation import fit_expectation
from agent.monitor.baseline.known_faults import KnownFaults
from agent.monitor.baseline.limits import LEAST_ROWS, Limits, fit_relations
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.robust import counts, mean, one_offs, resolution, typical, wild
from agent.monitor.baseline.sample import BLOCK, FIRST_ESTIMATE, Sample
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import MEAN, ROUGH, RUNNING, UNEXPLAINED, Tracker
from agent.monitor.frames import Floats
from agent.monitor.settings import BaselineSettings
from agent.monitor.signals.checks import Checked
from agent.times import seconds

_MOST_STEPS = 640
_FOLDS = 4
_PATIENCE = 7  # times the baseline's duration
_SETTLED_FRAMES = 100
_SETTLED_WITHIN = 0.6  # spreads, between the medians of the earlier and the later frames


class FirstBaseline(msgspec.Struct):
    """`sample` has the frames, and says when there are enough. `steps` also has the context."""

    sample: Sample
    steps: Steps
    places: np.ndarray  # of each step among all that came
    began: float  # the asset's age
    referred: list[str]  # channels that had their reference before it began
    count: int = 0
    stride: int = 1

    def __post_init__(self) -> None:
        if self.places.shape != (len(self.steps),) or self.stride < 1:
            raise ValueError("a first baseline's steps do not match their places")

    @classmethod
    def empty(cls, names: list[str], age: float, referred: list[str]) -> "FirstBaseline":
        return cls(Sample.empty(names), Steps.blank(names), np.empty(0), age, referred)

    @property
    def step_seconds(self) -> float:
        """The usual length of a step."""
        return float(np.sort(np.diff(self.steps.stamps[:, RUNNING]))[len(self.steps) // 2 - 1])

    def readings(self) -> tuple[list[str], Floats]:
        """The frames of those channels that have enough."""
        seen = counts(self.sample.readings) >= LEAST_ROWS
        return list(compress(self.sample.names, seen)), self.sample.readings[:, seen]

    def refer(self, reference: Reference, windows: dict[str, int], *, final: bool) -> None:
        """Give `reference` each channel's level and spread so far. `windows` are the features' lengths."""
        sample, (names, rows) = self.sample, self.readings()
        frames = sample.frames - sample.dropped
        sample.next_estimate = sample.seen + max(FIRST_ESTIMATE, frames, min(sample.withheld, 256))
        reference.forget(set(sample.names) - set(self.referred))
        reference.begun, reference.frozen = True, reference.frozen or (final and bool(names))
        if not names:
            return
        (early, early_spread), (late, late_spread) = map(typical, np.array_split(rows, 2))
        level = np.abs(late - early) <= _SETTLED_WITHIN * np.minimum(early_spread, late_spread)
        for name, centre, spread, flat in zip(
            names, *(x.tolist() for x in (*typical(rows), level)), strict=True
        ):
            if name not in self.referred:
                reference.channels[name] = centre, spread
                if not final:
                    reference.estimates[name] = flat and frames >= max(_SETTLED_FRAMES, windows.get(name, 0))

    def overdue(self, age: float, wanted: BaselineSettings) -> bool:
        """A machine that seldom runs, or seldom reports, makes do with less rather than wait for months."""
        duration, frames = seconds(wanted.duration), self.sample.frames - self.sample.dropped
        return (
            0 < _PATIENCE * duration <= age - self.began
            and min(len(self.steps) / 100, 4 * frames / wanted.frames) >= 1
        )

    def add(self, steps: Steps, known: KnownFaults) -> None:
        steps = steps[~steps.within(known)].under(self.steps.names)
        # Only those with a reading count, so that thinning leaves enough of a channel that seldom has one.
        steps = steps[counts(steps.slot(0).T[: len(self.sample.names)]) > 0]
        self.steps += steps
        self.places = np.append(self.places, self.count + np.arange(len(steps)))
        self.count += len(steps)
        while self.count > self.stride * _MOST_STEPS:
            self.stride *= 2
        self._keep(self.places // BLOCK % self.stride == 0)

    def drop(self, known: KnownFaults) -> None:
        self.sample.drop(known)
        self._keep(~self.steps.within(known))

    def _keep(self, rows: np.ndarray) -> None:
        self.steps, self.places = self.steps[rows], self.places[rows]


def least_limits(rows: Floats) -> Floats:
    """For each column, a limit that one count of the sensor does not reach; or 5% of a constant."""
    step = resolution(np.where(wild(rows), np.nan, rows))
    return np.where(np.isfinite(step), 1.5 * step, 0.05 * np.maximum(np.abs(typical(rows)[0]), 1))


def rehearse(
    steps: Steps, context: np.ndarray, channels: np.ndarray, step_seconds: float
) -> tuple[Steps, ChannelState]:
    """The steps as if `channels` (a mask) had been judged over them, and the state that this leaves.

    Each quarter is judged by a fit to the other three, so that the errors are those to expect of new
    running.
    """
    conditions, readings, means = steps.conditions(), steps.slot(0), steps.slot(MEAN)
    sound = ~(wild(readings) | wild(means))[:, context].any(axis=1)
    steps, conditions, readings, means = steps[sound], conditions[sound], readings[sound], means[sound]
    mean_conditions = conditions.copy()
    mean_conditions[:, 0, :-1] = np.where(np.isnan(means), conditions[:, 0, :-1], means)

    readings[wild(readings) | wild(means) | ~channels] = np.nan
    whole = fit_expectation(conditions, context, readings)
    readings[one_offs(readings - whole(conditions)[0]) | one_offs(means - whole(mean_conditions)[0])] = np.nan
    departures, unexplained = np.empty(readings.shape), np.full(readings.shape, np.nan)
    for rows in np.array_split(np.arange(len(steps)), _FOLDS):
        others, known = np.delete(conditions, rows, axis=0), np.delete(readings, rows, axis=0)
        fit = fit_expectation(others, context, known)
        expected, novelty = fit(mean_conditions[rows])
        expected[:, np.isnan(known).all(axis=0)] = np.nan
        departures[rows] = (
            np.where(np.isnan(readings[rows]), np.nan, means[rows] - expected) / novelty[:, None]
        )
        relations = fit_relations(known - fit(others)[0])
        if len(relations):
            unexplained[rows] = np.where(
                np.diag(relations), np.nan_to_num(departures[rows]) @ relations, np.nan
            )

    spans = np.full(len(steps), max(step_seconds / STEP_SECONDS, 1.0))
    averages, state = _averages(steps.names, departures, spans)
    extra, unexplained_state = _averages(
        steps.names, np.where(np.isnan(departures), np.nan, unexplained), spans
    )
    averages[:, UNEXPLAINED], state.averages[UNEXPLAINED] = extra[:, 0], unexplained_state.averages[0]
    values = steps.values.copy()
    values[:, 0, :-1] = np.where(channels, readings, values[:, 0, :-1])
    values[:, 1:, :-1] = np.where(channels, averages, values[:, 1:, :-1])
    return Steps(steps.names, steps.stamps, values), state


def _averages(names: list[str], departures: Floats, spans: Floats) -> tuple[Floats, ChannelState]:
    count, size = departures.shape
    state, ended, zeros = ChannelState(names), Steps.blank(names, count), np.zeros(count)
    state.averages[ROUGH], state.previous[:] = (
        mean(np.diff(departures, axis=0) ** 2),
        np.nan_to_num(departures[0]),
    )
    Tracker(Limits.unlimited(np.ones(size)), state, np.zeros(2), 1).track(
        Checked.steady(zeros, 0, departures),
        spans,
        zeros,
        np.zeros((count, 4, size + 1)),
        np.zeros((count, size)),
        zeros + 1,
        np.zeros((4, count, size)),
        ended.stamps,
        ended.values,
        0,
    )
    return ended.slot(slice(1, None)), state
