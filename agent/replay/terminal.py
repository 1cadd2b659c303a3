"""A replay's progress and result on the terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import cast

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from agent.replay import tables
from agent.replay.result import ReplayResult
from agent.terminal import printable

_MOST_LISTED = 15


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Replaying", total=1)
        yield lambda share: progress.update(task, completed=share)


def show(result: ReplayResult) -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    # Off a terminal nothing is wrapped, so that a name or a figure stays on one line.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 4000)
    for line in tables.summary(result):
        console.print(printable(line))
    parts = tables.score_tables(result) + tables.event_tables(result) + tables.machine_tables(result)
    parts += tables.alarm_tables(result, _MOST_LISTED)
    for part in parts:
        console.print("\n" + part.title, style="bold")
        table = Table(box=None, pad_edge=False)
        for index, name in enumerate(part.header):
            table.add_column(name, justify="right" if index in part.numeric else "left", overflow="fold")
        for row in part.rows:
            table.add_row(*map(printable, row))
        if part.rows:
            with console.capture() as captured:
                console.print(table)
            print(*map(str.rstrip, captured.get().splitlines()), sep="\n")
