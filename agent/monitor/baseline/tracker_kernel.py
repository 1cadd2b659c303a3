"""The per-frame loop that follows each channel's departure from what is expected, and scores it."""

from typing import Any

import cython
from cython.cimports.libc.math import INFINITY, NAN, fabs, isnan, sqrt

from agent.monitor.baseline.conditions_kernel import STEPS_PER_DAY
from agent.monitor.signals.gate_kernel import STEADY
from agent.monitor.signals.sensors_kernel import DOUBTED, STUCK

# The tests: the departure's average over three spans; what the other channels leave unexplained of it;
# and the size of its changes from one step to the next.
SHORT, MEDIUM, LONG, UNEXPLAINED, ROUGH = range(5)
TESTS = 5
# Each test's time constant in steps, and the fewest readings that it averages however seldom they come.
TEST_STEPS = (4.0, 20.0, float(STEPS_PER_DAY), 4.0, 12.0)
TEST_READINGS = (4.0, 12.0, 24.0, 4.0, 12.0)
# A reading may lie this many times further out than the last one that was cut short.
GROWTH = 2.5
# A trouble is over below this score.
OVER = 0.5
# Conditions of this novelty say nothing about a trouble, and are not learnt while one stands.
STRANGE = 10.0
# Troubles on one channel that are closer than this many seconds are one.
SAME_TROUBLE = 3 * 86400.0
# The most that one step's squared change counts for, against the square of the limit.
ROUGH_CAP = 2.5

# The columns of a step's stamp. Its values are (1 + TESTS, channels + 1): the reading, and then either the
# tests' averages or, for a channel that is not judged, its three lags and its mean over the step.
TS, AGE, RUNNING, NOVELTY = range(4)
MEAN = 4

_growth = cython.declare(cython.double, GROWTH)
_over = cython.declare(cython.double, OVER)
_strange = cython.declare(cython.double, STRANGE)
_same_trouble = cython.declare(cython.double, SAME_TROUBLE)
_rough_cap = cython.declare(cython.double, ROUGH_CAP)
_steady = cython.declare(cython.uchar, STEADY)
_doubted = cython.declare(cython.uchar, DOUBTED)
_stuck = cython.declare(cython.uchar, STUCK)


@cython.cclass
class Tracker:
    """Scores frames against `Limits`, keeping its averages in a `ChannelState`. A score is 1 at the limit."""

    judged: cython.double[::1]
    limits: cython.double[:, :, ::1]
    usual_roughness: cython.double[::1]
    home: cython.double[::1]
    reach: cython.double[:, ::1]
    slack: cython.double[:, ::1]
    relations: cython.double[:, ::1]
    reliance: cython.double[:, ::1]

    averages: cython.double[:, ::1]
    accepted: cython.double[:, :, ::1]
    peaks: cython.double[:, :, ::1]
    sums: cython.double[:, ::1]
    cut: cython.double[:, ::1]
    count: cython.double[::1]
    waited: cython.double[::1]
    latest: cython.double[::1]
    previous: cython.double[::1]
    shift: cython.double[::1]
    troubled: cython.double[::1]
    troubled_since: cython.double[::1]
    troubled_at: cython.double[::1]
    back_at: cython.double[::1]
    withheld_at: cython.double[::1]
    run_up: cython.double[::1]
    totals: cython.double[::1]

    departure: cython.double[::1]
    unexplained: cython.double[::1]
    widening: cython.double[::1]
    steps: cython.double[5]
    most: cython.double[5]
    next: cython.double[5]
    size: cython.Py_ssize_t
    sensitivity: cython.double
    labelled_at = cython.declare(cython.double, visibility="public")  # the age at the last faulty frame

    def __init__(self, limits: Any, state: Any, totals: Any, sensitivity: float) -> None:
        """`totals` are how much of the present step has passed, and the running time so far."""
        self.judged, self.limits, self.usual_roughness = limits.judged, limits.widths, limits.roughness
        self.reach, self.slack, self.relations = limits.reach, limits.slack, limits.relations
        self.averages, self.accepted, self.peaks = state.averages, state.accepted, state.peaks
        self.sums, self.cut, self.count, self.waited = state.sums, state.cut, state.count, state.waited
        self.latest, self.previous, self.shift = state.latest, state.previous, state.shift
        self.troubled, self.troubled_since = state.troubled, state.troubled_since
        self.troubled_at, self.back_at, self.run_up = state.troubled_at, state.back_at, state.run_up
        self.departure, self.unexplained, self.widening = state.averages[:3].copy()
        self.totals, self.size, self.sensitivity = totals, self.count.shape[0], sensitivity
        self.home, self.reliance, self.withheld_at = limits.home, limits.reliance, state.withheld_at
        self.steps, self.most = TEST_STEPS, [1 / readings for readings in TEST_READINGS]

    def track(
        self,
        frames: Any,
        steps: cython.double[::1],
        ages: cython.double[::1],
        conditions: cython.double[:, :, ::1],
        expected: cython.double[:, ::1],
        novelty: cython.double[::1],
        findings: cython.double[:, :, ::1],
        stamps: cython.double[:, ::1],
        values: cython.float[:, :, ::1],
        ended: cython.Py_ssize_t,
    ) -> int:
        """Fill `findings` (4, n, channels), which start as zeros; see `Judgement`.

        `expected` gains the shifts. Each step that ends gets a row in `stamps` and `values`, from row `ended`
        on, unless its frame is labelled faulty or lacks context that matters. Returns the next row.
        """
        readings: cython.double[:, ::1] = frames.readings
        health: cython.uchar[:, ::1] = frames.health
        phases: cython.uchar[::1] = frames.phases
        ts: cython.double[::1] = frames.ts
        elapsed: cython.double[::1] = frames.elapsed
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        labels: cython.double[:, :] = frames.labels
        for row in range(readings.shape[0]):
            steady: cython.bint = phases[row] == _steady
            faulty: cython.bint = False
            for channel in range(labels.shape[1]):
                faulty |= labels[row, channel] == 1
            if faulty:
                self.labelled_at = ages[row]
            for channel in range(self.size):
                expected[row, channel] += self.shift[channel]
                self.departure[channel] = readings[row, channel] - expected[row, channel]
                if health[row, channel] >= (_doubted if self.judged[channel] else _stuck):
                    self.departure[channel] = NAN
                    self.averages[3, channel] = 0  # A sensor that stands still parts from the others at once.
                elif faulty and not self.judged[channel]:  # nor may it enter a later frame's step
                    self.departure[channel] = NAN
            widest: cython.double = self._widen(health, row, novelty[row])
            if steady:
                self.totals[0] += steps[row]
                self.totals[1] += elapsed[row]
                self._gather(widest)
            ends: cython.bint = self.totals[0] >= 0.999 and ended < stamps.shape[0]
            for channel in range(self.size):
                if self.judged[channel]:
                    self._advance(channel)
                    if health[row, channel] < _stuck:
                        self._score(channel, findings, row)
                    if ends:
                        self._note_trouble(channel, findings[0, row, channel], ages[row])
                if ends:
                    self._end_step(channel, conditions, expected, row, values, ended)
            if ends:
                for channel in range(4):
                    values[ended, channel, self.size] = conditions[row, channel, self.size]
                stamps[ended, 0], stamps[ended, 1] = ts[row], ages[row]
                stamps[ended, 2], stamps[ended, 3] = self.totals[1], novelty[row]
                unsound: cython.bint = faulty or widest > novelty[row] + 1
                self.totals[0], ended = 0, ended + (not unsound)
        return ended

    @cython.cfunc
    def _widen(
        self, health: cython.uchar[:, ::1], row: cython.Py_ssize_t, novelty: cython.double
    ) -> cython.double:
        """Set `widening`: the novelty, and more where a context sensor has failed. Returns the most."""
        context: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        widest: cython.double = novelty
        self.widening[:] = novelty
        for context in range(self.reliance.shape[0]):
            if health[row, cython.cast(cython.Py_ssize_t, self.reliance[context, self.size])] >= _doubted:
                for channel in range(self.size):
                    self.widening[channel] += self.reliance[context, channel]
                    widest = max(widest, self.widening[channel])
        return widest

    @cython.cfunc
    def _gather(self, widest: cython.double) -> cython.void:
        """Add a frame's departures to the step's sums. They count for less in unfamiliar conditions."""
        channel: cython.Py_ssize_t
        self._explain()
        for channel in range(self.size):
            departure: cython.double = self.departure[channel]
            if isnan(departure):
                continue
            self.count[channel] += 1
            if self.judged[channel]:
                departure = self._believed(0, channel, departure, self.widening[channel])
                self.sums[1, channel] += self._believed(1, channel, self.unexplained[channel], widest)
            self.sums[0, channel] += departure
            self.latest[channel] = departure * (self.widening[channel] if self.judged[channel] else 1)

    @cython.cfunc
    def _explain(self) -> cython.void:
        """unexplained = departure @ relations. A missing channel is given what the others expect of it."""
        channel: cython.Py_ssize_t
        size: cython.Py_ssize_t = self.relations.shape[0]
        self.unexplained[:] = 0
        for channel in range(size):
            if self.relations[channel, channel]:
                known: cython.double = min(max(self.departure[channel], -1e30), 1e30)
                self._add(channel, known if self._explains(channel) else self.averages[0, channel])
        for channel in range(size):
            if self.relations[channel, channel] and not self._explains(channel):
                self._add(channel, -self.unexplained[channel] / self.relations[channel, channel])

    @cython.cfunc
    @cython.exceptval(check=False)
    def _explains(self, channel: cython.Py_ssize_t) -> cython.bint:
        """Not if it is missing, or far out at a level that was accepted, which would echo in the others."""
        departure: cython.double = self.departure[channel]
        side: cython.Py_ssize_t = departure > 0
        return not isnan(departure) and not (
            self.accepted[side, 0, channel] and fabs(departure) > self.limits[side, 0, channel]
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def _add(self, channel: cython.Py_ssize_t, departure: cython.double) -> cython.void:
        other: cython.Py_ssize_t
        result: cython.p_double = cython.address(self.unexplained[0])
        weights: cython.p_double = cython.address(self.relations[channel, 0])
        for other in range(self.size):
            result[other] += departure * weights[other]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _believed(
        self,
        kind: cython.Py_ssize_t,
        channel: cython.Py_ssize_t,
        value: cython.double,
        novelty: cython.double,
    ) -> cython.double:
        """A spike is cut short. What is far out is believed by degrees, as it repeats."""
        level: cython.double = self.averages[3 * kind, channel]
        # Unfamiliar conditions are no reason to think that a trouble has begun, or that one is over.
        standing: cython.double = level * self.troubled[channel]
        value = standing if standing and novelty > _strange else standing + (value - standing) / novelty
        grown: cython.double = _growth * self.cut[kind, channel]
        low: cython.double = min(min(level, 0) - self.reach[kind, channel], grown)
        high: cython.double = max(max(level, 0) + self.reach[kind, channel], grown)
        believed: cython.double = min(max(value, low), high)
        # A reading that stays far out must keep its reach until the average has caught up with it.
        far: cython.bint = fabs(believed - level) >= 0.999 * self.reach[kind, channel]
        self.cut[kind, channel] = believed if far else 0
        return believed

    @cython.cfunc
    @cython.exceptval(check=False)
    def _advance(self, channel: cython.Py_ssize_t) -> cython.void:
        """Set `next` to the averages as they stand with the part of the step that has passed."""
        test: cython.Py_ssize_t
        for test in range(5):
            self.next[test] = self.averages[test, channel]
        if not self.count[channel]:
            return
        departure: cython.double = self.sums[0, channel] / self.count[channel]
        change: cython.double = departure - self.previous[channel]
        cap: cython.double = self.usual_roughness[channel] + self.limits[1, 4, channel]
        passed: cython.double = min(self.totals[0], 1)
        span: cython.double = max(self.totals[0] + self.waited[channel], 1)
        for test in range(5):
            value: cython.double = departure
            if test == 3:
                value = self.sums[1, channel] / self.count[channel]
            elif test == 4:  # Part of a step is noisier than the whole, so only whole steps count.
                value = min(change * change, _rough_cap * cap * cap) if passed >= 0.999 else self.next[4]
            self.next[test] += (
                passed * min(span / self.steps[test], self.most[test]) * (value - self.next[test])
            )
        for test in range(1, 3):  # A slow average comes back as fast as the quicker one does.
            quicker: cython.double = self.next[test - 1]
            slack: cython.double = self.slack[test - 1, channel]
            self.next[test] = min(max(self.next[test], min(quicker - slack, 0)), max(quicker + slack, 0))

    @cython.cfunc
    @cython.exceptval(check=False)
    def _value(self, test: cython.Py_ssize_t, channel: cython.Py_ssize_t) -> cython.double:
        return sqrt(self.next[4]) - self.usual_roughness[channel] if test == 4 else self.next[test]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _score(
        self, channel: cython.Py_ssize_t, findings: cython.double[:, :, ::1], row: cython.Py_ssize_t
    ) -> cython.void:
        test: cython.Py_ssize_t
        for test in range(5):
            value: cython.double = self._value(test, channel)
            side: cython.Py_ssize_t = value > 0
            beyond: cython.double = fabs(value) - self.accepted[side, test, channel]
            score: cython.double = self.sensitivity * beyond / self.limits[side, test, channel]
            if score > findings[0, row, channel]:
                findings[0, row, channel], findings[1, row, channel] = score, test
                findings[2, row, channel] = value
            if test == 0 or test > 2:
                findings[3, row, channel] = max(findings[3, row, channel], score)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _note_trouble(
        self, channel: cython.Py_ssize_t, score: cython.double, age: cython.double
    ) -> cython.void:
        test: cython.Py_ssize_t
        same: cython.bint = self.troubled_since[channel] and age - self.troubled_at[channel] <= _same_trouble
        if score > 1 and not self.troubled[channel] and not same:
            self.troubled_since[channel] = age
            self.peaks[:, :, channel] = 0
        self.troubled[channel] = score > 1 or (self.troubled[channel] and score > _over)
        out: cython.bint = self.troubled[channel] != 0
        for test in range(5):
            value: cython.double = self._value(test, channel)
            side: cython.Py_ssize_t = value > 0
            # What was accepted is no trouble, but learning it would move and widen normal on both sides.
            out |= self.sensitivity * fabs(value) > self.limits[side, test, channel]
            if self.troubled[channel]:
                self.troubled_at[channel] = age
                self.peaks[side, test, channel] = max(self.peaks[side, test, channel], fabs(value))
        if out:
            self.withheld_at[channel] = age
            self.run_up[channel] = min(self.run_up[channel] or INFINITY, self.back_at[channel])
        elif fabs(self.next[2]) < self.home[channel]:
            self.back_at[channel] = age

    @cython.cfunc
    @cython.exceptval(check=False)
    def _end_step(
        self,
        channel: cython.Py_ssize_t,
        conditions: cython.double[:, :, ::1],
        expected: cython.double[:, ::1],
        row: cython.Py_ssize_t,
        values: cython.float[:, :, ::1],
        step: cython.Py_ssize_t,
    ) -> cython.void:
        slot: cython.Py_ssize_t
        values[step, :, channel] = NAN
        count: cython.double = self.count[channel]
        mean: cython.double = self.sums[0, channel] / count if count else NAN
        reading: cython.double = expected[row, channel] - self.shift[channel] + self.latest[channel]
        values[step, 0, channel] = reading if count else NAN
        if not self.judged[channel]:
            for slot in range(1, 4):
                values[step, slot, channel] = conditions[row, slot, channel]
            values[step, 4, channel] = mean
        elif count:
            for slot in range(5):
                self.averages[slot, channel], values[step, 1 + slot, channel] = (
                    self.next[slot],
                    self.next[slot],
                )
            values[step, 5, channel], self.previous[channel] = sqrt(self.next[4]), mean
            if not (self.relations.shape[0] and self.relations[channel, channel]):
                values[step, 4, channel] = NAN  # A record of zeros would later give it a limit of zero.
        self.waited[channel] = 0 if count else self.waited[channel] + self.totals[0]
        self.sums[0, channel] = self.sums[1, channel] = self.count[channel] = 0
