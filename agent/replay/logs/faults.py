"""Cells that name faults, such as ``bearing``, ``leak+cavitation`` or ``none``."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat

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


def fault_columns(
    names: Iterable[str], logs: Sequence[Log], missing: Collection[str], coded: Collection[str]
) -> dict[str, FaultColumn]:
    """Those of the label columns that hold names. Numbers are names only in the `coded` ones."""
    faults: dict[str, dict[str, str]] = {name: {} for name in names}
    says_healthy = set()
    for name, cell in _cells(faults, logs):
        if name not in faults or _is_unknown(cell, missing):
            continue
        if name not in coded and cells.is_flag_or_number(cell):
            del faults[name]
        elif is_healthy(cell):
            says_healthy.add(name)
        else:
            _add(faults[name], name, cell)
    return {
        name: FaultColumn(sorted(found.values(), key=fold), name not in says_healthy)
        for name, found in faults.items()
        if found
    }


def _add(faults: dict[str, str], column: str, cell: str) -> None:
    for fault in named_in(cell):
        faults.setdefault(fold(fault), fault)
        if len(faults) > MAX_LABELS or len(fault) > MAX_NAME:
            raise InputError(
                f"label column {column!r} holds free text, such as {cell!r:.40}, not the names of at most "
                f"{MAX_LABELS} faults"
            )


def _cells(open_names: Collection[str], logs: Sequence[Log]) -> Iterator[tuple[str, str]]:
    """Each column's different cells, for as long as the caller keeps it among the `open_names`.

    What the survey saw comes first, which settles most columns of flags without reading the log again.
    """
    for log in logs:
        for name in log.at.keys() & open_names:
            yield from zip(repeat(name), log.survey.columns[log.at[name]].values)
    for log in logs:
        blocks = log.table.blocks()
        while (names := log.at.keys() & open_names) and (block := next(blocks, None)):
            for name in names:
                yield from zip(repeat(name), dict.fromkeys(block.columns[log.at[name]]))


def _is_unknown(cell: str, missing: Collection[str]) -> bool:
    return cells.is_missing(cell) or fold(cell) in missing or fold(cell) == "unknown"
