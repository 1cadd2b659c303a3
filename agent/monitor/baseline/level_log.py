"""Each channel's recent departures, coarser with age, and the lasting steps that they show."""

import msgspec
import numpy as np

from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.baseline.robust import counts, mean, quantiles
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import SHORT
from agent.monitor.frames import Floats
from agent.monitor.saving import Table

CHANGED_AFTER = 21 * DAY
SOON, SETTLED = 2, 7  # spans after a repair, at which its new levels are measured
_ENTRIES = 160
_FLAT = 0.25  # the most that a level may move after a step, as a share of the step
_CALM = 5  # least steps: how far the levels of a sound machine may stray within a week
_FIRST_TS, _LAST_TS, _AGE, _STEPS = range(4)


class LevelLog(msgspec.Struct):
    spans: np.ndarray  # (n, 4)
    levels: Table  # (n, channels) the mean departure in each
    out: Table | None = None  # (n, channels) 1 where the channel was out of limits, even if that was accepted

    def __post_init__(self) -> None:
        self.out = out = self.out or Table(self.levels.names, np.zeros(self.levels.rows.shape, np.float32))
        if self.spans.shape != (len(self.levels.rows), 4) or out.rows.shape != self.levels.rows.shape:
            raise ValueError("a baseline's log of levels does not match its times")

    @classmethod
    def empty(cls, names: list[str]) -> "LevelLog":
        return cls(np.empty((0, 4)), Table(names, np.empty((0, len(names)))))

    def under(self, names: list[str]) -> "LevelLog":
        assert self.out
        out = Table(names, self.out.under(names, 0).astype(np.float32))
        return LevelLog(self.spans, Table(names, self.levels.under(names)), out)

    def add(self, steps: Steps, judged: Floats, was_out: np.ndarray | bool = False) -> None:
        assert self.out
        short = steps.slot(1 + SHORT)
        level = np.where((counts(short) > 0) & (judged > 0), mean(short), np.nan)
        recent = self.spans[:, _AGE] > steps.ages[-1] - 3 * CHANGED_AFTER
        spans = np.vstack([self.spans[recent], [steps.ts[0], steps.ts[-1], steps.ages[-1], len(steps)]])
        levels = np.vstack([self.levels.rows[recent], level])
        out = np.vstack([self.out.rows[recent], (judged > 0) & was_out])
        if len(spans) > _ENTRIES:  # Merge the two that are shortest for their age.
            ages = spans[:, _AGE]
            at = 1 + int(np.argmin((ages[2:-1] - ages[:-3]) / (ages[-1] - ages[2:-1] + 1e-9)))
            first, second = levels[at], levels[at + 1]
            merged = first + (second - first) * spans[at + 1, _STEPS] / spans[at : at + 2, _STEPS].sum()
            levels[at + 1] = np.where(np.isnan(merged), np.fmax(first, second), merged)
            spans[at + 1, _FIRST_TS] = spans[at, _FIRST_TS]
            spans[at + 1, _STEPS] += spans[at, _STEPS]
            out[at + 1] = out[at : at + 2].max(axis=0)
            spans, levels, out = (np.delete(table, at, axis=0) for table in (spans, levels, out))
        self.spans, self.levels.rows, self.out.rows = spans, levels, out

    def out_during(self, start: float, end: float) -> np.ndarray:
        """Which channels were out of limits in about that stretch."""
        assert self.out
        entries = (self.spans[:, _FIRST_TS] <= end) & (self.spans[:, _LAST_TS] >= start)
        return np.asarray(self.out.rows[entries].any(axis=0))

    def times(self, ages: Floats, age: float, now: float) -> Floats:
        """The times at which the asset had `ages`, given that it has `age` at the time `now`."""
        known = np.vstack([self.spans[:, [_AGE, _LAST_TS]], [age, now]])
        result: Floats = np.interp(ages, *known.T) - np.maximum(known[0, 0] - ages, 0)
        return result

    def lasting_steps(self, age: float, least: Floats, noise: Floats | float = 0) -> Floats:
        """The level of each channel that stepped by `least` and has been flat for 21 days; else NaN.

        `noise` is how far a flat level may stray for some hours.
        """
        since = age - self.spans[:, _AGE]
        before = self.levels.rows[(since >= CHANGED_AFTER) & (since < 2 * CHANGED_AFTER)]
        levels = self._steps(since < CHANGED_AFTER, mean(before), least)
        step, scatter = (
            np.abs(levels - mean(before)),
            np.abs(self.levels.rows[since < CHANGED_AFTER] - levels),
        )
        if not len(scatter):
            return levels
        # A slow ramp may look flat by chance, but it was already well on its way before. And thirds may
        # agree by chance around a fault that grew and was repaired.
        return np.where(
            (step > np.abs(levels) / 2) & (quantiles(scatter, (0.9,))[0] < np.maximum(step / 2, noise)),
            levels,
            np.nan,
        )

    def repaired(
        self, repair: Interval, known: KnownFaults, span: float, spans: int, least: Floats, origin: Floats
    ) -> Floats | None:
        """The new level of each channel that a repair changed, else NaN; None until `spans` have passed.

        `origin` is the level at which each channel was last known to be sound.
        """
        last, levels = self.spans[:, _LAST_TS], self.levels.rows
        start, end = repair
        if not len(soon := self._sound_after(end, known, spans * span)):
            return None
        earlier = np.flatnonzero(last <= end)
        earlier = earlier[(last[earlier] >= start - span) | (earlier == earlier.max(initial=0))]
        if not len(earlier):
            return np.full(len(least), np.nan)
        # The worst level up to the repair, since an order's times are rough.
        faulty = np.nan_to_num(levels[earlier] - origin)
        worst = faulty[np.abs(faulty).argmax(axis=0), np.arange(len(least))]
        new = self._steps(soon, origin + worst, least)
        step = new - origin - worst
        worse = (np.abs(worst) > 2 * least) & (step * worst > 0)
        # Beside a large fault, the comings and goings of a smaller one would pass for a flat level.
        if spans == SOON:
            held = _scatter(levels[soon], new) < np.maximum(np.abs(new) / 2, least / 2)
        else:  # Over a week the load's ups and downs average out. Wear does not, and faults go much further.
            held = np.ptp(self._thirds(soon), axis=0) < np.maximum(np.abs(new) / 2, least / 2)
            held &= not (_scatter(levels[soon], quantiles(levels[soon], (0.5,))[0]) > _CALM * least).any()
        return np.where(((levels[-1] - new) * step > -step * step / 2) & held & ~worse, new, np.nan)

    def _sound_after(self, time: float, known: KnownFaults, length: float) -> np.ndarray:
        """The first entries after `time` that go on for `length` with no known fault; none if too soon."""
        first, last = self.spans[:, _FIRST_TS], self.spans[:, _LAST_TS]
        sound = np.flatnonzero((first > time) & ~known.cover(first, last))
        for run in np.split(sound, np.flatnonzero(np.diff(sound) > 1) + 1):
            run = run[1:]  # In the first, the averages were still catching up.
            if len(run) >= 3 and last[run[-1]] >= first[run[0]] + length:
                return run[: max(3, int((last[run] <= first[run[0]] + length).sum()))]
        return sound[:0]

    def _steps(self, entries: np.ndarray, before: Floats, least: Floats) -> Floats:
        if len(self.spans[entries]) < 3:
            return np.full(len(least), np.nan)
        thirds = self._thirds(entries)
        step, level = np.abs(thirds[0] - before), thirds[1:].mean(axis=0)
        flat = np.ptp(thirds, axis=0) < _FLAT * step
        return np.where(flat & (step > least), level, np.nan)

    def _thirds(self, entries: np.ndarray) -> Floats:
        """The median level in each third of the time that at least three entries cover."""
        levels, ages = self.levels.rows[entries], self.spans[entries, _AGE]
        edges = np.searchsorted(ages, np.linspace(ages[0], ages[-1], 4)[1:3]).clip(
            [1, 2], [len(ages) - 2, len(ages) - 1]
        )
        return np.array([quantiles(part, (0.5,))[0] for part in np.split(levels, edges) if len(part)])


def _scatter(levels: Floats, centre: Floats) -> Floats:
    return quantiles(np.abs(levels - centre), (0.9,))[0]
