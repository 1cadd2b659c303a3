"""What holds for every learner."""

import copy
import doctest
import json
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from ihomer_lite import LEARNERS, LateLabels, from_bytes
from tests.support.learners import FEATURES, LABELS, episodes, in_range, new, patchy, stream, trained
from tests.support.monitors import Rig, settings
from tests.support.streams import f1, names

pytestmark = [pytest.mark.parametrize("learner", LEARNERS), pytest.mark.filterwarnings("error")]


def skill(model, X=None):
    """The least F1, on fresh rows, among the common labels that the model has."""
    fresh, Y = stream(1000, seed=1)
    X = fresh if X is None else X
    columns = [
        X[:, FEATURES.index(name)] if name in FEATURES else X[:, 0] * np.nan for name in model.features
    ]
    decided = dict(zip(model.labels, model.predict(np.column_stack(columns))[1].T, strict=True))
    return min(f1(Y[:, index], decided[name]) for index, name in enumerate(LABELS[:3]) if name in decided)


def test_the_docstring_example_runs(learner):
    results = doctest.testmod(sys.modules[LEARNERS[learner].__module__])
    assert results.attempted and not results.failed


def test_it_learns_and_says_from_what(learner):
    model = trained(learner)
    assert skill(model) > 0.8
    description = json.loads(json.dumps(model.describe(), allow_nan=False))
    assert (description["learner"], description["rows_learnt"]) == (learner, 1500)
    assert description["top_features"]["low"][0][0] == "b"
    assert {name for name, _ in description["top_features"]["both"][:2]} == {"a", "c"}
    assert description["top_features"]["never"] == []


def test_probabilities_are_in_range_and_about_right_from_the_first_row(learner):
    X, Y = stream(3000)
    probabilities, decisions = new(learner).test_then_train(X, Y, delay=20)
    assert in_range(probabilities) and decisions.dtype == bool
    assert not decisions[:21].any() and not decisions[:, LABELS.index("never")].any()
    assert np.abs((probabilities - Y)[1000:].mean(axis=0)).max() < 0.03


def test_shuffled_labels_teach_nothing(learner):
    X, Y = stream(2000)
    Y = np.random.default_rng(1).permutation(Y)
    probabilities, _ = new(learner).test_then_train(X, Y)
    assert all(abs(np.corrcoef(probabilities[:, i], Y[:, i])[0, 1]) < 0.08 for i in range(4))


def test_no_label_reaches_a_prediction_before_its_time(learner):
    X, Y = stream(400)
    other = np.vstack([Y[:300], 1 - Y[300:]])
    first, second = (new(learner).test_then_train(X, labels, delay=20)[0] for labels in (Y, other))
    assert np.array_equal(first[:321], second[:321])
    assert not np.array_equal(first[321:], second[321:])


def test_missing_features_are_passed_over(learner):
    model, (X, _) = new(learner), stream(1000, seed=1)
    assert in_range(model.test_then_train(*patchy(2000))[0])
    X[:, 4] = np.nan
    assert skill(model, X) > 0.75
    assert in_range(model.predict(X * np.nan)[0])


def test_an_unknown_label_is_not_a_false_one(learner):
    X, Y = stream(3000)
    Y[np.random.default_rng(1).random(3000) < 0.7, 0] = np.nan
    model = new(learner)
    model.learn(X, Y)
    assert skill(model) > 0.8


def test_predicting_and_unlabelled_rows_change_nothing(learner):
    model, (X, Y) = trained(learner, 300), stream(50)
    before = model.to_bytes()
    model.predict(X), model.learn(X, Y * np.nan), model.describe(), model.to_bytes(compact=True)
    assert model.to_bytes() == before


@pytest.mark.parametrize("spike", [1e9, -1e17, 1e30, np.inf])
def test_spikes_poison_nothing(learner, spike):
    X, Y = stream(2000)
    X[0] = X[5::97, 0] = X[50::301] = spike
    model = new(learner)
    assert in_range(model.test_then_train(X, Y)[0])
    assert skill(from_bytes(model.to_bytes())) > 0.75


def test_constant_channels_poison_nothing(learner):
    model, (X, Y), (fresh, _) = new(learner), stream(1500), stream(1000, seed=1)
    X[:, 3:] = fresh[:, 3:] = 7
    X[:300], Y[:300] = X[0], Y[0]
    assert in_range(model.test_then_train(X, Y)[0])
    assert skill(from_bytes(model.to_bytes()), fresh) > 0.8


def test_faults_outlast_a_long_healthy_stretch(learner):
    model, (X, Y), (later, truth) = new(learner), episodes(1000), episodes(1000, seed=1)
    model.learn(X, Y)
    model.learn(np.random.default_rng(2).normal(size=(10_000, 5)), np.zeros((10_000, 5)))
    assert (model.predict(later)[1] == truth).all(axis=1).mean() > 0.95


def test_a_change_of_meaning_is_reported_and_learnt_and_nothing_before_it(learner):
    model, (X, Y) = new(learner), episodes(5000)
    Y[2500:, :3] = Y[2500:, [1, 2, 0]]
    _, decisions = model.test_then_train(X, Y, delay=30)
    alarms = [drift for drift in model.take_drifts() if drift.kind == "concept"]
    assert 1 <= len(alarms) <= 2 and 2500 < alarms[0].row < 3000
    assert set(alarms[0].labels) <= set(LABELS[:3])
    assert (decisions == Y)[3500:].all(axis=1).mean() > 0.95


@pytest.mark.parametrize(("features", "labels"), [(1, 1), (2, 32), (30, 8), (300, 1), (300, 8), (80, 32)])
def test_every_shape_fits_the_default_budget_and_learns(learner, features, labels):
    model = LEARNERS[learner](map(str, range(features)), map(str, range(labels)))
    Y = np.random.default_rng(0).random((400, 1)) < 0.3
    X = np.random.default_rng(1).normal(size=(400, features)) + 6 * Y
    _, decisions = model.test_then_train(X, np.tile(Y, labels))
    assert (decisions == Y)[200:].mean() > 0.95
    assert sum(array.nbytes for array in model._arrays.values()) <= model.nbytes <= 4 * 2**20


def smallest(learner, features, labels):
    """A model with the budget that the refusal of a tiny one suggests."""
    with pytest.raises(ValueError, match="would do") as refusal:
        LEARNERS[learner](features, labels, memory_budget=1000)
    return LEARNERS[learner](features, labels, memory_budget=int(str(refusal.value).split()[-3]))


def test_the_smallest_budget_still_learns(learner):
    model = smallest(learner, FEATURES, LABELS)
    model.learn(*stream(1500))
    assert skill(model) > 0.7


def test_a_larger_shape_works_with_the_budget_that_it_asks_for(learner):
    model, rng = smallest(learner, names("x", 500), names("y", 60)), np.random.default_rng(0)
    assert in_range(model.test_then_train(rng.normal(size=(6, 500)), rng.random((6, 60)) < 0.1)[0])
    assert model.nbytes <= model.memory_budget


def test_memory_is_constant_and_freed_with_the_model(learner):
    model, (X, Y) = trained(learner), stream(3000, seed=2)
    nbytes, block = model.nbytes, weakref.ref(model._arrays["row.raw"].base)
    tracemalloc.start()
    model.learn(X, Y)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model.nbytes == nbytes and kept < 24_000
    del model
    assert block() is None


def test_arrays_and_dicts_agree(learner):
    X, Y = patchy(400)
    whole, model = new(learner), new(learner)
    probabilities, decisions = whole.test_then_train(X, Y)
    for row in range(400):
        x = {name: value for name, value in zip(FEATURES, X[row], strict=True) if not np.isnan(value)}
        y = {name: value == 1 for name, value in zip(LABELS, Y[row], strict=True) if not np.isnan(value)}
        assert [p[True] for p in model.predict_proba_one(x).values()] == probabilities[row].tolist()
        assert list(model.predict_one(x).values()) == decisions[row].tolist()
        if row % 3 == 0:
            model.predict_one({"a": 9.0})
        model.learn_one(x, y)
    assert model.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.broadcast_to(array, array.shape),
        lambda array: array.astype(">f4"),
        lambda array: array.astype(bool if array.max() == 1 else np.int16),
        np.ndarray.tolist,
    ],
    ids=["by-column", "strided", "backwards", "read-only", "big-endian", "integers", "lists"],
)
def test_any_memory_order_or_type_gives_the_same(learner, convert):
    X, Y = stream(150)
    expected, _ = new(learner).test_then_train(X.round(), Y)
    assert np.array_equal(new(learner).test_then_train(convert(X.round()), convert(Y))[0], expected)


@pytest.mark.parametrize("delay", [0, 37])
def test_the_size_of_the_batches_does_not_matter(learner, delay):
    X, Y = patchy(1200)
    whole, pieces = new(learner), new(learner)
    expected, _ = whole.test_then_train(X, Y, delay)
    late, released = LateLabels(pieces), np.maximum(np.arange(1, 1201) - delay, 0)
    cuts = np.split(np.arange(1200), [1, 2, 3, 3, 50, 51, 700])
    assert np.array_equal(np.vstack([late.step(X[i], Y[i], released[i])[0] for i in cuts]), expected)
    assert whole.to_bytes() == pieces.to_bytes()
    assert np.array_equal(np.vstack([pieces.predict(X[i])[0] for i in cuts]), whole.predict(X)[0])


@pytest.mark.parametrize("cut", [0, 5, 700, 1300])
def test_a_checkpoint_resumes_exactly_even_in_the_midst_of_a_drift(learner, cut):
    X, Y = episodes(1800)
    X[::7, 1] = Y[::50, 0] = np.nan
    Y[1000:, :3] = Y[1000:, [1, 2, 0]]
    model = new(learner, recall_bias=0.3, seed=5)
    model.learn(X[:cut], Y[:cut])
    twins = from_bytes(model.to_bytes()), copy.deepcopy(model)
    expected = model.test_then_train(X[cut:], Y[cut:], delay=9)
    for twin in twins:
        assert np.array_equal(twin.test_then_train(X[cut:], Y[cut:], delay=9), expected)
        assert twin.to_bytes() == model.to_bytes()


def test_a_compact_checkpoint_is_smaller_and_goes_on_learning(learner):
    model = trained(learner)
    data = model.to_bytes(compact=True)
    assert len(data) < len(model.to_bytes()) / 2
    twin = from_bytes(data)
    assert skill(twin) > skill(model) - 0.03
    twin.learn(*stream(1000, seed=3))
    assert skill(twin) > 0.8


@pytest.mark.parametrize("compact", [False, True])
def test_a_cut_or_flipped_checkpoint_is_refused(learner, compact):
    data = trained(learner, 50).to_bytes(compact)
    for place in np.linspace(0, len(data) - 1, 40, dtype=int):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 16]) + data[place + 1 :]):
            with pytest.raises(ValueError, match="checkpoint"):
                from_bytes(damaged)


def test_reshaping_keeps_what_was_known_of_the_names_that_stay(learner):
    model = trained(learner)
    before = model.to_bytes()
    assert skill(model.reshaped(["c", "a", "b"], ["both", "high"])) > 0.8
    assert skill(model.reshaped(["new", *FEATURES], ["other", *LABELS])) > 0.8
    assert skill(model.reshaped(memory_budget=2**20, max_depth=2)) > 0.8
    assert model.reshaped().to_bytes() == model.to_bytes() == before


def test_a_label_that_left_is_forgotten_and_can_be_learnt_again(learner):
    model = trained(learner).reshaped(labels=LABELS[1:]).reshaped(labels=LABELS)
    X, Y = stream(1500, seed=2)
    assert not model.predict(X)[1][:, 0].any()
    model.learn(X, Y)
    assert skill(from_bytes(model.to_bytes())) > 0.8


@pytest.mark.parametrize("frames", [4, 600])
def test_one_work_order_each_names_two_faults_under_the_monitor(learner, frames, request):
    faults = {"bearing": {"vib": 12, "temp": 5}, "leak": {"flow": -12}}
    history = SqliteHistory(None, 2**24)
    request.addfinalizer(history.close)
    rig = Rig(Monitor(settings(labels=list(faults), learner={"name": learner}), history))
    rig.run(600)
    for fault, shifts in faults.items():
        order = Label(fault, *rig.run(frames, **shifts), {fault: True})
        rig.run(300), rig.monitor.label(order), rig.run(100)
    rig.raised(), rig.run(2000)
    assert rig.raised() == []
    for fault, shifts in faults.items():
        rig.run(40, **shifts), rig.run(100)
        assert set(rig.raised()) - {"abnormal"} == {fault}


def test_the_stored_rows_and_the_reference_can_be_read_back(learner):
    model, (X, Y) = new(learner), stream(50)
    model.learn(X, Y)
    model.reference = {FEATURES[0]: (70.0, 2.0)}
    np.testing.assert_allclose(model.exemplars()[0], X, rtol=1e-6)
    assert np.array_equal(model.exemplars()[1], Y)
    assert from_bytes(model.to_bytes(compact=True)).reference == model.reference
    assert (model.feature_space, model.reshaped(features=FEATURES[1:]).feature_space) == ("baseline", "raw")
