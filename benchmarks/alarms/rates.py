"""One machine, logged at several rates: its alarms should come at about the same time."""

import numpy as np

from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.simulator.scenario import DAY, HOUR
from benchmarks.alarms.synthetic import noise, nuisances, numbered, times
from benchmarks.logged import logged
from benchmarks.streams import markdown

_INTERVALS = {"second": 1, "minute": 60, "10 minutes": 600, "hour": 3600}
_SOUND_DAYS, _FAULTY_DAYS, _WIDTH = 21, 10, 4
_STEP, _RAMP = 6, 10  # sigmas


def frame_rates(seed: int, runs: int = 3) -> str:
    results = np.array([_run(rng) for rng in np.random.default_rng(seed).spawn(runs)])
    rows = [
        [name, int(own[:, 0].sum()), _listed(own[:, 1] / HOUR), _listed(own[:, 2] / DAY)]
        for name, own in zip(_INTERVALS, results.swapaxes(0, 1), strict=True)
    ]
    header = [
        "a frame every",
        "alarms before the fault",
        f"hours into a {_STEP}-sigma step",
        f"days into a ramp of {_RAMP} sigma in {_FAULTY_DAYS} days",
    ]
    title = f"When `abnormal` rises on the same {runs} machines, after {_SOUND_DAYS} sound days"
    return f"## {title}\n\n{markdown(header, rows)}"


def _run(rng: np.random.Generator) -> list[list[float]]:
    """For each rate: the alarms while sound, and the seconds until the step's alarm and the ramp's."""
    ts, onset = times(_SOUND_DAYS + _FAULTY_DAYS, 1), int(_SOUND_DAYS * DAY)
    # Half of the variance is the sensor's, and half a wander of the process over ten minutes.
    readings = (noise(rng, len(ts), _WIDTH, 0) + noise(rng, len(ts), _WIDTH, np.exp(-1 / 600))) / np.sqrt(2)
    settings, results = MonitorSettings(channels=numbered(_WIDTH)), []
    for interval in _INTERVALS.values():
        sound, before, after = Monitor(settings), slice(0, onset, interval), slice(onset, None, interval)
        result: list[float] = [len(nuisances(sound.process(logged(ts[before], readings[before])).events))]
        since = ts[after] - ts[onset]
        for fault in (_STEP, _RAMP * since / (_FAULTY_DAYS * DAY)):
            faulty = readings[after].copy()
            faulty[:, 0] += fault
            copy = sound.reconfigured(settings)
            result.append(since[copy.process(logged(ts[after], faulty)).abnormal].min(initial=np.inf))
        results.append(result)
    return results


def _listed(delays: np.ndarray) -> str:
    return ", ".join("never" if np.isinf(delay) else f"{delay:.2f}" for delay in delays)
