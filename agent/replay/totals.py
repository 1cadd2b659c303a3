"""The result of a replay, added up as its machines end."""

from operator import attrgetter
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agent.replay.event_scores import EventScorer
from agent.replay.logs.machines import in_natural_order
from agent.replay.logs.options import Notes
from agent.replay.machine import Machine
from agent.replay.player import OrderTally
from agent.replay.prepare import Prepared
from agent.replay.result import MachineResult, ReplayResult
from agent.replay.scorecard import MOST_LISTED, AlarmSpan, Drift, FrameScores
from agent.replay.timeline import Timeline
from ihomer_lite import Learner

MOST_PLOTTED = 4

_Listed = TypeVar("_Listed", AlarmSpan, Drift)


class Plotted(NamedTuple):
    """What it takes to draw one machine."""

    name: str
    result: MachineResult
    timeline: Timeline
    alarms: list[AlarmSpan]
    drifts: list[Drift]


class Totals:
    """`scores` are fed with each batch, since they cannot be added up afterwards.

    `plotted` are the machines that were in alarm for most of their time.
    """

    def __init__(self, prepared: Prepared, notes: Notes) -> None:
        self._prepared, self._notes = prepared, notes
        self.machines: dict[str, MachineResult] = {}
        self._events = EventScorer(prepared.settings.labels)
        self._alarms: list[AlarmSpan] = []
        self._drifts: list[Drift] = []
        self.scores = FrameScores(prepared.settings.labels)
        self.orders = OrderTally()
        self.plotted: list[Plotted] = []

    def add(self, machine: Machine) -> None:
        name, card, state = machine.name, machine.card, machine.monitor.state()
        orders = machine.player.late_labels
        self.machines[name] = result = MachineResult(
            frames=card.frames,
            scored_frames=machine.scores.model.rows,
            start=card.first_ts,
            end=card.last_ts,
            context=state.context,
            counters=state.counters,
            scores=machine.scores.model.summary(),
            events=card.finish(machine.player.accepted),
            work_orders=orders,
            alarm_count=card.alarm_count,
            drift_count=card.drift_count,
            baseline_progress=state.progress,
            state=state,
        )
        machine.remark()
        self._events.add(card.events)
        self.orders.accepted += orders.accepted
        self.orders.after_end += orders.after_end
        self.orders.refused += [f"{name}: " * bool(name) + cause for cause in orders.refused]
        self._alarms = _first(self._alarms, card.alarms, name)
        self._drifts = _first(self._drifts, card.drifts, name)
        if machine.timeline:
            self.plotted.append(Plotted(name, result, machine.timeline, card.alarms, card.drifts))
            self.plotted.sort(key=lambda each: -(each.result.events.share_in_alarm or 0))
            del self.plotted[MOST_PLOTTED:]

    def result(self, model: Learner | None) -> ReplayResult:
        prepared, scores, machines = self._prepared, self.scores, self.machines.values()
        settings, first_log = prepared.settings, prepared.layout.logs[0]
        self._notes.finish()
        if scores.model.rows and scores.baselines["always"].summary()["hamming_loss"] == 0:
            self._notes.say(
                "no label is ever false, so the scores say nothing; an empty cell is unknown, not 0"
            )
        return ReplayResult(
            frames=sum(each.frames for each in machines),
            scored_frames=scores.model.rows,
            bad_rows=prepared.stream.bad_rows,
            start=min(each.start for each in machines),
            end=max(each.end for each in machines),
            time_columns=[first_log.table.names[index] for index in first_log.time],
            channels=settings.inputs,
            context=list(dict.fromkeys(name for each in machines for name in each.context)),
            context_given=settings.context is not None,
            counters=list(dict.fromkeys(name for each in machines for name in each.counters)),
            labels=settings.labels,
            scores=scores.model.summary(),
            per_label=scores.model.per_label(),
            baselines={name: each.summary() for name, each in scores.baselines.items()},
            events=self._events.finish(),
            work_orders=self.orders,
            alarm_count=sum(each.alarm_count for each in machines),
            alarms=self._alarms,
            drift_count=sum(each.drift_count for each in machines),
            drift_alarms=self._drifts,
            baseline_progress=min(each.baseline_progress for each in machines),
            model_bytes=model.nbytes if model else 0,
            model=model.describe() if model else None,
            assets={name: self.machines[name] for name in in_natural_order(self.machines) if name},
            notes=self._notes.kept,
        )


def _first(listed: list[_Listed], more: list[_Listed], machine: str) -> list[_Listed]:
    if not machine:
        return more
    return sorted(listed + [replace(each, asset=machine) for each in more], key=attrgetter("ts"))[
        :MOST_LISTED
    ]
