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

    def is_explained(self, orders: Orders) -> bool:
        """Whether other orders say that those faults were there at the time as well."""
        return self.was <= reported(*(x for x in orders.overlapping(self.order) if x in orders.own))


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
        said, named = order.faults, resembled(signatures.without(doubted), channels, described)
        self.contradictions = [
            each for each in self.contradictions if not (each.was & said & named or each.is_explained(orders))
        ]
        new = Contradiction(order, said, named)
        if said & named or new.is_explained(orders) or not said <= signatures.known_faults:
            return
        # A change seldom touches two faults only, and the others show it one order at a time.
        last_change = max(self.superseded.values(), key=_first_end, default=None)
        if last_change and self._set_aside(named, [*last_change[:2], order], signatures, orders):
            return
        alike = [each for each in self.contradictions if named & (each.was | each.said) or said & each.was]
        self.contradictions = [each for each in self.contradictions if each not in alike]
        if not alike:
            self.contradictions = [*self.contradictions, new][-_MOST_KEPT:]
            return
        wrong = named.union(*(each.was for each in alike))
        self._set_aside(wrong, [*(each.order for each in alike), order], signatures, orders)
        moved = sorted(wrong.union(said, *(each.said for each in alike)))
        action = f"set aside the earlier orders for {' and '.join(sorted(wrong))}"
        self._advise(Advisory("concept", moved, action))

    def _set_aside(
        self, faults: frozenset[str], witnesses: list[Label], signatures: Signatures, orders: Orders
    ) -> bool:
        """What taught `faults` before any of the `witnesses`. False if nothing did."""
        earlier = {
            x.id for x in orders.standing if reported(x) & faults and x.span[1] < _first_end(witnesses)
        }
        for episode, key in enumerate(signatures.keys):
            if key.startswith(PUSHED) and signatures.faults_of(episode) & faults:
                earlier.add(key)
        earlier -= self.superseded.keys()
        self.superseded |= dict.fromkeys(sorted(earlier), witnesses)
        return bool(earlier)

    def _advise(self, advisory: Advisory) -> None:
        self.unsent = [*self.unsent, advisory][-_MOST_KEPT:]


def _first_end(orders: list[Label]) -> float:
    return min(order.span[1] for order in orders)


def resembled(signatures: Signatures, channels: list[str], described: Floats) -> frozenset[str]:
    """The faults that an episode resembles all through its last third. Slight wear resembles any."""
    if not signatures.keys:
        return frozenset()
    by_process, fits, by_direction = Namer(signatures, channels, signatures.labels).resemblance(described)
    chances = np.maximum(by_process, by_direction[:, [ALONE, IN_PAIR]].max(axis=1) * (1 - fits[:, None]))
    clear = (chances[-len(chances) // 3 :] > 0.5).mean(axis=0) > 2 / 3
    return frozenset(signatures.labels[label] for label in np.flatnonzero(clear))
