"""When the pump runs, and how fast."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from agent.monitor.frames import Floats
from agent.simulator.draft import Draft
from agent.simulator.pump import LOADS
from agent.simulator.scenario import DAY, HOUR, WEEK, YEAR

_STOP_CHANCE = 0.15
_LATE_LOADS = (0.6, 1.07)  # beyond the usual ones, so that the past cannot simply be interpolated
_FRIDAY_EVENING = DAY + 18 * HOUR  # the first one of Unix time
_WEEKEND = 60 * HOUR


def steady_shifts(rng: Generator, run: Draft) -> None:
    """Each spell takes any of the usual set points."""
    _, picks, spell = _work_spells(rng, run)
    run.setpoint = np.array(LOADS)[(picks * len(LOADS)).astype(int)][spell]


def changing_shifts(rng: Generator, run: Draft) -> None:
    """Campaigns of some weeks each favour their own set points. One more joins after some months."""
    (planner,) = rng.spawn(1)
    starts, picks, spell = _work_spells(rng, run)
    loads = np.array([*LOADS, planner.choice(_LATE_LOADS)])
    late_from, begins = planner.uniform(90, 180) * DAY, 0.0
    chosen = np.empty(len(starts))
    while begins <= starts[-1]:
        ends = begins + planner.uniform(2, 6) * WEEK
        weights = 0.1 + planner.dirichlet(np.ones(len(loads)))
        weights[-1] *= begins >= late_from
        within = slice(*np.searchsorted(starts, [begins, ends]))
        chosen[within] = loads[np.searchsorted(np.cumsum(weights), picks[within] * weights.sum())]
        begins = ends
    run.setpoint = chosen[spell]


def long_stops(rng: Generator, run: Draft) -> None:
    """Some weekends, and a holiday each year."""
    weekends, holidays = rng.spawn(2)
    first, last = run.ts[0], run.ts[-1]
    idle = np.zeros(len(run.ts), dtype=bool)
    share = weekends.uniform(0.2, 0.6)
    for friday in np.arange(first - (first - _FRIDAY_EVENING) % WEEK + WEEK, last, WEEK):
        idle[run.rows(friday, friday + _WEEKEND)] = weekends.random() < share
    for start in np.arange(first + holidays.uniform(60, 340) * DAY, last, YEAR):
        idle[run.rows(start, start + holidays.uniform(9, 16) * DAY)] = True
    # A pump does not fail while it stands idle, and a failure that nobody could see would spoil a score.
    for episode in run.episodes:
        idle[run.rows(episode.failure - (episode.failure - episode.onset) / 3, episode.repair)] = False
    run.running &= ~idle


def _work_spells(rng: Generator, run: Draft) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Divide the run into spells of 2 to 8 hours, and stop the pump for some of them and for its repairs.

    Returns each spell's start from the run's, a draw in [0, 1) for its set point, and each row's spell.
    """
    elapsed = run.ts - run.ts[0]
    length, picks, stop = rng.random((int(elapsed[-1] / (2 * HOUR)) + 1, 3)).T
    ends = np.cumsum((2 + 6 * length) * HOUR)
    spell = np.searchsorted(ends, elapsed)
    run.running &= (stop > _STOP_CHANCE)[spell] | (spell == 0)
    for episode in run.episodes:
        run.running[run.rows(episode.repair, episode.restart)] = False
    return np.append(0.0, ends[:-1]), picks, spell
