"""The temperature of the room that the pump stands in."""

import numpy as np
from numpy.random import Generator

from agent.simulator.draft import Draft
from agent.simulator.scenario import DAY, HOUR, YEAR
from agent.simulator.signals import lagged, wander

_INPUT_DRIFT = 10.0  # kelvin
_FRONTS = 2.5  # kelvin


def climate(rng: Generator, run: Draft) -> None:
    """Warmest at 15:00 UTC and in July, with draughts."""
    mean = rng.uniform(16, 24)
    daily = np.cos(2 * np.pi * (run.ts - 15 * HOUR) / DAY)
    yearly = np.cos(2 * np.pi * (run.ts - 200 * DAY) / YEAR)
    draughts = wander(rng, run.ts.shape, 3 * HOUR / run.interval)
    shifted = run.after(run.scenario.input_drift_at)
    run.room = mean + 1.2 * daily + run.scenario.season_swing * yearly + 0.5 * draughts
    run.room += _INPUT_DRIFT * shifted


def weather(rng: Generator, run: Draft) -> None:
    """Fronts that last for days, smoothed by the walls. They are drawn by the hour, whatever the interval."""
    hours = (run.ts - run.ts[0]) / HOUR
    fronts = lagged(wander(rng, (int(hours[-1]) + 2,), 4 * DAY / HOUR), 12)
    run.room += _FRONTS * np.interp(hours, np.arange(len(fronts)), fronts)
