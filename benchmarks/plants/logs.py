"""The sets of machines: what is known of each, and their files as arrays."""

import csv
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from agent.monitor.frames import Floats
from agent.times import instant
from benchmarks.logged import read_table

DAY = 86_400


@dataclass(frozen=True)
class Wear:
    """A ramp that reaches `kelvin` after `days`, on every channel of one of the `places`."""

    kelvin: float
    days: float
    places: list[list[str]]


@dataclass(frozen=True)
class Plant:
    warning_days: float = 0  # before an event
    recovery_days: float = 0  # after it
    context: list[str] = field(default_factory=list)  # patterns of channel names
    wear: Wear | None = None
    parts: dict[str, list[str]] = field(default_factory=dict)  # patterns of the channels that show each fault


PLANTS = {
    "turbines": Plant(
        warning_days=60,
        recovery_days=7,
        context=["Amb_*", "Grd_Prod_*", "*_RPM_*", "Blds_*", "Nac_Direction_Avg"],
        wear=Wear(
            kelvin=20,
            days=20,
            places=[
                ["Gear_Bear_Temp_Avg", "Gear_Oil_Temp_Avg"],
                ["Gen_Bear2_Temp_Avg"],
                ["Hyd_Oil_Temp_Avg"],
                ["Gen_Bear_Temp_Avg"],
            ],
        ),
        parts={
            "gearbox": ["Gear_*"],
            "generator": ["Gen_Bear*", "Gen_Phase*", "Gen_Slip*"],
            "generator_bearing": ["Gen_Bear*"],
            "hydraulic_group": ["Hyd_*"],
            "transformer": ["HVTrafo*"],
        },
    ),
    "compressors": Plant(
        warning_days=7,
        recovery_days=2,
        context=["speed_*", "load_*"],
        wear=Wear(kelvin=20, days=10, places=[["oil_temp_mean_1h", "oil_temp_max_1h"]]),
    ),
    "vehicles": Plant(
        warning_days=30,
        recovery_days=2,
        context=["rpm", "obdSpeed", "intakeTemp"],
        wear=Wear(kelvin=25, days=20, places=[["coolantTemp"]]),
    ),
    "bearings": Plant(),
    "one-temperature": Plant(recovery_days=1),
}


@dataclass(frozen=True)
class Incident:
    """An entry in the owner's logbook."""

    fault: str
    start: float
    end: float


@dataclass(frozen=True)
class Log:
    """One machine's n rows."""

    channels: list[str]
    ts: Floats  # (n,)
    readings: Floats  # (n, channels)
    incidents: list[Incident]

    def between(self, start: float, end: float) -> np.ndarray:
        return (start <= self.ts) & (self.ts <= end)

    def healthy(self, plant: Plant) -> np.ndarray:
        """Which rows are clear of every incident, with its days of warning and of recovery."""
        clear = np.ones(len(self.ts), bool)
        for one in self.incidents:
            clear[self.between(one.start - plant.warning_days * DAY, one.end + plant.recovery_days * DAY)] = 0
        return clear


def matching(channels: list[str], patterns: list[str]) -> list[str]:
    return [name for name in channels if any(fnmatchcase(name, pattern) for pattern in patterns)]


def read_logs(folder: Path) -> list[Log]:
    """Each MACHINE.csv.gz, with its entries in events.csv."""
    with (folder / "events.csv").open(newline="") as file:
        logbook = list(csv.DictReader(file))
    logs = []
    for path in sorted(folder.glob("*.csv.gz")):
        names, table = read_table(path, first=instant)
        incidents = [
            Incident(entry["fault"], instant(entry["start"]), instant(entry["end"]))
            for entry in logbook
            if path.name == f"{entry['asset']}.csv.gz"
        ]
        logs.append(Log(names[1:], table[:, 0].copy(), table[:, 1:].copy(), incidents))
    return logs
