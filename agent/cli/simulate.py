"""``ihomer simulate``: write or send a simulated pump."""

from pathlib import Path
from typing import Any

import click

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("log", required=False, type=_FILE)
@click.option("--orders", type=_FILE, help="Also write the work orders to this CSV file.")
@click.option("--write-config", type=_FILE, help="Also write a config that suits the pump.")
@click.option("--labelled/--unlabelled", default=True, help="Whether each frame carries its true labels.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Which fleet.")
@click.option("--machine", type=click.IntRange(1), default=1, help="Which machine of that fleet.")
@click.option("--start", default="2026-01-01", help="The first frame's time.")
@click.option("--duration", default="365d", help="Simulated time in all.")
@click.option("--interval", default="10m", help="Simulated time between frames.")
@click.option("--quiet", default="7d", help="Time before any wear begins.")
@click.option("--fault-every", default="40d", help="Mean time between onsets of wear.")
@click.option("--wear-time", default="12d", help="Typical time from onset to failure.")
@click.option(
    "--order-share", type=click.FloatRange(0, 1), default=0.6, help="Share of repairs with an order."
)
@click.option(
    "--season", type=click.FloatRange(0, 30), default=0.0, help="The room's yearly swing, in kelvin."
)
@click.option("--concept-drift-at", metavar="DURATION", help="From then on, each fault looks like another.")
@click.option("--input-drift-at", metavar="DURATION", help="From then on, the room is 10 kelvin warmer.")
def command(
    log: Path | None,
    orders: Path | None,
    write_config: Path | None,
    labelled: bool,
    machine: int,
    start: str,
    **conditions: Any,
) -> None:
    """Write a simulated pump's frames to LOG (.csv or .jsonl), or as CSV to standard output."""
    from agent.simulator import Scenario, logs, simulate
    from agent.simulator.settings import config_text
    from agent.times import instant

    run = simulate(Scenario(start=instant(start), **conditions), machine)
    if write_config:
        write_config.write_text(config_text(run.name))
    if orders:
        with orders.open("w") as file:
            logs.write_orders(run.orders, file)
    write = logs.write_jsonl if log and log.suffix == ".jsonl" else logs.write_csv
    with click.open_file(log or "-", "wb") as stream:
        write(run, stream, labelled=labelled)
