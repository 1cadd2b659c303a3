"""A year of simulated pumps that nobody rebaselines, with each work order given when it arrives."""

from dataclasses import dataclass, field, replace

import numpy as np

from agent.monitor.events import AlarmEvent
from agent.simulator import Episode, Machine, Scenario, simulate
from agent.simulator.scenario import DAY, HOUR
from benchmarks.alarms.logbook import watched
from benchmarks.streams import markdown

_AFTER_REPAIR = 14 * DAY  # for this long, a false alarm counts as following the new part
_AFTER_GLITCH = HOUR

_LEGEND = f"""\
A false alarm is `abnormal` or a fault's name, raised with no fault present. It follows an unreported part \
if a repair in the last {_AFTER_REPAIR / DAY:.0f} days has no work order yet; those count as false too. \
Healthy time has no fault present, and is in alarm while either kind stands. A failure is warned of if \
either kind rose or escalated while it grew. A repeat is a failure whose fault had an order before its wear \
began. A wrong name rises with only other faults present."""


def simulated_year(seed: int, runs: int = 30, orders: str = "interval") -> str:
    records = {"all": Record(), "no `ambient`": Record()}
    for number in range(1, runs + 1):
        pump = simulate(Scenario(seed=seed), number)
        records["all"].add(pump, orders)
        records["no `ambient`"].add(_without(pump, "ambient"), orders)
    tables = [
        markdown(
            ["channels", *cells(records["all"])],
            ([name, *cells(record).values()] for name, record in records.items()),
        )
        for cells in (Record.quietness, Record.usefulness)
    ]
    return "\n\n".join([f"## A simulated year of {runs} pumps, never rebaselined", *tables, _LEGEND])


@dataclass
class Record:
    days: float = 0
    false_abnormal: int = 0
    false_names: int = 0
    after_unreported_part: int = 0
    wrong_names: int = 0
    changed: int = 0
    sensor_on_glitch: int = 0
    sensor_otherwise: int = 0
    healthy_rows: int = 0
    rows_in_alarm: int = 0
    rows_abnormal: int = 0
    failures: int = 0
    warned: int = 0
    repeats: int = 0
    warnings: list[float] = field(default_factory=list)  # seconds, for each repeat that was named

    def add(self, pump: Machine, orders: str) -> None:
        events, _ = watched(pump, orders)
        troubles = [event for event in events if event.kind in ("abnormal", "fault")]
        self.days += (pump.ts[-1] - pump.ts[0]) / DAY
        self._add_healthy_time(pump, troubles)
        for event in events:
            if event.change == "raised":
                self._add_rise(pump, event)
        for episode in pump.episodes:
            if episode.failure < pump.ts[-1]:
                self._add_failure(pump, episode, troubles)

    def quietness(self) -> dict[str, object]:
        false = self.false_abnormal + self.false_names
        return {
            "false alarms an asset-day": f"{false / self.days:.4f}",
            "`abnormal` + named": f"{self.false_abnormal} + {self.false_names}",
            "of them after an unreported part": self.after_unreported_part,
            "healthy time in alarm": f"{self.rows_in_alarm / self.healthy_rows:.1%}",
            "in `abnormal`": f"{self.rows_abnormal / self.healthy_rows:.1%}",
            "`changed`": self.changed,
            "sensor alarms on a glitch": self.sensor_on_glitch,
            "on none": self.sensor_otherwise,
        }

    def usefulness(self) -> dict[str, object]:
        return {
            "failures warned of": f"{self.warned} of {self.failures}",
            "repeats named before failure": f"{len(self.warnings)} of {self.repeats}",
            "their median warning": f"{np.median(self.warnings) / DAY:.1f} days" if self.warnings else None,
            "wrong names an asset-day": f"{self.wrong_names / self.days:.4f} ({self.wrong_names})",
        }

    def _add_healthy_time(self, pump: Machine, troubles: list[AlarmEvent]) -> None:
        healthy = np.ones(len(pump.ts), bool)
        abnormal, named = np.zeros((2, len(pump.ts)), int)  # how many alarms stand
        for episode in pump.episodes:
            healthy[episode.rows(pump.ts)] = False
        for event in troubles:
            standing = abnormal if event.kind == "abnormal" else named
            standing[event.frame :] += {"raised": 1, "cleared": -1}.get(event.change, 0)
        self.healthy_rows += int(healthy.sum())
        self.rows_in_alarm += np.count_nonzero((abnormal + named)[healthy])
        self.rows_abnormal += np.count_nonzero(abnormal[healthy])

    def _add_rise(self, pump: Machine, rise: AlarmEvent) -> None:
        present = {episode.fault for episode in pump.episodes if episode.onset <= rise.ts <= episode.repair}
        if rise.kind == "changed":
            self.changed += 1
        elif rise.kind == "sensor":
            true = any(
                rise.alarm == f"sensor:{glitch.channel}"
                and glitch.start <= rise.ts <= glitch.end + _AFTER_GLITCH
                for glitch in pump.glitches
            )
            self.sensor_on_glitch += true
            self.sensor_otherwise += not true
        elif present:
            self.wrong_names += rise.kind == "fault" and rise.alarm not in present
        else:
            self.false_abnormal += rise.kind == "abnormal"
            self.false_names += rise.kind == "fault"
            self.after_unreported_part += _follows_unreported_part(pump, rise.ts)

    def _add_failure(self, pump: Machine, episode: Episode, troubles: list[AlarmEvent]) -> None:
        calls = [
            event
            for event in troubles
            if event.change in ("raised", "escalated") and episode.onset < event.ts < episode.failure
        ]
        self.failures += 1
        self.warned += bool(calls)
        if any(order.fault == episode.fault and order.arrived < episode.onset for order in pump.orders):
            self.repeats += 1
            self.warnings += [episode.failure - call.ts for call in calls if call.alarm == episode.fault][:1]


def _follows_unreported_part(pump: Machine, now: float) -> bool:
    return any(
        not any(
            order.fault == episode.fault and episode.onset < order.end <= episode.restart
            for order in pump.orders
            if order.arrived <= now
        )
        for episode in pump.episodes
        if 0 < now - episode.repair <= _AFTER_REPAIR
    )


def _without(pump: Machine, channel: str) -> Machine:
    channels = tuple(name for name in pump.channels if name != channel)
    return replace(
        pump, channels=channels, readings=np.delete(pump.readings, pump.channels.index(channel), 1)
    )
