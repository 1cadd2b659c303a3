"""While frames arrive, an asset is judged, or says that it is not and why. Its fixed limits always are."""

from unittest import mock

import numpy as np
from hypothesis import Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from agent.monitor.alarms.evidence import Explainer
from agent.monitor.baseline.baseline import Baseline
from agent.monitor.faults.model import FaultModel
from agent.monitor.signals.features import Features
from agent.store.history import SqliteHistory
from tests.support.sender import DAY, Sender

GATED = {
    "labels": ["bearing"],
    "learner": {"memory_budget": 2**18},
    "context": [],
    "run": {"channel": "speed", "above": 300, "longest_stop": "2h"},
    "regime": {"channel": "speed", "edges": [1200]},
}
FRAMES = 900  # two and a half hours
SPEEDS = {
    "steady": 1000,
    "hovering": 1200,
    "swinging": np.where(np.arange(FRAMES) // 3 % 2, 1000, 1400),
    "short runs": np.where(np.arange(FRAMES) // 20 % 2, 1000, 0),
    "dead at zero": 0,
    "silent": np.nan,
    "error value": -32768,
}
PARTS = [
    (Baseline, "judge"),
    (Baseline, "settle"),
    (Baseline, "escalations"),
    (FaultModel, "room"),
    (FaultModel, "predict"),
    (Features, "compute"),
    (SqliteHistory, "append"),
    (Explainer, "__call__"),
]
clocks = st.sampled_from(["sound", "stopped", "backlog", "none"])


class Watching(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def learn(self, seed):
        self.sender = Sender(seed=seed, **GATED)
        self.sender.run(450), self.sender.run(460, speed=1400)

    def send(self, rows, clock, broken):
        if clock in ("stopped", "none"):
            rows[:, 0] = rows[0, 0] if clock == "stopped" else np.nan
        if clock == "backlog":
            rows, send = rows[:300], lambda rows: self.sender.among_backlog(rows, DAY)
            self.sender.wall = rows[-1, 1]
        else:
            send = self.sender.send
        if broken:
            with mock.patch.object(*broken, side_effect=MemoryError):
                send(rows)
        else:
            send(rows)

    def recover(self):
        """Long enough for every alarm to clear, and for every failure to be forgotten."""
        self.sender.wall += DAY
        self.sender.run(FRAMES)
        assert not {"not-judged", "limit:temp"} & {*self.sender.monitor.state().alarms}
        assert not self.sender.problems

    @rule(count=st.integers(1, 100))
    def stop(self, count):
        self.sender.run(count, speed=0)
        assert self.sender.monitor.state().condition == "stopped"

    @rule(on_delay=st.integers(1, 4), deadband=st.sampled_from([0, 0.1]))
    def restart(self, on_delay, deadband):
        self.sender.restart(alarms={"on_delay": on_delay, "deadband": deadband})

    @rule(speed=st.sampled_from(list(SPEEDS)), clock=clocks, broken=st.none() | st.sampled_from(PARTS))
    def a_fault_is_called_out_or_said_to_be_unwatched(self, speed, clock, broken):
        clock = "sound" if clock == "backlog" and speed != "steady" else clock
        self.send(self.sender.rows(FRAMES, vib=9, speed=SPEEDS[speed]), clock, broken)
        state, problems = self.sender.monitor.state(), self.sender.monitor.problems
        problems.pop("clock", None)  # which is no reason to miss a fault
        found = "abnormal" in state.alarms and (self.sender.monitor.trend().channels["vib"].severity or 0) > 1
        assert found or "not-judged" in state.alarms or problems
        assert found or broken or speed not in ("steady", "hovering")
        self.recover()

    @rule(
        speed=st.sampled_from(["steady", "hovering", "swinging", "silent", "error value"]),
        clock=clocks,
        broken=st.none() | st.sampled_from(PARTS),
    )
    def a_limit_is_never_silenced(self, speed, clock, broken):
        self.send(self.sender.rows(FRAMES, temp=150, speed=SPEEDS[speed]), clock, broken)
        assert "limit:temp" in self.sender.monitor.state().alarms
        self.recover()


TestWatching = Watching.TestCase
TestWatching.settings = hypothesis_settings(
    max_examples=25,
    stateful_step_count=8,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
)
