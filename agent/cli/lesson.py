"""`ihomer lesson`."""

from collections.abc import Iterable, Iterator

import click

from agent.config.schema import checked_name
from agent.errors import InputError, RunError
from agent.operator.device import connect
from agent.operator.lessons import Delivery, deliver, fetched, listed, parse_patterns
from agent.operator.options import Callback, Target, request_options
from agent.protocol.checkpoints import in_parts
from agent.protocol.requests import Command, LessonPart, WithdrawLessons
from agent.terminal import printable


def _assets(flag: str) -> Callback:
    return click.option(
        flag,
        "patterns",
        metavar="[DEVICE/]ASSET",
        multiple=True,
        required=True,
        help="Either name may hold * and ?. Give it as often as needed.",
    )


_id = click.option("--id", "label_id", help="The work order's number.  [default: all of the asset's lessons]")


@click.group("lesson")
def command() -> None:
    """Pass what a work order taught on to assets on other devices.

    A target's command key is DEVICE.key in the folder of the given key, or else the given key.
    """


@command.command("list")
@click.argument("asset")
@request_options
def list_lessons(target: Target, asset: str) -> None:
    """Print the lessons of ASSET: its own, its sisters' and those copied to it."""
    with connect(target) as device:
        lessons = listed(device, checked_name("asset", asset))
    for each in lessons:
        origin = f"from {each.origin}" if each.origin else "its own"
        click.echo(printable(f"{each.id}: {', '.join(each.faults)} ({origin})"))
    if not lessons:
        click.echo(f"{asset} has no lessons")


@command.command()
@click.argument("asset")
@_id
@_assets("--to")
@request_options
def copy(target: Target, asset: str, label_id: str | None, patterns: tuple[str, ...]) -> None:
    """Teach other assets what work orders have taught ASSET. They keep what they know."""
    source = f"{target.require_device()}/{checked_name('asset', asset)}"
    targets = parse_patterns(patterns, target.require_device())
    with connect(target) as device:
        own = (
            (each.id for each in listed(device, asset) if not each.origin) if label_id is None else [label_id]
        )
        lessons = [fetched(device, asset, name) for name in own]
    if not lessons:
        raise InputError(f"{source} has no lessons, since no work order has taught it a fault")

    def requests(to: str) -> Iterator[list[LessonPart]]:
        return (in_parts(LessonPart, to, lesson) for lesson in lessons)

    _report(deliver(target, targets, source, requests))


@command.command()
@click.argument("asset")
@_id
@_assets("--from")
@request_options
def withdraw(target: Target, asset: str, label_id: str | None, patterns: tuple[str, ...]) -> None:
    """Make other assets forget the lessons that were copied from ASSET, which need not exist any more."""
    source = f"{target.require_device()}/{checked_name('asset', asset)}"

    def requests(to: str) -> Iterator[list[Command]]:
        yield [WithdrawLessons(asset=to, origin=source, label_id=label_id)]

    _report(deliver(target, parse_patterns(patterns, target.require_device()), source, requests))


def _report(deliveries: Iterable[Delivery]) -> None:
    succeeded: dict[str, bool] = {}
    for delivery in deliveries:
        click.echo(printable(f"{delivery.to}: {delivery.message}"))
        succeeded[delivery.to] = succeeded.get(delivery.to, True) and delivery.succeeded
    if failed := [name for name, is_done in succeeded.items() if not is_done]:
        raise RunError(f"{len(failed)} of {len(succeeded)} targets failed: {', '.join(failed)}")
