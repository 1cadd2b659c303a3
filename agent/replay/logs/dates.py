"""Dates and times of day as they are written around the world. A time with no zone is UTC."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from functools import lru_cache

from agent.replay.logs.cells import number
from agent.times import instant

DAY = 86400
ORDERS = ("day-first", "month-first", "year-first")
SPREADSHEET_DAYS = (36526, 55000)  # from 2000 to 2050

_EPOCH = datetime(1970, 1, 1)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9})[-/., ] ?(\d{1,4})\.?"
)
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt)?"
    r"(?:([-+])([01]\d):?([0-5]\d)?)?"
)
COMPACT = re.compile(r"((?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d)(?:[T_ -]?(\d{4}|\d{6})(Z?))?")
_HOUR = re.compile(r"\d\d?:")
_CTIME = re.compile(r"([A-Za-z]{3} [A-Za-z]{3} +\d\d?) ([\d:]{8})(?: UTC| GMT)? (\d{4})")
_CLOCK_FIRST = re.compile(r"(\d\d?:[\d:.]+(?: ?[AP]M)?),? (\d{1,4}[-/.]\d\d?[-/.]\d{1,4})")
_LONGEST = 64
_OVERNIGHT = 6 * 3600


def moment(cell: str, order: str) -> float:
    """Unix seconds, from a date with or without a time of day. Raises `ValueError`."""
    if cell[4:5] == "-":
        try:
            return _unix(datetime.fromisoformat(cell))
        except ValueError:
            pass  # such as 2026-1-2 3:04 PM
    if compact := COMPACT.fullmatch(cell.strip()):
        return _unix(datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}"))
    day, clock = split(cell)
    return _midnight(day, order) + (time_of_day(clock) if clock else 0)


def stamp(cell: str, order: str, decimal: str | None = None) -> float:
    """Unix seconds from a Unix time in any of its units, or else from a date."""
    try:
        return instant(number(cell, decimal))
    except ValueError:
        return moment(cell, order)


def from_spreadsheet(days: float) -> float:
    """Unix seconds from a spreadsheet's day number, without its rounding noise."""
    return round((days - 25569) * DAY, 3)


def split(cell: str) -> tuple[str, str]:
    """The date and the time of day; either may be empty."""
    text = cell.strip()
    if len(text) > _LONGEST:
        raise ValueError(cell)
    if ctime := _CTIME.fullmatch(text):
        return f"{ctime[1]} {ctime[3]}", ctime[2]
    if clock_first := _CLOCK_FIRST.fullmatch(text):
        return clock_first[2], clock_first[1]
    hour = _HOUR.search(text)
    return (text[: hour.start()].rstrip(" T,_-"), text[hour.start() :]) if hour else (text, "")


def lacks_time_of_day(cell: str) -> bool:
    compact = COMPACT.fullmatch(cell.strip())
    return not compact[2] if compact else ":" not in cell and bool(readings(cell))


def time_of_day(cell: str) -> float:
    clock = _CLOCK.fullmatch(cell.strip().lower())
    if not clock or int(clock[1]) > (12 if clock[4] else 24):
        raise ValueError(cell)
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("")
    hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
    zone = int(sign + "1") * (int(zone_hours or 0) * 60 + int(zone_minutes or 0))
    return (hour * 60 + int(minutes) - zone) * 60 + float(seconds.replace(",", ".") or 0)


def readings(cell: str) -> dict[str, float]:
    """The cell's time in each order in which it is a date."""
    found = {}
    for order in ORDERS:
        try:
            found[order] = moment(cell, order)
        except ValueError:
            continue
    return found


class OrderEvidence:
    """What a column's dates say about their order. It reads only as far as it must.

    In a log, whose cells are `consecutive`, running on through midnight is evidence too.
    """

    def __init__(self, cells: Iterable[str], *, consecutive: bool = True) -> None:
        self.possible = set(ORDERS)
        self.doubtful: str | None = None  # a cell that the possible orders read differently
        self._overnight: set[str] = set()
        previous = day = ""
        for cell in cells:
            if len(cell) <= _LONGEST and split(cell)[0] != day and (times := readings(cell)):
                if not split(cell)[0][:4].isdigit() and not re.search("[a-zA-Z]", split(cell)[0]):
                    self._weigh(cell, times, readings(previous))
                elif consecutive and not day:
                    return  # a leading year or a month's name leaves no doubt
                if len(self.possible) == 1:
                    return
                day = split(cell)[0]
            previous = cell if consecutive else ""

    def _weigh(self, cell: str, times: dict[str, float], before: dict[str, float]) -> None:
        self.possible = self.possible & times.keys() or self.possible
        if len({times.get(order) for order in self.possible}) > 1:
            self.doubtful = self.doubtful or cell
        self._overnight |= {
            order for order in times.keys() & before if 0 < times[order] - before[order] <= _OVERNIGHT
        }

    def order(self, given: str | None = None) -> str | None:
        """The one possible order, else the one `given`, else the one that runs on through midnight."""
        if len(self.possible) > 1 and given in self.possible:
            return given
        if self.possible == set(ORDERS) and not self.doubtful:
            return "year-first"  # so that a stray 01/02/2026 further on is refused, not guessed at
        if len(self.possible) == 1 or not self.doubtful:
            return min(self.possible)
        likely = self.possible & self._overnight
        return min(likely) if len(likely) == 1 else None

    def complaint(self) -> str:
        choices = " or ".join(sorted(self.possible))
        return (
            f"{self.doubtful!r} could be {choices}, and no other date settles it; say which with --date-order"
        )


def _unix(when: datetime) -> float:
    return when.timestamp() if when.tzinfo else (when - _EPOCH).total_seconds()


@lru_cache(maxsize=64)
def _midnight(text: str, order: str) -> float:
    if COMPACT.fullmatch(text):
        return moment(text, order)
    parts = _DATE.fullmatch(" ".join(text.lower().split()))
    if not parts:
        raise ValueError(text)
    first, separator, second, third = parts.groups()
    if first.isalpha():
        month, day, year = first, second, third
    elif len(first) == 4:
        year, month, day = first, second, third
    elif second.isalpha() or order == "day-first":
        day, month, year = first, second, third
    elif order == "month-first" and separator != ".":
        month, day, year = first, second, third
    elif order == "year-first" and separator == "-" and len(first) == 2:
        year, month, day = first, second, third
    else:
        raise ValueError(text)
    if len(year) not in (2, 4):
        raise ValueError(text)
    century = 0 if len(year) == 4 else 1900 if year >= "70" else 2000
    month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    return (date(century + int(year), month_number, int(day)) - _EPOCH.date()).days * DAY
