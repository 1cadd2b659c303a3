"""Per-frame loops that make one alarm of one trouble: when it stands, escalates or is a drift."""

from typing import Any

import cython

from agent.monitor.alarms.debounce_kernel import CLEAR, HOLD, RAISE
from agent.monitor.baseline.conditions_kernel import STEP_SECONDS, STEPS_PER_DAY
from agent.monitor.baseline.tracker_kernel import LONG, OVER, SAME_TROUBLE
from agent.monitor.signals.gate_kernel import STEADY

# The entries of `Episode.totals`. The last five are in steps.
TOTALS = 8
SEVERITY, STANDS, PEAK, LENGTH, LULL, LONGEST_LULL, PATIENCE, SINCE_CALL = range(TOTALS)
_severity = cython.declare(cython.Py_ssize_t, SEVERITY)
_stands = cython.declare(cython.Py_ssize_t, STANDS)
_peak = cython.declare(cython.Py_ssize_t, PEAK)
_length = cython.declare(cython.Py_ssize_t, LENGTH)
_lull = cython.declare(cython.Py_ssize_t, LULL)
_longest_lull = cython.declare(cython.Py_ssize_t, LONGEST_LULL)
_patience = cython.declare(cython.Py_ssize_t, PATIENCE)
_since_call = cython.declare(cython.Py_ssize_t, SINCE_CALL)

_steady = cython.declare(cython.uchar, STEADY)
_over = cython.declare(cython.double, OVER)
_day = cython.declare(cython.double, STEPS_PER_DAY)
_same_trouble = cython.declare(cython.double, SAME_TROUBLE / STEP_SECONDS)
_patience_fades = cython.declare(cython.double, 0.25)  # for each step that a trouble shows
_settling = cython.declare(cython.double, 16)  # steps after a call-out, until the averages show its size
_worse = cython.declare(cython.double, 2)
_drift_frames = cython.declare(cython.double, 300)


@cython.cclass
class Episode:
    """`channels` is (ROWS, channels) and `totals` (TOTALS,). Both start as zeros."""

    ROWS = 5

    size: cython.double[::1]  # of each channel's trouble when it was last called out; 0 if it has no part
    calm: cython.double[::1]  # steps since it was out
    drift_frames: cython.double[::1]
    drift_seconds: cython.double[::1]
    drift_told: cython.double[::1]
    totals: cython.double[::1]
    holds_above: cython.double

    def __init__(self, channels: Any, totals: Any, deadband: float) -> None:
        self.size, self.calm, self.drift_frames, self.drift_seconds, self.drift_told = channels
        self.totals, self.holds_above = totals, (1 - deadband) ** 2

    def judge(
        self,
        findings: cython.double[:, :, ::1],
        steps: cython.double[::1],
        phases: cython.uchar[::1],
        verdicts: cython.uchar[:],
        severity: cython.double[::1],
    ) -> None:
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        totals: cython.double[::1] = self.totals
        codes: cython.uchar[3] = [CLEAR, HOLD, RAISE]
        for row in range(severity.shape[0]):
            worst: cython.double = 0
            for channel in range(findings.shape[2]):
                worst = max(worst, findings[0, row, channel])
            severity[row] = totals[_severity] = severity_of(worst)
            if phases[row] != _steady:
                continue
            if worst > 1 or (totals[_stands] and worst > self.holds_above):
                self._go_on(worst, steps[row])
            elif totals[_length]:
                self._rest(steps[row])
            holds: cython.bint = totals[_stands] or worst > self.holds_above
            verdicts[row] = codes[2 if worst > 1 else holds]

    @cython.cfunc
    def _go_on(self, worst: cython.double, steps: cython.double) -> cython.void:
        """A trouble that shows only under some loads is waited for twice as long as it is usually gone."""
        totals: cython.double[::1] = self.totals
        repeated: cython.double = min(totals[_lull], totals[_longest_lull])  # One lull is no habit.
        totals[_patience] = max(totals[_patience] - _patience_fades * steps, 2 * repeated)
        totals[_longest_lull] = max(totals[_longest_lull] - _patience_fades * steps, totals[_lull])
        totals[_peak] = max(totals[_peak] * totals[_stands], worst)
        totals[_stands], totals[_length], totals[_lull] = 1, totals[_length] + steps, 0

    @cython.cfunc
    def _rest(self, steps: cython.double) -> cython.void:
        totals: cython.double[::1] = self.totals
        totals[_lull] += steps
        # One that is barely out of limits may be gone for days, and still be the same.
        if totals[_lull] > (_same_trouble if totals[_peak] < _worse else min(2 * totals[_length], _day)):
            totals[_length:_since_call] = 0
        if totals[_lull] >= totals[_patience]:
            totals[_stands] = 0

    def end(self, channels: Any) -> None:
        """The troubles of `channels` (a mask) have been answered, so the alarm need wait for none."""
        channel: cython.Py_ssize_t
        for channel in channels.nonzero()[0]:
            self.size[channel] = 0
        self.totals[_stands:_since_call] = 0

    def escalations(
        self,
        findings: cython.double[:, :, ::1],
        steps: cython.double[::1],
        phases: cython.uchar[::1],
        was_raised: cython.bint,
        raised: cython.uchar[:],
    ) -> list[Any]:
        """(row, channel) wherever a channel joins the raised alarm, or its trouble has doubled."""
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        found = []
        for row in range(raised.shape[0]):
            if raised[row] and not was_raised:
                self.size[:] = 0
                self.totals[_since_call] = 0
            was_raised = raised[row]
            if not raised[row] or phases[row] != _steady:
                continue
            for channel in range(self.size.shape[0]):
                score: cython.double = findings[0, row, channel]
                # By the quick tests, since the slow ones go on rising for days after a step.
                size: cython.double = max(findings[3, row, channel], _over)
                if self.totals[_since_call] > _settling and score > 1 and size > _worse * self.size[channel]:
                    self.totals[_since_call] = 0
                    found.append((row, channel))
                if self.totals[_since_call] <= _settling and score > self.holds_above:
                    self.size[channel] = max(self.size[channel], size)
                self.calm[channel] = 0 if score > self.holds_above else self.calm[channel] + steps[row]
                if self.calm[channel] > _same_trouble:
                    self.size[channel] = 0
            self.totals[_since_call] += min(steps[row], 1)
        return found

    def drifts(
        self,
        findings: cython.double[:, :, ::1],
        elapsed: cython.double[::1],
        phases: cython.uchar[::1],
        least_seconds: cython.double,
    ) -> list[Any]:
        """The rows at which a level has lain beyond its limit for long enough, once until it is back."""
        row: cython.Py_ssize_t
        channel: cython.Py_ssize_t
        last_level_test: cython.double = LONG
        found = []
        for row in range(elapsed.shape[0]):
            if phases[row] != _steady:
                continue
            for channel in range(findings.shape[2]):
                score: cython.double = findings[0, row, channel]
                if score < _over:
                    self.drift_frames[channel] = self.drift_seconds[channel] = self.drift_told[channel] = 0
                elif (
                    score > 1
                    and findings[1, row, channel] <= last_level_test
                    and not self.drift_told[channel]
                ):
                    self.drift_frames[channel] += 1
                    self.drift_seconds[channel] += elapsed[row]
                    if (
                        self.drift_frames[channel] >= _drift_frames
                        and self.drift_seconds[channel] >= least_seconds
                    ):
                        self.drift_told[channel] = 1
                        found.append(row)
        return found


@cython.ccall
@cython.exceptval(check=False)
def severity_of(score: cython.double) -> cython.double:
    """Chance alone takes some test about half way to its limit, and cubing brings that near 0."""
    return score if score > 1 else score * score * score
