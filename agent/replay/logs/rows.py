"""A table's blocks of cells as batches of frames."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats, Frames
from agent.replay.logs import cells, dates
from agent.replay.logs.clock import LogClock, Midnights, Parser
from agent.replay.logs.faults import FaultColumn
from agent.replay.logs.json_table import ARRIVAL
from agent.replay.logs.layout import Layout
from agent.replay.logs.log import Log
from agent.replay.logs.machines import machine_name, rows_by_machine
from agent.replay.logs.names import fold
from agent.replay.logs.options import Notes, ReadOptions
from agent.replay.logs.survey import missing_words
from agent.replay.logs.table import Block, joined
from agent.sources.shaping import text_reading
from agent.times import CALENDAR_END


@dataclass(frozen=True)
class Batch:
    """Good frames, the line and cause of each bad row, and the late labels that arrived after them.

    `machines` names each frame's machine, in a log that has a column for that.
    """

    frames: Frames
    refused: list[tuple[int, str]]
    labels_after: list[Label]
    bytes_read: int
    machines: list[str]


@dataclass(frozen=True)
class _Field:
    """How to fill one column of a batch. `plain` says which numbers need no `parse`, if any are expected."""

    columns: list[int]
    parse: Parser
    expected: str
    plain: Callable[[Floats], NDArray[np.bool_]] | None = None
    decimal: str | None = None
    is_reading: bool = False


class _BadCell(NamedTuple):
    row: int
    field: _Field
    text: str


class RowReader:
    def __init__(self, log: Log, layout: Layout, options: ReadOptions, notes: Notes) -> None:
        self._log, self._notes = log, notes
        self._lenient = options.skip_bad_rows or log.table.skips_bad_rows
        self._missing = missing_words(options)
        self._sentinels = [
            cells.number(word, ".") for word in self._missing if "." in cells.decimal_marks(word)
        ]
        settings = layout.settings
        self._inputs = len(settings.inputs)
        clock = log.clock(options, layout.logs)
        if clock and clock.unit and not options.time_unit:
            name = log.table.names[clock.columns[0]]
            notes.tally(("unit", name), f"column {name!r} is read as a time in {clock.unit}; see --time-unit")
        self._time_of_day = clock and clock.parse is dates.time_of_day
        self._fields = [
            _time_field(clock) if clock else None,
            self._channel(ARRIVAL, None),
            *(
                self._channel(layout.channels.get(name), settings.categories.get(name))
                for name in settings.inputs
            ),
            *(self._label(layout.labels.get(name), layout.named.get(name)) for name in settings.labels),
        ]

    def __iter__(self) -> Iterator[Batch]:
        numeric = {field.columns[0] for field in self._fields if field and field.plain}
        midnights: defaultdict[str, Midnights] = defaultdict(Midnights)
        for block in self._log.table.blocks(numeric):
            table = np.full((len(self._fields), len(block.lines)), math.nan)
            bad_cells: list[_BadCell] = []
            for values, field in zip(table, self._fields, strict=True):
                if field:
                    values[:] = self._values(block, field, bad_cells)
            bad = self._bad_rows(block, table, bad_cells)
            machines = self._machines(block, bad)
            rows = np.delete(table.T, list(bad), axis=0) if bad else table.T
            readings, labels = (np.ascontiguousarray(part) for part in np.hsplit(rows[:, 2:], [self._inputs]))
            refused = block.refused + [(block.lines[row], cause) for row, cause in bad.items()]
            ts = rows[:, 0].copy()
            if self._time_of_day:
                for machine, own in rows_by_machine(machines or [""] * len(ts)).items():
                    ts[own] = midnights[machine].added(ts[own])
            frames = Frames(ts, rows[:, 1].copy(), readings, labels)
            yield Batch(frames, sorted(refused), block.labels_after, block.bytes_read, machines)

    def _machines(self, block: Block, bad: dict[int, str]) -> list[str]:
        """The machine of each good row. A row that names none joins the `bad` ones."""
        if (index := self._log.asset) is None:
            return []
        machines = []
        for row, cell in enumerate(joined(block, [index])):
            try:
                if row not in bad:
                    machines.append(machine_name(cell, self._log.table.names[index]))
            except InputError as error:
                bad[row] = str(error)
        return machines

    def _channel(self, name: str | None, categories: list[str] | None) -> _Field | None:
        if name not in self._log.at:
            return None
        index = self._log.at[name]
        if categories:
            expected = f"one of {', '.join(categories):.120}"
            return _Field([index], _category_parser(categories), expected, is_reading=True)
        decimal = self._log.survey.decimal(index)
        expected = (
            f"a number with {decimal or '.'!r} as its decimal mark (see --decimal, --missing, --categories)"
        )
        parse = partial(_reading, decimal=decimal, unit=self._log.survey.columns[index].unit)
        return _Field([index], parse, expected, np.isfinite, decimal, is_reading=True)

    def _label(self, name: str | None, named: tuple[str, FaultColumn] | None) -> _Field | None:
        if name not in self._log.at:
            return None
        index = self._log.at[name]
        if named:
            fault, holder = named
            return _Field([index], holder.parser(fault, self._missing), "a fault's name")
        column = self._log.survey.columns[index]
        numeric = column.kind == "number" and "," not in column.marks
        expected = "a label: 0 or 1, true or false, yes or no, or empty for unknown (codes: see --categories)"
        return _Field([index], cells.flag, expected, _are_flags if numeric else None)

    def _values(self, block: Block, field: _Field, bad: list[_BadCell]) -> Floats:
        """The whole column at once, and then one by one the cells that need a closer look."""
        column = joined(block, field.columns) if len(field.columns) > 1 else block.columns[field.columns[0]]
        try:
            if not field.plain:
                return np.fromiter(map(field.parse, column), np.float64, len(column))
            values = column if isinstance(column, np.ndarray) else cells.plain_numbers(column, field.decimal)
            odd = ~field.plain(values)
            if self._sentinels:
                odd |= np.isin(values, self._sentinels)
        except ValueError:
            values, odd = np.empty(len(column)), np.ones(len(column), bool)
        for row in np.flatnonzero(odd).tolist():
            cell = column[row]
            text = cell if isinstance(cell, str) else "" if math.isnan(cell) else f"{cell:.17g}"
            empty = not text and field is not self._fields[0]  # a missing time is worth a note
            values[row] = math.nan if empty else self._value(block, field, row, text, bad)
        return values

    def _value(self, block: Block, field: _Field, row: int, cell: str, bad: list[_BadCell]) -> float:
        try:
            value = field.parse(cell)
            return math.nan if field.plain and value in self._sentinels else value
        except ValueError:
            name = self._log.table.names[field.columns[0]]
        if fold(cell) in self._missing:
            return math.nan
        if cells.is_missing(cell) or fold(cell) == "none":
            where = f"{self._log.name}, line {block.lines[row]}, column {name!r}"
            self._notes.tally(("missing", name), f"{where}: {cell!r:.40} is read as missing")
        else:
            bad.append(_BadCell(row, field, cell))
        return math.nan

    def _bad_rows(self, block: Block, table: Floats, bad_cells: list[_BadCell]) -> dict[int, str]:
        """A bad cell costs only itself, unless the row has no time or nothing else.

        A label, or a number written in another way, shows that the whole column may be misread.
        """
        rows: dict[int, str] = {}
        for row, field, text in bad_cells:
            name = self._log.table.names[field.columns[0]]
            cause = f"in column {name!r}, {text!r:.40} is not {field.expected}"
            doubtful = not field.is_reading or (field.plain and cells.is_other_form(text))
            empty = np.isnan(table[0, row]) and np.isnan(table[2:, row]).all()
            if field is self._fields[0] or empty or (doubtful and not self._lenient):
                rows.setdefault(row, cause)
            else:
                where = f"{self._log.name}, line {block.lines[row]}"
                self._notes.tally(("bad cell", name), f"{where}: {cause}, and is read as missing")
        return rows


def _reading(cell: str, decimal: str | None, unit: str) -> float:
    """A number, or a word such as ON that the service takes for one."""
    try:
        return cells.number(cell, decimal, unit)
    except ValueError:
        if isinstance(word := text_reading(cell), bool):
            return word
        raise


def _time_field(clock: LogClock) -> _Field:
    return _Field(
        clock.columns, clock.parse, "a time like the others", _are_times if clock.in_seconds else None
    )


def _category_parser(categories: Sequence[str]) -> Parser:
    codes = {fold(word): code for code, word in enumerate(categories)} | {"": math.nan}
    codes |= {word: code for code, word in enumerate(categories)}
    numbered = {
        cells.number(word, "."): code
        for code, word in enumerate(categories)
        if "." in cells.decimal_marks(word)
    }

    @lru_cache(maxsize=256)
    def parse(cell: str) -> float:
        code = codes.get(cell.strip(), codes.get(fold(cell)))
        if code is None:  # 1.0 is the category "1"
            code = numbered.get(cells.number(cell.replace(",", "."), None))
        if code is None:
            raise ValueError(cell)
        return code

    return parse


def _are_flags(values: Floats) -> NDArray[np.bool_]:
    return np.isin(values, (0, 1))


def _are_times(values: Floats) -> NDArray[np.bool_]:
    return np.abs(values) <= CALENDAR_END
