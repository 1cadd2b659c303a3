"""Fetching an asset's lessons, and sending commands to many assets on many devices."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from agent.config.schema import checked_name
from agent.errors import InputError, RunError
from agent.operator.device import RemoteDevice, connect, require_success
from agent.operator.options import Target
from agent.operator.session import Session
from agent.protocol.checkpoints import sha256
from agent.protocol.requests import Command, FetchedPart, FetchLesson, LessonSummary, ListLessons
from agent.protocol.topics import Topics

_QUIET = 1.0  # seconds without another device's status, after which all have been heard of
_TOO_LARGE = "the broker takes no message as large as the answer; raise its size limit to 64,000 bytes"

Requests = Callable[[str], Iterator[Sequence[Command]]]  # for an asset; each is in parts, and has one answer


class Delivery(NamedTuple):
    to: str
    succeeded: bool
    message: str


def listed(device: RemoteDevice, asset: str) -> list[LessonSummary]:
    lessons = require_success(device.command([ListLessons(asset=asset)])).lessons
    if lessons is None:
        raise RunError(_TOO_LARGE)
    return lessons


def fetched(device: RemoteDevice, asset: str, label_id: str) -> bytes:
    def part(index: int) -> FetchedPart:
        result = require_success(device.command([FetchLesson(asset=asset, label_id=label_id, index=index)]))
        if not result.part:
            raise RunError(_TOO_LARGE)
        return result.part

    first = part(0)
    data = first.data + b"".join(part(index).data for index in range(1, first.parts))
    if sha256(data) != first.sha256:
        raise RunError(f"lesson {label_id} changed while it was fetched; try again")
    return data


def parse_patterns(texts: Sequence[str], own_device: str) -> list[tuple[str, str]]:
    """(device, asset) for each DEVICE/ASSET or ASSET. Either may hold * and ?."""
    patterns = []
    for text in texts:
        device, asset = text.split("/", 1) if "/" in text else (own_device, text)
        for what, name in (("device", device), ("asset", asset)):
            checked_name(what, name.replace("*", "x").replace("?", "x"))
        patterns.append((device, asset))
    return patterns


def deliver(
    target: Target, patterns: list[tuple[str, str]], source: str, requests: Requests
) -> Iterator[Delivery]:
    """Send `requests` to each asset that a pattern matches, but for `source`. No failure stops the rest."""
    known = _devices(target) if any(_is_wild(device) for device, _ in patterns) else []
    by_device: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for pattern in patterns:
        for name in _matching(pattern[0], known):
            by_device[name].append(pattern)
    unmatched = dict.fromkeys(patterns)
    for name, its_patterns in by_device.items():
        try:
            with connect(_for_device(target, name)) as device:
                assets: dict[str, None] = {}
                for pattern in its_patterns:
                    configured = device.settings().get("assets", ()) if _is_wild(pattern[1]) else ()
                    for asset in _matching(pattern[1], list(configured)):
                        if f"{name}/{asset}" != source:
                            assets[asset] = None
                            unmatched.pop(pattern, None)
                device.state()
                for asset in assets:
                    yield from _send(device, asset, requests)
        except (InputError, RunError) as error:
            unmatched = {pattern: None for pattern in unmatched if pattern not in its_patterns}
            yield Delivery(name, False, str(error))
    for pattern in unmatched:
        yield Delivery("/".join(pattern), False, f"it matches no asset other than {source}")


def _send(device: RemoteDevice, asset: str, requests: Requests) -> Iterator[Delivery]:
    to = f"{device.topics.device}/{asset}"
    for commands in requests(asset):
        if device.offline:
            device.stop_waiting()
        try:
            result = device.command(commands)
        except (InputError, RunError) as error:
            device.stop_waiting()  # or a silent device would cost the timeout for each of its assets
            yield Delivery(to, False, str(error))
        else:
            yield Delivery(to, result.succeeded, f"{result.status}: {result.message}")


def _is_wild(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if fnmatchcase(name, pattern)] if _is_wild(pattern) else [pattern]


def _devices(target: Target) -> list[str]:
    """Those whose status the broker retains."""
    names: set[str] = set()
    with Session(target.mqtt) as session:
        session.subscribe(Topics("+").status)
        while len(heard := {each.topic.split("/")[1] for each in session.messages(_QUIET)} | names) > len(
            names
        ):
            names = heard
    return sorted(names)


def _for_device(target: Target, device: str) -> Target:
    """With the key DEVICE.key beside the given one, if there is such a file."""
    key = target.command_key_file
    if key and device != target.device and (own := Path(key).with_name(f"{device}.key")).exists():
        key = str(own)
    return replace(target, device=checked_name("device", device), command_key_file=key)
