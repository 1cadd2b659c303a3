"""Keeps the fault model in step with the labels that stand, a slice of rows per frame."""

import math
import zlib
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import msgspec
import numpy as np

from agent.monitor.faults.alignment import ALIGNED
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.episode_rows import MOST_EPISODES, Episode, EpisodeRows, Health
from agent.monitor.faults.frame_labels import FrameLabels
from agent.monitor.faults.history import History, evenly
from agent.monitor.faults.inputs import Inputs
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.label_reports import LabelReports, Wait
from agent.monitor.faults.labelled_rows import Examples, RowLayout
from agent.monitor.faults.labels import Label
from agent.monitor.faults.order_drift import Advisory, OrderDrift
from agent.monitor.faults.orders import Orders, reported
from agent.monitor.faults.training_rows import EPISODE_WEIGHT, weighted
from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner
from ihomer_lite.signatures import HEALTH, Signatures

_MOST_QUEUED_ROWS = 4096  # A backlog of labels waits until the queue is shorter than this.
_RETRY_SECONDS = 3600.0  # for labels that wait while an order is open, when little health can come
_CONTRAST_ROWS = 32  # of each other fault, for one that is relearnt


class SavedTrainer(msgspec.Struct):
    taught: dict[str, Label]  # how far the labels that stand have been applied
    training_rows: Examples = msgspec.field(name="lesson")  # queued, and not yet learnt
    examples: dict[str, Examples]
    credit: dict[str, float]
    unsigned: list[str] | None = None
    telling: dict[str, bytes] = {}  # for each of the asset's own orders, a bit for each of its kept rows
    borrowed: list[str] = []  # those of `taught` that came from other machines
    companions: dict[str, list[str]] = {}
    baselines: int | None = None  # a checksum of those that were complete when it last planned
    drift: OrderDrift = msgspec.field(default_factory=OrderDrift)
    reports: LabelReports = msgspec.field(default_factory=LabelReports)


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
        self._episodes = EpisodeRows(journal, borrowed, history, inputs)
        self._layout = layout = RowLayout(model)
        saved = saved or SavedTrainer({}, layout.packed(layout.empty()), {}, {})
        added = set(layout.faults) - set(saved.training_rows.labels.names)
        self._taught = {key: label for key, label in saved.taught.items() if added.isdisjoint(label.labels)}
        self._training_rows = layout.unpacked(saved.training_rows)
        self.frames = FrameLabels(layout, saved.examples, saved.credit, saved.unsigned)
        self._telling, self._not_own = dict(saved.telling), set(saved.borrowed)
        self._companions, self._baselines, self._drift = saved.companions, saved.baselines, saved.drift.copy()
        self.reports = saved.reports.copy()
        self.behind = True  # whether some label may not have been planned yet
        self.plan_at = math.inf  # the time at which to plan again even so
        self.revision, self._checksum = 0, (-1, 0)

    @property
    def busy(self) -> bool:
        return len(self._training_rows) > 0

    def may_plan(self, labels: Floats) -> bool:
        pending = self._journal.entries or self._borrowed.headings or self._taught
        if self.plan_at < math.inf or (self.behind and (pending or self.frames.unanswered.any())):
            return True
        return self.frames.may_need_health(labels)

    def is_outdated(self, model: Learner) -> bool:
        """Whether a first baseline has been completed or given up since episodes were set against health."""
        has_episodes = bool(self._telling) or model.extra(Signatures) is not None
        return has_episodes and self._baselines != self._present_baselines()

    def inherit(self, model: Learner) -> None:
        """Take over a pushed model. No label of this asset can take back what it knows."""
        self.frames.inherit(model)
        if signatures := model.extra(Signatures):
            keys = (key if key == HEALTH else f"\0{place}" for place, key in enumerate(signatures.keys))
            model.attach(replace(signatures, keys=tuple(keys)))

    def plan(self, model: Learner, now: float) -> Learner:
        """Queue rows for what is new. Returns the model, or another that takes its place."""
        self._drift.revise(self._journal.standing())
        orders, entries, reports = self._orders(), self._journal.entries, self.reports
        standing = {label.id: label for label in orders.standing}
        withdrawn = [label for label in self._taught.values() if self._is_withdrawn(label, standing)]
        withdrawn += self._completed(now)
        if self.is_outdated(model):
            withdrawn += [label for label in self._before_baseline(orders) if label not in withdrawn]
        blocked: list[Label] = []
        crowded = not withdrawn and len(self._training_rows) > _MOST_QUEUED_ROWS
        due = self._untaught(orders) or self.frames.unanswered.any() or self.is_outdated(model)
        if (withdrawn or due) and not crowded:
            model, blocked = self._queue(self._suited(model, orders), orders, withdrawn)

        waits: dict[str, Wait] = {label.id: "queue" for label in self._untaught(orders)}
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
            or not self._drift.superseded.keys().isdisjoint(self._taught)
        )
        self.plan_at = min([*reports.open.values(), now + _RETRY_SECONDS if waits else math.inf])
        return model

    def train(self, model: Learner, count: int) -> None:
        rows, self._training_rows = self._training_rows[:count], self._training_rows[count:]
        width = self._layout.width
        features = self._inputs.alignment.apply_each(model, rows[:, width], rows[:, :width])
        model.learn(features, self._layout.targets(rows), watch_drift=False)
        if not self.busy:
            self._training_rows = self._training_rows.copy()  # an empty view would keep the whole queue alive

    def lesson_rows(self, label_id: str) -> Table | None:
        entry = self._journal.entries.get(label_id)
        if not entry or label_id not in self._telling or self._is_withdrawn(self._taught[label_id], None):
            return None
        described = self._episodes.described(label_id)
        rows = described[
            np.unpackbits(np.frombuffer(self._telling[label_id], np.uint8), count=len(described)) > 0
        ]
        rows = rows[evenly(len(rows), EPISODE_WEIGHT)]
        names = self._inputs.departures.names
        return Table(names, rows.reshape(len(rows), len(names))) if not np.isnan(rows).all() else None

    def take_advisories(self) -> list[Advisory]:
        if not self._drift.unsent:
            return []
        taken, self._drift.unsent = self._drift.unsent, []
        self.reports.revision += 1
        return taken

    def saved(self) -> SavedTrainer:
        frames, queued = self.frames, self._layout.packed(self._training_rows)
        return SavedTrainer(
            *(self._taught, queued, frames.packed(), frames.credit, sorted(frames.unsigned), self._telling),
            *(sorted(self._not_own), self._companions, self._baselines, self._drift, self.reports),
        )

    def _orders(self) -> Orders:
        return Orders(self._journal, self._borrowed, self._layout.faults, self._drift.superseded)

    def _present_baselines(self) -> int:
        baseline = self._inputs.alignment.baseline
        if self._checksum[0] != baseline.revision:
            complete = [(key, each.final) for key, each in baseline.references.items() if each.final]
            self._checksum = baseline.revision, zlib.crc32(msgspec.msgpack.encode(complete))
        return self._checksum[1]

    def _is_withdrawn(self, taught: Label, standing: dict[str, Label] | None) -> bool:
        if standing is not None and (taught.id in self._not_own or taught.id in self._drift.superseded):
            return standing.get(taught.id) != taught
        entry, finding = self._journal.entries.get(taught.id), self.reports.findings.get(taught.id)
        if not entry:
            return False
        revised = finding is not None and finding.is_outdated(taught, entry.stretch)
        return entry.retracted or entry.label != taught or revised

    def _before_baseline(self, orders: Orders) -> list[Label]:
        """The orders whose departures had to be worked out afterwards, and may now come out otherwise."""
        taught = [label for label in orders.own if label.id in self._telling][-MOST_EPISODES:]
        return [label for label in taught if self._episodes.is_worked_out(label.id)]

    def _untaught(self, orders: Orders) -> list[Label]:
        return [label for label in orders.standing if self._taught.get(label.id) != label]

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
                    grown += [label] if episode.ts.max(initial=0) > finding.until else []
        return grown

    def _suited(self, model: Learner, orders: Orders) -> Learner:
        """A model on departures, if labels can teach it all that `model` knows of faults."""
        if self.frames.unsigned or not reported(*self._untaught(orders)):
            return model
        if (new := self._inputs.on_departures(model)) is not model:
            self._layout = RowLayout(new)
            self._training_rows, self._taught, self._telling = self._layout.empty(), {}, {}
            self.frames = FrameLabels(self._layout, {}, self.frames.credit, None)
        return new

    def _queue(self, model: Learner, orders: Orders, withdrawn: list[Label]) -> tuple[Learner, list[Label]]:
        """Forget what is `withdrawn`, and queue what is due. Also returns the labels that lack health."""
        faults, standing = self._layout.faults, orders.standing
        new = [label for label in standing if label in withdrawn or self._taught.get(label.id) != label]
        # Faults alone would teach that everything is one, so nothing is taught without healthy rows.
        own = [label for label in new if label.id not in orders.borrowed]
        health, passed_over = self._episodes.health(model, own, at_any_cost=any(self.frames.unanswered))
        due = {label.id: label for label in [x for x in new if x not in passed_over][:MOST_EPISODES]}
        stale = self._stale(orders, withdrawn, list(due.values()) if health else [])
        for fault in stale:
            due |= {label.id: label for label in [x for x in standing if fault in x.labels][-MOST_EPISODES:]}
        blocked = {x.id: x for x in [*new, *due.values()] if health is None or x in passed_over}
        episodes = []
        for label in due.values():
            if health and label.id not in blocked:
                episode = self._episodes.episode(label, orders, health)
                if passed_over and not len(
                    episode.described
                ):  # What stood in for health may have this fault.
                    blocked[label.id] = label
                else:
                    episodes.append(episode)
        proved = [e.label for e in episodes if len(e.described) and e.label in own and reported(e.label)]
        if not passed_over and (misled := [x for x in self._misled(proved) if x not in withdrawn]):
            return self._queue(model, orders, withdrawn + misled)

        signatures = (model.extra(Signatures) or Signatures.empty()).without([x.id for x in withdrawn])
        blocks = self._forget(model, stale) if stale else []
        model = model.without_labels(stale) if stale else model
        for label in [*withdrawn, *blocked.values()]:
            self._untaught_again(label, forget=label in withdrawn and label not in standing)
        if health:
            for episode in episodes:
                signatures = self._signed(signatures, episode, orders, health)
                blocks.append(self._teach(episode, orders))
            doubted = reported(*passed_over) - reported(*(episode.label for episode in episodes))
            wanted = self.frames.unanswered | bool(episodes or stale or self.is_outdated(model))
            if (absent := wanted & ~np.isin(faults, list(doubted))).any():
                sound = self._layout.rows(health.features, ALIGNED, np.where(absent, 0, np.nan))
                blocks.append(self._as_many_as_wanted(sound, model, episodes))
            self.frames.answer(absent)
            if signatures.faults.any() and not (passed_over and HEALTH in signatures.keys):
                channels, sound = self._inputs.departures.channels, health.described
                signatures = signatures.with_episode(HEALTH, (), channels, sound, sound)
        self._baselines, self._companions = self._present_baselines(), orders.companions
        if blocks:
            rows = np.vstack([self._training_rows, *blocks])
            # A fixed stride of the golden ratio mixes the blocks evenly, with no random state to save.
            self._training_rows = rows[np.argsort(np.arange(len(rows)) * 0.6180339887 % 1, kind="stable")]
        self.revision += bool(withdrawn or episodes)
        return self._carrying(model, signatures), list(blocked.values())

    def _stale(self, orders: Orders, withdrawn: list[Label], due: list[Label]) -> list[str]:
        """The faults of which something untrue has been taught."""
        stale = {fault for label in withdrawn for fault in label.labels}
        amended = {label.id for label in withdrawn}
        for label in due:  # Its faults were taught as absent from any other episode at that time.
            earlier = [x for x in orders.overlapping(label) if x.id in self._taught or x not in orders.own]
            if label.id in amended or earlier:
                stale |= reported(label, *earlier)
        companions, known = orders.companions, reported(*self._taught.values())
        stale |= {fault for fault in known if companions.get(fault) != self._companions.get(fault)}
        return [fault for fault in self._layout.faults if fault in stale]

    def _misled(self, orders: list[Label]) -> list[Label]:
        """The labels that were taught against what `orders` now call a fault, with those orders."""
        misled: dict[str, Label] = {}
        for order in orders:
            reach = self._journal.reach(order)
            for name, finding in self.reports.findings.items():
                if name != order.id and name in self._taught and finding.rests_on(*reach):
                    misled |= {name: self._taught[name], order.id: order}
        return list(misled.values())

    def _forget(self, model: Learner, stale: list[str]) -> list[Floats]:
        """Returns the rows from which to relearn what their own labels will not teach again."""
        columns = np.isin(self._layout.faults, stale)
        features, targets = model.exemplars(latest=_CONTRAST_ROWS)
        others = (targets == 1).any(axis=1) & ~(targets[:, columns] == 1).any(axis=1)
        queued = self._layout.targets(self._training_rows)
        kept = (queued == 1).any(axis=1) & ~(queued[:, columns] == 1).any(axis=1)
        queued[np.ix_(~kept, columns)] = np.nan
        return [*self.frames.rows(), self._layout.rows(features[others], ALIGNED, targets[others])]

    def _untaught_again(self, label: Label, *, forget: bool) -> None:
        self._taught.pop(label.id, None)
        self._telling.pop(label.id, None)
        self._not_own.discard(label.id)
        if forget:
            self.reports.forget(label.id)

    def _teach(self, episode: Episode, orders: Orders) -> Floats:
        label = episode.label
        self._taught[label.id] = label
        if episode.finding and episode.telling is not None:
            self.reports.found(label.id, episode.finding)
            self._telling[label.id] = np.packbits(episode.telling).tobytes()
        else:
            self._not_own.add(label.id)
        return self._layout.rows(weighted(episode.features), ALIGNED, orders.targets(label))

    def _signed(self, signatures: Signatures, episode: Episode, orders: Orders, health: Health) -> Signatures:
        label, rows, channels = episode.label, episode.described, self._inputs.departures.channels
        faults = list(compress(self._layout.faults, orders.targets(label) == 1))
        if not faults or np.isnan(rows).all():
            return signatures.without([label.id])
        before = self.reports.findings.get(label.id)
        if episode.finding and not (before and before.learnt):
            self._drift.note(label, rows, channels, signatures.without([label.id]), orders)
        return signatures.with_episode(
            label.id, faults, channels, rows, health.described, shown=episode.shown
        )

    def _as_many_as_wanted(self, healthy: Floats, model: Learner, episodes: list[Episode]) -> Floats:
        """As many as the episodes have, once the model has seen all of them. More would talk faults down."""
        count = max(EPISODE_WEIGHT * len(episodes), len(healthy) * (not episodes or not model.rows_learnt))
        return np.resize(
            np.roll(healthy, len(self._taught), axis=0)[evenly(len(healthy), count)],
            (count, healthy.shape[1]),
        )

    def _carrying(self, model: Learner, signatures: Signatures) -> Learner:
        model.detach(Signatures)
        if signatures.faults.any():
            model = self._inputs.with_room(model)
            if (fitted := signatures.within(min(self._inputs.signature_bytes, model.room))).faults.any():
                model.attach(fitted)
        return model
