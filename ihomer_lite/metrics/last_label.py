"""The baseline that is hardest to beat on machine data: repeat the last label."""

import numpy as np
from numpy.typing import NDArray


class LastLabel:
    """Predicts each label's latest known value, and False before there is one.

    As for a model, a row's labels are seen after the prediction for the first row that is `delay` later.
    Only changes wait, so memory is bounded by those within one delay.
    """

    def __init__(self, n_labels: int, delay: float = 0) -> None:
        self._delay = delay
        self._due = np.array([-np.inf])
        self._states = np.zeros((1, n_labels), bool)
        self._now = -np.inf

    def test_then_train(self, clock: NDArray[np.float64], truth: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Decisions for a batch. `clock` is in the unit of `delay`: row numbers, or seconds."""
        rows = np.arange(len(truth))
        latest = np.maximum.accumulate(np.where(np.isnan(truth), 0, rows[:, None] + 1), axis=0)
        states = np.take_along_axis(np.vstack([self._states[-1], truth == 1]), latest, axis=0)
        changed = np.flatnonzero((states != np.vstack([self._states[-1], states[:-1]])).any(axis=1))
        now = np.maximum.accumulate(np.append(self._now, clock))  # [i] is the time before row i

        earlier = len(self._due)
        self._due = np.append(self._due, now[1:][changed] + self._delay)
        self._states = np.vstack([self._states, states[changed]])
        # The second bound keeps a row's own label from it where rows share a time.
        written = earlier + np.searchsorted(changed, np.arange(len(now)))
        seen = np.minimum(np.searchsorted(self._due, now, side="right"), written) - 1
        decisions: NDArray[np.bool_] = self._states[seen[:-1]]
        self._due, self._states, self._now = self._due[seen[-1] :], self._states[seen[-1] :], now[-1]
        return decisions
