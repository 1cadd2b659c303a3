"""Each channel's departure from its expected value, with its recent level, size and roughness.

They are in the channel's own spreads, so they mean the same under another load and on a sister machine.
"""

from typing import NamedTuple

import numpy as np

from agent.monitor.baseline.baseline import Baseline
from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.judgement import Judgement
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.regime import RegimeBaseline
from agent.monitor.baseline.robust import counts
from agent.monitor.faults.history import Rows
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.gate_kernel import STEADY
from ihomer_lite.stages.signatures.recent_kernel import PARTS, SPAN, describe

DEPARTURE = ":departure"
SUFFIXES = (DEPARTURE, ":recent_level", ":recent_size", ":recent_roughness")
_UNFAMILIAR = 4  # spreads of a context channel, beyond which a first estimate says nothing


class _Estimate(NamedTuple):
    """Each channel's usual level and spread, for as long as nothing more exact is expected of it."""

    centres: Floats
    spreads: Floats
    context: np.ndarray
    watched: np.ndarray

    def departures(self, readings: Floats) -> Floats:
        found = (readings - self.centres) / self.spreads
        if self.context.any():
            found[(np.abs(found[:, self.context]) > _UNFAMILIAR).any(axis=1)] = np.nan
        return np.where(self.watched, found, np.nan)


class Departures:
    """Frames are *described* by an array (n, PARTS, channels), whose rows flatten to the columns `names`."""

    def __init__(self, settings: MonitorSettings, baseline: Baseline, saved: Table | None) -> None:
        self.channels, self._baseline = settings.numeric_signals, baseline
        self.names = [channel + suffix for suffix in SUFFIXES for channel in self.channels]
        numeric, self._signals = set(self.channels), settings.signals
        self._columns = np.flatnonzero([name in numeric for name in settings.signals])
        self._spans = np.array([settings.windows.get(name, SPAN) for name in self.channels], float)
        self._state = saved.under(self.channels) if saved else self._blank_state()
        if len(self._state) != PARTS:
            raise ValueError("the saved departures have the wrong shape")
        self._estimated: tuple[tuple[int, int], _Estimate] | None = None

    def describe(self, judgement: Judgement, features: Floats, baseline_id: int) -> Floats:
        """The next frames. `features` begin with their numeric readings, held over gaps."""
        readings, columns, limits = features[:, : len(self.channels)], self._columns, judgement.limits
        if not self._estimated or self._estimated[0] != (baseline_id, self._baseline.revision):
            self._estimated = (baseline_id, self._baseline.revision), self._estimate(baseline_id)
        estimate, judged = self._estimated[1], limits.judged[columns] > 0
        spreads = np.where(judged, limits.spread[columns], np.nan) * judgement.novelty[:, None]
        found = (readings - judgement.expected.take(columns, axis=1)) / spreads
        if (estimate.watched & ~judged).any():
            found = np.where(judged, found, estimate.departures(readings))
        return self._described(found, judgement.frames.phases == STEADY, self._state)

    def of(self, rows: Rows) -> Floats:
        """Past frames. Those that no sound baseline judged get their departures from it as it is now."""
        described = rows.features.under(self.names).reshape(len(rows), PARTS, len(self.channels))
        lacking = self.are_lacking(rows)
        for baseline_id in np.unique(rows.baseline_ids[lacking]):
            own = np.flatnonzero(lacking & (rows.baseline_ids == baseline_id))
            own = own[rows.ts[own].argsort(kind="stable")]
            found = self._worked_out(rows.where(own).features.under(self.channels), int(baseline_id))
            state, counted = self._blank_state(), np.ones(len(own), bool)
            self._described(found[::-1], counted, state)  # so that the first rows have a past too
            described[own] = self._described(found, counted, state)
        return described

    def are_lacking(self, rows: Rows) -> np.ndarray:
        stored = rows.features.under(self.names[: len(self.channels)])
        lacking = counts(stored.T) == 0
        for number, regime in self._baseline.regimes.items():
            own = self._baseline.baseline_id(number)
            lacking |= (rows.baseline_ids == own) & (rows.ts <= self._sound_since(regime, own))
        return np.asarray(lacking)

    def saved(self) -> Table:
        return Table(self.channels, self._state)

    def _sound_since(self, regime: RegimeBaseline, baseline_id: int) -> float:
        """The time from which no channel was judged by a baseline that had been learnt from a fault."""
        baseline = self._baseline
        relearnt = np.isin(self._signals, list(baseline.references[baseline_id].former))
        if (relearnt & (regime.state.judged == 0)).any():
            return np.inf
        ago = baseline.age - regime.state.learnt_at[relearnt].max(initial=-np.inf)
        return float(baseline.now - ago)

    def _blank_state(self) -> Floats:
        return np.full((PARTS, len(self.channels)), np.nan)

    def _described(self, departures: Floats, counted: np.ndarray, state: Floats) -> Floats:
        described = np.empty((len(departures), PARTS, len(self.channels)))
        describe(np.ascontiguousarray(departures), counted.view(np.uint8), self._spans, state, described)
        return described

    def _estimate(self, baseline_id: int) -> _Estimate:
        usual, roles = self._baseline.references.get(baseline_id, Reference()).channels, self._baseline.roles
        known = np.array([usual.get(name, (np.nan, np.nan)) for name in self.channels]).reshape(-1, 2)
        context, watched = (np.isin(self.channels, names) for names in (roles.context, roles.judged))
        return _Estimate(known[:, 0], known[:, 1], context, watched)

    def _worked_out(self, readings: Floats, baseline_id: int) -> Floats:
        found, baseline, columns = (
            self._estimate(baseline_id).departures(readings),
            self._baseline,
            self._columns,
        )
        for number, regime in baseline.regimes.items():
            if baseline.baseline_id(number) == baseline_id and (fit := regime.saved().fit):
                # As if the machine had long run in each frame's conditions.
                conditions = np.ones((len(readings), CONDITIONS, len(self._signals) + 1))
                conditions[:, :, columns] = readings[:, None]
                expected, novelty = fit.expectation(conditions)
                exact = (readings - expected[:, columns]) / fit.limits.spread[columns] / novelty[:, None]
                found = np.where(fit.limits.judged[columns] > 0, exact, found)
        return found
