"""Known faults never become normal. An order's answer, or a later message, says what it taught."""

from contextlib import suppress
from itertools import pairwise

import numpy as np
from hypothesis import Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from tests.support.monitors import START, settings

INTERVAL, YEAR = 600, 365 * 86400
LEVELS, SIGMAS = np.array([1000, 60, 2.0]), np.array([5, 0.5, 0.1])
FAULT = 12  # sigmas of `vib`
CONFIG = {
    "channels": ["speed", "temp", "vib"],
    "labels": ["bearing", "leak"],
    "context": [],
    "baseline": {"frames": 200},
    "run": {"channel": "speed", "above": 300},
    "learner": {"memory_budget": 2**18},
}
CHANGES = [{}, {"derived": {"twice": "2 * vib"}}, {"windows": {"vib": 5}}, {"context": ["speed"]}]
lengths = st.sampled_from([5, 60, 250])


class Twins:
    """Two monitors that are given the same, one in whole batches and one in random pieces."""

    def __init__(self, rng):
        self.rng, self.settings = rng, settings(**CONFIG)
        self.histories = [SqliteHistory(None, 2**22) for _ in range(2)]
        self.monitors = [Monitor(self.settings, history) for history in self.histories]

    def call(self, method, *arguments):
        results = []
        for monitor in self.monitors:
            try:
                results.append(getattr(monitor, method)(*arguments))
            except InputError as error:
                results.append(error)
        assert repr(results[0]) == repr(results[1])
        if isinstance(results[0], InputError):
            raise results[0]
        return results[0]

    def process(self, frames):
        whole, in_pieces = self.monitors
        cuts = np.unique([0, *self.rng.integers(len(frames), size=6), len(frames)])
        parts = [in_pieces.process(frames[a:b]) for a, b in pairwise(cuts)]
        outcome = whole.process(frames)
        assert outcome.events == [event for part in parts for event in part.events]
        return outcome

    def start(self, saved):
        self.monitors = [Monitor(self.settings, history, saved=saved) for history in self.histories]

    def saved(self):
        return {part: self.monitors[0].save(part) for part in Monitor.PARTS}


class Learning(RuleBasedStateMachine):
    """Every spell of the fault is reported sooner or later, in one way or another."""

    @initialize(seed=st.integers(0, 9), sound=st.sampled_from([0, 90, 500]))
    def install(self, seed, sound):
        self.rng = np.random.default_rng(seed)
        self.twins, self.now = Twins(self.rng), START
        self.told, self.unreported, self.mistyped = {}, [], []
        if sound:
            self.send(sound)

    def send(self, count, vib=0, speed=1000, label=np.nan):
        ts = self.now + INTERVAL * np.arange(1, count + 1)
        readings = LEVELS + SIGMAS * (self.rng.standard_normal((count, 3)) + np.array([0, 0, vib]))
        readings[:, 0] *= speed / 1000
        self.now = float(ts[-1])
        outcome = self.twins.process(Frames(ts, ts, readings, np.tile([label, np.nan], (count, 1))))
        self.told |= {report.id: report for report in self.twins.call("take_label_reports")}
        return outcome

    def order(self, start, end, fault="bearing", amending=None):
        name = amending or f"wo-{len(self.told)}"
        self.twins.call("amend" if amending else "label", Label(name, start, end, {fault: True}))
        self.told[name] = self.twins.call("label_report", name)
        return name

    @rule(count=lengths, speed=st.sampled_from([1000, 1000, 0]))
    def sound_or_stopped(self, count, speed):
        self.send(count, speed=speed)

    @rule(count=lengths)
    def fault_with_labelled_frames(self, count):
        self.send(count, FAULT, label=1)

    @rule(count=lengths, dismissed=st.booleans())
    def fault_that_is_reported_late(self, count, dismissed):
        start = self.now + INTERVAL
        self.send(count, FAULT)
        if dismissed:
            with suppress(InputError):
                self.twins.call("dismiss", "abnormal")
        self.unreported.append((start, self.now))

    @precondition(lambda self: self.unreported)
    @rule()
    def late_order(self):
        self.order(*self.unreported.pop())

    @rule(count=lengths, end_known=st.booleans(), meanwhile=st.sampled_from([None, "dismiss", "rebaseline"]))
    def fault_with_an_open_order(self, count, end_known, meanwhile):
        start, end = self.now + INTERVAL, self.now + INTERVAL * (10 + count)
        self.send(10, FAULT)
        name = self.order(start, end if end_known else end + YEAR)
        assert "open" in self.told[name].message or self.told[name].outcome == "pending"
        if meanwhile:
            with suppress(InputError):
                self.twins.call(meanwhile, *["abnormal"] * (meanwhile == "dismiss"))
        self.send(count, FAULT)
        if not end_known:
            assert (
                any(name in problem for problem in self.twins.monitors[0].problems.values()) or self.mistyped
            )
            self.order(start, end, amending=name)

    @rule(back=st.sampled_from([INTERVAL, YEAR]), ahead=st.sampled_from([0, YEAR]))
    def mistyped_order(self, back, ahead):
        self.send(3)
        self.mistyped.append(self.order(self.now - back, self.now + ahead, "leak"))

    @precondition(lambda self: self.mistyped)
    @rule()
    def retract(self):
        name = self.mistyped.pop()
        self.twins.call("retract", name)
        self.told[name] = self.twins.call("label_report", name)

    @rule(change=st.sampled_from(CHANGES))
    def restart(self, change):
        self.twins.settings = settings(**CONFIG | change)
        self.twins.start(self.twins.saved())

    @precondition(lambda self: self.unreported)
    @rule()
    def killed_just_after_an_order(self):
        saved = self.twins.saved()
        self.late_order()
        self.twins.start(saved)

    def teardown(self):
        if not hasattr(self, "twins"):
            return
        while self.unreported:
            self.late_order()
        while self.mistyped:
            self.retract()
        self.send(700)
        monitor = self.twins.monitors[0]
        assert "abnormal" not in monitor.state().alarms
        assert abs(monitor.trend().channels["vib"].expected - LEVELS[2]) < SIGMAS[2]
        assert not monitor.problems
        for name, report in self.told.items():
            assert report.outcome == monitor.label_report(name).outcome != "pending"
        assert self.send(10, FAULT / 2).abnormal[-1]


TestLearning = Learning.TestCase
TestLearning.settings = hypothesis_settings(
    derandomize=True,
    deadline=None,
    max_examples=20,
    stateful_step_count=8,
    phases=[Phase.generate],
    database=None,
)
