"""Which columns of a log are its time, and how to read them."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from agent import date_text
from agent.errors import InputError
from agent.monitor.frames import Floats
from agent.replay.logs import cells, dates
from agent.replay.logs.names import fold
from agent.replay.logs.survey import Column, ColumnSurvey
from agent.times import CALENDAR_END, CALENDAR_START, instant

_TIME_NAME = re.compile(
    r"[_@]?(?:(?:unix|epoch|utc|local|elapsed|log|sample)[ _]?)?"
    r"(?:ts|t|time|time[ _]?stamp|date|date[ _/]?time|epoch|uptime|millis|zeit|zeitstempel|datum)"
    r"(?:[ _]?[(\[]?(?P<unit>s|sec|seconds|ms|min|h|utc|local|unix)[)\]]?)?"
)
_UNIT_SECONDS = {"s": 1.0, "ms": 0.001, "min": 60.0, "h": 3600.0}

Parser = Callable[[str], float]


def is_time(column: Column) -> bool:
    """Whether a column tells when rather than what, and so must not be learnt from."""
    if column.kind != "number" or column.unit:
        return column.kind in ("date", "time of day") or column.name == "ts"
    name, numbers = fold(column.name), column.numbers
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    ordered = max(sum(step > 0 for step in steps), sum(step < 0 for step in steps)) >= 0.9 * len(steps)
    if name == "t":  # as often a temperature
        return _is_calendar(numbers) or (
            len(steps) > 2 and min(steps) > 0 and math.isclose(min(steps), max(steps))
        )
    if _TIME_NAME.fullmatch(name):
        return name in ("ts", "timestamp") or ordered or _is_calendar(numbers)
    return ordered and _is_calendar(numbers) and bool(re.search("time|date|stamp|_at$|_ts$|^$", name))


def time_columns(survey: ColumnSurvey, candidates: Collection[int]) -> list[int]:
    """The best of the candidates: one column, or a date and a time of day."""

    def rank(index: int) -> tuple[bool, ...]:
        column = survey.columns[index]
        dated = column.kind == "date" or (column.kind == "number" and _is_calendar(column.numbers))
        named = bool(_TIME_NAME.fullmatch(fold(column.name)))
        return column.name == "ts", dated, named, _is_compact(column), not _lacks_time_of_day(column)

    filled = [index for index in sorted(candidates) if survey.columns[index].kind != "empty"]
    if not filled:
        return []
    best = max(filled, key=rank)
    clocks = [index for index in filled if survey.columns[index].kind == "time of day"]
    return [best, *clocks[:1]] if _lacks_time_of_day(survey.columns[best]) else [best]


@dataclass
class LogClock:
    """Reads times from `columns`, joined by a space. With `in_seconds`, they need no more than `float`.

    `unit` is given for times that count from no date, such as a board's uptime.
    """

    columns: list[int]
    parse: Parser
    in_seconds: bool = False
    unit: str | None = None


def date_evidence(survey: ColumnSurvey, columns: Sequence[int]) -> dates.OrderEvidence:
    written_out = columns and survey.columns[columns[0]].kind == "date"
    if not written_out:
        return dates.OrderEvidence(())
    machines = None if survey.asset is None else survey.table.texts([survey.asset])
    return dates.OrderEvidence(survey.table.texts(columns), machines=machines)


def make_clock(survey: ColumnSurvey, columns: list[int], order: str, unit: str | None) -> LogClock:
    column = survey.columns[columns[0]]
    if survey.table.is_recording and column.name == "ts":
        return LogClock(columns, instant, in_seconds=True)  # the monitor anchors an uptime to arrival
    first = " ".join(survey.columns[index].values[0] for index in columns)
    if (zone := date_text.ZONE_NAME.search(first)) and not date_text.readings(first):
        raise InputError(
            f"{survey.table.file.name}, column {column.name!r}: {first!r:.60} names the zone {zone[0]}; "
            "write its offset instead, as in 2026-01-31 14:05+01:00"
        )
    if column.kind == "time of day":
        return LogClock(columns, dates.time_of_day)
    if column.kind != "number" or (_is_compact(column) and not unit):
        return LogClock(columns, lambda cell: _in_range(date_text.parse(cell, order)))
    decimal, numbers = survey.decimal(columns[0]), column.numbers
    if not unit and _is_calendar(numbers):
        in_seconds = decimal != "," and max(numbers) < CALENDAR_END
        return LogClock(columns, lambda cell: _in_range(_stamp(cell, order, decimal)), in_seconds)
    unit = unit or _evident_unit(survey, column, numbers)
    if unit == "spreadsheet":
        return LogClock(columns, lambda cell: _in_range(dates.from_spreadsheet(cells.number(cell, decimal))))
    scale, in_seconds = _UNIT_SECONDS[unit], unit == "s" and decimal != ","
    return LogClock(columns, lambda cell: _in_range(cells.number(cell, decimal) * scale), in_seconds, unit)


def runs_backwards(times: Iterable[float]) -> bool:
    steps = [later - earlier for earlier, later in pairwise(times) if later != earlier]
    return len(steps) > 1 and sum(step < 0 for step in steps) > 0.9 * len(steps)


def looks_like_time(name: str) -> bool:
    return len(name) > 1 and bool(_TIME_NAME.fullmatch(fold(name)))


class Midnights:
    """Counts the days in times that have no date: a step back of over twelve hours is the next one."""

    def __init__(self) -> None:
        self._latest, self._days = math.nan, 0

    def added(self, times_of_day: Floats) -> Floats:
        times, known = times_of_day.copy(), ~np.isnan(times_of_day)
        if known.any():
            days = self._days + np.cumsum(np.diff(times[known], prepend=self._latest) < -date_text.DAY / 2)
            self._latest, self._days = times[known][-1], days[-1]
            times[known] += days * date_text.DAY
        return times


def _evident_unit(survey: ColumnSurvey, column: Column, numbers: list[float]) -> str:
    name = fold(column.name)
    named = _TIME_NAME.fullmatch(name)
    if named and named["unit"] in _UNIT_SECONDS:
        return named["unit"]
    if "millis" in name:
        return "ms"
    first, last = dates.SPREADSHEET_DAYS
    if name == "ts" or not all(first <= number <= last for number in numbers):
        return "s"
    if "dat" in name:
        return "spreadsheet"
    raise InputError(
        f"{survey.table.file.name}, column {column.name!r}: {column.values[0]!r} could be seconds or a "
        "spreadsheet's date; say which with --time-unit s or --time-unit spreadsheet"
    )


def _stamp(cell: str, order: str, decimal: str | None) -> float:
    try:
        return instant(cells.number(cell, decimal))
    except ValueError:
        return date_text.parse(cell, order)


def _in_range(time: float) -> float:
    if not abs(time) <= CALENDAR_END:
        raise ValueError(time)
    return time


def _is_calendar(numbers: list[float]) -> bool:
    middle = sorted(numbers)[len(numbers) // 2]
    return math.isfinite(middle) and CALENDAR_START <= instant(middle) <= CALENDAR_END


def _is_compact(column: Column) -> bool:
    return all(date_text.COMPACT.fullmatch(cell.strip()) for cell in column.values[:20])


def _lacks_time_of_day(column: Column) -> bool:
    return all(map(date_text.is_bare_date, column.values))
