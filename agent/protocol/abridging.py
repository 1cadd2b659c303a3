"""Shorter forms of the reports that must get out, for a broker that limits the size of a message."""

import zlib
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from agent.config.documents import Document
from agent.monitor.events import AssetState
from agent.protocol.reports import ConfigState, Health, state_payload

MAX_PROBLEMS = 20
_MAX_SETTINGS_BYTES = 2**26

_encode = msgspec.json.encode


class _Settings(msgspec.Struct):
    overrides: list[str]
    settings: Document


def fitted(forms: Iterable[bytes], max_bytes: float) -> bytes:
    """The first form that fits, or else the last."""
    for form in forms:
        if len(form) <= max_bytes:
            break
    return form


def health_forms(health: Health) -> Iterator[bytes]:
    """`health.problems` are all of them, the most pressing first. They are the last thing to go."""
    problems = health.problems
    health = replace(health, problems=_first(problems, MAX_PROBLEMS))
    yield _encode(health)
    health = replace(health, assets={}, abridged=True)
    yield _encode(health)
    for count in range(min(len(problems), MAX_PROBLEMS), -1, -1):
        yield _encode(replace(health, counters={}, problems=_first(problems, count)))


def config_state_forms(state: ConfigState) -> Iterator[bytes]:
    """What a request is signed with is in every form."""
    yield _encode(state)
    bare = replace(state, overrides=[], settings=None)
    packed = zlib.compress(_encode(_Settings(state.overrides, state.settings or {})), 9)
    yield _encode(replace(bare, packed=packed))
    yield _encode(bare)


def unpacked(state: ConfigState) -> ConfigState:
    """With the settings of a packed form put back. Raises `ValueError` if they are damaged."""
    if not isinstance(state.packed, bytes):
        return state
    try:
        text = zlib.decompressobj().decompress(state.packed, _MAX_SETTINGS_BYTES)
    except zlib.error as error:
        raise ValueError(f"the packed settings are damaged: {error}") from None
    found = msgspec.json.decode(text, type=_Settings)
    return replace(state, overrides=found.overrides, settings=found.settings, packed=msgspec.UNSET)


def state_forms(state: AssetState) -> Iterator[bytes]:
    """The condition is in every form, and a list that has entries keeps at least one."""
    yield state_payload(state)
    fields = msgspec.structs.asdict(state)
    for count in (64, 8, 1):
        lists = {key: value[:count] for key, value in fields.items() if isinstance(value, list)}
        chances = {name: state.probabilities[name] for name in lists["alarms"] if name in state.probabilities}
        yield state_payload(replace(state, **lists, probabilities=chances))


def _first(problems: list[str], count: int) -> list[str]:
    """At most `count`, where the last of a list that is cut short says how many more there are."""
    if len(problems) <= count:
        return problems
    shown = problems[: max(count - 1, 0)]
    return [*shown, f"{len(problems) - len(shown)} more problems are not listed"]
