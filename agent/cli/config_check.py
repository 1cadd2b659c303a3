"""`ihomer config check`: what a start would find wrong with a config."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from agent.config import AssetConfig, Config, load_config
from agent.config.secrets import read_command_key
from agent.errors import InputError
from agent.link.client import address, make_client, uses_tls
from agent.terminal import printable

# A check, the name that its failure goes under, and the causes that need not stop the service.
_Check = tuple[Callable[[], object], str, tuple[type[Exception], ...]]


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--elsewhere", is_flag=True, help="FILE is for another machine: files and packages may be missing here."
)
def check(file: Path, elsewhere: bool) -> None:
    """Check that the service would start every asset in FILE. It opens no port and contacts no broker."""
    config = load_config(file)
    errors, notes = [], list(_notes(config))
    for run, name, excused in _checks(config, elsewhere):
        try:
            run()
        except ValueError as error:
            if isinstance(error.__cause__, excused):
                notes.append(f"not checked, since the service may find it otherwise: {name}{error}")
            else:
                errors.append(f"{file}: {name}{error}")
    if errors:
        raise InputError("\n".join(errors))
    link = "{}:{}".format(*address(config.mqtt)) + (" over TLS" if uses_tls(config.mqtt) else "")
    click.echo(printable(f"{file} is valid: device {config.device}, broker {link}"))
    for name, asset in config.assets.items():
        for line in _described(name, asset):
            click.echo(printable(line))
    for note in notes:
        click.echo(printable(f"note: {note}"), err=True)


def _checks(config: Config, elsewhere: bool) -> Iterator[_Check]:
    from agent.service.assets.starting import try_settings
    from agent.service.storage.formats import refuse_newer_state
    from agent.service.storage.restore import stored_name

    # The service is another user, and systemd may hand it files that this one cannot read.
    excused = (PermissionError, FileNotFoundError, ImportError) if elsewhere else (PermissionError,)
    state_dir = Path(config.state_dir)
    yield partial(make_client, config.mqtt, ""), "", excused
    if not elsewhere:
        yield partial(_require_folder, state_dir), "state_dir: ", ()
        yield partial(refuse_newer_state, state_dir), "", ()
    for name, asset in config.assets.items():
        # An asset that has a model of its own no longer needs its initial one.
        gone = (FileNotFoundError,) if _may_exist(state_dir / stored_name(name, "learning")) else ()
        yield partial(try_settings, asset), f"asset {name}: ", (*excused, *gone)


def _require_folder(path: Path) -> None:
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not os.path.isdir(nearest):
        raise InputError(f"{nearest} is not a folder")


def _may_exist(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:
        return True


def _described(name: str, asset: AssetConfig) -> Iterator[str]:
    yield f"  {name}: channels {', '.join(asset.inputs)}; labels {', '.join(asset.labels) or 'none'}"
    for channel, expression in asset.derived.items():
        yield f"    derived {channel} = {expression}"
    yield f"    context {'to be found' if asset.context is None else ', '.join(asset.context) or 'none'}"
    for channel, limit in asset.limits.items():
        bounds = ((key, getattr(limit, key)) for key in ("low", "warn_low", "warn_high", "high"))
        given = ", ".join(f"{key} {value:.15g}" for key, value in bounds if value is not None)
        yield f"    limits of {channel}: {given or 'none'}"


def _notes(config: Config) -> Iterator[str]:
    if config.trust == "key":
        try:
            read_command_key(config.command_key_file)
        except InputError as error:
            yield f"{error}; a device without it refuses commands and pushed configs"
    if not config.assets:
        yield "there are no assets yet"
