"""How to monitor a simulated pump."""

import json
import tomllib
from itertools import pairwise

import msgspec

from agent.monitor.settings import MonitorSettings
from agent.simulator.models import AWKWARD, PLAIN
from agent.simulator.pump import FAULTS, LOADS, RATED_SPEED

_EDGES = [round(RATED_SPEED * (low + high) / 2) for low, high in pairwise(LOADS)]

# An hour is four of the motor's thermal time constants.
_RUN_GATE = 'run = { channel = "speed", above = 300, settle = "1h" }\n'
_REGIMES = f'regime = {{ channel = "speed", edges = {_EDGES}, settle = "1h" }}\n'


def asset_toml(*, plain: bool = False) -> str:
    """The body of an `[assets.NAME]` table. Only the plain pump keeps to fixed speeds, so it has regimes."""
    model, gates = (PLAIN, _RUN_GATE + _REGIMES) if plain else (AWKWARD, _RUN_GATE)
    return f"channels = {json.dumps(model.channels)}\nlabels = {json.dumps(FAULTS)}\n{gates}"


def monitor_settings(*, plain: bool = False) -> MonitorSettings:
    """What `asset_toml` sets; all else is at its default."""
    return msgspec.convert(tomllib.loads(asset_toml(plain=plain)), MonitorSettings)


def config_text(device: str, machine: str, *, plain: bool = False) -> str:
    """A complete config for a device with this one machine. It keeps its state beside the file."""
    head = f'device = "{device}"\nstate_dir = "{device}-state"\n'
    return f"{head}\n[assets.{machine}]\n{asset_toml(plain=plain)}"
