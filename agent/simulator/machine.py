"""One machine's run, and the truth about it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.monitor.frames import Floats, Frames
from agent.simulator.draft import Draft
from agent.simulator.models import AWKWARD, PLAIN, Stream
from agent.simulator.pump import FAULTS
from agent.simulator.scenario import Scenario
from agent.simulator.truth import Glitch, Replacement
from agent.simulator.wear import Episode, WorkOrder, draw_episodes, draw_orders


@dataclass(frozen=True)
class Machine:
    """A run of n frames, and the truth about it. Frames lost in a gap have no row."""

    name: str
    channels: tuple[str, ...]
    ts: Floats  # (n,) Unix seconds
    readings: Floats  # (n, channels); NaN is missing
    labels: NDArray[np.bool_]  # (n, FAULTS)
    episodes: list[Episode]
    orders: list[WorkOrder]
    glitches: list[Glitch]
    replacements: list[Replacement]

    def frames(self, *, labelled: bool) -> Frames:
        """The run as a monitor takes it."""
        labels = self.labels.astype(float) if labelled else np.full(self.labels.shape, math.nan)
        return Frames(self.ts, np.full(len(self.ts), math.nan), self.readings, labels)

    def frame_objects(self, *, labelled: bool) -> Iterator[dict[str, Any]]:
        """The run as a sensor sends it. A missing reading is None."""
        for ts, readings, labels in zip(self.ts, self.readings, self.labels, strict=True):
            values = [None if math.isnan(value) else value for value in readings.tolist()]
            frame: dict[str, Any] = {"ts": float(ts), **dict(zip(self.channels, values, strict=True))}
            if labelled:
                frame["labels"] = dict(zip(FAULTS, labels.tolist(), strict=True))
            yield frame


class _Generator(np.random.Generator):
    """NumPy's default generator with its `spawn`, which Debian bookworm's NumPy 1.24 lacks."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        super().__init__(np.random.PCG64(seed))
        self._seed = seed

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return [_Generator(seed) for seed in self._seed.spawn(n_children)]


def simulate(scenario: Scenario, number: int = 1) -> Machine:
    """Machine `number` of the scenario's fleet. The same arguments give the same run."""
    name, model = f"pump{number}", PLAIN if scenario.plain else AWKWARD
    streams = _Generator(np.random.SeedSequence([scenario.seed, number])).spawn(len(Stream))
    run = Draft(scenario, draw_episodes(streams[Stream.WEAR], scenario, FAULTS))
    for stream, mechanism in model.mechanisms.items():
        mechanism(streams[stream], run)
    return Machine(
        name=name,
        channels=model.channels,
        ts=run.ts[run.recorded],
        readings=np.column_stack([run.readings.pop(channel)[run.recorded] for channel in model.channels]),
        labels=run.labels[run.recorded],
        episodes=run.episodes,
        orders=draw_orders(streams[Stream.ORDERS], scenario, name, run.episodes),
        glitches=sorted(run.glitches, key=attrgetter("start")),
        replacements=run.replacements,
    )
