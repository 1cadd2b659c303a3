"""Frames as arrays, and the one place where frame objects become them."""

import math
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.errors import InputError
from agent.monitor.settings import MonitorSettings
from agent.times import instant

Floats = NDArray[np.float64]
Codes = NDArray[np.uint8]

_NUMBERS = frozenset((float, int, bool))
_LABEL_VALUES = {True: 1.0, False: 0.0, None: math.nan}  # 1, 0, 1.0 and 0.0 hash alike


@dataclass(frozen=True, slots=True)
class Frames:
    """A batch of n frames. NaN is absent, missing or unknown throughout."""

    ts: Floats  # (n,) the frames' own times: Unix seconds, or a board's uptime
    arrival: Floats  # (n,) wall-clock arrival; NaN in a log
    readings: Floats  # (n, settings.inputs); a category is its index
    labels: Floats  # (n, settings.labels) of 0, 1 and NaN

    def __len__(self) -> int:
        return len(self.ts)

    def __getitem__(self, rows: slice) -> "Frames":
        return Frames(self.ts[rows], self.arrival[rows], self.readings[rows], self.labels[rows])


class FrameBuilder:
    """Checks frame objects one at a time, and hands them over as a batch."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._inputs = len(settings.inputs)
        self._no_labels = [math.nan] * len(settings.labels)
        self._label_columns = {name: column for column, name in enumerate(settings.labels)}
        self._codes = {
            channel: {text: float(code) for code, text in enumerate(texts)}
            for channel, texts in settings.categories.items()
        }
        plain = len(settings.channels) > 1 and not settings.categories and not settings.waveforms
        self._plain_readings = itemgetter(*settings.channels) if plain else None
        self._values: list[float] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, frame: object, arrival: float = math.nan) -> None:
        """Add one frame, or raise `InputError` and add nothing. Keys that are no channel are passed over."""
        if not isinstance(frame, dict):
            raise InputError(f"a frame is an object of readings, not {frame!r:.40}")
        ts = frame.get("ts")
        if ts is not None and type(ts) not in (float, int, str):
            raise InputError(f"ts is {ts!r:.40}, not a time")
        times = (math.nan if ts is None else instant(ts), arrival)
        readings, labels = self._readings(frame), self._labels(frame.get("labels"))
        self._values += times
        self._values += readings
        self._values += labels
        self._count += 1

    def take(self) -> Frames:
        """The frames added since the last call."""
        width = 2 + self._inputs + len(self._no_labels)
        table = np.array(self._values, dtype=np.float64).reshape(self._count, width)
        self._values, self._count = [], 0
        return Frames(table[:, 0], table[:, 1], table[:, 2 : 2 + self._inputs], table[:, 2 + self._inputs :])

    def _readings(self, frame: dict[Any, Any]) -> list[float]:
        if self._plain_readings:
            try:  # The usual frame, with a number for every channel, stays inside C.
                values = self._plain_readings(frame)
                if _NUMBERS.issuperset(map(type, values)):
                    return list(map(float, values))
            except (KeyError, OverflowError):
                pass
        channels, waveforms = self._settings.channels, self._settings.waveforms
        if frame.keys().isdisjoint(channels) and frame.keys().isdisjoint(waveforms):
            expected, found = ", ".join([*channels, *waveforms]), ", ".join(map(repr, frame)) or "no keys"
            raise InputError(f"the frame has none of the channels {expected:.120}; it has {found:.120}")
        readings = [self._reading(channel, frame.get(channel)) for channel in channels]
        for name, waveform in waveforms.items():
            from agent.monitor.signals.waveform import waveform_features  # NumPy's FFT costs memory

            if frame.get(name) is None:
                readings += [math.nan] * len(waveform.feature_names(name))
            else:
                readings += waveform_features(name, frame[name], waveform)
        return readings

    def _reading(self, channel: str, value: Any) -> float:
        if value is None:
            return math.nan
        if channel in self._codes:
            if str(value) not in self._codes[channel]:
                known = ", ".join(self._codes[channel])
                raise InputError(f"{channel} is {value!r:.40}, which is not one of its categories: {known}")
            return self._codes[channel][str(value)]
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{channel} is {value!r:.40}, not a number") from None

    def _labels(self, given: object) -> list[float]:
        if given is None:
            return self._no_labels
        if not isinstance(given, dict):
            raise InputError(f'labels is {given!r:.40}, not an object such as {{"bearing": true}}')
        row = self._no_labels.copy()
        for name, value in given.items():
            if name not in self._label_columns:
                raise InputError(f"label {name!r:.40} is not one of: {', '.join(self._label_columns)}")
            try:
                row[self._label_columns[name]] = _LABEL_VALUES[value]
            except (KeyError, TypeError):
                raise InputError(f"label {name} is {value!r:.40}, not true or false") from None
        return row
