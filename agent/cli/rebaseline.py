"""`ihomer rebaseline`."""

import sys

import click

from agent.monitor.events import AssetState
from agent.operator.device import connect, report
from agent.operator.options import Target, request_options
from agent.protocol.requests import Rebaseline, Undo
from agent.terminal import printable


@click.command("rebaseline")
@click.argument("asset")
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even if alarms are active.")
@click.option("--undo", is_flag=True, help="Take back the asset's last rebaseline.")
@request_options
def command(target: Target, asset: str, yes: bool, undo: bool) -> None:
    """Learn a new baseline for ASSET, as after a rebuild. What it has learnt about faults is kept.

    On a terminal it asks first if the asset has active alarms.
    """
    is_attended = sys.stdin is not None and sys.stdin.isatty()
    with connect(target) as device:
        if is_attended and not (yes or undo) and (state := device.asset_state(asset)):
            _confirm(asset, state)
        report(device.command([Undo(asset=asset, action="rebaseline") if undo else Rebaseline(asset=asset)]))


def _confirm(asset: str, state: AssetState) -> None:
    if alarms := ", ".join([*state.alarms, *(f"{name} (shelved)" for name in state.shelved)]):
        click.echo(printable(f"{asset} has alarms: {alarms}."), err=True)
        click.confirm("A new baseline learns any fault that remains as normal. Go on?", abort=True, err=True)
