"""Keeps the fault model in step with the labels that stand, a slice of rows per frame."""

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.episode_rows import MOST_EPISODES, Episode, EpisodeRows, Health
from agent.monitor.faults.frame_labels import FrameLabels
from agent.monitor.faults.history import History, evenly
from agent.monitor.faults.inputs import Inputs
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.label_reports import Wait
from agent.monitor.faults.labelled_rows import Examples, RowLayout
from agent.monitor.faults.labels import Label
from agent.monitor.faults.order_drift import PUSHED, Advisory, resembled
from agent.monitor.faults.orders import Orders, reported
from agent.monitor.faults.taught_labels import SavedTaught, TaughtLabels
from agent.monitor.faults.training_queue import TrainingQueue
from agent.monitor.faults.training_rows import EPISODE_WEIGHT
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner
from ihomer_lite.signatures import DRIFTED, HEALTH, Signatures

_MOST_QUEUED_ROWS = 4096  # A backlog of labels waits until the queue is shorter than this.
_RETRY_SECONDS = 3600.0  # for labels that wait while an order is open, when little health can come


class SavedTrainer(SavedTaught, kw_only=True):
    training_rows: Examples = msgspec.field(name="lesson")  # queued, and not yet learnt
    examples: dict[str, Examples]
    credit: dict[str, float]
    unsigned: list[str] | None = None
    unnamed: dict[str, int] = msgspec.field(default_factory=dict)


class _Round(NamedTuple):
    """What is forgotten and what is taught in one go."""

    withdrawn: list[Label]
    stale: list[str]  # the faults that are learnt afresh
    episodes: list[Episode]
    blocked: list[Label]  # for want of healthy rows
    health: Health | None
    passed_over: list[Label]  # the orders from whose times the healthy rows had to be taken


class LabelTrainer:
    def __init__(
        self,
        model: Learner,
        journal: Journal,
        borrowed: Borrowed,
        history: History,
        inputs: Inputs,
        saved: SavedTrainer | None,
    ) -> None:
        self._journal, self._borrowed, self._inputs = journal, borrowed, inputs
        self._episodes, layout = EpisodeRows(journal, borrowed, history, inputs), RowLayout(model)
        saved = saved or SavedTrainer(training_rows=layout.packed(layout.empty()), examples={}, credit={})
        added = set(layout.faults) - set(saved.training_rows.labels.names)
        self._taught = TaughtLabels(journal, inputs.alignment.baseline, saved, added)
        self._queue, self.reports = TrainingQueue(layout, saved.training_rows), self._taught.reports
        self.frames = FrameLabels(layout, saved.examples, saved.credit, saved.unsigned, saved.unnamed)
        self.behind = True  # whether some label may not have been planned yet
        self.plan_at = math.inf  # the time at which to plan again even so
        self.revision = 0

    @property
    def busy(self) -> bool:
        return len(self._queue) > 0

    @property
    def set_aside(self) -> dict[str, list[Label]]:
        """Labels and signatures, each with the later orders that gave its trouble another name."""
        return self._taught.drift.superseded

    def may_plan(self, labels: Floats) -> bool:
        pending = self._journal.entries or self._borrowed.headings or self._taught.labels
        if self.plan_at < math.inf or (self.behind and (pending or self.frames.unanswered.any())):
            return True
        return self.frames.may_need_health(labels)

    def is_outdated(self, model: Learner) -> bool:
        """Whether a first baseline has been completed or given up since episodes were set against health."""
        has_episodes = bool(self._taught.telling) or model.extra(Signatures) is not None
        return has_episodes and self._taught.baselines_changed

    def inherit(self, model: Learner) -> None:
        """Take over a pushed model. No label of this asset can take back what it knows."""
        self._start_on(model, {})
        self.frames.inherit(model)
        self._taught.drift.forget_pushed()
        if signatures := model.extra(Signatures):
            keys = (
                key if key in (HEALTH, DRIFTED) else f"{PUSHED}{place}"
                for place, key in enumerate(signatures.keys)
            )
            model.attach(replace(signatures, keys=tuple(keys)))

    def plan(self, model: Learner, now: float) -> Learner:
        """Queue rows for what is new. Returns the model, or another that takes its place."""
        taught = self._taught
        taught.drift.revise(self._journal.standing())
        orders = Orders(self._journal, self._borrowed, list(model.labels), taught.drift.superseded)
        withdrawn = taught.withdrawn(orders) + taught.close_ended(now)
        if self.is_outdated(model):
            withdrawn += [label for label in self._before_baseline(orders) if label not in withdrawn]
        due = taught.untaught(orders) or self.frames.unanswered.any() or self.is_outdated(model)
        blocked: list[Label] = []
        if withdrawn or (due and len(self._queue) <= _MOST_QUEUED_ROWS):
            model = self._suited(model, orders)
            chosen = self._choose(model, orders, withdrawn)
            model, blocked = self._teach(model, orders, chosen), chosen.blocked
        if not self.set_aside.keys().isdisjoint(taught.labels):  # by the orders that it has just taught
            return self.plan(model, now)
        self._find_telling(model, orders)
        self._schedule(orders, blocked, now)
        return model

    def train(self, model: Learner, count: int) -> None:
        self._queue.train(model, self._inputs.alignment, count)

    def lesson_rows(self, label_id: str) -> Table | None:
        taught = self._taught
        entry, telling = self._journal.entries.get(label_id), taught.telling.get(label_id)
        if not entry or telling is None or taught.is_revised(taught.labels[label_id]):
            return None
        described = self._episodes.described(label_id)
        rows = described[np.unpackbits(np.frombuffer(telling, np.uint8), count=len(described)) > 0]
        rows = rows[evenly(len(rows), EPISODE_WEIGHT)]
        names = self._inputs.departures.names
        return Table(names, rows.reshape(len(rows), len(names))) if not np.isnan(rows).all() else None

    def take_advisories(self) -> list[Advisory]:
        drift = self._taught.drift
        if not drift.unsent:
            return []
        taken, drift.unsent = drift.unsent, []
        self.reports.revision += 1
        return taken

    def saved(self) -> SavedTrainer:
        return SavedTrainer(
            training_rows=self._queue.packed(),
            examples=self.frames.packed(),
            credit=self.frames.credit,
            unsigned=sorted(self.frames.unsigned),
            unnamed=self.frames.unnamed,
            **msgspec.structs.asdict(self._taught.saved()),
        )

    def _start_on(self, model: Learner, credit: dict[str, float]) -> None:
        """A model that has learnt none of the labels."""
        layout, self.behind = RowLayout(model), True
        self._taught.start_again()
        self._queue, self.frames = TrainingQueue(layout, None), FrameLabels(layout, {}, credit, None, {})

    def _before_baseline(self, orders: Orders) -> list[Label]:
        """The orders whose departures had to be worked out afterwards, and may now come out otherwise."""
        taught = [label for label in orders.own if label.id in self._taught.telling][-MOST_EPISODES:]
        return [label for label in taught if self._episodes.is_worked_out(label.id)]

    def _find_telling(self, model: Learner, orders: Orders) -> None:
        """An order gives a lesson only if its telling rows are known."""
        untold = self._taught.untold(orders)
        if untold and (health := self._episodes.health(model, [], at_any_cost=False)[0]):
            for label in untold:
                self._taught.tell(self._episodes.episode(label, orders, health))
            self.revision += 1

    def _suited(self, model: Learner, orders: Orders) -> Learner:
        """A model on departures, if labels can teach it all that `model` knows of faults."""
        if self.frames.unsigned or not reported(*self._taught.untaught(orders)):
            return model
        if (new := self._inputs.on_departures(model)) is not model:
            self._start_on(new, self.frames.credit)
        return new

    def _choose(self, model: Learner, orders: Orders, withdrawn: list[Label]) -> _Round:
        """Changes nothing. Faults alone would teach that everything is one, so each needs healthy rows."""
        taught = self._taught
        new = [x for x in orders.standing if x in withdrawn or taught.labels.get(x.id) != x]
        own = [label for label in new if label.id not in orders.borrowed]
        health, passed_over = self._episodes.health(model, own, at_any_cost=any(self.frames.unanswered))
        first = [label for label in new if label not in passed_over][:MOST_EPISODES]
        stale = taught.stale(orders, withdrawn, first if health else [])
        due = {label.id: label for label in [*first, *taught.to_relearn(orders, stale, _signatures(model))]}
        if not health:
            return _Round(withdrawn, stale, [], [*new, *due.values()], None, [])

        blocked, episodes = [x for x in [*new, *due.values()] if x in passed_over], []
        for label in (x for x in due.values() if x not in passed_over):
            episode = self._episodes.episode(label, orders, health)
            if passed_over and not len(episode.described):  # What stood in for health may have this fault.
                blocked.append(label)
            else:
                episodes.append(episode)
        proved = [e.label for e in episodes if len(e.described) and e.label in own and reported(e.label)]
        if not passed_over and (misled := [x for x in taught.misled(proved) if x not in withdrawn]):
            return self._choose(model, orders, withdrawn + misled)
        return _Round(withdrawn, stale, episodes, blocked, health, passed_over)

    def _teach(self, model: Learner, orders: Orders, chosen: _Round) -> Learner:
        taught, queue, blocks = self._taught, self._queue, []
        signatures = _signatures(model).without([x.id for x in chosen.withdrawn])
        if chosen.stale:
            queue.forget(chosen.stale)
            blocks += [*self.frames.rows(), queue.contrast_rows(model, chosen.stale)]
            model = model.without_labels(chosen.stale)
        for label in [*chosen.withdrawn, *chosen.blocked]:
            taught.drop(label.id)
        for label in (x for x in chosen.withdrawn if x not in self._journal.standing()):
            self.reports.forget(label.id)
        if health := chosen.health:
            for episode in chosen.episodes:
                signatures = self._signed(signatures, episode, orders, health)
                taught.add(episode)
                blocks.append(queue.episode_rows(episode.features, orders.targets(episode.label)))
            blocks += self._answer_with_health(model, chosen, health)
            if signatures.faults.any() and not (chosen.passed_over and HEALTH in signatures.keys):
                signatures = signatures.with_health(self._inputs.departures.channels, health.described)
        taught.settle(orders)
        queue.add(blocks)
        self.revision += bool(chosen.withdrawn or chosen.episodes)
        return self._inputs.carrying(model, signatures)

    def _signed(self, signatures: Signatures, episode: Episode, orders: Orders, health: Health) -> Signatures:
        label, rows, channels = episode.label, episode.described, self._inputs.departures.channels
        others = signatures.without([label.id])
        faults = list(compress(orders.faults, orders.targets(label) == 1))
        by_state = episode.finding and self._inputs.are_states(episode.finding.channels)
        if not faults or by_state or np.isnan(rows).all():
            return others
        before = self.reports.findings.get(label.id)
        if episode.finding and not (before and before.learnt):
            self._taught.drift.note(label, rows, channels, others, orders)
        if unsaid := set(compress(orders.faults, np.isnan(orders.targets(label)))):
            # Or this signature would vie with those that have the companion, for the same trouble.
            faults += sorted(unsaid & resembled(others, channels, rows))
        return others.with_episode(label.id, faults, channels, rows, health.described, shown=episode.shown)

    def _answer_with_health(self, model: Learner, chosen: _Round, health: Health) -> list[Floats]:
        """Rows that teach the absence of each fault that needs it, unless they may have that fault."""
        episodes = chosen.episodes
        doubted = reported(*chosen.passed_over) - reported(*(episode.label for episode in episodes))
        wanted = self.frames.unanswered | bool(episodes or chosen.stale or self.is_outdated(model))
        if not (absent := wanted & ~np.isin(model.labels, list(doubted))).any():
            return []
        self.frames.answer(absent)
        turn, whole = len(self._taught.labels), not (episodes and model.rows_learnt)
        return [self._queue.healthy_rows(health.features, absent, len(episodes), turn, whole=whole)]

    def _schedule(self, orders: Orders, blocked: list[Label], now: float) -> None:
        """Report which labels wait, and decide when to plan again."""
        taught, entries, reports = self._taught, self._journal.entries, self.reports
        waits: dict[str, Wait] = {label.id: "queue" for label in taught.untaught(orders)}
        waits |= {label.id: "health" for label in blocked}
        reports.wait({key: why for key, why in waits.items() if key in entries}, now)
        reports.open = {
            label.id: label.span[1]
            for label in self._journal.standing()
            if label.span[1] > now or label.id in reports.open
        }
        faulty_now = any(reported(entries[name].label) for name in reports.open)
        self.behind = (
            "queue" in waits.values()
            or bool(self.frames.unanswered.any())
            or (bool(waits) and not faulty_now)
        )
        self.plan_at = min([*reports.open.values(), now + _RETRY_SECONDS if waits else math.inf])


def _signatures(model: Learner) -> Signatures:
    return model.extra(Signatures) or Signatures.empty()
