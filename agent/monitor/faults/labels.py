"""A late label: what a work order says about a stretch of time."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.errors import InputError
from agent.times import CALENDAR_END, instant


class Label(Struct, frozen=True, forbid_unknown_fields=True):
    """From `start` to `end` (Unix seconds or ISO 8601), each named fault was present or absent."""

    id: Annotated[str, Meta(min_length=1, max_length=128)]
    start: float | str
    end: float | str
    labels: Annotated[dict[str, bool], Meta(min_length=1, max_length=256)]

    def __post_init__(self) -> None:
        # One spelling, so that a resend in another notation is equal.
        for field in ("start", "end"):
            msgspec.structs.force_setattr(self, field, instant(getattr(self, field)))
        start, end = self.span
        if not 0 <= start <= end <= CALENDAR_END:
            raise InputError(f"label {self.id!r} must start before it ends, between 1970 and 2099")

    @property
    def span(self) -> tuple[float, float]:
        return float(self.start), float(self.end)
