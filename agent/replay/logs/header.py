"""Finding a CSV file's delimiter and its row of names, below any title."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile

from agent.errors import InputError
from agent.replay.logs.cells import is_missing
from agent.replay.logs.names import tidy
from agent.replay.logs.text import LogFile

HEAD_LINES = 200
_HEAD_CHARACTERS = 2**17
_FEWEST_LINES = 8
_DELIMITERS = "\t;|,"  # a tie goes to the earlier, since a comma may be a decimal mark
_VALUE = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/'\sTZeE]*(?:[AP]M)?|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """The names are on lines `line` to `names_end`, and the data starts after line `end`."""

    delimiter: str
    names: list[str]
    line: int
    names_end: int
    end: int


@dataclass(frozen=True)
class _Row:
    line: int
    end: int
    cells: list[str]
    values: frozenset[int]  # the columns that hold a number or a date
    words: frozenset[int]


def find_header(file: LogFile) -> Header:
    head = _head(file)
    splits = {delimiter: _rows(head, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(splits, key=lambda delimiter: _fit(splits[delimiter]))
    rows = splits[delimiter]
    if all(len(row.cells) == 1 for row in rows[len(rows) // 2 :]):
        spaced = _rows([line.removeprefix("# ").rstrip() for line in head], " ")
        if spaced and len(spaced[-1].values) > 1:
            delimiter, rows = " ", spaced
    if not rows:
        raise InputError(f"{file.name} is empty")
    numeric = _value_columns(rows)
    header = _names_row(rows, numeric)
    names = [tidy(cell) for cell in header.cells] if header else []
    while names and not names[-1]:
        names.pop()
    if not header or not names:
        raise InputError(f"{file.name} has no row of column names above its data, in {HEAD_LINES} lines")
    names[0] = names[0].removeprefix("# ")  # as NumPy and gnuplot write it
    below = next((row for row in rows if row.line > header.line), header)
    dashes = {column for column, cell in enumerate(below.cells) if cell.strip() == "-"}  # no unit
    has_units = (below.words | dashes) & numeric and not below.values & numeric
    return Header(delimiter, names, header.line, header.end, below.end if has_units else header.end)


def _head(file: LogFile) -> list[str]:
    with file.lines() as lines:
        head = lines.block(_HEAD_CHARACTERS)[:HEAD_LINES]
        head += islice(lines, max(0, _FEWEST_LINES - len(head)))
    if head and head[0].count("\0") > len(head[0]) / 3:
        raise InputError(f"{file.name} is not {file.encoding} text; for UTF-16, add --encoding utf-16-le")
    return head


def _rows(head: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader((line + "\n" for line in head), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            filled = {column for column, cell in enumerate(cells) if cell.strip()}
            values = frozenset(column for column in filled if _VALUE.fullmatch(cells[column].strip()))
            words = frozenset(column for column in filled - values if not is_missing(cells[column]))
            if filled:
                rows.append(_Row(line, reader.line_num, cells, values, words))
            line = reader.line_num + 1
    except csv.Error as error:
        # With the right delimiter the rows' reader meets this too, and reports its line.
        rows.append(_Row(line, line, [str(error)], frozenset(), frozenset()))
    return rows


def _fit(rows: list[_Row]) -> tuple[int, int]:
    return sum(len(row.values) for row in rows), sum(len(row.cells) > 1 for row in rows)


def _value_columns(rows: list[_Row]) -> set[int]:
    """The columns that mostly hold values, going by the later rows, which are past any title."""
    votes = Counter[int]()
    for row in rows[len(rows) // 2 :]:
        votes.update(row.values)
        votes.subtract(row.words)
    return set(+votes)


def _names_row(rows: list[_Row], numeric: set[int]) -> _Row | None:
    """Above the first row of values, the one with most different words; of equals, one below a gap."""
    above = takewhile(lambda row: not (numeric and numeric <= row.values), rows)
    ranks: dict[tuple[str, ...], tuple[int, int, int]] = {}
    for place, row in enumerate(above):
        if row.words & numeric or not numeric:
            words = len({row.cells[column].strip() for column in row.words})
            ranks.setdefault(tuple(row.cells), (words, row.line - place if numeric else 0, -place))
    return rows[-max(ranks.values())[2]] if ranks else None
