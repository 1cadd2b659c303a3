"""One regime's baseline: it judges each frame, and at each review learns what has proved to be normal."""

from itertools import compress

import msgspec
import numpy as np

from agent.monitor.baseline import adoption, memory
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY, STEPS_PER_DAY, STEPS_PER_REVIEW
from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.first_baseline import FirstBaseline, Reference, least_limits, rehearse
from agent.monitor.baseline.fit import Fit, fit_baseline, usable_context
from agent.monitor.baseline.level_log import LevelLog
from agent.monitor.baseline.limits import LEAST_ROWS, Limits
from agent.monitor.baseline.robust import counts
from agent.monitor.baseline.roles import Roles
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import MEAN, TESTS, UNEXPLAINED, Tracker
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked
from agent.monitor.signals.sensors_kernel import STUCK
from agent.monitor.signals.timing_kernel import STEADY

_MOST_REPAIRS = 16
_WORSE = 1.2  # more than a refit changes a channel's errors by


class SavedRegime(msgspec.Struct):
    state: Table
    totals: np.ndarray  # the tracker's
    memory: Steps
    unreviewed: Steps
    levels: LevelLog
    first: FirstBaseline | None = None  # for the channels that have no baseline yet
    fit: Fit | None = None
    span: float = DAY  # the running time of the first baseline, up to a day
    reviewed_at: float = 0
    repairs: dict[str, tuple[float, float]] = {}  # the spans of work orders whose effect is yet to be seen

    def __post_init__(self) -> None:
        names, fit = self.state.names, self.fit
        if (
            self.totals.shape != (2,)
            or not np.isfinite(self.totals).all()
            or len(self.unreviewed) > 2 * STEPS_PER_REVIEW
            or not names == self.memory.names == self.unreviewed.names == self.levels.levels.names
            or (fit and not len(names) == len(fit.limits.judged) == len(fit.expectation.intercepts))
        ):
            raise ValueError("the parts of a baseline do not match")

    @classmethod
    def empty(cls, names: list[str]) -> "SavedRegime":
        return cls(
            ChannelState(names).table,
            np.zeros(2),
            Steps.blank(names),
            Steps.blank(names),
            LevelLog.empty(names),
        )


class RegimeBaseline:
    """It fills in `reference`. The `stale` channels have changed their meaning, and are learnt afresh."""

    def __init__(
        self,
        settings: MonitorSettings,
        roles: Roles,
        reference: Reference,
        saved: SavedRegime,
        age: float,
        stale: set[str],
    ) -> None:
        self._settings, self._roles, self._reference, self._saved = settings, roles, reference, saved
        self._names = names = settings.signals
        self._capacity, self._fitted_names = memory.capacity(settings), saved.state.names
        self.revision = 0  # rises whenever the reference changes
        self.state = ChannelState(names, saved.state)
        saved.state, saved.memory = self.state.table, saved.memory.under(names)
        saved.levels.levels = Table(names, saved.levels.levels.under(names))
        self._buffered = len(saved.unreviewed)
        self._buffer = saved.unreviewed.under(names) + Steps.blank(names, STEPS_PER_REVIEW + 4)
        self._forget(saved.memory.mask(stale))
        self.assign_roles(age)

    @property
    def judging(self) -> bool:
        return self._saved.fit is not None

    @property
    def progress(self) -> float:
        first = self._saved.first
        return first.sample.progress(self._settings.baseline) if first and not self.judging else 1.0

    def room(self, frames: Checked) -> int:
        """How many of `frames` may pass before a first baseline needs looking at."""
        first = self._saved.first
        if not first or len(frames) == 1:
            return len(frames)
        steady = frames.phases == STEADY
        return first.sample.room(frames.elapsed, steady, self._sampled(frames), self._settings.baseline)

    def track(
        self, frames: Checked, steps: Floats, ages: Floats, conditions: Floats, learn: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The tracker's findings, the expected readings and the novelty."""
        count, size = frames.readings.shape
        fit, findings, buffer = self._saved.fit, np.zeros((4, count, size)), self._buffer
        expected, novelty = fit.expectation(conditions) if fit else (np.zeros((count, size)), np.ones(count))
        buffered = self._tracker.track(
            frames,
            steps,
            ages,
            conditions,
            expected,
            novelty,
            findings,
            buffer.stamps,
            buffer.values,
            self._buffered,
        )
        if learn:
            self._buffered = buffered
            if first := self._saved.first:
                first.sample.add(frames.ts, frames.elapsed, frames.phases == STEADY, self._sampled(frames))
        return findings, expected, novelty

    def finish_first(self, age: float, *, reviewing: bool) -> bool:
        """Complete a first baseline that has enough running. True if it did, which may change the roles."""
        first, wanted = self._saved.first, self._settings.baseline
        if not first:
            return False
        complete = first.sample.progress(wanted) >= 1 or (reviewing and first.overdue(age, wanted))
        if complete or first.sample.frames >= first.sample.next_estimate:
            first.refer(self._reference, frozen=complete)
            self.revision += 1
        if complete:
            self._file(age)
            self._saved.first = None
            self._enrol(first, age)
        return complete

    def review(self, age: float, *, refit: bool) -> np.ndarray:
        """File the latest steps, and refit if that is due. Returns which channels took a new level."""
        saved, state = self._saved, self.state
        before = state.shift.copy()
        if self._file(age) and saved.fit:
            for order, repair in list(saved.repairs.items()):
                levels = adoption.repaired_levels(state, self.limits, saved.levels, repair, saved.span)
                if levels is not None:
                    adoption.shift(state, saved.levels, levels)
                    del saved.repairs[order]
            levels = adoption.lasting_levels(state, self.limits, saved.levels, age)
            adoption.shift(state, saved.levels, levels)
            if refit and saved.fit.is_old(saved.memory, state, age, saved.span):
                self._refit(age)
                self.assign_roles(age)
        result: np.ndarray = state.shift != before
        return result

    def exclude(self, order: str, start: float, end: float, age: float) -> None:
        """A work order says that the machine was faulty from `start`, and repaired at `end`."""
        saved = self._saved
        self._file(age)
        if saved.first:
            saved.first.drop(start, end)
        if saved.fit:
            memory.withdraw_span(saved.memory, self.state, start, end)
            saved.repairs = dict([*saved.repairs.items(), (order, (start, end))][-_MOST_REPAIRS:])

    def retract(self, order: str) -> None:
        self._saved.repairs.pop(order, None)

    def shrink(self, age: float) -> None:
        """Keep no more than it takes to go on from here."""
        self._thin(age, self._capacity // 3)

    def forget_dynamics(self, channels: np.ndarray, age: float) -> None:
        """Leave the limits on roughness, and on what other channels do not explain, to be learnt afresh."""
        self._saved.memory.values[:, 1 + UNEXPLAINED :, np.flatnonzero(channels)] = np.nan
        self._refit(age)

    def saved(self) -> SavedRegime:
        return msgspec.structs.replace(self._saved, unreviewed=self._buffer[: self._buffered])

    def assign_roles(self, age: float) -> None:
        """Bring the fit, and the first baseline, in line with the channels and their roles."""
        saved, state, judged = self._saved, self.state, self._saved.memory.mask(self._roles.judged)
        retired, fit = (state.judged > 0) & ~judged, saved.fit
        if fit and (
            (self._fitted_names, fit.context) != (self._names, self._roles.context)
            or (fit.limits.judged != state.judged * judged).any()
        ):
            self._file(age)
            readings = saved.memory.values[:, :1, np.flatnonzero(retired)]
            self._forget(retired)
            saved.memory.values[:, :CONDITIONS, np.flatnonzero(retired)] = readings  # in place of their lags
            self._refit(age)
        self._bind()

        known = list(self._reference.channels) if self._reference.frozen else []
        known = saved.first.referred if saved.first else known
        wanting = (judged | ~saved.memory.mask(known)) & ~saved.memory.mask(self._settings.categories)
        self._sample_columns = np.flatnonzero(wanting & (state.judged == 0))
        names = [self._names[column] for column in self._sample_columns]
        # One that had a first baseline and is still of no known kind has hardly moved: a flag, most likely.
        flags = set(known) - set(self._roles.kinds)
        self.unjudged = [
            name for name in compress(self._names, judged & (state.judged == 0)) if name not in flags
        ]
        if not saved.first or saved.first.sample.names != names:
            saved.first = FirstBaseline.empty(names, age, known) if names else None
        if saved.first:
            saved.first.steps = saved.first.steps.under(list(dict.fromkeys(names + self._roles.context)))

    def _restate(self, fit: Fit, ratios: Floats, age: float) -> None:
        """Adapt the tests' record to a new context, under which the errors are `ratios` times as large."""
        steps = self._saved.memory
        better, worse = (np.flatnonzero(fit.limits.judged * each) for each in (ratios < 1, ratios > _WORSE))
        steps.values[:, 1:, better] *= np.where(np.arange(TESTS)[:, None] == UNEXPLAINED, 1, ratios[better])
        # How much of the new errors averages away is not known, so take it that none does.
        departures = steps.slot(0) - fit.expectation(steps.conditions())[0]
        steps.values[:, 1 : 1 + UNEXPLAINED, worse] = departures[:, None, worse]
        self.forget_dynamics(fit.limits.judged * (ratios > _WORSE), age)

    def _sampled(self, frames: Checked) -> Floats:
        believed = np.where(frames.health >= STUCK, np.nan, frames.readings)
        return believed.take(self._sample_columns, axis=1)

    def _bind(self) -> None:
        fit, sensitivity = self._saved.fit, self._settings.baseline.sensitivity
        self.limits = fit.limits if fit else Limits.unlimited(np.zeros(len(self._names)))
        self._tracker = Tracker(self.limits, self.state, self._saved.totals, sensitivity)

    def _forget(self, channels: np.ndarray) -> None:
        self.state.table.rows[:, channels] = 0
        for steps in (self._saved.memory, self._buffer):
            steps.values[:, :, np.flatnonzero(channels)] = np.nan

    def _file(self, age: float) -> bool:
        """Move the buffered steps to wherever they are learnt from. False if there were none."""
        saved, steps, self._buffered = self._saved, self._buffer[: self._buffered], 0
        if not len(steps):
            return False
        if saved.first:
            saved.first.add(steps)
        if saved.fit:
            saved.levels.add(steps, self.state.judged)
            saved.memory = memory.withdraw_troubles(saved.memory + steps, self.state, saved.reviewed_at)
            self._thin(age, self._capacity)
        saved.reviewed_at = age
        return True

    def _thin(self, age: float, most: int) -> None:
        saved = self._saved
        if len(saved.memory) > most:  # by more than is needed, so that it is seldom
            proven = memory.proven(saved.memory, self.state, age, saved.span)
            saved.memory = memory.thinned(saved.memory, proven, most - most // 8)

    def _enrol(self, first: FirstBaseline, age: float) -> None:
        """Begin to judge the channels of a first baseline that have readings enough and a known kind."""
        saved, state, roles = self._saved, self.state, self._roles
        (names, rows), steps = first.readings(), first.steps.under(self._names)
        unclear = roles.classify(names, rows)
        if not saved.fit:
            roles.find_driver(self._names, steps.conditions())
        channels = steps.mask({*names} & {*roles.judged} - {*unclear}) & (
            counts(steps.slot(MEAN)) >= LEAST_ROWS
        )
        if not channels.any():
            return
        each = first.step_seconds
        context = usable_context(steps, roles, ~np.isnan(steps.slot(0)) & channels)[0]
        steps, rehearsed = rehearse(steps, context, channels, each)
        steps.values[:, :, np.flatnonzero(state.judged)] = np.nan
        if not saved.fit:
            saved.span = min(each * max(first.count, STEPS_PER_DAY), DAY) or DAY

        self._forget(channels)
        state.averages[:, channels] = rehearsed.averages[:, channels]
        state.previous[channels] = rehearsed.previous[channels]
        state.judged[channels], state.learnt_at[channels], state.back_at[channels] = 1, age, age
        state.learnt_from[channels] = saved.totals[1] - each * min(first.count, 2 * len(steps))
        state.least[channels] = Table(names, least_limits(rows)[None]).under(
            list(compress(self._names, channels))
        )[0]
        merged = saved.memory + steps
        saved.memory = merged[np.argsort(merged.ages, kind="stable")]
        self._refit(age)

    def _refit(self, age: float) -> None:
        saved, names = self._saved, self._fitted_names
        old, running = saved.fit, float(saved.totals[1])
        saved.fit = fit_baseline(saved.memory, self.state, self._roles, age, saved.span, running)
        self._fitted_names = self._names
        self._bind()
        self._forget((self.state.judged > 0) & (self.limits.judged == 0))
        if not saved.fit:
            saved.memory = saved.memory[:0]
        elif old and old.used != saved.fit.used:
            spreads = np.where(old.limits.judged, old.limits.spread, np.nan)
            self._restate(
                saved.fit, self.limits.spread / Table(names, spreads[None]).under(self._names)[0], age
            )
