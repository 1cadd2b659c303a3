"""Names faults: the model, taught by the labels on frames and by late work orders."""

from collections import deque
from typing import Any

import numpy as np

from agent.errors import InputError
from agent.monitor.faults.alignment import Alignment
from agent.monitor.faults.history import History
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.learnt import Learnt, unpacked
from agent.monitor.faults.trainer import LabelTrainer, SavedTrainer
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings
from ihomer_lite import LEARNERS, LateLabels, Learner, StoredModel
from ihomer_lite.checkpoint import DamageError

_RETRY_FRAMES = 32
# A frame's share of the queued training rows: the faster frames come, the less each is held up.
_LEAST_ROWS, _MOST_ROWS, _ROWS_PER_SECOND = 8, 64, 16


class FaultModel:
    def __init__(
        self,
        settings: MonitorSettings,
        features: list[str],
        alignment: Alignment,
        journal: Journal,
        history: History | None,
        label_delay: int | float,
        saved: bytes | Learnt,
    ) -> None:
        self._settings, self._features, self._delay = settings, features, label_delay
        self._alignment, self._journal, self._history = alignment, journal, history
        self._earlier_revisions = 0  # of the models that this one replaced
        self._fresh, self._streamed = True, 0
        model, trainer = unpacked(saved)
        self._start(self._fitted(model), trainer)

    @property
    def revision(self) -> int:
        return self._earlier_revisions + self.model.rows_learnt

    @property
    def labels_without_signal(self) -> int:
        return self._trainer.without_signal if self._trainer else 0

    @property
    def one_sided(self) -> list[int]:
        """The faults that the model has seen with no health to set against, so that it always names them."""
        trainer = self._trainer
        return np.flatnonzero(trainer.unanswered).tolist() if trainer and trainer.behind else []

    @property
    def shown_by_baseline(self) -> list[int]:
        return self._trainer.shown_by_baseline if self._trainer else []

    def may_read_history(self, labels: Floats) -> bool:
        """Whether frames with these labels could make it plan, which reads the history."""
        return bool(self._trainer and self._trainer.may_plan(labels))

    def adopt(self, model: Learner | StoredModel) -> None:
        problems = [
            f"{what} {side}: {', '.join(sorted(names))}"
            for what, theirs, ours in (
                ("channels", model.features, self._features),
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
        self._start(self._fitted(model), None)
        self._earlier_revisions = revision + 1
        if self._trainer:
            self._trainer.inherit(self.model)

    def catch_up(self) -> None:
        """Queue training rows for whatever is new in the journal."""
        if self._trainer:
            self._trainer.behind = True
            planned = self._trainer.plan(self.model)
            if planned is not self.model:
                self._earlier_revisions += self.model.rows_learnt + 1
                self._use(planned)

    def room(self, frame: int, labels: Floats, elapsed: float) -> int:
        """Do this frame's share of slow work. Returns how many of the frames may pass before the next."""
        trainer = self._trainer
        if not trainer:
            return len(labels)
        if trainer.behind and (frame % _RETRY_FRAMES == 0 or self._fresh):
            self.catch_up()
        self._fresh = False
        if trainer.busy:
            trainer.train(self.model, min(max(int(elapsed * _ROWS_PER_SECOND), _LEAST_ROWS), _MOST_ROWS))
            return 1
        return trainer.room(labels[: _RETRY_FRAMES - frame % _RETRY_FRAMES] if trainer.behind else labels)

    def finish_training(self) -> None:
        self.catch_up()
        while self._trainer and self._trainer.busy:
            self._trainer.train(self.model, _MOST_ROWS)
            if not self._trainer.busy:
                self.catch_up()

    def predict(
        self, ts: Floats, features: Floats, baseline_id: int, labels: Floats
    ) -> tuple[Floats, np.ndarray]:
        """Predict each row, then learn those whose labels are due."""
        # A change of config that was rolled back has had this same model.
        self.model.recall_bias = self._settings.learner.recall_bias
        if self._trainer and not np.isnan(labels).all():
            self._trainer.note(features, baseline_id, labels)
            if self._trainer.charge(labels):
                self._trainer.behind = self._fresh = True
        return self._stream.step(
            self._alignment.apply(self.model, baseline_id, features), labels, self._released(ts)
        )

    def learnt(self) -> Learnt:
        return Learnt(self.model, self._trainer.saved() if self._trainer else None)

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

    def _start(self, model: Learner, saved: SavedTrainer | None) -> None:
        self._use(model)
        self._trainer = (
            LabelTrainer(model, self._journal, self._history, self._alignment, saved)
            if self._history
            else None
        )
        self._fresh = True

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
        shape: dict[str, Any] = {"memory_budget": wanted.memory_budget, "max_depth": wanted.max_depth}
        try:
            if not model or model.name != wanted.name:
                model = LEARNERS[wanted.name](
                    features=self._features, labels=labels, seed=wanted.seed, **shape
                )
            elif isinstance(model, StoredModel) or (
                [list(model.features), list(model.labels), model.memory_budget, model.max_depth]
                != [self._features, labels, *shape.values()]
            ):
                model = model.reshaped(features=self._features, labels=labels, **shape)
        except DamageError:
            raise
        except ValueError as error:
            raise InputError(str(error)) from error
        model.recall_bias = wanted.recall_bias
        return model
