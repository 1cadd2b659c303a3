"""After a concept drift: checking the stored rows' old labels against what new rows say.

Old rows are not thrown away. For a while, each new row is compared with the old rows nearest to it. Each
label of the old rows is then kept, taken from another label that has come to mean it, taken from the
concept before last, or made unknown until one of those fits.
"""

from typing import Any

import numpy as np

from ihomer_lite.state import Array, Arrays, Axis, Field, FieldTable, counter

#: New rows that are compared with the old after a drift, and how often the verdicts are renewed.
PROBATION = 1536
VERDICT_ROWS = 32
#: Cohen's kappa at which a label is kept, and at which it is taken from elsewhere.
KEEP = 0.35
ADOPT = 0.55
#: The benefit of the doubt, in rows, that a label's own old values have.
DOUBT = 16.0
#: Rows compared in one step, while catching up with those that came between the drift and its alarm.
BATCH = 40
UNKNOWN = -1


def fields(labels: Axis) -> FieldTable:
    return {
        "verification.onset": counter(),  # rows are numbered as in memory.born
        "verification.compared": counter(),
        "verification.left": counter(),  # rows of probation
        "verification.source": Field("i4", (labels,), UNKNOWN, 2 * labels - 1),  # a column of memory.former
        # Rows by what an old column said (no, yes) and what a label then was (no, yes).
        "verification.counts": Field("f4", (2, 2, 2 * labels, labels), 0, 1e9),
    }


class Verification:
    def __init__(self, arrays: Arrays, memory: Any, neighbours: Any) -> None:
        self._memory, self._neighbours, self._places = memory, neighbours, arrays["neighbours.places"]
        self._truth, self._former, self._born = (
            arrays[f"memory.{name}"] for name in ("truth", "former", "born")
        )
        self._onset, self._compared, self._left, self._source, self._counts = (
            arrays[f"verification.{name}"] for name in ("onset", "compared", "left", "source", "counts")
        )

    def begin(self, onset: int) -> None:
        """Put on probation the labels of the rows from before ``onset``."""
        labels = len(self._source)
        self._former[:, labels:] = self._former[:, :labels]
        self._former[:, :labels] = np.where(self._born[:, None] < onset, self._truth, UNKNOWN)
        self._source[:], self._counts[:] = np.arange(labels), 0
        self._onset[0], self._compared[0], self._left[0] = onset, onset - 1, PROBATION

    def step(self) -> list[int] | None:
        """Call for each row while ``verification.left`` is not 0. Returns the labels that it rewrote.

        Most rows need no work, and then it returns None.
        """
        self._left[0] -= 1
        if self._left[0] % VERDICT_ROWS and self._left[0] < PROBATION - VERDICT_ROWS:
            return None
        waiting = np.flatnonzero(self._born > self._compared[0])
        if len(waiting):
            self._compare(waiting[np.argsort(self._born[waiting], kind="stable")[:BATCH]])
        return self._rewrite(self._verdicts()) if len(waiting) <= BATCH and self._left[0] % 8 == 0 else []

    def _compare(self, places: Array) -> None:
        votes = np.zeros((len(places), self._former.shape[1]))
        for vote, place in zip(votes, places, strict=True):
            self._neighbours.search_stored(place, self._onset[0])
            former = self._former[self._places[: self._neighbours.found]]
            vote[:] = (former == 1).sum(axis=0) - (former == 0).sum(axis=0)
        said, was = (
            np.array([votes < 0, votes > 0], "f4"),
            np.array([self._truth[places] == kind for kind in (0, 1)], "f4"),
        )
        self._counts += np.einsum("arc,brl->abcl", said, was)
        self._compared[0] = self._born[places[-1]]

    def _verdicts(self) -> Array:
        """For each label, the old column to take it from."""
        (neither, missed), (false, both) = self._counts
        labels = np.arange(len(self._source))
        rows = neither + missed + false + both + 1e-9
        agreed = 2 * (both * neither - false * missed) / rows
        kappa = agreed / (agreed + false + missed + DOUBT).clip(1)
        own = ((agreed + DOUBT) / (agreed + false + missed + DOUBT).clip(1))[labels, labels]
        kappa[self._source, labels] += 0.05 * (
            self._source != UNKNOWN
        )  # a verdict stands until clearly bettered
        best = kappa.max(axis=0)
        adopted = (best >= ADOPT) & (best > own + 0.1)
        return np.where(adopted, kappa.argmax(axis=0), np.where(own >= KEEP, labels, UNKNOWN))

    def _rewrite(self, sources: Array) -> list[int]:
        changed: list[int] = np.flatnonzero(sources != self._source).tolist()
        old = self._born < self._onset[0]
        for label in changed:
            self._truth[old, label] = (
                UNKNOWN if sources[label] == UNKNOWN else self._former[old, sources[label]]
            )
        self._source[:] = sources
        if changed:
            self._memory.regroup()
        return changed
