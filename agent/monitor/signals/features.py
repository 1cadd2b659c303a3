"""What the fault model sees: readings, one column per category, and rolling windows."""

import msgspec
import numpy as np

from agent.monitor.frames import Floats
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import Checked
from agent.monitor.signals.features_kernel import hold_last, roll_window
from agent.monitor.signals.sensors_kernel import STUCK


class SavedFeatures(msgspec.Struct):
    held: Table
    tails: dict[str, np.ndarray]


class Features:
    def __init__(self, settings: MonitorSettings, saved: SavedFeatures | None = None) -> None:
        self._settings, signals = settings, settings.signals
        self._column = {name: column for column, name in enumerate(signals)}
        numeric = settings.numeric_signals
        self._numeric = np.array([self._column[name] for name in numeric], dtype=int)

        self.names = list(numeric)
        # Feature -> the channel that it is in the units of, and whether it moves with that channel's level.
        self.origins = {name: (name, True) for name in numeric}
        for channel, texts in settings.categories.items():
            self.names += [f"{channel}={text}" for text in texts]
        self._tails = {}
        for channel, length in settings.windows.items():
            for part in ("mean", "spread", "slope"):
                self.names.append(f"{channel}:{part}")
                self.origins[f"{channel}:{part}"] = (channel, part == "mean")
            kept = saved.tails.get(channel, ()) if saved else ()
            self._tails[channel] = np.append(np.full(length, np.nan), kept)[1 - length :]

        self._first_held = 0 if settings.sensors.hide_stuck else len(settings.channels)
        self._holding = signals[self._first_held :]
        self._held = saved.held.under(self._holding)[0] if saved else np.full(len(self._holding), np.nan)

    def compute(self, frames: Checked) -> Floats:
        settings, readings = self._settings, frames.readings.copy()
        if settings.sensors.hide_stuck:
            readings[frames.health == STUCK] = np.nan
        if self._holding:  # A fault must not be unnamed between a slow channel's readings, or between bursts.
            first = self._first_held
            hold_last(readings[:, first:], frames.health[:, first:], self._held)
        if not settings.categories and not settings.windows:
            return readings
        blocks = [readings[:, self._numeric]]
        for channel, texts in settings.categories.items():
            codes = readings[:, [self._column[channel]]]
            blocks.append(np.where(np.isnan(codes), np.nan, codes == np.arange(len(texts))))
        for channel, length in settings.windows.items():
            values = np.concatenate([self._tails[channel], readings[:, self._column[channel]]])
            blocks.append(np.empty((len(frames), 3)))
            roll_window(values, length, blocks[-1])
            self._tails[channel] = values[1 - length :].copy()
        return np.hstack(blocks)

    def saved(self) -> SavedFeatures:
        return SavedFeatures(Table(self._holding, self._held[None]), self._tails)
