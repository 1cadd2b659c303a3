"""Names faults: the model, taught by the labels on frames and by late work orders."""

import math
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from agent.errors import InputError
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.history import History
from agent.monitor.faults.inputs import Inputs
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.labels import LabelReport
from agent.monitor.faults.learnt import Learnt, unpacked
from agent.monitor.faults.naming import Naming
from agent.monitor.faults.order_drift import Advisory
from agent.monitor.faults.trainer import LabelTrainer
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked
from agent.monitor.signals.gate_kernel import STEADY
from ihomer_lite import LEARNERS, Extra, LateLabels, Learner, StoredModel
from ihomer_lite.checkpoint import DamageError

_RETRY_FRAMES = 32
# A frame's share of the queued training rows: the faster frames come, the less each is held up.
_LEAST_ROWS, _MOST_ROWS, _ROWS_PER_SECOND = 8, 64, 16


class FaultModel:
    def __init__(
        self,
        settings: MonitorSettings,
        inputs: Inputs,
        naming: Naming,
        journal: Journal,
        borrowed: Borrowed,
        history: History | None,
        label_delay: int | float,
        saved: bytes | Learnt,
    ) -> None:
        self._settings, self._inputs, self.naming, self._delay = settings, inputs, naming, label_delay
        self._alignment, self._journal = inputs.alignment, journal
        self._earlier_revisions = 0  # of the models that this one replaced
        self._fresh, self._streamed, self._carried = True, 0, 0
        model, trainer = unpacked(saved)
        self._use(self._fitted(model))
        self._trainer = (
            LabelTrainer(self.model, journal, borrowed, history, inputs, trainer) if history else None
        )

    @property
    def revision(self) -> int:
        planned = self._trainer.reports.revision + self._trainer.revision if self._trainer else 0
        return self._earlier_revisions + self.model.rows_learnt + planned + self._carried

    @property
    def lessons_revision(self) -> int:
        """Rises whenever `lesson_rows` may have changed."""
        return self._earlier_revisions + (self._trainer.revision if self._trainer else 0)

    @property
    def needs_departures(self) -> bool:
        return bool(self._trainer or self.model.extras) or self._inputs.sees_departures(self.model)

    @property
    def problems(self) -> dict[str, str]:
        return self._trainer.reports.problems(self._alignment.baseline.now) if self._trainer else {}

    @property
    def labels_without_signal(self) -> int:
        return self._trainer.reports.without_signal if self._trainer else 0

    @property
    def one_sided(self) -> list[int]:
        """The faults whose alarms may be wrong for want of healthy rows, and must not keep those away.

        The model has seen them with no health to set against; or labels wait for some under a baseline.
        """
        trainer = self._trainer
        if not trainer or not trainer.behind:
            return []
        stuck = trainer.reports.lack_health and self._alignment.baseline.judging
        return np.flatnonzero(trainer.frames.unanswered | stuck).tolist()

    def lesson_rows(self, label_id: str) -> Table | None:
        """The departures from which an order's fault was learnt, if it was."""
        return self._trainer.lesson_rows(label_id) if self._trainer else None

    def take_advisories(self) -> list[Advisory]:
        return self._trainer.take_advisories() if self._trainer else []

    def may_read_history(self, labels: Floats) -> bool:
        """Whether frames with these labels could make it plan, which reads the history."""
        if not (trainer := self._trainer):
            return False
        # A first baseline that is completed among them gives the episodes a new health to be set against.
        learning = self.naming.active and any(x.unjudged for x in self._alignment.baseline.regimes.values())
        return learning or trainer.is_outdated(self.model) or trainer.may_plan(labels)

    def adopt(self, model: Learner | StoredModel) -> None:
        problems = [
            f"{what} {side}: {', '.join(sorted(names))}"
            for what, theirs, ours in (
                ("channels", *self._inputs.channels_of(model)),
                ("labels", model.labels, self._settings.labels),
            )
            for side, names in (
                ("only in the model", set(theirs) - set(ours)),
                ("only on the asset", set(ours) - set(theirs)),
            )
            if names
        ]
        if problems:
            raise InputError(f"the model does not match the asset; {'; '.join(problems)}")
        revision = self.revision
        self._use(self._fitted(model))
        self._earlier_revisions, self._fresh = revision + 1, True
        if self._trainer:
            self._trainer.inherit(self.model)

    def carry(self, extra: Extra) -> None:
        """Put `extra` in the model, if its budget allows."""
        if (roomy := self._inputs.with_room(self.model)) is not self.model:
            self._earlier_revisions += self.model.rows_learnt + 1
            self._use(roomy)
        with suppress(ValueError):
            self.model.attach(extra)
            self._carried += 1

    def report(self, label_id: str) -> LabelReport:
        """What a label in the journal has taught so far, and what it does to the baseline."""
        assert self._trainer
        entry, baseline = self._journal.entries[label_id], self._alignment.baseline
        if entry.retracted:
            return LabelReport(label_id, "nothing", "it was retracted; amend it to have it learnt again")
        if set(entry.label.labels).isdisjoint(self._settings.labels):
            return LabelReport(label_id, "nothing", "none of its faults is among the asset's labels")
        if later := " and ".join(repr(order.id) for order in self._trainer.set_aside.get(label_id, ())):
            return LabelReport(label_id, "nothing", f"it is set aside, as {later} name its trouble otherwise")
        report = self._trainer.reports.report(entry.label)
        return report._replace(message="; ".join([report.message, *baseline.effects(label_id)]))

    def take_reports(self) -> list[LabelReport]:
        """For the labels whose outcome has become known since they were answered."""
        if not self._trainer or not self._trainer.reports.unsent:
            return []
        reports = self._trainer.reports
        taken = [label_id for label_id in reports.unsent if label_id in self._journal.entries]
        for label_id in taken:
            reports.sent(label_id)
        return [self.report(label_id) for label_id in taken]

    def catch_up(self, answering: str | None = None) -> None:
        """Queue training rows for what is new in the journal. The caller reports on the label `answering`."""
        if self._trainer:
            self._trainer.behind, now = True, self._alignment.baseline.now
            planned = self._trainer.plan(self.model, now)
            if planned is not self.model:
                self._earlier_revisions += self.model.rows_learnt + 1
                self._use(planned)
            if answering:
                self._trainer.reports.sent(answering)
                entry = self._journal.entries[answering]
                says = {} if entry.retracted else entry.label.labels
                self.naming.note(answering, says, of_now=entry.label.span[0] <= now <= entry.label.span[1])

    def room(self, frame: int, labels: Floats, elapsed: float) -> int:
        """Do this frame's share of slow work. Returns how many of the frames may pass before the next."""
        trainer = self._trainer
        if trainer:
            if not trainer.behind and trainer.is_outdated(self.model):
                trainer.behind = self._fresh = True
            due = trainer.behind or self._alignment.baseline.now >= trainer.plan_at
            if due and (frame % _RETRY_FRAMES == 0 or self._fresh):
                self.catch_up()
        self._fresh = False
        if not trainer:
            self.naming.follow(self.model, frozenset(), ())
            return len(labels)
        self.naming.follow(self.model, trainer.frames.unsigned, tuple(trainer.set_aside))
        if trainer.busy:
            trainer.train(self.model, min(max(int(elapsed * _ROWS_PER_SECOND), _LEAST_ROWS), _MOST_ROWS))
            return 1
        watchful = trainer.behind or trainer.plan_at < math.inf
        labels = labels[: _RETRY_FRAMES - frame % _RETRY_FRAMES] if watchful else labels
        return trainer.frames.room(labels, self._signed)

    def finish_training(self) -> None:
        self.catch_up()
        while self._trainer and self._trainer.busy:
            self._trainer.train(self.model, _MOST_ROWS)
            if not self._trainer.busy:
                self.catch_up()

    def predict(
        self, frames: Checked, features: Floats, described: Floats | None, baseline_id: int
    ) -> tuple[Floats, np.ndarray]:
        """Predict each row, then learn those whose labels are due."""
        # A change of config that was rolled back has had this same model.
        self.model.recall_bias = self._settings.learner.recall_bias
        labels, trainer = frames.labels, self._trainer
        rows, baseline_id = self._inputs.of_frames(self.model, features, described, baseline_id)
        aligned = self._alignment.apply_live(self.model, baseline_id, rows, labels)
        predicted = self._stream.step(aligned, labels, self._released(frames.ts))
        if described is not None and self.naming.active:
            self.naming.name(self.model, described, frames.phases == STEADY, predicted)
        if trainer and not np.isnan(labels).all():
            trainer.frames.compare(labels, predicted[1], self._signed)
            if trainer.frames.note(rows, baseline_id, labels):
                trainer.behind = self._fresh = True
        return predicted

    def learnt(self) -> Learnt:
        return Learnt(self.model, self._trainer.saved() if self._trainer else None)

    @property
    def _signed(self) -> list[int]:
        """The faults that stay with their signatures while those fit the labelled frames."""
        return self.naming.ruled if self.naming.active and self._inputs.sees_departures(self.model) else []

    def _released(self, ts: Floats) -> np.ndarray:
        first, self._streamed = self._streamed, self._streamed + len(ts)
        if isinstance(self._delay, int):
            released = np.arange(first + 1 - self._delay, self._streamed + 1 - self._delay, dtype=np.int64)
            return released if first >= self._delay else np.maximum(released, 0)
        released = np.empty(len(ts), np.int64)
        for row, now in enumerate(ts.tolist()):
            self._waiting.append(now)
            while self._waiting and self._waiting[0] + self._delay <= now:
                self._waiting.popleft()
            released[row] = first + row + 1 - len(self._waiting)
        return released

    def _use(self, model: Learner) -> None:
        self.model, self._stream, self._streamed = model, LateLabels(model), 0
        self._waiting: deque[float] = deque()

    def _fitted(self, model: Learner | StoredModel | None) -> Learner:
        """`model` in the shape that the settings ask for, or a new one."""
        wanted, labels = self._settings.learner, self._settings.labels
        if model and model.name != wanted.name and model.rows_learnt:
            raise InputError(
                f"the model is a {model.name} that has learnt {model.rows_learnt} rows, and learner.name is "
                f"{wanted.name}; to start afresh with another learner, give the asset a new name"
            )
        features = self._inputs.names_for(model if model and model.name == wanted.name else None)
        shape: dict[str, Any] = {"memory_budget": wanted.memory_budget, "max_depth": wanted.max_depth}
        try:
            if not model or model.name != wanted.name:
                model = LEARNERS[wanted.name](features=features, labels=labels, seed=wanted.seed, **shape)
            elif isinstance(model, StoredModel) or (
                [list(model.features), list(model.labels), model.memory_budget, model.max_depth]
                != [features, labels, *shape.values()]
            ):
                model = model.reshaped(features=features, labels=labels, **shape)
        except DamageError:
            raise
        except ValueError as error:
            raise InputError(str(error)) from error
        model.recall_bias = wanted.recall_bias
        return model
