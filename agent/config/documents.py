"""A config before it is typed: nested tables, as TOML or JSON gives them."""

import math
from typing import Any

from agent.errors import InputError

Document = dict[str, Any]

MAX_DEPTH = 16


def require_plain(value: object, path: tuple[object, ...] = ()) -> None:
    """Refuse deep nesting, and the numbers that JSON cannot carry."""
    if isinstance(value, dict | list):
        if len(path) >= MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep")
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            require_plain(child, (*path, key))
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{dotted(path)} is {value}; write a finite number, or leave the key out")


def dotted(path: tuple[object, ...]) -> str:
    """A key's path for a message, with odd names quoted."""
    return ".".join(
        key if key.replace("-", "_").isidentifier() or key.isdigit() else repr(key)
        for key in (str(part)[:80] for part in path)
    )


def merged(base: Document, patch: Document) -> Document:
    """JSON Merge Patch (RFC 7386): tables merge, other values replace, and None removes."""
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            below = result.get(key)
            result[key] = merged(below if isinstance(below, dict) else {}, value)
        else:
            result[key] = value
    return result


def difference(old: Document, new: Document) -> Document:
    """The patch that turns `old` into `new`."""
    patch: Document = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != old.get(key):
            both_tables = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = difference(old[key], value) if both_tables else value
    return patch


def changed_keys(old: Document, new: Document, path: tuple[str, ...] = ()) -> list[str]:
    """The dotted keys that differ; a table that came or went counts as one."""
    keys = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            keys += changed_keys(before, after, (*path, key))
        elif before != after:
            keys.append(dotted((*path, key)))
    return keys
