"""`ihomer shelve`."""

import click

from agent.operator.device import send
from agent.operator.options import Target, request_options
from agent.protocol.requests import Shelve


@click.command("shelve")
@click.argument("asset")
@click.argument("alarm")
@click.argument("duration")
@request_options
def command(target: Target, asset: str, alarm: str, duration: str) -> None:
    """Silence ALARM on ASSET for DURATION, such as 8h or 3d. A DURATION of 0 ends the silence.

    ALARM is a label, abnormal, no-data, limit:CHANNEL or sensor:CHANNEL.
    """
    send(target, Shelve(asset=asset, alarm=alarm, duration=duration))
