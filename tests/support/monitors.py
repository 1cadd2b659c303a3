"""Monitors and frames for tests."""

import msgspec
import numpy as np
from scipy.signal import lfilter

from agent.monitor.events import AlarmEvent
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.store.history import SqliteHistory

START = 1767225600.0
CHANNELS = ["temp", "vib", "flow", "amps"]
LEVELS = np.array([60.0, 2.0, 120.0, 14.0])
SIGMAS = np.array([0.5, 0.1, 2.0, 0.2])


def settings(**keys):
    defaults = {"channels": CHANNELS, "baseline": {"duration": 0, "frames": 400}}
    return msgspec.convert(defaults | keys, MonitorSettings)


class Rig:
    """Sends a monitor frames of noise, shifted by so many sigmas, and gathers the events."""

    def __init__(self, monitor, seed=0, levels=LEVELS, interval=60):
        self.monitor, self.levels, self.rng = monitor, levels, np.random.default_rng(seed)
        self.now, self.interval, self.events = START, interval, []

    def readings(self, count, **shifts):
        shift = np.array([shifts.get(name, 0) for name in CHANNELS])
        return self.levels + SIGMAS * (self.rng.standard_normal((count, len(CHANNELS))) + shift)

    def send(self, readings, labels=np.nan):
        count = len(readings)
        ts = self.now + self.interval * np.arange(1, count + 1)
        self.now = ts[-1]
        labels = np.broadcast_to(labels, (count, len(self.monitor.settings.labels))).astype(float)
        outcome = self.monitor.process(Frames(ts, np.full(count, np.nan), readings, labels))
        self.events += outcome.events
        return outcome

    def run(self, count, labels=np.nan, **shifts):
        """Returns the interval that the frames took."""
        start = self.now + self.interval
        self.send(self.readings(count, **shifts), labels)
        return start, self.now

    def raised(self):
        """The alarms raised since the last call."""
        events, self.events = self.events, []
        return [event.alarm for event in events if isinstance(event, AlarmEvent) and event.change == "raised"]

    def changes(self):
        """(alarm, change) for each transition since the last call of this or `raised`."""
        events, self.events = self.events, []
        return [(event.alarm, event.change) for event in events if isinstance(event, AlarmEvent)]


def seasoned_rig():
    """After twenty sound days at ten-minute frames, with a history for work orders on `bearing`."""
    chosen = settings(baseline={}, labels=["bearing"], learner={"memory_budget": 2**18})
    rig = Rig(Monitor(chosen, SqliteHistory(None, 2**22)), interval=600)
    rig.run(20 * 144)
    return rig


def watch(readings, interval=600, ts=None, **keys):
    """Plays {channel: readings} through a new monitor with default settings. Returns it and the outcome."""
    table = np.column_stack(list(readings.values())).astype(float)
    ts = START + interval * np.arange(len(table), dtype=float) if ts is None else ts
    monitor = Monitor(msgspec.convert({"channels": list(readings)} | keys, MonitorSettings))
    return monitor, monitor.process(Frames(ts, np.full(len(ts), np.nan), table, np.empty((len(ts), 0))))


def call_outs(outcome):
    """The events that would send someone to the machine."""
    return [
        event
        for event in outcome.events
        if isinstance(event, AlarmEvent) and event.change in ("raised", "escalated")
    ]


def wander(rng, count, kept):
    """Noise of unit variance that keeps this share of itself from one frame to the next."""
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.standard_normal(count + 2000))[2000:]
