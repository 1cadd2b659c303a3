"""One detector's record on one set of machines."""

import time
from dataclasses import dataclass

import numpy as np

from benchmarks.plants.detection import Detection, Detector
from benchmarks.plants.logs import DAY, Incident, Log, Plant, matching
from benchmarks.plants.wear import Worn

HEADER = [
    "detector",
    "healthy time in alarm",
    "call-outs a machine-year",
    "events caught",
    "by chance",
    "planted wear found",
    "rows a second",
]
LEGEND = """\
Healthy time excludes each logged event, with some days before and after it. A call-out is a healthy day on \
which an alarm rose or escalated. An event is caught if one did so in its days of warning, and on turbines \
only with a channel of the failed part among its first three; chance is what the same alarms catch when \
moved along the log. A planted ramp is found if it puts half of its last fifth in alarm. Speed is by \
processor time on one thread, with fitting and without reading files."""

_UNSCORED = "neighbour"  # a sound bearing that is shaken by a failing one
_LEAST_WARNING_ROWS = 10
_CHANNELS_READ = 3
_SHIFTS = 200


@dataclass
class Record:
    plant: Plant
    detector: Detector
    healthy_rows: int = 0
    rows_in_alarm: int = 0
    healthy_days: int = 0
    days_called_out: int = 0
    events: int = 0
    caught: int = 0
    caught_by_chance: float = 0
    ramps: int = 0
    ramps_found: int = 0
    rows_timed: int = 0
    seconds: float = 0

    def add(self, log: Log, worn: Worn, context: list[str]) -> None:
        detection = self._detect(log, context)
        self._add_healthy_time(log, detection)
        for incident in log.incidents:
            self._add_incident(log, incident, detection)
        if worn.judged:
            alarm = self._detect(worn.log, context).alarm
            self.ramps += len(worn.judged)
            for rows in worn.judged:
                # An alarm that would have stood anyway has found nothing.
                self.ramps_found += bool(alarm[rows].mean() >= 0.5 and detection.alarm[rows].mean() < 0.5)

    def cells(self) -> list[str]:
        return [
            f"{self.rows_in_alarm / self.healthy_rows:.1%}",
            f"{365 * self.days_called_out / self.healthy_days:.1f}",
            f"{self.caught} of {self.events}",
            f"{self.caught_by_chance:.1f}",
            f"{self.ramps_found} of {self.ramps}" if self.ramps else "",
            f"{round(self.rows_timed / self.seconds, -3):,.0f}",
        ]

    def _detect(self, log: Log, context: list[str]) -> Detection:
        began = time.process_time()
        detection = self.detector(log, context)
        self.seconds += time.process_time() - began
        self.rows_timed += len(log.ts)
        return detection

    def _add_healthy_time(self, log: Log, detection: Detection) -> None:
        healthy, days = log.healthy(self.plant), log.ts // DAY
        self.healthy_rows += int(healthy.sum())
        self.rows_in_alarm += int(detection.alarm[healthy].sum())
        self.healthy_days += len(np.unique(days[healthy]))
        self.days_called_out += len({days[call.row] for call in detection.call_outs if healthy[call.row]})

    def _add_incident(self, log: Log, incident: Incident, detection: Detection) -> None:
        in_time = log.between(incident.start - self.plant.warning_days * DAY, incident.end)
        if incident.fault == _UNSCORED or in_time.sum() < _LEAST_WARNING_ROWS:
            return
        calls = detection.call_outs
        if self.plant.parts:
            part = self.plant.parts[incident.fault]
            calls = [call for call in calls if matching(call.channels[:_CHANNELS_READ], part)]
        rows = np.array([call.row for call in calls], int)
        moved = np.add.outer(np.linspace(0, len(in_time), _SHIFTS, dtype=int), rows)
        self.events += 1
        self.caught += bool(in_time[rows].any())
        self.caught_by_chance += float(in_time.take(moved, mode="wrap").any(axis=1).mean())
