"""What the known faults mean for one regime: its troubles, its dismissals, and which steps it may learn."""

import math

import numpy as np

from agent.monitor.baseline import adoption, dismissals, memory
from agent.monitor.baseline.adoption import Misjudged
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.level_log import SETTLED, SOON
from agent.monitor.baseline.limits import Limits
from agent.monitor.baseline.saved_regime import Move, SavedRegime
from agent.monitor.baseline.steps import Steps
from agent.monitor.frames import Floats
from agent.monitor.saving import Table

_MOST_REPAIRS = 16


class OrderEffects:
    def __init__(self, saved: SavedRegime, state: ChannelState, known: KnownFaults) -> None:
        self._saved, self._state, self._known = saved, state, known

    def unsound_by(self, interval: Interval) -> list[str]:
        """The `unsound` channels, if the fault of that time has a part in it."""
        return self._saved.unsound if self._saved.memory.within(KnownFaults({"": interval})).any() else []

    def troubles(self, age: float, now: float) -> tuple[Floats, Floats]:
        """The times at which each channel's latest trouble began, and was last seen."""
        since, until = (
            self._state.troubled_since,
            np.where(self._state.troubled, age, self._state.troubled_at),
        )
        return self._saved.levels.times(since, age, now), self._saved.levels.times(until, age, now)

    def reported(self, age: float, now: float) -> np.ndarray:
        """The channels whose latest trouble a work order, or the label on a frame, calls a fault."""
        since = self._state.troubled_since
        ordered = self._known.cover(*self.troubles(age, now))
        result: np.ndarray = (since > 0) & (ordered | (since <= self._saved.labelled_at))
        return result

    def note(self, before: dict[str, Interval]) -> None:
        """Take in how the known faults differ from those `before`. The next fit does the rest."""
        saved, orders = self._saved, self._known.orders
        dismissals.restore(self._saved.revoked, self._state, self._known)
        saved.repairs = {order: span for order, span in saved.repairs.items() if orders.get(order) == span}
        if saved.first:
            saved.first.drop(self._known)
        for order, interval in orders.items() if saved.fit else ():
            if before.get(order) != interval:
                self._take_back_moves(interval)
                saved.moves.pop(order, None)
                saved.repairs = dict([*saved.repairs.items(), (order, interval)][-_MOST_REPAIRS:])
                self.revoke_dismissals(order, saved.levels.out_during(*interval))
        saved.unsound = saved.learnt_from(self._known)
        moved = saved.memory.within(self._known) != saved.memory.within(KnownFaults(before))
        if saved.fit:  # Steps that were still in quarantine have no part in it.
            moved &= saved.memory.ages <= max(saved.fit.age - saved.span, self._state.learnt_at.max())
        saved.orders_changed |= bool(moved.any() or saved.unsound or saved.former)

    def follow_repairs(self, limits: Limits, now: float) -> None:
        """Learn what each repair changed: soon, to end its alarm, and again after more loads."""
        saved, state, names = self._saved, self._state, self._saved.state.names
        for order, repair in list(saved.repairs.items()):
            move, changed = saved.moves.get(order), state.changed.copy()
            spans = SETTLED if move else SOON
            levels = adoption.repaired_levels(
                state, limits, saved.levels, repair, self._known, saved.span, spans
            )
            if levels is None:
                continue
            adoption.shift(state, saved.levels, levels)
            if (state.changed != changed).any():
                self.answered(repair[1])
            self.misjudged(repair[1], now, levels / limits.spread)
            total = levels + (move.levels.under(names, 0) if move else np.zeros((1, len(names))))
            measured = repair[1], min(now, repair[1] + spans * saved.span)
            moves = saved.moves | {order: Move(measured, Table(names, total))}
            saved.moves = dict([*moves.items()][-_MOST_REPAIRS:])
            if move:
                del saved.repairs[order]

    def misjudged(self, start: float, end: float, levels: Floats) -> None:
        if levels.any():
            latest = Misjudged(start, end, Table(self._saved.state.names, levels[None]))
            self._saved.misjudged = [*self._saved.misjudged, latest][-_MOST_REPAIRS:]

    def answered(self, time: float) -> None:
        """The steps behind `changed` were repaired, or called sound, at `time`."""
        for each in self._saved.misjudged:
            each.end = time if each.end == math.inf else each.end

    def _take_back_moves(self, fault: Interval) -> None:
        """A level that was measured mostly during `fault` is that fault's, so measure it again."""
        saved = self._saved
        for order, move in list(saved.moves.items()):
            start, end = move.measured
            if min(end, fault[1]) - max(start, fault[0]) > (end - start) / 2:
                adoption.shift(self._state, saved.levels, -move.levels.under(saved.state.names, 0)[0])
                del saved.moves[order]
                saved.misjudged = [each for each in saved.misjudged if each.start != start]
                if order in self._known.orders:
                    saved.repairs[order] = self._known.orders[order]

    def revoke_dismissals(self, order: str, channels: np.ndarray) -> None:
        """What was dismissed of `channels` has proved to be a fault."""
        channels = channels & (self._state.changed == 0)
        dismissals.revoke(self._saved.revoked, self._state, order, self._known.orders.get(order), channels)

    def sound_memory(self, age: float) -> Steps:
        """Without known faults, but for what the `unsound` channels need until they are learnt again."""
        saved = self._saved
        if not self._known.orders:
            return saved.memory
        faulty = saved.memory.within(self._known)[:, None] & (self._state.judged > 0)
        if saved.unsound:
            learnt = memory.proven(saved.memory, self._state, age, saved.span)
            faulty &= ~(memory.earliest(learnt) & saved.memory.mask(saved.unsound))
        return memory.without(saved.memory, faulty)
