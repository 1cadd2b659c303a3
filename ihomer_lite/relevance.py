"""How much each feature tells about each label, judged on the rows in the exemplar memory."""

import numpy as np

from ihomer_lite.state import Array, Arrays

BINS = 10


def gain_in_memory(arrays: Arrays) -> Array:
    stored, features = arrays["memory.added"][0], len(arrays["row.raw"])
    return information_gain(arrays["memory.codes"][:stored, :features], arrays["memory.truth"][:stored])


def information_gain(values: Array, truth: Array) -> Array:
    """In nats, labels by features, less what chance would give. ``truth`` is 1, 0, or -1 for unknown."""
    gains = np.zeros((truth.shape[1], values.shape[1]))
    if not len(values):
        return gains
    rows, positives = np.nonzero(truth == 1)
    unknown_rows, unknowns = np.nonzero(truth < 0)
    for feature, column in enumerate(values.T):
        bins = np.searchsorted(np.sort(column)[np.arange(1, BINS) * len(column) // BINS], column)
        yes, unknown = (
            np.bincount(labels * BINS + bins[at], minlength=BINS * len(gains)).reshape(-1, BINS)
            for at, labels in ((rows, positives), (unknown_rows, unknowns))
        )
        known = np.bincount(bins, minlength=BINS) - unknown
        gain = _entropy(yes.sum(axis=1), known.sum(axis=1)) - _entropy(yes, known).sum(axis=1)
        chance = (np.count_nonzero(known, axis=1) - 1).clip(0) / 2
        gains[:, feature] = (gain - chance).clip(0) / known.sum(axis=1).clip(1)
    return gains


def _entropy(yes: Array, known: Array) -> Array:
    """Over all the rows, not for each."""
    known_term, yes_term, no_term = (count * np.log(count.clip(1)) for count in (known, yes, known - yes))
    return np.asarray(known_term - yes_term - no_term)
