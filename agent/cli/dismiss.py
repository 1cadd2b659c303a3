"""`ihomer dismiss`."""

import click

from agent.operator.device import send
from agent.operator.options import Target, request_options
from agent.protocol.requests import Dismiss, Undo


@click.command("dismiss")
@click.argument("asset")
@click.argument("alarm", required=False)
@click.option("--undo", is_flag=True, help="Take back the asset's last dismissal, of whichever alarm.")
@request_options
def command(target: Target, asset: str, alarm: str | None, undo: bool) -> None:
    """Say that ALARM on ASSET was nothing: it is cleared, and its episode is learnt as normal.

    Without ALARM, it is whichever of abnormal and changed stand, or else the last episode of abnormal.
    """
    send(target, Undo(asset=asset, action="dismiss") if undo else Dismiss(asset=asset, alarm=alarm))
