"""A simulated run, played out in time."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
import serial

from agent.config import MqttSettings
from agent.operator.session import Session
from agent.protocol.topics import Topics
from agent.simulator.machine import Machine
from agent.simulator.wear import WorkOrder

_STEPS_PER_SECOND = 20
_LARGEST_STEP = 100  # frames, which keeps a message under 30 kB


@dataclass(frozen=True)
class Step:
    """The frames that are due, and the work orders that have arrived by the last of them."""

    frames: list[dict[str, Any]]
    orders: list[WorkOrder]

    @property
    def lines(self) -> bytes:
        """The frames as they go over a serial line."""
        return msgspec.json.Encoder().encode_lines(self.frames)

    def publish(self, session: Session, topics: Topics, asset: str) -> None:
        """Send the frames as one message, and each order as a label."""
        frames = self.frames if len(self.frames) > 1 else self.frames[0]
        session.publish(topics.frames(asset), msgspec.json.encode(frames), wait=False)
        for order in self.orders:
            session.publish(topics.labels(asset), msgspec.json.encode(order.label), wait=False)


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
    for step in steps(machine, min(max(1, int(rate / _STEPS_PER_SECOND)), _LARGEST_STEP), labelled=labelled):
        time.sleep(max(0.0, due - time.monotonic()))
        due = max(due, time.monotonic() - 1 / _STEPS_PER_SECOND) + len(step.frames) / rate
        yield step


def send_over_mqtt(played: Iterator[Step], settings: MqttSettings, device: str, asset: str) -> None:
    with Session(settings) as session:
        for step in played:
            step.publish(session, Topics(device), asset)


def send_to_port(played: Iterator[Step], port: str, baud: int) -> None:
    """A serial line carries frames alone, so work orders are left out."""
    with serial.Serial(port, baud) as line:
        for step in played:
            line.write(step.lines)
        line.flush()
