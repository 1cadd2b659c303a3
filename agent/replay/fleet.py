"""Plays sister machines so that each has a lesson from the time at which it was given, and no sooner.

Machines affect each other only through lessons. So one is played only up to its next turn, the next time at
which it may give one, and the others catch up when their own turns come. A machine is in memory from its
first turn to its last.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from agent.monitor.faults.lessons import Lesson
from agent.monitor.sisters import learn_from, lessons_given
from agent.replay.machine import Machine

# The frames after an order may complete or revise its lesson. Turns come ever more rarely as they pass.
_FEWEST_FRAMES_PER_TURN = 4
# A delivery goes through all the fleet's lessons. Spacing them out keeps the work in step with the frames.
_LESSONS_PER_FRAME = 4


class _Gift(NamedTuple):
    """All that a machine gives, from `time` on."""

    time: float
    giver: str
    lessons: list[Lesson]


@dataclass
class _Sister:
    machine: Machine
    cleanup: ExitStack
    lessons_revision: int = 0
    frames_at_order: int = 0
    given: list[Lesson] = field(default_factory=list)
    gifts_seen: int = 0
    next_delivery: int = 0  # the number of its frames before which there is none
    offered: dict[str, list[Lesson]] = field(default_factory=dict)


class Fleet:
    """`start` makes a machine. Unless they learn `together`, lessons go only to the model of the fleet."""

    def __init__(self, start: Callable[[str], Machine], cleanup: ExitStack, *, together: bool) -> None:
        self._start, self._cleanup, self._together = start, cleanup, together
        self._gifts: list[_Gift] = []

    def play(self, first_turns: dict[str, float], keeper: str, on_end: Callable[[Machine], None]) -> Machine:
        """Returns the machine `keeper`, which alone is still open."""
        turns = sorted((time, rank, name) for rank, (name, time) in enumerate(first_turns.items()))
        playing: dict[str, _Sister] = {}
        while turns:
            time, rank, name = heapq.heappop(turns)
            sister = playing[name] = playing.get(name) or self._started(name)
            self._take_turn(sister, time)
            player = sister.machine.player
            if player.has_frames or player.next_arrival < math.inf:
                since_order = sister.machine.monitor.frames - sister.frames_at_order
                ahead = player.time_ahead(max(since_order // 4, _FEWEST_FRAMES_PER_TURN))
                heapq.heappush(turns, (min(player.next_arrival, ahead), rank, name))
                continue
            on_end(sister.machine)
            if name != keeper:
                playing.pop(name).cleanup.close()
        return playing[keeper].machine

    def teach_all(self, machine: Machine) -> None:
        """Have a machine that has ended learn every lesson of the others."""
        given = {gift.giver: gift.lessons for gift in self._gifts if gift.giver != machine.name}
        if given:
            learn_from(machine.monitor, chain.from_iterable(given.values()))
        machine.monitor.finish_training()

    def _started(self, name: str) -> _Sister:
        cleanup = self._cleanup.enter_context(ExitStack())
        return _Sister(cleanup.enter_context(self._start(name)), cleanup)

    def _take_turn(self, sister: _Sister, time: float) -> None:
        machine, monitor = sister.machine, sister.machine.monitor
        ordered = machine.player.next_arrival == time
        if self._together:
            self._catch_up(sister, time)
        machine.play(time)
        if ordered:
            sister.frames_at_order = monitor.frames
        if machine.player.accepted and not machine.player.has_frames:
            monitor.finish_training()
        if monitor.lessons_revision != sister.lessons_revision:
            sister.lessons_revision = monitor.lessons_revision
            self._give(sister, time)

    def _catch_up(self, sister: _Sister, time: float) -> None:
        """Play towards `time`, and deliver each gift between the frames at which it came."""
        machine, player, gifts = sister.machine, sister.machine.player, self._gifts
        while sister.gifts_seen < len(gifts):
            machine.play(gifts[sister.gifts_seen].time)
            if not player.has_frames:
                return
            if (early := sister.next_delivery - machine.monitor.frames) <= 0:
                self._deliver(sister, bisect_left(gifts, player.time_ahead(), key=attrgetter("time")))
            elif player.time_ahead(early) < time:
                machine.play(player.time_ahead(early))
            else:
                return

    def _give(self, sister: _Sister, time: float) -> None:
        name, before = sister.machine.name, {lesson.heading.key: lesson for lesson in sister.given}
        # Gifts are kept to the end, so they share the lessons that have not changed.
        given = [
            old if (old := before.get(new.heading.key)) and old.heading == new.heading else new
            for new in lessons_given(name, sister.machine.monitor)
        ]
        if [*map(id, given)] != [*map(id, sister.given)]:
            sister.given = given
            self._gifts.append(_Gift(time, name, given))

    def _deliver(self, sister: _Sister, end: int) -> None:
        gifts, name, monitor = (
            self._gifts[sister.gifts_seen : end],
            sister.machine.name,
            sister.machine.monitor,
        )
        sister.gifts_seen = end
        if news := {gift.giver: gift.lessons for gift in gifts if gift.giver != name}:
            sister.offered |= news
            lessons = [*chain.from_iterable(sister.offered.values())]
            learn_from(monitor, lessons)
            sister.next_delivery = monitor.frames + len(lessons) // _LESSONS_PER_FRAME
