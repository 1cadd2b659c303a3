"""The channels behind an alarm."""

import math

import numpy as np

from agent.monitor.alarms.lifecycle import Alarm
from agent.monitor.baseline.baseline import Reference
from agent.monitor.events import Evidence
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked, bounds
from agent.monitor.signals.sensors_kernel import ERROR_VALUE, OUT_OF_RANGE, SILENT, STUCK, SUSPECT

_MOST_CHANNELS = 5
_SENSOR_NOTES = {
    STUCK: "stuck",
    SILENT: "silent",
    OUT_OF_RANGE: "out of range",
    SUSPECT: "error value",
    ERROR_VALUE: "error value",
}


def explain(
    settings: MonitorSettings,
    reference: Reference | None,
    frames: Checked,
    blame: Floats,
    alarm: Alarm,
    row: int,
) -> list[Evidence]:
    signals, usual = settings.signals, reference.channels if reference else {}

    def of(column: int, note: str | None = None) -> Evidence:
        name, value = signals[column], float(frames.given[row, column])
        centre, spread = usual.get(name, (None, math.nan))
        sigma = (value - (centre or 0)) / spread
        return Evidence(
            name,
            value if math.isfinite(value) else None,
            centre,
            round(sigma, 1) if math.isfinite(sigma) else None,
            note,
        )

    if alarm.kind in ("limit", "warning", "sensor"):
        channel = alarm.name.partition(":")[2]
        column = signals.index(channel)
        if alarm.kind == "sensor":
            return [of(column, _SENSOR_NOTES[frames.health[row, column]])]
        low, high = bounds(settings.limits[channel].tier(alarm.kind), math.inf)
        return [of(column, f"below {low:g}" if frames.given[row, column] < low else f"above {high:g}")]

    weights = blame[row]
    if alarm.kind == "fault":
        centres, spreads = np.array([usual.get(name, (math.nan, 1)) for name in signals]).T
        weights = np.nan_to_num(np.abs(frames.readings[row] - centres) / spreads) * (
            frames.health[row] < STUCK
        )
    ranked = np.argsort(-weights, kind="stable")[:_MOST_CHANNELS].tolist()
    least = weights.max() * (0.25 if alarm.kind == "fault" else 0.5)
    return [
        of(column)
        for column in ranked
        if weights[column] >= least and not math.isnan(frames.readings[row, column])
    ]
