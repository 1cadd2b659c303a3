"""A run while it is being made."""

import math

import numpy as np
from numpy.typing import NDArray

from agent.monitor.frames import Floats
from agent.simulator.pump import FAULTS, PUMP_CHANNELS
from agent.simulator.scenario import Scenario
from agent.simulator.truth import Glitch, Replacement
from agent.simulator.wear import Episode
from agent.times import Duration, seconds


class Draft:
    """What the mechanisms fill in, one after another. Each array has a row for every tick of the clock."""

    def __init__(self, scenario: Scenario, episodes: list[Episode]) -> None:
        count = scenario.frames
        self.scenario, self.episodes = scenario, episodes
        self.interval = seconds(scenario.interval)
        self.ts: Floats = scenario.start + self.interval * np.arange(count, dtype=np.float64)

        # What the pump is put through.
        self.setpoint: Floats = np.zeros(count)  # a share of the rated speed, which holds through a stop
        self.running = np.ones(count, dtype=bool)
        self.room: Floats = np.zeros(count)
        self.gain = {name: np.ones(count) for name in PUMP_CHANNELS}  # 1 is the sound pump as it was built

        # What is recorded of it.
        self.readings: dict[str, Floats] = {}
        self.recorded = np.ones(count, dtype=bool)

        self.labels = np.zeros((count, len(FAULTS)), dtype=bool)
        self.glitches: list[Glitch] = []
        self.replacements: list[Replacement] = []

    def rows(self, start: float, end: float = math.inf) -> slice:
        return slice(*np.searchsorted(self.ts, [start, end]))

    def after(self, moment: Duration | None) -> NDArray[np.bool_]:
        """The rows from one of the scenario's moments on; none, if it is not set."""
        return self.ts >= (math.inf if moment is None else self.scenario.start + seconds(moment))
