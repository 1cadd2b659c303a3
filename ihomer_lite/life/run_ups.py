"""What is kept of the run-up to a failure: the curve that fits it best, and no reading."""

from dataclasses import dataclass

import numpy as np

from ihomer_lite.extras import Extra
from ihomer_lite.life.curves import LEAST_BINS, POWERS, STEP, WORN
from ihomer_lite.life.progress import Progress
from ihomer_lite.life.trail_kernel import COUNT, END, TIMES
from ihomer_lite.state import Array

#: The first columns of a run-up: seconds of running from the curve's onset to the failure, its power, and
#: the seconds that the machine had run since it was new. Each channel's departure at the failure follows.
FIGURES = ("length", "power", "life")
LENGTH, POWER, LIFE = range(len(FIGURES))
MOST_RUN_UPS = 128
_LEAST_DEPARTURE = 2  # spreads
_LATEST = 5  # bins, whose median is not swayed by the last moments
_LARGEST = 1e12


@dataclass(frozen=True, eq=False)
class RunUps(Extra):
    """A row for each run-up. Those with equal ``faults`` are compared; ``keys`` say where each came from."""

    name = "run-ups"
    channels: tuple[str, ...]
    keys: tuple[str, ...]
    faults: tuple[str, ...]
    rows: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            all(type(names) is tuple for names in (self.channels, self.keys, self.faults))
            and np.shape(self.rows) == (len(self.keys), len(FIGURES) + len(self.channels))
            and len(self.faults) == len(self.keys) <= MOST_RUN_UPS
            and self.rows.dtype == np.float32
            and are_sound(self.rows).all()
        ):
            raise ValueError(f"up to {MOST_RUN_UPS} run-ups must each have a key, faults, and a curve")


def are_sound(rows: Array) -> Array:
    """For each row, whether it could be a run-up."""
    timed = (
        (rows[:, [LENGTH, LIFE]] > 1e-3).all(axis=1) & (rows[:, POWER] >= 1) & (rows[:, POWER] <= POWERS[-1])
    )
    shown = (np.abs(rows[:, len(FIGURES) :]) >= 1).any(axis=1)
    result: Array = timed & shown & ~(np.abs(rows) > _LARGEST).any(axis=1)
    return result


def run_up(bins: Array, width: int, first: int = 0, born: float = 0) -> Array | None:
    """The run-up to a trouble in ``bins[first:]``, as a row of ``RunUps``. None if it came with no warning.

    ``bins`` are a trail's, with ``width`` departures, up to the repair. That life began at ``born``.
    """
    departures = np.nan_to_num(bins[:, TIMES : TIMES + width])
    if (last := _failure(departures, bins[:, COUNT])) < first:
        return None
    end = np.median(departures[max(last + 1 - _LATEST, 0) : last + 1], axis=0)
    if np.abs(end).max() < _LEAST_DEPARTURE:
        return None
    index = end / (end @ end)
    lasted = bins[last, END] - (bins[first - 1, END] if first else 0)
    # Earlier troubles spoil the fit, but slow wear may have begun long before it was plain.
    rows = (
        _fitted(Progress(bins[: last + 1], index, born, within), index) for within in (3 * lasted, np.inf)
    )
    return next((row for row in rows if row is not None), None)


def _fitted(progress: Progress, index: Array) -> Array | None:
    if len(progress.lags) < LEAST_BINS or not progress.lags[-3] > 0:
        return None
    # A high power with an onset before the machine was new stands for wear that grows exponentially.
    curves = progress.curves(index, (progress.lags[-3], 4 * progress.age))
    shape = curves.shape(progress.lags, curves.best())
    if not curves.shows_wear(STEP) or progress.bins[shape > 0.1, COUNT].sum() < LEAST_BINS:
        return None

    chances = np.exp(curves.fit[:, WORN])
    length = np.exp(np.average(np.log(curves.lengths), weights=chances.sum(axis=1)))
    power = np.exp(np.average(np.log(POWERS[WORN]), weights=chances.sum(axis=0)))
    ends = progress.growth(index, curves)
    ends[np.isnan(progress.bins[-LEAST_BINS:, TIMES : TIMES + len(index)]).all(axis=0)] = np.nan
    row = np.array([length, np.clip(power, 1, POWERS[-1]), progress.age, *ends], np.float32)
    return row if are_sound(row[None])[0] else None


def _failure(departures: Array, counts: Array) -> int:
    """The last bin that is clearly off, or -1."""
    sizes = np.abs(departures).max(axis=1, initial=0)
    off = np.flatnonzero(sizes > _LEAST_DEPARTURE + 3 / np.sqrt(np.maximum(counts, 1)))
    if not len(off):
        return -1
    last = int(off[-1])
    # The last of them may hold the repair, or a machine that has already given up.
    recent = sizes[max(last + 1 - _LATEST, 0) : last + 1]
    if fallen := int(np.argmax(recent[::-1] >= np.median(recent) / 2)):
        return last - fallen
    hidden_by_noise = (
        sizes[last:].mean() > max(sizes[last] / 2, _LEAST_DEPARTURE) and sizes[-1] > sizes[last] / 3
    )
    return len(sizes) - 1 if hidden_by_noise else last
