"""A machine that is taught by work orders, and asked for names."""

import numpy as np

from agent.monitor.events import DriftEvent
from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from tests.support.monitors import Rig, settings

FAULTS = ["bearing", "leak", "clog"]
KEYS = {"labels": FAULTS, "context": [], "learner": {"memory_budget": 2**19}}
BEARING, LEAK, UNKNOWN = {"vib": 12}, {"flow": -12}, {"temp": 12}


class Workshop(Rig):
    """After a complete baseline. `keys` are its settings."""

    def __init__(self, seed=0, sound=800, **keys):
        self.keys, self.history, self.orders, self.advisories = KEYS | keys, SqliteHistory(None, 2**22), 0, []
        super().__init__(Monitor(settings(**self.keys), self.history), seed, interval=600)
        self.run(sound)

    def send(self, readings, labels=np.nan):
        outcome = super().send(readings, labels)
        drifts = (event for event in outcome.events if isinstance(event, DriftEvent))
        self.advisories += [(event.kind, event.moved) for event in drifts if event.kind != "input"]
        return outcome

    def trouble(self, **shifts):
        """One that is repaired, and the day that a repeated alarm lingers. Returns its times."""
        times = self.run(80, **shifts)
        self.run(160)
        return times

    def order(self, times, *faults):
        self.orders += 1
        label = Label(f"wo-{self.orders}", *times, dict.fromkeys(faults, True))
        self.monitor.label(label)
        self.monitor.finish_training()
        return label

    def teach(self, *faults, **shifts):
        return self.order(self.trouble(**shifts), *faults)

    def alarms(self, **shifts):
        """Those that a trouble raises."""
        self.monitor.finish_training()
        self.raised()
        self.trouble(**shifts)
        return set(self.raised())

    def names(self, **shifts):
        return self.alarms(**shifts) & set(self.monitor.settings.labels)

    def restart(self, **keys):
        self.keys |= keys
        saved = {part: self.monitor.save(part) for part in Monitor.PARTS}
        self.monitor = Monitor(settings(**self.keys), self.history, saved=saved)


def taught(seed=0, **keys):
    """It has had one order for `bearing` and one for `leak`."""
    shop = Workshop(seed, **keys)
    shop.teach("bearing", **BEARING)
    shop.teach("leak", **LEAK)
    return shop
