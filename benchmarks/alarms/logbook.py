"""The ways in which people write down a repair, and how well its episode is found from each."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from agent.monitor.events import AlarmEvent
from agent.monitor.faults.history import Entry
from agent.monitor.monitor import Monitor
from agent.simulator import Episode, Machine, Scenario, monitor_settings, simulate
from agent.simulator.scenario import DAY
from agent.simulator.wear import WorkOrder
from agent.store.history import SqliteHistory
from benchmarks.streams import markdown

# The start and the end that an order gives, from the order as simulated and its true episode.
STYLES: dict[str, Callable[[WorkOrder, Episode], tuple[float, float]]] = {
    "interval": lambda order, _: (order.start, order.end),
    "repair": lambda _, episode: (episode.repair, episode.restart),
    "time": lambda _, episode: (episode.restart, episode.restart),
    "date": lambda order, _: (order.end // DAY * DAY, order.end // DAY * DAY + DAY - 1),
    "late": lambda order, _: (order.end + 2 * DAY, order.end + 2 * DAY),
    "seen": lambda _, episode: (0.2 * episode.onset + 0.8 * episode.failure,) * 2,
}
_NEAR_ROWS = 72  # half a day of running

_LEGEND = """\
`interval` covers the last day or so of the fault, `repair` the stop for its repair, `time` the restart, and \
`date` that day. `late` is two days after the repair, and `seen` four fifths of the way through the wear. An \
end is right within half a day of running. A start is given as a share of the true wear, which grows with \
its square: at 20% it has 4% of its final size."""


def found_episodes(seed: int, runs: int = 10) -> str:
    pumps = [simulate(Scenario(seed=seed), number) for number in range(1, runs + 1)]
    rows = []
    for style in STYLES:
        ends, starts = np.array([error for pump in pumps for error in _errors(pump, style)]).T
        right = np.abs(ends) <= _NEAR_ROWS
        shares = (f"{share:.0%}" for share in np.quantile(starts[right], (0.1, 0.5, 0.9)))
        rows.append([f"`{style}`", len(ends), int(np.isnan(ends).sum()), int(right.sum()), ", ".join(shares)])
    head = ["order", "orders", "nothing found", "right end", "start: 10th, 50th and 90th percentile"]
    return "\n\n".join([f"## Episodes found on {runs} simulated pumps", markdown(head, rows), _LEGEND])


def watched(pump: Machine, style: str) -> tuple[list[AlarmEvent], list[Entry]]:
    """Its alarms and its final journal, with each order written in that style and given when it arrives."""
    settings = msgspec.structs.replace(monitor_settings(), channels=list(pump.channels))
    frames, events = pump.frames(labelled=False), []
    with closing(SqliteHistory(None, settings.history_bytes)) as history:
        monitor = Monitor(settings, history)
        for order in pump.orders:
            arrival = int(np.searchsorted(frames.ts, order.arrived))
            events += monitor.process(frames[monitor.frames : arrival]).events
            start, end = STYLES[style](order, _episode_of(pump, order))
            monitor.label(replace(order, start=start, end=end).label)
        events += monitor.process(frames[monitor.frames :]).events
        return [event for event in events if isinstance(event, AlarmEvent)], history.entries()


def _episode_of(pump: Machine, order: WorkOrder) -> Episode:
    return next(one for one in pump.episodes if (one.fault, one.repair // 1) == (order.fault, order.end))


def _errors(pump: Machine, style: str) -> list[tuple[float, float]]:
    """For each order, the rows of running by which its end is off, and how far into the wear it starts."""
    found = {entry.label.id: entry.stretch for entry in watched(pump, style)[1]}
    running, errors = pump.ts[pump.readings[:, pump.channels.index("speed")] > 300], []
    for order in pump.orders:
        true, stretch = _episode_of(pump, order), found[order.id]
        start, end = (stretch.start, stretch.end) if stretch else (np.nan, np.nan)
        rows = np.diff(running.searchsorted([true.repair, end]))[0] if stretch else np.nan
        errors.append((rows, (start - true.onset) / (true.repair - true.onset)))
    return errors
