"""One cell as a number or a label. Each parser raises `ValueError` for anything else."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from agent.monitor.frames import Floats
from agent.replay.logs.names import fold

_MISSING = frozenset(
    ["", "-", "--", "?", "na", "n/a", "nan", "null"]
    + [f"#{error}" for error in ("n/a", "value!", "div/0!", "num!", "ref!", "name?", "null!")]
)
_FLAGS = {
    **dict.fromkeys(["true", "yes", "t", "y", "on"], 1.0),
    **dict.fromkeys(["false", "no", "f", "n", "off"], 0.0),
    "": math.nan,
}
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '\u2019]\d{{3}})+(\{mark}\d*)?")
    for mark, other in _OTHER_MARK.items()
}


def is_missing(cell: str) -> bool:
    return fold(cell) in _MISSING


def number(cell: str, decimal: str | None) -> float:
    """With no `decimal` mark settled, a point is one, and a comma is refused."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    mark = decimal or "."
    if decimal and _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-+\d{mark}]", "", text)
    if "_" in text or _OTHER_MARK[mark] in text:
        raise ValueError(cell)
    return float(text.replace(",", ".")) if text else math.nan


def plain_numbers(cells: Sequence[str], decimal: str | None) -> Floats:
    """A column of ungrouped numbers and empty cells, five times faster than `number` on each."""
    text = "".join(cells)
    if "_" in text or _OTHER_MARK[decimal or "."] in text:
        raise ValueError("not plain")
    if decimal == "," or "" in cells:
        cells = [cell.replace(",", ".") or "nan" for cell in cells]
    return np.fromiter(map(float, cells), np.float64, len(cells))


def decimal_marks(cell: str) -> str:
    """The decimal marks under which a cell is a number: none, one or both."""
    marks = ""
    for mark in ".,":
        try:
            marks += mark * (not math.isnan(number(cell, mark)))
        except ValueError:
            continue
    return marks


def evident_decimal(readings: Iterable[str]) -> str | None:
    """The mark that most cells need, given each cell's `decimal_marks`."""
    needed = [marks for marks in readings if len(marks) == 1]
    return max(".,", key=needed.count) if needed else None


@lru_cache(maxsize=256)
def flag(cell: str) -> float:
    """A label: 1, 0, or NaN for unknown."""
    text = fold(cell)
    value = _FLAGS[text] if text in _FLAGS else number(text.replace(",", "."), None)
    if value not in (0, 1) and not math.isnan(value):
        raise ValueError(cell)
    return value
