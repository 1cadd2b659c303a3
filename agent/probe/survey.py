"""A summary of what a source has sent, and which of it could be channels."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from agent.monitor.settings import FRAME_KEYS, MAX_INPUTS
from agent.monitor.signals.waveform import MIN_SAMPLES
from firmware_bridge.decoder import Decoded

_MAX_CAUSES = 20
# Clocks, counters and radio quality say nothing of the machine, and a baseline would soon be left by them.
_HOUSEKEEPING = {
    *("time", "timestamp", "t", "millis", "micros", "ms", "uptime", "uptimesec", "last_seen"),
    *("id", "seq", "sequence", "total", "today", "yesterday", "linkquality", "rssi", "battery"),
}


@dataclass
class FieldStats:
    count: int = 0
    last: Any = None  # that was not missing
    low: float = math.inf
    high: float = -math.inf

    def add(self, value: Any) -> None:
        self.count += 1
        if value is not None:
            self.last = value
        if isinstance(value, int | float) and abs(value) < 1e300:
            self.low, self.high = min(self.low, value), max(self.high, value)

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
        field = self.fields[name]
        if name in FRAME_KEYS or name.rpartition(".")[2].lower() in _HOUSEKEEPING:
            return "not a reading of the machine"
        if isinstance(field.last, str):
            return "text; a channel would need `categories`"
        if isinstance(field.last, list) and len(field.last) < MIN_SAMPLES:
            return "too short for a waveform"
        if field.count == 1 and any(other.count > 2 for other in self.fields.values()):
            return "seen only once"
        if not 1 <= len(name) <= 200:
            return "a name has 1 to 200 characters"
        return None

    def channels(self) -> list[str]:
        return [name for name in self._usable() if not isinstance(self.fields[name].last, list)]

    def bursts(self) -> list[str]:
        return [name for name in self._usable() if isinstance(self.fields[name].last, list)]

    def lines(self) -> list[str]:
        lines = [f"{self.frames} frames, {self.refusals.total()} refused"]
        width = min(40, max(map(len, self.fields), default=0))
        for name, field in self.fields.items():
            note = f"  (left out: {why})" if name != "ts" and (why := self.left_out(name)) else ""
            lines.append(f"  {name:{width}.200}  {field.count} x, last {field}{note}")
        return lines + [f"  refused {count} x: {cause}" for cause, count in self.refusals.items()]

    def _usable(self) -> list[str]:
        return [name for name in self.fields if not self.left_out(name)]
