"""`ihomer label`."""

import hashlib

import click
import msgspec

from agent.config.schema import checked_name
from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.operator.device import connect, report, send
from agent.operator.options import Callback, Target, request_options
from agent.protocol.requests import Amend, Retract, parse_label

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _work_order(function: Callback) -> Callback:
    time = "A date, such as 2026-03-02T08:00+01:00, or Unix time; UTC if it has no zone."
    function = click.option(
        "--end", metavar="TIME", help="When they were gone, or repaired; a bare date covers its whole day."
    )(function)
    function = click.option("--start", metavar="TIME", help=f"When the faults were first seen: {time}")(
        function
    )
    return click.argument("faults", metavar="FAULT[=false]...", nargs=-1, required=True)(function)


@click.group("label")
def command() -> None:
    """Tell an asset's model what a work order found."""


@command.command("send")
@click.argument("asset")
@click.option("--id", "label_id", help="The work order's number.  [default: made from the content]")
@_work_order
@request_options
def send_label(
    target: Target,
    asset: str,
    label_id: str | None,
    start: str | None,
    end: str | None,
    faults: tuple[str, ...],
) -> None:
    """Say that each FAULT was present on ASSET from --start to --end, or with FAULT=false, that it was not.

    One of the two times is enough: the device finds the episode. The answer says which, and what it taught.
    Sending a label again changes nothing. It needs no command key.

    \b
    ihomer label send pump1 bearing --id wo-17 --start 2026-03-02 --end 2026-03-09T14:00
    ihomer label send pump1 leak --id wo-18 --end 2026-04-20
    """
    checked_name("asset", asset)
    label = _label("unnamed" if label_id is None else label_id, start, end, faults)
    if label_id is None:
        digest = hashlib.sha256(msgspec.json.encode(label, order="sorted")).hexdigest()
        label = msgspec.structs.replace(label, id=f"label-{digest[:10]}")
        click.echo(f"the label's id is {label.id}", err=True)
    with connect(target) as device:
        report(device.label(asset, label))


@command.command()
@click.argument("asset")
@click.option("--id", "label_id", required=True, help="The label to replace.")
@_work_order
@request_options
def amend(
    target: Target, asset: str, label_id: str, start: str | None, end: str | None, faults: tuple[str, ...]
) -> None:
    """Replace a label on ASSET. The model forgets the old one, and learns this one."""
    send(target, Amend(asset=asset, label=_label(label_id, start, end, faults)))


@command.command()
@click.argument("asset")
@click.option("--id", "label_id", required=True, help="The label to withdraw.")
@request_options
def retract(target: Target, asset: str, label_id: str) -> None:
    """Withdraw a label from ASSET. The model forgets what it taught."""
    send(target, Retract(asset=asset, label_id=label_id))


def _label(label_id: str, start: str | None, end: str | None, faults: tuple[str, ...]) -> Label:
    if not (start or end):
        raise InputError("give --start, --end or both")
    present: dict[str, bool] = {}
    for fault in ",".join(faults).split(","):
        name, equals, value = map(str.strip, fault.partition("="))
        if name in present:
            raise InputError(f"the fault {name!r} is given twice")
        if name or equals:
            if equals and value.lower() not in _TRUTH:
                raise InputError(f"{fault!r}: write FAULT, FAULT=true or FAULT=false")
            present[name] = _TRUTH.get(value.lower(), True)
    return parse_label({"id": label_id, "start": start, "end": end, "labels": present})
