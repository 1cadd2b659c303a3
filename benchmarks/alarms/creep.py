"""Wear so slow that a baseline which keeps learning might take it for normal."""

from itertools import product

import numpy as np

from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from benchmarks.alarms.synthetic import CONTEXT, conditions, noise, numbered, response, times
from benchmarks.logged import logged
from benchmarks.streams import markdown

_DAYS, _SIGMAS, _WIDTH = 365, 12, 6


def year_long_ramp(seed: int, runs: int = 5) -> str:
    rows = []
    for context, correlation in product(([], CONTEXT[:2]), (0, 0.9)):
        results = [_run(rng, context, correlation) for rng in np.random.default_rng(seed).spawn(runs)]
        days, last_quarter, earlier, later, unworn = np.array(results).T
        rows.append(
            [
                " and ".join(context) or "none",
                f"{correlation:g}",
                f"{_day(np.median(days))} ({_day(days.max())})",
                f"{last_quarter.min():.0%}",
                f"{np.median(earlier):.2f}, then {np.median(later):.2f}",
                f"{(later > earlier).sum()} of {runs}",
                f"{unworn.mean():.1%}",
            ]
        )
    header = [
        "context",
        "correlation",
        "in alarm for good from day: median (latest)",
        "last quarter in alarm, least",
        "severity in that quarter's halves",
        "runs in which it rose",
        "in alarm with no ramp",
    ]
    title = f"A {_SIGMAS}-sigma ramp over a year: one of {_WIDTH} channels, a frame every 10 minutes"
    return f"## {title}\n\n{markdown(header, rows)}"


def _run(rng: np.random.Generator, context: list[str], correlation: float) -> list[float]:
    ts = times(_DAYS, 600)
    readings = noise(rng, len(ts), _WIDTH, correlation)
    if context:
        around = conditions(rng, ts)
        readings = np.hstack([readings + response(rng, ts, around, _WIDTH), around[:, : len(context)]])
    settings = MonitorSettings(channels=numbered(_WIDTH) + context, context=context or None)
    unworn = Monitor(settings).process(logged(ts, readings)).abnormal
    readings[:, 0] += np.linspace(0, _SIGMAS, len(ts))
    outcome = Monitor(settings).process(logged(ts, readings))
    last_quiet, quarter = np.flatnonzero(~outcome.abnormal)[-1], slice(-len(ts) // 4, None)
    day = _DAYS * last_quiet / len(ts) if outcome.abnormal[-1] else np.inf
    halves = [half.mean() for half in np.array_split(outcome.severity[quarter], 2)]
    return [day, outcome.abnormal[quarter].mean(), *halves, unworn.mean()]


def _day(day: float) -> str:
    return "never" if np.isinf(day) else f"{day:.0f}"
