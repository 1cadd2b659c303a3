"""`ihomer record`."""

import math
import signal
import threading
import time
from contextlib import closing
from pathlib import Path

import click

from agent.cli.source_options import asset_feed, named_source, port_options
from agent.monitor.faults.labels import Label
from agent.operator.options import Target, broker_options
from agent.probe.listening import FeedSpec, Tap
from agent.sources.recording import Recorder
from agent.terminal import printable
from agent.times import seconds

_SHOWN_REFUSALS = 10


@click.command()
@click.argument("place", metavar="[PORT | TOPIC]", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The recording. One that exists is continued.",
)
@click.option("--asset", metavar="NAME", help="The asset in --config.")
@port_options
@click.option("--duration", help="Stop after this long, such as 90s or 2h.")
@click.option("--frames", type=click.IntRange(1), help="Stop after this many frames.")
@click.option("--late-labels/--no-late-labels", default=True, help="Record the asset's `labels` topic too.")
@broker_options
def command(
    target: Target,
    place: str | None,
    output: Path,
    asset: str | None,
    baud: int,
    format: str,
    columns: str,
    duration: str | None,
    frames: int | None,
    late_labels: bool,
) -> None:
    """Record a port, a topic or an asset's source as a log for `ihomer replay`, until Ctrl-C.

    A port has one reader: while the service holds it, use `ihomer run --record DIR`.

    \b
      ihomer record /dev/ttyUSB0 -o pump1.jsonl --duration 1h
      ihomer record --config ihomer.toml --asset pump1 -o pump1.jsonl
    """
    if place is None:
        feed = asset_feed(target, asset, with_labels=late_labels)
    else:
        feed = FeedSpec(named_source(place, baud, format, columns))
    length = math.inf if duration is None else seconds(duration)
    with Tap(feed, target.mqtt) as tap, closing(Recorder(output)) as recorder:
        counts = _record(tap, recorder, time.monotonic() + length, frames)
    click.echo(f"{printable(str(output))}: " + ", ".join(f"{n} {what}" for what, n in counts.items()))


def _record(tap: Tap, recorder: Recorder, deadline: float, limit: int | None) -> dict[str, int]:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    click.echo("Recording; Ctrl-C ends it.", err=True)
    counts = {"frames": 0, "labels": 0, "refused": 0}
    last_step = False
    while not last_step and counts["frames"] != limit:
        last_step = stopping.is_set() or time.monotonic() >= deadline  # it takes what is still on its way
        for heard in tap.step():
            if isinstance(heard, Label):
                recorder.label(heard)
                counts["labels"] += 1
                continue
            arrival = time.time()
            for frame in heard.frames[: limit and limit - counts["frames"]]:
                recorder.frame(frame, arrival)
                counts["frames"] += 1
            for cause in heard.refusals:
                counts["refused"] += 1
                if counts["refused"] <= _SHOWN_REFUSALS:
                    click.echo(f"refused: {printable(cause)}", err=True)
        recorder.flush()
    return counts
