"""The history around one time, as departures: finely near that time, and ever more coarsely away from it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from agent.monitor.baseline.adoption import Misjudged
from agent.monitor.baseline.robust import filled, quantiles, typical
from agent.monitor.faults.departures import DEPARTURE
from agent.monitor.faults.history import History, Rows, joined
from agent.monitor.frames import Floats
from ihomer_lite.stages.signatures.recent_kernel import in_spreads

# Each band of distances from the time gets as many rows, so the cost does not grow with the frame rate.
_BANDS = np.append(0, 120 * 4.0 ** np.arange(10))  # to about a year
_BAND_ROWS = 192
_MOST_CHANNELS = 32
_LEAST_ROWS = 16


@dataclass(frozen=True)
class Trace:
    ts: Floats
    running: Floats  # seconds since the first row, less stops and gaps
    alarmed: np.ndarray
    names: list[str]
    departures: Floats  # (n, names) in spreads, and 0 where unknown
    judged: bool  # whether those are a baseline's

    def __len__(self) -> int:
        return len(self.ts)

    def rows_to(self, time: float) -> int:
        """How many rows are no later than `time`."""
        return int(self.ts.searchsorted(time, "right"))

    def lasted(self, first: int, last: int) -> float:
        return float(self.running[last] - self.running[first])


def trace_around(
    history: History, signals: list[str], time: float, misjudged: dict[int, list[Misjudged]]
) -> Trace | None:
    """None if there are too few rows to tell a trouble from the rest."""
    if not (span := history.span()):
        return None
    time = min(time, span[1])
    rows = _sample(history, [name + DEPARTURE for name in signals], time, span)
    known = (rows.judged > 0) & ~np.isnan(rows.features.rows).all(axis=1)
    if judged := bool(known[rows.ts <= time][-_LEAST_ROWS:].any()):
        rows = rows.where(known)
        departures = _from_sound(rows, signals, misjudged)
    else:  # No baseline judged that time.
        rows = _sample(history, signals, time, span)
        departures = _from_usual(history, rows, span)
    if len(rows) < _LEAST_ROWS:
        return None
    departures = filled(departures).clip(-1e6, 1e6)
    sizes = np.abs(departures[np.abs(rows.ts - time).argsort()[: 5 * _BAND_ROWS]])
    kept = np.sort(np.argsort(-quantiles(sizes, (0.99,))[0], kind="stable")[:_MOST_CHANNELS])
    steps = np.diff(rows.ts)
    running = np.append(0, np.minimum(steps, 4 * running_median(steps[:, None], 9)[:, 0]).cumsum())
    return Trace(rows.ts, running, rows.alarmed > 0, [signals[c] for c in kept], departures[:, kept], judged)


def running_median(rows: Floats, count: int) -> Floats:
    """Over an odd `count` of rows around each. Unlike a mean, it leaves a step where it is."""
    padded = np.pad(rows, ((count // 2, count // 2), (0, 0)), "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, count, axis=0)
    return np.partition(windows, count // 2)[..., count // 2].copy()


def _sample(history: History, names: list[str], time: float, span: tuple[float, float]) -> Rows:
    parts = []
    for start, end in pairwise(np.concatenate([time - _BANDS[:0:-1], time + _BANDS]).tolist()):
        start, end = max(start, span[0]), min(end, span[1])
        if start <= end:
            both = joined([history.select(names, start, end, _BAND_ROWS, alarmed=a) for a in (False, True)])
            rows = both.where(both.ts.argsort(kind="stable"))
            if len(rows) > _BAND_ROWS:  # Quiet and suspect rows came at different rates.
                cells = ((rows.ts - start) * _BAND_ROWS / (end - start + 1e-3)).astype(int)
                rows = rows.where(np.unique(cells, return_index=True)[1])
            parts.append(rows)
    rows = joined(parts or [history.select(names, time, time, 1, alarmed=False)])
    return rows.where(np.unique(rows.ts, return_index=True)[1])


def _from_sound(rows: Rows, signals: list[str], misjudged: dict[int, list[Misjudged]]) -> Floats:
    """The stored departures, corrected so that no level which the baseline adopted passes for a repair."""
    departures: Floats = in_spreads(rows.features.rows)
    for baseline_id, stretches in misjudged.items():
        for each in stretches:
            during = (rows.baseline_ids == baseline_id) & (rows.ts > each.start) & (rows.ts <= each.end)
            departures[during] -= each.levels.under(signals, 0)
    return departures


def _from_usual(history: History, rows: Rows, span: tuple[float, float]) -> Floats:
    """Readings less what the first quiet frames under the same baseline read, in the spreads of those."""
    quiet = history.select(rows.features.names, *span, 4 * _BAND_ROWS, alarmed=False)
    departures = np.full(rows.features.rows.shape, np.nan)
    for baseline_id in np.unique(rows.baseline_ids):
        usual, own = quiet.features.rows[quiet.baseline_ids == baseline_id], rows.baseline_ids == baseline_id
        if len(usual) >= _LEAST_ROWS:
            centre, spread = typical(usual[: max(len(usual) // 3, _LEAST_ROWS)])
            departures[own] = (rows.features.rows[own] - centre) / spread
    return departures
