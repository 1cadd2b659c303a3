import numpy as np
import pytest

from ihomer_lite import GranularKNN, granules


def planted(rows, groups, seed=0):
    """Each group of three labels follows one feature; ten more features are noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, groups + 10))
    return X, np.tile(X[:, :groups], 3) + rng.normal(0, 0.1, (rows, 3 * groups)) > 0.3


def trained(groups=2):
    X, Y = planted(1500, groups)
    model = GranularKNN(map(str, range(X.shape[1])), map(str, range(Y.shape[1])))
    model.learn(X, Y)
    return model


@pytest.mark.parametrize("groups", [2, 3, 5])
def test_the_entropy_finds_how_many_groups_were_planted(groups):
    expected = [[str(first + groups * step) for step in range(3)] for first in range(groups)]
    assert sorted(trained(groups).describe()["clusters"]) == expected


def test_fewer_than_four_labels_are_one_granule():
    assert trained(1).describe()["clusters"] == [["0", "1", "2"]]


def test_the_memberships_are_a_fixed_point_of_fuzzy_c_means_on_the_columns():
    columns = planted(300, 2)[1].T
    memberships = granules.memberships_by_count(columns.T)[0]
    centres = memberships.T**2 @ columns / (memberships**2).sum(axis=0)[:, None]
    closeness = 1 / ((columns[:, None] - centres) ** 2).sum(axis=2)
    assert np.allclose(memberships, closeness / closeness.sum(axis=1, keepdims=True))


def test_the_weakest_member_of_a_full_granule_moves_to_its_next_choice():
    memberships = np.array([[0.9, 0.1], [0.6, 0.4], [0.8, 0.2], [0.3, 0.7]])
    assert granules.balanced(memberships).tolist() == [0, 1, 0, 1]


def test_each_granule_weights_its_own_feature_and_so_passes_over_the_noise():
    model, (X, Y) = trained(), planted(500, 2, seed=1)
    weights = model._arrays["mlknn.weights"][model._arrays["mlknn.granule"][:2]]
    assert np.allclose(weights.sum(axis=1), 1) and weights.diagonal().min() > 0.9
    assert (model.predict(X)[1] == Y).mean() > 0.95


def test_the_votes_are_those_of_the_ten_nearest_rows_under_the_granules_weights():
    model, (X, _) = trained(), planted(30, 2, seed=1)
    arrays = model._arrays
    codes, truth = arrays["memory.codes"][:1500, :12].astype(float), arrays["memory.truth"][:1500]
    for x in X:
        model.predict([x])
        for label, granule in enumerate(arrays["mlknn.granule"]):
            distances = (codes - arrays["row.code"][:12]) ** 2 @ arrays["mlknn.weights"][granule]
            assert arrays["row.record"][-1, label] == truth[np.argsort(distances)[:10], label].sum()
