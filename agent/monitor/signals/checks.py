"""The first stage: gives frames their time and phase, and checks each sensor."""

from dataclasses import astuple, dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from agent.monitor.frames import Floats, Frames
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings, Range
from agent.monitor.signals.sensors_kernel import SensorCheck
from agent.monitor.signals.timing_kernel import Clock, PhaseGate
from agent.times import seconds

Codes = NDArray[np.uint8]

# No sensor reads this; beyond it, squares and 32-bit history would overflow.
_LARGEST_READING = 1e29


@dataclass(frozen=True, slots=True)
class Checked:
    """Frames after the first stage."""

    ts: Floats  # (n,) the asset's time
    elapsed: Floats  # (n,) seconds that each frame stands for
    phases: Codes  # (n,) STOPPED ... STEADY
    regimes: Codes  # (n,)
    given: Floats  # (n, inputs) as they came
    readings: Floats  # (n, inputs) without those that are out of range
    health: Codes  # (n, inputs) SOUND ... OUT_OF_RANGE
    labels: Floats  # (n, labels)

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


def bounds(allowed: Range | None, unbounded: float) -> tuple[float, float]:
    low, high = (allowed.low, allowed.high) if allowed else (None, None)
    return -unbounded if low is None else low, unbounded if high is None else high


class Signals:
    def __init__(self, settings: MonitorSettings, saved: SavedSignals | None) -> None:
        self._inputs = inputs = settings.inputs
        self.clock = Clock(*saved.clock) if saved else Clock()
        self.gate = PhaseGate(*saved.gate) if saved else PhaseGate()
        self._sensors = saved.sensors.under(inputs, 0) if saved else np.zeros((SensorCheck.ROWS, len(inputs)))

        run, regime, sensors = settings.run, settings.regime, settings.sensors
        self._run = (inputs.index(run.channel), run.above, seconds(run.settle)) if run else (-1, 0.0, 0.0)
        self._regime = (-1, np.empty(0), 0.0)
        if regime:
            edges = sorted(regime.edges) or range(1, len(settings.categories[regime.channel]))
            self._regime = (
                inputs.index(regime.channel),
                np.array(edges, dtype=float),
                seconds(regime.settle),
            )
        if not run:
            self.gate.running = 1
        if not regime:
            self.gate.regime = -1

        low, high = np.array(
            [bounds(sensors.ranges.get(name), _LARGEST_READING) for name in inputs], float
        ).T.copy()
        youth = float(settings.baseline.frames), seconds(settings.baseline.duration)
        patience = float(sensors.stuck_after), float(sensors.silent_after)
        self._sensor_check = SensorCheck(self._sensors, low, high, *patience, *youth, len(settings.channels))

    def check(self, frames: Frames) -> Checked:
        count = len(frames)
        ts, elapsed = np.array(frames.ts, dtype=np.float64), np.empty(count)
        readings = np.array(frames.readings, dtype=np.float64, order="C")
        if readings.shape != (count, len(self._inputs)) or len(frames.arrival) != count:
            raise ValueError(f"expected {count} frames of {len(self._inputs)} readings, not {readings.shape}")
        self.clock.advance(ts, np.array(frames.arrival, dtype=np.float64), elapsed)
        phases, regimes = np.empty(count, np.uint8), np.empty(count, np.uint8)
        self.gate.advance(readings, elapsed, *self._run, *self._regime, phases, regimes)
        health = np.zeros(readings.shape, np.uint8)
        self._sensor_check.check(readings, elapsed, phases, health)
        return Checked(ts, elapsed, phases, regimes, frames.readings, readings, health, frames.labels)

    def forget_habits(self) -> None:
        self._sensors[:] = 0

    def saved(self) -> SavedSignals:
        return SavedSignals(
            list(astuple(self.clock)), list(astuple(self.gate)), Table(self._inputs, self._sensors)
        )
