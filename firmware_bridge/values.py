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

_STRING_OR_NO_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|-?(?i:nan|ovf|inf(?:inity)?)')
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


def parse_json(text: bytes) -> Any:
    """JSON, in which a bare `nan`, `inf` or `ovf` is null."""
    if len(text) > MAX_CONTAINERS and text.count(b"{") + text.count(b"[") > MAX_CONTAINERS:
        raise Refusal(f"more than {MAX_CONTAINERS} objects and lists")
    try:
        try:
            return _decode_json(text)
        except msgspec.DecodeError:
            return _decode_json(_STRING_OR_NO_NUMBER.sub(lambda match: match[1] or b"null", text))
    except RecursionError:
        raise Refusal("nested too deeply") from None
    except ValueError as error:
        raise Refusal(f"not valid JSON ({str(error).removeprefix('JSON is malformed: '):.80})") from None
