"""Keeps the fault model in step with the label journal, a slice of rows per frame."""

import math
from contextlib import suppress
from functools import partial
from itertools import compress

import msgspec
import numpy as np

from agent.monitor.faults.alignment import ALIGNED, Alignment
from agent.monitor.faults.history import History, Rows, evenly
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.label_reports import Finding, LabelReports, Wait
from agent.monitor.faults.labels import Label
from agent.monitor.faults.training_rows import (
    Align,
    Health,
    healthy_rows,
    standing_out,
    telling_rows,
    weighted,
)
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner

_MOST_EPISODES = 24  # relearnt per fault, newest first
_MOST_QUEUED_ROWS = 4096  # A backlog of labels waits until the queue is shorter than this.
_REPORTS_PER_ANSWER = 96  # frames that report a fault, for each set of healthy rows that answers them
_EXAMPLES = 64  # kept per fault, and for no fault
_RETRY_SECONDS = 3600.0  # for labels that wait while an order is open, when little health can come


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
    reports: LabelReports = msgspec.field(default_factory=LabelReports)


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
        self.plan_at = math.inf  # the time at which to plan again even so
        self.reports = saved.reports.copy() if saved else LabelReports()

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
        if self.plan_at < math.inf or (self.behind and (self._journal.entries or self.unanswered.any())):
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
        features, labels = model.exemplars(latest=4 * _EXAMPLES)
        self.note(features, ALIGNED, labels)

    def plan(self, model: Learner, now: float) -> Learner:
        """Queue rows for what is new in the journal. Returns the model, less any fault to be relearnt."""
        entries, reports = self._journal.entries, self.reports
        withdrawn = [
            label
            for label in self._taught.values()
            if label.id in entries and (entries[label.id].retracted or entries[label.id].label != label)
        ]
        withdrawn += self._completed(now)
        blocked: list[Label] = []
        crowded = not withdrawn and len(self._training_rows) > _MOST_QUEUED_ROWS
        if (withdrawn or self._untaught() or self.unanswered.any()) and not crowded:
            model, blocked = self._queue(model, withdrawn)

        waits: dict[str, Wait] = {label.id: "queue" for label in self._untaught()}
        waits |= {label.id: "health" for label in blocked}
        reports.wait(waits, now)
        reports.open = {
            label.id: label.span[1]
            for label in self._journal.standing()
            if label.span[1] > now or label.id in reports.open
        }
        faulty_now = any(any(entries[name].label.labels.values()) for name in reports.open)
        self.behind = "queue" in waits.values() or any(self.unanswered) or (bool(waits) and not faulty_now)
        self.plan_at = min([*reports.open.values(), now + _RETRY_SECONDS if waits else math.inf])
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
        return SavedTrainer(
            self._taught, self._packed(self._training_rows), examples, credit, self._shows, self.reports
        )

    def _untaught(self) -> list[Label]:
        return [label for label in self._journal.standing() if self._taught.get(label.id) != label]

    def _completed(self, now: float) -> list[Label]:
        """Close the labels that were open and have ended. Returns those that have more to teach."""
        grown, reports = [], self.reports
        for label in self._journal.standing() if reports.open else ():
            if label.id not in reports.open or now < label.span[1]:
                continue
            with suppress(OSError):  # It stays open, and is tried again.
                episode, finding = self._journal.complete(label), reports.findings.get(label.id)
                del reports.open[label.id]
                if finding and self._taught.get(label.id) == label:
                    reports.send(label.id)
                    grown += [label] if episode.ts.max() > finding.until else []
        return grown

    def _queue(self, model: Learner, withdrawn: list[Label]) -> tuple[Learner, list[Label]]:
        """Forget what is `withdrawn`, and queue what is due. Also returns the labels that lack health."""
        standing, align = self._journal.standing(), partial(self._aligned, model)
        stale = [fault for fault in self._faults if any(fault in label.labels for label in withdrawn)]
        new = [label for label in standing if label in withdrawn or self._taught.get(label.id) != label]
        # Faults alone would teach that everything is one, so nothing is taught without healthy rows.
        healthy, passed_over = self._healthy(standing, new, align)
        due = {label.id: label for label in [x for x in new if x not in passed_over][:_MOST_EPISODES]}
        for fault in stale:
            due |= {label.id: label for label in [x for x in standing if fault in x.labels][-_MOST_EPISODES:]}
        blocked = {
            label.id: label for label in [*new, *due.values()] if healthy is None or label in passed_over
        }
        lessons = []
        for label in due.values():
            if healthy is not None and label.id not in blocked:
                episode = self._history.episode(label.id)
                rows = telling_rows(label, episode, healthy.rows, align)
                if passed_over and not len(rows):  # The rows that stood in for health may have this fault.
                    blocked[label.id] = label
                else:
                    lessons.append((label, episode, rows))
        proved = [x for x, _, rows in lessons if len(rows) and x in new and any(x.labels.values())]
        if not passed_over and (misled := [x for x in self._misled(proved) if x not in withdrawn]):
            return self._queue(model, withdrawn + misled)
        if stale:
            model = model.without_labels(stale)

        for label in withdrawn:
            self.reports.forget(label.id)
        for label in [*withdrawn, *blocked.values()]:
            self._taught.pop(label.id, None)
        blocks = self._forget(stale) if stale else []
        if healthy is not None:
            blocks += [self._teach(*lesson, healthy) for lesson in lessons]
            doubted = _reported(passed_over) - _reported([label for label, _, _ in lessons])
            absent = (self.unanswered | bool(lessons or stale)) & ~np.isin(self._faults, list(doubted))
            if absent.any():
                block = self._block(healthy.rows, ALIGNED, np.where(absent, 0, np.nan).tolist())
                blocks += [block] * (1 + len(lessons) // 4)
            answered = self.unanswered & absent
            self._credit[answered] = _REPORTS_PER_ANSWER
            self._shows |= dict.fromkeys(compress(self._faults, answered), False)
        if blocks:
            rows = np.vstack([self._training_rows, *blocks])
            # A fixed stride of the golden ratio mixes the blocks evenly, with no random state to save.
            self._training_rows = rows[np.argsort(np.arange(len(rows)) * 0.6180339887 % 1, kind="stable")]
        return model, list(blocked.values())

    def _misled(self, orders: list[Label]) -> list[Label]:
        """The labels that were taught against what `orders` now call a fault, with those orders."""
        misled: dict[str, Label] = {}
        for order in orders:
            reach = self._journal.reach(order)
            for name, finding in self.reports.findings.items():
                if name != order.id and name in self._taught and finding.rests_on(*reach):
                    misled |= {name: self._taught[name], order.id: order}
        return list(misled.values())

    def _forget(self, faults: list[str]) -> list[Floats]:
        """Returns the rows from which to relearn what no work order taught."""
        self._shows = {fault: shows for fault, shows in self._shows.items() if fault not in faults}
        self._targets(self._training_rows)[:, [self._faults.index(fault) for fault in faults]] = np.nan
        self._file_noted()
        return list(self._examples.values())

    def _teach(self, label: Label, episode: Rows, rows: Floats, healthy: Health) -> Floats:
        if len(rows):
            self._note_showing(label, episode)
        channels = standing_out(rows, healthy.rows, self._features) if len(rows) else []
        compared_with = healthy.ts[evenly(len(healthy.ts), 8)].tolist()
        finding = Finding(len(rows), len(episode), float(episode.ts.max()), channels, compared_with)
        self.reports.found(label.id, finding)
        self._taught[label.id] = label
        return self._block(
            weighted(rows), ALIGNED, [label.labels.get(fault, np.nan) for fault in self._faults]
        )

    def _aligned(self, model: Learner, rows: Rows) -> Floats:
        features = rows.features.under(self._features)
        # A counter tells an episode from health only by its date.
        features[:, self._alignment.counter_columns()] = np.nan
        return self._alignment.apply_each(model, rows.baseline_ids, features)

    def _note_showing(self, label: Label, episode: Rows) -> None:
        self._file_noted()
        shown = bool(episode.judged.all() and episode.alarmed.any())
        for fault in self._faults:
            if label.labels.get(fault):
                self._shows[fault] = shown and self._shows.get(fault, True) and not len(self._examples[fault])

    def _healthy(
        self, standing: list[Label], new: list[Label], align: Align
    ) -> tuple[Health | None, list[Label]]:
        """Healthy rows, and the orders that had to be passed over to find any.

        No order may keep a narrower one from teaching, since its times may be mistyped.
        """
        orders = [label for label in standing if any(label.labels.values())]
        episodes = {label.id: self._history.episode(label.id) for label in orders[-_MOST_EPISODES:]}
        widest = sorted(orders, key=lambda label: label.span[0] - label.span[1])
        # A label is helped by passing over those that are wider than itself.
        helped = [widest.index(label) if label in widest else len(widest) for label in new]
        most = len(widest) if self.unanswered.any() else max(helped, default=0)
        for count in sorted({min(count, most) for count in (0, 1, 2, 4, most)}):
            passed_over = widest[:count]
            kept = [label for label in orders if label not in passed_over]
            early = [e for label in kept if (e := episodes.get(label.id)) and not e.judged.any()]
            healthy = healthy_rows(
                self._history, self._features, list(map(self._journal.reach, kept)), early, align
            )
            if healthy is not None:
                return healthy, passed_over
        return None, []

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


def _reported(labels: list[Label]) -> set[str]:
    return {fault for label in labels for fault, present in label.labels.items() if present}


def _silent_on(faults: set[str], labels: dict[str, Label]) -> dict[str, Label]:
    return {key: label for key, label in labels.items() if faults.isdisjoint(label.labels)}
