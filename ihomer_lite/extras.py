"""Optional parts that a model carries in its checkpoints, and that its learner does not use."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, Self

import numpy as np

#: For all the extras of one model. They are read with its settings, which have a limit of their own.
MOST_BYTES = 2**21
_MOST_NAMES = 4096
_TYPES = {"float16": "<f2", "float32": "<f4"}
_KINDS: dict[str, type["Extra"]] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Extra:
    """A subclass is a frozen dataclass whose fields are tuples of names, or float16 or float32 arrays.

    It never changes, so copies of a model and other threads share it. It names its own features and labels.
    Its ``__post_init__`` calls this one, then raises ``ValueError`` for contents that do not fit together.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _KINDS[cls.name] = cls

    def __post_init__(self) -> None:
        for key, value in self._items():
            if isinstance(value, np.ndarray) and value.dtype.name in _TYPES and not np.isinf(value).any():
                value.flags.writeable = False
            elif not (
                type(value) is tuple and len(value) <= _MOST_NAMES and all(type(x) is str for x in value)
            ):
                raise ValueError(f"{self.name}.{key} must be names, or float16 or float32 with no infinity")

    @property
    def nbytes(self) -> int:
        return sum(
            sum(len(name.encode()) + 8 for name in value) if isinstance(value, tuple) else value.nbytes
            for _, value in self._items()
        )

    def without_labels(self, labels: Collection[str]) -> Self:
        """What is left when the model forgets ``labels``."""
        return self

    def _items(self) -> list[tuple[str, Any]]:
        return [(field.name, getattr(self, field.name)) for field in dataclasses.fields(self)]


def encoded(extras: Iterable[Extra]) -> dict[str, Any]:
    """In plain values, for msgpack."""
    return {extra.name: {key: _plain(value) for key, value in extra._items()} for extra in extras}


def decoded(stored: Any) -> list[Extra]:
    """Raises ``ValueError`` or ``TypeError`` for anything but what ``encoded`` gave."""
    try:
        return [
            _KINDS[name](**{key: _value(plain) for key, plain in fields.items()})
            for name, fields in stored.items()
        ]
    except (AttributeError, LookupError) as error:
        raise ValueError(f"its extras cannot be read: {error!r:.80}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return value
    kind = value.dtype.name
    return {"type": kind, "shape": value.shape, "data": value.astype(_TYPES[kind], copy=False).tobytes()}


def _value(plain: Any) -> Any:
    if isinstance(plain, list):
        return tuple(plain)
    return np.frombuffer(plain["data"], _TYPES[plain["type"]]).reshape(plain["shape"])
