"""A compact checkpoint holds no row of readings, and its model works as well."""

import numpy as np
import pytest

from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from ihomer_lite import LEARNERS, from_bytes, summaries
from tests.support.learners import episodes, new, patchy, rows_found
from tests.support.monitors import LEVELS, Rig, settings

every_learner = pytest.mark.parametrize("learner", LEARNERS)


@every_learner
@pytest.mark.parametrize("copies", [1, 8])
@pytest.mark.parametrize("rows", [3, 40, 600])
def test_no_row_is_in_it_however_often_it_was_learnt(learner, rows, copies):
    model, (X, Y) = new(learner), episodes(rows)
    for _ in range(copies):
        model.learn(X, Y, watch_drift=False)
    assert rows_found(model.to_bytes(), X) >= min(rows, 100)
    assert rows_found(model.to_bytes(compact=True), X) == 0


@every_learner
def test_a_fault_of_one_row_is_blurred_and_still_named(learner):
    model, (X, Y) = new(learner), episodes(300)
    X[::10], Y[::10] = [0.31, -0.17, 0.23, 9.12, 0.41], [0, 0, 0, 1, 0]
    model.learn(X, Y, watch_drift=False)
    data = model.to_bytes(compact=True)
    assert rows_found(data, X) == 0
    assert from_bytes(data).predict(X[:1])[1].tolist() == [[False, False, False, True, False]]


def test_missing_values_and_rare_sets_of_labels_give_no_row_away():
    model, (X, Y) = new("ihomer"), patchy(300)
    model.learn(X, Y)
    assert rows_found(model.to_bytes(compact=True), X[~np.isnan(X).any(axis=1)]) == 0


def test_a_row_is_blended_with_its_nearest_of_the_same_labels():
    random = np.random.default_rng(0)
    points, kinds = random.normal(size=(900, 3)).astype(np.float32), np.arange(900) % 9 // 7
    distances = np.linalg.norm(points[:, None] - points, axis=2) + 1e3 * (kinds[:, None] != kinds)
    members = summaries._nearest(points, kinds)
    exact = (np.sort(members) == np.sort(np.argsort(distances)[:, :3])).all(axis=1)
    assert exact[kinds == 1].all() and exact.mean() > 0.7  # The larger kind is searched in blocks.
    assert (kinds[members] == kinds[:, None]).all()


def test_the_error_windows_and_the_hard_rows_are_remembered():
    model = new("ihomer")
    model.learn(*patchy(600))
    before, after = model._arrays, from_bytes(model.to_bytes(compact=True))._arrays
    assert before["nodes.buckets"].any() and np.array_equal(before["nodes.buckets"], after["nodes.buckets"])
    assert np.sort(after["memory.hardness"]) == pytest.approx(np.sort(before["memory.hardness"]), abs=1e-3)


def test_the_blends_do_not_trace_the_readings_in_time():
    model, X = new("ihomer"), np.random.default_rng(0).normal(size=(400, 5))
    X[:, 0] = 10 * np.sin(np.arange(400) / 9)
    model.learn(X, np.zeros((400, 5)))
    blends, _ = from_bytes(model.to_bytes(compact=True)).exemplars()
    assert abs(np.corrcoef(blends[:, 0], X[:, 0])[0, 1]) < 0.2


@every_learner
def test_sensors_of_a_few_values_keep_their_meaning(learner):
    X = np.random.default_rng(0).integers(2, size=(600, 2))
    model = LEARNERS[learner](["valve", "flow"], ["blocked"], 2**18)
    model.learn(X, X[:, :1] > X[:, 1:])
    twin = from_bytes(model.to_bytes(compact=True))
    twin.learn(X[:50], X[:50, :1] > X[:50, 1:])
    assert twin.predict([[0, 0], [0, 1], [1, 0], [1, 1]])[1].ravel().tolist() == [False, False, True, False]


@pytest.mark.parametrize("learner", ["ihomer", "mlfsgd", "granular-knn"])
def test_a_sister_keeps_the_pushed_faults_through_an_order_and_its_retraction(learner):
    faults = {"bearing": {"vib": 12, "temp": 5}, "leak": {"flow": -12}}
    chosen = settings(labels=list(faults), learner={"name": learner, "memory_budget": 2**20})
    first = Rig(Monitor(chosen, SqliteHistory(None, 2**24)))
    sister = Rig(Monitor(chosen, SqliteHistory(None, 2**24)), 1, LEVELS + np.array([8, 1.5, -30, 2]))
    first.run(600), sister.run(600)
    for fault, shifts in faults.items():
        order = Label(fault, *first.run(30, **shifts), {fault: True})
        first.run(300), first.monitor.label(order), first.run(100)
    sister.monitor.adopt(from_bytes(first.monitor.model.to_bytes(compact=True)))
    mistake = Label("mistake", *sister.run(30, amps=12), {"bearing": True})
    sister.run(300), sister.monitor.label(mistake), sister.run(100)
    sister.monitor.retract("mistake"), sister.run(300), sister.raised()
    for fault, shifts in [*faults.items(), (None, {"amps": 12})]:
        sister.run(40, **shifts), sister.run(100)
        assert set(sister.raised()) - {"abnormal"} == {fault} - {None}
