"""One cell as a number or a label. Each parser raises `ValueError` for anything else."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from agent.monitor.frames import Floats
from agent.replay.logs.names import fold

_MISSING = frozenset(
    ["", "-", "--", "?", "na", "n/a", "nan", "null"]
    + [f"#{error}" for error in ("n/a", "value!", "div/0!", "num!", "ref!", "name?", "null!")]
)
_FLAGS = {  # a spreadsheet writes TRUE and FALSE in its own language
    **dict.fromkeys(["true", "yes", "t", "y", "on", "wahr", "vrai", "verdadero", "vero", "ja"], 1.0),
    **dict.fromkeys(["false", "no", "f", "n", "off", "falsch", "faux", "falso", "nein"], 0.0),
    "": math.nan,
}
_JSON_NUMBERS = msgspec.json.Decoder(list[float | None])
_WITH_UNIT = re.compile(r"[-+\u2212]?\d[\d.,]{0,30}\s?(?![eE][-+]?\d)((?:[%°]|[^\W\d_])[^\s:-]{0,11})")
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '\u2019]\d{{3}})+(\{mark}\d*)?")
    for mark, other in _OTHER_MARK.items()
}


def is_missing(cell: str) -> bool:
    return fold(cell) in _MISSING


def number(cell: str, decimal: str | None, unit: str = "") -> float:
    """With no `decimal` mark settled, a point is one, and a comma is refused."""
    text = unicodedata.normalize("NFKC", without_unit(cell, unit)).strip().replace("\u2212", "-")
    mark = decimal or "."
    if decimal and _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-+\d{mark}]", "", text)
    if "_" in text or _OTHER_MARK[mark] in text:
        raise ValueError(cell)
    return float(text.replace(",", ".")) if text else math.nan


def plain_numbers(cells: Sequence[str], decimal: str | None) -> Floats:
    """A whole column, with NaN for each cell that does not end in a digit, or else `ValueError`.

    JSON's parser reads numbers four times faster than `float` or `numpy.loadtxt`.
    """
    try:
        return _from_json(cells, decimal)
    except ValueError:
        return _from_json([cell if cell[-1:].isdigit() else "null" for cell in cells], decimal)


def _from_json(cells: Sequence[str], decimal: str | None) -> Floats:
    text = "\n".join(cells)
    numbers = _JSON_NUMBERS.decode("[" + text.replace(",", ".").replace("\n", ",") + "]")
    if len(numbers) != len(cells) or _OTHER_MARK[decimal or "."] in text:
        raise ValueError("not plain numbers")
    return np.fromiter(numbers, np.float64, len(numbers))


def decimal_marks(cell: str) -> str:
    """The decimal marks under which a cell is a number: none, one or both."""
    marks = ""
    for mark in ".,":
        try:
            marks += mark * (not math.isnan(number(cell, mark)))
        except ValueError:
            continue
    return marks


def is_other_form(cell: str) -> bool:
    """Whether a cell that its column cannot read is a number with another decimal mark, or with a unit."""
    return bool(decimal_marks(cell) or _WITH_UNIT.fullmatch(cell.strip()))


def evident_decimal(readings: Iterable[str]) -> str | None:
    """The mark that most cells need, given each cell's `decimal_marks`."""
    needed = [marks for marks in readings if len(marks) == 1]
    return max(".,", key=needed.count) if needed else None


def shared_unit(values: Sequence[str]) -> str:
    """The unit that follows the number in nearly all of a column's values, as in ``71.2 °C``, if any."""
    units = Counter(found[1] for cell in values if (found := _WITH_UNIT.fullmatch(cell.strip())))
    return next((unit for unit, count in units.most_common(1) if count >= 0.9 * len(values)), "")


def without_unit(cell: str, unit: str) -> str:
    return cell.strip().removesuffix(unit) if unit else cell


def is_flag_or_number(cell: str) -> bool:
    return fold(cell) in _FLAGS or bool(decimal_marks(cell))


@lru_cache(maxsize=256)
def flag(cell: str) -> float:
    """A label: 1, 0, or NaN for unknown."""
    text = fold(cell)
    value = _FLAGS[text] if text in _FLAGS else number(text.replace(",", "."), None)
    if value not in (0, 1) and not math.isnan(value):
        raise ValueError(cell)
    return value
