"""IHomerPlus on streams that are built to need each of its mechanisms."""

import numpy as np
import pytest

from ihomer_lite import IHomerPlus, from_bytes
from ihomer_lite.ihomer import PARTS
from tests.support.streams import f1, grouped, joined, model_for, names, plant, prototypes


def run(X, Y, delay=0, **options):
    model = model_for(IHomerPlus, X, Y, **options)
    return model, *model.test_then_train(X, Y, delay)


def drifts(model, kind):
    return [drift for drift in model.take_drifts() if drift.kind == kind]


def work_order(random, label, shift, faulty=60, healthy=300):
    X, Y = random.normal(size=(faulty + healthy, len(shift))), np.zeros((faulty + healthy, 3))
    X[:faulty] += shift
    Y[:faulty, label] = 1
    order = random.permutation(len(X))
    return X[order], Y[order]


@pytest.mark.parametrize("channels", [4, 30])
@pytest.mark.parametrize("sigmas", [(3, 100), (100, 3), (8, 8)])
def test_one_work_order_teaches_a_fault_and_a_healthy_year_does_not_wash_it_out(channels, sigmas):
    random = np.random.default_rng(0)
    shifts = np.zeros((2, channels))
    shifts[0, :3], shifts[1, 1:4] = sigmas
    model = IHomerPlus(names("x", channels), names("y", 3))

    def check(label):
        assert model.predict(random.normal(size=(300, channels)) + shifts[label])[1][:, label].mean() > 0.9
        assert model.predict(random.normal(size=(2000, channels)))[1].mean(axis=0).max() < 0.01

    for label in (0, 1):
        model.learn(*work_order(random, label, shifts[label]), watch_drift=False)
        check(label)
        model.learn(random.normal(size=(20_000, channels)), np.zeros((20_000, 3)))
        check(label)
    check(0)
    assert model.take_drifts() == []


def test_a_fault_is_learnt_when_the_other_labels_are_unknown():
    random = np.random.default_rng(0)
    model = IHomerPlus(names("x", 4), names("y", 3))
    for label in range(3):
        X, Y = work_order(random, label, 8 * np.eye(4)[label])
        Y[Y.any(axis=1)[:, None] & (Y == 0)] = np.nan
        model.learn(X, Y, watch_drift=False)
    assert np.array_equal(model.predict(8 * np.eye(4))[1], np.eye(4)[:, :3])


@pytest.mark.parametrize(("seed", "channels", "labels"), [(0, 2, 2), (1, 4, 3), (2, 6, 3), (3, 3, 2)])
def test_swapped_labels_raise_one_concept_alarm_and_are_relearnt(seed, channels, labels):
    X, Y = plant(5000, seed, channels, labels)
    Y[2000:, [0, 1]] = Y[2000:, [1, 0]]
    model, _, decisions = run(X, Y)
    [alarm] = drifts(model, "concept")
    assert 2000 < alarm.row < 3000 and set(alarm.labels) <= {"y0", "y1"}
    assert f1(Y[3000:], decisions[3000:]) > 0.97


@pytest.mark.parametrize("options", [{}, {"runs": (500, 900)}, {"newcomer_at": 3000}])
@pytest.mark.parametrize("delay", [0, 300])
def test_long_runs_and_new_faults_are_not_drift(options, delay):
    assert run(*plant(8000, **options), delay)[0].take_drifts() == []


def test_rows_out_of_order_raise_no_alarm():
    X, Y = plant(5000)
    Y[2000:, [0, 1]] = Y[2000:, [1, 0]]
    model = model_for(IHomerPlus, X, Y)
    model.learn(X, Y, watch_drift=False)
    assert model.take_drifts() == []


def test_stale_rows_are_shed_and_a_returning_concept_is_recovered_faster():
    first, second = (np.random.default_rng(seed).random((150, 4)) < 0.4 for seed in (1, 2))
    X, Y = joined(*(prototypes(3000, meaning, seed) for seed, meaning in enumerate([first, second, first])))
    model, _, decisions = run(X, Y)
    hoarder = run(X, Y, without=["shedding"])[2]
    assert [alarm.row // 500 for alarm in drifts(model, "concept")] == [6, 12]
    assert f1(Y[3300:4500], decisions[3300:4500]) > f1(Y[3300:4500], hoarder[3300:4500]) + 0.05
    at_first, on_return = (f1(Y[start : start + 400], decisions[start : start + 400]) for start in (0, 6000))
    assert on_return > at_first + 0.02


def test_a_checkpoint_taken_during_a_drift_resumes_exactly():
    X, Y = plant(4500)
    Y[2000:, [0, 1]] = Y[2000:, [1, 0]]
    whole, expected, _ = run(X, Y)
    [alarm] = drifts(whole, "concept")
    model = run(X[: alarm.row + 3], Y[: alarm.row + 3])[0]
    rest = from_bytes(model.to_bytes()).test_then_train(X[alarm.row + 3 :], Y[alarm.row + 3 :])[0]
    assert np.array_equal(rest, expected[alarm.row + 3 :])


def test_label_groups_are_found_and_found_again():
    before, after = [[0, 1, 2], [3, 4], [5, 6], [7, 8]], [[0, 3, 5], [1, 7], [2, 6], [4, 8]]
    model = IHomerPlus(names("x", 4), names("y", 9))
    for groups, alarms in ((before, 0), (after, 1)):
        model.learn(*grouped(9000, groups))
        planted = sorted([f"y{label}" for label in group] for group in groups)
        assert planted in [view["clusters"] for view in model.describe()["views"]]
        assert len(drifts(model, "labels")) == alarms


def test_a_better_view_takes_over():
    # The labels have one cause: together they give the evidence for a split long before each would.
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 3))
    Y = random.random((3000, 12)) < np.where(X[:, [0]] > 0.6, 0.4, 0.1)
    Y = Y ^ (X[:, [0]] * X[:, [1]] > 0.5)
    model = model_for(IHomerPlus, X, Y)
    assert len(model.describe()["clusters"]) == 12
    model.learn(X, Y)
    assert len(model.describe()["clusters"]) < 12


def test_spikes_constants_and_gaps_poison_nothing():
    X, Y = plant(3000)
    X = np.column_stack([X, np.full(3000, 7.0), np.full(3000, np.nan)])
    for row, value in enumerate([1e30, 1e15, np.inf, -np.inf, -1e12]):
        X[row, :4] = X[1000 + row, :5] = value
    X[::9, 3] = np.nan
    model, probabilities, decisions = run(X, Y)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert f1(Y[1200:], decisions[1200:]) > 0.98
    assert from_bytes(model.to_bytes()).rows_learnt == 3000


def test_a_fault_on_a_product_and_a_difference_of_readings_is_learnt():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 5))
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    X = X * [2, 2, 10, 150, 1] + [300, 310, 40, 1500, 0]
    Y = np.column_stack(
        [(X[:, 1] - X[:, 0] < 9.3) & (X[:, 3] < 1450), np.abs(X[:, 2] * X[:, 3] - 6e4) > 3.3e4]
    )
    assert f1(Y[3000:], run(X, Y)[2][3000:]) > 0.88


def test_the_rebuilt_trees_keep_to_a_telling_pair_among_many_readings():
    scores = []
    for seed in range(4):
        X = np.random.default_rng(seed).normal(size=(3000, 24))
        Y = np.abs(X[:, [3]] - X[:, [8]]) < 0.2
        scores.append(f1(Y[1000:], run(X, Y, without=["network"])[2][1000:]))
    assert np.mean(scores) > 0.45


def test_probabilities_are_calibrated():
    random = np.random.default_rng(0)
    X = random.normal(size=(8000, 5))
    Y = random.random((8000, 2)) < 1 / (1 + np.exp(1 - 2 * X[:, :2]))
    probabilities, Y = run(X, Y)[1][1000:], Y[1000:]
    for low in np.arange(0, 1, 0.2):
        within = (low <= probabilities) & (probabilities < low + 0.2)
        assert probabilities[within].mean() == pytest.approx(Y[within].mean(), abs=0.04)


@pytest.mark.parametrize("part", PARTS)
def test_each_part_can_be_left_out(part):
    X, Y = plant(3500)
    Y[2000:, [0, 1]] = Y[2000:, [1, 0]]
    model, probabilities, decisions = run(X, Y, without=[part])
    assert f1(Y[1000:2000], decisions[1000:2000]) > 0.9
    assert from_bytes(model.to_bytes(compact=True)).without == (part,)
    assert not np.array_equal(probabilities, run(X, Y)[1])
