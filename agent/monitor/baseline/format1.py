"""Carries over a baseline of format 1, which held a frozen fit and no frames.

Today's baseline is learnt from running. So it is given a day of made-up running with the old fit's means,
spreads and correlations, and starts from the old limits. Real running then takes that day's place.
"""

import msgspec
import numpy as np
from msgspec.structs import replace

from agent.monitor.baseline.baseline import Baseline
from agent.monitor.baseline.conditions_kernel import LAST_TS, STEP_SECONDS, STEPS_PER_DAY
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.roles import Kind, names_a_total
from agent.monitor.baseline.saved_baseline import Learnt, SavedBaseline
from agent.monitor.baseline.tracker_kernel import LONG
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import BaselineSettings, MonitorSettings, Regime
from agent.monitor.signals.checks import Checked


class _Fit(msgspec.Struct):
    names: list[str]
    channels: np.ndarray  # rows: mean, scale, lag-1 coefficient, and three more
    signals: np.ndarray  # row 1 begins with each channel's level limit, in scales
    relations: np.ndarray


class _Group(msgspec.Struct):
    fit: _Fit
    state: np.ndarray  # row 1 begins with each channel's recent level, in scales

    def __post_init__(self) -> None:
        d, fit = len(self.fit.names), self.fit
        shapes = [array.shape for array in (fit.channels, fit.signals, fit.relations, self.state)]
        if shapes != [(6, d), (3, 2 * d), (d, d), (10, 2 * d)]:
            raise ValueError(f"a baseline of {d} channels cannot have the shapes {shapes}")


class _Sample(msgspec.Struct):
    names: list[str]
    rows: np.ndarray  # each frame's place, its time, a flag, then its readings
    frames: int
    dropped: int
    duration: float
    stride: int
    next_estimate: int


class _Regime(msgspec.Struct):
    groups: list[_Group]
    sample: _Sample | None


class OldBaseline(msgspec.Struct):
    regime: Regime | None
    categories: list[str]
    epoch: int
    regimes: dict[int, _Regime]
    references: dict[int, Reference]


def migrate(old: OldBaseline, settings: MonitorSettings, interval: float) -> SavedBaseline:
    """`interval` is the usual time between the asset's frames."""
    kinds: dict[str, Kind] = {
        name: "counter" if lag > 0.99 and names_a_total(name) else "sensor"
        for regime in old.regimes.values()
        for group in regime.groups
        for name, lag in zip(group.fit.names, group.fit.channels[2], strict=True)
    }
    saved = SavedBaseline.empty(old.regime)
    saved.categories, saved.learnt = old.categories, Learnt(old.epoch, kinds)

    baseline = Baseline(replace(settings, baseline=BaselineSettings(0, STEPS_PER_DAY)), saved)
    if baseline.baseline_id(0) != 64 * old.epoch:  # The regimes have changed, so nothing of it applies.
        return replace(baseline.saved(), references=old.references)
    for number, regime in old.regimes.items():
        if regime.groups:
            _inherit(baseline, settings, number, regime.groups, interval)

    baseline = Baseline(settings, replace(baseline.saved(), references=old.references))
    for number, regime in old.regimes.items():
        if (sample := regime.sample) and len(sample.rows):
            _resume(baseline, settings, number, sample)
    saved = baseline.saved()
    saved.lags.rows[:], saved.clock[LAST_TS], saved.episode_totals[:] = np.nan, 0, 0
    return saved


def _inherit(
    baseline: Baseline, settings: MonitorSettings, number: int, groups: list[_Group], interval: float
) -> None:
    names = [name for group in groups for name in group.fit.names]
    day = Table(names, np.hstack([_made_up_day(group.fit, interval) for group in groups]))
    _play(
        baseline,
        number,
        np.arange(STEPS_PER_DAY, dtype=np.float64) * STEP_SECONDS,
        STEP_SECONDS,
        day.under(settings.signals),
    )
    rows = [
        np.array([group.fit.signals[1], group.state[1]])[:, : len(group.fit.names)] * group.fit.channels[1]
        for group in groups
    ]
    own = baseline.regimes[number]
    own.state.inherited[:], own.state.averages[: LONG + 1] = Table(names, np.hstack(rows)).under(
        settings.signals, 0
    )
    # The old limits were on the whole reading, and the context now explains part of that.
    own.state.inherited *= np.fmin(own.limits.spread / day.under(settings.signals).std(axis=0), 1)
    # The made-up day says nothing true of roughness, or of how closely the channels keep together.
    own.forget_dynamics(own.state.judged, baseline.age)


def _resume(baseline: Baseline, settings: MonitorSettings, number: int, old: _Sample) -> None:
    readings = Table(old.names, old.rows[:, 3:]).under(settings.signals)
    _play(baseline, number, old.rows[:, 1].copy(), old.duration / len(readings), readings)
    if first := baseline.regimes[number].saved().first:
        first.sample.frames, first.sample.dropped = old.frames, old.dropped


def _made_up_day(fit: _Fit, interval: float) -> Floats:
    mean, scale, lag = fit.channels[:3]
    precision = fit.relations * np.diag(fit.relations)
    sizes, axes = np.linalg.eigh(precision + precision.T)
    mixing = axes / np.sqrt(np.maximum(sizes, 1e-3))
    kept = float(lag.max()) ** (STEP_SECONDS / interval if 0 < interval < STEP_SECONDS else 1)
    noise = np.random.default_rng(0).standard_normal((STEPS_PER_DAY, len(mean)))
    for step in range(1, STEPS_PER_DAY):
        noise[step] = kept * noise[step - 1] + np.sqrt(1 - kept**2) * noise[step]
    day = noise @ mixing.T
    result: Floats = mean + scale * (day - day.mean(axis=0)) / day.std(axis=0)
    return result


def _play(baseline: Baseline, regime: int, ts: Floats, each: float, readings: Floats) -> None:
    frames = Checked.steady(ts, each, readings)
    while len(frames):
        judgement = baseline.judge(regime, frames[0 : baseline.room(regime, frames)], False)
        baseline.settle(regime)
        frames = frames[len(judgement.frames) : len(frames)]
