"""A centrifugal pump on a variable-speed motor: what its sensors read, given its load and its faults."""

import numpy as np
from numpy.random import Generator

from agent.monitor.frames import Floats
from agent.simulator.scenario import HOUR
from agent.simulator.signals import lagged, wander

RATED_SPEED = 1450.0  # rpm
LOADS = (0.72, 0.86, 1.0)  # the drive's usual set points, as shares of the rated speed

# Channel -> (the sensor's noise, its decimals).
_SENSORS = {
    "speed": (2.0, 0),  # rpm
    "flow": (0.4, 1),  # m3/h
    "suction": (0.01, 3),  # bar
    "pressure": (0.02, 3),  # bar
    "current": (0.08, 2),  # A
    "motor_temp": (0.2, 1),  # degrees Celsius
    "bearing_temp": (0.2, 1),  # degrees Celsius
    "vibration": (0.04, 3),  # mm/s RMS
    "shock": (0.015, 3),  # g RMS, at high frequencies
}
PUMP_CHANNELS = tuple(_SENSORS)

# What each fault adds at the point of failure, as a share of the healthy value.
# For a temperature that is the heat which drives it; for pressure it is the pump's head.
_SIGNATURES = {
    "bearing": {"shock": 2.5, "vibration": 0.5, "bearing_temp": 0.7, "current": 0.02},
    "imbalance": {"vibration": 1.8, "bearing_temp": 0.12, "shock": 0.15},
    "cavitation": {"suction": -0.45, "flow": -0.1, "pressure": -0.12, "shock": 1.2, "vibration": 0.35},
    "leak": {"flow": -0.22, "pressure": -0.14, "current": 0.05},
    "cooling": {"motor_temp": 0.65, "bearing_temp": 0.2},
}
FAULTS = tuple(_SIGNATURES)
SIGNATURES = np.array(
    [[effects.get(name, 0.0) for name in PUMP_CHANNELS] for effects in _SIGNATURES.values()]
)


def read_sensors(
    rng: Generator, interval: float, load: Floats, room: Floats, condition: dict[str, Floats]
) -> dict[str, Floats]:
    """Each channel's readings, from the load, the room's temperature and a factor on each healthy value."""
    # No two machines are alike: each has its own size, mounting and cooling.
    build = rng.lognormal(0.0, 0.12, len(PUMP_CHANNELS))
    gain = {name: size * condition[name] for name, size in zip(PUMP_CHANNELS, build, strict=True)}

    # Valves downstream move the duty point along the pump's curve, and so move several channels together.
    duty = 1 + 0.02 * wander(rng, load.shape, HOUR / interval)
    tank = 1 + 0.015 * wander(rng, load.shape, 2 * HOUR / interval)
    roughness = 1 + 0.04 * wander(rng, load.shape, HOUR / 2 / interval)

    # The affinity laws: flow goes with speed, head with its square, and power with its cube.
    head = 4.2 * load**2 * (1.25 - 0.25 * duty**2)
    power = load**3 * (0.55 + 0.45 * duty)
    running = load > 0
    suction = (1.3 * tank - 0.2 * (load * duty) ** 2) * gain["suction"]
    current = 21 * running * (0.3 + 0.7 * power) * gain["current"]
    motor_heat = 38 * (current / (21 * build[PUMP_CHANNELS.index("current")])) ** 2
    true = {
        "speed": RATED_SPEED * load,
        "flow": 60 * load * duty * gain["flow"],
        "suction": suction,
        "pressure": suction + head * gain["pressure"],
        "current": current,
        "motor_temp": lagged(room + (6 * running + motor_heat) * gain["motor_temp"], HOUR / 4 / interval),
        "bearing_temp": lagged(room + 26 * load * gain["bearing_temp"], HOUR / 4 / interval),
        "vibration": 0.08 + 1.9 * load**1.5 * roughness * gain["vibration"],
        "shock": 0.03 + 0.45 * load * roughness * gain["shock"],
    }
    readings = {}
    for name, (noise, decimals) in _SENSORS.items():
        reading = true[name] + noise * rng.standard_normal(len(load))
        readings[name] = np.round(reading if name.endswith("_temp") else np.abs(reading), decimals)
    return readings
