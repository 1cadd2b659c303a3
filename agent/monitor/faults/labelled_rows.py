"""Rows for the model to learn. Each has features, their baseline's id, and a target for each fault."""

import msgspec
import numpy as np

from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from ihomer_lite import Learner


class Examples(msgspec.Struct):
    """Their stored form. The last column of `features` is the baseline's id."""

    features: Table
    labels: Table


class RowLayout:
    def __init__(self, model: Learner) -> None:
        self.features, self.faults = list(model.features), list(model.labels)
        self.width = len(self.features)

    def empty(self) -> Floats:
        return np.empty((0, self.width + 1 + len(self.faults)))

    def rows(self, features: Floats, baseline_ids: int | np.ndarray, targets: Floats) -> Floats:
        """`baseline_ids` and `targets` may be given once for all."""
        rows = np.empty((len(features), self.width + 1 + len(self.faults)))
        rows[:, : self.width], rows[:, self.width], rows[:, self.width + 1 :] = (
            features,
            baseline_ids,
            targets,
        )
        return rows

    def targets(self, rows: Floats) -> Floats:
        return rows[:, self.width + 1 :]

    def packed(self, rows: Floats) -> Examples:
        names = [*self.features, ""]
        return Examples(Table(names, rows[:, : len(names)]), Table(self.faults, self.targets(rows)))

    def unpacked(self, examples: Examples) -> Floats:
        return np.hstack([examples.features.under([*self.features, ""]), examples.labels.under(self.faults)])
