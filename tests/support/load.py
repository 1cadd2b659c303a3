"""A wide asset and its frames, for measuring the service."""

import msgspec
import numpy as np

from tests.support.pump import START

CHANNELS, LABELS = [f"c{n}" for n in range(30)], [f"f{n}" for n in range(8)]


def wide_asset(name, more="", baseline="1h"):
    """30 channels and 8 labels. A reading over 500 on `c0` raises `limit:c0`."""
    names = f"[assets.{name}]\nchannels = {CHANNELS}\nlabels = {LABELS}\n"
    return f'{names}limits.c0.high = 500\nbaseline.duration = "{baseline}"\n{more}\n'


class Load:
    """A frame a second. Each fault moves three channels, and comes in episodes of 200 frames."""

    def __init__(self, seed=0):
        self.random, self.sent = np.random.default_rng(seed), 0
        self._effects = np.zeros((len(LABELS), len(CHANNELS)))
        for effect in self._effects:
            effect[self.random.choice(len(CHANNELS), 3, replace=False)] = 4

    def frames(self, count, *, labelled=True, faults=0.1, over_limit=False):
        episodes = self.random.random((count // 200 + 1, len(LABELS))) < faults
        truth = np.repeat(episodes, 200, axis=0)[:count]
        readings = (50 + self.random.normal(size=(count, len(CHANNELS))) + truth @ self._effects).round(3)
        readings[:, 0] += 1000 * over_limit
        frames = []
        for values, present in zip(readings.tolist(), truth.tolist(), strict=True):
            frames.append({"ts": START + self.sent, **dict(zip(CHANNELS, values, strict=True))})
            if labelled:
                frames[-1]["labels"] = dict(zip(LABELS, present, strict=True))
            self.sent += 1
        return frames

    def lines(self, count, **how):
        return [msgspec.json.encode(frame) + b"\n" for frame in self.frames(count, **how)]
