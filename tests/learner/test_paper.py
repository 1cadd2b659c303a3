"""iHOMER+ alone. What it shares with every learner is in test_conformance."""

import numpy as np
import pytest
from scipy.special import expit

from ihomer_lite import from_bytes
from ihomer_lite.paper import PaperIHomer
from ihomer_lite.single import SCORE
from tests.support.streams import grouped, model_for, names, plant


def test_a_prediction_is_the_views_vote_and_owes_nothing_to_stored_rows():
    X, Y = plant(1500)
    model, amnesiac = (model_for(PaperIHomer, X, Y) for _ in range(2))
    for rows in np.split(np.arange(1500), 30):
        amnesiac._arrays["memory.truth"][:] = 0
        assert np.array_equal(*(one.test_then_train(X[rows], Y[rows])[0] for one in (model, amnesiac)))
    probabilities, _ = model.predict(X[:1])
    assert probabilities[0] == pytest.approx(expit(model._arrays["row.record"][SCORE]), rel=1e-4)


def test_it_finds_label_groups_and_reports_their_change():
    model = PaperIHomer(names("x", 3), names("y", 7))
    for groups in ([[0, 1, 2], [3, 4], [5, 6]], [[0, 3, 5], [1, 6], [2, 4]]):
        model.learn(*grouped(9000, groups))
        planted = sorted([f"y{label}" for label in group] for group in groups)
        assert planted in [view["clusters"] for view in model.describe()["views"]]
    assert [drift.kind for drift in model.take_drifts()].count("labels") == 1


def test_without_clusters_and_views_it_is_one_tree():
    model = from_bytes(PaperIHomer(["x"], ["a", "b"], without=["clusters", "views"]).to_bytes())
    assert [view["clusters"] for view in model.describe()["views"]] == [[["a", "b"]]]
    with pytest.raises(ValueError, match="the parts are clusters, views"):
        PaperIHomer(["x"], ["a"], without=["ridge"])
