"""Stands in for a history whose file is locked, or cannot be made on a full disk."""

import numpy as np

from agent.monitor.faults.history import Entry, History, Rows
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.store.write_behind import WriteBehind

_OBJECT_BYTES = 500  # what Python takes for a call's arguments, beside the arrays' contents


class UnopenedHistory:
    """It looks empty and takes no label, but keeps the frames for when the file opens."""

    has_unsynced_labels = False
    error = None

    def __init__(self, max_bytes: int, writer: WriteBehind) -> None:
        self.max_bytes, self._writer = max_bytes, writer
        self.unwritten_bytes = 0
        self.counters = {"history_rows_lost": 0, "history_rows_thinned": 0}
        self._appended: list[tuple[list[str], Floats, Floats, int, bool, np.ndarray]] = []
        writer.members.add(self)

    def append(
        self,
        names: list[str],
        ts: Floats,
        features: Floats,
        baseline_id: int,
        judged: bool,
        alarmed: np.ndarray,
    ) -> None:
        if self._writer.is_full_for(self):
            self.counters["history_rows_lost"] += len(ts)
        elif len(ts):
            self._appended.append((names, ts.copy(), features.copy(), baseline_id, judged, alarmed.copy()))
            self.unwritten_bytes += _OBJECT_BYTES + ts.nbytes + features.nbytes

    def span(self) -> None:
        return None

    def select(self, names: list[str], start: float, end: float, most: int, *, alarmed: bool) -> Rows:
        none = np.empty(0)
        return Rows(none, none, none, none, Table(names, np.empty((0, len(names)))))

    def entries(self) -> list[Entry]:
        return []

    def write(self, entry: Entry, episode: Rows | None) -> None:
        raise OSError("the history cannot be opened")

    def episode(self, label_id: str) -> Rows:
        raise OSError("the history cannot be opened")

    def headings(self) -> list[Heading]:
        return []

    def write_lessons(self, lessons: dict[str, Lesson | None]) -> None:
        raise OSError("the history cannot be opened")

    def lesson(self, key: str) -> Lesson:
        raise OSError("the history cannot be opened")

    def flush(self) -> None:
        """There is nowhere to write to."""

    def move_to(self, history: History) -> None:
        self._writer.members.discard(self)
        self._appended.reverse()
        while self._appended:
            history.append(*self._appended.pop())

    def close(self) -> None:
        self.counters["history_rows_lost"] += sum(len(each[1]) for each in self._appended)
        self._writer.members.discard(self)
