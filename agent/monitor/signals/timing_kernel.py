"""Per-frame loops that give a frame its time and its phase: the asset's clock and the run gate."""

from dataclasses import dataclass

import cython
from cython.cimports.libc.math import NAN, fabs, isnan

from agent.times import CALENDAR_END, CALENDAR_START

# A frame's phase. Only a steady frame is judged against the baseline.
STOPPED, STARTING, SHIFTING, STEADY = range(4)

_calendar_start = cython.declare(cython.double, CALENDAR_START)
_calendar_end = cython.declare(cython.double, CALENDAR_END)


@cython.cclass
@dataclass
class Clock:
    """An asset's time, taken from its frames."""

    now: cython.double = NAN
    interval: cython.double = NAN  # the usual time between frames
    steps_back: cython.double = 0
    leaps: cython.double = 0
    uptime: cython.double = NAN  # the board's last millis(), in seconds
    uptime_offset: cython.double = 0
    uptime_proven: cython.double = 0  # how long the uptime has kept pace with arrivals

    def advance(
        self, ts: cython.double[::1], arrival: cython.double[::1], elapsed: cython.double[::1]
    ) -> None:
        """Rewrite `ts` as the asset's time. `elapsed` gets the time that each frame stands for."""
        row: cython.Py_ssize_t
        for row in range(ts.shape[0]):
            time: cython.double = ts[row]
            unstamped: cython.double = arrival[row]
            if isnan(unstamped):
                unstamped = 0 if isnan(self.now) else self.now + 60
            # After 11.6 days millis() looks like a date, but it still keeps pace with arrivals.
            counts_on: cython.bint = (
                time / 1000 >= self.uptime and fabs(time / 1000 + self.uptime_offset - unstamped) < 86400
            )
            if _calendar_start <= time <= _calendar_end and not counts_on:
                self.uptime = NAN
            else:
                is_uptime: cython.bint = 0 <= time < 1e11
                time = self._from_uptime(time / 1000, arrival[row], unstamped) if is_uptime else unstamped
            elapsed[row] = self._credit(time - self.now)
            ts[row] = self.now = time

    @cython.cfunc
    def _from_uptime(
        self, uptime: cython.double, arrival: cython.double, unstamped: cython.double
    ) -> cython.double:
        step: cython.double = uptime - self.uptime
        self.uptime = uptime
        lag: cython.double = arrival - uptime - self.uptime_offset
        # A late frame is a backlog only from a counter that is known to count milliseconds.
        if not step >= 0 or lag > (86400 if self.uptime_proven > 10 else 2):
            self.uptime_offset, self.uptime_proven = unstamped - uptime, 0
        else:
            self.uptime_proven += step
            if not isnan(lag):  # Never ahead of arrival; and a board's oscillator may be 1% slow.
                self.uptime_offset += min(lag, 0.01 * step)
        return uptime + self.uptime_offset

    @cython.cfunc
    def _credit(self, gap: cython.double) -> cython.double:
        if not gap > 0:
            self.steps_back += gap < 0
            return 0
        if isnan(self.interval):
            self.interval = min(gap, 3600)
        credited: cython.double = min(gap, max(60, 10 * self.interval))  # an outage is not running time
        self.leaps += gap > max(credited, 3600)
        self.interval += 0.05 * (credited - self.interval)
        return credited


@cython.cclass
@dataclass
class PhaseGate:
    """Whether the machine runs, in which regime, and how long until it has settled."""

    running: cython.double = 1
    regime: cython.double = -1
    starting_for: cython.double = 0
    shifting_for: cython.double = 0

    def advance(
        self,
        readings: cython.double[:, ::1],
        elapsed: cython.double[::1],
        run_column: cython.int,
        above: cython.double,
        start_settle: cython.double,
        regime_column: cython.int,
        edges: cython.double[::1],
        shift_settle: cython.double,
        phases: cython.uchar[::1],
        regimes: cython.uchar[::1],
    ) -> None:
        """Fill `phases` and `regimes`. A column of -1 is unused; a missing reading changes nothing."""
        row: cython.Py_ssize_t
        for row in range(readings.shape[0]):
            self.starting_for -= elapsed[row]
            self.shifting_for -= elapsed[row]
            if run_column >= 0 and not isnan(readings[row, run_column]):
                running: cython.bint = readings[row, run_column] > above
                if running and not self.running:
                    self.starting_for = start_settle
                self.running = running
            if regime_column >= 0 and not isnan(readings[row, regime_column]):
                regime: cython.int = 0
                while regime < edges.shape[0] and readings[row, regime_column] >= edges[regime]:
                    regime += 1
                if regime != self.regime and self.regime >= 0:
                    self.shifting_for = shift_settle
                self.regime = regime
            regimes[row] = cython.cast(cython.uchar, max(self.regime, 0))
            if not self.running:
                phases[row] = STOPPED
            elif self.starting_for > 0:
                phases[row] = STARTING
            else:
                phases[row] = SHIFTING if self.shifting_for > 0 else STEADY
