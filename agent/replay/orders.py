"""A table of work orders, as late labels with the times at which they arrived."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import msgspec

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.replay.logs import cells, dates, faults
from agent.replay.logs.names import fold, match, tidy
from agent.replay.logs.options import Notes
from agent.replay.logs.survey import open_table
from agent.replay.logs.table import LogTable
from agent.replay.logs.text import LogFile
from agent.times import calendar_time

MAX_ORDERS = 100_000
HEALTHY = "*"
"""In a label from here, stands for every fault: an inspection found none."""

_COLUMNS = {
    "id": ("id", "order", "work order", "order id", "wo"),
    "start": ("start", "from", "started", "start time", "start date"),
    "end": ("end", "to", "ended", "end time", "end date", "finish", "finished", "until", "repaired"),
    "time": ("date", "time", "timestamp", "ts", "datetime", "when"),
    "fault": ("fault", "faults", "label", "labels", "failure"),
    "arrived": ("arrived", "arrival", "received", "reported", "closed"),
    "present": ("present",),
    "asset": ("asset", "machine"),
}
_REQUIRED = ("id", "fault")
_WHEN = ("start", "end", "time")
_TIMES = (*_WHEN, "arrived")

Row = dict[str, str]


@dataclass(frozen=True)
class Order:
    """`arrived` is None where the table does not say. `asset` is its machine, in a table read for a fleet."""

    label: Label
    arrived: float | None
    asset: str = ""


def read_orders(
    file: LogFile,
    notes: Notes,
    date_order: str | None = None,
    asset: str | None = None,
    asset_column: str | None = None,
) -> list[Order]:
    """Rows with one id and one span are one order. A table with an `asset` column is narrowed to `asset`.

    With the `asset_column` of a fleet's log, all machines' orders are read, and each has its own ids.
    """
    rows = list(_rows(open_table(file), asset_column, notes))
    if not asset_column:
        rows = _of_asset(rows, asset, file, notes)
    evidence = dates.OrderEvidence(
        (row.get(name, "") for _, row in rows for name in _TIMES), consecutive=False
    )
    order = evidence.order(date_order)
    if not order:
        raise InputError(f"{file.name}: {evidence.complaint()}")
    orders: dict[tuple[str, str], Order] = {}
    for line, row in rows:
        try:
            new = replace(_order(row, order), asset=row["asset"] if asset_column else "")
            key = new.asset, new.label.id
            orders[key] = _merged(orders.get(key, new), new)
        except ValueError as error:
            raise file.error(line, str(error)) from error
    return list(orders.values())


def _rows(table: LogTable, asset_column: str | None, notes: Notes) -> Iterator[tuple[int, Row]]:
    spelt = {fold(name).replace("_", " "): index for index, name in enumerate(table.names)}
    at = {key: spelt[name] for key, names in _COLUMNS.items() for name in reversed(names) if name in spelt}
    if asset_column:
        if found := match([asset_column], table.names):
            at["asset"] = found[asset_column]
        if "asset" not in at:
            raise InputError(f"{table.file.name} needs a column 'asset' that names each order's machine")
    if "start" in at and "end" in at:  # Beside those, it is some other time.
        at.pop("time", None)
    if absent := [key for key in _REQUIRED if key not in at] + ["start"] * at.keys().isdisjoint(_WHEN):
        raise InputError(
            f"{table.file.name} has no column {absent[0]!r}; work orders need id, fault, and a start, an end "
            f"or a time, and its columns are {', '.join(table.names):.200}"
        )
    count = 0
    for block in table.blocks():
        count += len(block.lines)
        if block.refused:
            raise table.file.error(*min(block.refused))
        if count > MAX_ORDERS:
            raise InputError(f"{table.file.name} has more than {MAX_ORDERS:,} work orders")
        columns = cast(Sequence[Sequence[str]], block.columns)
        if count == len(block.lines) and not at.keys() >= {"start", "end"}:
            _note_unread_dates(table, columns, set(at.values()), notes)
        for row, line in enumerate(block.lines):
            yield line, {key: tidy(columns[index][row]) for key, index in at.items()}


def _note_unread_dates(
    table: LogTable, columns: Sequence[Sequence[str]], read: set[int], notes: Notes
) -> None:
    """One of them may be the missing start or end, under a name that is not known here."""
    for index, name in enumerate(table.names):
        first = next(filter(None, map(tidy, columns[index])), "")
        if index not in read and not first.isdigit() and dates.readings(first):
            notes.say(
                f"{table.file.name}: each order has one time, and the dates in column {name!r:.60} are left "
                "out; call it 'start' or 'end' if it is that"
            )


def _of_asset(
    rows: list[tuple[int, Row]], asset: str | None, file: LogFile, notes: Notes
) -> list[tuple[int, Row]]:
    assets = {fold(row["asset"]): row["asset"] for _, row in rows if "asset" in row}
    if not assets or (asset is None and len(assets) == 1):
        return rows
    if asset is None:
        raise InputError(
            f"{file.name} covers several assets; pick one with --asset: {', '.join(assets.values()):.200}"
        )
    own = [(line, row) for line, row in rows if fold(row["asset"]) == fold(asset)]
    if len(own) < len(rows):
        notes.say(
            f"{file.name}: {len(rows) - len(own):,} of {len(rows):,} rows are for other assets than {asset!r}"
        )
    return own


def _order(row: Row, date_order: str) -> Order:
    for key in _REQUIRED:
        if cells.is_missing(row[key]):
            raise InputError(f"column {key!r} is empty")
    given = [key for key in _TIMES if not cells.is_missing(row.get(key, ""))]
    times = [key for key in given if key in ("start", "end")] or [key for key in given if key == "time"]
    if not times:
        raise InputError(f"column {next(key for key in _WHEN if key in row)!r} is empty")
    start, end = _time(row, times[0], date_order, end=False), _time(row, times[-1], date_order, end=True)
    arrived = _time(row, "arrived", date_order, end=True) if "arrived" in given else None
    if arrived is not None and arrived < start:
        raise InputError(f"order {row['id']!r} arrived before it started")
    try:
        present = cells.flag(row.get("present", "")) != 0
    except ValueError:
        raise InputError(f"in column 'present', {row['present']!r:.40} is not yes or no") from None
    named = dict.fromkeys(faults.named_in(row["fault"]), present)
    labels = {HEALTHY: False} if faults.is_healthy(row["fault"]) else named
    label = msgspec.convert({"id": row["id"], "start": start, "end": end, "labels": labels}, Label)
    return Order(label, arrived and max(arrived, end))


def _time(row: Row, key: str, date_order: str, *, end: bool) -> float:
    try:
        return calendar_time(dates.spelt_out(row[key]), date_order, end=end)
    except InputError as error:
        raise InputError(f"in column {key!r}, {error}") from None


def _merged(first: Order, second: Order) -> Order:
    labels = first.label.labels | second.label.labels
    if first.label.span != second.label.span or not first.label.labels.items() <= labels.items():
        raise InputError(f"order {first.label.id!r} is listed before, with other times or another finding")
    return replace(first, label=msgspec.structs.replace(first.label, labels=labels))
