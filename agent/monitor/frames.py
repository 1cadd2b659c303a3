"""Frames as arrays, and the one place where frame objects become them."""

import math
from array import array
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
        self._no_readings = array("d", [math.nan] * len(settings.inputs))
        self._no_labels = array("d", [math.nan] * len(settings.labels))
        self._label_columns = {name: column for column, name in enumerate(settings.labels)}
        self._columns = {name: column for column, name in enumerate(settings.channels)}
        for name, waveform in settings.waveforms.items():
            self._columns[name] = settings.inputs.index(waveform.feature_names(name)[0])
        self._codes = {channel: _codes(texts) for channel, texts in settings.categories.items()}
        plain = len(settings.channels) > 1 and not settings.categories and not settings.waveforms
        self._plain_readings = itemgetter(*settings.channels) if plain else None
        self._values = array("d")
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, frame: object, arrival: float = math.nan) -> list[str]:
        """Add one frame without its bad values, and say what was wrong with each of those.

        A frame that has nothing else raises `InputError`. Keys that are no channel are passed over.
        """
        if not isinstance(frame, dict):
            raise InputError(f"a frame is an object of readings, not {frame!r:.40}")
        complaints: list[str] = []
        readings = self._readings(frame, complaints)
        ts = _time(frame.get("ts"), arrival, complaints)
        labels = self._labels(frame.get("labels"), complaints)
        self._values.extend((ts, arrival))
        self._values += readings
        self._values += labels
        self._count += 1
        return complaints

    def take(self) -> Frames:
        """The frames added since the last call."""
        first_label = 2 + len(self._no_readings)
        table = np.asarray(self._values).reshape(self._count, first_label + len(self._no_labels))
        self._values, self._count = array("d"), 0
        return Frames(table[:, 0], table[:, 1], table[:, 2:first_label], table[:, first_label:])

    def _readings(self, frame: dict[Any, Any], complaints: list[str]) -> "array[float]":
        if self._plain_readings:
            try:  # The usual frame, with a number for every channel, stays inside C.
                return array("d", self._plain_readings(frame))
            except (KeyError, TypeError, OverflowError):
                pass
        given = [name for name in frame if name in self._columns]
        if not given:
            expected, found = ", ".join(self._columns), ", ".join(map(repr, frame)) or "no keys"
            raise InputError(f"the frame has none of the channels {expected:.120}; it has {found:.120}")
        readings = self._no_readings[:]
        for name in given:
            if (value := frame[name]) is not None:
                try:
                    for column, reading in enumerate(self._read(name, value), self._columns[name]):
                        readings[column] = reading
                except InputError as error:
                    complaints.append(str(error))
        if len(complaints) == len(given):
            raise InputError(complaints[0])
        return readings

    def _read(self, name: str, value: Any) -> list[float]:
        if name in self._settings.waveforms:
            from agent.monitor.signals.waveform import waveform_features  # NumPy's FFT costs memory

            return waveform_features(name, value, self._settings.waveforms[name])
        if name in self._codes:
            codes = self._codes[name]
            code = codes.get(str(value), codes.get(_number(value)))
            if code is None:
                known = ", ".join(self._settings.categories[name])
                raise InputError(f"{name} is {value!r:.40}, which is not one of its categories: {known}")
            return [code]
        if (number := _number(value)) is None:
            raise InputError(f"{name} is {value!r:.40}, not a number")
        return [number]

    def _labels(self, given: object, complaints: list[str]) -> "array[float]":
        if given is None:
            return self._no_labels
        if not isinstance(given, dict):
            complaints.append(f'labels is {given!r:.40}, not an object such as {{"bearing": true}}')
            return self._no_labels
        row = self._no_labels[:]
        for name, value in given.items():
            if name not in self._label_columns:
                complaints.append(f"label {name!r:.40} is not one of: {', '.join(self._label_columns):.400}")
                continue
            try:
                row[self._label_columns[name]] = _LABEL_VALUES[value]
            except (KeyError, TypeError):
                complaints.append(f"label {name} is {value!r:.40}, not true or false")
        return row


def _time(ts: Any, arrival: float, complaints: list[str]) -> float:
    """A bad time costs the frame only where no arrival can stand in for it."""
    try:
        if ts is not None and type(ts) not in (float, int, str):
            raise InputError(f"ts is {ts!r:.40}, not a time")
        return math.nan if ts is None else instant(ts)
    except InputError as error:
        if math.isnan(arrival):
            raise
        complaints.append(f"{error}; the frame has its arrival time instead")
        return math.nan


def _codes(categories: list[str]) -> dict[str | float | None, float]:
    """Each category's index, under its text and, since a sender may write 1 as 1.0, under its number."""
    codes: dict[str | float | None, float] = {}
    for code, text in enumerate(categories):
        codes[text] = code
        if (number := _number(text)) is not None:
            codes.setdefault(number, code)
    return codes


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
