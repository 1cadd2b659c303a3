"""Values known by their position: CSV, and the Serial Plotter's lines without names."""

import csv
import re
from collections.abc import Sequence

from firmware_bridge.decoder import MAX_FIELDS, Frame, Refusal
from firmware_bridge.plotter import NAME
from firmware_bridge.values import is_number, plain_numbers, reading

_is_name = re.compile(NAME).fullmatch
_is_error_mark = re.compile(r"#?ERR!?|E-?\d+|(?i:n/?a|null|none)|[-?*#]+").fullmatch
_is_time = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?").fullmatch


class RowParser:
    """Names come from `columns`, else from a header before the first row, else they are value1, value2, ...

    A line of words may as well be a log message, so once there are names a header only reorders them.
    """

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self.names = list(columns)
        self._fixed = bool(columns)
        self._header: tuple[str, list[str]] = ("", [])
        self._last_width = 0
        self._delimiter = b","

    def parse_known(self, line: bytes) -> Frame | None:
        """Read quickly the usual line, which is like the row before."""
        if not 0 < self._last_width == len(self.names) or (self._delimiter != b"," and b"," in line):
            return None
        return plain_numbers(self.names, line.replace(self._delimiter, b","))

    def parse(self, line: str, *, may_be_cut: bool) -> Frame | None:
        """The row's frame, or None for a header of the known names."""
        delimiter, cells = _split(line)
        if not any(map(is_number, cells)):
            self._take_words(delimiter, cells)
            return None
        header = self._header[1] if self._header[0] == delimiter and not self._fixed else []
        if not cells[-1] and len(cells) not in (len(self.names), len(header)):
            cells.pop()  # many sketches print a delimiter after each value
        values = _values(cells, with_words=delimiter != " " and len(cells) in (len(self.names), len(header)))
        steady, self._last_width = len(values) == self._last_width, len(values)
        self._delimiter = delimiter.encode()
        if may_be_cut:
            raise Refusal("the first line may have lost its start")
        if len(values) != len(self.names) and len(values) == len(header):
            self.names = header
        elif len(values) != len(self.names) and steady and not self._fixed:
            self.names = [f"value{number + 1}" for number in range(len(values))]
        if not self.names:
            raise Refusal("a lone row of numbers without a header")
        if len(values) != len(self.names):
            raise Refusal(f"{len(values)} values for {len(self.names)} columns")
        self._header = ("", [])
        return dict(zip(self.names, values, strict=True))

    def _take_words(self, delimiter: str, cells: list[str]) -> None:
        names = [cell.removesuffix(":") for cell in (cells if cells[-1] else cells[:-1])]
        if names and sorted(names) == sorted(self.names):
            self.names = names
            return
        if all(map(_is_name, names)) and len(set(names)) == len(names):
            self._header = (delimiter, names)
            if not self.names:
                raise Refusal("text without readings (it names the columns if a row follows)")
        raise Refusal("text without readings")


def _split(line: str) -> tuple[str, list[str]]:
    delimiter = ";" if ";" in line else "," if "," in line else "\t" if "\t" in line else " "
    if line.count(delimiter) > MAX_FIELDS:
        raise Refusal(f"more than {MAX_FIELDS} values")
    if delimiter == " ":
        return delimiter, line.split()
    if delimiter == ";":
        line = line.replace(",", ".")  # decimal commas
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise Refusal(f"not valid CSV ({error})") from None
    return delimiter, [cell.strip() for cell in cells]


def _values(cells: list[str], *, with_words: bool) -> list[float | str | None]:
    """A mark such as ERR passes in any row. Other text needs `with_words`, since a log message has it too."""
    texts = [
        cell for cell in cells if cell and not (is_number(cell) or _is_time(cell) or _is_error_mark(cell))
    ]
    phrases = sum(" " in text for text in texts)
    if texts and not (with_words and 2 * phrases <= len(cells) and all(map(str.isprintable, texts))):
        raise Refusal("text among the numbers")
    return [reading(cell) if is_number(cell) else cell or None for cell in cells]
