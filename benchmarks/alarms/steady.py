"""Sound machines that must raise nothing, and the same machines with a ramp or a step."""

import numpy as np

from agent.monitor.frames import Floats
from agent.monitor.monitor import Monitor
from agent.monitor.outcome import Outcome
from agent.monitor.settings import BaselineSettings, MonitorSettings
from agent.simulator.scenario import Scenario
from benchmarks.alarms.synthetic import noise, nuisances, numbered
from benchmarks.logged import logged
from benchmarks.streams import markdown
from tests.support.slow_plant import slow_plant

_BASELINE_ROWS, _RAMP_ROWS = 2880, 43_200  # two days and 30, at a frame a minute


def steady_noise(seed: int, runs: int = 20) -> str:
    rows = []
    for interval in (60, 1):
        for correlation in (0, 0.5, 0.9, 0.97):
            alarms, early = [], []
            for rng in np.random.default_rng(seed).spawn(runs):
                readings = noise(rng, _BASELINE_ROWS + _RAMP_ROWS, 6, correlation)
                alarms.append(len(nuisances(_watch(readings, _BASELINE_ROWS, interval).events)))
                ramp = np.linspace(0, 10, _RAMP_ROWS)
                readings[_BASELINE_ROWS:, 0] += ramp
                outcome = _watch(readings[: _BASELINE_ROWS + (ramp < 6).sum()], _BASELINE_ROWS, interval)
                early.append(outcome.abnormal[_BASELINE_ROWS:].mean())
            shares = f"{np.mean(early):.0%}", f"{min(early):.0%}"
            rows.append([f"{interval} s", f"{correlation:g}", sum(alarms), max(alarms), *shares])
    header = ["a frame every", "correlation", "alarms with no ramp", "most in a run"]
    return (
        f"## Steady noise, then with a 10-sigma ramp: {_BASELINE_ROWS:,} rows of baseline and "
        f"{_RAMP_ROWS:,} more, {runs} runs each\n\n"
    ) + markdown([*header, "in alarm before 6 sigma, mean", "least"], rows)


def slow_channels(seed: int, runs: int = 10) -> str:
    day, hour, sizes, rows = 86_400, 3600, (2, 4, 8), []
    for width in (6, 30):
        alarms, found = 0, np.zeros(len(sizes), int)
        for rng in np.random.default_rng(seed).spawn(runs):
            readings = slow_plant(rng, 3 * day + len(sizes) * 2 * hour, width)
            for place, size in enumerate(sizes):  # an hour of each, then an hour without
                readings[3 * day + place * 2 * hour :][:hour, place] += size * readings[:day, place].std()
            outcome = _watch(readings, day, 1)
            alarms += sum(event.frame < 3 * day for event in nuisances(outcome.events))
            found += outcome.abnormal[3 * day :].reshape(len(sizes), -1)[:, :hour].mean(axis=1) > 0.5
        rows.append([width, alarms, *(f"{count} of {runs}" for count in found)])
    header = ["channels", f"alarms in {2 * runs} days", *(f"steps of {size} sigma found" for size in sizes)]
    return "## Slow channels at 1 Hz, and steps that last an hour\n\n" + markdown(header, rows)


def _watch(readings: Floats, baseline_rows: int, interval: float) -> Outcome:
    count, width = readings.shape
    baseline = BaselineSettings(duration=0, frames=baseline_rows)
    monitor = Monitor(MonitorSettings(channels=numbered(width), baseline=baseline))
    return monitor.process(logged(Scenario.start + interval * np.arange(count, dtype=float), readings))
