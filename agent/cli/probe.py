"""`ihomer probe`."""

import math
import re
import socket
import time
from contextlib import closing, suppress

import click

from agent.cli.source_options import asset_feed, named_source, names, port_options
from agent.config.schema import checked_name
from agent.errors import InputError, RunError
from agent.operator.options import Target, broker_options
from agent.probe.probing import Findings, Steps, probe_asset, probe_port, probe_topics
from agent.probe.proposal import config_lines
from agent.terminal import printable
from agent.times import seconds

_ENOUGH_SECONDS, _PATIENCE_SECONDS = 3, 15


@click.command()
@click.argument("places", metavar="[PORT | TOPIC...]", nargs=-1)
@port_options
@click.option("--duration", help="How long to listen.  [default: 3s past the first frame, or 15s for none]")
@click.option("--frames", type=click.IntRange(1), help="Stop after this many frames.")
@click.option("--asset", metavar="NAME", help="The asset's name.  [default: machine]")
@click.option("--labels", default="", metavar="NAMES", help="The faults to learn.  [default: fault]")
@click.option("--rate", type=click.FloatRange(1, 1e7), help="Samples a second in waveform bursts.")
@broker_options
def command(
    target: Target,
    places: tuple[str, ...],
    baud: int,
    format: str,
    columns: str,
    duration: str | None,
    frames: int | None,
    asset: str | None,
    labels: str,
    rate: float | None,
) -> None:
    """Show what a port or topics send and what is refused, then a config that reads it.

    With no PORT or TOPIC, try the source of an asset in --config as the service would read it.

    \b
      ihomer probe /dev/ttyUSB0 > ihomer.toml
      ihomer probe 'pump1/sensor/#' --duration 90s
      ihomer probe --config ihomer.toml --asset pump1
    """
    faults = [checked_name("label", label) for label in names(labels)]
    checked_name("asset", asset or "machine")
    findings: Findings = {}
    sources = [named_source(place, baud, format, columns) for place in places]
    if not sources:
        feed = asset_feed(target, asset, with_labels=False)
        steps = probe_asset(asset or "the asset", feed, target.mqtt, findings)
    elif not any(source.serial for source in sources):
        steps = probe_topics(list(places), target.mqtt, findings)
    elif len(sources) == 1:
        steps = probe_port(sources[0], findings)
    else:
        raise InputError("probe one port at a time")
    _listen(steps, findings, None if duration is None else seconds(duration), frames or math.inf)

    for place, finding in findings.items():
        summary, *details = finding.survey.lines()
        for line in (f"{place}: {summary}", *details):
            click.echo(f"# {printable(line)}")
    if not any(finding.survey.frames for finding in findings.values()):
        raise RunError(f"no frames: {_advice(findings, on_port=bool(sources and sources[0].serial))}")
    if sources:
        device = target.device or re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname())[:64]
        lines = config_lines(findings, device, target.mqtt, asset or "machine", faults, rate)
        if not lines:
            raise RunError("nothing that was sent makes a channel; a waveform needs --rate")
        click.echo("\n".join(["", *lines]))


def _listen(steps: Steps, findings: Findings, duration: float | None, frames: float) -> None:
    with closing(steps), suppress(KeyboardInterrupt):
        next(steps)
        click.echo("Listening; Ctrl-C ends it early.", err=True)
        deadline = time.monotonic() + (_PATIENCE_SECONDS if duration is None else duration)
        for _ in steps:
            heard = sum(finding.survey.frames for finding in findings.values())
            if heard and duration is None:
                duration = _ENOUGH_SECONDS
                deadline = time.monotonic() + duration
            if heard >= frames or time.monotonic() >= deadline:
                return


def _advice(findings: Findings, *, on_port: bool) -> str:
    if causes := [cause for finding in findings.values() for cause in finding.survey.refusals]:
        return f"all was refused, first with: {printable(causes[0])}"
    if on_port:
        return "the port sent no whole line; check the wiring and --baud (many sketches use 9600)"
    return "nothing was sent; a slow sender needs a longer --duration"
