"""How to monitor a simulated pump."""

import json
import tomllib
from itertools import pairwise

import msgspec

from agent.monitor.settings import MonitorSettings
from agent.simulator.pump import CHANNELS, FAULTS, LOADS, RATED_SPEED

_EDGES = [round(RATED_SPEED * (low + high) / 2) for low, high in pairwise(LOADS)]

# The body of an `[assets.NAME]` table. An hour is four of the motor's thermal time constants.
ASSET_TOML = f"""\
channels = {json.dumps(CHANNELS)}
labels = {json.dumps(FAULTS)}
run = {{ channel = "speed", above = 300, settle = "1h" }}
regime = {{ channel = "speed", edges = {_EDGES}, settle = "1h" }}
"""


def monitor_settings() -> MonitorSettings:
    """The channels, faults, run gate and regimes; all else is at its default."""
    return msgspec.convert(tomllib.loads(ASSET_TOML), MonitorSettings)


def config_text(device: str, machine: str) -> str:
    """A complete config for a device with this one machine. It keeps its state beside the file."""
    return f'device = "{device}"\nstate_dir = "{device}-state"\n\n[assets.{machine}]\n{ASSET_TOML}'
