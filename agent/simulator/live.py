"""A simulated run, played out in time."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from agent.simulator.machine import Machine
from agent.simulator.wear import WorkOrder

_STEPS_PER_SECOND = 20


@dataclass(frozen=True)
class Step:
    """The frames that are due, and the work orders that have arrived by the last of them."""

    frames: list[dict[str, Any]]
    orders: list[WorkOrder]

    @property
    def lines(self) -> bytes:
        """The frames as they go over a serial line."""
        return msgspec.json.Encoder().encode_lines(self.frames)


def steps(machine: Machine, size: int, *, labelled: bool) -> Iterator[Step]:
    """The run, `size` frames at a time."""
    frames, waiting = machine.frame_objects(labelled=labelled), deque(machine.orders)
    while batch := list(islice(frames, size)):
        arrived = []
        while waiting and waiting[0].arrived <= batch[-1]["ts"]:
            arrived.append(waiting.popleft())
        yield Step(batch, arrived)


def paced(machine: Machine, rate: float, *, labelled: bool) -> Iterator[Step]:
    """The run at `rate` frames a second. After a hold-up it carries on at that rate, without a burst."""
    due = time.monotonic()
    for step in steps(machine, max(1, int(rate / _STEPS_PER_SECOND)), labelled=labelled):
        time.sleep(max(0.0, due - time.monotonic()))
        due = max(due, time.monotonic() - 1 / _STEPS_PER_SECOND) + len(step.frames) / rate
        yield step
