"""An asset's baseline: what its channels should read in each regime, and how far from that they are."""

from collections.abc import Mapping
from itertools import compress

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.alarms.debounce_kernel import PAUSE
from agent.monitor.baseline.adoption import Misjudged, accept
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import AGE, DAY, Conditions
from agent.monitor.baseline.episode_kernel import SEVERITY, Episode
from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.judgement import Judgement
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.reference import Reference
from agent.monitor.baseline.regime import UNDO_FOR, RegimeBaseline
from agent.monitor.baseline.roles import Roles
from agent.monitor.baseline.saved_baseline import Learnt, SavedBaseline, Undo
from agent.monitor.baseline.saved_regime import SavedRegime
from agent.monitor.baseline.tracker_kernel import LONG, SAME_TROUBLE
from agent.monitor.frames import Codes
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked
from agent.times import iso, seconds

_REGIMES = 64
_MOST_REFERENCES = 256
_LONG_OPEN = 7 * DAY
_LONGEST_PAUSE = 10  # reviews without a fit, after failures: a day


class Baseline:
    """For each batch of one regime's frames: `room`, `judge`, then `settle`."""

    def __init__(self, settings: MonitorSettings, saved: SavedBaseline | None) -> None:
        self._settings, self._names = settings, settings.signals
        self._saved = saved = saved or SavedBaseline.empty(settings.regime)
        saved.lags = Table([*self._names, ""], saved.lags.under([*self._names, ""]))
        saved.episode = Table(self._names, saved.episode.under(self._names, 0))
        duration = seconds(settings.baseline.duration)
        self._conditions = Conditions(saved.lags.rows, saved.clock, duration, settings.baseline.frames)
        self._episode = Episode(saved.episode.rows, saved.episode_totals, settings.alarms.deadband)
        self._drift_seconds, self._review_due = duration / 144, False
        self._commands = self._failures = self._pause = 0
        self._known, self._voided = KnownFaults(saved.orders or {}), False
        self.regimes: dict[int, RegimeBaseline] = {}

        old, new = saved.regime, settings.regime
        categories = settings.categories.get(new.channel, []) if new else []
        renumbered = categories[: len(saved.categories)] != saved.categories
        if renumbered or (old and (old.channel, old.edges)) != (new and (new.channel, new.edges)):
            saved.learnt, saved.undo = Learnt(self._next_epoch()), None
        saved.regime, saved.categories = new, categories
        self._use(saved.learnt)

    @property
    def references(self) -> dict[int, Reference]:
        return self._saved.references

    @property
    def revision(self) -> int:
        """Rises with each command, and whenever a reference changes."""
        return self._commands + sum(regime.revision for regime in self.regimes.values())

    @property
    def age(self) -> float:
        """The seconds that the asset has been watched for, with no gap counted as more than a day."""
        return float(self._saved.clock[AGE])

    @property
    def now(self) -> float:
        """The time of the last frame that was judged."""
        return self._saved.now

    @property
    def judging(self) -> bool:
        return any(each.judging for each in self.regimes.values())

    @property
    def undoable(self) -> Undo | None:
        return self._saved.undo

    @property
    def changed(self) -> dict[str, float]:
        """Channel -> by how much it stepped, where nobody has answered for that."""
        return {
            name: step
            for regime in self.regimes.values()
            for name, step in zip(self._names, regime.state.changed.tolist(), strict=True)
            if step
        }

    @property
    def has_episode(self) -> bool:
        return bool(self._saved.episode.rows[0].any())

    def severity(self, regime: int) -> float | None:
        """As of the latest frame."""
        judging = regime in self.regimes and self.regimes[regime].judging
        return float(self._saved.episode_totals[SEVERITY]) if judging else None

    def baseline_id(self, regime: int) -> int:
        return self._saved.learnt.epoch * _REGIMES + regime

    def misjudged(self) -> dict[int, list[Misjudged]]:
        """For each baseline's id, the stretches whose departures are known to be off by a level."""
        return {self.baseline_id(number): each.saved().misjudged for number, each in self.regimes.items()}

    def progress(self, regime: int) -> float:
        return self.regimes[regime].progress if regime in self.regimes else 0.0

    def unjudged(self, regime: int) -> list[str]:
        """The channels that should be judged in `regime`, and have no baseline there yet."""
        return self.regimes[regime].unjudged if regime in self.regimes else self.roles.judged

    def problems(self, regime: int) -> dict[str, str]:
        """What keeps it from learning, in words for the operator."""
        found, now, own = {}, self.now, self.regimes.get(regime)
        unwatched = not own or bool(own.unjudged)
        standing = (
            self._known.during(now, now) if unwatched or self._known.last_end > now + _LONG_OPEN else []
        )
        ends = {order: self._known.orders[order][1] for order in standing}
        order = max(ends, key=ends.__getitem__, default=None)
        if order and ends[order] > now + _LONG_OPEN * (not unwatched):
            found["label open"] = (
                f"label {order!r} calls the machine faulty until {iso(ends[order])}, and the baseline learns "
                "nothing until then; amend the label with its real end, or retract it"
            )
        elif own and own.starved:
            found["baseline waiting"] = "the first baseline waits for frames that no label calls faulty"
        return found

    def effects(self, order: str) -> list[str]:
        """What a work order does to the baseline, beyond being left out of it."""
        if order not in self._known.orders:
            return []
        interval, said = self._known.orders[order], []
        unsound = {name for each in self.regimes.values() for name in each.orders.unsound_by(interval)}
        if unsound:
            names = ", ".join(name for name in self._names if name in unsound)
            said.append(
                f"the baseline of {names:.200} was learnt during it, and is learnt afresh after its end"
            )
        if interval[1] > self.now:
            said.append(f"the baseline learns nothing until {iso(interval[1])}")
        return said

    def room(self, regime: int, frames: Checked) -> int:
        """How many of `frames` may be judged before a first baseline, or a work order, needs looking at."""
        if regime not in self.regimes:
            return 1
        if self._pause:
            return len(frames)
        room = self.regimes[regime].room(frames)
        if self._orders_due:
            due = ~self._known.cover(frames.ts) | any(each.orders_changed for each in self.regimes.values())
            room = min(room, int(due.argmax()) + 1) if due.any() else room
        return room

    def judge(self, regime: int, frames: Checked, raised: bool) -> Judgement:
        """Judge and learn from the frames up to the next review. `raised` is whether `abnormal` stands."""
        count, size = frames.readings.shape
        steps, ages, conditions = np.empty(count), np.empty(count), np.empty((count, CONDITIONS, size + 1))
        count, self._review_due = self._conditions.advance(frames, steps, ages, conditions)
        frames, own = frames[0:count], self._entered(regime, raised)
        self._saved.now = float(frames.ts[-1])
        # A regime with no baseline cannot say that a trouble is over, and must not learn it.
        findings, expected, novelty = own.track(
            frames, steps, ages, conditions[:count], own.judging or not raised
        )
        verdicts, severity, drifts = np.full(count, PAUSE, np.uint8), np.zeros(count), []
        if own.judging:
            self._episode.judge(findings, steps, frames.phases, verdicts, severity)
            for row in self._episode.drifts(findings, frames.elapsed, frames.phases, self._drift_seconds):
                moved = (findings[0, row] > 0.7) & (findings[1, row] <= LONG)
                drifts.append((row, list(compress(self._names, moved))))
        return Judgement(
            frames, own.judging, own.limits, steps, findings, expected, novelty, verdicts, severity, drifts
        )

    def escalations(self, judgement: Judgement, was_raised: bool, raised: Codes) -> list[tuple[int, int]]:
        return self._episode.escalations(
            judgement.findings, judgement.steps, judgement.frames.phases, was_raised, raised
        )

    def settle(self, regime: int) -> bool:
        """Do the slow work that the judged frames have made due. True if `changed` may have changed.

        A fit that fails is taken back and raises. It is tried again some reviews later.
        """
        reviewing = self._review_due
        if reviewing and self._pause:
            self._pause -= 1
        try:
            followed = not self._pause and self._orders_due and self._follow_orders(regime)
            if not self._pause:
                self._finish_first(regime, reviewing)
            if reviewing:
                self._review(regime)
        except Exception:
            self._failures += 1
            self._pause = min(2 * self._failures, _LONGEST_PAUSE)
            raise
        return reviewing or followed

    def take_voided(self) -> bool:
        """Whether a work order has just cost the baseline by which `abnormal` was raised, if it was."""
        voided, self._voided = self._voided, False
        return voided

    def note_faults(self, orders: Mapping[str, Interval | None]) -> None:
        """Keep faulty stretches out of the baseline, and learn what each repair changed. None ends one."""
        saved, before = self._saved, self._known.orders
        after = {order: interval for order, interval in {**before, **orders}.items() if interval}
        if saved.orders is None:  # Their repairs were followed at the time.
            before = after
        elif after == before:
            return
        saved.orders = after
        self._known.replace(after)
        if after or before:
            self._note_orders(before)

    def objection(self, *, episode: bool) -> str | None:
        """Why the latest episode of `abnormal`, or else the present levels, must not be taken as normal."""
        orders = self._known.during(self.now, self.now)
        for regime, channels in self._episode_channels() if episode else ():
            if (reported := channels & regime.orders.reported(self.age, self.now)).any():
                since, until = regime.orders.troubles(self.age, self.now)
                orders += self._known.during(since[reported].min(), until[reported].max())
                if not orders:
                    return "frames were labelled as faulty during it; if the machine is sound now, rebaseline"
        if not orders:
            return None
        return (
            f"label {orders[0]!r} says that it is a fault; if that is wrong, amend or retract the label. "
            "What a repair changed is learnt two days after the label's end"
        )

    def dismiss(self, *, episode: bool, changed: bool, label: str | None = None) -> None:
        """Take the latest episode of `abnormal`, or the steps behind `changed`, as normal."""
        if (episode or changed) and (objection := self.objection(episode=episode)):
            raise InputError(f"the alarm cannot be dismissed: {objection}")
        saved = self._saved
        states = {
            number: Table(self._names, each.state.table.rows.copy()) for number, each in self.regimes.items()
        }
        saved.undo = Undo("dismiss", self.age, states=states, label=label, orders=self._known.orders)
        for regime, channels in self._episode_channels():
            if episode:
                accept(regime.state, regime.limits, channels)
            if changed:
                regime.state.changed[:] = 0
                regime.orders.answered(self.now)
        if episode:
            self._end_episode()
        self._commands += 1

    def restart(self) -> None:
        saved = self._saved
        for regime in self.regimes.values():
            regime.retire(self.age)
        # One that is repeated before it has learnt anything must not cost the baseline before it.
        if not (saved.undo and saved.undo.learnt) or self.judging:
            saved.undo = Undo("rebaseline", self.age, self._learnt(), orders=self._known.orders)
        self._use(Learnt(self._next_epoch()))
        self._end_episode()

    def undo(self) -> None:
        undo, self._saved.undo = self._saved.undo, None
        assert undo
        if undo.learnt:
            self._use(undo.learnt)
        for number, table in undo.states.items():
            before, state = ChannelState(self._names, table), self.regimes[number].state
            state.accepted[:], state.changed[:] = before.accepted, before.changed
            state.troubled_since[:] = before.troubled_since
            self.regimes[number].saved().revoked.clear()
        self._note_orders(undo.orders)

    def saved(self) -> SavedBaseline:
        return msgspec.structs.replace(self._saved, learnt=self._learnt())

    def _finish_first(self, regime: int, reviewing: bool) -> None:
        finished = self.regimes[regime].finish_first(self.age, reviewing=reviewing)
        if finished or self._failures:
            for each in self.regimes.values():
                each.follow_roles(self.age)

    def _review(self, regime: int) -> None:
        saved, age = self._saved, self.age
        for number, each in self.regimes.items():
            adopted = each.review(age, self.now, refit=number == regime and not self._pause)
            if adopted.any():
                self._episode.end(adopted)
        if saved.undo and age - saved.undo.age > UNDO_FOR:
            saved.undo = None
        if not self._pause:
            self._failures = 0

    def _note_orders(self, before: dict[str, Interval]) -> None:
        for regime in self.regimes.values():
            regime.note_orders(before, self.age)
        self._orders_due = True
        self._commands += 1

    def _follow_orders(self, regime: int) -> bool:
        mended, revision = not self._known.cover(self.now), self.revision
        for each in self.regimes.values():
            if given_up := each.follow_orders(self.age, mended=mended):
                self._episode.end(np.isin(self._names, given_up))
                self._voided |= not self.regimes[regime].judging
        self._orders_due = any(each.unsound for each in self.regimes.values())
        return self.revision != revision

    def _episode_channels(self) -> list[tuple[RegimeBaseline, np.ndarray]]:
        """For each regime, the channels that had a part in the latest episode."""
        regimes, involved = self.regimes.values(), self._saved.episode.rows[0] > 0
        latest = np.max([each.state.troubled_at for each in regimes], axis=0, initial=0)
        # An older trouble in another regime is not the one that is meant.
        return [(each, involved & (each.state.troubled_at > latest - SAME_TROUBLE)) for each in regimes]

    def _learnt(self) -> Learnt:
        regimes = {number: regime.saved() for number, regime in self.regimes.items()}
        return msgspec.structs.replace(self._saved.learnt, regimes=regimes)

    def _next_epoch(self) -> int:
        return max(self._saved.learnt.epoch, max(self.references, default=0) // _REGIMES) + 1

    def _end_episode(self) -> None:
        self._episode.end(np.ones(len(self._names), bool))
        self._saved.episode_totals[SEVERITY] = 0

    def _use(self, learnt: Learnt) -> None:
        derived = self._settings.derived
        stale = {name for name, text in learnt.derived.items() if derived.get(name, text) != text}
        learnt.kinds = {name: kind for name, kind in learnt.kinds.items() if name not in stale}
        self._commands, self._saved.learnt, learnt.derived = self.revision + 1, learnt, dict(derived)
        self.roles, self.regimes = Roles(self._settings, learnt.kinds), {}
        for number, saved in learnt.regimes.items():
            self._open(number, saved, stale)
        learnt.regimes, self._orders_due = {}, True

    def _open(self, regime: int, saved: SavedRegime, stale: set[str]) -> None:
        reference = self.references.setdefault(self.baseline_id(regime), Reference())
        reference.forget(stale)
        reference.former = {name: usual for name, usual in reference.former.items() if name not in stale}
        if len(self.references) > _MOST_REFERENCES:
            del self.references[min(self.references)]
        self.regimes[regime] = RegimeBaseline(
            self._settings, self.roles, reference, self._known, saved, self.age, stale
        )

    def _entered(self, regime: int, raised: bool) -> RegimeBaseline:
        if regime not in self.regimes:
            self._open(regime, SavedRegime.empty(self._names), set())
        own = self.regimes[regime]
        if regime != self._saved.last_regime and not raised:  # What it last saw of a trouble is out of date.
            own.state.averages[:, own.state.troubled > 0] = 0
        self._saved.last_regime = regime
        return own
