"""Reading back small pieces of stored JSON state, each of which carries a format version."""

from typing import TypeVar

import msgspec

from agent.errors import refuse_newer_format

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode_saved(saved: bytes, kind: type[T], what: str, version: int = 1) -> T:
    """Raises `NewerFormatError` for a format after `version`, and else `ValueError` for damage."""
    found = _decoded(saved, _Versioned, what).format
    refuse_newer_format(what, found, version)
    if found < 1:
        raise ValueError(f"{what} is damaged: it has format {found}")
    return _decoded(saved, kind, what)


def _decoded(saved: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(saved, type=kind)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is damaged: {error}") from error
