"""`ihomer run`: the service."""

import logging
import os
import signal
from pathlib import Path

import click


@click.command()
@click.option(
    "--config",
    "path",
    type=click.Path(path_type=Path),
    default="/etc/ihomer/ihomer.toml",
    show_default=True,
    help="The device's config. SIGHUP reloads it.",
)
@click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write each asset's frames and labels to DIRECTORY/ASSET.jsonl, for replay.",
)
def command(path: Path, record: Path | None) -> None:
    """Watch the configured assets and publish their alarms, until SIGTERM or Ctrl-C."""
    signal.signal(
        signal.SIGHUP, signal.SIG_IGN
    )  # until the service takes it over; the file is yet to be read
    import asyncio

    from agent.service.service import serve
    from agent.service.tuning import tune_process

    in_journal = "JOURNAL_STREAM" in os.environ  # which adds the time itself
    logging.basicConfig(
        level=logging.INFO, format=("" if in_journal else "%(asctime)s ") + "%(levelname)s %(message)s"
    )
    logging.raiseExceptions = False  # The log may be on the disk that is full.
    if record:
        record.mkdir(parents=True, exist_ok=True)
    tune_process()
    asyncio.run(serve(path, record))
