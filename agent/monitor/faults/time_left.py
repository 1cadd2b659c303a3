"""An asset's time left: from the run-ups to past failures, and else from a trend toward a fixed limit."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from agent.date_text import DAY
from agent.monitor.baseline.judgement import Judgement
from agent.monitor.baseline.limits import Limits
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.model import FaultModel
from agent.monitor.faults.run_up_set import RunUpSet, are_same
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.gate_kernel import STEADY
from agent.monitor.signals.sensors_kernel import STUCK
from ihomer_lite import Extra
from ihomer_lite.life import Estimate, Forecast, RunUps, Trail, time_to_limit
from ihomer_lite.life.curves import LEAST_BINS
from ihomer_lite.life.run_ups import FIGURES, are_sound
from ihomer_lite.life.trail_kernel import CALENDAR, END, TIMES

_NONE = Estimate(math.nan, math.nan, math.nan)
# An estimate stands for this share of itself, and the lack of one for as much of the asset's age.
_STANDS, _STANDS_AT_MOST = 0.01, 3600.0
_DUTY_OVER = 28 * DAY
_TIME_NAMES = [f":{column}" for column in range(TIMES)]


class SavedTimeLeft(msgspec.Struct):
    """The trail is in three parts, since its departures need only single precision."""

    levels: Table
    departures: Table
    open: Table
    spreads: Table
    estimate: tuple[float, float, float] | None  # None if it is to be made again
    due: float
    troubled: bool
    was_troubled: bool
    now: float
    orders_at: float
    barren: list[str]


class TimeLeft:
    """It does nothing for an asset that has neither labels nor limits."""

    def __init__(
        self,
        settings: MonitorSettings,
        journal: Journal,
        borrowed: Borrowed,
        faults: FaultModel | None,
        saved: SavedTimeLeft | None,
    ) -> None:
        self._faults, self._channels = faults, settings.signals if faults else []
        limited = [name for name, each in settings.limits.items() if (each.low, each.high) != (None, None)]
        self._limits = [
            (column, side, bound)
            for column, name in enumerate(limited)
            for side, bound in ((-1, settings.limits[name].low), (1, settings.limits[name].high))
            if bound is not None
        ]
        self._levels = [f"{name}:{part}" for part in ("mean", "square") for name in limited]
        self._names = [*_TIME_NAMES, *self._channels, *self._levels]
        self.active = bool(self._channels or limited)
        past = self._restored(saved) if saved else ()
        self._trail = Trail(len(self._channels), [settings.signals.index(name) for name in limited], *past)
        self._due, self._troubled, self._now, self._orders_at = (
            (saved.due, saved.troubled, saved.now, saved.orders_at) if saved else (0.0, False, 0.0, 0.0)
        )
        self._spreads = (
            saved.spreads.under(self._channels)[0] if saved else np.full(len(self._channels), np.nan)
        )
        self._was_troubled = bool(saved and saved.was_troubled)
        self._scaled_by: Limits | None = None
        self._scales = self._spreads
        self._run_ups = RunUpSet(
            self._channels,
            settings.learner.memory_budget,
            self._trail,
            (journal, borrowed),
            faults.model.extras if faults else (),
            saved.barren if saved else [],
        )
        self._forecasts: tuple[bytes, dict[str, Forecast]] | None = None  # for the channels that are read
        self._estimate: Estimate | None = None
        revision = faults and faults.revision
        self._refresh()
        if saved and saved.estimate and self.active and revision == (faults and faults.revision):
            self._estimate = Estimate(*saved.estimate)

    @property
    def latest(self) -> Estimate:
        """In seconds; NaN without grounds. It is made when asked for, since lessons come in floods."""
        if self._estimate is None:
            self._estimate = _NONE  # It stands if the next line fails, so that `state` can be had.
            self._estimate = self._estimated() if len(self._trail.bins) else _NONE
        return self._estimate

    @property
    def lessons_revision(self) -> int:
        return self._run_ups.own_revision

    def run_up(self, label_id: str) -> Table | None:
        return self._run_ups.own(label_id)

    def catch_up(self) -> None:
        """Take in what has changed in the journal and the borrowed lessons."""
        self._orders_at = self._now
        self._refresh()

    def adopt(self, extras: Iterable[Extra]) -> None:
        """Use the run-ups of a pushed model, beside the asset's own and its sisters'."""
        self._run_ups.adopt(extras)
        self.catch_up()

    def follow(self, judgement: Judgement, abnormal: np.ndarray) -> Floats | None:
        """Returns the estimate as of each frame, if it is `active`."""
        if not self.active:
            return None
        frames, trail, start = judgement.frames, self._trail, 0
        steps = judgement.steps[: len(frames)]
        timing = frames.ts, frames.steady_time, frames.elapsed, steps, frames.phases, STEADY
        departures = self._departures(judgement) if self._channels else frames.readings[:, :0]
        found = np.empty((len(frames), 3))
        found[:] = self.latest
        while (row := trail.add(start, self._due, *timing, departures, frames.readings)) < len(found):
            self._now, self._troubled, self._estimate = float(frames.ts[row]), bool(abnormal[row]), None
            self._due, start = trail.running + _STANDS_AT_MOST, row + 1
            self._was_troubled |= self._troubled
            if self._now >= self._run_ups.due_at:
                self.catch_up()
            found[row:] = estimate = self.latest
            stands = _STANDS * (trail.running if math.isnan(estimate.left) else estimate.left)
            self._due = trail.running + min(stands, _STANDS_AT_MOST)
        self._now = float(frames.ts[-1])
        return found

    def saved(self) -> SavedTimeLeft | None:
        if not self.active:
            return None
        bins, channels = self._trail.bins, np.s_[TIMES : TIMES + len(self._channels)]
        return SavedTimeLeft(
            Table(_TIME_NAMES + self._levels, np.delete(bins, channels, axis=1)),
            Table(self._channels, bins[:, channels].astype(np.float32)),
            Table(self._names, self._trail.open.copy()),
            Table(self._channels, self._spreads[None]),
            self._estimate and (*self._estimate,),
            *(
                self._due,
                self._troubled,
                self._was_troubled,
                self._now,
                self._orders_at,
                self._run_ups.barren,
            ),
        )

    def _departures(self, judgement: Judgement) -> Floats:
        """In the spreads as of the first trouble, so that equal wear stays equal in any regime and year."""
        frames, limits = judgement.frames, judgement.limits
        if not judgement.judged:
            return np.full(frames.readings.shape, np.nan)
        if limits is not self._scaled_by:
            taken = (limits.judged > 0) & (np.isnan(self._spreads) | (not self._was_troubled))
            self._spreads = np.where(taken, limits.spread, self._spreads)
            self._scaled_by, self._scales = limits, np.where(limits.judged, self._spreads, np.nan)
        found: Floats = (frames.readings - judgement.expected) / self._scales
        found[frames.health >= STUCK] = np.nan
        return found

    def _restored(self, saved: SavedTimeLeft) -> tuple[Floats, Floats]:
        parts = saved.levels, saved.departures
        whole = Table(
            [name for part in parts for name in part.names], np.hstack([part.rows for part in parts])
        )
        return whole.under(self._names), saved.open.under(self._names, 0)

    def _refresh(self) -> None:
        if not (faults := self._faults):
            return
        if self._run_ups.refresh(self._orders_at):
            self._estimate = self._forecasts = None
        kept, carried = self._run_ups.kept, faults.model.extra(RunUps)
        # Room is made as soon as an order is open, since that cannot be done between two frames of a batch.
        if not are_same(kept, carried) if carried else kept.keys or self._run_ups.due_at < math.inf:
            faults.carry(kept)

    def _estimated(self) -> Estimate:
        bins = self._trail.bins
        if not (found := self._from_run_ups(bins) or self._from_limits(bins)):
            return _NONE
        # Wear goes by running time, and people by the calendar.
        lately = bins[bins[:, CALENDAR] >= bins[-1, CALENDAR] - _DUTY_OVER]
        passed, ran = lately[-1, [CALENDAR, END]] - lately[0, [CALENDAR, END]]
        stretch = max(passed / ran, 1) if ran > 0 else 1
        return Estimate(*(float(round(stretch * seconds)) for seconds in min(found)))

    def _from_run_ups(self, bins: Floats) -> list[Estimate]:
        if not self._run_ups.kept.keys:
            return []
        found = [
            (forecast.wears_out, *told)
            for faults, forecast in self._fitted(
                bins[-LEAST_BINS:, TIMES : TIMES + len(self._channels)]
            ).items()
            if (self._troubled or forecast.wears_out)
            and (told := forecast.estimate(bins, self._run_ups.born(faults), troubled=self._troubled))
        ]
        likest = max((likeness for _, likeness, _ in found), default=0)
        return [estimate for wears_out, likeness, estimate in found if wears_out or likeness == likest]

    def _fitted(self, latest: Floats) -> dict[str, Forecast]:
        """A channel that has fallen silent must not pass for a sound one."""
        unread = np.isnan(latest).all(axis=0)
        if not self._forecasts or self._forecasts[0] != unread.tobytes():
            kept = self._run_ups.kept
            rows = kept.rows.copy()
            rows[:, len(FIGURES) :][:, unread & ~unread.all()] = np.nan
            faults = np.array(kept.faults, object)[sound := are_sound(rows)]
            fitted = {name: Forecast(rows[sound][faults == name]) for name in sorted(set(faults))}
            self._forecasts = unread.tobytes(), fitted
        return self._forecasts[1]

    def _from_limits(self, bins: Floats) -> list[Estimate]:
        means, squares = np.hsplit(bins[:, TIMES + len(self._channels) :], 2)
        found = [
            time_to_limit(bins, side * means[:, column], squares[:, column], side * bound)
            for column, side, bound in self._limits
        ]
        return [estimate for estimate in found if estimate]
