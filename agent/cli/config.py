"""`ihomer config`."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import click
import msgspec
import tomli_w

from agent.config import Config, load_config
from agent.config.documents import Document
from agent.config.loading import read_document
from agent.config.remote import checked_push
from agent.config.secrets import read_command_key
from agent.errors import InputError
from agent.link.client import address, uses_tls
from agent.operator.device import connect, report
from agent.operator.options import Callback, Target, request_options
from agent.protocol.reports import ConfigState
from agent.terminal import printable

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.group("config")
def command() -> None:
    """Check a config file, change a device's settings, or read them back."""


@command.command()
@_file
def check(file: Path) -> None:
    """Check FILE as the service would read it. It opens no port and contacts no broker."""
    config = load_config(file)
    link = "{}:{}".format(*address(config.mqtt)) + (" over TLS" if uses_tls(config.mqtt) else "")
    click.echo(printable(f"{file} is valid: device {config.device}, broker {link}"))
    for name, asset in config.assets.items():
        labels = ", ".join(asset.labels) or "none"
        click.echo(printable(f"  {name}: channels {', '.join(asset.inputs)}; labels {labels}"))
    for note in _notes(config):
        click.echo(printable(f"note: {note}"), err=True)


def _notes(config: Config) -> list[str]:
    """What would be amiss if the service ran here. The file may be meant for another machine."""
    mqtt = config.mqtt
    files = [mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file]
    files += [asset.initial_model for asset in config.assets.values()]
    notes = [
        f"{path} is not on this machine" for path in dict.fromkeys(files) if path and not os.path.exists(path)
    ]
    if config.trust == "key":
        try:
            read_command_key(config.command_key_file)
        except InputError as error:
            notes.append(f"{error}; a device without it refuses commands and pushed configs")
    if not config.assets:
        notes.append("there are no assets yet")
    return notes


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
