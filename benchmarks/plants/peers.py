"""What an engineer would try first. Each peer judges a row by a fit to earlier rows only."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import Ridge

from agent.monitor.frames import Floats
from benchmarks.plants.detection import CallOut, Detection, Detector
from benchmarks.plants.logs import DAY, Log

QUANTILE = 0.995
WINDOW, RISE_AT, CLEAR_AT = 30, 20, 10  # rows
LEAST_ROWS, MOST_ROWS = 400, 5000  # of a fit
VARIANCE_KEPT = 0.95
TREES = 100
LAGS = (5, 25, 100)  # rows
PENALTY = 0.01  # for each row of a fit

SETTINGS = f"""\
The peers have the same settings on every set. Each is fitted after a day (at least {LEAST_ROWS} rows) and \
again after a week. The fixed range then stays; the others are refitted every 30 days, on up to \
{MOST_ROWS:,} rows spread over all the past. The limit is the \
{QUANTILE:.1%} quantile of the fitted rows' scores. An alarm rises when {RISE_AT} of the last {WINDOW} rows \
are over it, and clears at {CLEAR_AT}; peers do not escalate. The range and the forest ({TREES} trees) leave \
out context that they are told. The principal components keep {VARIANCE_KEPT:.0%} of the variance of all \
channels, and score T² plus the squared error. The ridge regression predicts each channel from the context \
and its averages over {", ".join(map(str, LAGS))} rows, or, told none, from the other channels."""

# From standardised rows to a score for each, and how far off each of their channels is.
Scorer = Callable[[Floats], tuple[Floats, Floats]]
# From standardised rows to learn from, and which of their columns are to be judged.
Fitter = Callable[[Floats, np.ndarray], Scorer]


def fit_range(past: Floats, judged: np.ndarray) -> Scorer:
    low, middle, high = np.quantile(past, [1 - QUANTILE, 0.5, QUANTILE], axis=0)
    # Each side has its own width, since a cold start stretches only one.
    below, above = np.maximum(middle - low, 0.1), np.maximum(high - middle, 0.1)
    return lambda rows: _worst(np.maximum((middle - rows) / below, (rows - middle) / above) * judged)


def fit_components(past: Floats, judged: np.ndarray) -> Scorer:
    model = PCA(VARIANCE_KEPT, svd_solver="full").fit(past)

    def distances(rows: Floats) -> tuple[Floats, Floats]:
        within = model.transform(rows)
        return (within**2 / model.explained_variance_).sum(axis=1), rows - model.inverse_transform(within)

    within, errors = distances(past)
    within_limit = np.quantile(within, QUANTILE)
    error_limit = max(np.quantile((errors**2).sum(axis=1), QUANTILE), 1e-6)  # zero if all are kept

    def score(rows: Floats) -> tuple[Floats, Floats]:
        within, errors = distances(rows)
        return within / within_limit + (errors**2).sum(axis=1) / error_limit, np.abs(errors) * judged

    return score


def fit_forest(past: Floats, judged: np.ndarray) -> Scorer:
    model = IsolationForest(n_estimators=TREES, random_state=0).fit(past[:, judged])
    # A forest blames no channel, so those furthest from their means stand in.
    return lambda rows: (-model.score_samples(rows[:, judged]), np.abs(rows) * judged)


def fit_ridge(past: Floats, judged: np.ndarray) -> Scorer:
    weights, penalty = np.eye(len(judged)) * judged, PENALTY * len(past)  # rows @ weights are the errors
    if judged.all():
        # Each column of the inverse is, but for its scale, one channel's regression on the rest.
        weights = np.linalg.inv(past.T @ past + penalty * weights)
        weights /= np.diag(weights)
    else:
        model = Ridge(penalty, fit_intercept=False).fit(past[:, ~judged], past[:, judged])
        weights[np.ix_(~judged, judged)] = -np.atleast_2d(model.coef_).T
    spread = np.maximum((past @ weights).std(axis=0), 1e-3)
    return lambda rows: _worst(np.abs(rows @ weights) / spread)


@dataclass(frozen=True)
class Peer:
    fit: Fitter
    monthly: bool = True
    lagged: bool = False  # whether it is also given the context's averages

    def __call__(self, log: Log, context: list[str]) -> Detection:
        table, given = log.readings, np.isin(log.channels, context)
        if self.lagged:
            table = np.hstack([table, *(_average(table[:, given], rows) for rows in LAGS)])
        judged = np.pad(~given, (0, table.shape[1] - len(given)))
        over, off = np.zeros(len(table), bool), np.zeros(table.shape)
        for start, end in pairwise(self._refits(log.ts)):
            # With its alarmed rows left out, a peer that meets a new season can stay in alarm for good.
            past = table[: start : math.ceil(start / MOST_ROWS)]
            middle, spread = past.mean(axis=0), past.std(axis=0)
            spread[spread < 1e-9] = 1
            past = (past - middle) / spread
            score = self.fit(past, judged)
            scores, off[start:end] = score((table[start:end] - middle) / spread)
            over[start:end] = scores > np.quantile(score(past)[0], QUANTILE)
        alarm, call_outs = _persistent(over), []
        for row in np.flatnonzero(alarm[1:] & ~alarm[:-1]) + 1:
            blame = off[row + 1 - WINDOW : row + 1, : len(given)].mean(axis=0)
            call_outs.append(CallOut(int(row), [log.channels[column] for column in np.argsort(-blame)]))
        return Detection(alarm, call_outs)

    def _refits(self, ts: Floats) -> list[int]:
        """The rows at which a new fit takes over, and then the log's end."""
        ages = (np.maximum.accumulate(ts) - ts[0]) / DAY
        days = [1, 7, *(np.arange(30, ages[-1], 30) if self.monthly else ())]
        return sorted({*np.searchsorted(ages, days).clip(LEAST_ROWS, len(ts)).tolist(), len(ts)})


PEERS: dict[str, Detector] = {
    "fixed range": Peer(fit_range, monthly=False),
    "principal components": Peer(fit_components),
    "isolation forest": Peer(fit_forest),
    "ridge regression": Peer(fit_ridge, lagged=True),
}


def _worst(off: Floats) -> tuple[Floats, Floats]:
    return off.max(axis=1), off


def _average(columns: Floats, rows: int) -> Floats:
    return columns[0] + lfilter([1 / rows], [1, 1 / rows - 1], columns - columns[0], axis=0)


def _persistent(over: np.ndarray) -> np.ndarray:
    recent = np.convolve(over, np.ones(WINDOW, int))[: len(over)]
    # Between the two counts, the last row that was outside them decides.
    deciding = np.where((recent >= RISE_AT) | (recent <= CLEAR_AT), np.arange(len(over)), 0)
    return recent[np.maximum.accumulate(deciding)] >= RISE_AT
