import numpy as np
import pytest

from ihomer_lite import MLFSGD, from_bytes

NAMES = [f"s{index}" for index in range(40)]


def two_faults(rows, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 40))
    return X, np.column_stack([X[:, 3] - X[:, 17] > 1, X[:, 30] > 2])


def test_each_step_is_the_papers_with_a_longer_one_for_the_rarer_class():
    model, rng = MLFSGD(NAMES, ["fault"]), np.random.default_rng(0)
    arrays, projected = model._arrays, 0
    for _ in range(300):
        z, truth = rng.normal(0, 8, 40).clip(-8, 8), rng.random() < 0.1
        weights, bias = arrays["sparse.weights"][0].astype(float), arrays["sparse.bias"][0]
        arrays["row.z"][:], arrays["row.truth"][:] = z, truth
        model._sparse.learn()

        x, y, share = z / 40**0.5, 2 * truth - 1, arrays["sparse.share"][0]
        violated = y * (weights @ x + bias) <= 1
        weights *= 1 - 0.01 * 0.2
        if violated:
            weights += 0.2 * y * x / (2 * (share if truth else 1 - share)) ** 0.5
            projected += np.linalg.norm(weights) > 10
            weights *= min(1, 10 / np.linalg.norm(weights))
            weights[np.argsort(-np.abs(weights), kind="stable")[4:]] = 0
        assert np.allclose(arrays["sparse.weights"][0], weights, atol=1e-4)
        arrays["sparse.weights"] *= 10 / np.linalg.norm(weights) if rng.random() < 0.1 else 1
    assert projected


def test_it_names_the_features_that_each_fault_needs_and_reads_no_others():
    model = MLFSGD(NAMES, ["pair", "single"])
    model.learn(*two_faults(4000))
    selected = model.describe()["selected_features"]
    assert set(selected["pair"][:2]) == {"s3", "s17"} and selected["single"][0] == "s30"
    assert max(map(len, selected.values())) <= 4
    X, _ = two_faults(100, seed=1)
    only = np.where(np.isin(NAMES, selected["pair"]), X, np.nan)
    assert np.array_equal(model.predict(only)[0][:, 0], model.predict(X)[0][:, 0])


def test_the_feature_budget_is_kept_by_checkpoints_and_by_reshaping():
    model = MLFSGD(NAMES, ["pair", "single"], feature_budget=7)
    model.learn(*two_faults(500))
    twin = from_bytes(model.to_bytes()).reshaped(features=[*NAMES, "more"])
    assert twin.selected_features() == model.selected_features()
    assert len(twin.selected_features()["pair"]) == twin.feature_budget == 7


def test_fewer_features_mean_a_smaller_default_budget():
    model = MLFSGD(NAMES, ["pair", "single"])
    model.learn(*two_faults(2000))
    assert set(model.reshaped(features=NAMES[:20]).selected_features()["pair"]) == {"s3", "s17"}


@pytest.mark.parametrize("budget", [0, -1, 2.5, "3", 2**40])
def test_a_bad_feature_budget_is_named(budget):
    with pytest.raises(ValueError, match="feature_budget"):
        MLFSGD(NAMES, ["fault"], feature_budget=budget)
