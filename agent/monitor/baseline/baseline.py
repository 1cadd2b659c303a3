"""An asset's baseline: what its channels should read in each regime, and how far from that they are."""

from itertools import compress

import msgspec
import numpy as np

from agent.monitor.alarms.debounce_kernel import PAUSE
from agent.monitor.baseline.adoption import accept
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import AGE, CLOCK, DAY, Conditions
from agent.monitor.baseline.episode_kernel import SEVERITY, TOTALS, Episode
from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.first_baseline import Reference
from agent.monitor.baseline.judgement import Judgement
from agent.monitor.baseline.regime import RegimeBaseline, SavedRegime
from agent.monitor.baseline.roles import Kind, Roles
from agent.monitor.baseline.tracker_kernel import LONG, SAME_TROUBLE
from agent.monitor.frames import Codes
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings, Regime
from agent.monitor.signals.checks import Checked
from agent.times import seconds

_REGIMES = 64
_MOST_REFERENCES = 256
_UNDO_FOR = 30 * DAY


class Learnt(msgspec.Struct):
    """All that a rebaseline starts afresh. A baseline id is epoch x 64 + regime."""

    epoch: int = 0
    kinds: dict[str, Kind] = {}
    derived: dict[str, str] = {}
    regimes: dict[int, SavedRegime] = {}


class Undo(msgspec.Struct):
    """What stood before the last `rebaseline` or `dismiss`."""

    action: str
    age: float
    learnt: Learnt | None = None
    states: dict[int, Table] = {}
    label: str | None = None  # that a dismissed fault was given


class SavedBaseline(msgspec.Struct):
    regime: Regime | None
    categories: list[str]  # of the regime's channel, whose places number the regimes
    learnt: Learnt
    references: dict[int, Reference]
    lags: Table
    clock: np.ndarray
    episode: Table
    episode_totals: np.ndarray
    last_regime: int = 0
    undo: Undo | None = None

    def __post_init__(self) -> None:
        sizes = len(self.lags.rows), self.clock.shape, len(self.episode.rows), self.episode_totals.shape
        if sizes != (Conditions.ROWS, (CLOCK,), Episode.ROWS, (TOTALS,)) or np.isnan(self.clock).any():
            raise ValueError(f"a baseline's state cannot have the sizes {sizes}")

    @classmethod
    def empty(cls, regime: Regime | None) -> "SavedBaseline":
        lags, episode = (Table([], np.empty((rows, 0))) for rows in (Conditions.ROWS, Episode.ROWS))
        return cls(regime, [], Learnt(), {}, lags, np.zeros(CLOCK), episode, np.zeros(TOTALS))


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
        self._commands = 0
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

    def progress(self, regime: int) -> float:
        return self.regimes[regime].progress if regime in self.regimes else 0.0

    def unjudged(self, regime: int) -> list[str]:
        """The channels that should be judged in `regime`, and have no baseline there yet."""
        return self.regimes[regime].unjudged if regime in self.regimes else self.roles.judged

    def room(self, regime: int, frames: Checked) -> int:
        """How many of `frames` may be judged before a first baseline needs looking at."""
        return self.regimes[regime].room(frames) if regime in self.regimes else 1

    def judge(self, regime: int, frames: Checked, raised: bool) -> Judgement:
        """Judge and learn from the frames up to the next review. `raised` is whether `abnormal` stands."""
        count, size = frames.readings.shape
        steps, ages, conditions = np.empty(count), np.empty(count), np.empty((count, CONDITIONS, size + 1))
        count, self._review_due = self._conditions.advance(
            frames.ts, frames.elapsed, frames.phases, frames.readings, frames.health, steps, ages, conditions
        )
        frames, own = frames[0:count], self._entered(regime, raised)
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
        """Do the slow work that the judged frames have made due. True if that was a review."""
        saved, age, reviewing = self._saved, self.age, self._review_due
        if self.regimes[regime].finish_first(age, reviewing=reviewing):
            for each in self.regimes.values():
                each.assign_roles(age)
        if reviewing:
            for number, each in self.regimes.items():
                adopted = each.review(age, refit=number == regime)
                if adopted.any():
                    self._episode.end(adopted)
            if saved.undo and age - saved.undo.age > _UNDO_FOR:
                saved.undo = None
        return reviewing

    def exclude(self, order: str, start: float, end: float) -> None:
        """Keep a stretch that was faulty out of the baseline, and learn what its repair changed."""
        for regime in self.regimes.values():
            regime.exclude(order, start, end, self.age)
        self._commands += 1

    def retract(self, order: str) -> None:
        for regime in self.regimes.values():
            regime.retract(order)
        self._commands += 1

    def dismiss(self, *, episode: bool, changed: bool, label: str | None = None) -> None:
        """Take the latest episode of `abnormal`, or the steps behind `changed`, as normal."""
        saved = self._saved
        states = {
            number: Table(self._names, each.state.table.rows.copy()) for number, each in self.regimes.items()
        }
        saved.undo = Undo("dismiss", self.age, states=states, label=label)
        latest = np.max([each.state.troubled_at for each in self.regimes.values()], axis=0, initial=0)
        for regime in self.regimes.values():
            if episode:  # An older trouble in another regime is not the one that is meant.
                recent = regime.state.troubled_at > latest - SAME_TROUBLE
                accept(regime.state, regime.limits, (saved.episode.rows[0] > 0) & recent)
            if changed:
                regime.state.changed[:] = 0
        if episode:
            self._end_episode()
        self._commands += 1

    def restart(self) -> None:
        saved = self._saved
        for regime in self.regimes.values():
            regime.shrink(self.age)
        # One that is repeated before it has learnt anything must not cost the baseline before it.
        if not (saved.undo and saved.undo.learnt) or any(each.judging for each in self.regimes.values()):
            saved.undo = Undo("rebaseline", self.age, self._learnt())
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
        self._commands += 1

    def saved(self) -> SavedBaseline:
        return msgspec.structs.replace(self._saved, learnt=self._learnt())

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
        learnt.regimes = {}

    def _open(self, regime: int, saved: SavedRegime, stale: set[str]) -> None:
        reference = self.references.setdefault(self.baseline_id(regime), Reference())
        reference.channels = {name: usual for name, usual in reference.channels.items() if name not in stale}
        if len(self.references) > _MOST_REFERENCES:
            del self.references[min(self.references)]
        self.regimes[regime] = RegimeBaseline(self._settings, self.roles, reference, saved, self.age, stale)

    def _entered(self, regime: int, raised: bool) -> RegimeBaseline:
        if regime not in self.regimes:
            self._open(regime, SavedRegime.empty(self._names), set())
        own = self.regimes[regime]
        if regime != self._saved.last_regime and not raised:  # What it last saw of a trouble is out of date.
            own.state.averages[:, own.state.troubled > 0] = 0
        self._saved.last_regime = regime
        return own
