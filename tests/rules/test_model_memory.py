"""Memory follows the configured budget, whatever is done to a model and whatever is pushed."""

import contextlib
import random
import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from agent.errors import InputError
from agent.protocol.checkpoints import PUSHED_PART_BYTES, PushAssembler, push_commands
from ihomer_lite import IHomerPlus, StoredModel
from tests.support.large_model import LargeModel
from tests.support.learners import new, resealed
from tests.support.site import Site
from tests.support.streams import names

MIB = 2**20


@contextlib.contextmanager
def traced():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def test_the_service_never_holds_much_over_two_copies_of_a_model(agent, listener):
    large = LargeModel(Site(agent, listener), budget=48 * MIB, channels=300, labels=20)
    large.start()
    large.frames()
    with_one_copy = agent.memory()
    for step in random.Random(0).sample(LargeModel.STEPS, len(LargeModel.STEPS)):
        step(large)
        assert large.peak() < with_one_copy + 1.5 * large.budget, step.__name__


@pytest.mark.parametrize("compact", [False, True])
def test_a_model_of_a_larger_budget_is_built_in_the_callers_alone(compact):
    model = IHomerPlus(names("x", 300), names("y", 20), 48 * MIB)
    model.learn(np.random.default_rng(0).normal(size=(20, 300)), np.eye(20))
    data = model.to_bytes(compact)
    with traced():
        assert StoredModel(data).reshaped(memory_budget=4 * MIB).rows_learnt == 20
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB


def test_a_snapshot_is_of_one_moment_and_leaves_out_what_is_unused():
    model, rng = IHomerPlus(names("x", 300), names("y", 20), 48 * MIB), np.random.default_rng(0)
    model.learn(rng.normal(size=(20, 300)), np.eye(20))
    before = model.to_bytes()
    with traced():
        snapshot = model.snapshot()
        assert tracemalloc.get_traced_memory()[1] < model.nbytes / 3
    model.learn(rng.normal(size=(20, 300)), np.eye(20))
    assert (snapshot.nbytes, b"".join(snapshot)) == (len(before), before)


def test_settings_that_would_swell_when_decoded_are_refused():
    data = resealed(new("ihomer").to_bytes(True), lambda parts: parts[2].update(x=[[[]] * 4000] * 500))
    with traced():
        with pytest.raises(ValueError, match="damaged"):
            StoredModel(data)
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB


class Pushes(RuleBasedStateMachine):
    """Pushes begun, resumed, restarted and abandoned, some of them without end."""

    BUDGET = MIB // 2

    def __init__(self):
        super().__init__()
        self.models = [random.Random(seed).randbytes(9 * PUSHED_PART_BYTES) for seed in range(6)]
        self.pushes = [push_commands(f"pump{index % 2}", model) for index, model in enumerate(self.models)]
        tracemalloc.start()
        self.assembler = PushAssembler()

    def add(self, part):
        arrived = msgspec.structs.replace(part, data=bytes(bytearray(part.data)))
        return self.assembler.add(arrived, self.BUDGET)

    @rule(which=st.integers(0, 5), start=st.sampled_from([0, 0, 3, 8]), count=st.integers(1, 9))
    def some_parts(self, which, start, count):
        with contextlib.suppress(InputError):
            for part in self.pushes[which][start : start + count]:
                assert self.add(part) in (None, self.models[which])

    @rule(which=st.integers(0, 5))
    def a_whole_push_succeeds(self, which):
        assert [self.add(part) for part in self.pushes[which]][-1] == self.models[which]

    @rule()
    def an_endless_push_is_refused(self):
        with pytest.raises(InputError, match="over the limit"):
            for index in range(30):
                self.add(msgspec.structs.replace(self.pushes[0][0], index=index, parts=1000))

    @invariant()
    def what_is_held_follows_the_budget(self):
        assert tracemalloc.get_traced_memory()[0] < 3 * self.BUDGET

    def teardown(self):
        tracemalloc.stop()


TestPushes = Pushes.TestCase
TestPushes.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=10, stateful_step_count=15
)
