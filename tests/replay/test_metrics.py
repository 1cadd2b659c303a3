import math
import pickle

import numpy as np
import pytest
from sklearn import metrics as sk

from ihomer_lite.metrics import DecisionScores, LastLabel, Scores


def stream(rows, rates, seed=0):
    rng = np.random.default_rng(seed)
    truth = (rng.random((rows, len(rates))) < rates).astype(float)
    return truth, rng.normal(size=truth.shape) + 2.5 * truth - 1.5


def sigmoid(margin):
    return 1 / (1 + np.exp(-margin))


def scored(truth, probabilities, batch=777):
    scores = Scores([f"l{column}" for column in range(truth.shape[1])])
    for start in range(0, len(truth), batch):
        rows = slice(start, start + batch)
        scores.update(truth[rows], probabilities[rows], probabilities[rows] > 0.5)
    return scores


@pytest.mark.parametrize("digits", [1, 12])
def test_every_score_equals_scikit_learns(digits):
    truth, margin = stream(1500, [0.02, 0.2, 0.5, 0.7, 0.3])
    p = sigmoid(margin).round(digits)
    said, faulty = p > 0.5, truth.any(axis=1)
    best_true, best_false = (np.where(truth == value, p, -1).max(axis=1) for value in (1, 0))
    scores = scored(truth, p)
    assert scores.summary() == pytest.approx(
        {
            "micro_f1": sk.f1_score(truth, said, average="micro"),
            "macro_f1": sk.f1_score(truth, said, average="macro"),
            "hamming_loss": sk.hamming_loss(truth, said),
            "subset_accuracy": sk.accuracy_score(truth, said),
            "sample_accuracy": sk.jaccard_score(truth, said, average="samples", zero_division=1),
            "macro_ap": sk.average_precision_score(truth, p),
            "one_error": (best_false >= best_true)[faulty].mean(),
            "coverage": sk.coverage_error(truth[faulty], p[faulty]) - 1,
            "ranking_loss": sk.label_ranking_loss(truth[faulty], p[faulty]),
            "example_ap": sk.label_ranking_average_precision_score(truth[faulty], p[faulty]),
        }
    )
    first = scores.per_label()["l0"]
    assert first["precision"] == pytest.approx(sk.precision_score(truth[:, 0], said[:, 0]))
    assert first["recall"] == pytest.approx(sk.recall_score(truth[:, 0], said[:, 0]))


SHAPES = {
    "plain": sigmoid,
    "near 0": lambda margin: sigmoid(margin) * 1e-30,
    "near 1": lambda margin: 1 - sigmoid(-margin) * 1e-9,
    "crowded": lambda margin: 0.5 + margin * 1e-9,
    "tied": lambda margin: sigmoid(margin).round(1),
    "saturated": lambda margin: sigmoid(margin * 30).astype(np.float32).astype(float),
    "narrowing": lambda margin: sigmoid(margin * np.geomspace(3, 1e-4, len(margin))[:, None]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_average_precision_of_a_long_stream_is_within_a_thousandth(shape):
    truth, margin = stream(120_000, [0.00004, 0.002, 0.4])
    p = SHAPES[shape](margin)
    ours = [label["ap"] for label in scored(truth, p, batch=5000).per_label().values()]
    assert ours == pytest.approx(sk.average_precision_score(truth, p, average=None), abs=0.001)


@pytest.mark.parametrize("threshold", [-99, 0, 99])
def test_average_precision_of_bare_decisions(threshold):
    truth, margin = stream(500, [0.1, 0.4])
    scores = DecisionScores(2)
    scores.update(truth, margin > threshold)
    assert scores.summary()["macro_ap"] == pytest.approx(
        sk.average_precision_score(truth, margin > threshold)
    )


def test_memory_stays_small():
    truth, margin = stream(500_000, [0.1])
    assert len(pickle.dumps(scored(truth, sigmoid(margin), batch=50_000))) < 2**20


def test_unknown_labels_are_left_out():
    truth, margin = stream(600, [0.3, 0.3, 0.3])
    p, hidden = sigmoid(margin), truth.copy()
    hidden[:, 2] = hidden[400:] = np.nan
    scores = scored(hidden, p)
    assert scores.rows == 400
    assert scores.summary() == pytest.approx(scored(truth[:400, :2], p[:400, :2]).summary())


def test_scores_of_nothing_are_undefined():
    assert all(map(math.isnan, Scores(["a"]).summary().values()))
    assert all(map(math.isnan, Scores([]).summary().values()))


def test_arrays_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="shape"):
        Scores(["a", "b"]).update([[1, 0]], [[0.5]], [[1, 0]])


@pytest.mark.parametrize("delay", [0, 1, 40])
@pytest.mark.parametrize("rows_per_tick", [1, 3])
def test_last_label_sees_only_what_has_arrived(delay, rows_per_tick):
    truth, margin = stream(300, [0.5, 0.1])
    truth[margin > 0.5] = np.nan
    clock = np.arange(300.0) // rows_per_tick
    expected, state, waiting = [], np.zeros(2), 0
    for row in range(300):
        expected.append(state == 1)
        while waiting <= row and clock[waiting] + delay <= clock[row]:
            state = np.where(np.isnan(truth[waiting]), state, truth[waiting])
            waiting += 1
    baseline = LastLabel(2, delay)
    got = [baseline.test_then_train(clock[at : at + 7], truth[at : at + 7]) for at in range(0, 300, 7)]
    assert np.array_equal(np.vstack(got), expected)
