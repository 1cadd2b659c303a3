"""``ihomer simulate``: write or send a simulated pump."""

from pathlib import Path
from typing import Any

import click

from agent.operator.options import Target, broker_options

_FILE = click.Path(dir_okay=False, path_type=Path)
_SHARE = click.FloatRange(0, 1)


@click.command(context_settings={"show_default": True})
@click.argument("log", required=False, type=_FILE)
@click.option("--orders", type=_FILE, help="Also write the work orders to this CSV file.")
@click.option("--write-config", type=_FILE, help="Also write a config that suits the pump.")
@click.option("--labelled/--unlabelled", default=True, help="Whether each frame carries its true labels.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Which fleet.")
@click.option("--machine", type=click.IntRange(1), default=1, help="Which of its machines: asset pumpN.")
@click.option("--start", default="2026-01-01", help="The first frame's time.")
@click.option("--duration", default="365d", help="Simulated time in all.")
@click.option("--interval", default="10m", help="Simulated time between frames.")
@click.option("--quiet", default="7d", help="Time before any wear begins.")
@click.option("--fault-every", default="40d", help="Mean time between onsets of wear.")
@click.option("--wear-time", default="12d", help="Typical time from onset to failure.")
@click.option("--order-share", type=_SHARE, default=0.6, help="The share of repairs that get a work order.")
@click.option("--plain", is_flag=True, help="A tidy pump: nine channels, and nothing amiss but wear.")
@click.option(
    "--season",
    type=click.FloatRange(0, 30),
    show_default="5, or 0 with --plain",
    help="The room's yearly swing, in K.",
)
@click.option("--concept-drift-at", metavar="DURATION", help="From then on, each fault looks like another.")
@click.option("--input-drift-at", metavar="DURATION", help="From then on, the room is 10 K warmer.")
@click.option("--meter-shift-at", metavar="DURATION", help="From then on, the flow meter reads 15% high.")
@click.option("--serial", metavar="PORT", help="Send the frames to this port, as JSON lines.")
@click.option("--baud", type=click.IntRange(50, 20_000_000), default=115200, help="The port's speed.")
@click.option("--mqtt", is_flag=True, help="Send the frames and work orders to the device, over the broker.")
@click.option("--rate", type=click.FloatRange(0.001), default=20.0, help="Frames sent in a real second.")
@broker_options
def command(
    log: Path | None,
    orders: Path | None,
    write_config: Path | None,
    labelled: bool,
    machine: int,
    start: str,
    serial: str | None,
    baud: int,
    mqtt: bool,
    rate: float,
    target: Target,
    **conditions: Any,
) -> None:
    """Write a simulated pump's frames to LOG (.csv or .jsonl), or send them with --serial or --mqtt.

    With none of these, CSV goes to standard output.
    """
    from agent.simulator import Scenario, live, logs, simulate
    from agent.simulator.settings import config_text
    from agent.times import calendar_time

    if sum(map(bool, (log, serial, mqtt))) > 1:
        raise click.UsageError("give only one of LOG, --serial and --mqtt")
    if log and log.suffix.lower() not in (".csv", ".jsonl"):
        raise click.UsageError(f"LOG must end in .csv or .jsonl, not {log.name!r}")
    scenario = Scenario(start=calendar_time(start), **conditions)
    run = simulate(scenario, machine)
    if write_config:
        write_config.write_text(config_text(target.device or "simulated", run.name, plain=scenario.plain))
    if orders:
        with orders.open("w") as file:
            logs.write_orders(run.orders, file)
    if mqtt:
        played = live.paced(run, rate, labelled=labelled)
        live.send_over_mqtt(played, target.mqtt, target.require_device(), run.name)
    elif serial:
        live.send_to_port(live.paced(run, rate, labelled=labelled), serial, baud)
    else:
        write = logs.write_jsonl if log and log.suffix.lower() == ".jsonl" else logs.write_csv
        with click.open_file(log or "-", "wb") as stream:
            write(run, stream, labelled=labelled)
