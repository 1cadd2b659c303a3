"""`ihomer rebaseline`."""

import click

from agent.operator.device import send
from agent.operator.options import Target, request_options
from agent.protocol.requests import Rebaseline


@click.command("rebaseline")
@click.argument("asset")
@request_options
def command(target: Target, asset: str) -> None:
    """Learn a new baseline for ASSET, after a repair. What it has learnt about faults is kept."""
    send(target, Rebaseline(asset=asset))
