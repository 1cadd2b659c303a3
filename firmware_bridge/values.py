"""Numbers and JSON as boards print them."""

import math
import re
from typing import Any

import msgspec

from firmware_bridge.decoder import Frame, Refusal

MAX_CONTAINERS = 32_768  # an empty object costs 20 times its bytes once decoded

# Stricter than float(), which takes "1_0" and other scripts' digits. Arduino prints "ovf" past 2**32.
NUMBER = r"[-+]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+|(?i:nan|ovf|inf(?:inity)?+))"
is_number = re.compile(NUMBER, re.ASCII).fullmatch

# A string, to be passed over, or the printable text in a value's place that JSON has no form for.
_STRING_OR_BAD_VALUE = re.compile(
    rb"""(?P<string> "(?:[^"\\]++|\\.)*+"? )
    | (?<=[:,\[])
      (?! \s*+ (?: -?(?:0|[1-9]\d{0,99})(?:\.\d++)?(?:[eE][-+]?\d\d?)? | true | false | null ) \s*+ [,}\]] )
      (?P<value> \s*+ [^\0-\x1f\x7f-\xff"\\{}\[\]:,]++ | (?<=:)\s*+ ) (?=\s*+[,}\]])""",
    re.VERBOSE,
)
_is_no_number = re.compile(rb"|-?(?:nan|ovf|inf(?:inity)?)", re.IGNORECASE).fullmatch
_decode_json = msgspec.json.Decoder().decode
_decode_floats = msgspec.json.Decoder(list[float]).decode


def reading(number: str) -> float | None:
    """The value of text that matches `NUMBER`; None where the board had none."""
    try:
        value = float(number)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def plain_numbers(names: list[str], numbers: bytes) -> Frame | None:
    """A frame from one ordinary number for each name, between commas, in one call to C. Else None."""
    try:
        return dict(zip(names, _decode_floats(b"[%b]" % numbers), strict=True))
    except ValueError:
        return None


def mend_json(text: bytes) -> bytes:
    """Make a bare `nan`, `inf` or `ovf` null, and quote any other bad value, so that it costs no other."""

    def mended(found: re.Match[bytes]) -> bytes:
        if found["string"]:
            return found[0]
        value = found["value"].strip()
        return b"null" if _is_no_number(value) else b'"%b"' % value

    return _STRING_OR_BAD_VALUE.sub(mended, text)


def parse_json(text: bytes) -> Any:
    """JSON, mended if need be."""
    if len(text) > MAX_CONTAINERS and text.count(b"{") + text.count(b"[") > MAX_CONTAINERS:
        raise Refusal(f"more than {MAX_CONTAINERS} objects and lists")
    try:
        try:
            return _decode_json(text)
        except msgspec.DecodeError:
            return _decode_json(mend_json(text))
    except RecursionError:
        raise Refusal("nested too deeply") from None
    except ValueError as error:
        raise Refusal(f"not valid JSON ({str(error).removeprefix('JSON is malformed: '):.80})") from None
