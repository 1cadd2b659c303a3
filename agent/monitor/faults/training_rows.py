"""Turns work orders into rows to learn: those that show the fault, and those that count as healthy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agent.monitor.baseline.robust import mean, root_mean_square, typical
from agent.monitor.faults.history import History, Rows, evenly, joined
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats
from agent.times import CALENDAR_END

_HEALTHY_ROWS = 384
_LEAST_HEALTHY_ROWS = 16
_EPISODE_WEIGHT = 96  # rows that each episode is worth, whether it lasted a minute or a month
_MOST_NAMED = 3
_MARGIN_ROWS = 8  # of the thinned history, so that the margin is long where the history is

Align = Callable[[Rows], Floats]


class Health(NamedTuple):
    rows: Floats  # aligned
    ts: Floats


def healthy_rows(
    history: History, names: list[str], orders: list[tuple[float, float]], early: list[Rows], align: Align
) -> Health | None:
    """Quiet, settled frames far from any alarm or order; None while there are too few.

    `early` are the episodes of faults that came before a baseline froze, so that it may take them for normal.
    """
    quiet = _quiet_rows(history, names, orders)
    alarms = history.select(names[:0], 0, CALENDAR_END, 1024, alarmed=True).ts
    if len(quiet) < _LEAST_HEALTHY_ROWS:
        return None
    spacing = np.sort(np.diff(quiet.ts))[len(quiet) // 2]
    for caution in (1, 0):  # A young history may have nothing that is far from everything.
        margin = caution * _MARGIN_ROWS * spacing
        near = np.searchsorted(alarms, quiet.ts - margin) < np.searchsorted(alarms, quiet.ts + margin)
        for start, end in orders:  # A fault begins before anyone notices it.
            near |= (quiet.ts >= start - caution * (end - start) - margin) & (quiet.ts <= end + margin)
        if (~near).sum() >= (4 if caution else 1) * _LEAST_HEALTHY_ROWS:
            break
    else:
        return None
    quiet = quiet.where(~near)
    rows = align(quiet)
    for episode in early:
        other = ~_recurrences(align(episode), rows)
        quiet, rows = quiet.where(other), rows[other]
    # No baseline vouches for frames from before it froze, so the odd ones among them are left unexplained.
    centre, spread = typical(rows)
    continuous = (np.diff(np.sort(rows, axis=0), axis=0) > 0).sum(axis=0) > 1
    odd = ((np.abs(rows - centre) > 5 * spread) & continuous).any(axis=1) & (quiet.judged == 0)
    usual = np.flatnonzero(~odd) if (~odd).sum() >= _LEAST_HEALTHY_ROWS else np.arange(len(rows))
    chosen = usual[evenly(len(usual), _HEALTHY_ROWS)]
    return Health(rows[chosen], quiet.ts[chosen])


def telling_rows(label: Label, episode: Rows, healthy: Floats, align: Align) -> Floats:
    """The episode's rows to learn.

    A work order's times are rough and a run-up starts out healthy. Rows that look healthy would teach the
    model to call health a fault, so a fault is learnt only from those that stand out; there may be none.
    """
    rows = align(episode)
    if any(label.labels.values()):
        distances, alarmed = _distances(rows, healthy), episode.alarmed > 0
        # Few healthy rows say little of how far chance may go, so a few just beyond it prove nothing.
        unusual = distances > (1 if (distances > 1).mean() > 3 / len(healthy) else 4)
        if unusual.sum() < alarmed.sum() / 5:  # a shift that only the baseline's averaging can see
            unusual = alarmed
        if unusual.sum() <= len(rows) / 50:  # no more than chance
            return rows[:0]
        rows = rows[unusual]
    return rows


def weighted(rows: Floats) -> Floats:
    """An episode's rows, repeated or thinned to an episode's weight."""
    count = _EPISODE_WEIGHT if len(rows) else 0
    return rows.take(np.linspace(0, len(rows) - 1, count).round().astype(int), axis=0)


def standing_out(rows: Floats, healthy: Floats, names: list[str]) -> list[str]:
    """The features on which `rows` differ most from health, each with its direction if it has one."""
    centre, spread = typical(healthy)
    sigmas = (rows - centre) / spread
    sizes, shifts = root_mean_square(sigmas), mean(sigmas)
    leading = [
        c for c in np.argsort(-sizes, kind="stable")[:_MOST_NAMED] if sizes[c] >= max(sizes.max() / 4, 2)
    ]
    return [
        names[c] + ("" if abs(shifts[c]) < sizes[c] / 2 else " (high)" if shifts[c] > 0 else " (low)")
        for c in leading or [int(sizes.argmax())]
    ]


def _quiet_rows(history: History, names: list[str], orders: list[tuple[float, float]]) -> Rows:
    """From all of the history; or from around the orders, if those would crowd out the rest."""
    quiet = history.select(names, 0, CALENDAR_END, 2 * _HEALTHY_ROWS, alarmed=False)
    free = np.ones(len(quiet), bool)
    for start, end in orders:
        free &= (quiet.ts < start) | (quiet.ts > end)
    if not orders or free.sum() >= min(len(quiet) / 4, _HEALTHY_ROWS):
        return quiet
    starts, ends = zip(*orders, strict=True)
    spans = (0, min(starts)), (max(ends), CALENDAR_END)
    around = joined([history.select(names, a, b, _HEALTHY_ROWS, alarmed=False) for a, b in spans])
    return around if len(around) > free.sum() else quiet


def _recurrences(episode: Floats, quiet: Floats) -> np.ndarray:
    """Which quiet rows are the episode's fault, unreported: a minority like it, well apart from the rest."""
    distances = _distances(quiet, episode)
    alike, between = distances < 1.5, (distances >= 1.5) & (distances < 4)
    result: np.ndarray = alike & (alike.mean() < 0.4 and between.sum() < alike.sum() / 4)
    return result


def _distances(rows: Floats, group: Floats) -> Floats:
    """Each row's squared Mahalanobis distance from `group`. Beyond 1 it lies further than the group's own."""
    centre, spread = typical(group)
    own, other = (np.nan_to_num((block - centre) / spread) for block in (group, rows))
    count, size = own.shape
    covariance = own.T @ own / count
    ridge = (0.01 + size / count) * np.diag(covariance) + 1e-3 + (np.diag(covariance) == 0)
    precision = np.linalg.inv(covariance + np.diag(ridge))
    usual, distance = (((block @ precision) * block).sum(axis=1) for block in (own, other))
    result: Floats = distance / max(1.25 * np.sort(usual)[int(0.99 * count)], 1e-12)
    return result
