"""How far each test may go, from how far it went on the sound machine. docs/baseline.md has the method."""

from typing import NamedTuple

import msgspec
import numpy as np

from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.baseline.robust import counts, filled, mean, root_mean_square
from agent.monitor.baseline.tracker_kernel import LONG, MEDIUM, ROUGH, SHORT, TESTS, UNEXPLAINED
from agent.monitor.frames import Floats

LEAST_ROWS = 16

# For the tests SHORT, MEDIUM, LONG, UNEXPLAINED and ROUGH, a limit is the largest of these multiples:
_SIGMAS = (6.3, 6.2, 3.75, 7.5, 8)  # of the test's own spread on that side
_NOISE = (1, 1, 1, 0, 0)  # of one reading's spread
_MISFIT = (3, 1.5, 0.8, 2.2, 2.4)  # of the allowance for the regression's errors
_ROUGHER = 0.7  # of the usual roughness
# That allowance is how far the context moves the channel, or this multiple of its day-to-day wander if less.
_WANDER = 15
_LEAST_MISFIT = 0.2  # of how far the context moves it, since a rare load is fitted less well
_WANDER_DAYS = 15  # of learning, before the wander is half believed
_YOUNG_MISFIT = 1  # is added in the first days, and fades
# Wear makes a part hotter and rougher. On the other side, limits and the allowance are this much wider.
_COOLER, _COOLER_MISFIT = 1.25, 5
# A channel that drifts has shown less than its number of steps suggests: when young, and to the long average.
_YOUNG_DRIFT, _LONG_DRIFT = 4, 1.5
_FEW_ROWS = 10  # a spread that is known from about this many steps more than the least is doubled
_YOUTH = 2  # spans, before the long average may be judged more closely than the medium one
# A single value is believed this many short limits out, or this many of its own sigmas.
_REACH, _REACH_SIGMAS = 1.5, 4
_SLACK = (1.35, 1.9)  # sigmas by which the medium and the long average may lag behind a quicker one's return
_HOME = 0.03  # of its limit: within this, a channel is back where it was
_LOST_CONTEXT = 4  # times its effect on a channel: how wrong a context channel's last reading may become
_SHRINKAGE = 0.003
_MOST_RELATED = 256


class Ages(NamedTuple):
    """Running time, in seconds."""

    watched: Floats  # since each channel's first baseline began
    learnt: Floats  # as far as its steps have proved normal
    span: float  # of the first baseline, up to a day


class Limits(msgspec.Struct, frozen=True):
    """Each array ends in a column for each channel. A test that is not made has an infinite limit."""

    judged: np.ndarray  # 1 or 0
    widths: np.ndarray  # (low and high, TESTS)
    roughness: np.ndarray  # its usual value, from which its limit counts
    spread: np.ndarray  # of one reading about its expected value
    home: np.ndarray  # within this of the expected value, the long average is back where it was
    reach: np.ndarray  # (2) how far out a single departure, and its unexplained part, are believed
    slack: np.ndarray  # (2) how far the medium and the long average may lag behind a return to normal
    relations: np.ndarray  # (channels) departures -> unexplained parts, in sigmas; (0, 0) if too wide
    # A row for each context channel: by how much each limit widens without it, and then its own column.
    reliance: np.ndarray

    def __post_init__(self) -> None:
        d = len(self.judged)
        shapes = [array.shape for array in msgspec.structs.astuple(self)]
        columns = self.reliance[..., d:]
        if (
            shapes[:-2] != [(d,), (2, TESTS, d), (d,), (d,), (d,), (2, d), (2, d)]
            or shapes[-2] not in ((d, d), (0, 0))
            or shapes[-1][1:] != (d + 1,)
            or not ((columns >= 0) & (columns < d)).all()
        ):
            raise ValueError(f"a baseline of {d} channels cannot have the shapes {shapes}")

    @classmethod
    def unlimited(cls, judged: np.ndarray) -> "Limits":
        size = len(judged)
        zeros, endless = np.zeros(size), np.full((2, size), np.inf)
        widths = np.full((2, TESTS, size), np.inf)
        return cls(
            judged.astype(float),
            widths,
            zeros,
            zeros + 1,
            zeros,
            endless,
            endless,
            np.empty((0, 0)),
            np.empty((0, size + 1)),
        )


def fit_relations(departures: Floats) -> Floats:
    """The matrix that gives what the other channels leave unexplained of each, in sigmas of that."""
    size = departures.shape[1]
    if size > _MOST_RELATED:
        return np.empty((0, 0))
    relations, spread = np.zeros((size, size)), root_mean_square(departures)
    # One that is seldom there explains no other. Of the rest, take the most complete rows.
    related = np.flatnonzero((counts(departures) >= len(departures) / 4) & (spread > 0))
    rows = departures[:, related] / spread[related]
    gaps = np.isnan(rows).sum(axis=1)
    rows = filled(rows[gaps <= np.sort(gaps)[len(rows) // 4]])
    if len(related) > 1:
        correlation = rows.T @ rows / len(rows)
        # Shrunk towards independence, and the more so the fewer rows there are for each column.
        shrinkage = min(1, _SHRINKAGE + (len(related) / len(rows)) ** 2)
        precision = np.linalg.inv((1 - shrinkage) * correlation + shrinkage * np.eye(len(related)))
        precision /= root_mean_square(rows @ precision).clip(1e-9)
        relations[np.ix_(related, related)] = precision / spread[related, None]
    return relations


def fit_limits(
    averages: Floats,
    departures: Floats,
    expected: Floats,
    effects: Floats,
    ages: Ages,
    least: Floats,
    wears_upward: np.ndarray,
) -> Limits:
    """`averages` (n, TESTS, channels) are as the tests stood before their rows were learnt.

    `departures` and `expected` are the same rows under the present fit.
    All have NaN for what is not to be learnt. `effects` has a row for each context channel: how far it
    moves each channel, and then its column.
    """
    relations, spread = fit_relations(departures), root_mean_square(departures)
    gain = np.diag(relations) if len(relations) else np.zeros(len(spread))
    centres, rows = mean(averages), counts(averages)
    errors = filled(averages - centres)
    # Each side has its own spread, since cold starts and stops pull only one way.
    squares = np.array(
        [(side(errors, 0) ** 2).sum(axis=0) for side in (np.minimum, np.maximum)]
    ) / np.maximum(rows, 1)
    sides, sigmas = np.sqrt(2 * squares), np.sqrt(squares.sum(axis=0))

    days, drift = np.maximum(ages.learnt, 400) / DAY, np.zeros(rows.shape)
    drift[: LONG + 1] = _drift(departures)
    if len(relations):
        drift[UNEXPLAINED] = _drift(np.where(np.isnan(departures), np.nan, filled(departures) @ relations))
    distrust = 1 + _YOUNG_DRIFT * drift**2 / np.sqrt(days) + _FEW_ROWS / np.maximum(rows + 2 - LEAST_ROWS, 1)
    distrust[LONG] += _LONG_DRIFT * drift[LONG]

    wander = _WANDER * sigmas[LONG] * (1 + _WANDER_DAYS * DAY / np.maximum(ages.watched, 400))
    explained = root_mean_square(expected - mean(expected))
    misfit = wander.clip(_LEAST_MISFIT * explained, explained)
    misfit *= 1 + _YOUNG_MISFIT / np.sqrt(np.maximum(days, 1))
    misfit = np.array([np.where(wears_upward, _COOLER_MISFIT, 1) * misfit, misfit])
    floors = np.maximum(np.array(_MISFIT)[:, None] * misfit[:, None], np.outer(_NOISE, spread)).clip(least)
    floors[:, UNEXPLAINED] *= gain
    floors[:, ROUGH] = floors[:, ROUGH].clip(_ROUGHER * centres[ROUGH])

    widths = np.maximum(np.array(_SIGMAS)[:, None] * sides * distrust, floors)
    youth = np.sqrt(_YOUTH * ages.span / np.maximum(ages.watched, ages.span / 4))
    widths[:, LONG] = widths[:, LONG].clip(youth * widths[:, MEDIUM])
    widths[0] = widths[0].clip(wears_upward * _COOLER * widths[1])
    widths[:, rows < LEAST_ROWS] = widths[0, ROUGH] = widths[:, UNEXPLAINED, gain == 0] = np.inf

    reach = _REACH * widths[:, [SHORT, UNEXPLAINED]].min(axis=0)
    reach = reach.clip(_REACH_SIGMAS * np.array([spread, gain > 0]))
    judged, slack = (
        (counts(departures) >= LEAST_ROWS).astype(float),
        np.array(_SLACK)[:, None] * sigmas[[SHORT, MEDIUM]],
    )
    reliance = effects.copy()
    reliance[:, :-1] *= _LOST_CONTEXT / widths[1, MEDIUM : LONG + 1].min(axis=0)
    home = _HOME * widths[1, MEDIUM : LONG + 1].min(axis=0)
    return Limits(
        judged, widths, centres[ROUGH], np.maximum(spread, least / 2), home, reach, slack, relations, reliance
    )


def _drift(rows: Floats) -> Floats:
    """Near 0 for noise and near 1 for a slow drift: the share of the variance between 16 stretches."""
    present, size = ~np.isnan(rows), rows.shape[1]
    stretches = 16 * (np.cumsum(present, axis=0) - present) // np.maximum(present.sum(axis=0), 1)
    cells = (np.minimum(stretches, 15) * size + np.arange(size)).ravel()
    sums, sizes = (
        np.bincount(cells, part.ravel(), 16 * size).reshape(16, size) for part in (filled(rows), present)
    )
    result: Floats = (sums**2 / np.maximum(sizes, 1)).sum(axis=0) / np.maximum(
        (filled(rows) ** 2).sum(axis=0), 1e-300
    )
    return result
