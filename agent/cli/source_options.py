"""How `probe` and `record` are told what to listen to."""

import os
from pathlib import Path

import click

from agent.config.checking import typed
from agent.errors import InputError
from agent.operator.options import Callback, Target
from agent.probe.listening import FeedSpec
from agent.protocol.topics import Topics
from agent.sources.settings import Source


def port_options(command: Callback) -> Callback:
    formats = click.Choice(["auto", "json", "csv", "plotter", "binary"])
    command = click.option("--columns", default="", metavar="NAMES", help="Names for rows of bare values.")(
        command
    )
    command = click.option("--format", type=formats, default="auto", help="What the port sends.")(command)
    return click.option("--baud", default=115200, show_default=True, help="The port's speed.")(command)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def named_source(place: str, baud: int, format: str, columns: str) -> Source:
    """A character device is a port, as is what looks like an unplugged one. Anything else is a topic."""
    path = Path(place[:255])
    if place.startswith(("/dev/", "./")) or path.name.startswith("tty") or path.is_char_device():
        port = {"serial": os.path.abspath(place), "baud": baud, "format": format, "columns": names(columns)}
        return typed(port, Source)
    return typed({"topic": place}, Source)


def asset_feed(target: Target, name: str | None, *, with_labels: bool) -> FeedSpec:
    """The feed of an asset in `--config`, which needs no name if it is the only one."""
    if target.config is None:
        raise InputError("name a port or a topic, or give --config and --asset")
    assets, topics = target.config.assets, Topics(target.require_device())
    if name is None and len(assets) == 1:
        name = next(iter(assets))
    if name not in assets:
        raise InputError(f"give --asset as one of the config's: {', '.join(assets)}")
    return FeedSpec(
        assets[name].source, assets[name], topics.frames(name), topics.labels(name) if with_labels else None
    )
