"""Sound readings that move as real ones do."""

import numpy as np
from scipy.signal import lfilter


def slow_plant(rng, count, width):
    """At 1 Hz: a daily cycle, three shared loads, own drift and noise."""

    def drift(columns, seconds):
        kept = np.exp(-1 / seconds)
        white = rng.standard_normal((count + 10 * seconds, columns))
        return lfilter([np.sqrt(1 - kept**2)], [1, -kept], white, axis=0)[-count:]

    day = 2 * np.sin(np.arange(count)[:, None] * 2 * np.pi / 86400 + rng.random(width))
    loads = drift(3, 1800) @ rng.standard_normal((3, width))
    return day + loads + 0.3 * drift(width, 600) + 0.2 * rng.standard_normal((count, width))
