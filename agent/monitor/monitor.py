"""One asset's monitor. The service, replay and the tests all drive this object."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agent.errors import InputError
from agent.monitor.alarms.lifecycle import Alarm
from agent.monitor.blind_spots import blind_spots, has_nothing_to_judge
from agent.monitor.events import BASELINE_ALARMS, AlarmStatus, AssetState, Condition, Event, Trend
from agent.monitor.failures import OnFailure
from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.history import History
from agent.monitor.faults.labels import Label, LabelReport
from agent.monitor.faults.learnt import Learnt, packed
from agent.monitor.faults.lessons import Lesson
from agent.monitor.faults.own_lessons import lesson_of
from agent.monitor.frames import Frames
from agent.monitor.outcome import Outcome
from agent.monitor.pipeline import Pipeline
from agent.monitor.saving import pack
from agent.monitor.settings import MonitorSettings
from agent.times import seconds
from ihomer_lite import Learner, StoredModel


class Monitor:
    """Frames, labels and ticks in; events out. The result does not depend on how frames are batched.

    `label_delay` holds back the labels that come with frames: an int is rows, a float seconds. `saved`
    has any of `PARTS`, which restore independently and under changed settings. Refusals raise `InputError`.
    `learnt` takes the place of the part "learning"; see `handover`.
    """

    PARTS = ("alarms", "signals", "learning")

    def __init__(
        self,
        settings: MonitorSettings,
        history: History | None = None,
        *,
        label_delay: int | float = 0,
        saved: Mapping[str, bytes] = {},
        learnt: bytes | Learnt | None = None,
    ) -> None:
        self.settings, self._history, self._label_delay = settings, history, label_delay
        # With no labels configured, a saved model is carried along untouched for the day they return.
        learning = learnt or saved.get("learning", pack(None))
        self._idle_model = b"" if settings.labels else packed(learning)
        self.borrowed = Borrowed(settings, history)
        self._pipeline = parts = Pipeline(
            settings, history, label_delay, saved, learning if settings.labels else None, self.borrowed
        )
        self._signals, self._baseline, self._faults = parts.signals, parts.baseline, parts.faults
        self._alarm_set, self._baseline_alarms = parts.alarm_set, parts.baseline_alarms
        self._journal, self._life = parts.journal, parts.life
        self._silent_for = self._wall_time = 0.0
        self._is_new = True

    @property
    def frames(self) -> int:
        return self._pipeline.frames

    @property
    def model(self) -> Learner | None:
        return self._faults.model if self._faults else None

    @property
    def counters(self) -> dict[str, int]:
        return {
            "clock_steps_back": int(self._signals.clock.steps_back),
            "clock_leaps": int(self._signals.clock.leaps),
            "labels_standing": len(self._journal.standing()),
            "lessons_borrowed": len(self.borrowed.headings),
            "labels_without_signal": self._faults.labels_without_signal if self._faults else 0,
        }

    @property
    def problems(self) -> dict[str, str]:
        """What keeps frames from being judged or learnt, and needs a person."""
        abnormal = self._alarm_set.alarms["abnormal"].raised
        found = self._pipeline.failures.problems | blind_spots(
            self.settings, self._signals, self._baseline, abnormal
        )
        return (
            found
            | self._baseline.problems(self._signals.regime)
            | (self._faults.problems if self._faults else {})
        )

    @property
    def alarm_names(self) -> list[str]:
        return list(self._alarm_set.alarms)

    @property
    def streaks(self) -> bytes:
        """Changes whenever a limit or a warning has come nearer to rising or to clearing."""
        return self._alarm_set.limit_streaks

    def may_read_history(self, frames: Frames) -> bool:
        """Whether `process` could wait for the history's disk."""
        review = (frames.ts >= self._journal.due_at) | (frames.arrival >= self._journal.due_at)
        return bool(review.any() or (self._faults and self._faults.may_read_history(frames.labels)))

    def process(self, frames: Frames, on_failure: OnFailure | None = None) -> Outcome:
        """With `on_failure`, an exception in one part goes there, and the other parts go on."""
        if len(frames):
            self._silent_for, self._is_new = 0.0, False
        return self._pipeline.process(frames, on_failure)

    def tick(self, silent_for: float, wall_time: float = 0) -> list[Event]:
        """Call each second, with the monotonic time since the last frame. `wall_time` is for before any."""
        self._silent_for, self._wall_time = silent_for, wall_time
        clock, no_data = self._signals.clock, self._alarm_set.alarms["no-data"]
        events: list[Event] = []
        if self.frames:
            events += self._alarm_set.expire(self._now - clock.skew, self._now, self.frames)
        patience = seconds(self.settings.no_data_after or 0) or clock.patience()
        if silent_for >= patience and not no_data.raised:
            events += self._alarm_set.report(no_data, no_data.rise(self._now, []), self._now, self.frames)
        return events

    def label(self, label: Label) -> bool:
        """Join a work order to the history and start learning it. False for a resend."""
        return self._journal.add(label) and self._labels_changed(label.id)

    def amend(self, label: Label) -> bool:
        return self._journal.amend(label) and self._labels_changed(label.id)

    def retract(self, label_id: str) -> bool:
        return self._journal.retract(label_id) and self._labels_changed(label_id)

    def label_report(self, label_id: str) -> LabelReport:
        """What a stored label has taught so far, or why nothing."""
        if not self._faults:
            return LabelReport(label_id, "nothing", "the asset has no labels")
        return self._faults.report(label_id)

    def take_label_reports(self) -> list[LabelReport]:
        """For the labels whose outcome has become known since they were answered."""
        return self._faults.take_reports() if self._faults else []

    @property
    def lessons_revision(self) -> int:
        """Rises whenever its `lessons` may have changed."""
        named = self._faults.lessons_revision if self._faults else 0
        return self._journal.revision + named + self._life.lessons_revision

    def lessons(self) -> Iterator[Lesson]:
        """What its own orders have taught, newest first."""
        orders = sorted(self._journal.standing(), key=lambda label: label.span[1])
        return filter(None, (self.lesson(label.id) for label in reversed(orders)))

    def lesson(self, label_id: str) -> Lesson | None:
        """None unless that label stands, reports a fault and has taught something."""
        entry = self._journal.entries.get(label_id)
        if not (self._history and entry) or entry.retracted or not entry.label.faults:
            return None
        rows = self._faults.lesson_rows(label_id) if self._faults else None
        run_up = self._life.run_up(label_id)
        return lesson_of(entry.label, self._history.episode(label_id).features, rows, run_up)

    def resume(self) -> None:
        """Take up the stored orders now, as the first frame would. Until then they may give no lesson."""
        if self._faults and self._is_new:
            self._faults.catch_up()
        self._is_new = False

    def orders_pending(self) -> list[Label]:
        """Its own orders that are still to be learnt, or learnt again after a restart."""
        orders = (label for label in self._journal.standing() if label.faults)
        return [label for label in orders if self.label_report(label.id).outcome == "pending"]

    def why_no_lesson(self, label_id: str) -> str:
        if not (entry := self._journal.entries.get(label_id)):
            return "the asset has no such label of its own"
        if not entry.label.faults:
            return "it reports no fault, and says nothing of another machine"
        return self.label_report(label_id).message

    def borrow(self, lessons: Iterable[Lesson], withdrawn: Iterable[str] = ()) -> bool:
        """Learn other machines' lessons, and forget those with the keys `withdrawn`. False if it had."""
        if changed := self.borrowed.change(lessons, withdrawn):
            if self._faults:
                self._faults.catch_up()
            self._life.catch_up()
        return changed

    def finish_training(self) -> None:
        """Learn at once what would be spread over the next frames, for when none will come."""
        if self._faults:
            self._faults.finish_training()
        self._life.catch_up()

    def acknowledge(self, alarm: str | None) -> list[Event]:
        """One alarm, or with None all of them."""
        chosen = self._alarm_set.alarms.values() if alarm is None else [self._alarm_set.named(alarm)]
        return [
            event
            for one in chosen
            for event in self._alarm_set.report(one, one.acknowledge(), self._now, self.frames)
        ]

    def shelve(self, alarm: str, seconds: float) -> list[Event]:
        """Silence an alarm for `seconds` of the asset's time; 0 ends the shelf."""
        one = self._alarm_set.named(alarm)
        change = one.shelve(self._now if self.frames else None, seconds) if seconds else one.unshelve()
        return [*self._alarm_set.report(one, change, self._now, self.frames)]

    def rebaseline(self) -> list[Event]:
        """Learn what is normal afresh. What was learnt about faults is kept."""
        self._baseline.restart()
        self._signals.forget_habits()
        return self._reset([*self.settings.labels, *BASELINE_ALARMS])

    def dismiss(self, alarm: str | None) -> list[Event]:
        """Clear an alarm that was nothing, or with None those of the baseline, and learn it as normal."""
        meant = self._baseline_alarms.meant_by(alarm)
        fault = self._alarm_set.alarms[alarm] if alarm in self.settings.labels else None
        if fault and self._baseline.objection(episode=True):  # Only its name was wrong.
            meant = []
        label = self._deny(fault) if fault else None
        self._baseline.dismiss(episode="abnormal" in meant, changed="changed" in meant, label=label)
        dismissed = [fault.name, *meant] if fault else meant
        for name in dismissed:  # Whoever dismisses an alarm has seen it.
            self._alarm_set.alarms[name].acknowledge()
        return self._reset(dismissed)

    def undo(self, action: str | None = None) -> tuple[str, list[Event]]:
        """Take back the last `dismiss` or `rebaseline`, and say which. With `action`, it must be that one.

        `abnormal` rises again with the next frames, if their readings are still off.
        """
        if not (last := self._baseline.undoable):
            raise InputError("there is no dismiss or rebaseline to undo")
        if action not in (None, last.action):
            raise InputError(f"the last action was {last.action}, not {action}; `ihomer undo` takes it back")
        if last.label in self._journal.entries:
            self.retract(last.label)
        self._baseline.undo()
        self._baseline_alarms.forget()
        return last.action, [*self._baseline_alarms.report_changed(self._now, self.frames)]

    def adopt(self, model: Learner | StoredModel) -> None:
        """Name faults with `model`, against this asset's own baseline, its own labels learnt on top."""
        if not self._faults:
            raise InputError(f"the asset has no labels, and the model has {', '.join(model.labels)}")
        self._faults.adopt(model)
        self._life.adopt(model.extras)

    def state(self) -> AssetState:
        active = [name for name, alarm in self._alarm_set.alarms.items() if alarm.active]
        progress = self._baseline.progress(self._signals.regime)
        alarms, gate = self._alarm_set.alarms, self._signals.gate
        unwatched = has_nothing_to_judge(self._baseline, self._signals.regime) and not (
            self.settings.limits or (self.model and self.model.rows_learnt)
        )
        conditions: list[tuple[Condition, bool]] = [
            ("no-data", not self.frames or self._alarm_set.alarms["no-data"].raised),
            ("stopped", not (gate.running or gate.in_doubt() or (gate.ungated and active))),
            ("alarm", any(alarms[name].kind not in ("warning", "not-judged") for name in active)),
            ("not-judged", alarms["not-judged"].raised or gate.in_doubt() or unwatched),
            ("warning", bool(active)),
            ("learning", progress < 1 or self._baseline_alarms.unfamiliar),
            ("normal", True),
        ]
        left, low, high = (None if math.isnan(time) else time for time in self._life.latest)
        return AssetState(
            condition=next(condition for condition, holds in conditions if holds),
            frames=self.frames,
            ts=self._signals.clock.now if self.frames else None,
            progress=math.floor(progress * 1000) / 1000,
            probabilities=dict(
                zip(self.settings.labels, self._alarm_set.probabilities.tolist(), strict=True)
            ),
            alarms=active,
            severity=self._severity,
            context=self._baseline.roles.context,
            counters=self._baseline.roles.counters,
            shelved=[name for name, alarm in self._alarm_set.alarms.items() if alarm.shelved_for],
            unacknowledged=[
                name
                for name, alarm in self._alarm_set.alarms.items()
                if not (alarm.acknowledged or alarm.shelved_for)
            ],
            life_left=left,
            life_left_low=low,
            life_left_high=high,
        )

    def trend(self) -> Trend | None:
        """The latest readings against what they should be; None before any frame."""
        if not (latest := self._baseline_alarms.latest):
            return None
        return Trend(ts=self._signals.clock.now, severity=self._severity, channels=latest.trends())

    def alarm(self, name: str) -> AlarmStatus:
        return self._baseline_alarms.current(name)

    def save(self, part: str) -> bytes:
        if part == "alarms":
            return pack(self._alarm_set.saved())
        if part == "signals":
            return self._pipeline.saved().packed()
        return packed(self._learnt())

    def snapshot(self, part: str) -> Iterable[bytes | memoryview]:
        """What `save` gives, in pieces that any thread may go through, once. It takes less memory."""
        return self._faults.learnt().snapshot() if part == "learning" and self._faults else [self.save(part)]

    def handover(self) -> dict[str, Any]:
        """Keyword arguments for a `Monitor` that goes on from here.

        The two share the model unless its shape changes, so only one of them may learn afterwards.
        """
        return {"saved": {part: self.save(part) for part in ("alarms", "signals")}, "learnt": self._learnt()}

    def revision(self, part: str) -> int:
        """A number that rises when `part` has changed."""
        if part == "alarms":
            return self._alarm_set.revision
        if part == "signals":
            return self.frames + self._baseline.revision
        return self._faults.revision if self._faults else 0

    def reconfigured(self, settings: MonitorSettings) -> "Monitor":
        """A monitor with other settings that keeps what this one has learnt. Go on with either, not both."""
        return Monitor(settings, self._history, label_delay=self._label_delay, **self.handover())

    def _learnt(self) -> bytes | Learnt:
        return self._faults.learnt() if self._faults else self._idle_model

    @property
    def _now(self) -> float:
        return self._signals.clock.now + self._silent_for if self.frames else self._wall_time

    @property
    def _severity(self) -> float | None:
        return self._baseline.severity(self._signals.regime)

    def _reset(self, alarms: list[str]) -> list[Event]:
        self._baseline_alarms.forget()
        return [event for name in alarms for event in self._alarm_set.reset(name, self._now, self.frames)]

    def _deny(self, fault: Alarm) -> str:
        """Teach that a named fault was absent while its alarm stood. Returns the label's id."""
        if not fault.raised or fault.since is None:
            raise InputError(
                f"{fault.name} is not active; to correct a past alarm, send a label with {fault.name}=false"
            )
        name = f"dismissed-{self.frames}-{fault.name}"[:128]
        label = self._journal.denial(name, fault.name, min(fault.since, self._now), self._now)
        (self.amend if label.id in self._journal.entries else self.label)(label)
        return label.id

    def _labels_changed(self, label_id: str) -> bool:
        self._baseline.note_faults(self._journal.faults())
        if self._faults:
            self._faults.catch_up(answering=label_id)
        self._life.catch_up()
        return True
