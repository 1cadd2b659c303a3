"""The stored part that follows the frames: the first stage, the features and the baseline."""

import msgspec

from agent.monitor.baseline.format1 import OldBaseline, migrate
from agent.monitor.baseline.saved_baseline import SavedBaseline
from agent.monitor.faults.naming import SavedNaming
from agent.monitor.faults.time_left import SavedTimeLeft
from agent.monitor.saving import Table, format_of, pack, unpack
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.checks import SavedSignals
from agent.monitor.signals.clock_kernel import Clock
from agent.monitor.signals.features import SavedFeatures

FORMAT = 2


class _Stages(msgspec.Struct):
    frames: int
    last_shift: int
    signals: SavedSignals
    features: SavedFeatures


class SavedWatch(_Stages):
    baseline: SavedBaseline
    departures: Table | None = None
    naming: SavedNaming | None = None
    life: SavedTimeLeft | None = None

    def packed(self) -> bytes:
        return pack(self, FORMAT)


class _Format1(_Stages):
    baseline: OldBaseline


def load_watch(data: bytes, settings: MonitorSettings) -> SavedWatch:
    if format_of(data) != 1:
        return unpack(data, SavedWatch, FORMAT)
    old = unpack(data, _Format1)
    baseline = migrate(old.baseline, settings, Clock(*old.signals.clock).interval)
    return SavedWatch(old.frames, old.last_shift, old.signals, old.features, baseline)
