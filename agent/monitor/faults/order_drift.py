"""Drift that work orders show: a known trouble is now another fault, or faults keep other company."""

from typing import Literal

import msgspec
import numpy as np

from agent.monitor.faults.labels import Label
from agent.monitor.faults.orders import Orders, reported
from agent.monitor.frames import Floats
from ihomer_lite.naming import Namer
from ihomer_lite.signatures import Signatures
from ihomer_lite.stages.signatures.direction_kernel import ALONE, IN_PAIR

#: Begins the key of each signature that came in a pushed model.
PUSHED = "\0"
_MOST_KEPT = 16


class Advisory(msgspec.Struct, frozen=True):
    kind: Literal["concept", "labels"]
    moved: list[str]
    action: str


class Contradiction(msgspec.Struct, frozen=True):
    """An order that gave the known faults `said` to what earlier orders had called `was`."""

    order: Label
    said: frozenset[str]
    was: frozenset[str]


class OrderDrift(msgspec.Struct):
    """One contradiction may be a mistake, and a fault's first order is none. A second one is drift."""

    contradictions: list[Contradiction] = []
    superseded: dict[str, list[Label]] = {}  # a label's or a signature's key -> the orders against it
    unsent: list[Advisory] = []

    def copy(self) -> "OrderDrift":
        return OrderDrift(list(self.contradictions), dict(self.superseded), list(self.unsent))

    def revise(self, standing: list[Label]) -> None:
        """What rests on an order lapses when that is amended or retracted."""
        self.contradictions = [each for each in self.contradictions if each.order in standing]
        self.superseded = {
            key: orders for key, orders in self.superseded.items() if all(x in standing for x in orders)
        }

    def forget_pushed(self) -> None:
        self.superseded = {key: x for key, x in self.superseded.items() if not key.startswith(PUSHED)}

    def note(
        self, order: Label, described: Floats, channels: list[str], signatures: Signatures, orders: Orders
    ) -> None:
        """Call once for each new order that taught a fault, before its signature is among `signatures`."""
        if moved := orders.changed_company(order):
            self._advise(Advisory("labels", moved, "reviewed which faults come together"))
        doubted = [*self.superseded, *(each.order.id for each in self.contradictions)]
        said, named = frozenset(reported(order)), _named(signatures.without(doubted), channels, described)
        if agreed := said & named:
            self.contradictions = [each for each in self.contradictions if not each.was & agreed]
        known = set().union(*map(signatures.faults_of, range(len(signatures.keys))))
        if agreed or not named or not said <= known:
            return
        new = Contradiction(order, said, named)
        alike = [each for each in self.contradictions if new.was & each.was or new.was & each.said]
        if not alike:
            self.contradictions = [*self.contradictions, new][-_MOST_KEPT:]
            return
        self.contradictions = [each for each in self.contradictions if each not in alike]
        witnesses, wrong = [order, *(each.order for each in alike)], new.was.union(*(x.was for x in alike))
        since = min(each.span[1] for each in witnesses)
        earlier = [x.id for x in orders.standing if reported(x) & wrong and x.span[1] < since]
        for episode, key in enumerate(signatures.keys):
            earlier += [key] if key.startswith(PUSHED) and signatures.faults_of(episode) & wrong else []
        self.superseded = dict.fromkeys(earlier, witnesses) | self.superseded
        moved = sorted(wrong.union(said, *(each.said for each in alike)))
        action = f"set aside the earlier orders for {' and '.join(sorted(wrong))}"
        self._advise(Advisory("concept", moved, action))

    def _advise(self, advisory: Advisory) -> None:
        self.unsent = [*self.unsent, advisory][-_MOST_KEPT:]


def _named(signatures: Signatures, channels: list[str], described: Floats) -> frozenset[str]:
    """The faults that most of these rows clearly resemble."""
    if not signatures.keys:
        return frozenset()
    by_process, fits, by_direction = Namer(signatures, channels, signatures.labels).resemblance(described)
    clear = (
        np.maximum(by_process, by_direction[:, [ALONE, IN_PAIR]].max(axis=1) * (1 - fits[:, None])) > 0.7
    ).mean(axis=0) > 0.5
    return frozenset(signatures.labels[label] for label in np.flatnonzero(clear))
