"""The per-frame loop that gives each frame its phase and its regime."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY, NAN, fabs, isnan

# A frame's phase. Only a steady frame is judged against the baseline.
STOPPED, STARTING, SHIFTING, STEADY = range(4)
# What is in doubt about a frame: it is out of step with the asset's time, nothing says that it is stopped, or
# it is part of a backlog that comes while live frames go on.
LATE, UNGATED, BEHIND = 1, 2, 3

_stopped = cython.declare(cython.uchar, STOPPED)
_starting = cython.declare(cython.uchar, STARTING)
_shifting = cython.declare(cython.uchar, SHIFTING)
_steady = cython.declare(cython.uchar, STEADY)
_late = cython.declare(cython.uchar, LATE)
_behind = cython.declare(cython.uchar, BEHIND)
_ungated = cython.declare(cython.uchar, UNGATED)
_frames_to_creep_over = cython.declare(cython.double, 8)
_backlog_over = cython.declare(cython.double, 3600)
_stops_to_habit = cython.declare(cython.double, 2)
_repaid = cython.declare(cython.double, 10)  # To be judged for a tenth of the running time is enough.


@cython.final
@cython.cclass
@dataclass
class GateRules:
    """A column of -1 is unused. Times are in seconds."""

    run_column: cython.int = -1
    above: cython.double = 0
    start_settle: cython.double = 0
    longest_stop: cython.double = 1
    lowest: cython.double = -INFINITY  # that the run channel can truly read
    silent_frames: cython.double = 0
    silent_seconds: cython.double = 0
    regime_column: cython.int = -1
    shift_settle: cython.double = 0
    edges: Any = None
    deadbands: Any = None  # about each edge


@cython.final
@cython.cclass
@dataclass
class PhaseGate:
    """Whether the machine runs, in which regime, and how long until it has settled.

    It is stored as its fields in order, so new ones go last.
    """

    running: cython.double = 1
    regime: cython.double = -1
    starting_for: cython.double = 0
    shifting_for: cython.double = 0
    stopped_for: cython.double = 0
    unread_frames: cython.double = 0  # since the run channel's last reading
    unread_for: cython.double = 0
    usual_unread: cython.double = 0
    ungated: cython.double = 0  # whether the run channel has fallen silent in a stop
    in_band: cython.double = NAN  # the regime channel's last reading in the regime
    across_frames: cython.double = 0  # since then
    across_for: cython.double = 0
    unsettled_for: cython.double = 0  # running time that went unjudged, less what judging has made up for
    since_backlog: cython.double = INFINITY
    idle_for: cython.double = 0  # the stops since a start last settled, which a spike does not
    silent_stops: cython.double = 0  # in a row, in which the run channel was silent until the next start

    def advance(
        self,
        rules: GateRules,
        past: PhaseGate,
        readings: cython.double[:, ::1],
        elapsed: cython.double[::1],
        doubts: cython.uchar[::1],
        phases: cython.uchar[::1],
        regimes: cython.uchar[::1],
        unjudged: cython.double[::1],
    ) -> None:
        """Fill `phases`, `regimes` and `unjudged`, which is 1 once the gate has hidden too much running.

        A backlog goes through the gate `past`, so that an old stop does not make live frames settle again.
        """
        row: cython.Py_ssize_t
        edges: cython.double[::1] = rules.edges
        deadbands: cython.double[::1] = rules.deadbands
        settle: cython.double = rules.start_settle + rules.shift_settle
        patience: cython.double = max(1800, 4 * settle)
        for row in range(readings.shape[0]):
            run: cython.double = readings[row, rules.run_column] if rules.run_column >= 0 else NAN
            gate: PhaseGate = past if doubts[row] == _behind else self
            if doubts[row] == _late:  # A late frame says nothing of how the machine is now.
                least: cython.uchar = _starting if run > rules.above else _stopped
                phases[row] = _stopped if run <= rules.above else min(max(self._phase(), least), _shifting)
            else:
                if gate is past and self.since_backlog > _backlog_over:
                    past.running, past.starting_for = self.running, self.starting_for
                    past.regime, past.shifting_for = self.regime, self.shifting_for
                self.since_backlog = 0 if gate is past else self.since_backlog + elapsed[row]
                gate.starting_for -= elapsed[row]
                gate.shifting_for -= elapsed[row]
                if rules.run_column >= 0:
                    gate._follow_run(rules, run, elapsed[row])
                if rules.regime_column >= 0 and not isnan(readings[row, rules.regime_column]):
                    gate._follow_band(
                        rules, edges, deadbands, readings[row, rules.regime_column], elapsed[row]
                    )
                phases[row], doubts[row] = gate._phase(), doubts[row] or _ungated * (self.ungated != 0)
                if phases[row] >= _shifting:
                    gate.idle_for = 0
                if phases[row] == _steady:
                    gate.unsettled_for = max(gate.unsettled_for - _repaid * elapsed[row], 0)
                elif gate.running:
                    gate.unsettled_for = min(gate.unsettled_for + min(elapsed[row], settle), patience)
            regimes[row] = cython.cast(cython.uchar, max(gate.regime, 0))
            lost: cython.bint = self.ungated != 0 and self.unread_for >= rules.longest_stop
            unjudged[row] = 1 if lost else self.unsettled_for / patience

    def in_doubt(self) -> bool:
        """Whether the run channel is silent in a stop, unless that is its habit, as when sent on change."""
        return bool(self.ungated and self.silent_stops < _stops_to_habit)

    @cython.cfunc
    def _phase(self) -> cython.uchar:
        if not self.running:
            return _stopped
        if self.starting_for > 0:
            return _starting
        return _shifting if self.shifting_for > 0 else _steady

    @cython.cfunc
    def _follow_run(self, rules: GateRules, reading: cython.double, elapsed: cython.double) -> cython.void:
        self.stopped_for = 0 if self.running else self.stopped_for + elapsed
        self.idle_for += 0 if self.running else elapsed
        if not reading >= rules.lowest:
            # A broken wire reads below the range, but so may a machine at rest: the stop is in doubt.
            self.running *= not reading <= rules.above
            self.unread_frames += 1
            self.unread_for += elapsed
            self.ungated = (
                not self.running
                and self.unread_frames >= max(rules.silent_frames, 4 * self.usual_unread)
                and self.unread_for >= rules.silent_seconds
            )
            return
        running: cython.bint = reading > rules.above
        if running and not self.running:
            self.starting_for = rules.start_settle
            self.silent_stops = self.silent_stops + 1 if self.ungated else 0
        elif running == (self.running != 0):
            self.usual_unread = max(self.unread_frames, 0.5 * self.usual_unread)
        self.running, self.ungated, self.unread_frames, self.unread_for = running, 0, 0, 0

    @cython.cfunc
    def _follow_band(
        self,
        rules: GateRules,
        edges: cython.double[::1],
        deadbands: cython.double[::1],
        reading: cython.double,
        elapsed: cython.double,
    ) -> cython.void:
        band: cython.int = 0
        while band < edges.shape[0] and reading >= edges[band]:
            band += 1
        if band != self.regime and self.regime >= 0:
            edge: cython.int = band - (band > self.regime)
            # A load that hovers on an edge has not changed. It crosses once it stays across, and is settled.
            if fabs(reading - edges[edge]) < deadbands[edge] > fabs(self.in_band - edges[edge]):
                self.across_frames += 1
                self.across_for += elapsed
                if self.across_frames < _frames_to_creep_over or self.across_for < rules.shift_settle:
                    return
            else:
                self.shifting_for = rules.shift_settle
        self.regime, self.in_band, self.across_frames, self.across_for = band, reading, 0, 0
