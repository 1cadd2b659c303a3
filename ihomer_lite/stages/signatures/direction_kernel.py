"""Explains a row's symptoms as one taught direction, or the sum of two, at any strength.

Wear goes the same way when it is slight, under another load and on another machine, but only roughly.
"""

import cython
import numpy as np
from cython.cimports.libc.math import exp, fabs, isnan

from ihomer_lite.state import Array

#: A symptom may be off by so many spreads, by this share of itself, and by this share of the largest one.
NOISE = cython.declare(cython.double, 1.2)
OWN_SHARE = cython.declare(cython.double, 0.5)
LARGEST_SHARE = cython.declare(cython.double, 0.1)
#: In squared errors: what the first and the second direction add, and what an unknown trouble costs.
PRICE = cython.declare(cython.double, 7)
SECOND_PRICE = cython.declare(cython.double, 4)
UNKNOWN = cython.declare(cython.double, 14)
#: Of a slight trouble, a direction may leave no more than this share unexplained.
UNEXPLAINED = cython.declare(cython.double, 0.15)
#: Only so many of the best single directions are tried with a second.
PAIRED = cython.declare(cython.int, 3)
#: A symptom leads a direction if it is this share of the largest, and is evident at so many spreads.
LEADING = cython.declare(cython.double, 0.5)
EVIDENT = cython.declare(cython.double, 3)

#: The chance of a fault alone; with another; and 1 if its symptoms are among those of an unknown trouble.
ALONE, IN_PAIR, AMONG_UNKNOWN = range(3)
KINDS = 3


@cython.final
@cython.cclass
class Directions:
    directions: cython.double[:, ::1]
    faults: cython.uchar[:, ::1]
    symptoms: cython.double[::1]
    weights: cython.double[::1]
    floor: cython.double
    best: cython.double
    singles: cython.double[:, ::1]  # the cost, and the two sums of the least squares
    least: cython.double[:, ::1]  # the least cost without each fault, with it alone, and with it in a pair

    def __init__(self, directions: Array, faults: Array) -> None:
        """Each direction's largest symptom is 1 or -1."""
        self.directions, self.faults = np.array(directions, np.float64), np.array(faults, np.uint8)
        self.symptoms, self.weights = np.zeros((2, directions.shape[1]))
        self.singles, self.least = np.zeros((3, len(directions))), np.zeros((3, faults.shape[1]))

    def explain(self, symptoms: cython.double[:, ::1], chances: cython.double[:, :, ::1]) -> None:
        """Fill in `chances` (n, KINDS, faults), which start as 0."""
        row: cython.Py_ssize_t
        label: cython.Py_ssize_t
        kind: cython.Py_ssize_t
        episode: cython.Py_ssize_t
        for row in range(symptoms.shape[0] if self.directions.shape[0] else 0):
            self.weigh(symptoms, row)
            nothing: cython.double = self.cost(0, 0, 0, 0)
            if nothing < 1:
                continue
            unknown: cython.double = min(UNKNOWN, PRICE + UNEXPLAINED * nothing)
            self.least[0, :], self.least[1:, :] = min(nothing, unknown), 1e3
            self.best = nothing
            self.search()
            for label in range(chances.shape[2]):
                for kind in range(2):
                    excess: cython.double = self.least[1 + kind, label] - self.least[0, label]
                    chances[row, kind, label] = 1 / (1 + exp(min(excess, 100) / 2))
            for episode in range(self.directions.shape[0] if self.best > unknown else 0):
                if self.is_evident(episode):
                    for label in range(chances.shape[2]):
                        chances[row, 2, label] = max(chances[row, 2, label], self.faults[episode, label])

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_evident(self, episode: cython.Py_ssize_t) -> cython.bint:
        place: cython.Py_ssize_t
        for place in range(self.symptoms.shape[0]):
            share: cython.double = self.directions[episode, place]
            if fabs(share) >= LEADING and self.weights[place] and self.symptoms[place] / share < EVIDENT:
                return False
        return True

    @cython.cfunc
    def weigh(self, symptoms: cython.double[:, ::1], row: cython.Py_ssize_t) -> cython.void:
        place: cython.Py_ssize_t
        largest: cython.double = 0
        for place in range(symptoms.shape[1]):
            self.symptoms[place] = 0 if isnan(symptoms[row, place]) else symptoms[row, place]
            largest = max(largest, fabs(self.symptoms[place]))
        self.floor = NOISE**2 + (LARGEST_SHARE * largest) ** 2
        for place in range(symptoms.shape[1]):
            variance: cython.double = self.floor + (OWN_SHARE * self.symptoms[place]) ** 2
            self.weights[place] = 0 if isnan(symptoms[row, place]) else 1 / variance

    @cython.cfunc
    def search(self) -> cython.void:
        first: cython.Py_ssize_t
        second: cython.Py_ssize_t
        place: cython.Py_ssize_t
        count: cython.Py_ssize_t = self.directions.shape[0]
        costs, along, length = (
            cython.address(self.singles[0, 0]),
            cython.address(self.singles[1, 0]),
            cython.address(self.singles[2, 0]),
        )
        for first in range(count):
            along[first], length[first] = 0, self.product(first, first) + 1e-12
            for place in range(self.symptoms.shape[0]):
                along[first] += self.weights[place] * self.symptoms[place] * self.directions[first, place]
            costs[first] = self.cost(first, max(along[first], 0) / length[first], first, 0)
            self.offer(first, first, costs[first] + PRICE)
        for _ in range(min(PAIRED, count)):
            first = 0
            for second in range(count):
                first = second if costs[second] < costs[first] else first
            costs[first] = 1e300
            for second in range(count):
                if costs[second] == 1e300:
                    continue
                cross: cython.double = self.product(first, second)
                area: cython.double = length[first] * length[second] - cross * cross + 1e-18
                one: cython.double = (along[first] * length[second] - along[second] * cross) / area
                other: cython.double = (along[second] * length[first] - along[first] * cross) / area
                if one > 0 and other > 0:
                    self.offer(first, second, self.cost(first, one, second, other) + PRICE + SECOND_PRICE)

    @cython.cfunc
    @cython.exceptval(check=False)
    def product(self, first: cython.Py_ssize_t, second: cython.Py_ssize_t) -> cython.double:
        place: cython.Py_ssize_t
        total: cython.double = 0
        for place in range(self.symptoms.shape[0]):
            total += self.weights[place] * self.directions[first, place] * self.directions[second, place]
        return total

    @cython.cfunc
    @cython.exceptval(check=False)
    def cost(
        self, first: cython.Py_ssize_t, one: cython.double, second: cython.Py_ssize_t, other: cython.double
    ) -> cython.double:
        """What is within the tolerance is free, so that quiet channels cost nothing however many they are."""
        place: cython.Py_ssize_t
        total: cython.double = 0
        for place in range(self.symptoms.shape[0]):
            seen: cython.double = self.symptoms[place]
            predicted: cython.double = one * self.directions[first, place]
            predicted += other * self.directions[second, place]
            # Twice or half as much is near, but something for nothing is not.
            variance: cython.double = self.floor + OWN_SHARE * OWN_SHARE * max(seen * predicted, 0)
            if self.weights[place]:
                total += max((seen - predicted) * (seen - predicted) / variance - 1, 0)
        return total

    @cython.cfunc
    def offer(self, first: cython.Py_ssize_t, second: cython.Py_ssize_t, cost: cython.double) -> cython.void:
        label: cython.Py_ssize_t
        self.best = min(self.best, cost)
        for label in range(self.faults.shape[1]):
            named: cython.Py_ssize_t = self.faults[first, label] or self.faults[second, label]
            named += named and first != second
            self.least[named, label] = min(self.least[named, label], cost)
