"""The stretches of time that work orders call faulty."""

import numpy as np

from agent.monitor.frames import Floats

Interval = tuple[float, float]


class KnownFaults:
    """`orders` maps a work order's id to its interval, which may end in the future."""

    def __init__(self, orders: dict[str, Interval]) -> None:
        self.replace(orders)

    def replace(self, orders: dict[str, Interval]) -> None:
        self.orders = orders
        self._starts, ends = np.array(sorted(orders.values()), float).reshape(-1, 2).T
        self._ends = np.maximum.accumulate(np.append(-np.inf, ends))  # the latest, among the first n to start

    @property
    def last_end(self) -> float:
        return float(self._ends[-1])

    def cover(self, first: Floats | float, last: Floats | float | None = None) -> np.ndarray:
        """Which of the times `first`, or of the stretches from `first` to `last`, touch an order."""
        started = self._starts.searchsorted(first if last is None else last, "right")
        result: np.ndarray = self._ends[started] >= first
        return result

    def during(self, first: float, last: float) -> list[str]:
        """The orders that touch a stretch."""
        if not self.cover(first, last):
            return []
        return [order for order, (start, end) in self.orders.items() if start <= last and end >= first]
