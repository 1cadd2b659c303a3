"""From a label to the rows that it teaches, set against the asset's own sound running."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agent.monitor.baseline.robust import filled, quantiles
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.history import History, Rows, evenly
from agent.monitor.faults.inputs import Inputs
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.label_reports import Finding
from agent.monitor.faults.labels import Label
from agent.monitor.faults.orders import Orders, reported
from agent.monitor.faults.training_rows import healthy_rows, shifted_rows, standing_out, telling_rows
from agent.monitor.frames import Floats
from ihomer_lite import Learner
from ihomer_lite.stages.signatures.recent_kernel import DEPARTURE, PARTS, in_spreads, less

MOST_EPISODES = 24  # relearnt per fault, newest first
_AFTER_SHARE = 0.06  # of its length: the time after an episode that shows what its repair left
_LEAST_REMAINING, _SLIGHT = 3, 6  # spreads
_BRIEF = 3600.0  # seconds
_LEAST_FOUND = 5  # rows that stand out, in an episode that only the search for it has seen
_LEAST_ALONE = 16  # rows without another order's trouble, for those with it to be left out


@dataclass(frozen=True)
class Health:
    rows: Rows
    inputs: Inputs
    model: Learner

    @cached_property
    def described(self) -> Floats:
        return self.inputs.departures.of(self.rows)

    @cached_property
    def features(self) -> Floats:
        return self.inputs.of_rows(self.model, self.rows, self.described)

    @cached_property
    def compared(self) -> Floats:
        return self.inputs.to_compare(self.model, self.rows, self.described)[1]


@dataclass(frozen=True)
class Episode:
    """What a label teaches. The last two are None for a sister's."""

    label: Label
    described: Floats
    features: Floats  # the same rows as the model sees them; none if it cannot see a sister's
    shown: bool  # whether its name needs `abnormal`
    finding: Finding | None = None
    telling: np.ndarray | None = None  # which of the rows that are kept for the label


class EpisodeRows:
    def __init__(self, journal: Journal, borrowed: Borrowed, history: History, inputs: Inputs) -> None:
        self._journal, self._borrowed, self._history, self._inputs = journal, borrowed, history, inputs

    def health(
        self, model: Learner, new: list[Label], *, at_any_cost: bool
    ) -> tuple[Health | None, list[Label]]:
        """Healthy rows, and the orders that had to be passed over to find any.

        No order may keep a narrower one among `new` from teaching, since its times may be mistyped.
        """
        orders, inputs = [label for label in self._journal.standing() if reported(label)], self._inputs
        episodes = {label.id: self._history.episode(label.id) for label in orders[-MOST_EPISODES:]}
        widest = sorted(orders, key=lambda label: label.span[0] - label.span[1])
        # A label is helped by passing over those that are wider than itself.
        helped = [widest.index(label) if label in widest else len(widest) for label in new]
        most = len(widest) if at_any_cost else max(helped, default=0)
        for count in sorted({min(count, most) for count in (0, 1, 2, 4, most)}):
            passed_over = widest[:count]
            kept = [label for label in orders if label not in passed_over]
            early = [e for label in kept if (e := episodes.get(label.id)) and not e.judged.any()]
            rows = healthy_rows(
                self._history,
                inputs.readings + inputs.departures.names,
                list(map(self._journal.reach, kept)),
                early,
                lambda rows: inputs.to_compare(model, rows, inputs.departures.of(rows))[1],
            )
            if rows is not None:
                return Health(rows, inputs, model), passed_over
        return None, []

    def episode(self, label: Label, orders: Orders, health: Health) -> Episode:
        if label.id in orders.borrowed:
            return self._borrowed_episode(label, health)
        inputs, model, rows = self._inputs, health.model, self._kept(label.id)
        telling, channels, described = np.ones(len(rows), bool), [], inputs.departures.of(rows)
        names, compared = inputs.to_compare(model, rows, described)
        if reported(label) and len(rows):
            compared = np.where(np.isin(names, self._others(label.id)), np.nan, compared)
            described, subtracted = self._own_part(label.id, rows, described)
            shifted = shifted_rows(described, health.described)
            telling = telling_rows(compared, health.compared, rows.alarmed > 0, shifted)
            if label.has_one_time and not rows.alarmed.any():
                # Nobody vouches for this stretch, and a few odd rows can be found near any time.
                telling &= telling.sum() >= min(_LEAST_FOUND, len(rows) / 2)
            alone = telling & self._alone(label, rows, orders, subtracted=subtracted)
            telling = alone if alone.sum() >= _LEAST_ALONE else telling
        if telling.any():
            channels = standing_out(compared[telling], health.compared, names)
        described = described[telling]
        features = inputs.of_rows(model, rows.where(telling), _with_health(described, health))
        finding = Finding(
            len(described),
            len(rows),
            float(rows.ts.max(initial=0)),
            channels,
            health.rows.ts[evenly(len(health.rows), 8)].tolist(),
            self._journal.entries[label.id].stretch,
        )
        shown = _needs_abnormal(rows, telling, described)
        return Episode(label, described, features, shown, finding, telling)

    def described(self, label_id: str) -> Floats:
        """All the rows that are kept for an order."""
        rows = self._kept(label_id)
        return self._own_part(label_id, rows, self._inputs.departures.of(rows))[0]

    def is_worked_out(self, label_id: str) -> bool:
        return bool(self._inputs.departures.are_lacking(self._history.episode(label_id)).any())

    def _borrowed_episode(self, label: Label, health: Health) -> Episode:
        inputs, model = self._inputs, health.model
        flat = self._borrowed.rows(label.id).under(inputs.departures.names)
        described = flat.reshape(len(flat), PARTS, -1)
        learnable = described if inputs.sees_departures(model) else described[:0]
        sound = health.rows.where(
            np.resize(np.arange(len(health.rows)), len(learnable))
        )  # for its categories
        # A sister's lesson names a trouble that the baseline has found, and raises none.
        return Episode(
            label, described, inputs.of_rows(model, sound, _with_health(learnable, health)), shown=True
        )

    def _alone(self, label: Label, rows: Rows, orders: Orders, *, subtracted: bool) -> np.ndarray:
        """Which rows are free of other troubles."""
        if subtracted:  # How far the other had got is known only near the repair.
            return np.arange(len(rows)) >= len(rows) - max(len(rows) // 4, _LEAST_ALONE)
        alone = np.ones(len(rows), bool)
        for start, end in map(self._journal.reach, orders.alongside(label)):
            alone &= (rows.ts < start) | (rows.ts > end)
        return alone

    def _own_part(self, label_id: str, rows: Rows, described: Floats) -> tuple[Floats, bool]:
        """The rows less any trouble that outlasted the repair, and whether that had to be subtracted."""
        departures, stretch = self._inputs.departures, self._journal.entries[label_id].stretch
        described[:, :, np.isin(departures.channels, self._others(label_id))] = np.nan
        if not (stretch and stretch.repaired and len(rows) >= _LEAST_ALONE):
            return described, False
        span = stretch.end + 1e-3, stretch.end + (stretch.end - stretch.start) * _AFTER_SHARE
        after, quiet = (self._history.select(departures.names, *span, 32, alarmed=a) for a in (True, False))
        if len(after) < max(len(quiet), 4):
            return described, False
        before, left = (
            filled(in_spreads(quantiles(part[:, DEPARTURE], (0.5,))[0]))
            for part in (described[-_LEAST_ALONE:], departures.of(after))
        )
        remaining = np.sign(left) * np.minimum(np.abs(before), np.abs(left)) * (before * left > 0)
        if np.abs(remaining).max() < _LEAST_REMAINING or np.abs(before - remaining).max() < _LEAST_REMAINING:
            return described, False
        return less(described, remaining * (np.abs(remaining) > _LEAST_REMAINING / 2)), True

    def _kept(self, label_id: str) -> Rows:
        rows = self._history.episode(label_id)
        return rows.where(rows.ts.argsort(kind="stable"))

    def _others(self, label_id: str) -> list[str]:
        stretch = self._journal.entries[label_id].stretch
        return stretch.others if stretch else []


def _needs_abnormal(rows: Rows, telling: np.ndarray, described: Floats) -> bool:
    """Only a large fault that the baseline had no chance to see may raise an alarm by itself.

    Any other that left `abnormal` off went no further than a sound machine wanders.
    """
    if not len(described):
        return True
    seen = rows.judged[telling].all() and (rows.alarmed.any() or np.ptp(rows.ts[telling]) > _BRIEF)
    largest = np.abs(in_spreads(filled(described[:, DEPARTURE]))).max(axis=1, initial=0)
    return bool(seen or np.median(largest) < _SLIGHT)


def _with_health(described: Floats, health: Health) -> Floats:
    """A learner would take a gap for the middle of all that it has seen, faults included."""
    sound = health.described[evenly(len(health.described), len(described))]
    return np.where(np.isnan(described), np.resize(sound, described.shape), described)
