"""Cells that name faults, such as ``bearing``, ``leak+cavitation`` or ``none``."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from agent.errors import InputError
from agent.replay.logs import cells
from agent.replay.logs.clock import Parser
from agent.replay.logs.log import Log
from agent.replay.logs.names import fold, tidy
from agent.replay.logs.table import MAX_NAME

MAX_LABELS = 256
_HEALTHY = re.compile(r"0|none|healthy|normal|nominal|ok|good|pass|no[ _-]?(?:fault|failure|error)s?")


def is_healthy(cell: str) -> bool:
    return bool(_HEALTHY.fullmatch(fold(cell)))


def named_in(cell: str) -> list[str]:
    return [fault for part in re.split("[+;,|]", tidy(cell)) if (fault := part.strip(" ."))]


@dataclass(frozen=True)
class FaultColumn:
    """A label column that holds names. With no word for health in it, an empty cell is that word."""

    faults: list[str]
    empty_is_healthy: bool

    def parser(self, fault: str, missing: Collection[str]) -> Parser:
        """Whether a cell names `fault`: 1, 0, or NaN for unknown."""

        @lru_cache(maxsize=256)
        def parse(cell: str) -> float:
            if not fold(cell):
                return 0 if self.empty_is_healthy else math.nan
            if _is_unknown(cell, missing):
                return math.nan
            return fold(fault) in map(fold, named_in(cell))

        return parse


def fault_column(
    name: str, logs: Sequence[Log], missing: Collection[str], *, coded: bool
) -> FaultColumn | None:
    """None for a column of flags. Numbers are names only if the user says that it is `coded`."""
    faults: dict[str, str] = {}
    says_healthy = False
    for cell in _cells(name, logs):
        if _is_unknown(cell, missing):
            continue
        if not coded and cells.is_flag_or_number(cell):
            return None
        if is_healthy(cell):
            says_healthy = True
            continue
        for fault in named_in(cell):
            faults.setdefault(fold(fault), fault)
            if len(faults) > MAX_LABELS or len(fault) > MAX_NAME:
                raise InputError(
                    f"label column {name!r} holds free text, such as {cell!r:.40}, not the names of at most "
                    f"{MAX_LABELS} faults"
                )
    return FaultColumn(sorted(faults.values(), key=fold), not says_healthy) if faults else None


def _cells(name: str, logs: Sequence[Log]) -> Iterator[str]:
    """What the survey saw comes first, which settles a column of flags without reading the log again."""
    having = [log for log in logs if name in log.at]
    for log in having:
        yield from log.survey.columns[log.at[name]].values
    for log in having:
        for block in log.table.blocks():
            yield from dict.fromkeys(block.columns[log.at[name]])


def _is_unknown(cell: str, missing: Collection[str]) -> bool:
    return cells.is_missing(cell) or fold(cell) in missing or fold(cell) == "unknown"
