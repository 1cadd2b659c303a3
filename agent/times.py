"""Durations and instants as people write them."""

import math
import re
from contextlib import suppress
from datetime import timedelta

from agent import date_text
from agent.errors import InputError

Duration = float | str
"""Seconds, or a number with a unit: ``"90s"``, ``"15m"``, ``"24h"``, ``"3d"``, ``"2w"``."""

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(s|min|m|h|d|w|)\s*", re.IGNORECASE)

# Unix times from 2001 to 2100. Smaller numbers are a board's uptime.
CALENDAR_START, CALENDAR_END = 1e9, 4.1e9

_SHOWN_UNITS = (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 0))


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        match = _DURATION.fullmatch(duration[:64])
        value = float(match[1]) * _UNIT_SECONDS[match[2].lower()] if match else math.nan
    else:
        value = duration
    if not 0 <= value <= CALENDAR_END:
        raise InputError(f"{duration!r} is not a duration; write seconds, or such as 90s, 15m, 24h or 3d")
    return float(value)


def instant(value: float | str, order: str | None = None) -> float:
    """A frame's time in Unix seconds, from Unix time in s, ms, us or ns, or from a date.

    Any other number is returned as it is, since it may be a board's uptime.
    """
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except ValueError:
        return date_text.parse(str(value), order)
    if not math.isfinite(number):
        raise InputError(f"{number} is not a time; write Unix seconds or ISO 8601")
    if number > CALENDAR_END:
        for per_second in (1e3, 1e6, 1e9):
            if CALENDAR_START <= number / per_second <= CALENDAR_END:
                return number / per_second
        with suppress(InputError):
            return date_text.parse(f"{number:.17g}")  # such as 202601031400
    return number


def calendar_time(value: float | str, order: str | None = None, *, end: bool = False) -> float:
    """As `instant`, where only a date from 2001 to 2099 will do. As an `end`, a bare date covers its day."""
    text = str(value).strip()
    time = date_text.parse(text) if date_text.COMPACT.fullmatch(text) else instant(value, order)
    if not CALENDAR_START <= time <= CALENDAR_END:
        raise InputError(
            f"{value!r:.60} is not a date or a Unix time from late 2001 to 2099; "
            "write such as 2026-01-31 or 2026-01-31T14:05+01:00"
        )
    return time + (date_text.DAY - 1) * (end and date_text.is_bare_date(text))


def duration(seconds: float) -> str:
    """For people, such as `3.5 d`."""
    unit, size = next((unit, size) for unit, size, least in _SHOWN_UNITS if abs(seconds) >= least * size)
    return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"


def iso(ts: float) -> str:
    # Not `fromtimestamp`, which ends in 2038 on a 32-bit system.
    return f"{(date_text.EPOCH + timedelta(seconds=ts)).isoformat(timespec='seconds')}Z"
