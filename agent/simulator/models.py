"""The two pumps, each as its channels and the mechanisms that make them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto

from numpy.random import Generator

from agent.simulator import condition, duty, glitches, instruments, room
from agent.simulator.draft import Draft
from agent.simulator.pump import PUMP_CHANNELS

CHANNELS = (*PUMP_CHANNELS, "ambient", "speed_setpoint", "running", "energy_total", "run_hours")


class Stream(IntEnum):
    """Each concern's own random numbers. Add new ones last: the order is part of what a seed means."""

    WEAR = 0
    ORDERS = auto()
    SHIFTS = auto()
    CLIMATE = auto()
    DAMAGE = auto()
    SENSORS = auto()
    STOPS = auto()
    WEATHER = auto()
    PARTS = auto()
    OIL = auto()
    AMBIENT = auto()
    DRIVE = auto()
    COUNTERS = auto()
    GAPS = auto()
    BAD_READINGS = auto()


@dataclass(frozen=True)
class PumpModel:
    """The mechanisms act in their order here, each on what the earlier ones left."""

    channels: tuple[str, ...]
    mechanisms: dict[Stream, Callable[[Generator, Draft], None]]


PLAIN = PumpModel(
    PUMP_CHANNELS,
    {
        Stream.SHIFTS: duty.steady_shifts,
        Stream.CLIMATE: room.climate,
        Stream.DAMAGE: condition.damage,
        Stream.SENSORS: instruments.pump_sensors,
    },
)
AWKWARD = PumpModel(
    CHANNELS,
    {
        Stream.SHIFTS: duty.changing_shifts,
        Stream.STOPS: duty.long_stops,
        Stream.CLIMATE: room.climate,
        Stream.WEATHER: room.weather,
        Stream.DAMAGE: condition.damage,
        Stream.PARTS: condition.replaced_parts,
        Stream.OIL: condition.cold_starts,
        Stream.SENSORS: instruments.pump_sensors,
        Stream.AMBIENT: instruments.room_sensor,
        Stream.DRIVE: instruments.drive_signals,
        Stream.COUNTERS: instruments.counters,
        Stream.GAPS: glitches.gaps,
        Stream.BAD_READINGS: glitches.bad_readings,
    },
)
