"""Finding columns by name, however they are padded or cased."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from agent.errors import InputError
from agent.hints import nearest
from agent.terminal import printable

LABEL_PREFIX = "labels."  # a frame's `labels` object, flattened


def tidy(text: str) -> str:
    return printable(" ".join(unicodedata.normalize("NFC", text.replace("\0", "")).split()))


@lru_cache(maxsize=256)
def fold(text: str) -> str:
    """What two spellings of one name or word have in common."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def match(wanted: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """Where each wanted name is. Exact spellings go first, so `T` and `t` stay two columns."""
    wanted = list(wanted)
    exact = {name: index for index, name in enumerate(names)}
    found = {name: exact.pop(name) for name in wanted if name in exact}
    loose = {fold(name): index for name, index in exact.items()}
    return found | {
        name: loose.pop(fold(name)) for name in wanted if name not in found and fold(name) in loose
    }


def union(lists: Iterable[Sequence[str]]) -> list[str]:
    """Every name once, as it was first spelt."""
    known: list[str] = []
    for names in lists:
        taken = set(match(known, names).values())
        known += [name for index, name in enumerate(names) if index not in taken]
    return known


def select(option: str, given: Iterable[str], names: Sequence[str], noun: str = "column") -> list[str]:
    """The names that an option's names or globs pick. One that picks nothing is refused."""
    picked: set[str] = set()
    for text in given:
        for pattern in [text] if _named(text, names) else filter(str.strip, text.split(",")):
            found = _named(pattern, names) or _globbed(pattern, names)
            if not found:
                raise InputError(f"{option}: no {noun} matches {pattern!r}; {nearest(pattern, names)}")
            picked.update(found)
    return [name for name in names if name in picked]


def unused(name: str, taken: Iterable[str], suffix: str) -> str:
    """`name`, with `suffix` added until nothing else has it."""
    taken = set(taken)
    while name in taken:
        name += suffix
    return name


def _named(text: str, names: Sequence[str]) -> list[str]:
    return [names[index] for index in match([text, LABEL_PREFIX + text.strip()], names).values()][:1]


def _globbed(pattern: str, names: Sequence[str]) -> list[str]:
    # Brackets are more often a unit, as in "*[K]", than a set of characters.
    for glob in (re.sub(r"\[", "[[]", fold(pattern)), fold(pattern)):
        if found := [name for name in names if fnmatchcase(fold(name).removeprefix(LABEL_PREFIX), glob)]:
            return found
    return [name for name in names if fnmatchcase(fold(name), fold(pattern))]
