"""How well the time left is told: on engines, simulated pumps, bearings and trends toward a limit.

python -m benchmarks.life FOLDER [SETS]

FOLDER holds `engines` and `plants/bearings`; docs/time-left.md says where they come from.
"""

import argparse
import csv
import gzip
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import msgspec
import numpy as np

from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats
from agent.monitor.monitor import Monitor
from agent.monitor.outcome import Outcome
from agent.monitor.settings import Limit, MonitorSettings
from agent.simulator import Machine, Scenario, monitor_settings, simulate
from agent.simulator.scenario import DAY
from agent.store.history import SqliteHistory
from agent.times import instant
from benchmarks.logged import logged, read_table
from benchmarks.streams import markdown

_CAP, _YOUNGEST, _MOST_CUT = 125, 31, 145  # days; the public test engines are cut off within these
_SCORES = ["rows", "with a number", "median error", "interval holds", "high / low"]


def engines(folder: Path) -> str:
    """Each engine is told by a model of others, by way of the command line."""
    with gzip.open(folder / "engines/log.csv.gz", "rt") as file:
        log = list(csv.DictReader(file))
    with (folder / "engines/orders.csv").open() as file:
        orders = list(csv.DictReader(file))
    units, table = [order["asset"] for order in orders], []
    for taught, tested in ((80, 20), (50, 50), (10, 50), (2, 50)):
        runs = []
        for first in range(0, len(units), tested):
            turned = units[first:] + units[:first]
            runs += _told(log, orders, turned[tested : tested + taught], turned[:tested])
        whole = np.vstack(runs)
        cut = np.vstack([run[_YOUNGEST - 1 :] for run in runs])
        for name, rows in (("all", whole), ("cut off", cut[cut[:, 0] <= _MOST_CUT])):
            told = ~np.isnan(rows[:, 1])
            capped = np.minimum(np.nan_to_num(rows, nan=_CAP), _CAP)
            error = np.sqrt(np.mean((capped[:, 1] - capped[:, 0]) ** 2))
            shares = told.mean(), _holds(rows[told]), _holds(capped[told])
            table.append([taught, name, f"{error:.1f}", *(f"{share:.0%}" for share in shares)])
    header = ["engines taught", "rows", "error, days", "with a number", "interval holds", "if capped"]
    return markdown(header, table)


def _told(log: list[dict], orders: list[dict], taught: list[str], tested: list[str]) -> list[Floats]:
    """For each tested engine, its days left and the three figures that were told."""
    with tempfile.TemporaryDirectory() as scratch:

        def written(name: str, rows: list[dict], column: str, among: list[str]) -> str:
            with Path(scratch, name).open("w", newline="") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(row for row in rows if row[column] in among)
            return name

        def replay(among: list[str], *options: str) -> None:
            fleet = written("log.csv", log, "unit", among), "--asset-column", "unit", "--baseline-rows", "25"
            command = sys.executable, "-m", "agent", "replay", *fleet, *options
            subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)

        replay(taught, "--orders", written("orders.csv", orders, "asset", taught), "--save-model", "model")
        replay(tested, "--model", "model", "--predictions", "told.csv")
        told, columns = defaultdict(list), ("life_left", "life_left_low", "life_left_high")
        with Path(scratch, "told.csv").open() as file:
            for row in csv.DictReader(file):
                told[row["asset"]].append([float(row[column] or "nan") / DAY for column in columns])
    return [np.column_stack([np.arange(len(rows))[::-1], rows]) for rows in told.values()]


def pumps(_: Path, count: int = 6) -> str:
    """Each pump alone for two years, with its orders as they arrive."""
    by_known, healthy = defaultdict(list), []
    for number in range(1, count + 1):
        pump = simulate(Scenario(duration="730d"), number)
        told, wearing = _play(pump), np.zeros(len(pump.ts), int)
        for episode in pump.episodes:
            wearing[episode.rows(pump.ts)] += 1
        healthy.append(~np.isnan(told[wearing == 0, 0]))
        for episode in pump.episodes:
            known = sum(o.fault == episode.fault and o.arrived < episode.onset for o in pump.orders)
            late = (pump.ts > (episode.onset + episode.failure) / 2) & (pump.ts < episode.failure)
            group = "3 or more" if known > 2 else str(known)
            for name, rows in ((group, wearing == 1), ("beside another fault", wearing > 1)):
                by_known[name].append(np.column_stack([episode.failure - pump.ts, told])[late & rows])
    table = [[name, *_scores(np.vstack(rows))] for name, rows in sorted(by_known.items())]
    share = f"Healthy rows with a number: {np.concatenate(healthy).mean():.2%}."
    return markdown(["earlier orders for the fault", *_SCORES], table) + "\n\n" + share


def _play(pump: Machine) -> Floats:
    frames, told = pump.frames(labelled=False), []
    with closing(SqliteHistory(None, 2**25)) as history:
        monitor = Monitor(msgspec.structs.replace(monitor_settings(), channels=list(pump.channels)), history)
        for order in sorted(pump.orders, key=lambda order: order.arrived):
            if (end := int(np.searchsorted(pump.ts, order.arrived))) < len(frames):
                told.append(monitor.process(frames[monitor.frames : end]).life_left)
                monitor.label(order.label)
        return np.vstack([*told, monitor.process(frames[monitor.frames :]).life_left])


def bearings(folder: Path) -> str:
    """Each of the three bearings that failed teaches each other one, over the last three days of its run."""
    runs, models, table = {}, {}, []
    for name in ("test1-bearing3", "test1-bearing4", "test2-bearing1"):
        columns, rows = read_table(folder / f"plants/bearings/{name}.csv.gz", first=instant)
        frames = replace(logged(rows[:, 0], rows[:, 1:]), labels=np.full((len(rows), 1), np.nan))
        runs[name] = MonitorSettings(channels=columns[1:], labels=["bearing"]), frames
        with closing(SqliteHistory(None, 2**25)) as history:
            monitor = Monitor(runs[name][0], history)
            monitor.process(frames)
            monitor.label(Label("failure", rows[-1, 0], rows[-1, 0], {"bearing": True}))
            monitor.finish_training()
            models[name] = monitor.model
    for teacher, pupil in permutations(runs, 2):
        settings, frames = runs[pupil]
        monitor = Monitor(settings)
        monitor.adopt(models[teacher].reshaped())
        rows = np.column_stack([frames.ts[-1] - frames.ts, monitor.process(frames).life_left])
        table.append([teacher, pupil, *_scores(rows[(rows[:, 0] > 0) & (rows[:, 0] < 3 * DAY)])])
    return markdown(["taught by", "told of", *_SCORES], table)


def limits(_: Path, count: int = 4) -> str:
    """A reading of 60 with noise of 0.5 and a limit of 80, every ten minutes for 40 days, until its alarm."""
    settings = MonitorSettings(channels=["temp"], limits={"temp": Limit(high=80)})
    days, table = np.arange(0, 40, 600 / DAY), []
    for name, level, fails in _courses(days):
        runs = []
        for seed in range(count):
            rng = np.random.default_rng(seed)
            readings = 60 + level(rng) + rng.normal(0, 0.5, len(days))
            outcome = Monitor(settings).process(logged(Scenario().start + days * DAY, readings[:, None]))
            end = _alarm_day(outcome) if fails else np.nan
            rows = np.column_stack([(end - days) * DAY, outcome.life_left])
            runs.append(rows[(days > (10 + end) / 2) & (days < end)] if fails else rows)
        table.append([name, *_scores(np.vstack(runs))[: None if fails else 2]])
    return markdown(["course", *_SCORES], [row + [None] * (1 + len(_SCORES) - len(row)) for row in table])


def _alarm_day(outcome: Outcome) -> float:
    rise = next(event for event in outcome.events if getattr(event, "kind", "") == "limit")
    return (rise.ts - outcome.ts[0]) / DAY


def _courses(days: Floats) -> Iterator[tuple]:
    worn, daily = np.maximum(days - 10, 0) / 25, np.sin(2 * np.pi * days)

    def wander(rng: np.random.Generator) -> Floats:
        memory = np.exp(-np.arange(720) / 72)
        return np.convolve(rng.normal(size=len(days) + 719), memory / np.linalg.norm(memory), "valid")

    yield "straight from day 10", lambda _: 20 * worn, True
    yield "quadratic", lambda _: 20 * worn**2, True
    yield "exponential", lambda _: 20 * np.expm1(3 * worn) / np.expm1(3), True
    yield "straight, wandering by 1", lambda rng: 20 * worn + wander(rng), True
    yield "straight, with a daily swing of 2", lambda _: 20 * worn + 2 * daily, True
    yield "flat", lambda _: 0 * days, False
    yield "a daily swing of 8", lambda rng: 8 * np.sin(2 * np.pi * (days + rng.random())), False
    yield "wandering by 3", lambda rng: 3 * wander(rng), False
    yield "a step of 12", lambda _: 12 * (days > 10), False
    yield "warming up by 15", lambda _: -15 * np.expm1(-days * 8), False


def _holds(rows: Floats) -> float:
    return float(np.mean((rows[:, 2] <= rows[:, 0]) & (rows[:, 0] <= rows[:, 3])))


def _scores(rows: Floats) -> list[str | None]:
    """Of rows with the true time left, and the three figures that were told."""
    told = rows[~np.isnan(rows[:, 1])]
    counts = [f"{len(rows):,}", f"{len(told) / max(len(rows), 1):.1%}"]
    if not len(told):
        return [*counts, None, None, None]
    error, width = (
        np.median(np.abs(told[:, 1] / told[:, 0] - 1)),
        np.median(told[:, 3] / np.maximum(told[:, 2], 1)),
    )
    return [*counts, f"{error:.0%}", f"{_holds(told):.0%}", f"{width:.1f}"]


SETS = {each.__name__: each for each in (engines, pumps, bearings, limits)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", help=f"by default all: {', '.join(SETS)}")
    options = parser.parse_args()
    if unknown := set(options.sets) - set(SETS):
        parser.error(f"there is no set {unknown.pop()!r}")
    for name in options.sets or SETS:
        print(f"## {name.capitalize()}\n\n{SETS[name].__doc__}\n\n{SETS[name](options.folder)}\n", flush=True)


if __name__ == "__main__":
    main()
