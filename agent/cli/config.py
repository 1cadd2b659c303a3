"""`ihomer config`."""

import functools
import json
from pathlib import Path
from typing import Any

import click
import msgspec
import tomli_w

from agent.cli.config_check import check
from agent.config.documents import Document
from agent.config.loading import read_document
from agent.config.remote import checked_push
from agent.errors import InputError
from agent.operator.device import connect, report
from agent.operator.options import Callback, Target, request_options
from agent.protocol.reports import ConfigState
from agent.terminal import printable

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.group("config")
def command() -> None:
    """Check a config file, change a device's settings, or read them back."""


command.add_command(check)


def _file_as_default_config(push: Callback) -> Callback:
    @functools.wraps(push)
    def run(file: Path, config: Path | None, **given: Any) -> None:
        if config is None and "device" in read_document(file):
            config = file
        push(file=file, config=config, **given)

    return run


@command.command()
@_file
@click.option("--version", type=click.IntRange(min=0), help="[default: FILE's, or else the device's plus 1]")
@_file_as_default_config
@request_options
def push(target: Target, file: Path, version: int | None) -> None:
    """Change a running device's settings to those in FILE.

    A FILE with both `device` and `assets` is a whole config: what it leaves out goes back to the default, and
    assets that it leaves out are removed. Any other FILE is a patch, which changes only the keys in it.
    Without --config, a FILE that names its device also says how to reach it.
    """
    document = read_document(file) | ({} if version is None else {"version": version})
    try:
        checked_push(document)  # before it is sent, since a stray key may hold a password
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    with connect(target) as device:
        report(device.push_config(document))


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print the config/state payload.")
@request_options
def show(target: Target, as_json: bool) -> None:
    """Print the settings in force on a device, as TOML that can be edited and pushed."""
    with connect(target) as device:
        state, settings = device.state(), device.settings()
    click.echo(json.dumps(msgspec.to_builtins(state), indent=2) if as_json else _as_toml(state, settings))
    if device.offline:
        click.echo(f"note: {target.device} is offline; these are the last settings it reported", err=True)


def _as_toml(state: ConfigState, settings: Document) -> str:
    lines = [f"# Version {state.version}. Local-only keys are left out, and a push keeps them."]
    lines += [f"# Differs from the device's file: {key}" for key in state.overrides]
    lines += tomli_w.dumps({"device": state.device, "assets": {}, **_without_empty_tables(settings)}).split(
        "\n"
    )
    return "\n".join(map(printable, lines)).rstrip()


def _without_empty_tables(table: Document) -> Document:
    return {
        key: _without_empty_tables(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value != {}
    }
