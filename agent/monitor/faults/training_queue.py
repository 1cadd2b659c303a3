"""The rows that the fault model has yet to learn, and how many of each kind are queued."""

import numpy as np

from agent.monitor.faults.alignment import ALIGNED, Alignment
from agent.monitor.faults.history import evenly
from agent.monitor.faults.labelled_rows import Examples, RowLayout
from agent.monitor.faults.training_rows import EPISODE_WEIGHT, weighted
from agent.monitor.frames import Floats
from ihomer_lite import Learner

_CONTRAST_ROWS = 32  # of each other fault, for one that is relearnt


class TrainingQueue:
    """Its `*_rows` make blocks for `add`."""

    def __init__(self, layout: RowLayout, saved: Examples | None) -> None:
        self.layout, self._rows = layout, layout.unpacked(saved) if saved else layout.empty()

    def __len__(self) -> int:
        return len(self._rows)

    def episode_rows(self, features: Floats, targets: Floats) -> Floats:
        return self.layout.rows(weighted(features), ALIGNED, targets)

    def healthy_rows(
        self, features: Floats, absent: np.ndarray, episodes: int, turn: int, *, whole: bool
    ) -> Floats:
        """As many as the episodes have, and others at each `turn`. More would talk faults down."""
        count = max(EPISODE_WEIGHT * episodes, len(features) * whole)
        chosen = np.roll(features, turn, axis=0)[evenly(len(features), count)]
        return self.layout.rows(
            np.resize(chosen, (count, features.shape[1])), ALIGNED, np.where(absent, 0, np.nan)
        )

    def contrast_rows(self, model: Learner, stale: list[str]) -> Floats:
        """The model's own rows of other faults, against which the `stale` ones are learnt again."""
        features, targets = model.exemplars(latest=_CONTRAST_ROWS)
        others = self._of_other_faults(targets, stale)
        return self.layout.rows(features[others], ALIGNED, targets[others])

    def add(self, blocks: list[Floats]) -> None:
        if blocks:
            rows = np.vstack([self._rows, *blocks])
            # A fixed stride of the golden ratio mixes the blocks evenly, with no random state to save.
            self._rows = rows[np.argsort(np.arange(len(rows)) * 0.6180339887 % 1, kind="stable")]

    def forget(self, stale: list[str]) -> None:
        """Of these faults it keeps only that they were absent from the episodes of others."""
        targets = self.layout.targets(self._rows)
        targets[np.ix_(~self._of_other_faults(targets, stale), np.isin(self.layout.faults, stale))] = np.nan

    def train(self, model: Learner, alignment: Alignment, count: int) -> None:
        rows, self._rows, width = self._rows[:count], self._rows[count:], self.layout.width
        features = alignment.apply_each(model, rows[:, width], rows[:, :width])
        model.learn(features, self.layout.targets(rows), watch_drift=False)
        if not len(self._rows):
            self._rows = self._rows.copy()  # an empty view would keep the whole queue alive

    def packed(self) -> Examples:
        return self.layout.packed(self._rows)

    def _of_other_faults(self, targets: Floats, stale: list[str]) -> np.ndarray:
        present = targets == 1
        return np.asarray(present.any(axis=1) & ~present[:, np.isin(self.layout.faults, stale)].any(axis=1))
