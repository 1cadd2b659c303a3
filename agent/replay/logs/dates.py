"""What a table adds to reading a date: the order of its other dates, and a spreadsheet's day numbers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import repeat

from agent import date_text
from agent.date_text import DAY, ORDERS
from agent.date_text import time_of_day as time_of_day
from agent.errors import InputError
from agent.times import iso

SPREADSHEET_DAYS = (36526, 55000)  # from 2000 to 2050
NO_ORDER = "none"  # each date must leave no doubt by itself

_DAY_NUMBER = re.compile(r"\d{5}(\.\d*)?")
_IN_NUMBERS = re.compile(r"(?<!\d)(\d\d?)[-/. ] ?\d\d?[-/., ] ?(\d+)\.?$")
_OVERNIGHT = 6 * 3600


def from_spreadsheet(days: float) -> float:
    """Unix seconds from a spreadsheet's day number, without its rounding noise."""
    return round((days - 25569) * DAY, 3)


def spelt_out(cell: str) -> str | float:
    """A spreadsheet's day number as a date or a Unix time, and any other cell as it is."""
    if not (_DAY_NUMBER.fullmatch(cell) and SPREADSHEET_DAYS[0] <= float(cell) <= SPREADSHEET_DAYS[1]):
        return cell
    time = from_spreadsheet(float(cell))
    return iso(time)[:10] if cell.isdigit() else time


def readings(cell: str) -> dict[str, float]:
    """The cell's time in each order that may be given. A zone's name is left for the clock to refuse."""
    return _readings(cell) or _readings(date_text.ZONE_NAME.sub("", cell[:200]))


def _readings(cell: str) -> dict[str, float]:
    found = {}
    for order in (*ORDERS, NO_ORDER):
        with suppress(InputError):
            found[order] = date_text.parse(cell, order)
    return found


class OrderEvidence:
    """What a column's dates say about their order. It reads only as far as it must.

    In a log, whose cells are `consecutive`, running on through midnight is evidence too. `machines` gives
    each cell's machine, where the log has several.
    """

    def __init__(
        self, cells: Iterable[str], *, consecutive: bool = True, machines: Iterable[str] | None = None
    ) -> None:
        self.possible = set(ORDERS)
        self._weighed: dict[str, dict[str, float]] = {}
        overnight: set[str] = set()
        firsts, lasts = set(), set()
        latest: dict[str, tuple[str, str]] = {}
        for cell, machine in zip(cells, machines or repeat(""), strict=False):
            previous, day = latest.get(machine, ("", ""))
            date = date_text.split(cell.strip())[0] if len(cell) <= date_text.LONGEST else day
            if date != day and (times := date_text.readings(cell)):
                if numbers := _IN_NUMBERS.search(date):
                    self._weighed[cell] = times
                    self._narrow(times.keys())
                    firsts.add(numbers[1])
                    lasts.add(numbers[2])
                    before = date_text.readings(previous)
                    overnight |= {key for key in times if 0 < times[key] - before.get(key, 0) <= _OVERNIGHT}
                elif consecutive and not day:
                    break  # a leading year or a month's name leaves no doubt
                if len(self.possible) == 1:
                    break
                day = date
            latest[machine] = cell if consecutive else "", day
        self._narrow(overnight)
        if len(firsts) > len(lasts):  # the year changes less often than the day
            self._narrow({"day-first", "month-first"})

    def order(self, given: str | None = None) -> str | None:
        """The one `given` if the dates allow it, else the one that they show."""
        if given and all(given in _readings(cell) for cell in self._weighed):
            return given
        if not self._weighed:
            return NO_ORDER
        return None if self._doubtful() else min(self.possible)

    def complaint(self) -> str:
        return (
            f"{self._doubtful()!r} could be {' or '.join(sorted(self.possible))}, "
            "and no other date settles it; say which with --date-order"
        )

    def _narrow(self, orders: Iterable[str]) -> None:
        self.possible = self.possible.intersection(orders) or self.possible

    def _doubtful(self) -> str | None:
        """A cell that the possible orders read differently."""
        cells = (cell for cell, times in self._weighed.items() if len(set(map(times.get, self.possible))) > 1)
        return next(cells, None)
