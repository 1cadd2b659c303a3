"""Names faults from a learner's probabilities and the signatures of the episodes that taught it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ihomer_lite.signatures import Signatures, taken
from ihomer_lite.stages.signatures.direction_kernel import KINDS, Directions
from ihomer_lite.stages.signatures.naming_kernel import name
from ihomer_lite.stages.signatures.process_kernel import Processes
from ihomer_lite.stages.signatures.recent_kernel import PARTS, symptoms
from ihomer_lite.state import Array


class NamerState(NamedTuple):
    """What a namer remembers of the latest rows. Each array has a column for each of some names."""

    shares: Array  # (1, the signatures' keys)
    moments: Array  # (2, their channels)
    names: Array  # (2, their labels)

    @classmethod
    def fresh(cls, signatures: Signatures) -> "NamerState":
        moments = np.zeros((2, len(signatures.channels)))
        moments[1] = 1
        return cls(np.zeros((1, len(signatures.keys))), moments, np.zeros((2, len(signatures.labels))))


class Namer:
    """For rows in time order that are described under ``channels``, and probabilities under ``labels``.

    It rules on the labels that have a signature, but for those that are ``left`` to the learner.
    """

    def __init__(
        self,
        signatures: Signatures,
        channels: Sequence[str],
        labels: Sequence[str],
        left: Collection[str] = (),
    ) -> None:
        if not signatures.keys:
            raise ValueError("there is no signature to name faults by")
        self._shape = (PARTS, len(channels))
        self.signatures, self.state = signatures, NamerState.fresh(signatures)
        self._places = None if tuple(channels) == signatures.channels else signatures.places(channels)
        self._processes, directed = Processes(signatures), signatures.directions.any(axis=1)
        self._directions = Directions(signatures.directions[directed], signatures.faults[directed])
        ruled = zip(signatures.labels, signatures.faults.max(axis=0, initial=0), strict=True)
        #: For each of the signatures' labels, its place in ``labels`` if the namer rules on it, else -1.
        self.columns = np.array(
            [labels.index(x) if has and x in labels and x not in left else -1 for x, has in ruled], np.intp
        )

    def name(
        self, described: Array, counted: Array, probabilities: Array, decisions: Array, threshold: float = 0.5
    ) -> None:
        """Rewrite the learner's last two in place. A row that is not ``counted`` repeats the one before."""
        found = self.resemblance(described if counted.all() else described[counted])
        as_bytes = counted.view(np.uint8), decisions.view(np.uint8)
        name(*found, as_bytes[0], self.columns, threshold, self.state.names, probabilities, as_bytes[1])

    def resemblance(self, described: Array) -> tuple[Array, Array, Array]:
        """For each row: the faults' chances by process, how well one fits, and chances by direction."""
        if described.shape[1:] != self._shape:
            raise ValueError(f"each row must have the shape {self._shape}, not {described.shape[1:]}")
        rows = described if self._places is None else taken(described, self._places)
        by_process = np.zeros((len(rows), len(self.columns)))
        by_direction = np.zeros((len(rows), KINDS, len(self.columns)))
        fits, shown = np.zeros(len(rows)), np.empty((len(rows), 2 * rows.shape[2]))
        self._processes.follow(rows, self.state.shares[0], self.state.moments, by_process, fits)
        symptoms(rows, shown)
        self._directions.explain(shown, by_direction)
        return by_process, fits, by_direction
