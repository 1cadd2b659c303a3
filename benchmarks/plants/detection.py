"""What a detector makes of a log, and the product as one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from agent.monitor.events import AlarmEvent
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from benchmarks.logged import logged
from benchmarks.plants.logs import Log


@dataclass(frozen=True)
class CallOut:
    row: int
    channels: list[str]  # the most suspect first


@dataclass(frozen=True)
class Detection:
    alarm: np.ndarray  # (n,) bool
    call_outs: list[CallOut]


Detector = Callable[[Log, list[str]], Detection]
"""From a log and its context channels, which are none if it is not told them."""


def product(log: Log, context: list[str]) -> Detection:
    monitor = Monitor(MonitorSettings(channels=log.channels, context=context or None))
    outcome = monitor.process(logged(log.ts, log.readings))
    call_outs = [
        CallOut(event.frame, [evidence.channel for evidence in event.evidence])
        for event in outcome.events
        if isinstance(event, AlarmEvent)
        and event.alarm == "abnormal"
        and event.change in ("raised", "escalated")
    ]
    return Detection(outcome.abnormal, call_outs)
