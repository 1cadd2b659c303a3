"""Durations and instants as people write them."""

import math
import re
from datetime import UTC, datetime

from agent.errors import InputError

Duration = float | str
"""Seconds, or a number with a unit: ``"90s"``, ``"15m"``, ``"24h"``, ``"3d"``, ``"2w"``."""

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(s|min|m|h|d|w|)\s*", re.IGNORECASE)

# Unix times from 2001 to 2100. Smaller numbers are a board's uptime.
CALENDAR_START, CALENDAR_END = 1e9, 4.1e9


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        match = _DURATION.fullmatch(duration[:64])
        value = float(match[1]) * _UNIT_SECONDS[match[2].lower()] if match else math.nan
    else:
        value = duration
    if not 0 <= value <= CALENDAR_END:
        raise InputError(f"{duration!r} is not a duration; write seconds, or such as 90s, 15m, 24h or 3d")
    return float(value)


def instant(value: float | str) -> float:
    """Unix seconds, from Unix time in s, ms, us or ns, or from ISO 8601 (UTC unless it has a zone)."""
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except ValueError:
        try:
            moment = datetime.fromisoformat(str(value).strip())
        except ValueError:
            raise InputError(f"{value!r:.60} is not a time; write Unix seconds or ISO 8601") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not math.isfinite(number):
        raise InputError(f"{number} is not a time; write Unix seconds or ISO 8601")
    if number > CALENDAR_END:
        for per_second in (1e3, 1e6, 1e9):
            if CALENDAR_START <= number / per_second <= CALENDAR_END:
                return number / per_second
    return number


def iso(ts: float) -> str:
    return datetime.fromtimestamp(ts, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
