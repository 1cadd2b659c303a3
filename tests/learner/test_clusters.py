from itertools import combinations

import numpy as np
import pytest

from ihomer_lite import clusters
from ihomer_lite.company import changed_company, together


def naive_split_test(Y, bound):
    distances = []
    for one, other in combinations(Y.T.tolist(), 2):
        both = sum(a and b for a, b in zip(one, other, strict=True))
        either = sum(a or b for a, b in zip(one, other, strict=True))
        distances.append(1 - both / either if either else 1)
    d0, *_, d2, d1 = sorted(distances)
    d = sum(distances) / len(distances)
    return (d1 - d2 > bound or bound < clusters.TIE) and (d1 - d0) * abs(d1 + d0 - 2 * d) > bound


def test_the_split_test_is_the_papers():
    random = np.random.default_rng(0)
    verdicts = []
    for _ in range(300):
        count, bound = random.integers(3, 9), random.uniform(0.01, 0.3)
        Y = (random.random((60, 3)) < 0.4)[:, random.integers(0, 3, count)]
        Y ^= random.random(Y.shape) < random.uniform(0, 0.2)
        distances, _ = clusters.jaccard(Y.sum(axis=0)[:, None], Y.T @ Y.astype(float))
        verdicts.append(clusters.should_split(distances, bound))
        assert verdicts[-1] == naive_split_test(Y, bound)
    assert 50 < sum(verdicts) < 250


def sets_of(text, labels="ABCDEFG"):
    return np.array([[label in word for label in labels] for word in text.split()], bool).reshape(
        -1, len(labels)
    )


@pytest.mark.parametrize(
    ("orders", "groups"),
    [
        ("", ""),
        ("AB", "AB"),
        ("AB AB A", "AB"),
        ("A AB", ""),
        ("A B AB", ""),
        ("ABC DE ABC F AB DE FA", "ABC DE"),
    ],
)
def test_labels_that_share_most_of_their_orders_are_together(orders, groups):
    planted = sets_of(groups)
    assert (together(sets_of(orders)) == (planted.T @ planted) | np.eye(7, dtype=bool)).all()


def test_labels_that_combine_freely_stay_apart_and_keep_their_company():
    orders = sets_of("A B C " + " ".join(gear + bearing for gear in "DEFG" for bearing in ("", *"ABC")))
    for count in range(len(orders) + 1):
        assert together(orders[:count]).sum() == 7
        assert changed_company(orders[:count]) == []


def changes(orders):
    return {n: moved for n in range(len(orders) + 1) if (moved := changed_company(orders[:n]))}


def test_each_change_of_company_is_shown_once():
    found = changes(sets_of("A B C " * 6 + "AB C " * 12 + "A B C " * 8))
    assert list(found.values()) == [[0, 1], [0, 1]]
    first, second = found
    assert 18 < first <= 28 and 42 < second <= 54


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_steady_orders_show_no_change(share):
    assert not changes(np.random.default_rng(0).random((70, 6)) < share)
