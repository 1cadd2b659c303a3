"""A machine's past in a fixed number of bins: short ones for lately, and for when much changed."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import NAN, fabs, fmax, fmin, isnan, sqrt

BINS = 96
#: The first columns of a bin. END and MIDDLE are running time, and COUNT is how many steps had readings.
#: STAMP and CALENDAR are those of its last running frame.
TIMES = 5
END, MIDDLE, COUNT, STAMP, CALENDAR = range(TIMES)
_times = cython.declare(cython.Py_ssize_t, TIMES)
_end = cython.declare(cython.Py_ssize_t, END)
_middle = cython.declare(cython.Py_ssize_t, MIDDLE)
_count = cython.declare(cython.Py_ssize_t, COUNT)
_stamp = cython.declare(cython.Py_ssize_t, STAMP)
_calendar = cython.declare(cython.Py_ssize_t, CALENDAR)
_largest = cython.declare(cython.double, 1e9)  # departure


@cython.final
@cython.cclass
class Trail:
    """After its times, a bin has the means of ``width`` departures, of ``levels``, and of their squares.

    ``levels`` are columns of the readings. ``bins``, oldest first, and ``open`` are all of its state. The
    lines of ``open`` are the sums and the counts of the step under way; its MIDDLE is how much of it is done.
    """

    width = cython.declare(cython.Py_ssize_t, visibility="readonly")
    open = cython.declare(object, visibility="readonly")
    _array: Any
    _bins: cython.double[:, ::1]
    _open: cython.double[:, ::1]
    _contrasts: cython.double[::1]  # between each bin and the one before
    _levels: cython.Py_ssize_t[::1]
    _least_readings: cython.Py_ssize_t
    _used: cython.Py_ssize_t

    def __init__(self, width: int, levels: Any = (), bins: Any = None, open: Any = None) -> None:
        self.width, self._levels = width, np.array(levels, np.intp)
        self._least_readings = max(levels, default=-1) + 1
        columns = TIMES + width + 2 * len(levels)
        self._bins = self._array = np.zeros((BINS + 1, columns))
        self._open = self.open = np.zeros((2, columns))
        self._contrasts = np.zeros(BINS + 1)
        if bins is not None:
            if len(bins) > BINS:
                raise ValueError(f"a trail has at most {BINS} bins, not {len(bins)}")
            self._used, self._array[: len(bins)], self.open[:] = len(bins), bins, open
            for place in range(1, self._used):
                self._compare(place)

    @property
    def bins(self) -> Any:
        return self._array[: self._used]

    @property
    def running(self) -> float:
        """Seconds of running so far."""
        return self._open[0, _end]

    def add(
        self,
        first: cython.Py_ssize_t,
        due: cython.double,
        stamps: cython.const[cython.double][:],
        calendar: cython.const[cython.double][:],
        elapsed: cython.const[cython.double][:],
        steps: cython.const[cython.double][:],
        phases: cython.const[cython.uchar][:],
        steady: cython.uchar,
        departures: cython.const[cython.double][:, :],
        readings: cython.const[cython.double][:, :],
    ) -> int:
        """Take frames from ``first`` on, until one ends a step at the running time ``due`` or later.

        Returns its row, or else their number. The machine stands in phase 0, and is read in phase ``steady``.
        """
        frames: cython.Py_ssize_t = stamps.shape[0]
        if not (
            first >= 0
            and frames == calendar.shape[0] == elapsed.shape[0] == steps.shape[0] == phases.shape[0]
            and frames == departures.shape[0] == readings.shape[0]
            and departures.shape[1] == self.width
            and readings.shape[1] >= self._least_readings
        ):
            raise ValueError("each array must have a row for each frame, and the columns of this trail")
        row: cython.Py_ssize_t
        column: cython.Py_ssize_t
        count: cython.Py_ssize_t = self._levels.shape[0]
        for row in range(first, frames):
            if not phases[row]:
                continue
            self._open[0, _end] += elapsed[row]
            self._open[0, _stamp], self._open[0, _calendar] = stamps[row], calendar[row]
            self._open[0, _middle] += steps[row]
            self._open[1, _count] += 1
            if phases[row] == steady:
                self._open[0, _count] += 1
                self._open[1, _middle] += self._open[0, _end]
                for column in range(self.width):
                    self._note(column, departures[row, column])
                for column in range(count):
                    value: cython.double = readings[row, self._levels[column]]
                    self._note(self.width + column, value)
                    self._note(self.width + count + column, value * value)
            if self._open[0, _middle] >= 0.999:
                self._close()
                if self._open[0, _end] >= due:
                    return row
        return frames

    @cython.cfunc
    def _note(self, column: cython.Py_ssize_t, value: cython.double) -> cython.void:
        if not isnan(value):
            self._open[0, _times + column] += value
            self._open[1, _times + column] += 1

    @cython.cfunc
    def _close(self) -> cython.void:
        column: cython.Py_ssize_t
        new: cython.p_double = cython.address(self._bins[self._used, 0])
        new[_end], new[_stamp], new[_calendar] = (
            self._open[0, _end],
            self._open[0, _stamp],
            self._open[0, _calendar],
        )
        read: cython.double = self._open[0, _count]
        new[_count] = read / self._open[1, _count]
        new[_middle] = self._open[1, _middle] / read if read else new[_end]
        for column in range(_times, self._bins.shape[1]):
            new[column] = self._open[0, column] / self._open[1, column] if self._open[1, column] else NAN
        for column in range(1, self._bins.shape[1]):  # all but END
            self._open[0, column] = self._open[1, column] = 0
        self._round(self._used)
        self._used += 1
        self._compare(self._used - 1)
        if self._used == self._bins.shape[0]:
            self._merge(self._cheapest())

    @cython.cfunc
    def _cheapest(self) -> cython.Py_ssize_t:
        """The bin that is best merged into the one before: the two are short for their age, and alike."""
        place: cython.Py_ssize_t
        best: cython.Py_ssize_t = 1
        least: cython.double = 1e300
        for place in range(1, self._used - 1):
            start: cython.double = self._bins[place - 2, _end] if place > 1 else 0
            age: cython.double = fmax(self._open[0, _end] - start, 1e-9)
            cost: cython.double = (self._bins[place, _end] - start) / age * self._contrasts[place]
            if cost < least:
                best, least = place, cost
        return best

    @cython.cfunc
    def _merge(self, place: cython.Py_ssize_t) -> cython.void:
        column: cython.Py_ssize_t
        later: cython.Py_ssize_t
        old: cython.p_double = cython.address(self._bins[place - 1, 0])
        new: cython.p_double = cython.address(self._bins[place, 0])
        count: cython.double = old[_count] + new[_count]
        share: cython.double = new[_count] / count if count else 0.5
        old[_middle] += share * (new[_middle] - old[_middle])
        old[_end], old[_count], old[_stamp], old[_calendar] = new[_end], count, new[_stamp], new[_calendar]
        for column in range(_times, self._bins.shape[1]):
            if isnan(old[column]):
                old[column] = new[column]
            elif not isnan(new[column]):
                old[column] += share * (new[column] - old[column])
        self._round(place - 1)
        self._used -= 1
        for later in range(place, self._used):
            self._contrasts[later] = self._contrasts[later + 1]
            for column in range(self._bins.shape[1]):
                self._bins[later, column] = self._bins[later + 1, column]
        self._compare(place - 1)
        self._compare(place)

    @cython.cfunc
    def _round(self, place: cython.Py_ssize_t) -> cython.void:
        """Departures are kept in single precision, so that they can be stored in it."""
        column: cython.Py_ssize_t
        for column in range(_times, _times + self.width):
            value: cython.double = self._bins[place, column]
            if not isnan(value):
                self._bins[place, column] = cython.cast(cython.float, fmin(fmax(value, -_largest), _largest))

    @cython.cfunc
    def _compare(self, place: cython.Py_ssize_t) -> cython.void:
        if not place:
            return
        column: cython.Py_ssize_t
        old: cython.p_double = cython.address(self._bins[place - 1, 0])
        new: cython.p_double = cython.address(self._bins[place, 0])
        chance: cython.double = 1 + 3 * sqrt(1 / fmax(old[_count], 1) + 1 / fmax(new[_count], 1))
        most: cython.double = 0
        for column in range(_times, _times + self.width):
            if isnan(old[column]) != isnan(new[column]):
                most = fmax(most, 1)
            size: cython.double = fmin(fabs(old[column]), fabs(new[column]))
            most = fmax(most, fabs(new[column] - old[column]) / (chance + size / 4))
        most = fmin(1 + most, 12)  # or erratic readings would take every bin
        self._contrasts[place] = most * most
