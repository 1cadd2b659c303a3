"""``ihomer replay``: recorded logs through the monitor."""

import json
import sys
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from agent.errors import InputError
from agent.terminal import printable

_INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_NAMES: dict[str, Any] = {"multiple": True, "metavar": "NAMES"}


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=_INPUT)
@click.option("--labels", **_NAMES, help="The label columns: names or globs, comma separated.")
@click.option("--ignore", **_NAMES, help="Columns to leave out.")
@click.option(
    "--context", **_NAMES, help="The channels of load and surroundings, or none. Default: they are found."
)
@click.option("--orders", type=_INPUT, help="Work orders: a CSV of id, start, end, fault and arrived.")
@click.option(
    "--label-delay", default="0", metavar="DELAY", help="How late labels come: rows, or such as 3d."
)
@click.option(
    "--learner",
    type=click.Choice(["ihomer", "ihomer-paper", "ahbag", "mlfsgd", "granular-knn"]),
    help="Default: ihomer.",
)
@click.option("--memory-budget", type=click.IntRange(1, 2**30), metavar="BYTES", help="Default: 4 MiB.")
@click.option("--seed", type=click.IntRange(0, 2**31), metavar="N", help="The learner's seed.")
@click.option(
    "--baseline-rows",
    type=click.IntRange(20, 10**9),
    metavar="N",
    help="Learn the baseline from the first N rows.",
)
@click.option("--config", type=_INPUT, help="Take the asset's settings from this config.")
@click.option("--asset", help="Which asset of the config, or of the work orders.")
@click.option("--asset-column", metavar="NAME", help="The column that names each row's machine, in a fleet.")
@click.option("--model", type=_INPUT, help="Start from this model.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--predictions", type=_OUTPUT, help="Write a CSV row for each frame.")
@click.option("--events", type=_OUTPUT, help="Write every alarm transition and drift, as JSON Lines.")
@click.option("--report", type=_OUTPUT, help="Write an HTML page with plots.")
@click.option("--save-model", type=_OUTPUT, help="Write the model as it is at the end, or a fleet's.")
@click.option("--time", **_NAMES, help="The time column, or the date and time columns.")
@click.option("--categories", **_NAMES, help="Columns of categories or fault codes that look like numbers.")
@click.option(
    "--missing", multiple=True, metavar="WORDS", help="Cells that mean no reading, such as Bad,-9999."
)
@click.option("--encoding", default="utf-8", help="Of the logs and the work orders. Default: utf-8.")
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the data leaves doubt."
)
@click.option(
    "--date-order",
    type=click.Choice(["day-first", "month-first", "year-first"]),
    help="For dates like 01/02/26.",
)
@click.option(
    "--time-unit",
    type=click.Choice(["s", "ms", "min", "h", "spreadsheet"]),
    help="For times that are bare numbers.",
)
@click.option("--skip-bad-rows", is_flag=True, help="Report each bad row and go on, instead of stopping.")
def command(as_json: bool, label_delay: str, **options: Any) -> None:
    """Run CSV or JSON Lines logs, gzipped or not, through the same monitor as the service.

    Several logs are one stream, in the order given. Each row is predicted before its labels are learnt.
    """
    from agent.replay.job import Job, parse_delay
    from agent.replay.logs.options import Notes, ReadOptions
    from agent.replay.run import replay

    reading = ReadOptions(**{field.name: options.pop(field.name) for field in fields(ReadOptions)})
    job = Job(reading=reading, label_delay=parse_delay(label_delay), **options)
    notes = Notes(lambda text: print(f"note: {printable(text)}", file=sys.stderr))
    with ExitStack() as stack:
        on_progress = None
        if sys.stderr.isatty():
            from agent.replay.terminal import progress_bar

            on_progress = stack.enter_context(progress_bar())
        try:
            result = replay(job, notes, on_progress)
        except InputError as error:
            raise InputError(printable(str(error))) from error
    if as_json:
        click.echo(json.dumps(result.as_dict()))
    else:
        from agent.replay.terminal import show

        show(result)
