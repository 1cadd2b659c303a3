"""The first stage: gives frames their time and phase, and checks each sensor."""

from dataclasses import astuple, dataclass

import msgspec
import numpy as np

from agent.monitor.frames import Codes, Floats, Frames
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings, Range, Span
from agent.monitor.signals.clock_kernel import STAMP, TIMES, Clock, mark_superseded
from agent.monitor.signals.derived import DerivedChannels
from agent.monitor.signals.gate_kernel import STEADY, GateRules, PhaseGate
from agent.monitor.signals.sensors_kernel import SensorCheck
from agent.monitor.signals.values_kernel import LARGEST_READING, ValueCheck
from agent.times import seconds

UNJUDGED_LIMIT = 0.999  # of `Checked.unjudged`, just short of the 1 at which it stops
_EDGE_DEADBAND = 0.02  # of a regime's edge; at most a quarter of the way to the next
_ZERO_ERROR = 0.25  # of `run.above`; a sound sensor may read a little below its range at rest


@dataclass(frozen=True, slots=True)
class Checked:
    """Frames after the first stage."""

    stamps: Floats  # (n,) the frames' own times, as Unix time
    ts: Floats  # (n,) the same, but the asset's time for a frame that is out of step
    elapsed: Floats  # (n,) seconds of running that each frame stands for
    gaps: Floats  # (n,) seconds since the frame before, outages included
    steady_time: Floats  # (n,) never steps back, and leaps only over time that has surely passed
    unjudged: Floats  # (n,) from 0 to 1, at which the run gate and the regimes hide too much running
    doubts: Codes  # (n,) 0, LATE, UNGATED or BEHIND
    phases: Codes  # (n,) STOPPED ... STEADY
    regimes: Codes  # (n,)
    given: Floats  # (n, signals) as they came, or derived from that
    readings: Floats  # (n, signals) without error values and those that are out of range
    health: Codes  # (n, signals) SOUND ... ERROR_VALUE
    labels: Floats  # (n, labels)

    @classmethod
    def steady(cls, ts: Floats, elapsed: float, readings: Floats) -> "Checked":
        """Unlabelled frames of steady running from sound sensors, for readings that were checked before."""
        count = len(ts)
        phases, regimes = np.full(count, STEADY, np.uint8), np.zeros(count, np.uint8)
        health, labels = np.zeros(readings.shape, np.uint8), np.empty((count, 0))
        spans, gaps = np.full(count, elapsed, np.float64), np.diff(ts, prepend=ts[:1])
        times = ts, ts, spans, gaps, ts, np.zeros(count)
        return cls(*times, np.zeros(count, np.uint8), phases, regimes, readings, readings, health, labels)

    def __len__(self) -> int:
        return len(self.ts)

    def __getitem__(self, rows: slice) -> "Checked":
        if rows.start == 0 and rows.stop >= len(self):
            return self
        return Checked(*(getattr(self, field)[rows] for field in self.__slots__))


class SavedSignals(msgspec.Struct):
    clock: list[float]
    gate: list[float]
    sensors: Table
    values: Table | None = None
    live: Table | None = None
    past_gate: list[float] = []


def bounds(allowed: Range | None, unbounded: float) -> tuple[float, float]:
    low, high = (allowed.low, allowed.high) if allowed else (None, None)
    return -unbounded if low is None else low, unbounded if high is None else high


class Signals:
    def __init__(self, settings: MonitorSettings, saved: SavedSignals | None) -> None:
        self._inputs, self._signals = settings.inputs, settings.signals
        self.clock = Clock(*saved.clock) if saved else Clock()
        self.gate = PhaseGate(*saved.gate) if saved else PhaseGate()
        self._past_gate = PhaseGate(*saved.past_gate) if saved else PhaseGate()
        self._sensors = _restored(saved.sensors if saved else None, SensorCheck.ROWS, self._inputs)
        self._values = _restored(saved.values if saved else None, ValueCheck.ROWS, self._inputs)
        self._live = _restored(saved.live if saved else None, 2, self._inputs)
        self._derived = DerivedChannels(settings) if settings.derived else None
        self._last_readings = np.full(len(self._signals), np.nan)

        self._rules, sensors = _gate_rules(settings), settings.sensors
        for gate in (self.gate, self._past_gate):
            gate.starting_for = min(gate.starting_for, self._rules.start_settle)
            gate.shifting_for = min(gate.shifting_for, self._rules.shift_settle)
            if not settings.run:
                gate.running, gate.ungated = 1, 0
            if not settings.regime or gate.regime > len(self._rules.edges):
                gate.regime, gate.shifting_for = -1, 0
        self._gate_is_derived = max(self._rules.run_column, self._rules.regime_column) >= len(self._inputs)

        low, high = np.array(
            [bounds(sensors.ranges.get(name), LARGEST_READING) for name in self._inputs], float
        ).T.copy()
        listed = sensors.error_values if isinstance(sensors.error_values, dict) else {}
        doubted = np.array([listed.get(name) != [] for name in self._inputs], np.uint8)
        self._value_check = ValueCheck(self._values, low, high, _own_error_values(settings), doubted)
        youth = Span(settings.baseline.frames, seconds(settings.baseline.duration))
        patience = Span.of(sensors.stuck_after), Span.of(sensors.silent_after)
        self._sensor_check = SensorCheck(
            self._sensors, *patience, youth, len(settings.channels), bool(settings.run)
        )

    @property
    def regime(self) -> int:
        return max(int(self.gate.regime), 0)

    @property
    def unheard(self) -> list[str]:
        """The channels that have long given no reading, and are not yet called silent."""
        return [self._inputs[column] for column in self._sensor_check.unheard()]

    @property
    def frozen(self) -> bool:
        return bool(self._sensor_check.frozen())

    def last_reading(self, name: str) -> float:
        return float(self._last_readings[self._signals.index(name)])

    def check(self, frames: Frames) -> Checked:
        count = len(frames)
        times, (doubts, phases, regimes) = np.zeros((TIMES + 1, count)), np.zeros((3, count), np.uint8)
        times[STAMP] = frames.ts
        stamps, ts, elapsed, gaps, steady_time, unjudged = times
        readings = np.array(frames.readings, dtype=np.float64, order="C")
        if readings.shape != (count, len(self._inputs)) or len(frames.arrival) != count:
            raise ValueError(f"expected {count} frames of {len(self._inputs)} readings, not {readings.shape}")
        self.clock.advance(times, np.array(frames.arrival, dtype=np.float64), doubts)
        mark_superseded(readings, doubts, *self._live)
        health = np.zeros(readings.shape, np.uint8)
        self._value_check.check(readings, health)  # before the gate, which an error value must not move
        gating = self._derived.values(readings) if self._derived and self._gate_is_derived else readings
        self.gate.advance(self._rules, self._past_gate, gating, elapsed, doubts, phases, regimes, unjudged)
        self._sensor_check.check(readings, elapsed, phases, health)
        given = frames.readings
        if self._derived:
            given, (readings, health) = self._derived.values(given), self._derived.checked(readings, health)
        if count and not self.gate.running:
            rows = count - 1 - np.isnan(readings[::-1]).argmin(axis=0)  # Frames may each have some channels.
            last = readings[rows, np.arange(len(rows))]
            self._last_readings = np.where(np.isnan(last), self._last_readings, last)
        timing = stamps, ts, elapsed, gaps, steady_time, unjudged, doubts, phases, regimes
        return Checked(*timing, given, readings, health, frames.labels)

    def forget_habits(self) -> None:
        self._sensors[:] = 0

    def saved(self) -> SavedSignals:
        states = self._sensors, self._values, self._live
        sensors, values, live = (Table(self._inputs, state) for state in states)
        clock, gate, past_gate = (list(astuple(each)) for each in (self.clock, self.gate, self._past_gate))
        return SavedSignals(clock, gate, sensors, values, live, past_gate)


def _gate_rules(settings: MonitorSettings) -> GateRules:
    run, regime, rules = settings.run, settings.regime, GateRules(edges=np.empty(0), deadbands=np.empty(0))
    if run:
        rules.run_column, rules.above = settings.signals.index(run.channel), run.above
        rules.start_settle, rules.longest_stop = seconds(run.settle), seconds(run.longest_stop)
        low = bounds(settings.sensors.ranges.get(run.channel), np.inf)[0]
        rules.lowest = min(low, run.above, 0) - _ZERO_ERROR * abs(run.above)
        rules.silent_frames, rules.silent_seconds = Span.of(settings.sensors.silent_after)
    if regime:
        rules.regime_column, rules.shift_settle = (
            settings.signals.index(regime.channel),
            seconds(regime.settle),
        )
        edges = sorted(regime.edges) or range(1, len(settings.categories[regime.channel]))
        rules.edges = np.array(edges, dtype=float)
        room = np.diff(rules.edges, prepend=-np.inf, append=np.inf) / 4
        deadbands = np.minimum(_EDGE_DEADBAND * np.abs(rules.edges), np.minimum(room[:-1], room[1:]))
        rules.deadbands = deadbands * bool(regime.edges)
    return rules


def _restored(table: Table | None, rows: int, inputs: list[str]) -> Floats:
    """A kernel's state. The rows and channels that the table lacks start as zeros."""
    state = np.zeros((rows, len(inputs)))
    if table:
        state[: len(table.rows)] = table.under(inputs, 0)
    return state


def _own_error_values(settings: MonitorSettings) -> Floats:
    listed = settings.sensors.error_values
    if isinstance(listed, list):
        listed = {name: listed for name in settings.channels if name not in settings.categories}
    table = np.full((len(settings.inputs), max(map(len, listed.values()), default=0)), np.nan)
    for row, name in zip(table, settings.inputs, strict=True):
        values = listed.get(name, [])
        row[: len(values)] = values
    return table
