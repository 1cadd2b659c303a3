"""Dates and times of day as they are written around the world. A time with no zone is UTC."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

from agent.errors import InputError

DAY = 86400.0
ORDERS = ("day-first", "month-first", "year-first")
LONGEST = 64
EPOCH = datetime(1970, 1, 1)

COMPACT = re.compile(r"((?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d)(?:[T_ -]?(\d{4}|\d{6}))?(?:\.0+)?")
ZONE_NAME = re.compile(
    r"(?<=[\d ])(?!UTC|GMT|[AP]M)[(\[]?(?:[A-Z]{2,5}|[A-Z][a-z]+/[\w/]+)[)\]]?(?=( \d{4})?$)"
)

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# `fromisoformat` alone takes 14.30 for 14:00:00.3, and the offset of 2026-01-03+01 for a time.
_ISO = re.compile(
    r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d)"
    r"([Tt _]\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?(?:Z|[-+](?:0\d|1[0-4])(?::?[0-5]\d)?)?)?"
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9})[-/., ] ?(\d{1,4})\.?"
)
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::((?:[0-5]\d|60)(?:[.,]\d+|:\d{3})?))?\s*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt)?"
    r"(?:([-+])(0\d|1[0-4]):?([0-5]\d)?)?"
)
_HOUR = re.compile(r"\d\d?:")
_DATE_WITH_OFFSET = re.compile(r"\d{4}-\d\d-\d\d ?-\d\d:\d\d")
_CTIME = re.compile(r"([A-Za-z]{3} [A-Za-z]{3} +\d\d?) ([\d:]{8})(?: UTC| GMT)? (\d{4})")
_CLOCK_FIRST = re.compile(r"(\d\d?:[\d:.]+(?: ?[AP]M)?),? (\d{1,4}[-/.]\d\d?[-/.]\d{1,4})")


def parse(text: str, order: str | None = None) -> float:
    """Unix seconds, from a date with or without a time of day. With no `order`, it must leave no doubt."""
    text = text.strip()
    try:
        return _parse(text, order, given=True)
    except ValueError:
        times = sorted(set(readings(text).values())) if order not in ORDERS else []
    if len(times) == 1:
        return times[0]
    if times:
        raise InputError(f"{text!r} is ambiguous; write {' or '.join(map(_written, times))}")
    if len(text) <= LONGEST and ":" in text and ZONE_NAME.search(text):
        raise InputError(f"{text!r} names a zone; write its offset instead, as in 2026-01-31T14:05+01:00")
    raise InputError(f"{text!r:.60} is not a time; write Unix seconds, or such as 2026-01-31T14:05+01:00")


def readings(text: str) -> dict[str, float]:
    """The time in each order in which people write such a date."""
    found = {}
    for order in ORDERS:
        with suppress(ValueError):
            found[order] = _parse(text.strip(), order, given=False)
    return found


def is_bare_date(text: str) -> bool:
    text = text.strip()
    if iso := _ISO.fullmatch(text):
        return not iso[1]
    compact = COMPACT.fullmatch(text)
    return not compact[2] if compact else ":" not in text and bool(readings(text))


def split(text: str) -> tuple[str, str]:
    """The date and the time of day; either may be empty."""
    if ctime := _CTIME.fullmatch(text):
        return f"{ctime[1]} {ctime[3]}", ctime[2]
    if clock_first := _CLOCK_FIRST.fullmatch(text):
        return clock_first[2], clock_first[1]
    hour = _HOUR.search(text)
    return (text[: hour.start()].rstrip(" T,_-"), text[hour.start() :]) if hour else (text, "")


def time_of_day(text: str) -> float:
    clock = _CLOCK.fullmatch(text.strip().lower())
    if not clock or (int(clock[1]), clock[2]) > ((12, "59") if clock[4] else (24, "00")):
        raise ValueError(text)
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("")
    hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
    zone = int(sign + "1") * (int(zone_hours or 0) * 60 + int(zone_minutes or 0))
    return (hour * 60 + int(minutes) - zone) * 60 + float(seconds.replace(",", ".").replace(":", ".") or 0)


def _parse(text: str, order: str | None, given: bool) -> float:
    if _ISO.fullmatch(text):
        try:
            when = datetime.fromisoformat(text)
            return when.timestamp() if when.tzinfo else (when - EPOCH).total_seconds()
        except ValueError:
            pass  # such as 24:00
    elif compact := COMPACT.fullmatch(text):
        return _parse(f"{compact[1]}T{compact[2] or '00'}", order, given)
    if len(text) > LONGEST or _DATE_WITH_OFFSET.fullmatch(text):
        raise ValueError(text)
    day, clock = split(text)
    return _midnight(day, order, given) + (time_of_day(clock) if clock else 0)


@lru_cache(maxsize=64)
def _midnight(text: str, order: str | None, given: bool) -> float:
    """Unless the order is `given`, 03.04.2026 is never month-first, and 26-Mar-02 never year-first."""
    if len(text) == 8 and text.isdigit():
        return (date.fromisoformat(text) - EPOCH.date()).days * DAY
    parts = _DATE.fullmatch(" ".join(text.lower().split()))
    if not parts:
        raise ValueError(text)
    first, separator, second, third = parts.groups()
    if first.isalpha():
        month, day, year = first, second, third
    elif len(first) == 4 or (order == "year-first" and len(third) < 3 and (given or second.isdigit())):
        year, month, day = first, second, third
    elif second.isalpha() or order == "day-first":
        day, month, year = first, second, third
    elif order == "month-first" and (given or separator != "."):
        month, day, year = first, second, third
    else:
        raise ValueError(text)
    if len(year) not in (2, 4):
        raise ValueError(text)
    century = 0 if len(year) == 4 else 1900 if year >= "70" else 2000
    month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    return (date(century + int(year), month_number, int(day)) - EPOCH.date()).days * DAY


def _written(time: float) -> str:
    return f"{(EPOCH + timedelta(seconds=time)).isoformat()}Z".removesuffix("T00:00:00Z")
