"""The column that names each row's machine."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from agent.errors import InputError
from agent.replay.logs.names import tidy
from agent.replay.logs.table import MAX_NAME

MAX_MACHINES = 1000


@lru_cache(maxsize=MAX_MACHINES)
def machine_name(cell: str, column: str) -> str:
    """Any text is a name, also ``007`` and ``NA``."""
    name = tidy(cell)
    if not name:
        raise InputError(f"column {column!r} is empty, so the row belongs to no machine")
    if len(name) > MAX_NAME:
        raise InputError(f"in column {column!r}, {name!r:.40}... is over {MAX_NAME} characters long")
    return name


def rows_by_machine(machines: Iterable[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, machine in enumerate(machines):
        rows[machine].append(row)
    return rows


def in_natural_order(names: Iterable[str]) -> list[str]:
    """With ``pump2`` before ``pump10``."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda run: run[0].zfill(20), name), name))
