"""Frames out of readings that arrive one by one."""

import math
from collections.abc import Iterable
from typing import Any

from firmware_bridge.decoder import Frame


class FrameAssembler:
    """A frame is due once every live channel has reported, or just before one would report twice.

    So each reading is in a frame, and a slow channel repeats its last one until that is stale. A state
    (a switch or a category) is sent only when it changes, so it is not waited for and does not go stale.
    """

    def __init__(self, channels: Iterable[str], stale_after: float) -> None:
        self._stale_after = stale_after
        self._values: Frame = dict.fromkeys(channels)
        self._expiry: dict[str, float] = {}
        self._reported: dict[str, float] = {}  # since the last frame, and when
        self.stale = 0

    def remember(self, readings: Frame) -> None:
        """Take the states among retained readings. A retained number may be of any age."""
        for channel, value in readings.items():
            if _is_state(value):
                self._values[channel], self._expiry[channel] = value, math.inf

    def add(self, readings: Frame, now: float) -> list[Frame]:
        expiry = now + self._stale_after
        if len(self._expiry) < len(self._values):  # a channel not yet heard from gets one wait
            self._expiry = dict.fromkeys(self._values, expiry) | self._expiry
        frames = []
        if self._reported and (
            not self._reported.keys().isdisjoint(readings)
            or now - min(self._reported.values()) > self._stale_after
        ):
            frames.append(self._take(max(self._reported.values())))
        for channel, value in readings.items():
            self._values[channel], self._reported[channel] = value, now
            self._expiry[channel] = math.inf if _is_state(value) else expiry
        if not any(now <= end < math.inf for name, end in self._expiry.items() if name not in self._reported):
            frames.append(self._take(now))
        return frames

    def _take(self, at: float) -> Frame:
        self._reported.clear()
        stale = [channel for channel, end in self._expiry.items() if end < at]
        self.stale += len(stale)
        return self._values | dict.fromkeys(stale)


def _is_state(value: Any) -> bool:
    return isinstance(value, bool | str)
