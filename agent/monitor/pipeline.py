"""The parts of a monitor, and the way of its frames through them."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from agent.monitor.alarms.alarm_set import AlarmSet, SavedAlarmSet
from agent.monitor.alarms.baseline_alarms import BaselineAlarms
from agent.monitor.alarms.debounce_kernel import HOLD, PAUSE
from agent.monitor.alarms.evidence import Explainer
from agent.monitor.baseline.baseline import Baseline
from agent.monitor.baseline.judgement import Judgement
from agent.monitor.events import DriftEvent, Event
from agent.monitor.failures import Failures, OnFailure
from agent.monitor.faults.alignment import Alignment
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.departures import Departures
from agent.monitor.faults.history import History
from agent.monitor.faults.inputs import Inputs
from agent.monitor.faults.journal import Journal
from agent.monitor.faults.learnt import Learnt
from agent.monitor.faults.model import FaultModel
from agent.monitor.faults.naming import Naming
from agent.monitor.faults.time_left import TimeLeft
from agent.monitor.frames import Codes, Floats, Frames
from agent.monitor.outcome import Outcome
from agent.monitor.saved_watch import SavedWatch, load_watch
from agent.monitor.saving import unpack
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked, Signals
from agent.monitor.signals.features import Features
from agent.monitor.signals.gate_kernel import STEADY, STOPPED

_MOST_ROWS_AT_ONCE = 1024
# Channels that one change moves cross their limits at different times.
_FRAMES_PER_SHIFT = 1000


class Pipeline:
    """`frames` counts those that have passed. `learning` is None for an asset that has no labels."""

    def __init__(
        self,
        settings: MonitorSettings,
        history: History | None,
        label_delay: int | float,
        saved: Mapping[str, bytes],
        learning: bytes | Learnt | None,
        borrowed: Borrowed,
    ) -> None:
        self._settings, self._history = settings, history
        watch = load_watch(saved["signals"], settings) if "signals" in saved else None
        self.frames, self._last_shift = (watch.frames, watch.last_shift) if watch else (0, -_FRAMES_PER_SHIFT)
        self.signals = Signals(settings, watch.signals if watch else None)
        self._features = features = Features(settings, watch.features if watch else None)
        self.baseline = Baseline(settings, watch.baseline if watch else None)
        self.alarm_set = AlarmSet(
            settings, unpack(saved["alarms"], SavedAlarmSet) if "alarms" in saved else None
        )
        self.alarm_set.follow(self.signals.clock.skew)
        self.baseline_alarms = BaselineAlarms(self.alarm_set, self.baseline)
        self._departures = departures = Departures(
            settings, self.baseline, watch.departures if watch else None
        )
        self._stored_names = features.names + departures.names
        self.journal = Journal(
            settings, self._stored_names, history, self.baseline.now, self.baseline.misjudged
        )
        self.baseline.note_faults(self.journal.faults())
        self._alignment = Alignment(
            features, self.baseline, settings.regime.channel if settings.regime else None
        )
        self.faults = None
        if learning is not None:
            inputs = Inputs(settings, features.names, self._alignment, departures)
            naming = Naming(departures.channels, settings.labels, watch.naming if watch else None)
            self.faults = FaultModel(
                settings, inputs, naming, self.journal, borrowed, history, label_delay, learning
            )
        self.life = TimeLeft(settings, self.journal, borrowed, self.faults, watch.life if watch else None)
        self.failures = Failures()

    def saved(self) -> SavedWatch:
        stages = self.signals.saved(), self._features.saved(), self.baseline.saved()
        departures = self._departures.saved() if self.faults else None
        naming = self.faults.naming.saved() if self.faults else None
        return SavedWatch(self.frames, self._last_shift, *stages, departures, naming, self.life.saved())

    def process(self, frames: Frames, on_failure: OnFailure | None) -> Outcome:
        checked, clock = self.signals.check(frames), self.signals.clock
        self.failures.on_failure, self.failures.now = on_failure, clock.now - clock.skew
        edges = [0, len(checked)]
        if self._settings.regime:
            edges[1:1] = (np.flatnonzero(np.diff(checked.regimes)) + 1).tolist()
        parts = []
        for start, end in pairwise(edges):
            while start < end:
                parts.append(self._step(checked[start : min(end, start + _MOST_ROWS_AT_ONCE)]))
                start += len(parts[-1].ts)
        self.alarm_set.follow(clock.skew)
        return Outcome.joined(parts, self._settings)

    def _step(self, frames: Checked) -> Outcome:
        """Take one regime's frames up to where the baseline, the model or a shelf must change.

        Limits and sensors are judged whatever becomes of the other parts.
        """
        regime, first, alarm_set = int(frames.regimes[0]), self.frames, self.alarm_set
        baseline_id, attempt = self.baseline.baseline_id(regime), self.failures.attempt
        one_sided = []
        if faults := self.faults:
            room = attempt("fault model", faults.room, first, frames.labels, frames.elapsed[0])
            frames, one_sided = frames[0 : room or len(frames)], faults.one_sided
        frames = frames[0 : min(alarm_set.room(frames.steady_time), self.journal.room(frames.ts))]
        no_data, ts = alarm_set.alarms["no-data"], float(frames.ts[0])
        events: list[Event] = (
            [*alarm_set.report(no_data, no_data.clear(ts), ts, first)] if no_data.raised else []
        )

        judged = attempt("baseline", self._judge, regime, frames)
        judgement = judged or Judgement.of_nothing(frames)
        frames, abnormal = judgement.frames, alarm_set.abnormal_column
        verdicts = alarm_set.new_verdicts(frames, judged.verdicts if judged else None)
        features = attempt("fault model", self._features.compute, frames)
        named = described = None
        if faults and features is not None:
            if faults.needs_departures:
                described = attempt(
                    "fault model", self._departures.describe, judgement, features, baseline_id
                )
            named = attempt(
                "fault model", self._name, faults, frames, features, described, baseline_id, verdicts
            )
        if not named:
            named = np.zeros((len(frames), abnormal)), np.zeros((len(frames), abnormal), bool)
            verdicts[:, :abnormal] = PAUSE
        explain = Explainer(self._settings, judgement, self.baseline.references.get(baseline_id))
        changes, raised = alarm_set.advance(
            frames,
            first,
            verdicts,
            named[0],
            lambda *asked: attempt("evidence", explain, *asked) or [],
            lambda *asked: attempt("baseline", self.baseline.escalations, judgement, *asked) or [],
        )
        events += changes
        if drifts := attempt("fault model", self._drifts, frames, judgement.drifts):
            events = sorted(events + drifts, key=lambda event: event.frame)

        if self._history and features is not None:
            alarmed = raised[:, : abnormal + 1]
            if one_sided:  # or such an alarm would keep from the history the health that ends it
                alarmed = np.delete(alarmed, one_sided, axis=1)
            attempt(
                "history", self._remember, self._history, judgement, features, described, baseline_id, alarmed
            )
        life_left = attempt("time left", self.life.follow, judgement, raised[:, abnormal])
        self.frames = first + len(frames)
        self.baseline_alarms.follow(explain, judged=judgement.judged and frames.phases[-1] == STEADY)
        if judged:
            events += attempt("baseline", self._settle, regime, float(frames.ts[-1])) or []
        attempt("history", self._review_orders, float(frames.ts[-1]))
        running = frames.phases != STOPPED
        if life_left is None:
            life_left = np.full((len(frames), 3), np.nan)
        found = raised[:, abnormal], running, judgement.severity, frames.readings, life_left
        return Outcome(events, frames.stamps, *named, *found)

    def _judge(self, regime: int, frames: Checked) -> Judgement:
        frames = frames[0 : self.baseline.room(regime, frames)]
        return self.baseline.judge(regime, frames, self.alarm_set.alarms["abnormal"].raised)

    def _name(
        self,
        faults: FaultModel,
        frames: Checked,
        features: Floats,
        described: Floats | None,
        baseline_id: int,
        verdicts: Codes,
    ) -> tuple[Floats, np.ndarray]:
        """Fill in the faults' verdicts. Returns their probabilities and decisions."""
        probabilities, decisions = faults.predict(frames, features, described, baseline_id)
        shown, regime = faults.naming.shown_by_baseline, int(frames.regimes[0])
        self.alarm_set.judge_faults(probabilities, decisions, verdicts, shown, regime)
        if not self._alignment.ready(faults.model, baseline_id):
            verdicts[:, : self.alarm_set.abnormal_column] = PAUSE
        return probabilities, decisions

    def _remember(
        self,
        history: History,
        judgement: Judgement,
        features: Floats,
        described: Floats | None,
        baseline_id: int,
        alarmed: np.ndarray,
    ) -> None:
        frames = judgement.frames
        suspect = alarmed.any(axis=1) | (frames.labels == 1).any(axis=1)
        if judgement.judged:
            suspect |= judgement.verdicts >= HOLD
        steady, names = frames.phases == STEADY, self._features.names
        if judgement.judged and described is not None:  # Earlier ones are better worked out afterwards.
            names, features = self._stored_names, np.hstack([features, described.reshape(len(frames), -1)])
        rows = frames.ts[steady], features[steady]
        history.append(names, *rows, baseline_id, judgement.judged, suspect[steady])

    def _settle(self, regime: int, ts: float) -> list[Event]:
        if not self.baseline.settle(regime):
            return []
        voided = self.alarm_set.reset("abnormal", ts, self.frames - 1) if self.baseline.take_voided() else []
        return [*voided, *self.baseline_alarms.report_changed(ts, self.frames - 1)]

    def _review_orders(self, now: float) -> None:
        if self.journal.review(now):
            self.baseline.note_faults(self.journal.faults())
            if self.faults:
                self.faults.catch_up()
            self.life.catch_up()

    def _drifts(self, frames: Checked, shifts: list[tuple[int, list[str]]]) -> list[Event]:
        found: list[tuple[int, Any, list[str], str]] = []
        if faults := self.faults:
            found += [(0, each.kind, each.moved, each.action) for each in faults.take_advisories()]
            found += [(d.row, d.kind, list(d.labels), d.action) for d in faults.model.take_drifts()]
        for row, channels in shifts:
            if self.frames + row - self._last_shift >= _FRAMES_PER_SHIFT:
                found.append(
                    (
                        row,
                        "input",
                        channels,
                        "kept the baseline; dismiss abnormal only if the machine is sound",
                    )
                )
            self._last_shift = self.frames + row
        return [
            DriftEvent(
                kind=kind, ts=float(frames.ts[row]), frame=self.frames + row, moved=moved, action=action
            )
            for row, kind, moved, action in found
        ]
