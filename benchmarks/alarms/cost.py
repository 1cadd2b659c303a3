"""The baseline's memory, and how long its fits hold up a frame."""

import gc
import time
from types import FunctionType, ModuleType

import numpy as np

from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.simulator.scenario import DAY
from benchmarks.alarms.synthetic import CONTEXT, conditions, noise, numbered, response, times
from benchmarks.logged import logged
from benchmarks.streams import markdown

_CHANNELS = 30
_SETTINGS = MonitorSettings(channels=numbered(_CHANNELS - len(CONTEXT)) + CONTEXT, context=CONTEXT)
_YEAR, _UNDO_DAYS = 365, 29  # a rebaseline can be undone for 30 days


def size(seed: int) -> str:
    monitor, frames, each_day = Monitor(_SETTINGS), _frames(seed, _YEAR + _UNDO_DAYS, 600), int(DAY / 600)

    def weigh() -> tuple[int, int]:
        return _array_bytes(monitor._baseline), len(monitor.save("signals"))

    def weigh_daily(days: int) -> np.ndarray:
        sizes = []
        for _ in range(days):
            monitor.process(frames[monitor.frames : monitor.frames + each_day])
            sizes.append(weigh())
        return np.array(sizes)

    sizes = {"the most in a year": weigh_daily(_YEAR).max(axis=0), "after that year": weigh()}
    monitor.rebaseline()
    sizes["just after a rebaseline"] = weigh()
    sizes["the most while that can be undone"] = weigh_daily(_UNDO_DAYS).max(axis=0)
    rows = [[when, *(f"{count / 1024:,.0f}" for count in counts)] for when, counts in sizes.items()]
    title = f"The baseline's size: {_CHANNELS} channels, {len(CONTEXT)} of context, a frame every 10 minutes"
    return f"## {title}\n\n" + markdown(["when", "arrays held, KiB", "saved `signals`, KiB"], rows)


def stalls(seed: int) -> str:
    rows = []
    for name, interval, days in (("10 minutes", 600, _YEAR), ("second", 1, 1.5)):
        monitor, frames = Monitor(_SETTINGS), _frames(seed, days, interval)
        clock, processor, first_fit = np.empty(len(frames)), np.empty(len(frames)), 0
        for row in range(len(frames)):
            frame = frames[row : row + 1]
            began, used = time.perf_counter(), time.thread_time()
            monitor.process(frame)
            processor[row], clock[row] = time.thread_time() - used, time.perf_counter() - began
            if not first_fit and monitor.state().progress == 1:
                first_fit = row
        spans = np.median(processor), processor[first_fit], np.delete(processor, first_fit).max(), clock.max()
        rows.append([name, f"{days:g}", *(f"{1000 * span:.2f}" for span in spans)])
    header = ["a frame every", "days", "median", "the first fit", "longest other", "longest by the clock"]
    return (
        f"## Milliseconds in `Monitor.process`: a frame at a time, {_CHANNELS} channels, "
        f"{len(CONTEXT)} of context\n\n{markdown(header, rows)}\n\n"
        "All but the last column are processor time, which other programs hardly disturb."
    )


def _frames(seed: int, days: float, interval: float) -> Frames:
    rng, ts, width = np.random.default_rng(seed), times(days, interval), _CHANNELS - len(CONTEXT)
    context = conditions(rng, ts)
    readings = response(rng, ts, context, width) + noise(rng, len(ts), width, 0.5)
    return logged(ts, np.hstack([readings, context]))


def _array_bytes(root: object) -> int:
    """Of every array that `root` keeps alive. A view keeps all of its base."""
    seen, waiting, total = set(), [root], 0
    while waiting:
        one = waiting.pop()
        if id(one) in seen or isinstance(one, type | ModuleType | FunctionType):
            continue
        seen.add(id(one))
        if not isinstance(one, np.ndarray):
            waiting += gc.get_referents(one)
        elif isinstance(one.base, np.ndarray):
            waiting.append(one.base)
        else:
            total += one.nbytes
    return total
