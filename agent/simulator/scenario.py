"""What a simulated run is like."""

from dataclasses import dataclass

from agent.errors import InputError
from agent.times import CALENDAR_END, CALENDAR_START, Duration, seconds

HOUR, DAY = 3600.0, 86400.0
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
MAX_FRAMES = 5_000_000  # a run is held in memory, at about 400 bytes a frame while it is made
MAX_DURATION = 3650 * DAY


@dataclass(frozen=True)
class Scenario:
    """The conditions that a fleet shares. Moments, such as `concept_drift_at`, count from `start`."""

    seed: int = 0
    start: float = 1767225600.0  # 2026-01-01
    duration: Duration = "365d"
    interval: Duration = "10m"
    quiet: Duration = "7d"  # no wear begins before this
    fault_every: Duration = "40d"  # the mean time between onsets, over all of a machine's faults
    wear_time: Duration = "12d"  # the typical time from onset to failure
    order_share: float = 0.6  # the share of repairs that get a work order
    season: float | None = None  # see `season_swing`
    concept_drift_at: Duration | None = None
    input_drift_at: Duration | None = None
    meter_shift_at: Duration | None = None
    plain: bool = False  # the tidy pump: nine channels, a steady duty and room, and nothing amiss but wear

    def __post_init__(self) -> None:
        for name, least in (("interval", 0.001), ("fault_every", 60), ("wear_time", 60)):
            if seconds(getattr(self, name)) < least:
                raise InputError(f"{name.replace('_', '-')} must be at least {least} s")
        duration = seconds(self.duration)
        if duration > MAX_DURATION:
            raise InputError(f"a run lasts at most {MAX_DURATION / DAY:.0f}d, not {self.duration}")
        if not 1 <= self.frames <= MAX_FRAMES:
            raise InputError(
                f"{self.duration} at a frame every {self.interval} is {self.frames:,} frames; "
                f"a run has from 1 to {MAX_FRAMES:,}"
            )
        if not CALENDAR_START <= self.start <= CALENDAR_END - duration:
            raise InputError("a run must lie between 2002 and 2099")

    @property
    def season_swing(self) -> float:
        """How far the room's temperature swings either way over a year, in kelvin."""
        if self.season is not None:
            return self.season
        return 0.0 if self.plain else 5.0

    @property
    def frames(self) -> int:
        """The ticks of the clock. A run has fewer frames by those that its gaps lose."""
        return int(seconds(self.duration) / seconds(self.interval) + 1e-6)
