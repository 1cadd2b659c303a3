"""A summary of what a source has sent, and which of it could be channels."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agent.monitor.baseline.roles import Roles, names_a_total
from agent.monitor.settings import FRAME_KEYS, MAX_INPUTS, MonitorSettings
from agent.monitor.signals.waveform import MIN_SAMPLES
from agent.sources.modbus.registers import NO_READING
from firmware_bridge.decoder import Decoded

_MAX_CAUSES = 20
_KEPT_NUMBERS = 256
# The end of a name says what it is: "ENERGY.Voltage" and "total power" are no totals, "power-on hours" is.
_BEFORE_THE_QUANTITY = re.compile(r"(?is)^.*(?:[./:](?=\D{3})|power|volt|current|factor|freq|flow|vib|rate)")
# Clocks, counters and radio quality say nothing of the machine, and a baseline would soon be left by them.
_HOUSEKEEPING = {
    *("time", "timestamp", "t", "millis", "micros", "ms", "uptime", "uptimesec", "last_seen"),
    *("id", "seq", "sequence", "total", "today", "yesterday", "linkquality", "rssi", "battery"),
    *("bdseq", "rebirth", "reboot"),
}


@dataclass
class FieldStats:
    count: int = 0
    last: Any = None  # that was not missing
    low: float = math.inf
    high: float = -math.inf
    numbers: list[float] = field(default_factory=list)  # the first

    def add(self, value: Any) -> None:
        self.count += 1
        if value == NO_READING:
            return
        if value is not None:
            self.last = value
        if isinstance(value, int | float) and abs(value) < 1e300:
            self.low, self.high = min(self.low, value), max(self.high, value)
            if len(self.numbers) < _KEPT_NUMBERS and type(value) is not bool:
                self.numbers.append(value)

    def __str__(self) -> str:
        if isinstance(self.last, list):
            return f"a list of {len(self.last)}"
        if self.low > self.high:
            return "no value" if self.last is None else f"{self.last!r:.60}"
        return f"{self.last!r:.24}, from {self.low:.10g} to {self.high:.10g}"


class FrameSurvey:
    def __init__(self) -> None:
        self.frames = 0
        self.fields: dict[str, FieldStats] = {}
        self.labels: dict[str, None] = {}
        self.refusals: Counter[str] = Counter()

    def add(self, decoded: Decoded) -> None:
        for cause in decoded.refusals:
            known = cause in self.refusals or len(self.refusals) < _MAX_CAUSES
            self.refusals[cause if known else cause.partition(": ")[0][:60]] += 1
        for frame in decoded.frames:
            self.frames += 1
            for name, value in frame.items():
                if name == "labels" and isinstance(value, dict):
                    self.labels |= dict.fromkeys(value)
                elif name in self.fields or len(self.fields) < MAX_INPUTS:
                    self.fields.setdefault(name, FieldStats()).add(value)

    def left_out(self, name: str) -> str | None:
        """Why a field makes neither a channel nor a waveform."""
        stats = self.fields[name]
        if name in FRAME_KEYS or re.split("[./:]", name)[-1].lower() in _HOUSEKEEPING:
            return "not a reading of the machine"
        if isinstance(stats.last, str) and stats.low > stats.high:
            return "text; a channel would need `categories`"
        if isinstance(stats.last, list) and len(stats.last) < MIN_SAMPLES:
            return "too short for a waveform"
        if stats.count == 1 and any(other.count > 2 for other in self.fields.values()):
            return "seen only once"
        if not 1 <= len(name) <= 200:
            return "a name has 1 to 200 characters"
        if _is_counter(name, stats.numbers):
            return "a counter, which says nothing of the machine's health"
        return None

    def channels(self) -> list[str]:
        return [name for name in self._usable() if not isinstance(self.fields[name].last, list)]

    def bursts(self) -> list[str]:
        return [name for name in self._usable() if isinstance(self.fields[name].last, list)]

    def lines(self) -> list[str]:
        lines = [f"{self.frames} frames, {self.refusals.total()} refused"]
        width = min(40, max(map(len, self.fields), default=0))
        for name, stats in self.fields.items():
            note = f"  (left out: {why})" if name != "ts" and (why := self.left_out(name)) else ""
            lines.append(f"  {name:{width}.200}  {stats.count} x, last {stats}{note}")
        return lines + [f"  refused {count} x: {cause}" for cause, count in self.refusals.items()]

    def _usable(self) -> list[str]:
        return [name for name in self.fields if not self.left_out(name)]


def _is_counter(name: str, numbers: list[float]) -> bool:
    """As the baseline will find it, but from a few seconds, in which a total may not move at all."""
    if not numbers:
        return False
    values = np.array(numbers, np.float64)
    is_total = names_a_total(_BEFORE_THE_QUANTITY.sub("", name))
    if (values == values[0]).all():
        return is_total
    # In so short a time a smooth reading may only rise too, but not far, and in whole numbers.
    if not is_total and ((values % 1).any() or len(set(numbers)) <= 8):
        return False
    roles = Roles(MonitorSettings([name]), {})
    roles.classify([name], values[:, None])
    return bool(roles.counters)
