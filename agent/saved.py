"""Reading back small pieces of stored JSON state, each of which carries a format version."""

from typing import TypeVar

import msgspec

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode_saved(saved: bytes, kind: type[T], what: str) -> T:
    """Raises `ValueError` for damage, and for a format other than 1."""
    try:
        found = msgspec.json.decode(saved, type=_Versioned).format
        if found == 1:
            return msgspec.json.decode(saved, type=kind)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is damaged: {error}") from error
    raise ValueError(f"{what} has format {found}, and this version reads format 1")
