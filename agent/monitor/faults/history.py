"""What the monitor needs from a store of past frames, labels and borrowed lessons."""

from typing import Protocol

import msgspec
import numpy as np

from agent.monitor.faults.labels import Label, Stretch
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.frames import Floats
from agent.monitor.saving import Table


class Rows(msgspec.Struct):
    """Past frames. `judged` is 1 where a frozen baseline saw one, `alarmed` where it was suspect."""

    ts: np.ndarray
    baseline_ids: np.ndarray = msgspec.field(name="scenes")
    judged: np.ndarray
    alarmed: np.ndarray
    features: Table

    def __len__(self) -> int:
        return len(self.ts)

    def where(self, rows: np.ndarray) -> "Rows":
        features = Table(self.features.names, self.features.rows[rows])
        return Rows(self.ts[rows], self.baseline_ids[rows], self.judged[rows], self.alarmed[rows], features)


class Entry(msgspec.Struct, frozen=True):
    """A label in the journal. A retracted one stays, so that a late resend does not bring it back."""

    label: Label
    retracted: bool = False
    stretch: Stretch | None = None


class History(Protocol):
    def append(
        self,
        names: list[str],
        ts: Floats,
        features: Floats,
        baseline_id: int,
        judged: bool,
        alarmed: np.ndarray,
    ) -> None:
        """Remember frames of steady running, as space allows."""

    def span(self) -> tuple[float, float] | None:
        """The first and last time held."""

    def select(self, names: list[str], start: float, end: float, most: int, *, alarmed: bool) -> Rows:
        """At most `most` frames that were, or were not, suspect, spread evenly over the interval."""

    def entries(self) -> list[Entry]:
        """Every label, oldest first."""

    def write(self, entry: Entry, episode: Rows | None) -> None:
        """Add or replace a label with the rows to keep for it. Raises `OSError` if it cannot."""

    def episode(self, label_id: str) -> Rows:
        """The rows kept for a label that stands."""

    def headings(self) -> list[Heading]:
        """Those of the lessons that other machines gave, oldest first."""

    def write_lessons(self, lessons: dict[str, Lesson | None]) -> None:
        """By key: add or replace each, or with None remove it. Raises `OSError` if it cannot."""

    def lesson(self, key: str) -> Lesson:
        """One that is among the `headings`."""


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` indices, spread over `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def joined(parts: list[Rows]) -> Rows:
    """One after another; all have the same features."""
    ts, baseline_ids, judged, alarmed = (
        np.concatenate([getattr(part, field) for part in parts])
        for field in ("ts", "baseline_ids", "judged", "alarmed")
    )
    features = Table(parts[0].features.names, np.vstack([part.features.rows for part in parts]))
    return Rows(ts, baseline_ids, judged, alarmed, features)
