"""When faults begin, how they grow, and the paperwork that follows a repair."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.random import Generator

from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats
from agent.simulator.scenario import DAY, HOUR, Scenario
from agent.times import seconds


@dataclass(frozen=True)
class Episode:
    """One fault's life, in Unix seconds. The machine stands still from `repair` to `restart`."""

    fault: str
    onset: float
    failure: float
    repair: float
    restart: float

    def rows(self, ts: Floats) -> slice:
        return slice(*np.searchsorted(ts, [self.onset, self.repair]))

    def severity(self, ts: Floats) -> Floats:
        """For times within `rows`: 0 at the onset, growing ever faster to 1 at the failure."""
        return np.minimum((ts - self.onset) / (self.failure - self.onset), 1.1) ** 2


@dataclass(frozen=True)
class WorkOrder:
    """What the plant records of an episode, and when that record reaches the agent."""

    id: str
    start: float
    end: float
    fault: str
    arrived: float

    @property
    def label(self) -> Label:
        return Label(self.id, self.start, self.end, {self.fault: True})


def draw_episodes(rng: Generator, scenario: Scenario, faults: tuple[str, ...]) -> list[Episode]:
    """Each fault comes and goes on its own, so they overlap. The last ones may end after the run."""
    # A machine has its weak spots: one or two faults make up most of its failures.
    shares = rng.dirichlet(np.full(len(faults), 0.8))
    end = scenario.start + seconds(scenario.duration)
    wear_time = seconds(scenario.wear_time)
    episodes = []
    for fault, share, own in zip(faults, shares, rng.spawn(len(faults)), strict=True):
        mean_gap = seconds(scenario.fault_every) / share
        sound_from = scenario.start + seconds(scenario.quiet)
        while (onset := sound_from + own.exponential(mean_gap)) < end:
            failure = onset + wear_time * 2 ** own.uniform(-1, 1)
            repair = failure + min(own.uniform(2, 12) * HOUR, wear_time / 10)
            restart = repair + own.uniform(2, 6) * HOUR
            episodes.append(Episode(fault, onset, failure, repair, restart))
            sound_from = restart + wear_time / 4
    return sorted(episodes, key=attrgetter("onset"))


def draw_orders(rng: Generator, scenario: Scenario, name: str, episodes: list[Episode]) -> list[WorkOrder]:
    """The orders that arrive within the run, in that order. Each covers only the last day or so."""
    orders = []
    for number, episode in enumerate(episodes, 1):
        chance, covered, delay = rng.random(), rng.uniform(18, 36) * HOUR, rng.uniform(2, 7) * DAY
        start, arrived = max(episode.repair - covered, episode.onset), episode.repair + delay
        if chance < scenario.order_share and arrived < scenario.start + seconds(scenario.duration):
            orders.append(
                WorkOrder(f"{name}-wo{number}", start // 1, episode.repair // 1, episode.fault, arrived // 1)
            )
    return sorted(orders, key=attrgetter("arrived"))
