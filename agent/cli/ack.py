"""`ihomer ack`."""

import click

from agent.operator.device import send
from agent.operator.options import Target, request_options
from agent.protocol.requests import Acknowledge


@click.command("ack")
@click.argument("asset")
@click.argument("alarm", required=False)
@request_options
def command(target: Target, asset: str, alarm: str | None) -> None:
    """Acknowledge ALARM on ASSET, or all of its alarms.

    ALARM is a label, abnormal, changed, no-data, not-judged, limit:CHANNEL, warning:CHANNEL or
    sensor:CHANNEL.
    """
    send(target, Acknowledge(asset=asset, alarm=alarm))
