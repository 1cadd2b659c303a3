"""Finding the samples in a gateway's message: each tag's id, value, quality and time, however spelt."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from agent.sources.shaping import MAX_DEPTH, MAX_NAME
from agent.times import CALENDAR_START
from firmware_bridge.decoder import MAX_FIELDS
from firmware_bridge.values import is_number

# Keys in lower case and without underscores. Where an object has several of one role, the first counts.
_SPELLINGS = {
    "id": "tag tagname tagpath tagid id name displayname nodeid path key itemid item point variable topic",
    "value": "value v val qualifiedvalue doublevalue floatvalue intvalue longvalue booleanvalue stringvalue "
    "body data payload",
    "quality": "quality q qualitycode qc statuscode status good isgood valid isvalid",
    "time": "sourcetimestamp t ts timestamp time datetime servertimestamp",
    "map": "values",
    "device": "device devicename deviceid",
    "alias": "alias",
    "null": "isnull",
    "properties": "properties",
    "detail": "type datatype seq sequencenumber datasetwriterid sourcepicoseconds serverpicoseconds "
    "ishistorical istransient addr address fulladdr size slaveid serverid bdate",
}
_ROLES = {
    key: (role, rank) for role, keys in _SPELLINGS.items() for rank, key in enumerate(keys.split(), start=1)
}
_TELLING_ROLES = ("value", "quality", "map", "null", "properties")  # every sample has one
_CONTAINERS = frozenset((dict, list))
_LONGEST_IDLE_KEY = 64
_GOOD_WORDS = ("good", "ok", "true", "valid")
_is_bad_status = re.compile(
    r"(?<![a-z])(?<!no[ _])"
    r"(?:bad|uncertain|err|stale|fail|sensor[ _]?fault|false|invalid|offline"
    r"|time[d _]*out|(?:dis|not[ _]?)connected)"
).search

Parts = dict[str, tuple[int, str, Any]]  # by role: the key's rank, its plain spelling, and what it holds


class Sample(NamedTuple):
    ids: tuple[str, ...]  # all that name the tag, the usual one first
    value: Any
    time: Any = None  # the tag's own
    sent: Any = None  # the time of what encloses it
    bad_quality: str | None = None
    alias: int | None = None  # Sparkplug names a tag once, and then gives only this
    alone: bool = False  # whether it is the whole message
    place: str = ""  # the device or the keys that it stands under, each with a dot after it


class SampleFinder:
    """With `guessing`, no config says which names matter, so what reads well as a frame is left as one."""

    def __init__(self, good_quality: Collection[object] = (), *, guessing: bool = False) -> None:
        self._good = {str(quality).lower() for quality in good_quality}
        self._guessing = guessing
        self._idle_keys: set[str] = set()  # seen before, and never enough to make an object a tag

    def may_find(self, node: Any, depth: int = 0) -> bool:
        """Rules out most frames by their keys alone, in a few calls to C."""
        if type(node) is not dict:
            return type(node) is list and not depth and any(self.may_find(item, 1) for item in node)
        if not self._idle_keys.issuperset(node):
            for key in node.keys() - self._idle_keys:
                if _ROLES.get(_plain(key), ("",))[0] in _TELLING_ROLES:
                    return True
                if len(self._idle_keys) < MAX_FIELDS and len(key) <= _LONGEST_IDLE_KEY:
                    self._idle_keys.add(key)
        if _CONTAINERS.isdisjoint(map(type, node.values())):
            return False
        for value in node.values():
            if type(value) is dict:
                if depth > MAX_DEPTH or self.may_find(value, depth + 1):
                    return True
            elif type(value) is list and value and dict in (type(value[0]), type(value[-1])):
                return True
        return False

    def find(self, message: Any) -> list[Sample]:
        if type(message) is not list:
            return _kept_apart(list(self._within(message, "", "", "", None, 0)))
        found = (sample for item in message for sample in self._within(item, "", "", "", None, 0))
        return _kept_apart([sample._replace(alone=False) if sample.alone else sample for sample in found])

    def other_readings(self, message: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
        """A message's `keys`, and the numbers and objects in it that have nothing to do with its tags."""
        return {
            key: value
            for key, value in message.items()
            if key in keys
            or (type(value) in (int, float, bool) and not _describes_a_tag(key, value))
            or (type(value) is dict and _plain(key) not in _ROLES and not self.find({key: value}))
        }

    def _within(
        self, node: Any, key: str, prefix: str, place: str, sent: Any, depth: int, listed: bool = True
    ) -> Iterator[Sample]:
        """`key` is the name that `node` stands under, and `prefix` names the device that it belongs to."""
        if type(node) is not dict or depth > MAX_DEPTH:
            return
        parts = _parts(node)
        ids = _ids(node) if "id" in parts else ()
        if owner := _owner(parts):
            place = f"{owner}."
        sample = self._sample(node, parts, ids, key, place, sent, depth)
        # A meter's {"p": 4, "q": 1, "v": 230} is no tag, though one in a list may give its range.
        if sample and (listed or not self._guessing or not _has_other_numbers(node)):
            yield sample._replace(ids=tuple(prefix + name for name in sample.ids)) if prefix else sample
            return
        if "time" in parts:
            sent = parts["time"][2]
        table = _table(parts)
        if table is not None and (depth or not self._guessing):
            device = f"{key}." if key and "map" in parts else ""
            for name, value in table.items():
                if type(value) is dict:
                    yield from self._within(value, name, prefix + device, place, sent, depth + 1)
                else:
                    yield Sample((prefix + device + name,), value, sent=sent, place=place)
            return
        if ids and not owner and parts["id"][1] in ("name", "displayname"):  # an `id` may be the message's
            place = f"{(owner := ids[0])}."
        elif not owner and not listed:
            place = f"{place}{key}."[-MAX_NAME:]
        for name, value in node.items():
            if type(value) is dict:
                yield from self._within(value, name[:MAX_NAME], prefix, place, sent, depth + 1, listed=False)
            elif type(value) is list and value and dict in (type(value[0]), type(value[-1])):
                within = place if owner else f"{place}{name}."[-MAX_NAME:]
                for item in value:
                    if ids and type(item) is dict and "id" not in _parts(item):  # one tag's samples
                        yield from self._within(item, ids[0], prefix, place, sent, depth + 1)
                    else:
                        device = f"{prefix}{ids[0]}."[:MAX_NAME] if ids and depth else prefix
                        yield from self._within(item, name[:MAX_NAME], device, within, sent, depth + 1)

    def _sample(
        self,
        node: dict[str, Any],
        parts: Parts,
        ids: tuple[str, ...],
        key: str,
        place: str,
        sent: Any,
        depth: int,
    ) -> Sample | None:
        if self._guessing and not depth and not _is_only_a_tag(node, parts):
            return None
        for _ in range(2):  # OPC UA wraps a value in its type, and that in its quality and time
            if type(inner := parts.get("value", _ABSENT)[2]) is dict:
                unwrapped = _parts(inner)
                if not ("value" in unwrapped or "quality" in unwrapped) or "id" in unwrapped:
                    break
                parts = {role: part for role, part in parts.items() if role != "value"} | unwrapped
        value, time = parts.get("value", _ABSENT)[2], parts.get("time", _ABSENT)[2]
        if type(value) is list and value and type(value[0]) is dict:
            return None
        if type(value) is dict:
            encloses = parts["value"][1] in ("body", "data", "payload") or "id" in _parts(value)
            if encloses or not ids or list in map(type, value.values()):
                return None
            value = "an object"  # no reading, and no reason to hold the last one
        bad = self._bad_quality(parts)
        is_null = parts.get("null", _ABSENT)[2] is True
        if "value" not in parts and not ((bad or is_null) and _may_lack_its_value(node, parts)):
            return None
        alias = alias if type(alias := parts.get("alias", _ABSENT)[2]) is int else None
        if not ids and alias is None:
            if self._guessing and time is None and "quality" not in parts:
                return None
            ids = (key,)
        return Sample(ids, None if is_null else _single(value), time, sent, bad, alias, not depth, place)

    def _bad_quality(self, parts: Parts) -> str | None:
        _, key, quality = parts.get("quality", _ABSENT)
        if type(properties := parts.get("properties", _ABSENT)[2]) is dict and quality is None:
            _, key, quality = _parts(properties).get("quality", _ABSENT)
        if type(quality) is dict:
            inner = {name.lower(): value for name, value in quality.items()}
            quality = next(
                (inner[name] for name in ("symbol", "name", "code", "value") if name in inner), None
            )
        if quality is None or quality is True:
            return None
        text = str(quality)[:40].strip()
        return None if text.lower() in self._good or _is_good(key, text.lower()) else text or '""'


_ABSENT = (0, "", None)


def _plain(key: str) -> str:
    return key.lower().replace("_", "")


def _parts(node: dict[str, Any]) -> Parts:
    parts: Parts = {}
    for key, value in node.items():
        if key not in _ROLES:
            key = _plain(key)
        if known := _ROLES.get(key):
            role, rank = known
            if role not in parts or (value is not None and (rank < parts[role][0] or parts[role][2] is None)):
                parts[role] = (rank, key, value)
    return parts


def _ids(node: dict[str, Any]) -> tuple[str, ...]:
    """Text comes before a number, which is more often a row's id than a name that people know."""
    found = []
    for key, value in node.items():
        role, rank = _ROLES.get(_plain(key), ("", 0))
        if role == "id":
            name = value.get("Id") if type(value) is dict else value
            if type(name) in (str, int) and name != "":
                found.append((type(name) is int, rank, str(name)[:MAX_NAME]))
    return tuple(name for _, _, name in sorted(found))


def _owner(parts: Parts) -> str:
    device = parts.get("device", _ABSENT)[2]
    return str(device)[:MAX_NAME] if type(device) in (str, int) else ""


def _kept_apart(samples: list[Sample]) -> list[Sample]:
    """An id that stands in several places is several machines' tags, and each is named with its place."""
    if len({sample.place for sample in samples}) < 2:
        return samples
    places = Counter(ids for ids, _ in {(sample.ids, sample.place) for sample in samples})
    return [
        sample._replace(ids=tuple(sample.place + name for name in sample.ids))
        if places[sample.ids] > 1
        else sample
        for sample in samples
    ]


def _table(parts: Parts) -> dict[str, Any] | None:
    """The values by name that stand beside one time, as ThingsBoard and OPC UA PubSub write them."""
    _, key, table = parts.get("map") or parts.get("value", _ABSENT)
    if "time" not in parts or key not in ("values", "payload") or type(table) is not dict:
        return None
    return None if any(type(v) is list and v and type(v[0]) is dict for v in table.values()) else table


def _may_lack_its_value(node: dict[str, Any], parts: Parts) -> bool:
    """A bad tag may. A message or a frame can have a `status` too, and is no tag for that."""
    _, key, quality = parts.get("quality", _ABSENT)
    if key == "status" and type(quality) is str and not quality.startswith(("Bad", "Uncertain")):
        return False
    return "map" not in parts and list not in map(type, node.values())


def _is_only_a_tag(node: dict[str, Any], parts: Parts) -> bool:
    """A frame may have an id and a `value` too, but it has other readings or labels, and no quality."""
    if "id" not in parts or "labels" in node:
        return False
    if parts["id"][1] == "id" and "quality" not in parts and parts.get("value", _ABSENT)[1] == "value":
        return False
    return not _has_other_numbers(node)


def _has_other_numbers(node: dict[str, Any]) -> bool:
    """A tag that was never read has the time 0, and a frame's own `ts` may be an uptime."""
    return any(
        type(value) in (int, float) and not _describes_a_tag(key, value or CALENDAR_START) and key != "ts"
        for key, value in node.items()
    )


def _describes_a_tag(key: str, number: float) -> bool:
    """A small number under `t` or `time` is a temperature or an uptime."""
    role, _ = _ROLES.get(_plain(key), ("", 0))
    return number >= CALENDAR_START if role == "time" else bool(role)


def _single(value: Any) -> Any:
    """A Modbus gateway gives one register as `[215]`, or as that in quotes."""
    if type(value) is str and value.startswith("[") and is_number(value[1:-1]):
        return value[1:-1]
    return value[0] if type(value) is list and len(value) == 1 else value


def _is_good(key: str, quality: str) -> bool:
    """What a number means goes by its key: 0 is good in OPC UA, and bad in OPC DA."""
    try:
        code = int(float(quality)) if is_number(quality) else int(quality, 0)
    except (ValueError, OverflowError):
        # A `status` may as well be "running" or "high".
        return not _is_bad_status(quality) if key == "status" else quality.startswith(_GOOD_WORDS)
    if key in ("statuscode", "status"):
        return 0 <= code < 2**30
    return code == 3 if key == "qc" and code < 4 else code == 1 or 192 <= code <= 255
