"""One regime's baseline: it judges each frame, and at each review learns what has proved to be normal."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import compress

import msgspec
import numpy as np

from agent.monitor.baseline import adoption, dismissals, memory
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import DAY, STEPS_PER_REVIEW
from agent.monitor.baseline.enrolment import enrol, forget
from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.first_baseline import FirstBaseline
from agent.monitor.baseline.fit import Fit, fit_baseline
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.limits import Limits
from agent.monitor.baseline.order_effects import OrderEffects
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.roles import Roles
from agent.monitor.baseline.saved_regime import MOST_UNREVIEWED, SavedRegime
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import TESTS, UNEXPLAINED, Tracker
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked
from agent.monitor.signals.gate_kernel import STEADY
from agent.monitor.signals.sensors_kernel import STUCK

UNDO_FOR = 30 * DAY
_WORSE = 1.2  # more than a refit changes a channel's errors by


class RegimeBaseline:
    """It fills in `reference`. The `stale` channels have changed their meaning, and are learnt afresh."""

    _buffer: Steps  # the steps since the last review, and room for more
    _buffered: int

    def __init__(
        self,
        settings: MonitorSettings,
        roles: Roles,
        reference: Reference,
        known: KnownFaults,
        saved: SavedRegime,
        age: float,
        stale: set[str],
    ) -> None:
        self._settings, self._roles, self._reference, self._known = settings, roles, reference, known
        self._names, self._capacity = settings.signals, memory.capacity(settings)
        self.revision = 0  # rises whenever the reference changes
        self._load(saved)
        self._forget(saved.memory.mask(stale))
        if stale:
            saved.former = None
        self.assign_roles(age)

    @property
    def judging(self) -> bool:
        return self._saved.fit is not None

    @property
    def progress(self) -> float:
        first = self._saved.first
        # One that has frames enough may still wait for a fit that failed.
        return (
            min(first.sample.progress(self._settings.baseline), 0.999) if first and not self.judging else 1.0
        )

    @property
    def unsound(self) -> list[str]:
        """The channels that were learnt from a known fault, and are to be learnt again."""
        return self._saved.unsound

    @property
    def orders_changed(self) -> bool:
        return self._saved.orders_changed

    @property
    def starved(self) -> bool:
        """Whether known faults have taken most of the running that a first baseline needs."""
        first = self._saved.first
        return bool(
            first
            and self.unjudged
            and first.sample.withheld > max(first.sample.frames, self._settings.baseline.frames)
        )

    def room(self, frames: Checked) -> int:
        """How many of `frames` may pass before a first baseline needs looking at."""
        first = self._saved.first
        if not first or len(frames) == 1:
            return len(frames)
        return first.sample.room(*self._sampled(frames), self._settings.baseline)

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
        self._saved.labelled_at = self._tracker.labelled_at
        if learn:
            self._buffered = buffered
            if first := self._saved.first:
                first.sample.add(frames.ts, *self._sampled(frames))
        return findings, expected, novelty

    def finish_first(self, age: float, *, reviewing: bool) -> bool:
        """Complete a first baseline that has enough running. True if it did, which may change the roles."""
        first, wanted = self._saved.first, self._settings.baseline
        if not first:
            return False
        complete = first.sample.progress(wanted) >= 1 or (reviewing and first.overdue(age, wanted))
        if complete:
            self._file(age)
            with self._all_or_nothing():
                first.refer(self._reference, self._settings.windows, final=True)
                self._saved.first = None
                if enrol(self._saved, self.state, self._buffer, self._roles, first, age):
                    self._refit(age)
                self.assign_roles(age)
        elif first.sample.seen >= first.sample.next_estimate:
            first.refer(self._reference, self._settings.windows, final=False)
        else:
            return False
        self.revision += 1
        return complete

    def review(self, age: float, now: float, *, refit: bool) -> np.ndarray:
        """File the latest steps, and refit if that is due. Returns which channels took a new level."""
        saved, state = self._saved, self.state
        before = state.shift.copy()
        if saved.former and age - saved.former.reviewed_at > UNDO_FOR:
            saved.former = None
        if self._file(age) and saved.fit:
            self.orders.follow_repairs(self.limits, now)
            changed = state.changed.copy()
            levels = adoption.lasting_levels(
                state, self.limits, saved.levels, age, lambda: self.orders.reported(age, now)
            )
            adoption.shift(state, saved.levels, levels)
            self.orders.misjudged(now, np.inf, (changed - state.changed) / self.limits.spread)
            if refit and not saved.unsound and saved.fit.is_old(saved.memory, state, age, saved.span):
                with self._all_or_nothing():
                    self._refit(age)
                    self.assign_roles(age)
        result: np.ndarray = state.shift != before
        return result

    def note_orders(self, before: dict[str, Interval], age: float) -> None:
        self._file(age)
        self.orders.note(before)
        if (first := self._saved.first) and self._reference.begun:  # Its estimate may have been the fault's.
            first.refer(self._reference, self._settings.windows, final=False)
            self.revision += 1

    def follow_orders(self, age: float, *, mended: bool) -> list[str]:
        """Fit again without the known faults. Returns the channels that must start afresh for that.

        Until the machine is `mended` those go on as they are, which still shows a fault that grows.
        """
        if not (self._saved.orders_changed or (self.unsound and mended)):
            return []
        with self._all_or_nothing():
            if (former := self._saved.former) and not former.learnt_from(self._known):
                self._go_back_to(former.copy(), age)
            saved, given_up = self._saved, self.unsound if mended else []
            if given_up:
                self._give_up(given_up, age)
            if saved.fit and not saved.unsound:
                self._refit(age)
            saved.orders_changed = False
            self.assign_roles(age)
        self.revision += 1
        return given_up

    def follow_roles(self, age: float) -> None:
        with self._all_or_nothing():
            self.assign_roles(age)

    def retire(self, age: float) -> None:
        """Keep no more than it takes to go on from here."""
        self._reference.freeze()  # Faults may have been taught against it.
        self._saved.former = None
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

        known = saved.first.referred if saved.first else list(self._reference.final)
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

    def _load(self, saved: SavedRegime) -> None:
        names, self._saved, self._fitted_names = self._names, saved, saved.state.names
        self.state = ChannelState(names, saved.state)
        saved.state, saved.memory, saved.levels = (
            self.state.table,
            saved.memory.under(names),
            saved.levels.under(names),
        )
        self.orders = OrderEffects(saved, self.state, self._known)
        self._buffered = len(saved.unreviewed)
        spare = min(STEPS_PER_REVIEW + 4, MOST_UNREVIEWED - self._buffered)
        self._buffer = saved.unreviewed.under(names) + Steps.blank(names, spare)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit may fail, as for want of memory. All must then be as it was, to be tried again."""
        saved, reference, kinds = self.saved().copy(), deepcopy(self._reference), dict(self._roles.kinds)
        try:
            yield
        except Exception:
            for field in reference.__struct_fields__:
                setattr(self._reference, field, getattr(reference, field))
            self._roles.kinds.clear()
            self._roles.kinds.update(kinds)
            self._load(saved)
            self._bind()
            raise

    def _give_up(self, names: list[str], age: float) -> None:
        saved, channels = self._saved, self._saved.memory.mask(names)
        saved.former = msgspec.structs.replace(self.saved(), former=None, first=None, unsound=[]).copy()
        saved.former.reviewed_at, saved.unsound, saved.first = age, [], None
        self._forget(channels)
        saved.levels.levels.rows[:, channels] = np.nan
        if not self.state.judged.any():  # The context, too, was seen only during the fault.
            names, saved.repairs, saved.moves = self._names, {}, {}
        self._reference.withdraw(names)

    def _go_back_to(self, former: SavedRegime, age: float) -> None:
        former.repairs, former.moves = self._saved.repairs, {}
        self._load(former)
        self._reference.restore()
        self.assign_roles(age)
        dismissals.restore(self._saved.revoked, self.state, self._known)

    def _sampled(self, frames: Checked) -> tuple[Floats, np.ndarray, np.ndarray, Floats]:
        """What a `Sample` takes: each frame's length, whether it is steady, whether faulty, its readings."""
        faulty = (frames.labels == 1).any(axis=1)
        if self._known.orders:
            faulty |= self._known.cover(frames.ts)
        believed = np.where(frames.health >= STUCK, np.nan, frames.readings)
        return frames.elapsed, frames.phases == STEADY, faulty, believed.take(self._sample_columns, axis=1)

    def _bind(self) -> None:
        fit, sensitivity = self._saved.fit, self._settings.baseline.sensitivity
        self.limits = fit.limits if fit else Limits.unlimited(np.zeros(len(self._names)))
        self._tracker = Tracker(self.limits, self.state, self._saved.totals, sensitivity)
        self._tracker.labelled_at = self._saved.labelled_at

    def _forget(self, channels: np.ndarray) -> None:
        forget(self.state, [self._saved.memory, self._buffer], channels)

    def _file(self, age: float) -> bool:
        """Move the buffered steps to wherever they are learnt from. False if there were none."""
        saved, steps, self._buffered = self._saved, self._buffer[: self._buffered], 0
        out = self.state.withheld_at > saved.reviewed_at
        if saved.labelled_at > saved.reviewed_at:
            self.orders.revoke_dismissals("", out)
        if not len(steps):
            return False
        if saved.first:
            saved.first.add(steps, self._known)
        if saved.fit:
            for order in self._known.during(steps.ts[0], steps.ts[-1]):
                self.orders.revoke_dismissals(order, out)
            saved.levels.add(steps, self.state.judged, out)
            saved.memory = memory.withdraw_troubles(saved.memory + steps, self.state, saved.reviewed_at)
            self._thin(age, self._capacity)
        saved.reviewed_at = age
        return True

    def _thin(self, age: float, most: int) -> None:
        saved = self._saved
        if len(saved.memory) > most:  # by more than is needed, so that it is seldom
            proven = memory.proven(self.orders.sound_memory(age), self.state, age, saved.span)
            saved.memory = memory.thinned(saved.memory, proven, most - most // 8)

    def _refit(self, age: float) -> None:
        saved, names = self._saved, self._fitted_names
        old, running = saved.fit, float(saved.totals[1])
        saved.fit = fit_baseline(
            self.orders.sound_memory(age), self.state, self._roles, age, saved.span, running
        )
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
