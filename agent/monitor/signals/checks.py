"""The first stage: gives frames their time and phase, and checks each sensor."""

from dataclasses import astuple, dataclass

import msgspec
import numpy as np

from agent.monitor.frames import Codes, Floats, Frames
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings, Range, Span
from agent.monitor.signals.derived import DerivedChannels
from agent.monitor.signals.sensors_kernel import SensorCheck
from agent.monitor.signals.timing_kernel import STEADY, Clock, PhaseGate
from agent.monitor.signals.values_kernel import LARGEST_READING, ValueCheck
from agent.times import seconds


@dataclass(frozen=True, slots=True)
class Checked:
    """Frames after the first stage."""

    ts: Floats  # (n,) the asset's time
    elapsed: Floats  # (n,) seconds that each frame stands for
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
        return cls(
            ts, np.full(count, elapsed, np.float64), phases, regimes, readings, readings, health, labels
        )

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


def bounds(allowed: Range | None, unbounded: float) -> tuple[float, float]:
    low, high = (allowed.low, allowed.high) if allowed else (None, None)
    return -unbounded if low is None else low, unbounded if high is None else high


class Signals:
    def __init__(self, settings: MonitorSettings, saved: SavedSignals | None) -> None:
        self._inputs, signals = settings.inputs, settings.signals
        self.clock = Clock(*saved.clock) if saved else Clock()
        self.gate = PhaseGate(*saved.gate) if saved else PhaseGate()
        self._sensors = _restored(saved.sensors if saved else None, SensorCheck.ROWS, self._inputs)
        self._values = _restored(saved.values if saved else None, ValueCheck.ROWS, self._inputs)
        self._derived = DerivedChannels(settings) if settings.derived else None

        run, regime, sensors = settings.run, settings.regime, settings.sensors
        self._run = (signals.index(run.channel), run.above, seconds(run.settle)) if run else (-1, 0.0, 0.0)
        self._regime = (-1, np.empty(0), 0.0)
        if regime:
            edges = sorted(regime.edges) or range(1, len(settings.categories[regime.channel]))
            self._regime = (
                signals.index(regime.channel),
                np.array(edges, dtype=float),
                seconds(regime.settle),
            )
        if not run:
            self.gate.running = 1
        if not regime:
            self.gate.regime = -1
        self._gate_is_derived = max(self._run[0], self._regime[0]) >= len(self._inputs)

        low, high = np.array(
            [bounds(sensors.ranges.get(name), LARGEST_READING) for name in self._inputs], float
        ).T.copy()
        self._value_check = ValueCheck(self._values, low, high, _own_error_values(settings))
        youth = Span(settings.baseline.frames, seconds(settings.baseline.duration))
        patience = Span.of(sensors.stuck_after), Span.of(sensors.silent_after)
        self._sensor_check = SensorCheck(self._sensors, *patience, youth, len(settings.channels), bool(run))

    def check(self, frames: Frames) -> Checked:
        count = len(frames)
        ts, elapsed = np.array(frames.ts, dtype=np.float64), np.empty(count)
        readings = np.array(frames.readings, dtype=np.float64, order="C")
        if readings.shape != (count, len(self._inputs)) or len(frames.arrival) != count:
            raise ValueError(f"expected {count} frames of {len(self._inputs)} readings, not {readings.shape}")
        self.clock.advance(ts, np.array(frames.arrival, dtype=np.float64), elapsed)
        health = np.zeros(readings.shape, np.uint8)
        self._value_check.check(readings, health)  # before the gate, which an error value must not move
        phases, regimes = np.empty(count, np.uint8), np.empty(count, np.uint8)
        gating = self._derived.values(readings) if self._derived and self._gate_is_derived else readings
        self.gate.advance(gating, elapsed, *self._run, *self._regime, phases, regimes)
        self._sensor_check.check(readings, elapsed, phases, health)
        given = frames.readings
        if self._derived:
            given, (readings, health) = self._derived.values(given), self._derived.checked(readings, health)
        return Checked(ts, elapsed, phases, regimes, given, readings, health, frames.labels)

    def forget_habits(self) -> None:
        self._sensors[:] = 0

    def saved(self) -> SavedSignals:
        tables = Table(self._inputs, self._sensors), Table(self._inputs, self._values)
        return SavedSignals(list(astuple(self.clock)), list(astuple(self.gate)), *tables)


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
