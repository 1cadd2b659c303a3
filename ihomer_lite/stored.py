"""A checkpoint that has been read and checked, from which a model is built in the shape that is wanted."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ihomer_lite import checkpoint, extras
from ihomer_lite.ahbag import AHBag
from ihomer_lite.base import Learner
from ihomer_lite.coarse import CoarseRows
from ihomer_lite.granular_knn import GranularKNN
from ihomer_lite.ihomer import IHomerPlus
from ihomer_lite.mlfsgd import MLFSGD
from ihomer_lite.paper import PaperIHomer
from ihomer_lite.state import Arrays, FieldTable

LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (IHomerPlus, PaperIHomer, AHBag, MLFSGD, GranularKNN)
}


class StoredModel:
    """What a checkpoint says of its model. It refers to ``data``, and allocates no model until ``reshaped``.

    Both raise ``ValueError`` for anything wrong: a ``NewerFormatError`` if a later release wrote it. With
    ``max_budget``, a model with a larger ``memory_budget`` is refused.
    """

    def __init__(
        self,
        data: checkpoint.Buffer,
        max_budget: int | None = None,
        *,
        learners: Mapping[str, type[Learner]] = LEARNERS,
    ) -> None:
        settings, stored, compact = checkpoint.read(data)
        name, budget = settings.pop("learner", None), settings.get("memory_budget")
        if not isinstance(name, str) or name not in learners:
            raise ValueError(f"the checkpoint is of an unknown learner, {name!r:.40}")
        if max_budget is not None and isinstance(budget, int) and budget > max_budget:
            raise ValueError(
                f"the checkpoint's memory_budget is {budget} bytes, over the limit of {max_budget}"
            )
        reference = settings.pop("reference", None)
        self._outline = outline = learners[name].__new__(learners[name])
        outline._is_outline = True
        outline._reserve, carried = settings.pop("reserve", 0), settings.pop("extras", {})
        try:
            if type(outline._reserve) is not int or not 0 <= outline._reserve <= extras.MOST_BYTES:
                raise ValueError(f"reserve must be a whole number from 0 to {extras.MOST_BYTES}")
            learners[name].__init__(outline, **settings)
            for extra in extras.decoded(carried):
                outline.attach(extra)
            outline.reference = _reference(reference, outline.features)
            checkpoint.check_sizes(stored, compact, outline._table)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the checkpoint's settings are not valid: {error}") from error
        self._arrays = outline._arrays = _StoredArrays(stored, outline._table, bool(compact))
        self.name, self.features, self.labels = name, outline.features, outline.labels
        self.memory_budget, self.max_depth = outline.memory_budget, outline.max_depth
        self.rows_learnt, self.extras = outline.rows_learnt, outline.extras

    def reshaped(
        self,
        features: Iterable[str] | None = None,
        labels: Iterable[str] | None = None,
        memory_budget: int | None = None,
        max_depth: int | None = None,
    ) -> Learner:
        """The model, as ``Learner.reshaped`` would give it. The stored shape is never built beside it."""
        old = self._outline
        new = old._blank(features=features, labels=labels, memory_budget=memory_budget, max_depth=max_depth)
        if not old._has_layout_of(new):
            return old._teach(new, new.labels)
        self._arrays.copy_into(new._arrays)
        if self._arrays.compact:
            new._rebuild()
        return new


def from_bytes(data: checkpoint.Buffer, max_budget: int | None = None) -> Learner:
    """Load a checkpoint. Anything wrong with it raises ``ValueError``.

    With ``max_budget``, a model with a larger ``memory_budget`` is refused before it is allocated.
    """
    return StoredModel(data, max_budget).reshaped()


class _StoredArrays(dict[str, Any]):
    """Reads and checks each array when it is first asked for."""

    def __init__(self, stored: Mapping[str, memoryview], table: FieldTable, compact: bool) -> None:
        self._stored, self._table, self.compact = stored, table, compact

    def __missing__(self, name: str) -> Any:
        field = self._table[name]
        if name not in self._stored:
            return np.broadcast_to(np.array(field.fill, field.dtype), field.shape)
        return self.setdefault(name, checkpoint.view(name, self._stored[name], field, self.compact))

    def copy_into(self, arrays: Arrays) -> None:
        for name, data in self._stored.items():
            values = checkpoint.view(name, data, self._table[name], self.compact)
            if isinstance(values, CoarseRows):
                for column in range(arrays[name].shape[1]):
                    arrays[name][:, column] = values[:, column]
            else:
                arrays[name][...] = values


def _reference(given: Any, features: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    if not isinstance(given, dict) or not given.keys() <= set(features):
        raise ValueError("reference must be a map from the model's features")
    reference = {name: (float(centre), float(spread)) for name, (centre, spread) in given.items()}
    if not all(abs(centre) < 1e30 and 0 < spread < 1e30 for centre, spread in reference.values()):
        raise ValueError("reference must hold finite values and positive spreads")
    return reference
