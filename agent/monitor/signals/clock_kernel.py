"""The per-frame loop that gives each frame its time.

No frame moves the asset's time on its own word. A leap needs its arrival or another frame to bear it out, and
a step back needs several frames. Whatever the stamps do, `steady` time counts each second once.
"""

from dataclasses import dataclass

import cython
from cython.cimports.libc.math import NAN, fabs, floor, fmax, fmin, isnan

from agent.monitor.signals.gate_kernel import BEHIND, LATE
from agent.times import CALENDAR_END, CALENDAR_START

# The rows of the times that `Clock.advance` fills.
TIMES = 5
STAMP, TS, ELAPSED, GAP, STEADY_TIME = range(TIMES)
_stamp = cython.declare(cython.Py_ssize_t, STAMP)
_ts = cython.declare(cython.Py_ssize_t, TS)
_elapsed = cython.declare(cython.Py_ssize_t, ELAPSED)
_gap = cython.declare(cython.Py_ssize_t, GAP)
_steady_time = cython.declare(cython.Py_ssize_t, STEADY_TIME)

_late = cython.declare(cython.uchar, LATE)
_behind = cython.declare(cython.uchar, BEHIND)
_calendar_start = cython.declare(cython.double, CALENDAR_START)
_calendar_end = cython.declare(cython.double, CALENDAR_END)
_hour = cython.declare(cython.double, 3600)
_day = cython.declare(cython.double, 86400)
_frames_to_believe = cython.declare(cython.double, 4)  # in a row, that the sender's clock has been set
_likely_gap = cython.declare(cython.double, 31 * 86400)
_unlikely_date = cython.declare(cython.double, 2 * 365 * 86400)  # how far from its arrival
_longest_round = cython.declare(cython.double, 512)  # in frames, of a sender that sends channels in turn


@cython.final
@cython.cclass
@dataclass
class Clock:
    """An asset's time, taken from its frames. It is stored as its fields in order, so new ones go last."""

    now: cython.double = NAN
    interval: cython.double = NAN  # the usual time between frames
    steps_back: cython.double = 0
    leaps: cython.double = 0

    uptime: cython.double = NAN  # the board's last millis(), in seconds
    uptime_offset: cython.double = 0
    uptime_proven: cython.double = 0  # how long the uptime has kept pace with arrivals
    uptimes: cython.double = 0  # frames in a row that had one
    paced_stamp: cython.double = NAN  # a date that may be millis(), and when it arrived
    paced_arrival: cython.double = NAN

    stamp: cython.double = NAN  # the last one, as it was sent
    repeats: cython.double = 0
    usual_repeats: cython.double = 0  # of a coarse clock
    stopped: cython.double = 0

    previous: cython.double = NAN  # the last frame's own time
    moved_at: cython.double = NAN  # the arrival of the frame that last moved `now`
    other: cython.double = NAN  # the last time that was far from `now`
    others: cython.double = 0  # frames in a row that were
    presumed: cython.double = 0  # whether the leap to `other` has been passed on as a gap
    skew: cython.double = 0  # `now` less the steady time
    latest: cython.double = NAN  # the furthest that `now` has been, and the skew then
    latest_skew: cython.double = 0

    batch: cython.double = 0  # how far the stamps have lately outrun the arrivals
    last_gap: cython.double = 0
    slow_gap: cython.double = 0  # the shorter of the last two

    left: cython.double = NAN  # the time that was last stepped back from, and its arrival
    left_at: cython.double = NAN
    left_live: cython.double = 0  # whether frames are likely to go on from there
    latest_at: cython.double = NAN  # the arrival at `latest`
    leapt_from: cython.double = NAN  # `latest` before it last moved by more than a day

    def advance(
        self, times: cython.double[:, ::1], arrival: cython.double[::1], doubts: cython.uchar[::1]
    ) -> None:
        """Rewrite the row STAMP as Unix time, and fill the others; see `Checked`. They start as zeros."""
        row: cython.Py_ssize_t
        for row in range(times.shape[1]):
            time: cython.double = self._read(times[_stamp, row], arrival[row])
            if isnan(self.now):
                self.now, self.latest, self.moved_at = time, fmin(time, arrival[row] + _day), arrival[row]
            self.steps_back += time < self.previous
            self.leaps += time - self.previous > fmax(self._limit(), _hour)
            self.previous = times[_stamp, row] = time
            placed: cython.bint = self._place(time, arrival[row], times, row)
            doubts[row] = _behind * self._is_behind(arrival[row]) if placed else _late
            times[_ts, row] = time if placed else self.now
            times[_steady_time, row] = self.now - self.skew

    def patience(self) -> float:
        """The silence after which frames are overdue."""
        if isnan(self.interval):
            return 2 * _hour
        return max(60, 5 * self.interval, 1.5 * self.batch, 1.5 * self.slow_gap)

    @cython.cfunc
    def _limit(self) -> cython.double:
        """A longer gap is a leap."""
        return _hour if isnan(self.interval) else fmax(60, 10 * self.interval)

    @cython.cfunc
    def _is_behind(self, arrival: cython.double) -> cython.bint:
        """Whether `now` is in a backlog. Once live frames are overdue, it is a clock that was set back."""
        return self.left_live != 0 and self.now < self.left and 0 <= arrival - self.left_at <= self._limit()

    @cython.cfunc
    def _read(self, stamp: cython.double, arrival: cython.double) -> cython.double:
        """A stamp is a date, a board's millis(), the same as ever, or missing."""
        if self._has_stopped(stamp, arrival):
            return self.now + fmax(arrival - self.moved_at, 0)
        unstamped: cython.double = arrival
        if isnan(unstamped):
            unstamped = 0 if isnan(self.previous) else self.previous + 60
        if _calendar_start <= stamp <= _calendar_end and not self._is_uptime(stamp, arrival, unstamped):
            self.uptime, self.uptimes = NAN, 0
            return stamp
        return self._from_uptime(stamp / 1000, arrival, unstamped) if 0 <= stamp < 1e11 else unstamped

    @cython.cfunc
    def _has_stopped(self, stamp: cython.double, arrival: cython.double) -> cython.bint:
        if stamp != self.stamp:
            self.usual_repeats = fmax(self.repeats, 0.9 * self.usual_repeats)
            self.stamp, self.repeats, self.stopped = stamp, 0, 0
            return False
        self.repeats += 1
        if self.repeats > 20 + 4 * self.usual_repeats or arrival - self.moved_at > self._limit():
            self.stopped = 1
        return self.stopped != 0

    @cython.cfunc
    def _is_uptime(
        self, stamp: cython.double, arrival: cython.double, unstamped: cython.double
    ) -> cython.bint:
        """After 11.6 days millis() looks like a date, but it goes on a thousand times as fast as arrivals."""
        if not isnan(self.uptime) and fabs(stamp / 1000 + self.uptime_offset - unstamped) < _day:
            return True
        if not (fabs(stamp - arrival) > _unlikely_date and stamp == floor(stamp)):
            return False
        if self.uptimes >= 3:
            return True
        waited: cython.double = arrival - self.paced_arrival
        error: cython.double = fabs((stamp - self.paced_stamp) / 1000 - waited)
        if waited >= 0.9 and error < 0.03 + 0.01 * waited:  # All that was made of it as a date is wrong.
            self.skew += arrival - self.now
            self.now = self.latest = self.previous = self.moved_at = arrival
            self.latest_skew, self.interval, self.other, self.batch = self.skew, NAN, NAN, 0
            return True
        if not error < 0.3 + 0.2 * waited:
            self.paced_stamp, self.paced_arrival = stamp, arrival
        return False

    @cython.cfunc
    def _from_uptime(
        self, uptime: cython.double, arrival: cython.double, unstamped: cython.double
    ) -> cython.double:
        step: cython.double = uptime - self.uptime
        self.uptimes += 1
        if -60 < step < 0 and uptime > 60:  # out of order, and no reboot
            return uptime + self.uptime_offset
        self.uptime = uptime
        lag: cython.double = arrival - uptime - self.uptime_offset
        # A late frame is a backlog only from a counter that is known to count milliseconds.
        if not step >= 0 or lag > (_day if self.uptime_proven > 10 else 2):
            self.uptime_offset, self.uptime_proven = unstamped - uptime, 0
        else:
            self.uptime_proven += step
            if not isnan(lag):  # Never ahead of arrival; and a board's oscillator may be 1% slow.
                self.uptime_offset += min(lag, 0.01 * step)
        return uptime + self.uptime_offset

    @cython.cfunc
    def _place(
        self,
        time: cython.double,
        arrival: cython.double,
        times: cython.double[:, ::1],
        row: cython.Py_ssize_t,
    ) -> cython.bint:
        """Move on to `time` as far as it is believed. False for a frame that is out of step."""
        doubtful: cython.bint = time > arrival + self._limit() and self.now < arrival + _day
        if doubtful and self.other > self.latest:  # It is the sender's clock that has leapt.
            leapt: cython.bint = self.others + 1 >= _frames_to_believe
        else:
            leapt = self.others != 0 or time - self.other <= self._limit()
        leapt &= self.now < self.other < time
        if leapt:
            if self.others:
                self._pace(self.other - self.now)
            self.others = 0
            passed: cython.double = self._leap(self.other, arrival)
            times[_gap, row] = 0 if self.presumed else passed
        elif time < self.now - self._limit():
            self.others = self.others + 1 if self.other < self.now else 1
            if self.others < _frames_to_believe:
                self.other = time
                return False
            left: cython.double = self.now  # If this is a backlog, live frames will go on from there.
            if not self._is_behind(arrival):
                came_back: cython.bint = left > self.left and arrival - self.left_at < _hour
                self.left_live = came_back or fabs(left - arrival) < _day
                self.left, self.left_at = left, self.moved_at
            passed = times[_elapsed, row] = fmin(fmax(arrival - self.moved_at, 0), self._limit())
            if self.leapt_from <= time and self.latest > arrival + _day:  # The device's clock had leapt too.
                self.latest = NAN
            self._move(time, passed, arrival)
            self.other, self.presumed = left, 0

        gap: cython.double = time - self.now
        limit: cython.double = self._limit()
        waited: cython.double = fmax(arrival - self.moved_at, 0)
        if gap > limit + waited:
            # The first frame after a gap in a log is usually sound, so it is judged as such meanwhile.
            self.presumed = not doubtful and (leapt or (gap < _likely_gap and not self.other > self.now))
            self.others = self.others + 1 if self.other > self.now else 1
            self.other = time
            if self.presumed:
                times[_elapsed, row], times[_gap, row] = limit, times[_gap, row] + gap
            return self.presumed != 0
        self.others = 0
        if gap > 0:
            if isnan(self.interval):
                self.interval = fmin(gap, _day)
            times[_elapsed, row], times[_gap, row] = self._pace(gap), times[_gap, row] + gap
            live: cython.bint = not isnan(arrival - self.moved_at)
            self.batch = fmin(fmax(self.batch + gap - 2 * waited, 0), _hour) * live
            old_ground: cython.bint = live and self.now <= self.latest
            if self.moved_at < self.latest_at <= arrival:  # The device's clock is right again.
                waited = fmin(waited, limit)
            passed = fmax(fmin(gap, waited), self._beyond_latest(time)) if old_ground else gap
            self._move(time, passed, arrival)
        elif waited > limit:  # The stamps change, but get nowhere.
            times[_elapsed, row] = limit
            self._move(self.now, waited, arrival)
        elif self.stopped and isnan(arrival) and not isnan(self.interval):
            times[_elapsed, row] = fmin(self.interval / (1 + self.usual_repeats), 60)
        return True

    @cython.cfunc
    def _pace(self, gap: cython.double) -> cython.double:
        """Learn from a gap. Returns how much of it is running time, which an outage is not."""
        if isnan(self.interval):
            self.interval = _hour
        credited: cython.double = fmin(gap, self._limit())
        self.interval += 0.05 * (credited - self.interval)
        self.last_gap, self.slow_gap = gap, fmin(gap, self.last_gap)
        return credited

    @cython.cfunc
    def _leap(self, time: cython.double, arrival: cython.double) -> cython.double:
        """Returns how much of the leap is time that has passed."""
        passed: cython.double = self._beyond_latest(time) if time >= self.latest else time - self.now
        # Old ground, or the present or beyond: no more can have passed than the arrivals show.
        if (time < self.latest or time > arrival - _hour) and not isnan(self.moved_at):
            passed = fmin(passed, fmax(arrival - self.moved_at, 0))
        self._move(time, passed, arrival)
        return passed

    @cython.cfunc
    def _beyond_latest(self, time: cython.double) -> cython.double:
        """The steady time that is still to be counted up to `time`, of which a backlog may have had some."""
        return fmax(time - self.now + (self.skew - self.latest_skew), 0) if time > self.latest else 0

    @cython.cfunc
    def _move(self, time: cython.double, passed: cython.double, arrival: cython.double) -> cython.void:
        self.skew += time - self.now - passed
        self.now, self.moved_at = time, arrival
        if not (time <= self.latest or time > arrival + _day):
            if time > self.latest + _day:
                self.leapt_from = self.latest
            self.latest, self.latest_skew, self.latest_at = time, self.skew, arrival


def mark_superseded(
    readings: cython.double[:, ::1],
    doubts: cython.uchar[::1],
    missed: cython.double[::1],
    patience: cython.double[::1],
) -> None:
    """Take back the doubt about frames from a second sender, whose clock differs.

    It is known by channels that frames in step no longer bring; of a LATE frame, just those are kept.
    `missed` counts the frames in step since each channel's last reading, and `patience` how many may pass.
    """
    row: cython.Py_ssize_t
    channel: cython.Py_ssize_t
    for row in range(readings.shape[0]):
        own: cython.int = 0
        shared: cython.int = 0
        for channel in range(readings.shape[1]):
            if isnan(readings[row, channel]):
                missed[channel] += not doubts[row]
            elif not doubts[row]:
                patience[channel] = min(max(2 * missed[channel], patience[channel] - 1), _longest_round)
                missed[channel] = 0
            elif missed[channel] > patience[channel]:
                own += 1
            else:
                shared += 1
        if own and doubts[row] == _late:
            doubts[row] = 0
            for channel in range(readings.shape[1]):
                if missed[channel] <= patience[channel]:
                    readings[row, channel] = NAN
        elif own and own >= shared:  # A backlog, too, may have a slow channel's reading.
            doubts[row] = 0
