"""Simulated pumps whose work orders give only the hours of the repair."""

from collections import Counter
from contextlib import closing

import msgspec
import numpy as np

from agent.monitor.events import AlarmEvent
from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.simulator import Machine, Scenario, simulate
from agent.simulator.pump import FAULTS
from agent.store.history import SqliteHistory
from benchmarks.streams import markdown

_SETTINGS = {
    "labels": FAULTS,
    "run": {"channel": "speed", "above": 300, "settle": "1h"},
    "regime": {"channel": "speed", "edges": [1146, 1348], "settle": "1h"},
}
_COUNTS = ("named alarms", "wrong", "repeats", "named before failure", "raised twice")


def from_repair_times(seed: int, runs: int = 12) -> str:
    pumps = [simulate(Scenario(seed=seed, plain=True, duration="360d"), n) for n in range(1, runs + 1)]
    lines = []
    for horizon in (0, "7d"):
        counts = [_counts(pump, named_alarms(pump, horizon)) for pump in pumps]
        for which, total in (("the first", counts[0]), (f"all {runs}", sum(counts, Counter()))):
            lines.append([which, horizon or None, *(total[key] for key in _COUNTS)])
    table = markdown(["pumps", "`horizon`", *_COUNTS], lines)
    return (
        f"## Orders that give the time of the repair\n\n{table}\n\n"
        "A name is wrong if its fault was not present when it rose. A repeat is a failure of a kind that was "
        "repaired before its wear began. A name is raised twice if it flickered during one fault."
    )


def named_alarms(pump: Machine, horizon: str | int) -> list[AlarmEvent]:
    settings = msgspec.convert(_SETTINGS | {"channels": pump.channels, "horizon": horizon}, MonitorSettings)
    frames, events = pump.frames(labelled=False), []
    with closing(SqliteHistory(None, settings.history_bytes)) as history:
        monitor = Monitor(settings, history)
        for number, episode in enumerate(sorted(pump.episodes, key=lambda episode: episode.restart)):
            if episode.restart < frames.ts[-1]:
                arrival = int(np.searchsorted(frames.ts, episode.restart))
                events += monitor.process(frames[monitor.frames : arrival]).events
                monitor.label(Label(str(number), episode.repair, episode.restart, {episode.fault: True}))
        events += monitor.process(frames[monitor.frames :]).events
    return [x for x in events if isinstance(x, AlarmEvent) and x.kind == "fault" and x.change == "raised"]


def _counts(pump: Machine, rises: list[AlarmEvent]) -> Counter[str]:
    counts = Counter({"named alarms": len(rises), "wrong": len(rises)})
    for episode in pump.episodes:
        own = [x.ts for x in rises if x.alarm == episode.fault and episode.onset <= x.ts <= episode.repair]
        counts["wrong"] -= len(own)
        counts["raised twice"] += len(own) > 1
        known = any(x.fault == episode.fault and x.restart < episode.onset for x in pump.episodes)
        if known and episode.failure < pump.ts[-1]:
            counts["repeats"] += 1
            counts["named before failure"] += any(ts < episode.failure for ts in own)
    return counts
