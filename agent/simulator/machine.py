"""One machine's run: its shifts, its room and its wear, put through the pump."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from agent.monitor.frames import Floats, Frames
from agent.simulator.pump import CHANNELS, FAULTS, LOADS, SIGNATURES, read_sensors
from agent.simulator.scenario import DAY, HOUR, Scenario
from agent.simulator.signals import wander
from agent.simulator.wear import Episode, WorkOrder, draw_episodes, draw_orders
from agent.times import Duration, seconds

LABELLED_FROM = 0.2  # the severity at which a frame's own label turns true
_STOP_CHANCE = 0.15
_ROOM_SHIFT = 10.0  # kelvin, at an input drift


@dataclass(frozen=True)
class Machine:
    """A run of n frames, and the truth about it."""

    name: str
    ts: Floats  # (n,) Unix seconds
    readings: Floats  # (n, CHANNELS)
    labels: NDArray[np.bool_]  # (n, FAULTS)
    episodes: list[Episode]
    orders: list[WorkOrder]

    def frames(self, *, labelled: bool) -> Frames:
        """The run as a monitor takes it."""
        labels = self.labels.astype(float) if labelled else np.full(self.labels.shape, math.nan)
        return Frames(self.ts, np.full(len(self.ts), math.nan), self.readings, labels)

    def frame_objects(self, *, labelled: bool) -> Iterator[dict[str, Any]]:
        """The run as a sensor sends it."""
        for ts, readings, labels in zip(self.ts, self.readings, self.labels, strict=True):
            frame = {"ts": float(ts), **dict(zip(CHANNELS, readings.tolist(), strict=True))}
            if labelled:
                frame["labels"] = dict(zip(FAULTS, labels.tolist(), strict=True))
            yield frame


def simulate(scenario: Scenario, number: int = 1) -> Machine:
    """Machine `number` of the scenario's fleet. The same arguments give the same run."""
    # A stream for each concern, so that changing one setting leaves the others' draws alone.
    wear, paperwork, shifts, weather, effects, sensors = np.random.default_rng([scenario.seed, number]).spawn(
        6
    )
    name, interval = f"pump{number}", seconds(scenario.interval)
    ts = scenario.start + interval * np.arange(scenario.frames, dtype=np.float64)
    episodes = draw_episodes(wear, scenario, FAULTS)
    damage, labels = _damage(effects, scenario, ts, episodes)
    readings = read_sensors(
        sensors, interval, _load(shifts, ts, episodes), _room(weather, scenario, ts), damage
    )
    return Machine(name, ts, readings, labels, episodes, draw_orders(paperwork, scenario, name, episodes))


def _load(rng: Generator, ts: Floats, episodes: list[Episode]) -> Floats:
    """Spells of 2 to 8 hours, each at a set point or stopped. A repair stops the machine too."""
    count = int((ts[-1] - ts[0]) / (2 * HOUR)) + 1
    length, pick, stop = rng.random((count, 3)).T
    loads = np.array(LOADS)[(pick * len(LOADS)).astype(int)]
    loads[1:] *= stop[1:] > _STOP_CHANCE
    load: Floats = loads[np.searchsorted(np.cumsum((2 + 6 * length) * HOUR), ts - ts[0])]
    for episode in episodes:
        load[slice(*np.searchsorted(ts, [episode.repair, episode.restart]))] = 0
    return load


def _room(rng: Generator, scenario: Scenario, ts: Floats) -> Floats:
    """The room's temperature: warmest at 15:00 UTC, and in July."""
    mean = rng.uniform(16, 24)
    daily = np.cos(2 * np.pi * (ts - 15 * HOUR) / DAY)
    yearly = np.cos(2 * np.pi * (ts - 200 * DAY) / (365.2425 * DAY))
    draughts = wander(rng, ts.shape, 3 * HOUR / seconds(scenario.interval))
    shifted = _after(scenario, scenario.input_drift_at, ts)
    room: Floats = mean + 1.2 * daily + scenario.season * yearly + 0.5 * draughts + _ROOM_SHIFT * shifted
    return room


def _damage(
    rng: Generator, scenario: Scenario, ts: Floats, episodes: list[Episode]
) -> tuple[Floats, NDArray[np.bool_]]:
    """What the faults add to each channel, and each frame's labels."""
    damage = np.zeros((len(ts), len(CHANNELS)))
    labels = np.zeros((len(ts), len(FAULTS)), dtype=bool)
    for episode in episodes:
        rows, fault = episode.rows(ts), FAULTS.index(episode.fault)
        severity = episode.severity(ts[rows])
        # After a concept drift each fault looks as the next one in the list used to.
        looks_like = (fault + _after(scenario, scenario.concept_drift_at, ts[rows])) % len(FAULTS)
        # No two failures are alike, in size or in the balance between channels.
        variation = rng.uniform(0.75, 1.25) * rng.lognormal(0.0, 0.15, len(CHANNELS))
        damage[rows] += severity[:, None] * SIGNATURES[looks_like] * variation
        labels[rows, fault] = severity >= LABELLED_FROM
    return damage, labels


def _after(scenario: Scenario, moment: Duration | None, ts: Floats) -> NDArray[np.bool_]:
    return ts >= (math.inf if moment is None else scenario.start + seconds(moment))
