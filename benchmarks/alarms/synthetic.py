"""Made-up readings. Sigma is the standard deviation of a channel's own noise, which is 1."""

import numpy as np
from scipy.signal import lfilter

from agent.monitor.events import AlarmEvent, Event
from agent.monitor.frames import Floats
from agent.simulator.scenario import DAY, HOUR, YEAR, Scenario

CONTEXT = ["load", "ambient", "speed", "humidity", "voltage"]


def times(days: float, interval: float) -> Floats:
    return Scenario.start + np.arange(0, days * DAY, interval, dtype=float)


def numbered(width: int) -> list[str]:
    """Names that say nothing of what the channels measure."""
    return [f"c{number}" for number in range(width)]


def noise(rng: np.random.Generator, count: int, width: int, correlation: float) -> Floats:
    """`correlation` is that of each row with the last."""
    first = rng.standard_normal((1, width))
    white = rng.standard_normal((count, width))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=0, zi=correlation * first)[0]


def conditions(rng: np.random.Generator, ts: Floats) -> Floats:
    """A column for each of `CONTEXT`. The load moves every four hours; the weather has days and seasons."""
    age, interval = ts - ts[0], ts[1] - ts[0]
    spell = (age // (4 * HOUR)).astype(int)
    load, speed = rng.uniform(40, 100, (2, spell[-1] + 1))[:, spell]
    fronts, damp, mains = noise(rng, len(ts), 3, np.exp(-interval / (4 * DAY))).T
    ambient = 15 - 8 * np.cos(2 * np.pi * age / YEAR) - 2 * np.cos(2 * np.pi * age / DAY) + 2.5 * fronts
    exact = np.column_stack([load, ambient, 15 * speed, 55 + 8 * damp, 400 + 3 * mains])
    return exact + 0.1 * rng.standard_normal(exact.shape)


def response(rng: np.random.Generator, ts: Floats, context: Floats, width: int) -> Floats:
    """What channels read under `conditions`: they follow the weather, and lag the load by half an hour."""
    kept = np.exp(-(ts[1] - ts[0]) / (HOUR / 2))
    heat = lfilter([1 - kept], [1, -kept], context[:, 0], zi=kept * context[:1, 0])[0]
    by_load, by_weather = rng.uniform(0.1, 0.4, width), rng.uniform(0.5, 1, width)
    return np.outer(heat, by_load) + np.outer(context[:, 1], by_weather)


def nuisances(events: list[Event]) -> list[Event]:
    """What would disturb someone: alarms that rise, and advisories of drift."""
    return [event for event in events if not isinstance(event, AlarmEvent) or event.change == "raised"]
