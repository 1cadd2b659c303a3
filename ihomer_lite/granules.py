"""Label granules: balanced fuzzy c-means over the labels' columns, with the count chosen by entropy."""

import numpy as np

from ihomer_lite.state import Array

#: Each granule costs a search of the memory for every row.
MOST_GRANULES = 16
_ROUNDS = 20


def most_granules(labels: int) -> int:
    return min(max(labels // 2, 1), MOST_GRANULES)


def granulate(positives: Array) -> Array:
    """Each label's granule, from a boolean matrix of rows by labels."""
    candidates = memberships_by_count(positives)
    return balanced(min(candidates, key=mean_entropy)) if candidates else np.zeros(positives.shape[1], int)


def memberships_by_count(positives: Array) -> list[Array]:
    """The labels' memberships of 2 granules, of 3, and so on up to half as many as there are labels."""
    columns = positives.astype(np.float32)
    products = (columns.T @ columns).astype(float)
    return [_fuzzy_c_means(products, count) for count in range(2, most_granules(len(products)) + 1)]


def mean_entropy(memberships: Array) -> float:
    shares = np.stack([memberships, 1 - memberships]).clip(1e-12)
    return float(-(shares * np.log(shares)).sum() / len(memberships))


def balanced(memberships: Array) -> Array:
    """The strongest claims are met first, and a label whose granule is full goes to its next choice."""
    labels, count = memberships.shape
    room, granules = [-(-labels // count)] * count, np.full(labels, -1)
    for claim in np.argsort(-memberships, axis=None, kind="stable").tolist():
        label, granule = divmod(claim, count)
        if granules[label] < 0 and room[granule]:
            granules[label] = granule
            room[granule] -= 1
    return granules


def _fuzzy_c_means(products: Array, count: int) -> Array:
    """Labels by granules, at m = 2.

    A centre is a blend of the columns, so their inner products give every distance, whatever their length.
    """
    lengths = products.diagonal()[:, None]
    apart = lengths + lengths.T - 2 * products
    seeds = [int(apart.sum(axis=1).argmax())]
    while len(seeds) < count:  # each as far as can be from those before
        seeds.append(int(apart[seeds].min(axis=0).argmax()))
    squared = apart[:, seeds] + apart.mean() / 4  # a centre that starts right on a label would never leave it
    for _ in range(_ROUNDS):
        closeness = 1 / np.maximum(squared, 1e-9)
        memberships: Array = closeness / closeness.sum(axis=1, keepdims=True)
        blends = memberships**2 / (memberships**2).sum(axis=0)
        overlaps = products @ blends
        squared = lengths - 2 * overlaps + (blends * overlaps).sum(axis=0)
    return memberships
