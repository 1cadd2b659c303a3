"""Lag and correlated noise, on arrays whose first axis is time."""

import math

import numpy as np
from numpy.random import Generator

from agent.monitor.frames import Floats


def lagged(target: Floats, frames: float) -> Floats:
    """Follow `target` with a first-order lag whose time constant is `frames`, starting settled."""
    keep = math.exp(-1 / frames)
    drive = (1 - keep) * target
    drive[0] = target[0]
    return _decaying_sum(drive, keep)


def wander(rng: Generator, shape: tuple[int, ...], frames: float) -> Floats:
    """Gaussian noise of unit variance whose correlation time is `frames`."""
    keep = math.exp(-1 / frames)
    drive: Floats = rng.standard_normal(shape)
    drive[1:] *= math.sqrt(1 - keep**2)
    return _decaying_sum(drive, keep)


def _decaying_sum(values: Floats, keep: float) -> Floats:
    """y[i] = keep * y[i - 1] + values[i], in place, by doubling the reach of each pass."""
    reach = 1
    while reach < len(values) and keep > np.finfo(float).eps:
        values[reach:] += keep * values[:-reach]
        reach, keep = 2 * reach, keep * keep
    return values
