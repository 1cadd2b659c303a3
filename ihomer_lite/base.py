"""What every learner shares: names, budget, the array and dict calls, late labels and checkpoints."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ihomer_lite import checkpoint, extras, summaries
from ihomer_lite.arguments import as_bias, as_matrix, as_names, as_whole
from ihomer_lite.extras import Extra
from ihomer_lite.stages.core import decision_kernel, random_kernel, scaler_kernel, stream_kernel
from ihomer_lite.state import Array, Axis, FieldTable, allocate, carry, size_of

DEFAULT_BUDGET = 4 * 2**20
LARGEST_BUDGET = 2**30
MOST_FEATURES = 4096
MOST_LABELS = 1024
DEEPEST = 64

_Extra = TypeVar("_Extra", bound=Extra)


class Drift(NamedTuple):
    """A change in the stream that the model noticed."""

    #: Index, in the ``X`` of the latest call that learnt, of the row at which it was raised.
    row: int
    #: ``concept``: the same readings now mean other faults. ``labels``: faults come in other combinations.
    kind: str
    labels: tuple[str, ...]
    #: What the model did about it.
    action: str


class Learner(ABC):
    """An online multi-label classifier in fixed memory.

    A subclass declares its arrays in ``_fields``, builds its stages in ``_bind``, and supplies one row's
    ``_predict_row`` and ``_learn_row``. Stages pass a row to each other through the ``row.*`` arrays.
    All that a model knows must be in its arrays, for only they are saved.
    """

    name: ClassVar[str]
    #: Set on a stored model's outline, which has the settings and the table of fields, and allocates nothing.
    _is_outline = False
    #: Bytes of the budget that the learner's own arrays leave to extras.
    _reserve = 0

    def __init__(
        self,
        features: Iterable[str],
        labels: Iterable[str],
        memory_budget: int = DEFAULT_BUDGET,
        max_depth: int = 8,
        seed: int = 0,
        recall_bias: float = 0.0,
    ) -> None:
        self.features = as_names("features", features, MOST_FEATURES)
        self.labels = as_names("labels", labels, MOST_LABELS)
        self.memory_budget = as_whole("memory_budget", memory_budget, 0, LARGEST_BUDGET)
        self.max_depth = as_whole("max_depth", max_depth, 1, DEEPEST)
        self.seed = as_whole("seed", seed, -(2**63), 2**64 - 1)
        #: Feature -> the typical value and spread of the baseline that inputs are aligned to. Only recorded.
        self.reference: dict[str, tuple[float, float]] = {}
        self._recall_bias = as_bias(recall_bias)

        width, count = Axis(len(self.features), "features"), Axis(len(self.labels), "labels")
        self._table = self._table_for(width, count, self.memory_budget)
        self._extra_budget = min(self.memory_budget - size_of(self._table), extras.MOST_BYTES)
        if self._reserve > max(self._extra_budget, 0):
            self._extra_budget = self._reserve
            self._table = self._table_for(width, count, self.memory_budget - self._reserve)
        self._own_bytes = size_of(self._table)
        self._extras: dict[str, Extra] = {}
        if self._own_bytes + self._reserve > self.memory_budget:
            enough = self._enough(width, count, self._own_bytes) + self._reserve
            raise ValueError(
                f"a memory_budget of {self.memory_budget} bytes is too small for {width} features and "
                f"{count} labels: {enough} would do"
            )
        if self._is_outline:
            return
        self._arrays = allocate(self._table)
        self._random = random_kernel.Random(self._arrays, self.seed)
        self._scaler = scaler_kernel.Scaler(self._arrays, self._random)
        self._decider = decision_kernel.Decider(self._arrays)
        self.recall_bias = recall_bias
        self._drifts: deque[Drift] = deque(maxlen=256)
        self._stream = stream_kernel.RowStream(self._arrays, self.features, self.labels)
        self._bind()

    @classmethod
    def least_budget(cls, features: int, labels: int, *, max_depth: int = 8) -> int:
        """A ``memory_budget`` that holds so many features and labels, with little to spare."""
        outline = cls.__new__(cls)
        outline.max_depth, outline.memory_budget = max_depth, 0
        return outline._enough(Axis(features, "features"), Axis(labels, "labels"), 1)

    def _enough(self, features: Axis, labels: Axis, budget: int) -> int:
        """A budget that fits, from ``budget`` up. A larger one may itself ask for larger arrays."""
        while budget < (needed := size_of(self._table_for(features, labels, budget))):
            budget = needed
        return budget

    def _table_for(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        shared = (
            stream_kernel.fields(features, labels)
            | random_kernel.fields()
            | scaler_kernel.fields(features)
            | decision_kernel.fields(labels)
        )
        return shared | self._fields(features, labels, budget - size_of(shared))

    @abstractmethod
    def _fields(self, features: Axis, labels: Axis, budget: int) -> FieldTable:
        """The learner's own arrays: the most that fit ``budget``, or else the least that work.

        To have more of a prediction kept until its label comes, declare a taller ``row.record``.
        """

    @abstractmethod
    def _bind(self) -> None:
        """Build the stages on ``self._arrays``."""

    @abstractmethod
    def _predict_row(self) -> None:
        """Write the probabilities for ``row.raw`` to ``row.record[0]``, changing nothing that is saved."""

    @abstractmethod
    def _learn_row(self, watch_drift: bool) -> None:
        """Learn ``row.raw`` and ``row.truth``. ``row.record`` holds what was predicted for that row."""

    @abstractmethod
    def _importances(self) -> Array:
        """How much each label depends on each feature: labels by features, not negative."""

    def _rebuild(self) -> None:  # noqa: B027
        """Work out again what a compact checkpoint leaves out."""

    def _inherit(self, old: Self, kept: Mapping[str, tuple[Array, Array]]) -> None:  # noqa: B027
        """Take from ``old`` what its carried fields do not hold. They have been copied already."""

    def _options(self) -> dict[str, Any]:
        """The subclass's own constructor arguments, as plain values."""
        return {}

    def _report(self, kind: str, labels: Iterable[int], action: str) -> None:
        self._drifts.append(Drift(self._stream.position, kind, tuple(self.labels[i] for i in labels), action))

    @property
    def nbytes(self) -> int:
        """The size of its arrays and its extras. It never exceeds ``memory_budget``."""
        return self._own_bytes + self._extra_bytes

    @property
    def room(self) -> int:
        """How many bytes of the budget are left for more extras."""
        return self._extra_budget - self._extra_bytes

    @property
    def extras(self) -> tuple[Extra, ...]:
        return tuple(self._extras.values())

    def extra(self, kind: type[_Extra]) -> _Extra | None:
        return cast(_Extra | None, self._extras.get(kind.name))

    def attach(self, extra: Extra) -> None:
        """Carry ``extra``, in place of any other of its kind."""
        room = self.room + (self._extras[extra.name].nbytes if extra.name in self._extras else 0)
        if extra.nbytes > room:
            raise ValueError(f"{extra.name} takes {extra.nbytes} bytes, and the model has room for {room}")
        self._extras[extra.name] = extra

    def detach(self, kind: type[Extra]) -> None:
        self._extras.pop(kind.name, None)

    def with_room(self, nbytes: int) -> Self:
        """A model whose own arrays leave ``nbytes`` of the budget to extras: this one, if they do."""
        if as_whole("nbytes", nbytes, 0, extras.MOST_BYTES) <= self._extra_budget:
            return self
        return self._teach(self._blank(reserve=nbytes), self.labels)

    @property
    def _extra_bytes(self) -> int:
        return sum(extra.nbytes for extra in self._extras.values())

    @property
    def rows_learnt(self) -> int:
        return int(self._arrays["stream.learnt"][0])

    @property
    def feature_space(self) -> str:
        return "baseline" if self.reference else "raw"

    @property
    def recall_bias(self) -> float:
        """From -1 (few false alarms) to 1 (few missed faults). It moves the thresholds and nothing else."""
        return self._recall_bias

    @recall_bias.setter
    def recall_bias(self, value: float) -> None:
        self._decider.recall_bias = self._recall_bias = as_bias(value)

    @property
    def seen(self) -> Array:
        """For each label, whether it has been learnt as true."""
        return self._arrays["decision.seen"] > 0

    @property
    def thresholds(self) -> Array:
        """For each label, the probability above which it is decided true."""
        return np.array([self._decider.threshold(label) for label in range(len(self.labels))])

    def predict(self, X: ArrayLike) -> tuple[Array, Array]:
        """Probabilities (float64) and decisions (bool), rows by labels. Changes nothing."""
        return self._stream.predict(self, self._readings(X))

    def learn(self, X: ArrayLike, Y: ArrayLike, watch_drift: bool = True) -> None:
        """Learn rows in turn. Pass ``watch_drift=False`` for rows that are out of time order."""
        self._stream.learn(self, *self._labelled(X, Y), watch_drift)

    def test_then_train(self, X: ArrayLike, Y: ArrayLike, delay: int = 0) -> tuple[Array, Array]:
        """Predict row ``i``, then learn row ``i - delay``. The last ``delay`` rows are not learnt."""
        readings, truths = self._labelled(X, Y)
        delay = min(as_whole("delay", delay, 0, 2**63), len(readings))
        released = np.maximum(np.arange(1, len(readings) + 1) - delay, 0)
        return LateLabels(self).step(readings, truths, released)

    def predict_proba_one(self, x: Mapping[str, Any]) -> dict[str, dict[bool, float]]:
        probabilities, _ = self._stream.predict_one(self, x)
        return {label: {False: 1 - p, True: p} for label, p in zip(self.labels, probabilities, strict=True)}

    def predict_one(self, x: Mapping[str, Any]) -> dict[str, bool]:
        _, decisions = self._stream.predict_one(self, x)
        return dict(zip(self.labels, decisions, strict=True))

    def learn_one(self, x: Mapping[str, Any], y: Mapping[str, Any]) -> None:
        """An absent feature is missing, and an absent label unknown. Other keys are ignored."""
        self._stream.learn_one(self, x, y)

    def take_drifts(self) -> list[Drift]:
        """The drifts raised since the last call; at most the latest 256."""
        drifts = list(self._drifts)
        self._drifts.clear()
        return drifts

    def exemplars(self, latest: int | None = None) -> tuple[Array, Array]:
        """The stored rows as ``(X, Y)``, oldest first: all, or the ``latest`` of each label and of none."""
        born = self._arrays["memory.born"]
        rows = np.argsort(born, kind="stable")[np.count_nonzero(born == 0) :]
        if latest is not None:
            positives = self._arrays["memory.truth"][rows] == 1
            chosen = np.zeros(len(rows), bool)
            for kind in (~positives.any(axis=1), *positives.T):
                chosen[np.flatnonzero(kind)[::-1][:latest]] = True
            rows = rows[chosen]
        truths = self._arrays["memory.truth"][rows]
        return self._arrays["memory.raw"][rows].astype(np.float64), np.where(truths < 0, np.nan, truths)

    def describe(self) -> dict[str, Any]:
        """A summary in plain values, ready for JSON."""
        top_features = {}
        for label, weights in zip(self.labels, self._importances(), strict=True):
            best = [i for i in np.argsort(-weights, kind="stable")[:5] if weights[i] > 0]
            top_features[label] = [
                [self.features[i], round(float(weights[i] / weights.sum()), 4)] for i in best
            ]
        return {
            "learner": self.name,
            "features": list(self.features),
            "labels": list(self.labels),
            "feature_space": self.feature_space,
            "nbytes": self.nbytes,
            "memory_budget": self.memory_budget,
            "rows_learnt": self.rows_learnt,
            "thresholds": dict(zip(self.labels, self.thresholds.round(4).tolist(), strict=True)),
            "top_features": top_features,
        }

    def reshaped(
        self,
        features: Iterable[str] | None = None,
        labels: Iterable[str] | None = None,
        memory_budget: int | None = None,
        max_depth: int | None = None,
    ) -> Self:
        """A new model that keeps what this one knows about the names that stay."""
        new = self._blank(features=features, labels=labels, memory_budget=memory_budget, max_depth=max_depth)
        if not self._has_layout_of(new):
            return self._teach(new, new.labels)
        for name, array in self._arrays.items():
            new._arrays[name][...] = array
        return new

    def without_labels(self, labels: Collection[str]) -> Self:
        """A new model of the same shape that knows nothing about ``labels``, and keeps the rest."""
        new = self._teach(self._blank(), [name for name in self.labels if name not in labels])
        for extra in self.extras:
            new.attach(extra.without_labels(labels))
        return new

    def to_bytes(self, compact: bool = False) -> bytes:
        """A checkpoint. A full one resumes exactly; a compact one is small, and has summaries for rows."""
        if compact:
            return self.compactor()()
        return checkpoint.write(self._header(compact=False), self._table, self._arrays)

    def snapshot(self) -> checkpoint.Snapshot:
        """The full checkpoint as of now, in pieces."""
        return checkpoint.Snapshot(self._header(compact=False), self._table, self._arrays)

    def compactor(self) -> Callable[[], bytes]:
        """A function that gives the compact checkpoint as of now. It is slow, and any thread may call it."""
        header, table = self._header(compact=True), self._table
        arrays = summaries.copies(self._arrays, checkpoint.saved_fields(table, checkpoint.VERSION))

        @cache
        def compacted() -> bytes:
            summaries.summarise(arrays)
            return checkpoint.write(header, table, arrays)

        return compacted

    def __reduce__(self) -> tuple[Any, ...]:
        """Let ``copy`` and ``multiprocessing`` work, by way of a checkpoint."""
        return self._loaded, (self.to_bytes(),)

    @classmethod
    def _loaded(cls, data: bytes) -> "Learner":
        from ihomer_lite.stored import StoredModel  # which imports every learner

        return StoredModel(data, learners={cls.name: cls}).reshaped()

    def _blank(self, reserve: int = 0, **changes: Any) -> Self:
        """A new model with this one's extras and settings, but for those of ``changes`` that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        new = type(self).__new__(type(self))
        new._reserve = max(reserve, self._reserve, self._extra_bytes)
        type(self).__init__(new, **self._settings() | given)
        new._extras = dict(self._extras)
        new.reference = {name: self.reference[name] for name in new.features if name in self.reference}
        return new

    def _has_layout_of(self, other: Self) -> bool:
        same_settings = other._settings() | {"memory_budget": self.memory_budget} == self._settings()
        return same_settings and other._table == self._table

    def _teach(self, new: Self, labels: Collection[str]) -> Self:
        """Give a blank model what this one knows about its features and about ``labels``."""
        kept = {
            "features": _kept(self.features, new.features, new.features),
            "labels": _kept(self.labels, new.labels, labels),
        }
        for name, field in new._table.items():
            if field.carried:
                carry(field, self._arrays[name], new._arrays[name], kept)
        new._inherit(self, kept)
        return new

    def _header(self, compact: bool) -> dict[str, Any]:
        header = {"learner": self.name, "compact": compact, "reference": dict(self.reference)}
        if reserve := max(self._reserve, self._extra_bytes):
            header |= {"reserve": reserve, "extras": extras.encoded(self.extras)}
        return header | self._settings()

    def _settings(self) -> dict[str, Any]:
        common = ("features", "labels", "memory_budget", "max_depth", "seed", "recall_bias")
        return {key: getattr(self, key) for key in common} | self._options()

    def _readings(self, X: ArrayLike) -> Array:
        return as_matrix("X", X, len(self.features), "feature")

    def _labelled(self, X: ArrayLike, Y: ArrayLike) -> tuple[Array, Array]:
        readings, truths = self._readings(X), as_matrix("Y", Y, len(self.labels), "label")
        if len(readings) != len(truths):
            raise ValueError(f"X has {len(readings)} rows but Y has {len(truths)}")
        return readings, truths


class LateLabels:
    """Test-then-train that goes on across calls.

    A row waits here with what each part of the model predicted for it. So mixing, thresholds and drift
    detection learn from predictions that were made before the label was known.
    """

    def __init__(self, model: Learner) -> None:
        self.model = model
        self._queue = stream_kernel.Queue(model._stream)

    def __len__(self) -> int:
        """The number of rows that are waiting."""
        return int(self._queue.given - self._queue.released)

    def step(self, X: ArrayLike, Y: ArrayLike, released: ArrayLike) -> tuple[Array, Array]:
        """Predict each row ``i``, then learn those of the stream's first ``released[i]`` that still wait."""
        readings, truths = self.model._labelled(X, Y)
        counts = np.ascontiguousarray(released, np.int64)
        if counts.shape != (len(readings),):
            raise ValueError(f"released must hold one count for each of the {len(readings)} rows")
        return self._queue.step(self.model, readings, truths, counts)


def _kept(old: tuple[str, ...], new: tuple[str, ...], among: Collection[str]) -> tuple[Array, Array]:
    names, old_positions, new_positions = np.intersect1d(old, new, return_indices=True)
    chosen = np.array([name in among for name in names.tolist()], bool)
    return old_positions[chosen], new_positions[chosen]
