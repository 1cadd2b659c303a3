"""Opening a log, and finding what each of its columns holds."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import compress, islice
from typing import Literal, cast

from agent.errors import InputError
from agent.monitor.settings import MonitorSettings
from agent.replay.logs import cells, dates
from agent.replay.logs.csv_table import CsvTable
from agent.replay.logs.json_table import JsonTable
from agent.replay.logs.names import fold, tidy
from agent.replay.logs.options import ReadOptions
from agent.replay.logs.plotter_table import PlotterTable, is_plotter_text
from agent.replay.logs.table import LogTable
from agent.replay.logs.text import LogFile

Kind = Literal["empty", "number", "date", "time of day", "text"]

_SAMPLE = 200  # different values; well above the number of categories that a channel may have
_MOST_BLOCKS = 8  # in which to look for one machine's rows
_JSON_START = re.compile(r"\s*(\{|\[\s*\{)")
_TOPIC_FIRST = re.compile(r'[^\s,;{]{1,256} \[?\{"')  # as `mosquitto_sub -v` prints
_GROUP_OR_FRACTION = re.compile(r"\s*[-+]?\d{1,3}([.,])\d{3}\s*")


def open_table(file: LogFile, asset: MonitorSettings | None = None) -> LogTable:
    with file.lines() as lines:
        head = lines.block(4096)
    start = "\n".join(head)
    if _TOPIC_FIRST.match(start):
        raise file.error(1, "a topic stands before the JSON; save it with `ihomer record`, or without -v")
    if _JSON_START.match(start) or ".json" in file.name.lower()[-10:]:
        return JsonTable(file, asset)
    return PlotterTable(file, asset) if is_plotter_text(head) else CsvTable(file)


class Column:
    """The first different values of a column, in order, and what they are."""

    def __init__(self, name: str, counts: Counter[str], missing: Collection[str]) -> None:
        self.name = name
        self.values = [cell for cell in counts if not (cells.is_missing(cell) or fold(cell) in missing)]
        self.filled = sum(counts[cell] for cell in self.values)

    @cached_property
    def unit(self) -> str:
        return cells.shared_unit(self.values)

    @cached_property
    def bare(self) -> list[str]:
        return [cells.without_unit(cell, self.unit) for cell in self.values]

    @cached_property
    def marks(self) -> list[str]:
        return [cells.decimal_marks(cell) for cell in self.bare]

    @cached_property
    def kind(self) -> Kind:
        """What at least half of the different values are. The others will be reported as bad cells."""
        if not self.values:
            return "empty"
        if 2 * sum(map(bool, self.marks)) >= len(self.values):
            return "number"
        some = self.values[:20]
        if 2 * sum(bool(dates.readings(cell)) for cell in some) >= len(some):
            return "date"
        if 2 * sum(bool(dates.readings(f"2000-01-01 {cell}")) and ":" in cell for cell in some) >= len(some):
            return "time of day"
        return "text"

    @cached_property
    def numbers(self) -> list[float]:
        usual = cells.evident_decimal(self.marks) or "."
        readable = zip(self.bare, self.marks, strict=True)
        return [cells.number(cell, usual if usual in marks else marks) for cell, marks in readable if marks]

    @cached_property
    def words(self) -> dict[str, str]:
        """The values as categories: the first spelling of each, by its folded form."""
        return {fold(cell): tidy(cell) for cell in reversed(self.values)}


class ColumnSurvey:
    """A table's columns. Those in `thorough` are read until they turn out to hold numbers or many values."""

    def __init__(
        self,
        table: LogTable,
        options: ReadOptions,
        thorough: Collection[int],
        whole: Collection[int] = (),
        asset: int | None = None,
    ):
        self.table, self.asset, self._given = table, asset, options.decimal
        self._missing = missing = missing_words(options)
        counts = [Counter[str]() for _ in table.names]
        self.columns = [Column(name, Counter(), missing) for name in table.names]
        unsettled = set(range(len(table.names)))
        for block in table.blocks():
            if block.refused and not (options.skip_bad_rows or table.skips_bad_rows):
                raise bad_row(table, *min(block.refused))
            if not block.lines:
                continue
            for index in list(unsettled):
                before = len(counts[index])
                counts[index].update(cast(Sequence[str], block.columns[index]))
                if len(counts[index]) > before or self.columns[index].kind == "text":
                    first = Counter(dict(islice(counts[index].items(), _SAMPLE)))
                    self.columns[index] = Column(table.names[index], first, missing)
                numbers = self.columns[index].kind == "number" and index not in whole
                if index not in thorough or numbers or len(counts[index]) >= _SAMPLE:
                    unsettled.remove(index)
            if not unsettled:
                break

    def of_one_machine(self, index: int) -> Column:
        """The column within a single machine, for judging how its values follow each other."""
        column = self.columns[index]
        if self.asset is None or not self._one_machine:
            return column
        own = Column(column.name, Counter(row[index] for row in self._one_machine), self._missing)
        return own if own.kind == column.kind else column

    def decimal(self, index: int) -> str | None:
        """A column's decimal mark: the one given, else the one that it or the other columns show."""
        column = self.columns[index]
        mark = (
            self._given or (column.kind == "number" and cells.evident_decimal(column.marks)) or self._evident
        )
        doubtful = [found for cell in column.bare if (found := _GROUP_OR_FRACTION.fullmatch(cell))]
        if mark or not doubtful:
            return mark
        # Every value has three decimals or none. Beside whole numbers, 1.450 may well be a thousand and more.
        mark, mixed = doubtful[0][1], len(doubtful) < len(column.values)
        european = self.table.delimiter == ";"
        if (mark == "." and not (european and mixed)) or (mark == "," and european and not mixed):
            return mark
        raise InputError(
            f"{self.table.file.name}, column {column.name!r}: {doubtful[0][0]!r} could be thousands or a "
            "fraction; say which mark is the decimal one with --decimal . or --decimal ,"
        )

    @cached_property
    def _one_machine(self) -> list[tuple[str, ...]]:
        """The first rows of the machine that has most rows early in the log."""
        rows: list[tuple[str, ...]] = []
        machine = None
        for block in islice((block for block in self.table.blocks() if block.lines), _MOST_BLOCKS):
            names = cast(Sequence[str], block.columns[cast(int, self.asset)])
            machine = machine or Counter(names).most_common(1)[0][0]
            rows += compress(zip(*block.columns, strict=True), (name == machine for name in names))
            if len(rows) >= _SAMPLE:
                break
        return rows[:_SAMPLE]

    @cached_property
    def _evident(self) -> str | None:
        numeric = (column for column in self.columns if column.kind == "number")
        return cells.evident_decimal(marks for column in numeric for marks in column.marks)


def missing_words(options: ReadOptions) -> set[str]:
    return {fold(word) for given in options.missing for word in given.split(",")}


def bad_row(table: LogTable, line: int, cause: str) -> InputError:
    return table.file.error(line, f"{cause}. Mend the row, or go on without it with --skip-bad-rows")
