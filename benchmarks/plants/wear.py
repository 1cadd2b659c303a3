"""Wear planted in a real log: the one kind of fault whose time and size are known exactly."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.plants.logs import DAY, Log, Plant

_UNTOUCHED_SHARE = 0.15  # of the log, at its start
_SPACING = 2.5  # ramp lengths, from one start to the next
_JUDGED_SHARE = 0.2  # of a ramp, at its end
_LEAST_JUDGED_ROWS = 30


@dataclass(frozen=True)
class Worn:
    log: Log
    judged: list[np.ndarray]  # for each ramp, the rows on which it should be in alarm


def plant_wear(log: Log, plant: Plant, rng: np.random.Generator) -> Worn:
    """Each ramp vanishes at its top, as after a repair that nobody reported."""
    if not plant.wear:
        return Worn(log, [])
    wear, readings, judged = plant.wear, log.readings.copy(), []
    length = wear.days * DAY
    earliest = log.ts[0] + _UNTOUCHED_SHARE * (log.ts[-1] - log.ts[0]) + rng.uniform(0, length)
    for start, top in _stretches(log, log.healthy(plant), earliest, length):
        rows = log.between(start, start + length)
        rise = wear.kelvin * (log.ts[rows] - start) / length
        for channel in wear.places[rng.integers(len(wear.places))]:
            column = log.channels.index(channel)
            readings[rows, column] = np.round(readings[rows, column] + rise, 2)
        judged.append(top)
    return Worn(replace(log, readings=readings), judged)


def _stretches(
    log: Log, healthy: np.ndarray, start: float, length: float
) -> Iterator[tuple[float, np.ndarray]]:
    """The start and the last rows of each healthy stretch that has rows enough to judge a ramp by."""
    while (end := start + length) < log.ts[-1]:
        top = np.flatnonzero(log.between(end - _JUDGED_SHARE * length, end))
        usable = len(top) >= _LEAST_JUDGED_ROWS and healthy[log.between(start, end)].all()
        if usable:
            yield start, top
        start += length * (_SPACING if usable else 0.25)
