"""The loops that move rows between a caller and a learner's ``row.*`` arrays."""

from collections.abc import Mapping
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import NAN, fabs, isnan
from cython.cimports.libc.string import memcmp, memcpy

from ihomer_lite.state import LARGEST_READING, Array, Arrays, Axis, FieldTable, counter, scratch

LARGEST = cython.declare(cython.double, LARGEST_READING)


def fields(features: Axis, labels: Axis) -> FieldTable:
    return {
        "row.raw": scratch("f4", features),  # NaN is missing
        "row.truth": scratch("i1", labels),  # 1, 0, or -1 for unknown
        "row.record": scratch("f4", 1, labels),  # probabilities, then whatever else the learner keeps
        "row.decisions": scratch("u1", labels),
        "stream.learnt": counter(carried=True),
    }


@cython.cfunc
@cython.inline
def _reading(value: cython.double) -> cython.float:
    return value if fabs(value) <= LARGEST else NAN


@cython.cfunc
@cython.inline
def _truth(value: cython.double) -> cython.schar:
    return -1 if isnan(value) else value != 0


@cython.cfunc
def _check_truth(value: cython.double) -> cython.void:
    if not (value == 0 or value == 1 or isnan(value)):
        raise ValueError(f"a label must be 0, 1 or NaN (unknown), not {value}")


@cython.cfunc
def _check_truths(truths: cython.const[cython.double][:, ::1]) -> cython.void:
    for row in range(truths.shape[0]):
        for label in range(truths.shape[1]):
            _check_truth(truths[row, label])


@cython.final
@cython.cclass
class RowStream:
    """Each call is handed the learner, so that no reference cycle keeps a dropped model's memory."""

    #: The row of the current call that is being handled.
    position = cython.declare(cython.Py_ssize_t, visibility="readonly")
    raw: cython.float[::1]
    truth: cython.schar[::1]
    record: cython.float[:, ::1]
    decisions: cython.uchar[::1]
    learnt: cython.longlong[::1]
    features: tuple
    labels: tuple
    # The dict calls predict a row and then learn it, and need not predict it twice.
    predicted: cython.float[::1]
    still_predicted: cython.bint

    def __init__(self, arrays: Arrays, features: tuple, labels: tuple) -> None:
        self.raw, self.truth = arrays["row.raw"], arrays["row.truth"]
        self.record, self.decisions = arrays["row.record"], arrays["row.decisions"]
        self.learnt = arrays["stream.learnt"]
        self.features, self.labels = features, labels
        self.predicted = arrays["row.raw"].copy()

    def predict(self, model: Any, readings: cython.const[cython.double][:, ::1]) -> tuple[Array, Array]:
        answers = Answers(readings.shape[0], self.truth.shape[0])
        for row in range(readings.shape[0]):
            self.load_readings(cython.address(readings[row, 0]))
            self.predict_row(model)
            answers.write(row, self)
        return answers.arrays

    def learn(
        self,
        model: Any,
        readings: cython.const[cython.double][:, ::1],
        truths: cython.const[cython.double][:, ::1],
        watch_drift: cython.bint,
    ) -> None:
        _check_truths(truths)
        for row in range(readings.shape[0]):
            self.position = row
            self.load_truth(cython.address(truths[row, 0]))
            if self.is_labelled():
                self.load_readings(cython.address(readings[row, 0]))
                self.predict_row(model)
                self.learn_row(model, watch_drift)

    def predict_one(self, model: Any, x: Mapping[str, Any]) -> tuple[list[float], list[bool]]:
        self.load_mapping(x)
        self.predict_row(model)
        count = self.truth.shape[0]
        return [self.record[0, i] for i in range(count)], [self.decisions[i] != 0 for i in range(count)]

    def learn_one(self, model: Any, x: Mapping[str, Any], y: Mapping[str, Any]) -> None:
        for label in range(self.truth.shape[0]):
            value = _number(y, self.labels[label])
            _check_truth(value)
            self.truth[label] = _truth(value)
        self.load_mapping(x)
        if self.is_labelled():
            self.position = 0
            size = 4 * self.raw.shape[0]
            if not self.still_predicted or memcmp(
                cython.address(self.raw[0]), cython.address(self.predicted[0]), size
            ):
                self.predict_row(model)
            self.learn_row(model, True)

    @cython.cfunc
    def load_mapping(self, x: Any) -> cython.void:
        for feature in range(self.raw.shape[0]):
            self.raw[feature] = _reading(_number(x, self.features[feature]))

    @cython.cfunc
    def load_readings(self, readings: cython.p_const_double) -> cython.void:
        for feature in range(self.raw.shape[0]):
            self.raw[feature] = _reading(readings[feature])

    @cython.cfunc
    def load_truth(self, truths: cython.p_const_double) -> cython.void:
        for label in range(self.truth.shape[0]):
            self.truth[label] = _truth(truths[label])

    @cython.cfunc
    def is_labelled(self) -> cython.bint:
        known: cython.int = 0
        for label in range(self.truth.shape[0]):
            known += self.truth[label] >= 0
        return known > 0

    @cython.cfunc
    def predict_row(self, model: Any) -> cython.void:
        model._predict_row()
        model._decider.decide()
        memcpy(cython.address(self.predicted[0]), cython.address(self.raw[0]), 4 * self.raw.shape[0])
        self.still_predicted = True

    @cython.cfunc
    def learn_row(self, model: Any, watch_drift: cython.bint) -> cython.void:
        self.still_predicted = False
        self.learnt[0] += 1
        model._decider.learn()
        model._learn_row(watch_drift)


@cython.cfunc
def _number(values: Any, name: Any) -> cython.double:
    value = values.get(name)
    try:
        return NAN if value is None else cython.cast(cython.double, value)
    except (TypeError, OverflowError):
        raise ValueError(f"{name} must be a number, not {value!r:.40}") from None


@cython.final
@cython.cclass
class Answers:
    """The probabilities and decisions that a call returns."""

    arrays: tuple
    probabilities: cython.double[:, ::1]
    decisions: cython.uchar[:, ::1]

    def __init__(self, rows: cython.Py_ssize_t, labels: cython.Py_ssize_t) -> None:
        self.arrays = np.empty((rows, labels)), np.empty((rows, labels), np.bool_)
        self.probabilities, self.decisions = self.arrays

    @cython.cfunc
    def write(self, row: cython.Py_ssize_t, stream: RowStream) -> cython.void:
        for label in range(self.decisions.shape[1]):
            self.probabilities[row, label] = stream.record[0, label]
            self.decisions[row, label] = stream.decisions[label]


@cython.final
@cython.cclass
class Queue:
    """Rows that wait for their labels, in a ring that grows to the longest wait."""

    given = cython.declare(cython.longlong, visibility="readonly")
    released = cython.declare(cython.longlong, visibility="readonly")
    stream: RowStream
    ring: cython.uchar[:, ::1]

    def __init__(self, stream: RowStream) -> None:
        self.stream = stream
        labels = stream.truth.shape[0]
        self.ring = np.empty(
            (16, 4 * stream.raw.shape[0] + labels + 4 * stream.record.shape[0] * labels), np.uint8
        )

    def step(
        self,
        model: Any,
        readings: cython.const[cython.double][:, ::1],
        truths: cython.const[cython.double][:, ::1],
        released: cython.const[cython.longlong][::1],
    ) -> tuple[Array, Array]:
        _check_truths(truths)
        for row in range(released.shape[0]):
            if not (released[row - 1] if row else self.released) <= released[row] <= self.given + row + 1:
                raise ValueError(f"released[{row}] must neither fall nor count rows that are yet to come")
        stream = self.stream
        answers = Answers(readings.shape[0], truths.shape[1])
        for row in range(readings.shape[0]):
            stream.position = row
            stream.load_readings(cython.address(readings[row, 0]))
            stream.predict_row(model)
            answers.write(row, stream)
            stream.load_truth(cython.address(truths[row, 0]))
            if self.given - self.released == self.ring.shape[0]:
                # Doubling by repetition leaves every row where its number modulo the new length points.
                self.ring = np.tile(self.ring, (2, 1))
            self.exchange(self.given, True)
            self.given += 1
            while self.released < released[row]:
                self.exchange(self.released, False)
                self.released += 1
                stream.still_predicted = False
                if stream.is_labelled():
                    stream.learn_row(model, True)
        return answers.arrays

    @cython.cfunc
    def exchange(self, number: cython.longlong, store: cython.bint) -> cython.void:
        """Copy the stream's row into the ring, or back out of it."""
        stream = self.stream
        place = cython.address(self.ring[number % self.ring.shape[0], 0])
        labels = stream.truth.shape[0]
        place = _copy(place, cython.address(stream.raw[0]), 4 * stream.raw.shape[0], store)
        place = _copy(place, cython.address(stream.record[0, 0]), 4 * stream.record.shape[0] * labels, store)
        _copy(place, cython.address(stream.truth[0]), labels, store)


@cython.cfunc
@cython.exceptval(check=False)
def _copy(
    place: cython.p_uchar, part: cython.p_void, size: cython.size_t, store: cython.bint
) -> cython.p_uchar:
    if store:
        memcpy(place, part, size)
    else:
        memcpy(part, place, size)
    return place + size
