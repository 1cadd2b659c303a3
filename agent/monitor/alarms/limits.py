"""Verdicts on fixed limits and their warnings."""

import numpy as np

from agent.monitor.alarms.debounce_kernel import judge_limits
from agent.monitor.events import AlarmKind
from agent.monitor.frames import Codes
from agent.monitor.settings import Limit, MonitorSettings, Range
from agent.monitor.signals.checks import Checked, bounds
from agent.monitor.signals.sensors_kernel import SUSPECT

_TIERS: tuple[AlarmKind, ...] = ("warning", "limit")


class FixedLimits:
    """`kinds` has the alarms' names, in the order of their verdicts."""

    def __init__(self, settings: MonitorSettings) -> None:
        signals, deadband = settings.signals, settings.alarms.deadband
        tiers = [
            (kind, name, limit)
            for name, limit in settings.limits.items()
            for kind in _TIERS
            if limit.tier(kind) != Range()
        ]
        self.kinds = {f"{kind}:{name}": kind for kind, name, _ in tiers}
        self._columns = np.array([signals.index(name) for _, name, _ in tiers], dtype=int)
        self._bounds = np.array([_with_deadband(limit.tier(kind), deadband) for kind, _, limit in tiers])
        self._plausible = np.array([_largest_plausible(limit) for *_, limit in tiers])

    def judge(self, frames: Checked, verdicts: Codes, ungated: np.ndarray | None) -> None:
        values = frames.readings.take(self._columns, axis=1)
        suspect = frames.health.take(self._columns, axis=1) == SUSPECT
        if suspect.any():  # A guess that a true reading is an error value must not silence its limit.
            given = frames.given.take(self._columns, axis=1)
            values = np.where(suspect & (np.abs(given) <= self._plausible), given, values)
        if ungated is not None:  # A machine that may be standing is below its low limits by nature.
            values[ungated[:, None] & (values < self._bounds[:, 1])] = np.nan
        judge_limits(values, self._bounds, verdicts)


def _largest_plausible(limit: Limit) -> float:
    """Limits show the size of a channel's readings, unless they are zero."""
    size = max(abs(bound or 0) for bound in (limit.low, limit.warn_low, limit.warn_high, limit.high))
    return 5 * size or np.inf


def _with_deadband(limit: Range, deadband: float) -> tuple[float, float, float, float]:
    """The band is a share of the allowed range, or a fifth of that share of a one-sided limit."""
    low, high = bounds(limit, np.inf)
    if limit.low is not None and limit.high is not None:
        band = min(deadband, 0.4) * (high - low)
    else:
        band = deadband / 5 * abs(limit.low or limit.high or 0)
    return low, low + band, high - band, high
