"""A late label: what a work order says about a stretch of time."""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from agent.date_text import DAY
from agent.errors import InputError
from agent.times import CALENDAR_END, CALENDAR_START, calendar_time


class Label(Struct, frozen=True, forbid_unknown_fields=True):
    """From `start` to `end` (Unix seconds or ISO 8601), each named fault was present or absent."""

    id: Annotated[str, Meta(min_length=1, max_length=128)]
    start: float | str
    end: float | str
    labels: Annotated[dict[str, bool], Meta(min_length=1, max_length=256)]

    def __post_init__(self) -> None:
        # One spelling, so that a resend in another notation is equal.
        for field in ("start", "end"):
            time = getattr(self, field)
            # A smaller number is kept: a stored label may hold one, and a log with no dates counts from 0.
            if isinstance(time, str) or time >= CALENDAR_START:
                time = calendar_time(time, end=field == "end")
            msgspec.structs.force_setattr(self, field, float(time))
        start, end = self.span
        if not 0 <= start <= end <= CALENDAR_END:
            raise InputError(f"label {self.id!r} must start before it ends, between 1970 and 2099")

    @property
    def span(self) -> tuple[float, float]:
        return float(self.start), float(self.end)

    @property
    def faults(self) -> frozenset[str]:
        """Those that it says were present."""
        return frozenset(fault for fault, present in self.labels.items() if present)

    @property
    def has_one_time(self) -> bool:
        """Whether it gives a moment or a date, and so does not say how long the fault lasted."""
        return self.span[1] - self.span[0] in (0, DAY - 1)


class Stretch(Struct, frozen=True):
    """The trouble that was found for a label, with its run-up."""

    start: float
    end: float
    channels: list[str]  # that showed it, most clearly first; once it is `repaired`, those that came back
    others: list[str]  # that were off too, and stayed so after the repair
    repaired: bool  # whether its end has been seen


class LabelReport(NamedTuple):
    """What the label `id` has taught. After one that is `pending`, another follows."""

    id: str
    outcome: Literal["taught", "nothing", "pending"]
    message: str
