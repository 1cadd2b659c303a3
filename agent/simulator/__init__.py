"""A seeded pump and motor that wear, fail and are repaired.

``simulate(Scenario(duration="365d"), number)`` is one machine's year, and `monitor_settings` suits it.
"""

from agent.simulator.machine import Machine, simulate
from agent.simulator.models import CHANNELS
from agent.simulator.pump import FAULTS
from agent.simulator.scenario import Scenario
from agent.simulator.settings import monitor_settings
from agent.simulator.truth import Glitch, Replacement
from agent.simulator.wear import Episode, WorkOrder

__all__ = [
    "CHANNELS",
    "FAULTS",
    "Episode",
    "Glitch",
    "Machine",
    "Replacement",
    "Scenario",
    "WorkOrder",
    "monitor_settings",
    "simulate",
]
