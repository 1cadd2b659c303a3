"""A sender's object as a frame: flat, under the channels' names, with a gateway's words as values."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from agent.errors import InputError
from agent.monitor.settings import FRAME_KEYS
from agent.sources.settings import Source
from firmware_bridge.decoder import MAX_FIELDS, Decoded, Frame
from firmware_bridge.values import is_number, reading

MAX_DEPTH = 8
MAX_NAME = 400
_MAX_SPREAD = 16  # a list up to this long, such as three phases, is also read item by item

_PLAIN = frozenset((float, int, bool, type(None)))
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("on", "true", "yes", "open"), True),
    **dict.fromkeys(("off", "false", "no", "closed"), False),
    **dict.fromkeys(("", "unavailable", "unknown", "undefined", "none", "null", "n/a"), None),
}
_LABEL = "labels."


def ignore(complaint: str) -> None:
    """For a caller that has no use for complaints."""


def text_reading(text: str) -> float | bool | str | None:
    """A number or a known word as a reading. Other text stays."""
    word = text.strip().lower()
    return reading(word) if is_number(word) else _WORDS.get(word, text)


class Shaper:
    """The text of `categories`, the channels that carry text, is left as it is.

    `complain` is told of each part of a frame that is left out.
    """

    def __init__(
        self, source: Source, categories: Collection[str] = (), complain: Callable[[str], None] = ignore
    ) -> None:
        self._fields, self._complain = source.fields, complain
        self._text = {source.fields.get(name, name) for name in (*categories, *FRAME_KEYS)}
        self._plain_names: tuple[str, ...] = ()

    def shape(self, sent: object) -> Frame:
        if type(sent) is not dict:
            raise InputError(f"a frame is an object of readings, not {sent!r:.40}")
        if self.is_plain(sent):
            return sent
        if type(labels := sent.get("labels")) is list and labels:
            self._complain('a frame\'s labels are an object, such as {"bearing": true}, not a list')
            sent = {key: value for key, value in sent.items() if key != "labels"}
        return nest_labels(self.flatten(sent))

    def flatten(self, sent: Frame) -> Frame:
        frame: Frame = {}
        too_big: list[str] = []
        for name, value in _leaves(sent.items(), "", 1, too_big):
            if len(frame) == MAX_FIELDS:
                raise InputError(f"a frame has more than {MAX_FIELDS} values")
            frame[name] = self.value(name, value)
        if too_big and not frame:
            raise InputError(too_big[0])
        if too_big:
            self._complain(too_big[0])
        frame |= {channel: frame.pop(field) for channel, field in self._fields.items() if field in frame}
        return frame

    def shape_all(self, decoded: Decoded) -> Decoded:
        shaped = Decoded([], decoded.refusals)
        for sent in decoded.frames:
            try:
                shaped.frames.append(self.shape(sent))
            except InputError as error:
                shaped.refusals.append(str(error))
        return shaped

    def value(self, name: str, value: Any) -> Any:
        """The reading that was sent under `name`. Text that is none matters only in a channel."""
        if type(value) is not str:
            return value
        if name in self._text:
            return None if value.strip().lower() in ("", "unavailable", "unknown") else value
        return text_reading(value)

    def is_plain(self, sent: Frame) -> bool:
        """Whether it is just numbers, under names that needed no work before. This check stays inside C."""
        labels = sent.pop("labels", None)
        plain = _PLAIN.issuperset(map(type, sent.values())) and not self._fields
        if plain and (names := tuple(sent)) != self._plain_names:
            plain = len(names) <= MAX_FIELDS and not any(name.startswith(_LABEL) for name in names)
            self._plain_names = names if plain else ()
        if labels is None:
            return plain
        sent["labels"] = labels
        return plain and type(labels) is dict and _PLAIN.issuperset(map(type, labels.values()))


def nest_labels(frame: Frame) -> Frame:
    """Move each `labels.NAME` of a flat frame into its `labels`."""
    if labels := [name for name in frame if name.startswith(_LABEL)]:
        frame["labels"] = {name.removeprefix(_LABEL): frame.pop(name) for name in labels}
    return frame


def _leaves(
    items: Iterable[tuple[object, Any]], prefix: str, depth: int, too_big: list[str]
) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        too_big.append(f"a value is nested more than {MAX_DEPTH} deep")
        return
    if len(prefix) > MAX_NAME:
        too_big.append(f"a value has a name of more than {MAX_NAME} characters")
        return
    for key, value in items:
        name = f"{prefix}{key}"
        if type(value) is dict:
            yield from _leaves(value.items(), f"{name}.", depth + 1, too_big)
        elif type(value) is not list:
            yield name, value
        else:
            numbers = {dict, list}.isdisjoint(map(type, value))
            if numbers:
                yield name, value
            if len(value) <= _MAX_SPREAD or not numbers:
                yield from _leaves(enumerate(value), f"{name}.", depth + 1, too_big)
