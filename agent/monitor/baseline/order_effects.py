"""What the known faults mean for one regime: its troubles, its dismissals, and which steps it may learn."""

import numpy as np

from agent.monitor.baseline import dismissals, memory
from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.saved_regime import SavedRegime
from agent.monitor.baseline.steps import Steps
from agent.monitor.frames import Floats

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
                saved.repairs = dict([*saved.repairs.items(), (order, interval)][-_MOST_REPAIRS:])
                self.revoke_dismissals(order, saved.levels.out_during(*interval))
        saved.unsound = saved.learnt_from(self._known)
        moved = saved.memory.within(self._known) != saved.memory.within(KnownFaults(before))
        if saved.fit:  # Steps that were still in quarantine have no part in it.
            moved &= saved.memory.ages <= max(saved.fit.age - saved.span, self._state.learnt_at.max())
        saved.orders_changed |= bool(moved.any() or saved.unsound or saved.former)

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
