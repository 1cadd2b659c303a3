"""What the sensors, the drive and the meters report while they work."""

import math

import numpy as np
from numpy.random import Generator

from agent.simulator.draft import Draft
from agent.simulator.pump import RATED_SPEED, read_sensors
from agent.simulator.scenario import HOUR

_METER_SHIFT = 1.15
_KILOWATTS_PER_AMP = math.sqrt(3) * 0.4 * 0.85  # three phases at 400 V, with the motor's power factor
_ENERGY_ROLLOVER = 100_000.0  # kWh
_RESET_CHANCE = 0.25


def pump_sensors(rng: Generator, run: Draft) -> None:
    run.gain["flow"][run.after(run.scenario.meter_shift_at)] *= _METER_SHIFT
    run.readings |= read_sensors(rng, run.interval, run.setpoint * run.running, run.room, run.gain)


def room_sensor(rng: Generator, run: Draft) -> None:
    run.readings["ambient"] = np.round(run.room + 0.2 * rng.standard_normal(len(run.ts)), 1)


def drive_signals(_: Generator, run: Draft) -> None:
    run.readings["speed_setpoint"] = np.round(RATED_SPEED * run.setpoint)
    run.readings["running"] = run.running.astype(float)


def counters(rng: Generator, run: Draft) -> None:
    """Neither starts at zero. The energy total rolls over, and a fitter sometimes resets the hours."""
    worked = run.running * run.interval / HOUR
    used = _KILOWATTS_PER_AMP * run.readings["current"] * worked
    energy = rng.uniform(0, _ENERGY_ROLLOVER) + np.cumsum(used)
    hours = rng.uniform(500, 20_000) + np.cumsum(worked)
    for repair in sorted(episode.repair for episode in run.episodes):
        since = hours[run.rows(repair)]
        if rng.random() < _RESET_CHANCE and len(since):
            since -= since[0]
    run.readings["energy_total"] = np.round(np.round(energy, 1) % _ENERGY_ROLLOVER, 1)
    run.readings["run_hours"] = np.round(hours, 2)
