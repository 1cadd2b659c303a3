"""A lesson on its way to another device: blended as it leaves, and checked as it arrives."""

import numpy as np
from msgspec.structs import replace

from agent.config.schema import checked_name
from agent.errors import InputError, NewerFormatError
from agent.monitor.baseline.robust import mean, root_mean_square
from agent.monitor.faults.lessons import Lesson
from agent.monitor.saving import Table, pack, unpack
from agent.protocol.limits import MAX_LESSON_BYTES, require_size
from ihomer_lite.state import LARGEST_READING
from ihomer_lite.summaries import blended

FORMAT = 1
MAX_ROWS, MAX_COLUMNS, MAX_NAME_LENGTH = 96, 4096, 300
_MOST_STRETCH = 2
_LARGEST_DEPARTURE = 128  # They are compressed, and reach about 40.


def exported(lesson: Lesson, origin: str) -> bytes:
    """The same lesson gives the same bytes, so asking again tells a reader nothing more."""
    rows = lesson.rows and Table(
        lesson.rows.names, _with_spread_of(lesson.rows.rows, blended(lesson.rows.rows))
    )
    data = pack(Lesson(replace(lesson.heading, origin=origin, is_copy=True), rows, lesson.run_up), FORMAT)
    require_size(data, MAX_LESSON_BYTES)
    return data


def imported(data: bytes) -> Lesson:
    """Raises `InputError` for anything that `exported` could not have made."""
    try:
        require_size(data, MAX_LESSON_BYTES)
        lesson = unpack(data, Lesson, FORMAT)
        _check(lesson)
    except NewerFormatError:
        raise
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"cannot read the lesson: {error}") from None
    return lesson


def _with_spread_of(rows: np.ndarray, blends: np.ndarray) -> np.ndarray:
    """Blends lie closer together than their rows did, and the fault would be known too narrowly."""
    before, after = (
        root_mean_square(each - mean(each)) for each in (rows.astype(float), blends.astype(float))
    )
    centre, stretch = mean(blends), np.clip(before / np.maximum(after, 1e-9), 1, _MOST_STRETCH)
    stretched: np.ndarray = centre + (blends - centre) * stretch
    return stretched.clip(-_LARGEST_DEPARTURE, _LARGEST_DEPARTURE).astype(np.float32)


def _check(lesson: Lesson) -> None:
    heading = lesson.heading
    device, _, asset = heading.origin.partition("/")
    checked_name("its device", device)
    checked_name("its asset", asset)
    if not heading.is_copy or not heading.faults:
        raise InputError("it is not the copy of an order that reports a fault")
    parts = bool(lesson.rows), bool(lesson.run_up)
    if not any(parts) or parts != (bool(heading.shown_on), heading.has_run_up):
        raise InputError("it lacks rows, or has others than it announces")
    tables = [table for table in (lesson.rows, lesson.run_up) if table]
    for table in tables:
        count, width = table.rows.shape
        if not (1 <= count <= MAX_ROWS and 1 <= width <= MAX_COLUMNS):
            raise InputError(f"it has {count} rows of {width}; the limit is {MAX_ROWS} of {MAX_COLUMNS}")
        largest = _LARGEST_DEPARTURE if table is lesson.rows else LARGEST_READING
        if np.isnan(table.rows).all() or (np.abs(table.rows) > largest).any():
            raise InputError("its rows are blank, or hold a number that is too large")
    names = [*heading.shown_on, *heading.label.labels, *(name for table in tables for name in table.names)]
    if max(map(len, names)) > MAX_NAME_LENGTH:
        raise InputError(f"a name in it has more than {MAX_NAME_LENGTH} characters")
