"""``ihomer watch``: every device and asset on the broker."""

import contextlib

import click

from agent.operator.options import Target, broker_options


@click.command()
@broker_options
@click.option("--once", is_flag=True, help="Print the table and end.")
def command(target: Target, once: bool) -> None:
    """Show a live table of every device and asset on the broker, or of one device, until Ctrl-C.

    Into a pipe or a file it prints the table once, and then a line for each alarm, drift and checkpoint.
    """
    from agent.dashboards.screen import Screen
    from agent.operator.session import Session

    with Session(target.mqtt) as session, contextlib.suppress(KeyboardInterrupt):
        screen = Screen(session, target.device)
        with contextlib.nullcontext() if once else screen:
            screen.catch_up()
            screen.log_table()
            while not once:
                screen.follow(0.25)
