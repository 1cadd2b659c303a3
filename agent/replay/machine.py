"""One machine of a replay: its monitor and history, its frames and orders, and its scores."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from agent.monitor.faults.labels import Label
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.replay.job import Job
from agent.replay.logs.options import Notes
from agent.replay.player import Player
from agent.replay.prepare import Prepared
from agent.replay.scorecard import FrameScores, Scorecard, Scored
from agent.replay.timeline import Timeline
from agent.store.history import SqliteHistory
from ihomer_lite import from_bytes


class Machine(AbstractContextManager["Machine"]):
    """The only machine of a log has the name "". `on_scored` gets that name and each batch."""

    def __init__(
        self,
        name: str,
        stream: Iterable[Frames | Label],
        job: Job,
        prepared: Prepared,
        notes: Notes,
        on_scored: Callable[[str, Scored], None],
    ) -> None:
        self.name, self._notes, self._on_scored = name, notes, on_scored
        settings, orders = prepared.settings, prepared.orders.get(name, [])
        ordered = bool(prepared.orders or prepared.recorded)
        self._history = SqliteHistory(None, settings.history_bytes) if ordered else None
        self.monitor = Monitor(settings, self._history, label_delay=job.label_delay)
        if prepared.model:
            self.monitor.adopt(from_bytes(prepared.model))
        self.player = Player(self.monitor, stream, orders, lambda text: notes.say(self._about(text)))
        late_labels = [*prepared.recorded, *(label for _, label in orders)]
        self.card = Scorecard(settings, job.label_delay, late_labels if ordered else None)
        self.scores = FrameScores(settings.labels)
        self.timeline = Timeline(settings) if job.report else None

    def __exit__(self, *error: object) -> None:
        if self._history:
            self._history.close()

    def play(self, until: float = math.inf) -> None:
        for frames, outcome in self.player.play(until):
            scored = self.card.update(frames, outcome)
            self.scores.update(scored)
            if self.timeline:
                self.timeline.update(scored)
            self._on_scored(self.name, scored)

    def remark(self) -> None:
        """Note what stands in the way at the end. A fleet has each kind of note once, with a count."""
        monitor, said = self.monitor, {}
        if steps_back := monitor.counters["clock_steps_back"]:
            said["steps back"] = (
                f"time steps back in {steps_back:,} of the rows; they were replayed in the order given"
                + "; if the log holds several machines, name their column with --asset-column"
                * (not self.name)
            )
        said |= {kind: f"at the end, {problem}" for kind, problem in monitor.problems.items()}
        if (progress := monitor.state().progress) < 1:
            said["progress"] = (
                f"the baseline was {progress:.0%} learnt at the end, and `abnormal` is silent until it is "
                "complete; --baseline-rows sets a shorter one"
            )
        for kind, text in said.items():
            self._notes.tally(("machine", kind), self._about(text))

    def _about(self, text: str) -> str:
        return f"machine {self.name!r}: {text}" if self.name else text
