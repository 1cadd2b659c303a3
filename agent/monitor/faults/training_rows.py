"""Turns work orders into rows to learn: those that show the fault, and those that count as healthy."""

from collections.abc import Callable

import numpy as np

from agent.monitor.baseline.robust import mean, root_mean_square, typical
from agent.monitor.faults.history import History, Rows, evenly, joined
from agent.monitor.frames import Floats
from agent.times import CALENDAR_END
from ihomer_lite.stages.signatures.recent_kernel import DEPARTURE, LEVEL

_HEALTHY_ROWS = 384
_LEAST_HEALTHY_ROWS = 16
EPISODE_WEIGHT = 96  # rows that each episode is worth, whether it lasted a minute or a month
_MOST_NAMED = 3
_LULL_ROWS = 8
_SHIFTED, _LEAST_SHIFT = 1.5, 2  # a multiple of the squared distance that is usual in health, and a margin
_MARGIN_ROWS = 8  # of the thinned history, so that the margin is long where the history is

Align = Callable[[Rows], Floats]


def healthy_rows(
    history: History, names: list[str], orders: list[tuple[float, float]], early: list[Rows], align: Align
) -> Rows | None:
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
    if len(vouched := usual[quiet.judged[usual] > 0]) >= _HEALTHY_ROWS:
        usual = vouched
    return quiet.where(usual[evenly(len(usual), _HEALTHY_ROWS)])


def telling_rows(rows: Floats, healthy: Floats, alarmed: np.ndarray, shifted: np.ndarray) -> np.ndarray:
    """Which of an episode's rows, in time order, show its fault; there may be none.

    A work order's times are rough and a run-up starts out healthy. Rows that look healthy would teach the
    model to call health a fault.
    """
    distances = _distances(rows, healthy)
    # Few healthy rows say little of how far chance may go, so a few just beyond it prove nothing.
    unusual = distances > (1 if (distances > 1).sum() > 3 * len(rows) / len(healthy) else 4)
    if unusual.sum() < alarmed.sum() / 5:  # a shift that only the baseline's averaging can see
        unusual = alarmed
    unusual = unusual | shifted
    if unusual.sum() <= len(rows) / 50:  # no more than chance
        return np.zeros(len(rows), bool)
    # A fault that shakes a channel often passes through its healthy values.
    places = np.arange(len(rows))
    before, after = (places - _LULL_ROWS).clip(0), (places + _LULL_ROWS + 1).clip(max=len(rows))
    so_far = np.append(0, unusual.cumsum())
    result: np.ndarray = unusual | (so_far[places] > so_far[before]) & (so_far[after] > so_far[places + 1])
    return result


def shifted_rows(described: Floats, healthy: Floats) -> np.ndarray:
    """The rows whose recent level is off, if most are: a slight fault hides in the noise of each one."""
    measure = _mahalanobis(healthy[:, DEPARTURE])
    off = measure(described[:, LEVEL]) > _SHIFTED * np.median(measure(healthy[:, LEVEL])) + _LEAST_SHIFT
    result: np.ndarray = off & (off.mean() > 0.5)
    return result


def weighted(rows: Floats) -> Floats:
    """An episode's rows, repeated or thinned to an episode's weight."""
    count = EPISODE_WEIGHT if len(rows) else 0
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
    measure = _mahalanobis(group)
    result: Floats = measure(rows) / max(1.25 * np.sort(measure(group))[int(0.99 * len(group))], 1e-12)
    return result


def _mahalanobis(group: Floats) -> Callable[[Floats], Floats]:
    centre, spread = typical(group)
    own = np.nan_to_num((group - centre) / spread)
    count, size = own.shape
    covariance = own.T @ own / count
    ridge = (0.01 + size / count) * np.diag(covariance) + 1e-3 + (np.diag(covariance) == 0)
    precision = np.linalg.inv(covariance + np.diag(ridge))

    def squared(rows: Floats) -> Floats:
        scaled = np.nan_to_num((rows - centre) / spread)
        result: Floats = ((scaled @ precision) * scaled).sum(axis=1)
        return result

    return squared
