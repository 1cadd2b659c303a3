"""One log, with its columns known by the names of the whole stream."""

from collections.abc import Collection, Sequence
from functools import cached_property

from agent.errors import InputError
from agent.replay.logs import clock, dates
from agent.replay.logs.names import match
from agent.replay.logs.options import ReadOptions
from agent.replay.logs.survey import Column, ColumnSurvey
from agent.replay.logs.table import Block, LogTable, joined

_FEWEST_ROWS = 20  # in which to see a pattern


class Log:
    """`free` names may be channels or the time; the others have been given a role, or are ignored.

    The column `asset` names each row's machine. One row follows another only within a machine.
    """

    def __init__(
        self,
        table: LogTable,
        options: ReadOptions,
        *,
        names: Sequence[str],
        free: Collection[str],
        time: Sequence[str],
        categories: Collection[str],
        asset: str | None = None,
    ) -> None:
        self.table, self.name = table, table.file.name
        self.at = match(names, table.names)
        self.asset = self._asset_index(asset) if asset else None
        self.survey = ColumnSurvey(
            table, options, self._indexes([*free, *time]), self._indexes(categories), self.asset
        )
        candidates = self._indexes(time) or [
            index for index in self._indexes(free) if clock.is_time(self.survey.of_one_machine(index))
        ]
        self.time_like = {name for name, index in self.at.items() if index in candidates}
        self.time = clock.time_columns(self.survey, candidates)
        self.dates = clock.date_evidence(self.survey, self.time)
        for index in self._indexes(free) if not self.time else ():
            column = self.survey.columns[index]
            if (column.kind == "text" or column.unit) and clock.looks_like_time(column.name):
                raise InputError(
                    f"{self.name}, column {column.name!r}: {column.values[0]!r:.40} is not a known form "
                    "of time; save it as 2026-01-31 14:05:00 or Unix seconds, or leave it out with --ignore"
                )

    def column(self, name: str) -> Column | None:
        return self.survey.columns[self.at[name]] if name in self.at else None

    def clock(self, options: ReadOptions, others: Sequence["Log"]) -> clock.LogClock | None:
        """Where this log's own dates could be in either order, it follows the `others`."""
        if not self.time:
            return None
        order = self.dates.order(options.date_order)
        shown = {min(log.dates.possible) for log in others if len(log.dates.possible) == 1}
        order = order or (self.dates.order(min(shown)) if len(shown) == 1 else None)
        where = f"{self.name}, column {self.table.names[self.time[0]]!r}"
        if not order:
            raise InputError(f"{where}: {self.dates.complaint()}")
        made = clock.make_clock(self.survey, self.time, order, options.time_unit)
        if self._is_newest_first(order):
            raise InputError(f"{where}: the newest row is first; sort the log from oldest to newest")
        return made

    def interleaves(self, name: str) -> bool:
        """Whether rows share their times and this column tells them apart, as a tag's name does."""
        if name not in self.at or not self._shared_times:
            return False
        times, rows = self._shared_times
        return len(set(zip(times, rows.columns[self.at[name]], strict=True))) == len(times)

    @cached_property
    def _shared_times(self) -> tuple[list[str], Block] | None:
        """The first rows and their times, if most of them share a time with another."""
        rows = next((block for block in self.table.blocks() if block.lines), None) if self.time else None
        if not rows or len(rows.lines) < _FEWEST_ROWS:
            return None
        times = joined(rows, self.time if self.asset is None else [*self.time, self.asset])
        return (times, rows) if len(set(times)) <= 0.6 * len(times) else None

    def _is_newest_first(self, order: str) -> bool:
        column = self.survey.of_one_machine(self.time[0])
        if column.kind == "number":
            return clock.runs_backwards(column.numbers)
        if column.kind == "time of day":
            return False
        times = (dates.readings(cell).get(order) for cell in column.values[:50])
        return clock.runs_backwards(time for time in times if time is not None)

    def _asset_index(self, name: str) -> int:
        if name not in self.at:
            raise InputError(f"{self.name} has no column {name!r}, so its rows belong to no machine")
        if self.table.late_labels:
            raise InputError(
                f"{self.name} holds late labels, which name no machine; replay it without --asset-column"
            )
        return self.at[name]

    def _indexes(self, names: Collection[str]) -> list[int]:
        return [self.at[name] for name in names if name in self.at]
