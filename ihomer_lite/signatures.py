"""What each taught episode looked like, so that a trouble unlike all of them gets no name."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ihomer_lite.extras import Extra
from ihomer_lite.stages.signatures import fitting
from ihomer_lite.stages.signatures.fitting import PARENTS
from ihomer_lite.state import Array

MOST_EPISODES = 64
#: The keys of the machine's own sound running, which every episode has to beat: as it was, and drifted.
HEALTH, DRIFTED = "\0health", "\0drifted"
_PHASE = "\0phase "
_ROWS = ("faults", "shown", "centres", "parents", "weights", "scales", "ranges", "usual", "directions")


@dataclass(frozen=True, eq=False)
class Signatures(Extra):
    """Each array has a row for each episode, oldest first. ``fitting.Signature`` describes the last seven.

    Rows are *described* as by ``recent_kernel.describe``. Channels and labels are only ever appended.
    """

    name = "signatures"

    channels: tuple[str, ...]
    labels: tuple[str, ...]
    keys: tuple[str, ...]
    faults: Array  # (labels) 1 for those that it had
    shown: Array  # () 1 if it is to be named only while an alarm that needs no labels stands
    centres: Array
    parents: Array
    weights: Array
    scales: Array
    ranges: Array
    usual: Array
    directions: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        width = len(self.channels)
        shapes = [(len(self.labels),), (), *(part.shape for part in fitting.unremarkable(width))]
        arrays = [getattr(self, name) for name in _ROWS]
        if not (
            all(isinstance(names, tuple) for names in (self.channels, self.labels, self.keys))
            and all(isinstance(array, np.ndarray) for array in arrays)
            and len(self.keys) <= MOST_EPISODES
            and [array.shape for array in arrays] == [(len(self.keys), *shape) for shape in shapes]
            and {array.dtype.name for array in (self.centres, self.scales)} == {"float32"}
            and all((np.abs(array.astype(np.float32)) < 1e6).all() for array in arrays)
            and ((self.parents >= 0) & (self.parents < 2 * width)).all()
            and (np.minimum(self.scales, self.ranges) > 1e-6).all()
            and (self.usual >= 0).all()
            and np.isin(self.faults, (0, 1)).all()
        ):
            raise ValueError("the arrays of the signatures do not match")

    @classmethod
    def empty(cls) -> Self:
        arrays = (np.zeros(0, np.float16), np.float16(0), *fitting.unremarkable(0))
        return cls((), (), (), *(np.empty((0, *array.shape), array.dtype) for array in arrays))

    @staticmethod
    def episode_bytes(channels: int, labels: int) -> int:
        return channels * (24 + 8 * PARENTS) + 2 * labels + 64

    @property
    def known_faults(self) -> frozenset[str]:
        """Those that some episode had."""
        return frozenset(self.labels[label] for label in np.flatnonzero(self.faults.any(axis=0)))

    def faults_of(self, episode: int) -> frozenset[str]:
        return frozenset(self.labels[label] for label in np.flatnonzero(self.faults[episode]))

    def with_episode(
        self,
        key: str,
        faults: Collection[str],
        channels: Sequence[str],
        rows: Array,
        healthy: Array,
        *,
        shown: bool = False,
    ) -> Self:
        """``rows`` and ``healthy`` are described under ``channels``, in time order. It replaces that key."""
        grown = self.without([key])._widened(channels, faults)
        places = grown.places(channels)
        rows, healthy = taken(rows, places), taken(healthy, places)
        for number, part in enumerate(fitting.phases(rows) if faults else ()):
            grown = grown._with(
                f"{key}{_PHASE}{number}", faults, shown, fitting.fit(part, healthy, directed=True)
            )
        return grown._with(
            key, faults, shown, fitting.fit(rows, healthy, directed=bool(faults), drifted=key == DRIFTED)
        )

    def with_health(self, channels: Sequence[str], healthy: Array) -> Self:
        """Without the drifted one, any slight and shapeless change would go to the mildest fault."""
        drifted = self.with_episode(DRIFTED, (), channels, healthy, healthy)
        return drifted.with_episode(HEALTH, (), channels, healthy, healthy)

    def without(self, keys: Collection[str]) -> Self:
        return self._kept([key not in keys and key.partition(_PHASE)[0] not in keys for key in self.keys])

    def without_labels(self, labels: Collection[str]) -> Self:
        return self._kept([self.faults_of(episode).isdisjoint(labels) for episode in range(len(self.keys))])

    def within(self, nbytes: int) -> Self:
        """No larger than ``nbytes``, if need be with no episode."""
        fitted = self
        while fitted.nbytes > nbytes and fitted.keys:
            fitted = fitted._less_one()
        return fitted

    def places(self, channels: Sequence[str]) -> Array:
        """Where each of its channels is among ``channels``, or -1."""
        place = {name: index for index, name in enumerate(channels)}
        return np.array([place.get(name, -1) for name in self.channels], np.intp)

    def _with(self, key: str, faults: Collection[str], shown: bool, signature: fitting.Signature) -> Self:
        old = self._less_one() if len(self.keys) == MOST_EPISODES else self
        arrays: dict[str, Any] = {name: getattr(old, name) for name in _ROWS}
        added = (np.isin(old.labels, list(faults)), shown, *signature)
        for (name, array), row in zip(arrays.items(), added, strict=True):
            arrays[name] = np.concatenate([array, np.array([row], array.dtype)])
        return replace(old, keys=(*old.keys, key), **arrays)

    def _less_one(self) -> Self:
        """Without the oldest of the commonest faults' episodes; or if each has one, drifted health."""
        sets = [self.faults_of(episode) for episode in range(len(self.keys))]
        counts = Counter(sets)
        spare = [
            {HEALTH: 0, DRIFTED: 1.5}.get(key, counts[faults])
            for key, faults in zip(self.keys, sets, strict=True)
        ]
        dropped = spare.index(max(spare))
        return self._kept([episode != dropped for episode in range(len(sets))])

    def _kept(self, chosen: list[bool]) -> Self:
        if all(chosen):
            return self
        keys = tuple(key for key, keep in zip(self.keys, chosen, strict=True) if keep)
        return replace(self, keys=keys, **{name: getattr(self, name)[chosen] for name in _ROWS})

    def _widened(self, channels: Sequence[str], labels: Collection[str]) -> Self:
        """Its episodes take a new channel to have been as expected."""
        all_channels = tuple(dict.fromkeys([*self.channels, *channels]))
        all_labels = tuple(dict.fromkeys([*self.labels, *sorted(labels)]))
        blank: dict[str, Any] = fitting.unremarkable(len(all_channels))._asdict()
        blank["faults"] = np.zeros(len(all_labels), np.float16)
        for name, row in blank.items():
            old = getattr(self, name)
            blank[name] = np.repeat(row[None], len(old), axis=0)
            blank[name][:, : old.shape[1]] = old
        return replace(self, channels=all_channels, labels=all_labels, **blank)


def taken(described: Array, places: Array) -> Array:
    """The channels at ``places``, with NaN for -1."""
    result = described.take(places, axis=2)
    result[:, :, places < 0] = np.nan
    return result
