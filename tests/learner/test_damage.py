"""A checkpoint that was altered and given a good checksum is refused, or is a model that is safe to run.

A bad index may pass unseen in the normal build: scripts/test-checked.sh runs these where it raises.
"""

import json
import os
import tracemalloc
import zlib
from functools import cache

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from ihomer_lite import LEARNERS, from_bytes
from tests.support.learners import FEATURES, LABELS, episodes, in_range, new, resealed
from tests.support.streams import names

pytestmark = [
    pytest.mark.parametrize("compact", [False, True], ids=["full", "compact"]),
    pytest.mark.parametrize("learner", LEARNERS),
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning", "ignore::RuntimeWarning"),
]
THOROUGH = os.environ.get("IHOMER_CHECKED") == "1"
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    max_examples=20 if THOROUGH else 4,
)
WAYS = ("lowest", "highest", "anything", "a few", "zero")
seeds = st.integers(0, 2**32)
plain = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=5)
values = st.recursive(
    plain | st.integers(0, 70) | st.binary(max_size=5) | st.sampled_from([*LEARNERS, *FEATURES, *LABELS]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(FEATURES), inner, max_size=3),
    max_leaves=6,
)


@cache
def checkpoint(learner, compact=False):
    """Saved soon after a change of meaning, and shortly before IHomerPlus reviews its clusters and views."""
    model, (X, Y) = new(learner), episodes(1500)
    Y[1200:, :3] = Y[1200:, [1, 2, 0]]
    model.learn(X, Y)
    return model.to_bytes(compact)


def refused_or_safe(data, reshape=True):
    """Returns whether it loaded."""
    try:
        model = from_bytes(data)
    except ValueError:
        return False
    X, Y = episodes(100, seed=3)
    X[::7, 1] = Y[::5, 0] = np.nan
    X, Y = X[:, np.arange(len(model.features)) % 5], Y[:, np.arange(len(model.labels)) % 5]
    json.dumps(model.describe(), allow_nan=False)
    if reshape:
        assert in_range(model.reshaped(labels=[*model.labels[1:], "another"]).predict(X[:5])[0])
    assert in_range(model.test_then_train(X, Y, delay=3)[0])
    model.take_drifts(), model.to_bytes(compact=True)
    return True


def spoil(model, name, way, rng):
    """Give an array values that its own range allows, for those get past the loader."""
    field, array = model._table[name], model._arrays[name]
    if array.dtype.kind == "f":
        low, high = field.low, field.high
        sizes = rng.choice([-1, 1], array.shape) * 10 ** rng.uniform(-40, 30, array.shape)
        anything = np.where(rng.random(array.shape) < 0.5, sizes, rng.normal(size=array.shape)).clip(
            low, high
        )
        anything[rng.random(array.shape) < 0.1 * field.gaps] = np.nan
    else:
        low, high = (
            max(int(field.low), np.iinfo(array.dtype).min),
            min(int(field.high), np.iinfo(array.dtype).max),
        )
        anything = rng.integers(
            low, min(high, rng.choice([2000, 2**62])), array.shape, array.dtype, endpoint=True
        )
    few = np.where(rng.random(array.shape) < max(0.05, 1 / max(array.size, 1)), anything, array)
    array[...] = dict(zip(WAYS, (low, high, anything, few, min(max(0, low), high)), strict=True))[way]


def saved_names(model):
    return [name for name, field in model._table.items() if field.saved != "never"]


def test_each_array_at_its_limits(learner, compact):
    rng, loaded = np.random.default_rng(0), []
    for index, name in enumerate(saved_names(new(learner))):
        ways = (
            WAYS[:3] if THOROUGH and not compact else [WAYS[index % 3]] * (THOROUGH or index % 2 == compact)
        )
        for way in ways:
            model = from_bytes(checkpoint(learner))
            spoil(model, name, way, rng)
            print(name, way)  # shown on a failure
            loaded.append(refused_or_safe(model.to_bytes(compact), reshape=name.startswith("memory.")))
    assert np.mean(loaded) > 0.8  # or little has been put to the test


@seeded
@given(seed=seeds, share=st.sampled_from([0.05, 0.2, 0.5, 1]))
def test_many_arrays_at_once(learner, compact, seed, share):
    model, rng = from_bytes(checkpoint(learner)), np.random.default_rng(seed)
    for name in saved_names(model):
        if rng.random() < share:
            spoil(model, name, rng.choice(WAYS), rng)
    refused_or_safe(model.to_bytes(compact))


@seeded
@given(seed=seeds, patch=st.binary(max_size=16), resize=st.sampled_from([0, 0, 0, -1, 4]))
def test_any_bytes_in_an_array(learner, compact, seed, patch, resize):
    rng = np.random.default_rng(seed)

    def change(parts):
        name = rng.choice(list(parts[3]))
        data = bytearray(zlib.decompress(parts[3][name]) if compact else parts[3][name])
        start = rng.integers(max(len(data) - len(patch), 0) + 1)
        data[start : start + max(len(patch) - resize, 0)] = patch
        parts[3][name] = zlib.compress(data) if compact else bytes(data)

    refused_or_safe(resealed(checkpoint(learner, compact), change))


@settings(seeded, max_examples=3 * seeded.max_examples)
@given(part=st.sampled_from([2, 2, 2, 3]), place=st.integers(0, 200), value=values, drop=st.booleans())
def test_any_value_for_a_setting_or_an_array(learner, compact, part, place, value, drop):
    def change(parts):
        keys = [*parts[part], "surplus"]
        key = keys[place % len(keys)]
        parts[part][key] = value
        if drop and place % 3 == 0:
            del parts[part][key]

    refused_or_safe(resealed(checkpoint(learner, compact), change))


@pytest.mark.parametrize(
    "change",
    [
        lambda parts: parts[2].update(memory_budget=2**30, features=names("x", 2000)),
        lambda parts: parts[2].update(memory_budget=2**30, features=names("x", 200), labels=names("y", 200)),
        lambda parts: parts[2].update(memory_budget=2**40),
        lambda parts: parts[3].update(dict.fromkeys(parts[3], deflated_zeros())),
    ],
    ids=["features", "labels", "budget", "inflation"],
)
def test_a_small_checkpoint_that_claims_a_huge_model_is_refused_before_it_is_allocated(
    learner, compact, change
):
    data = resealed(checkpoint(learner, compact), change)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="checkpoint"):
            from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(data) + 4 * 2**20
    finally:
        tracemalloc.stop()


@cache
def deflated_zeros():
    return zlib.compress(bytes(2**25))
