"""The compiled stages, against naive versions and against River, SciPy and scikit-learn."""

import numpy as np
import pytest
from river.drift import ADWIN
from scipy import stats
from sklearn.metrics import mutual_info_score

from ihomer_lite import IHomerPlus
from ihomer_lite.relevance import information_gain
from ihomer_lite.stages.core import random_kernel
from ihomer_lite.stages.hoeffding import adwin_kernel
from ihomer_lite.state import allocate
from ihomer_lite.views import welch
from tests.support.streams import model_for, plant


def learnt(X, Y, **options):
    model = model_for(IHomerPlus, X, Y, **options)
    model.learn(X, Y)
    return model, model._arrays


def correlated(rows=1500):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 21)) @ (np.eye(21) + 0.1) * random.uniform(1, 100, 21) + 1000
    return X, stats.zscore(X)[:, :3] + random.normal(size=(rows, 3)) > 0.5


@pytest.mark.parametrize("after", [0.2, 0.5, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_adwin_agrees_with_river(after, seed):
    values = np.random.default_rng(seed).random(4000) < np.repeat([0.2, after], 2000)
    ours = adwin_kernel.Windows(allocate(adwin_kernel.fields("w", 2, 64)), "w", 0.002, 32, 5)
    theirs, changes, their_changes = ADWIN(delta=0.002), [], []
    for row, value in enumerate(values):
        if change := ours.add(1, value):
            changes.append((row, change))
        theirs.update(value)
        their_changes += [row] * theirs.drift_detected
    assert bool(changes) == bool(their_changes) == (after != 0.2)
    if changes:
        assert changes[0] == (pytest.approx(their_changes[0], abs=96), np.sign(after - 0.2))
    count, mean, variance = ours.summary(1)
    assert (mean, variance) == pytest.approx((values[-int(count) :].mean(), values[-int(count) :].var()))
    assert mean == pytest.approx(theirs.estimation, abs=0.02)


@pytest.mark.parametrize(("rows", "shift"), [(32, 0.7), (40, -0.3), (500, 0.15), (5000, 0)])
def test_welch_agrees_with_scipy(rows, shift):
    random = np.random.default_rng(0)
    first, second = random.normal(size=rows), random.normal(shift, 2, 3 * rows)
    expected = stats.ttest_ind(first, second, equal_var=False, alternative="less").pvalue
    assert welch(*((len(x), x.mean(), x.var()) for x in (first, second))) == pytest.approx(expected, rel=0.01)


def test_random_draws_have_their_distributions():
    random = random_kernel.Random(allocate(random_kernel.fields()), 0)
    assert stats.kstest([random.uniform() for _ in range(5000)], "uniform").pvalue > 0.01
    counts = np.bincount([random.poisson() for _ in range(20_000)])
    assert counts[:4] / 20_000 == pytest.approx(stats.poisson.pmf(range(4), 1), abs=0.01)


def test_information_gain_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    values = random.integers(4, size=(5000, 2))
    truth = (random.random((5000, 1)) < values[:, :1] / 4).astype(np.int8)
    truth[::3] = -1
    known = truth[:, 0] >= 0
    expected = [mutual_info_score(column[known], truth[known, 0]) for column in values.T]
    assert information_gain(values, truth)[0] == pytest.approx(expected, abs=0.001)


def test_the_scaler_standardises_and_keeps_far_rows_in_order():
    X, Y = correlated()
    model, _ = learnt(X, Y)
    far = X.mean(axis=0) + X.std(axis=0) * np.array([[3], [10], [100], [101], [np.nan]])
    rows = np.vstack([X, far]).astype("f4")
    z = np.empty_like(rows)
    model._scaler.standardise_rows(rows, z)
    assert np.abs(z[:-5].mean(axis=0)).max() < 0.5 and np.abs(z[:-5].std(axis=0) - 1).max() < 0.4
    assert (np.diff(z[-5:-1], axis=0) > 0).all() and z.max() <= 8 and not z[-1].any()


def test_the_searches_find_what_sorting_finds():
    X, Y = correlated(1203)
    model, arrays = learnt(X, Y)
    model.predict(X[:1] + 5)
    found = arrays["neighbours.places"], arrays["neighbours.distances"]

    model._neighbours.search(256, 1203)
    model._neighbours.search(0, 256, True)
    expected = np.abs(arrays["memory.sketches"][:1203].astype(int) - arrays["row.sketch"]).sum(axis=1)
    assert found[1].tolist() == expected[found[0]].tolist() == sorted(expected)[: len(found[0])]

    weights = np.random.default_rng(0).dirichlet(np.ones(21)).astype("f4")
    model._neighbours.search_weighted(1203, weights)
    expected = (arrays["memory.codes"][:1203].astype(int) - arrays["row.code"])[:, :21] ** 2 @ weights
    assert found[0].tolist() == expected.argsort()[: len(found[0])].tolist()


def test_the_ridge_and_the_preconditioner_solve_their_systems():
    X, Y = correlated()
    model, arrays = learnt(X, Y)
    penalty, scale = arrays["ridge.penalty"][0], arrays["scaler.scale"]
    model._recode()
    covariance = np.cov((X / scale).T)
    for label, weights in zip(Y.T, arrays["ridge.weights"][0], strict=True):
        gap = (X[label].mean(axis=0) - X[~label].mean(axis=0)) / scale
        assert np.corrcoef(weights, np.linalg.solve(covariance + penalty * np.eye(21), gap))[0, 1] > 0.999
    model.predict(X[:1])
    model._preconditioner.aim()
    assert covariance @ arrays["row.step"][:21] == pytest.approx(arrays["row.z"], abs=0.1)


def test_the_network_computes_its_layers():
    X, Y = correlated()
    model, arrays = learnt(X, Y)
    model.predict(X[:1])
    model._network.predict(0)
    sums = arrays["row.z"] @ arrays["network.inner"][1] + arrays["network.inner_bias"][1]
    hidden = np.maximum(sums, 0.1 * sums)
    expected = arrays["network.outer"][1] @ hidden + arrays["network.outer_bias"][1]
    assert arrays["row.record"][0] == pytest.approx(expected, abs=1e-4)


def test_a_rebuilt_tree_counts_the_rows_that_a_plain_walk_brings_to_each_leaf():
    X, Y = correlated(250)
    model, arrays = learnt(X, Y)
    tree = arrays["forest.grown"][0] % len(arrays["forest.left"])
    model._forest.regrow(250)
    columns, rule, left, leaf, counts = (
        arrays[f"forest.{name}"][tree].astype(int) for name in ("columns", "rule", "left", "leaf", "counts")
    )
    expected = np.zeros_like(counts)
    for code, truth in zip(arrays["memory.codes"], Y, strict=False):
        node = 0
        while left[node] != node:
            node = left[node] + (code[columns[node]] @ rule[node, :2] // 256 > rule[node, 2])
        expected[leaf[node]] += [truth, np.ones(3, int)]
    leaves = np.count_nonzero(expected[:, 1, 0])
    assert leaves > 20 and np.array_equal(counts[:leaves], expected[:leaves])


def test_the_memory_keeps_the_latest_rows_and_every_row_of_a_rare_fault():
    X = np.arange(20_000.0)[:, None]
    Y = np.column_stack([X[:, 0] < 30, X[:, 0] % 2 == 1])
    _, arrays = learnt(X, Y, memory_budget=2**18)
    stored = arrays["memory.raw"][:, 0]
    assert {*range(30), *range(19_900, 20_000)} <= set(stored.tolist()) and len(set(stored)) == len(stored)
    assert np.array_equal(arrays["memory.truth"], Y[stored.astype(int)])
    assert np.array_equal(arrays["memory.born"], stored + 1)


TREES_ALONE = ["views", "neighbours", "ridge", "rebuilt-trees", "network", "rehearsal"]


def bent(rows, feature, seed):
    """A label that needs a split on one feature before a line in another can tell it."""
    X = np.random.default_rng(seed).normal(size=(rows, 4))
    return X, np.where(X[:, [feature]] > 0, X[:, [3]] > -1, X[:, [3]] < -1)


def leaves(model):
    return model.describe()["views"][0]["leaves"][0]


def test_an_alternate_replaces_a_stale_subtree():
    model, arrays = learnt(*bent(4000, 0, seed=0), without=TREES_ALONE)

    def root_feature():
        return arrays["trees.feature"][
            0, 0, arrays["trees.roots"][0, 0, 0] - arrays["trees.feature"].shape[2]
        ]

    assert root_feature() == 0 and arrays["trees.replaced"] == 0
    X, Y = bent(6000, 1, seed=1)
    decisions = model.test_then_train(X, Y)[1]
    assert root_feature() == 1 and arrays["trees.replaced"] > 0
    assert (decisions == Y)[4000:].mean() > 0.93


def test_a_full_pool_gives_its_weakest_nodes_to_a_better_split():
    X, Y = bent(1, 0, seed=0)
    model = model_for(IHomerPlus, X, Y, max_depth=2)
    pool, arrays = model._views._trees.pool, model._arrays
    size = arrays["trees.due"].shape[2]
    pool.split((0, 0), 0, 0, 0.0, 0.5)
    pool.split((0, 0), 0, 1, 0.0, 0.01)
    while leaves(model) < size:
        pool.split((0, 0), 1, 2, 0.0, 0.3)
    before = arrays["trees.children"].copy()
    pool.split((0, 0), 1, 3, 0.0, 0.015)
    assert np.array_equal(arrays["trees.children"], before)
    pool.split((0, 0), 1, 3, 0.0, 0.1)
    assert leaves(model) == size
    assert 3 in arrays["trees.feature"][0, 0] and 1 not in arrays["trees.feature"][0, 0]


def test_max_depth_bounds_the_trees():
    X, Y = plant(3000, labels=3)
    shallow, deep = (learnt(X, Y.any(axis=1, keepdims=True), max_depth=depth)[0] for depth in (1, 8))
    assert leaves(shallow) == 2 < leaves(deep)
