"""How well the alarms work, with default settings: SKAB, steady noise, a ramp and a simulated year.

python -m benchmarks.alarms [--skab FOLDER] [--seed N]
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from agent.monitor.events import AlarmEvent, DriftEvent
from agent.monitor.frames import Floats, Frames
from agent.monitor.monitor import Monitor, Outcome
from agent.monitor.settings import BaselineSettings, MonitorSettings
from agent.simulator.machine import Machine, simulate
from agent.simulator.scenario import DAY, Scenario
from agent.simulator.settings import monitor_settings
from agent.store.history import SqliteHistory
from tests.support.slow_plant import slow_plant


def watch(readings: Floats, baseline_rows: int, interval: float) -> Outcome:
    count, width = readings.shape
    baseline = BaselineSettings(duration=0, frames=baseline_rows)
    monitor = Monitor(MonitorSettings(channels=[f"c{i}" for i in range(width)], baseline=baseline))
    ts = 1767225600 + interval * np.arange(count, dtype=float)
    return monitor.process(Frames(ts, np.full(count, np.nan), readings, np.empty((count, 0))))


def skab(folder: Path) -> None:
    files = [path for path in sorted(folder.glob("*/*.csv")) if path.parent.name != "anomaly-free"]
    tables = [np.loadtxt(path, delimiter=";", skiprows=1, usecols=range(1, 10)) for path in files]
    alarm = np.concatenate([watch(table[:, :8], 400, 1).abnormal[400:] for table in tables])
    truth = np.concatenate([table[400:, 8] for table in tables]) > 0
    f1 = 2 * (alarm & truth).sum() / (alarm.sum() + truth.sum())
    print(
        f"SKAB, {len(files)} files: F1 {f1:.3f}, "
        f"false {alarm[~truth].mean():.1%}, missed {1 - alarm[truth].mean():.1%}"
    )


def noise(seed: int, interval: float) -> None:
    print(
        f"\nnoise, a frame every {interval:g} s, 20 seeds: "
        "correlation | alarms in all, most in a run | on before 6 sigma"
    )
    for correlation in (0, 0.5, 0.9, 0.97):
        alarms, on = [], []
        for rng in np.random.default_rng(seed).spawn(20):
            white = rng.standard_normal((47_080, 6))
            readings = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=0)[1000:]
            events = watch(readings, 2880, interval).events
            alarms.append(sum(isinstance(event, DriftEvent) or event.active for event in events))
            readings[2880:, 0] += np.linspace(0, 10, 43_200)
            on.append(watch(readings, 2880, interval).abnormal[2880 : 2880 + 25_920].mean())
        print(f"{correlation:4} | {sum(alarms)}, {max(alarms)} | mean {np.mean(on):.0%}, least {min(on):.0%}")


def slow(seed: int) -> None:
    print("\nslow channels at 1 Hz, 10 seeds: channels | alarms in 20 days | steps of 2, 4 and 8 sigma found")
    for width in (6, 30):
        alarms, found = 0, np.zeros(3, int)
        for rng in np.random.default_rng(seed).spawn(10):
            readings = slow_plant(rng, 3 * 86_400 + 3 * 7200, width)
            for place, size in enumerate((2, 4, 8)):  # an hour of each, then an hour without
                readings[3 * 86_400 + place * 7200 :][:3600, place] += size * readings[:86_400, place].std()
            outcome = watch(readings, 86_400, 1)
            alarms += sum(
                event.frame < 3 * 86_400 and getattr(event, "active", True) for event in outcome.events
            )
            found += outcome.abnormal[3 * 86_400 :].reshape(3, -1)[:, :3600].mean(axis=1) > 0.5
        print(f"{width:4} | {alarms} | {', '.join(map(str, found))} of 10")


def alarm_spans(machine: Machine) -> list[tuple[str, float, float]]:
    """(alarm, rise, end) with each work order given to the monitor when it arrives."""
    settings, frames = monitor_settings(), machine.frames(labelled=False)
    monitor, events = Monitor(settings, SqliteHistory(None, settings.history_bytes)), []
    for order in machine.orders:
        events += monitor.process(
            frames[monitor.frames : int(np.searchsorted(frames.ts, order.arrived))]
        ).events
        monitor.label(order.label)
    events += monitor.process(frames[monitor.frames :]).events
    spans, rises = [], {}
    for event in events:
        if isinstance(event, AlarmEvent) and event.active:
            rises[event.alarm] = event.ts
        elif isinstance(event, AlarmEvent):
            spans.append((event.alarm, rises.pop(event.alarm), event.ts))
    return spans + [(alarm, rise, frames.ts[-1]) for alarm, rise in rises.items()]


def year(seed: int, season: float) -> None:
    count, warnings = Counter[str](), []
    for number in range(1, 31):
        machine = simulate(Scenario(seed=seed, season=season), number)
        spans = alarm_spans(machine)
        count["orders"] += len(machine.orders)
        for alarm, rise, _ in spans:
            present = {
                episode.fault for episode in machine.episodes if episode.onset <= rise <= episode.repair
            }
            count["raised"] += 1
            count["false"] += not present
            count["misnamed"] += bool(present) and alarm not in (*present, "abnormal")
        for episode in (episode for episode in machine.episodes if episode.failure < machine.ts[-1]):
            early = [
                (alarm, rise) for alarm, rise, end in spans if rise < episode.failure and end > episode.onset
            ]
            count["failures"] += 1
            count["warned"] += bool(early)
            if any(
                order.fault == episode.fault and order.arrived < episode.onset for order in machine.orders
            ):
                count["repeats"] += 1
                # The alarm must be the fault's own, and must have risen during this episode.
                rises = [rise for alarm, rise in early if alarm == episode.fault and rise > episode.onset]
                warnings += [episode.failure - min(rises)] if rises else []
    print(
        f"\nsimulated year, 30 machines, seasons of {season:g} K: "
        f"{count['failures']} failures, {count['orders']} orders, "
        f"{count['warned']} with some alarm before failure\n"
        f"repeat faults named before failure: {len(warnings)} of {count['repeats']} "
        f"({len(warnings) / count['repeats']:.1%}), median warning {np.median(warnings) / DAY:.1f} days\n"
        f"{count['raised']} alarms; with no fault present: {count['false']} "
        f"({count['false'] / 30 / 365:.4f} an asset-day); "
        f"with only another fault present: {count['misnamed']} ({count['misnamed'] / 30 / 365:.4f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skab", type=Path, help="SKAB's data folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.skab:
        skab(arguments.skab)
    for seconds in (60, 1):
        noise(arguments.seed, seconds)
    slow(arguments.seed)
    for kelvin in (0, 5):
        year(arguments.seed, kelvin)
