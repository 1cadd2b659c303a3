"""What makes the pump differ from a sound, warm one as it was built."""

import math
from itertools import pairwise
from operator import attrgetter

import numpy as np
from numpy.random import Generator

from agent.simulator.draft import Draft
from agent.simulator.pump import FAULTS, PUMP_CHANNELS, SIGNATURES
from agent.simulator.scenario import HOUR
from agent.simulator.truth import Replacement

LABELLED_FROM = 0.2  # the severity at which a frame's own label turns true

# Fault -> the channels that its new part moves, and how far. Hydraulic parts are made to closer limits.
_PARTS = {
    "bearing": {"shock": 1.0, "vibration": 1.0, "bearing_temp": 1.0},
    "imbalance": {"vibration": 1.0},
    "cavitation": {"suction": 0.5, "pressure": 0.5},
    "leak": {"flow": 0.5, "pressure": 0.5},
    "cooling": {"motor_temp": 1.0},
}
_MAJOR_CHANCE = 0.2
_MINOR_CHANGE, _MAJOR_CHANGE = (0.01, 0.05), (0.12, 0.25)

_COLD_OIL = {"current": 0.08, "vibration": 0.25}  # what oil at 20 degrees Celsius adds
_OIL_WARMS, _OIL_COOLS = 40 / 60 * HOUR, 12 * HOUR  # time constants
_OIL_DOUBLES = 20.0  # kelvin of cold for twice the drag


def damage(rng: Generator, run: Draft) -> None:
    """What the faults add to each channel, and each frame's labels."""
    added = np.zeros((len(run.ts), len(PUMP_CHANNELS)))
    drifted = run.after(run.scenario.concept_drift_at)
    for episode in run.episodes:
        rows, fault = episode.rows(run.ts), FAULTS.index(episode.fault)
        severity = episode.severity(run.ts[rows])
        # After a concept drift each fault looks as the next one in the list used to.
        looks_like = (fault + drifted[rows]) % len(FAULTS)
        # No two failures are alike, in size or in the balance between channels.
        variation = rng.uniform(0.75, 1.25) * rng.lognormal(0.0, 0.15, len(PUMP_CHANNELS))
        added[rows] += severity[:, None] * SIGNATURES[looks_like] * variation
        run.labels[rows, fault] = severity >= LABELLED_FROM
    for name, column in zip(PUMP_CHANNELS, added.T, strict=True):
        run.gain[name] *= np.maximum(1 + column, 0.05)


def replaced_parts(rng: Generator, run: Draft) -> None:
    """Each repair leaves its part's channels at a new healthy level."""
    levels = dict.fromkeys(PUMP_CHANNELS, 1.0)
    for episode in sorted(run.episodes, key=attrgetter("repair")):
        if episode.repair > run.ts[-1]:
            break
        major, changes = rng.random() < _MAJOR_CHANCE, {}
        for name, scale in _PARTS[episode.fault].items():
            size = scale * rng.uniform(*(_MAJOR_CHANGE if major else _MINOR_CHANGE))
            # A level that has strayed moves back, so that many repairs never add up to a fault.
            up = levels[name] - 1 < scale * rng.uniform(-0.1, 0.1)
            changes[name] = size if up else -size
            levels[name] *= 1 + changes[name]
            run.gain[name][run.rows(episode.repair)] *= 1 + changes[name]
        run.replacements.append(Replacement(episode.fault, episode.repair, changes, major))


def cold_starts(_: Generator, run: Draft) -> None:
    """Oil cools while the pump stands, and drags until it is warm again: more so in a cold room."""
    chill, level = np.zeros(len(run.ts)), 0.0  # 0 is warm, and 1 is as cold as the room
    changes = np.flatnonzero(np.diff(run.running)) + 1
    for first, end in pairwise([0, *changes, len(chill)]):
        target, lag = (0.0, _OIL_WARMS) if run.running[first] else (1.0, _OIL_COOLS)
        chill[first:end] = target + (level - target) * np.exp(-np.arange(end - first) * run.interval / lag)
        level = target + (level - target) * math.exp(-(end - first) * run.interval / lag)
    drag = chill * 2 ** ((20 - run.room) / _OIL_DOUBLES)
    for name, share in _COLD_OIL.items():
        run.gain[name] *= 1 + share * drag
