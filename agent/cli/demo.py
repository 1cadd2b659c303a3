"""``ihomer demo``: the whole system, with no hardware or broker."""

import importlib.util

import click

from agent.errors import RunError


@click.command()
@click.option("--speed", type=click.FloatRange(0.1, 10), default=1.0, help="Play faster or slower than 1.")
def command(speed: float) -> None:
    """Run two simulated pumps, the real agent and a broker on this machine, and watch them."""
    if not importlib.util.find_spec("amqtt"):
        raise RunError(
            "the demo needs its broker: run `make demo`, or `pip install '.[demo]'` in the checkout"
        )
    from agent.demo.story import play

    play(speed)
