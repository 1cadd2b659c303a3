"""Memory follows the configured budgets, never a message's shape or a change of config."""

import tracemalloc
from contextlib import contextmanager

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from tests.support.registry import Assets

BUDGET = 2**21
PUMPS = [f"pump{number}" for number in range(8)]
WIDE = {"channels": [f"c{number}" for number in range(512)], "context": []}


@contextmanager
def growth_under(limit):
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    yield
    assert tracemalloc.get_traced_memory()[1] - before < limit


class Device(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        tracemalloc.start()
        self.assets, self.changes = Assets(), 0
        self.write(["temp"], BUDGET)
        self.assets.run(self.assets.start())

    def write(self, channels, budget):
        pump = {"channels": channels, "labels": ["leak"], "learner": {"memory_budget": budget}}
        self.assets.write({"wide": WIDE} | dict.fromkeys(PUMPS, pump | {"horizon": self.changes}))

    @rule(count=st.sampled_from([3000, 1, 300]), readings=st.sampled_from([1, 3]))
    def message(self, count, readings):
        frames = [{f"c{each}": number % 7 for each in range(readings)} for number in range(count)]
        asset = self.assets.registry.assets["wide"]
        before = asset.monitor.frames
        with growth_under(20e6):  # As one array, 3,000 frames would be 12 MB, and it is copied several times.
            self.assets.run(self.assets.feed("wide", frames))
        assert asset.monitor.frames == before + count

    @rule(channels=st.sampled_from([["temp"], ["temp", "vib"]]), less=st.sampled_from([0, 2**16]))
    def change_every_pump(self, channels, less):
        self.changes += 1
        self.write(channels, BUDGET - less)
        with growth_under(4 * BUDGET):
            self.assets.run(self.assets.reload())

    def teardown(self):
        tracemalloc.stop()
        self.assets.close()


TestDevice = Device.TestCase
TestDevice.settings = settings(
    max_examples=2, stateful_step_count=4, derandomize=True, deadline=None, phases=[Phase.generate]
)
