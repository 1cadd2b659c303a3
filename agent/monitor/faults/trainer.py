"""Keeps the fault model in step with the label journal, a slice of rows per frame."""

from itertools import compress

import msgspec
import numpy as np

from agent.monitor.faults.alignment import ALIGNED, Alignment
from agent.monitor.faults.history import History, Rows
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.labels import Label
from agent.monitor.faults.training_rows import Align, healthy_rows, telling_rows
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner

_MOST_EPISODES = 24  # relearnt per fault, newest first
_MOST_QUEUED_ROWS = 4096  # A backlog of labels waits until the queue is shorter than this.
_REPORTS_PER_ANSWER = 96  # frames that report a fault, for each set of healthy rows that answers them
_EXAMPLES = 64  # kept per fault, and for no fault


class Examples(msgspec.Struct):
    """Labelled rows. The last column of `features` is the baseline's id."""

    features: Table
    labels: Table


class SavedTrainer(msgspec.Struct):
    taught: dict[str, Label]  # how far the journal has been applied
    training_rows: Examples = msgspec.field(name="lesson")  # queued, and not yet learnt
    examples: dict[str, Examples]
    credit: dict[str, float]
    shows: dict[str, bool] = {}


class LabelTrainer:
    def __init__(
        self,
        model: Learner,
        journal: Journal,
        history: History,
        alignment: Alignment,
        saved: SavedTrainer | None,
    ) -> None:
        self._journal, self._history, self._alignment = journal, history, alignment
        self._features, self._faults = list(model.features), list(model.labels)
        added = set(self._faults) - set(saved.training_rows.labels.names) if saved else set()
        self._taught = _silent_on(added, saved.taught) if saved else {}
        # Frames that only ever say "true" would teach that everything is that fault. For each fault, how many
        # more may say so before the history must supply health; infinite once a frame has said "false".
        self._credit = np.array([saved.credit.get(fault, 0.0) if saved else 0.0 for fault in self._faults])
        self._training_rows = (
            self._unpacked(saved.training_rows)
            if saved
            else np.empty((0, len(self._features) + 1 + len(self._faults)))
        )
        # Rows that came with frames or in a pushed model, by fault ("" for none). A fault that has to be
        # relearnt keeps these, since no work order taught them.
        self._examples = dict.fromkeys(["", *self._faults], self._training_rows[:0])
        for fault, examples in saved.examples.items() if saved else ():
            if fault in self._examples:
                self._examples[fault] = self._unpacked(examples)
        # Whether `abnormal` showed each fault every time that it was taught.
        self._shows = dict(saved.shows) if saved else {}
        self._noted: list[tuple[Floats, int, Floats]] = []
        self._noted_rows = 0
        self.behind = True  # whether the journal may hold something that is not yet planned
        self.without_signal = 0

    @property
    def busy(self) -> bool:
        return len(self._training_rows) > 0

    @property
    def unanswered(self) -> np.ndarray:
        """For each fault, whether frames have reported it and healthy rows are due."""
        return self._credit < 0

    @property
    def shown_by_baseline(self) -> list[int]:
        """The faults that only work orders taught, and that always came with `abnormal`."""
        if not self._shows:
            return []
        return [
            column
            for column, fault in enumerate(self._faults)
            if self._shows.get(fault) and self._credit[column] < np.inf
        ]

    def may_plan(self, labels: Floats) -> bool:
        if self.behind and (self._journal.entries or self.unanswered.any()):
            return True
        credit = self._credit
        return not np.isinf(credit).all() and bool(((labels == 1) & (credit < np.inf)).any())

    def room(self, labels: Floats) -> int:
        """How many of the frames with these labels may pass before either property above changes."""
        if len(labels) == 1 or np.isinf(self._credit).all():
            return len(labels)
        spent = np.cumsum(labels == 1, axis=0) > self._credit
        due = ((labels == 0) & (self._credit < np.inf) | spent & ~self.unanswered).any(axis=1)
        return int(due.argmax()) + 1 if due.any() else len(labels)

    def charge(self, labels: Floats) -> bool:
        """Count the labels that came with frames. True if they have just made healthy rows due."""
        if np.isinf(self._credit).all():
            return False
        before = self._credit
        self._credit = np.where((labels == 0).any(axis=0), np.inf, before - (labels == 1).sum(axis=0))
        return bool((self.unanswered & (before >= 0)).any())

    def note(self, features: Floats, baseline_id: int, labels: Floats) -> None:
        """Remember rows that carried their own labels."""
        self._noted.append((features, baseline_id, labels))
        self._noted_rows += len(features)
        if self._noted_rows >= 128:
            self._file_noted()

    def inherit(self, model: Learner) -> None:
        features, labels = model.exemplars()
        self.note(features, ALIGNED, labels)

    def plan(self, model: Learner) -> Learner:
        """Queue rows for what is new in the journal. Returns the model, less any fault to be relearnt."""
        entries, standing = self._journal.entries, self._journal.standing()
        withdrawn = [
            label
            for label in self._taught.values()
            if label.id in entries and (entries[label.id].retracted or entries[label.id].label != label)
        ]
        stale = [fault for fault in self._faults if any(fault in label.labels for label in withdrawn)]
        new = [label for label in standing if self._taught.get(label.id) != label]
        unanswered = self.unanswered
        if not new and not withdrawn and not unanswered.any():
            self.behind = False
            return model
        if not withdrawn and len(self._training_rows) > _MOST_QUEUED_ROWS:
            return model

        def align(rows: Rows) -> Floats:
            features = rows.features.under(self._features)
            # A counter tells an episode from health only by its date.
            features[:, self._alignment.counter_columns()] = np.nan
            return self._alignment.apply_each(model, rows.baseline_ids, features)

        healthy = self._healthy([label for label in standing if any(label.labels.values())], align)
        if healthy is None and not stale:
            return model  # Faults alone would teach that everything is one; wait for healthy running.
        for label in withdrawn:
            del self._taught[label.id]
        blocks = [self._training_rows]
        if stale:
            model = model.without_labels(stale)
            self._shows = {fault: shows for fault, shows in self._shows.items() if fault not in stale}
            self._targets(self._training_rows)[:, [self._faults.index(fault) for fault in stale]] = np.nan
            self._file_noted()
            blocks += self._examples.values()
        if healthy is not None:
            due = {label.id: label for label in new[:_MOST_EPISODES]}
            for fault in stale:
                due |= {
                    label.id: label for label in [x for x in standing if fault in x.labels][-_MOST_EPISODES:]
                }
            for label in due.values():
                episode = self._history.episode(label.id)
                rows = telling_rows(label, episode, healthy, align)
                if len(rows):
                    self._note_showing(label, episode)
                self.without_signal += label in new and not len(rows)
                blocks.append(
                    self._block(rows, ALIGNED, [label.labels.get(fault, np.nan) for fault in self._faults])
                )
                self._taught[label.id] = label
            absent = np.where(unanswered | bool(due or stale), 0, np.nan).tolist()
            blocks += [self._block(healthy, ALIGNED, absent)] * (1 + len(due) // 4)
            self._credit[unanswered] = _REPORTS_PER_ANSWER
            self._shows |= dict.fromkeys(compress(self._faults, unanswered), False)
            self.behind = len(new) > _MOST_EPISODES
        else:
            self._taught = _silent_on(set(stale), self._taught)
        training_rows = np.vstack(blocks)
        # A fixed stride of the golden ratio mixes the blocks evenly, with no random state to save.
        self._training_rows = training_rows[
            np.argsort(np.arange(len(training_rows)) * 0.6180339887 % 1, kind="stable")
        ]
        return model

    def train(self, model: Learner, count: int) -> None:
        rows, self._training_rows = self._training_rows[:count], self._training_rows[count:]
        width = len(self._features)
        features = self._alignment.apply_each(model, rows[:, width], rows[:, :width])
        model.learn(features, self._targets(rows), watch_drift=False)
        if not self.busy:
            self._training_rows = self._training_rows.copy()  # an empty view would keep the whole queue alive

    def saved(self) -> SavedTrainer:
        self._file_noted()
        examples = {fault: self._packed(rows) for fault, rows in self._examples.items()}
        credit = dict(zip(self._faults, self._credit.tolist(), strict=True))
        return SavedTrainer(self._taught, self._packed(self._training_rows), examples, credit, self._shows)

    def _note_showing(self, label: Label, episode: Rows) -> None:
        self._file_noted()
        shown = bool(episode.judged.all() and episode.alarmed.any())
        for fault in self._faults:
            if label.labels.get(fault):
                self._shows[fault] = shown and self._shows.get(fault, True) and not len(self._examples[fault])

    def _healthy(self, orders: list[Label], align: Align) -> Floats | None:
        episodes = (self._history.episode(label.id) for label in orders[-_MOST_EPISODES:])
        early = [episode for episode in episodes if not episode.judged.any()]
        return healthy_rows(
            self._history, self._features, list(map(self._journal.reach, orders)), early, align
        )

    def _file_noted(self) -> None:
        if not self._noted:
            return
        features, baseline_ids, labels = zip(*self._noted, strict=True)
        id_column = np.repeat(baseline_ids, [len(part) for part in features])
        rows = np.column_stack([np.concatenate(features), id_column, np.concatenate(labels)])
        self._noted, self._noted_rows = [], 0
        present, absent = self._targets(rows) == 1, self._targets(rows) == 0
        for fault, chosen in zip(
            self._examples, [absent.any(axis=1) & ~present.any(axis=1), *present.T], strict=True
        ):
            if chosen.any():
                most = _EXAMPLES if fault else 4 * _EXAMPLES
                self._examples[fault] = np.vstack([self._examples[fault], rows[chosen][-most:]])[-most:]

    def _block(self, features: Floats, baseline_id: int, targets: list[float]) -> Floats:
        """The working form of labelled rows: features, the baseline's id, then the targets."""
        return np.hstack([features, np.tile([baseline_id, *targets], (len(features), 1))])

    def _targets(self, rows: Floats) -> Floats:
        return rows[:, len(self._features) + 1 :]

    def _packed(self, rows: Floats) -> Examples:
        names = [*self._features, ""]
        return Examples(Table(names, rows[:, : len(names)]), Table(self._faults, self._targets(rows)))

    def _unpacked(self, examples: Examples) -> Floats:
        return np.hstack(
            [examples.features.under([*self._features, ""]), examples.labels.under(self._faults)]
        )


def _silent_on(faults: set[str], labels: dict[str, Label]) -> dict[str, Label]:
    return {key: label for key, label in labels.items() if faults.isdisjoint(label.labels)}
