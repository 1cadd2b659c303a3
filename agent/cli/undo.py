"""`ihomer undo`."""

import click

from agent.operator.device import send
from agent.operator.options import Target, request_options
from agent.protocol.requests import Undo


@click.command("undo")
@click.argument("asset")
@request_options
def command(target: Target, asset: str) -> None:
    """Take back the last dismiss or rebaseline on ASSET."""
    send(target, Undo(asset=asset))
