"""`ihomer checkpoint`."""

import json
from pathlib import Path

import click

from agent.config.schema import checked_name
from agent.operator.device import send
from agent.operator.options import Target, request_options
from agent.protocol.checkpoints import push_commands
from agent.terminal import printable
from agent.times import iso

_model_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.group("checkpoint")
def command() -> None:
    """Look inside a model, or move it between devices."""


@command.command()
@_model_file
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def show(file: Path, as_json: bool) -> None:
    """Print the label clusters, tree sizes, memory and top channels of the model in FILE."""
    from agent.operator.models import describe_file, summary_lines

    model = describe_file(file)
    click.echo(json.dumps(model, indent=2) if as_json else "\n".join(map(printable, summary_lines(model))))


@command.command()
@click.argument("asset")
@click.argument("file", type=click.Path(dir_okay=False, writable=True, path_type=Path))
@request_options
def pull(target: Target, asset: str, file: Path) -> None:
    """Save the last checkpoint that ASSET published as FILE. The device need not be running."""
    from agent.operator.models import fetch

    model, manifest = fetch(target, checked_name("asset", asset))
    with click.open_file(str(file), "wb", atomic=True) as output:
        output.write(model)
    when = f", {iso(manifest.ts)}" if manifest.ts else ""
    click.echo(printable(f"saved {file}: {len(model):,} bytes, as of frame {manifest.frames:,}{when}"))


@command.command()
@click.argument("asset")
@_model_file
@request_options
def push(target: Target, asset: str, file: Path) -> None:
    """Replace the model of ASSET with the one in FILE. The asset keeps its own baseline.

    The model must have the asset's channels and labels.
    """
    from agent.operator.models import describe_file

    describe_file(file)  # a damaged file is refused before it travels
    send(target, *push_commands(asset, file.read_bytes()))
