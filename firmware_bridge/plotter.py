"""The Serial Plotter's named values: ``temp:71.2,vib:0.4``."""

import re

from firmware_bridge.decoder import MAX_FIELDS, Frame, Refusal
from firmware_bridge.values import NUMBER, plain_numbers, reading

# "5V" and "Motor temp (C)" are names. No later word starts with a digit, which keeps "Started at 12:30" out.
NAME = r"\d*+[^\W\d][\w.\-/%°()\[\]]*+(?: [^\s\d:,;\"{}.+-][\w.\-/%°()\[\]]*+)*+"
_PAIR = re.compile(rf"({NAME}) *+: *+({NUMBER})(?:[,;\t ]++|\Z)")
_TO_SPACES = bytes.maketrans(b":,;", b"   ")


class KnownPairs:
    """Reads quickly the usual line, which has the same names as `frame`."""

    def __init__(self, frame: Frame) -> None:
        self._names = list(frame)
        self._words = [name.encode() for name in frame]

    def parse(self, line: bytes) -> Frame | None:
        if not 0 < line.count(b":") == len(self._names):
            return None
        words = line.translate(_TO_SPACES).split(maxsplit=2 * len(self._names))
        if len(words) != 2 * len(self._names) or words[::2] != self._words:
            return None
        return plain_numbers(self._names, b",".join(words[1::2]))


def parse_pairs(line: str) -> Frame:
    """Every part of the line must be a pair, so a banner such as ``load:0x3fff0030,len:1184`` gives none."""
    frame: Frame = {}
    position = 0
    while position < len(line):
        pair = _PAIR.match(line, position)
        if not pair:
            raise Refusal("not name:number pairs")
        name, number = pair.groups()
        if name in frame:
            raise Refusal("a name comes twice, as when two lines run together")
        if len(frame) == MAX_FIELDS:
            raise Refusal(f"more than {MAX_FIELDS} values")
        frame[name] = reading(number)
        position = pair.end()
    return frame
