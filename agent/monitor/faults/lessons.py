"""A lesson: what one work order taught, in a form that any machine with those channels can learn."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.monitor.faults.labels import Label
from agent.monitor.saving import Table

MOST_SHOWN = 3


class Heading(Struct, frozen=True):
    """All of a lesson but its rows.

    `origin` is a sister's name, or DEVICE/ASSET if it `is_copy`. `digest` changes when the order or its
    episode does. `shown_on` are the channels that showed the fault; with none, it teaches no name.
    """

    origin: str
    label: Label
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{24}$")]
    shown_on: Annotated[tuple[str, ...], Meta(max_length=MOST_SHOWN)]
    has_run_up: bool
    is_copy: bool = False

    @property
    def key(self) -> str:
        """Where it is kept: a later version of the same order takes its place."""
        return f"{self.origin} {self.label.id}"

    @property
    def faults(self) -> frozenset[str]:
        return self.label.faults


class Lesson(Struct):
    """`rows` name the fault, and `run_up` tells the time left. Both are departures from expected values."""

    heading: Heading
    rows: Table | None
    run_up: Table | None

    def under(self, heading: Heading) -> "Lesson | None":
        """The parts of it that `heading` announces, or None if it lacks one or is another version."""
        if heading.digest != self.heading.digest:
            return None
        if (heading.shown_on and not self.rows) or (heading.has_run_up and not self.run_up):
            return None
        return Lesson(
            heading, self.rows if heading.shown_on else None, self.run_up if heading.has_run_up else None
        )
