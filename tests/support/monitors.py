"""Monitors and frames for tests."""

import msgspec
import numpy as np

from agent.monitor.events import AlarmEvent
from agent.monitor.frames import Frames
from agent.monitor.settings import MonitorSettings

START = 1767225600.0
CHANNELS = ["temp", "vib", "flow", "amps"]
LEVELS = np.array([60.0, 2.0, 120.0, 14.0])
SIGMAS = np.array([0.5, 0.1, 2.0, 0.2])


def settings(**keys):
    defaults = {"channels": CHANNELS, "baseline": {"duration": 0, "frames": 400}}
    return msgspec.convert(defaults | keys, MonitorSettings)


class Rig:
    """Sends a monitor a frame a minute of noise, shifted by so many sigmas, and gathers the events."""

    def __init__(self, monitor, seed=0, levels=LEVELS):
        self.monitor, self.levels, self.rng = monitor, levels, np.random.default_rng(seed)
        self.now, self.events = START, []

    def readings(self, count, **shifts):
        shift = np.array([shifts.get(name, 0) for name in CHANNELS])
        return self.levels + SIGMAS * (self.rng.standard_normal((count, len(CHANNELS))) + shift)

    def send(self, readings, labels=np.nan):
        count = len(readings)
        ts = self.now + 60 * np.arange(1, count + 1)
        self.now = ts[-1]
        labels = np.broadcast_to(labels, (count, len(self.monitor.settings.labels))).astype(float)
        outcome = self.monitor.process(Frames(ts, np.full(count, np.nan), readings, labels))
        self.events += outcome.events
        return outcome

    def run(self, count, labels=np.nan, **shifts):
        """Returns the interval that the frames took."""
        start = self.now + 60
        self.send(self.readings(count, **shifts), labels)
        return start, self.now

    def raised(self):
        """The alarms raised since the last call."""
        events, self.events = self.events, []
        return [event.alarm for event in events if isinstance(event, AlarmEvent) and event.change == "raised"]
