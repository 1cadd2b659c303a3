"""No one timestamp, backlog or stopped clock moves an asset's time, baseline, shelf or history for good."""

import numpy as np
import pytest
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.monitors import START
from tests.support.sender import DAY, HOUR, Sender

YEAR = 365 * DAY
BASELINE = 30 * DAY  # never complete, so that its progress shows the running time
counts = st.integers(1, 60)


class Clocks(RuleBasedStateMachine):
    """`running` is the time that frames truly stand for, and `slack` what each upset may have cost."""

    @initialize(interval=st.sampled_from([1, 10, 60]))
    def start(self, interval):
        self.sender = Sender(interval, baseline={"duration": BASELINE, "frames": 20})
        self.running, self.slack, self.shelf_ends = 0, 2 * interval, None
        self.earliest = self.latest = START
        self.live(30)

    def rows(self, count):
        self.running += count * self.sender.interval
        rows = self.sender.rows(count)
        self.earliest, self.latest = min(self.earliest, rows[0, 0]), max(self.latest, rows[-1, 0])
        return rows

    def recover(self, slack=0):
        self.slack += slack
        self.live(8)

    @rule(count=counts)
    def live(self, count):
        self.sender.send(self.rows(count))

    @rule(stamp=st.sampled_from([1.1e9, 4e9, 0, -1, 1e18, np.nan]))
    def absurd_stamp(self, stamp):
        rows = self.rows(1)
        rows[0, 0] = stamp
        self.earliest, self.latest = min(self.earliest, rows[0, 1]), max(self.latest, rows[0, 1])
        self.sender.send(rows)
        self.recover(10 * self.sender.interval + 60)

    @rule(shift=st.sampled_from([-YEAR, -DAY, -HOUR, 5 * HOUR, 3 * DAY, 9 * YEAR]))
    def stray_stamp(self, shift):
        rows = self.rows(1)
        rows[0, 0] += shift
        self.sender.send(rows)
        self.recover(10 * self.sender.interval + 60)

    @rule(count=counts, each=st.sampled_from([1, 2, 3, 20]), age=st.sampled_from([DAY, 10 * DAY]))
    def backlog(self, count, each, age):
        rows = self.rows(count)
        self.running += count * each * self.sender.interval * (each > 3)  # It was running then too.
        self.earliest = min(self.earliest, rows[0, 0] - age)
        self.sender.among_backlog(rows, age, each)
        self.recover(self.sender.interval)

    @rule(count=st.integers(1, 400))
    def stopped_clock(self, count):
        rows = self.rows(count)
        rows[:, 0] = rows[0, 0]
        self.sender.send(rows)
        self.recover()

    @rule(seconds=st.sampled_from([300, 2 * HOUR, 3 * DAY]))
    def outage(self, seconds):
        self.sender.wall += seconds
        self.running += 20 * self.sender.interval + 60
        self.live(40)  # Gaps that come more often are the sender's pace.

    @rule(offset=st.sampled_from([0, -HOUR, HOUR]))
    def clock_is_set(self, offset):
        self.sender.offset = offset
        self.recover(5 * self.sender.interval)

    @rule(on_delay=st.integers(1, 4))
    def restart(self, on_delay):
        self.sender.restart(alarms={"on_delay": on_delay})

    @precondition(lambda self: self.shelf_ends is None)
    @rule(seconds=st.sampled_from([HOUR, DAY, 7 * DAY]))
    def shelve(self, seconds):
        self.sender.monitor.shelve("limit:temp", seconds)
        self.shelf_ends, self.slack_before = self.sender.wall + seconds, self.slack

    @invariant()
    def the_assets_time_is_the_senders(self):
        assert self.sender.monitor.state().ts == pytest.approx(self.sender.wall + self.sender.offset, abs=1)

    @invariant()
    def a_shelf_lasts_as_long_as_it_was_meant_to(self):
        if self.shelf_ends is not None:
            shelved, slack = self.sender.monitor.state().shelved, self.slack - self.slack_before
            left = self.shelf_ends - self.sender.wall
            assert left > -slack - 1 if shelved else left < slack + 1
            self.shelf_ends = self.shelf_ends if shelved else None

    @invariant()
    def the_baseline_counts_only_true_running(self):
        assert self.sender.monitor.state().progress * BASELINE <= self.running + self.slack

    @invariant()
    def the_history_holds_only_true_times(self):
        first, last = self.sender.history.span()
        assert self.earliest - 1 <= first <= last <= self.latest + 1

    @invariant()
    def nothing_fails_or_alarms(self):
        assert not self.sender.failures
        assert not self.sender.monitor.state().alarms


TestClocks = Clocks.TestCase
TestClocks.settings = hypothesis_settings(
    max_examples=60, stateful_step_count=25, derandomize=True, deadline=None, database=None
)
