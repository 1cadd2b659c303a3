"""The Serial Plotter's named values: ``temp:71.2,vib:0.4``."""

import re

from firmware_bridge.decoder import MAX_FIELDS, Decoded, Frame, Refusal, excerpt
from firmware_bridge.values import NUMBER, plain_numbers, reading

# "5V" and "Motor temp (C)" are names. No later word starts with a digit, which keeps "Started at 12:30" out.
NAME = r"\d*+[^\W\d][\w.\-/%°()\[\]]*+(?: [^\s\d:,;\"{}.+-][\w.\-/%°()\[\]]*+)*+"
_END = r"(?:[,;\t ]++|\Z)"
_TEXT = r"[^\0-\x1f\x7f:,;]{0,40}(?=[,;\t]|\Z)|[^\0-\x20\x7f:,;]{1,40}"
_PAIR = re.compile(rf"({NAME}) *+: *+(?:({NUMBER}){_END}|({_TEXT}){_END})")
_LONGEST_NAME = 200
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


class PairReader:
    """Tells readings from a banner such as ``mode:DIO, clock div:1``.

    A line with text for a value counts if one of its names has been read before. Otherwise it waits, as
    does one that may have lost its start, until the next line has the same names.
    """

    def __init__(self) -> None:
        self._names: set[str] = set()
        self.waiting: tuple[str, Frame] | None = None

    def read(self, line: str, decoded: Decoded, *, may_be_cut: bool = False, stamp: str = "") -> Frame | None:
        """Add what this line settles to `decoded`. Returns its pairs if they count."""
        pairs = _parse_pairs(line)
        texts = [value for value in pairs.values() if type(value) is str]
        known = not texts or not self._names.isdisjoint(pairs)
        if not known and (len(texts) == len(pairs) or any(text.startswith("0x") for text in texts)):
            raise Refusal("not name:number pairs")
        frame = {"time": stamp} | pairs if stamp else pairs
        if self.waiting and list(self.waiting[1]) == list(frame):
            decoded.frames.append(self.waiting[1])
            known = True
            self.waiting = None
        self.refuse_waiting(decoded)
        if may_be_cut or not known:
            cause = "the first line may have lost its start" if may_be_cut else "not name:number pairs"
            self.waiting = (f"{cause}: {excerpt(line)}", frame)
            return None
        if len(self._names) > MAX_FIELDS:
            self._names.clear()
        self._names.update(name for name in pairs if len(name) <= _LONGEST_NAME)
        decoded.frames.append(frame)
        return pairs

    def refuse_waiting(self, decoded: Decoded) -> None:
        if self.waiting:
            decoded.refusals.append(self.waiting[0])
            self.waiting = None


def _parse_pairs(line: str) -> Frame:
    """Every part of the line must be a pair."""
    frame: Frame = {}
    position = 0
    while position < len(line):
        pair = _PAIR.match(line, position)
        if not pair:
            raise Refusal("not name:number pairs")
        name, number, text = pair.groups()
        if name in frame:
            raise Refusal("a name comes twice, as when two lines run together")
        if len(frame) == MAX_FIELDS:
            raise Refusal(f"more than {MAX_FIELDS} values")
        frame[name] = reading(number) if number else text.strip() or None
        position = pair.end()
    return frame
