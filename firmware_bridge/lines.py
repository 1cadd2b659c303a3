"""Lines of text from a sketch: JSON, CSV and Serial Plotter, told apart line by line."""

import re
from collections.abc import Sequence
from typing import Literal

from firmware_bridge.decoder import Decoded, Decoder, Refusal
from firmware_bridge.plotter import KnownPairs, PairReader
from firmware_bridge.rows import RowParser
from firmware_bridge.values import parse_json

LineFormat = Literal["auto", "json", "csv", "plotter"]

_LINE_NOISE = bytes([*range(33), *range(127, 256)])  # what a reset or a wrong baud rate leaves
_NUMBER_AFTER_COLON = re.compile(r": *+[-+.]?\d++(?![\w.]*+:)")
_TIME_OF_DAY = re.compile(r"(?<=\d\d):\d\d:\d\d")


class LineDecoder(Decoder):
    """A port is opened at any byte, so the first line counts only if it is provably whole.

    A JSON object proves itself. Named values do once the next line has the same names. A row cannot.

    >>> LineDecoder().feed(b'{"temp": 71.2}\\r\\ntemp:71.3,vib:nan\\r\\n').frames
    [{'temp': 71.2}, {'temp': 71.3, 'vib': None}]
    """

    delimiter = b"\n"

    def __init__(self, format: LineFormat = "auto", columns: Sequence[str] = ()) -> None:
        super().__init__()
        self._format = format
        self._rows = RowParser(columns)

    @property
    def columns(self) -> list[str]:
        """The names that rows are read by; empty if there has been no need for any."""
        return self._rows.names

    def restart(self) -> None:
        super().restart()
        self._first = True
        self._pairs = KnownPairs({})
        self._pair_reader = PairReader()

    def feed(self, data: bytes) -> Decoded:
        return super().feed(data.replace(b"\r", b"\n"))

    def _decode(self, piece: bytes, decoded: Decoded) -> None:
        first, self._first = self._first, False
        if not piece or piece.isspace():
            return
        bare = piece.lstrip(_LINE_NOISE)
        if self._format == "json" or (self._format == "auto" and bare.startswith((b"{", b"[{", b"[ {"))):
            _add_objects(parse_json(bare), decoded)
            self._pair_reader.refuse_waiting(decoded)
            return
        usual = not (first or self._pair_reader.waiting)
        if usual and (frame := self._pairs.parse(piece) or self._rows.parse_known(piece)):
            decoded.frames.append(frame)
            return
        try:
            line = piece.decode("utf-8-sig").strip(" ")
        except UnicodeDecodeError:
            raise Refusal("not text; check the baud rate and the format") from None
        if self._format != "csv" and _has_pairs(line):
            if pairs := self._pair_reader.read(line.lstrip("\t>"), decoded, may_be_cut=first):
                self._pairs = KnownPairs(pairs)
        elif line.strip() and (row := self._rows.parse(line, may_be_cut=first)):
            self._pair_reader.refuse_waiting(decoded)
            decoded.frames.append(row)


def _has_pairs(line: str) -> bool:
    """A colon marks a pair, unless it is in a row's time of day or ends a header's name."""
    colon = line.find(":")
    if colon < 0 or _TIME_OF_DAY.match(line, colon):
        return False
    if _NUMBER_AFTER_COLON.search(line):
        return True
    return line[colon + 1 : colon + 2] not in (",", "\t", "") and not line.endswith(":")


def _add_objects(value: object, decoded: Decoded) -> None:
    if type(value) is dict:
        decoded.frames.append(value)
        return
    items = value if type(value) is list and value else [value]
    objects = [item for item in items if type(item) is dict]
    decoded.frames.extend(objects)
    if len(objects) < len(items):
        raise Refusal("JSON, but not an object of readings")
