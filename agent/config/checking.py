"""Typing a document, with errors that name the key at any depth."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from agent.config.documents import dotted
from agent.errors import InputError
from agent.hints import nearest
from agent.terminal import printable

T = TypeVar("T")
KeyPath = tuple[object, ...]

_TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
    "null": "nothing",
}


class _UnknownKey(InputError):
    key: object


def typed(value: object, kind: type[T], path: KeyPath = ()) -> T:
    """`value` as a `kind`, or an `InputError` for the innermost key that is wrong."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        for key, child, child_kind in _children(value, kind, path):
            with _placing_unknown_keys(kind, path):
                typed(child, child_kind, (*path, key))
        raise InputError(f"{dotted(path)}: " * bool(path) + printable(_explained(error, kind))) from None


def check_part(value: object, kind: Any, path: KeyPath = ()) -> None:
    """Check a template or a patch: its keys and single values, but not whether it is complete."""
    if isinstance(value, dict) and _is_table(_bare(kind)):
        for key, child, child_kind in _children(value, kind, path):
            with _placing_unknown_keys(kind, path):
                check_part(child, child_kind, (*path, key))
    elif value is not None:
        typed(value, kind, path)


def _children(value: object, kind: Any, path: KeyPath) -> Iterator[tuple[object, object, Any]]:
    """The key, value and type of each entry. An unknown key is refused here."""
    kind = _bare(kind)
    if isinstance(value, dict) and get_origin(kind) is dict:
        yield from ((key, child, get_args(kind)[1]) for key, child in value.items())
    elif isinstance(value, list) and get_origin(kind) is list and _is_table(_bare(get_args(kind)[0])):
        yield from ((index, child, get_args(kind)[0]) for index, child in enumerate(value))
    elif isinstance(value, dict) and _is_table(kind):
        fields = _fields(kind)
        for key in value:
            if key not in fields:
                error = _UnknownKey(f"unknown key {dotted((*path, key))}; {_hint(key, kind)}")
                error.key = key
                raise error
        yield from ((key, child, fields[key]) for key, child in value.items())


@contextmanager
def _placing_unknown_keys(kind: Any, path: KeyPath) -> Iterator[None]:
    """In TOML, a key added at the end of a file falls into the last table. Say where it belongs."""
    try:
        yield
    except _UnknownKey as error:
        table = _bare(kind)
        if get_origin(table) is dict or not _is_table(table) or error.key not in _fields(table):
            raise
        place = f"directly under {dotted(path)}" if path else "at the top, above the first table"
        raise InputError(f"{error}, but {error.key} belongs {place}") from None


def _hint(key: str, kind: Any) -> str:
    from_templates = {"Config": ["templates"], "AssetConfig": ["template"]}.get(kind.__name__, [])
    return nearest(key, [*_fields(kind), *from_templates])


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}


def _is_table(kind: Any) -> bool:
    return get_origin(kind) is dict or (isinstance(kind, type) and issubclass(kind, msgspec.Struct))


def _bare(kind: Any) -> Any:
    """The type without its bounds; of a union, the member that is a table."""
    if get_origin(kind) is Annotated:
        return _bare(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        members = [_bare(member) for member in get_args(kind)]
        return next(filter(_is_table, members), members[0])
    return kind


def _explained(error: msgspec.ValidationError, kind: Any) -> str:
    if isinstance(error.__cause__, InputError):
        return str(error.__cause__)
    if get_origin(_bare(kind)) is Literal:
        return "must be one of " + ", ".join(msgspec.json.encode(c).decode() for c in get_args(_bare(kind)))
    text = re.sub(r"Object missing required field `(.*?)`", r"the key \1 is missing", str(error))
    text = re.sub(r" - at `\$\[(\d+)\]`", lambda match: f" as item {int(match[1]) + 1}", text)
    text = re.sub(r"`([a-z |]+)`", _in_words, text.replace(" | null", ""))
    return text[0].lower() + text[1:300]


def _in_words(types: re.Match[str]) -> str:
    return " or ".join(_TYPE_WORDS.get(name, name) for name in types[1].split(" | "))
