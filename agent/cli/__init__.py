"""The ``ihomer`` command. Each subcommand is imported only when it is run."""

import importlib
import os
from typing import Any

import click

from agent.errors import InputError, RunError
from agent.terminal import printable

# The models are too small for threaded BLAS, whose idle threads cost memory and wake-ups.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Name -> summary. The command itself is ``agent.cli.NAME.command``.
COMMANDS = {
    "demo": "Watch a simulated plant, with no hardware or broker",
    "run": "Run the service",
    "replay": "Run recorded logs through the monitor, with scores",
    "simulate": "Write or send a simulated plant",
    "probe": "Show what a port or topic sends",
    "record": "Record a live source as a log",
    "watch": "Show every device and asset on the broker",
    "label": "Send, amend or retract a work order",
    "lesson": "Copy what a work order taught to other assets",
    "ack": "Acknowledge an alarm",
    "shelve": "Silence an alarm for a time",
    "dismiss": "Say that an alarm was nothing",
    "rebaseline": "Learn a new baseline, as after a rebuild",
    "undo": "Take back the last dismiss or rebaseline",
    "config": "Check, push or show a config",
    "checkpoint": "Show, pull or push a model",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"agent.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader, such as `head`, has gone
        except (InputError, RunError, OSError) as error:
            failure = click.ClickException("\n".join(map(printable, str(error).split("\n"))))
            failure.exit_code = 2 if isinstance(error, InputError) else 1  # type: ignore[misc]
            raise failure from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ihomer-edge")
def main() -> None:
    """Predictive maintenance on the machine's own edge device."""
