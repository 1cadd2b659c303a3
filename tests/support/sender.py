"""A pump and its sender on a simulated wall clock, for the rules that a monitor keeps whatever they do."""

import numpy as np

from agent.monitor.events import AlarmEvent
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from tests.support.monitors import START, settings

HOUR, DAY = 3600, 86400
SOUND = {"temp": 60, "vib": 2, "speed": 1000}


class Sender:
    """`wall` is the device's clock, and `offset` how far the sender's is ahead of it."""

    def __init__(self, interval=10, seed=0, **keys):
        self.keys = {"channels": list(SOUND), "limits": {"temp": {"high": 90}}} | keys
        self.history = SqliteHistory(None, 2**22)
        self.monitor = Monitor(settings(**self.keys), self.history)
        self.interval, self.rng = interval, np.random.default_rng(seed)
        self.wall, self.offset = START, 0.0
        self.events, self.failures = [], []

    def rows(self, count, **levels):
        """Rows of stamp, arrival and readings. A level may be an array."""
        arrival = self.wall + self.interval * np.arange(1, count + 1)
        self.wall = float(arrival[-1])
        noise = self.rng.standard_normal((3, count)) * [[0.5], [0.1], [5]]
        noise[2] *= np.abs(levels.get("speed", 0)) < 32768  # An error value is exact.
        readings = [level + each for level, each in zip((SOUND | levels).values(), noise, strict=True)]
        return np.column_stack([arrival + self.offset, arrival, *readings])

    def send(self, rows):
        labels = np.full((len(rows), len(self.monitor.settings.labels)), np.nan)
        outcome = self.monitor.process(
            Frames(rows[:, 0], rows[:, 1], rows[:, 2:], labels), self.failures.append
        )
        self.events += [event for event in outcome.events if isinstance(event, AlarmEvent)]
        return outcome

    def run(self, count, **levels):
        return self.send(self.rows(count, **levels))

    def among_backlog(self, rows, age, each=1):
        """Send sound frames that are `age` old, `each` of them before each of `rows`."""
        old = np.repeat(rows, each, axis=0)
        old[:, 0] = rows[0, 0] - age + self.interval * np.arange(len(old))
        old[:, 2:] = list(SOUND.values()) + 0.1 * self.rng.standard_normal((len(old), 3))
        mixed = np.concatenate([old.reshape(len(rows), each, -1), rows[:, None]], axis=1)
        return self.send(mixed.reshape(-1, rows.shape[1]))

    def restart(self, **changes):
        self.keys |= changes
        saved = {part: self.monitor.save(part) for part in Monitor.PARTS}
        self.monitor = Monitor(settings(**self.keys), self.history, saved=saved)

    def changes(self):
        """(alarm, change) for each transition since the last call."""
        events, self.events = self.events, []
        return [(event.alarm, event.change) for event in events]

    @property
    def problems(self):
        return "\n".join(self.monitor.problems.values())
