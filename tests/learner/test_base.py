"""The interface that every learner inherits, exercised through IHomerPlus."""

import copy
import doctest
import json
import subprocess
import sys
import weakref
import zlib

import msgpack
import numpy as np
import pytest

import ihomer_lite
from ihomer_lite import IHomerPlus, LateLabels, from_bytes

FEATURES, LABELS = ["a", "b", "c", "d"], ["high", "ring", "never"]


def stream(rows, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 4))
    Y = np.column_stack([X[:, 0] > 0.5, np.hypot(X[:, 1], X[:, 2]) > 1.5, np.zeros(rows)]).astype(float)
    return X * [1, 1000, 0.001, 1] + [0, 5000, 0, -3], Y


def new(**options):
    return IHomerPlus(FEATURES, LABELS, **{"memory_budget": 2**18} | options)


def trained(rows=1500, **options):
    model = new(**options)
    model.learn(*stream(rows))
    return model


def accuracy(model, features=slice(None), labels=slice(None)):
    X, Y = stream(1000, seed=1)
    return (model.predict(X[:, features])[1] == Y[:, labels]).mean(axis=0).min()


def test_docstring_example_runs():
    results = doctest.testmod(ihomer_lite.ihomer)
    assert results.attempted and not results.failed


def test_import_needs_only_numpy_and_msgpack():
    code = (
        "import sys, ihomer_lite; print(*{'scipy', 'river', 'sklearn', 'Cython', 'agent'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize("delay", [0, 37])
def test_results_do_not_depend_on_how_the_stream_is_cut(delay):
    X, Y = stream(1200)
    X[::7, 1] = Y[::5, 0] = Y[::11] = np.nan
    whole, pieces = new(), new()
    expected, _ = whole.test_then_train(X, Y, delay)
    late, released = LateLabels(pieces), np.maximum(np.arange(1, 1201) - delay, 0)
    cuts = np.split(np.arange(1200), [1, 2, 3, 3, 50, 51, 700])
    assert np.array_equal(np.vstack([late.step(X[i], Y[i], released[i])[0] for i in cuts]), expected)
    assert whole.to_bytes() == pieces.to_bytes()
    assert len(late) == delay


def test_dicts_and_arrays_agree():
    X, Y = stream(500)
    X[::7, 1] = Y[::5, 0] = np.nan
    probabilities, decisions = new().test_then_train(X, Y)
    model = new()
    for row in range(500):
        x, y = (
            {k: v for k, v in zip(n, a[row], strict=True) if v == v} for n, a in [(FEATURES, X), (LABELS, Y)]
        )
        assert [p[True] for p in model.predict_proba_one(x).values()] == probabilities[row].tolist()
        assert list(model.predict_one(x).values()) == decisions[row].tolist()
        if row % 3 == 0:
            model.predict_one({"a": 9.0})
        model.learn_one(x, y)


def test_no_label_reaches_its_own_prediction():
    X, Y = stream(400)
    other = Y.copy()
    other[300:] = 1 - Y[300:]
    first, second = (new().test_then_train(X, labels, delay=20)[0] for labels in (Y, other))
    assert np.array_equal(first[:321], second[:321])
    assert not np.array_equal(first[321], second[321])


def test_predicting_and_unlabelled_rows_change_nothing():
    model = trained()
    before, (X, Y) = model.to_bytes(), stream(50)
    model.predict(X)
    model.learn(X, Y * np.nan)
    assert model.to_bytes() == before
    assert model.rows_learnt == 1500


def test_a_label_never_positive_is_never_raised():
    probabilities, decisions = new(recall_bias=1).test_then_train(*stream(300))
    assert probabilities[:, 2].max() < 0.05 and probabilities[-1, 2] < 0.005 and not decisions[:, 2].any()


def test_recall_bias_moves_only_the_thresholds():
    model, (X, _) = trained(), stream(1000, seed=1)
    results = []
    for model.recall_bias in (-1, 0, 1):
        results.append(model.predict(X))
        assert np.array_equal(results[-1][1], results[-1][0] > model.thresholds)
    assert results[0][1].sum() < results[1][1].sum() < results[2][1].sum()
    assert np.array_equal(results[0][0], results[2][0])


def test_a_checkpoint_resumes_exactly():
    model = trained(recall_bias=0.3, seed=5)
    model.reference = {model.features[0]: (70.0, 2.0)}
    twins = from_bytes(model.to_bytes()), copy.deepcopy(model)
    X, Y = stream(1500, seed=2)
    expected, _ = model.test_then_train(X, Y)
    for twin in twins:
        assert np.array_equal(twin.test_then_train(X, Y)[0], expected)
        assert twin.to_bytes() == model.to_bytes()


def test_a_compact_checkpoint_is_small_and_goes_on_learning():
    model = trained()
    data = model.to_bytes(compact=True)
    assert len(data) < len(model.to_bytes()) / 4
    twin = from_bytes(data)
    assert accuracy(twin) > accuracy(model) - 0.02
    twin.learn(*stream(1000, seed=3))
    assert accuracy(twin) > 0.92


def resealed(data, change):
    parts = msgpack.unpackb(data)
    change(parts)
    body = msgpack.packb(parts)[:-4]
    return body + zlib.crc32(body).to_bytes(4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a model"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "checksum"),
        (lambda data: resealed(data, lambda parts: parts.__setitem__(1, 0)), "damaged"),
        (lambda data: resealed(data, lambda parts: parts[2].update(learner="oracle")), "unknown learner"),
        (lambda data: resealed(data, lambda parts: parts[2].update(max_depth="deep")), "max_depth"),
        (lambda data: resealed(data, lambda parts: parts[3].popitem()), "arrays"),
        (
            lambda data: resealed(data, lambda parts: parts[3].update({"trees.lead": b"\7" * 36})),
            "out of range",
        ),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(damage, message):
    with pytest.raises(ValueError, match=message):
        from_bytes(damage(trained(50).to_bytes()))


def test_a_checkpoint_over_the_callers_limit_is_refused():
    with pytest.raises(ValueError, match="over the limit"):
        from_bytes(new().to_bytes(compact=True), max_budget=2**17)


def test_reshaping_keeps_what_was_known():
    model = trained()
    assert accuracy(model.reshaped(["c", "a", "b"], ["ring", "high"]), [2, 0, 1], [1, 0]) > 0.94
    assert accuracy(model.reshaped(memory_budget=2**17, max_depth=2)) > 0.85
    wider = model.reshaped([*FEATURES, "e"], [*LABELS, "new"])
    X, Y = stream(600, seed=4)
    extra = np.random.default_rng(0).normal(300, 10, 600)
    X, Y = np.column_stack([X, extra]), np.column_stack([Y, extra > 310])
    assert wider.rows_learnt == 1500
    assert (wider.predict(X)[1] == Y)[:, :3].mean() > 0.95
    assert (wider.test_then_train(X, Y)[1] == Y)[300:, 3].mean() > 0.93


@pytest.mark.parametrize(("features", "labels"), [(1, 1), (30, 8), (300, 8), (80, 32)])
def test_the_default_budget_holds(features, labels):
    model = IHomerPlus(map(str, range(features)), map(str, range(labels)))
    assert sum(array.nbytes for array in model._arrays.values()) <= model.nbytes <= 4 * 2**20


def test_a_small_budget_is_refused_with_one_that_would_do():
    with pytest.raises(ValueError, match="would do") as refusal:
        new(memory_budget=1000)
    enough = int(str(refusal.value).split()[-3])
    assert accuracy(trained(memory_budget=enough)) > 0.85


@pytest.mark.parametrize("learner", ihomer_lite.LEARNERS.values())
@pytest.mark.parametrize(("features", "labels"), [(30, 1), (300, 2), (100, 32)])
def test_the_budget_that_a_refusal_names_is_enough_for_any_shape(learner, features, labels):
    names = [list(map(str, range(count))) for count in (features, labels)]
    with pytest.raises(ValueError, match="would do") as refusal:
        learner(*names, memory_budget=1000)
    enough = int(str(refusal.value).split()[-3])
    assert learner(*names, memory_budget=enough).nbytes <= enough


def test_a_dropped_model_is_freed_at_once():
    model = trained(50)
    block = weakref.ref(model._arrays["row.raw"].base)
    del model
    assert block() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(np.zeros((2, 3))), r"shape \(rows, 4\)"),
        (lambda model: model.learn(np.zeros((2, 4)), np.zeros((3, 3))), "2 rows but Y has 3"),
        (lambda model: model.learn(np.zeros((2, 4)), [[0, 1, 0], [0, 2, 0]]), "0, 1 or NaN"),
        (lambda model: model.learn_one({"a": "hot"}, {"high": True}), "a must be a number"),
        (lambda model: model.test_then_train(*stream(5), delay=-1), "delay"),
        (lambda model: LateLabels(model).step(*stream(2), [1, 3]), r"released\[1\]"),
        (lambda model: setattr(model, "recall_bias", 2), "from -1 to 1"),
        (lambda model: model.reshaped(labels=["x", "x"]), "'x' is in labels 2 times"),
    ],
)
def test_bad_input_is_named_and_teaches_nothing(call, message):
    model = new()
    with pytest.raises(ValueError, match=message):
        call(model)
    assert model.to_bytes() == new().to_bytes()


def test_any_numeric_layout_is_taken():
    X, Y = stream(200)
    X = X.round()
    other = new().test_then_train(np.asfortranarray(X.astype(np.int32)), Y.astype(bool))
    assert np.array_equal(new().test_then_train(X, Y)[0], other[0])


def test_the_description_is_plain_and_names_the_right_features():
    description = json.loads(json.dumps(trained().describe(), allow_nan=False))
    assert description["top_features"]["high"][0][0] == "a"
    assert {name for name, _ in description["top_features"]["ring"][:2]} == {"b", "c"}
    assert description["top_features"]["never"] == []
    assert description["views"][0]["clusters"] == description["clusters"]


@pytest.mark.parametrize(("compact", "version"), [(False, 3), (True, 3)])
def test_a_newer_format_is_told_from_damage(compact, version):
    data = trained(50).to_bytes(compact)
    newer = resealed(data, lambda parts: parts.__setitem__(1, version))
    for each in (newer, msgpack.packb(["ihomer-model", 9, "laid out otherwise"])):
        with pytest.raises(ihomer_lite.NewerFormatError, match="format version"):
            from_bytes(each)
    place = data.index(b"ihomer-model") + len("ihomer-model")
    with pytest.raises(ValueError, match="checksum"):
        from_bytes(data[:place] + bytes([version]) + data[place + 1 :])


def test_a_label_can_be_forgotten_in_one_step():
    model = trained().without_labels([LABELS[0]])
    X, Y = stream(600, seed=4)
    decisions = model.predict(X)[1]
    assert not decisions[:, 0].any()
    assert (decisions == Y)[:, 1:].mean() > 0.93


@pytest.mark.parametrize("learner", ihomer_lite.LEARNERS.values())
def test_the_least_budget_is_enough_and_little_more(learner):
    names, least = (list(map(str, range(300))), list("abcdef")), learner.least_budget(300, 6)
    assert learner(*names, memory_budget=least).nbytes <= least
    with pytest.raises(ValueError, match="too small"):
        learner(*names, memory_budget=least // 2)


def test_the_latest_rows_of_each_label_can_be_read_back():
    model, rows = IHomerPlus(["x"], ["a", "b"]), np.arange(30)[:, None]
    model.learn(rows, rows % 3 == [0, 1])
    assert model.exemplars(latest=2)[0].ravel().tolist() == [24, 25, 26, 27, 28, 29]
