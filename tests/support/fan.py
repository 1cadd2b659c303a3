"""A sound fan out of doors, whose bearing follows its speed with a lag, and the weather."""

import numpy as np
from scipy.signal import lfilter

from tests.support.monitors import wander

DAY = 144  # frames, ten minutes apart


def fan(days, seed=0, speed=None, season=10):
    rng, count = np.random.default_rng(seed), int(days * DAY)
    day = np.arange(count) / DAY
    ambient = 12 + season * np.cos(day / 58) + 3 * np.sin(2 * np.pi * day) + 2 * wander(rng, count, 0.997)
    speed = 1100 + 150 * wander(rng, count, 0.95) if speed is None else speed + rng.normal(0, 2, count)
    heat = lfilter([0.2], [1, -0.8], np.append([speed[0]] * 50, speed) / 40)[50:]
    return {
        "speed": speed,
        "ambient": ambient,
        "bearing_temp": ambient + heat + rng.normal(0, 0.3, count),
        "vibration": 2 * (speed / 1100) ** 1.5 + rng.normal(0, 0.05, count),
    }


def ramp(readings, start, days, size):
    """Wear that grows to `size` from day `start`, and is then gone."""
    share = (np.arange(len(readings)) / DAY - start) / days
    return readings + np.where((share >= 0) & (share <= 1), size * share, 0)
