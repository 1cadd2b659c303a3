import numpy as np

from ihomer_lite import AHBag


def corners(rows, first, seed=0):
    """The fault is a corner in two features, which no one leaf can fit. A twentieth of labels are wrong."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 4))
    return X, ((X[:, [first]] > 0.3) & (X[:, [first + 1]] > 0.3)) ^ (rng.random((rows, 1)) < 0.05)


def settled():
    model = AHBag(list("abcd"), ["fault"])
    model.learn(*corners(6000, 0))
    return model


def error(model, first):
    X, Y = corners(2000, first, seed=9)
    return (model.predict(X)[1] != Y).mean()


def test_on_a_steady_stream_the_members_grow_apart_and_are_seldom_rebuilt():
    model = settled()
    assert error(model, 0) < 0.09 and model.describe()["rebuilds"] <= 2
    assert len(np.unique(model._arrays["leaves.votes"])) == 10


def test_after_a_drift_members_stop_learning_in_warning_and_are_rebuilt_from_the_rows_kept():
    model, (X, Y) = settled(), corners(400, 2, seed=1)
    kept, visits = model._arrays["bagging.kept"], model._arrays["trees.visits"]
    paused, restarted_with = 0, []
    for row in range(400):
        kept_before, visits_before = kept.copy(), visits.copy()
        model.learn(X[[row]], Y[[row]])
        assert np.array_equal(visits[kept > 0], visits_before[kept > 0])
        paused += kept.any()
        for member in np.flatnonzero((model._arrays["bagging.errors"][:, 0] == 0) & (kept_before > 0)):
            restarted_with.append((visits[member, 0, 0], kept_before[member]))
    assert paused and model.describe()["rebuilds"] >= 10
    learnt, rows = np.sum(restarted_with, axis=0)
    assert 0.7 * rows < learnt < 1.3 * rows  # each kept row, Poisson(1) times


def test_rows_out_of_order_rebuild_nothing():
    model = settled()
    before = model.describe()["rebuilds"]
    model.learn(*corners(1000, 2), watch_drift=False)
    assert model.describe()["rebuilds"] == before


def test_the_new_concept_is_learnt():
    model = settled()
    model.learn(*corners(5000, 2, seed=1))
    assert error(model, 2) < 0.12


def test_mistakes_that_come_in_runs_are_seldom_taken_for_drift():
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 4))
    model = AHBag(list("abcd"), ["fault"])
    model.test_then_train(X, (X[:, :1] > 0.5) ^ (rng.random((300, 1)) < 0.2).repeat(40, axis=0), delay=100)
    assert model.describe()["rebuilds"] < 70
