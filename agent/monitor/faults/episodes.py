"""Finds the trouble that a work order speaks of: where it began, where it ended, and on which channels.

A trouble ends where some channels come back, and those are the ones that were repaired. It began where
they left their normal. Until that end has been seen, it is whatever is off at the order's time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.faults.labels import Label, Stretch
from agent.monitor.faults.trace import Trace, running_median
from agent.monitor.frames import Floats

_SHORT, _LONG = 5, 25  # rows in a level: one finds brief troubles, the other slight ones
_SIGMAS = 5  # of a level's own scatter in quiet running, beyond which a channel is off
_SURELY_OFF = 4  # spreads, however wide that scatter seems
_WHEN_ALARMED = 0.6  # of either, where the baseline has seen something too
_LULL = 0.15  # of a trouble's length: a pause that is shorter does not end it
# An entry may come this long after the repair; or up to the latest, if the trouble lasted longer than that.
_LATE, LATEST = 4 * DAY, 7 * DAY
# Among troubles, the large, the lasting and the near are the likelier. Size and length count up to these.
_LARGE, _LASTING = 12, 3 * DAY
_NEAR = DAY / 4  # this far from the order's time, a trouble is half as likely
_FAR = 5 * DAY  # a trouble that was going on at that time is never further than this
_MOST_TRIED = 16


class Reported(NamedTuple):
    """Another order, and the end of its trouble."""

    label: Label
    end: float


class _Trouble(NamedTuple):
    first: int  # the row at which its run-up began
    plain: int  # from which it was clearly off
    last: int
    moved: Floats  # by how much, for each column; 0 for those that had no part in it
    ended: bool

    @property
    def size(self) -> float:
        return float(np.linalg.norm(self.moved))


def find_episode(trace: Trace, label: Label, reported: list[Reported]) -> Stretch | None:
    return _Search(trace, label, reported).stretch()


class _Search:
    """Its columns are each channel's departure, and then each one's roughness while in alarm."""

    def __init__(self, trace: Trace, label: Label, reported: list[Reported]) -> None:
        self._trace, self._label = trace, label
        # For each other order, the last row of its trouble, and whether it names the same fault.
        self._reported = [
            (trace.rows_to(other.end) - 1, bool(other.label.faults & label.faults)) for other in reported
        ]
        # The order's own rows. Where it has none, `_last` is the one before `_first`.
        self._first, self._last = int(trace.ts.searchsorted(label.span[0])), trace.rows_to(label.span[1]) - 1
        # An interval of running is taken at its word: it keeps its end, and stays out of other orders.
        self._is_running = not label.has_one_time and self._last - self._first + 1 >= _LONG
        before = [other.label.span[1] for other in reported if other.label.span[0] < label.span[0]]
        self._earliest = min(trace.rows_to(max(before, default=0)), self._first) * self._is_running
        jumps = np.abs(np.diff(trace.departures, axis=0, prepend=trace.departures[:1]))
        self._values = np.hstack([trace.departures, np.maximum(jumps - 1, 0) * trace.alarmed[:, None]])
        alarmed = running_median(trace.alarmed[:, None], _SHORT)
        self._levels = {count: running_median(self._values, count) for count in (_SHORT, _LONG)}
        self._limits = {
            count: self._limit(levels, count) * np.where(alarmed, _WHEN_ALARMED, 1)
            for count, levels in self._levels.items()
        }
        self._limits[_SHORT][:, len(trace.names) :] = np.inf  # A few jumps may be one step.

    def stretch(self) -> Stretch | None:
        possible = list(filter(self._likelihood, self._candidates())) if self._last >= 0 else []
        within = [one for one in possible if one.last >= self._first and not self._label.has_one_time]
        if not (trouble := max(within or possible, key=self._likelihood, default=None)):
            return None
        ts, (start, end) = self._trace.ts, self._label.span
        begins, ends = float(ts[trouble.first]), float(ts[trouble.last])
        if self._is_running or (not self._label.has_one_time and trouble.last >= self._first - 1):
            # An interval stands as it is written, unless the trouble was plainly there before it.
            begins, ends = begins if trouble.plain < self._first - _SHORT else start, end
        elif not trouble.ended or trouble.last == self._last:
            ends = max(ends, end if not trouble.ended else start)
        own = self._names(trouble.moved)
        others = self._names(self._unrelated(trouble, int(ts.searchsorted(begins))))
        return Stretch(begins, ends, own, [name for name in others if name not in own], trouble.ended)

    def _candidates(self) -> Iterator[_Trouble]:
        ts, rows = self._trace.ts, np.arange(len(self._trace))
        falls = np.maximum(self._falls(_SHORT), self._falls(_LONG))
        falls *= (rows <= self._last + _SHORT) | self._label.has_one_time
        falls[: self._earliest] = 0
        falls *= np.append(ts[1:], np.inf) >= ts[min(self._first, self._last)] - LATEST
        promise = falls / (_NEAR + np.abs(ts - ts[self._last]))
        explained = np.zeros(self._values.shape[1])
        for row in np.argsort(-promise, kind="stable")[: min(_MOST_TRIED, np.count_nonzero(falls))].tolist():
            if (trouble := self._ending_at(row)) and trouble.first <= self._last:
                yield trouble
                # What is left of a large trouble is its new part's level, and no trouble of its own.
                share = 3 if trouble.last + _SHORT > self._last else 1 / 2
                explained = np.maximum(explained, share * np.abs(trouble.moved))
        off = self._off(self._last)
        if (off := np.where(explained > np.abs(off), 0, off)).any():
            trouble = self._traced(self._last, off, np.zeros(len(off)), ended=False)
            later = rows[self._last : None if self._label.has_one_time else self._last + 1]
            yield trouble._replace(last=self._extent(self._along(off), later, trouble.size / 2))

    def _likelihood(self, trouble: _Trouble) -> float:
        """How well a trouble answers to the order, compared with the others; 0 if it cannot be meant."""
        trace, (start, end) = self._trace, self._label.span
        ts, length, first = trace.ts, self._length(trouble), min(self._first, self._last)
        distance = 0.0
        if trouble.last < self._first - 1:
            distance = ts[first] - ts[trouble.last + 1]  # The stops at either end say nothing.
            # An interval is the time of a repair only if it is brief beside the trouble.
            brief = self._label.has_one_time or 2 * (end - start) <= length
            own = trace.alarmed[self._first : self._last + 1]
            brief &= not (self._is_running and own.mean() > 1 / 2)
            if not brief or distance > min(max(_LATE, length), LATEST):
                return 0
        elif trouble.last > self._last or not (trouble.ended or ts[-1] < start):
            # People write a trouble down when it shows itself, or when it is put right.
            to_end = ts[trouble.last] - ts[self._last] if trouble.ended else np.inf
            since = max(ts[first] - ts[trouble.first], 0)
            distance = min(to_end, 2 * since, _FAR) * self._label.has_one_time
        elsewhere = trouble.ended and not self._first - 1 <= trouble.last <= self._last
        if elsewhere and any(abs(row - trouble.last) <= _SHORT and not same for row, same in self._reported):
            return 0
        # Sound machines have their ups and downs, so a slight trouble must fit the time closely.
        slight = trouble.size < 2 * _SURELY_OFF and not self._raised_alarm(trouble)
        if slight and (trouble.last - trouble.plain < _LONG or distance > length / 4):
            return 0
        # A large trouble shakes other channels too, which then seem to have troubles of their own.
        stayed = np.linalg.norm(self._stayed(trouble)) * (elsewhere or length < _NEAR)
        weight = min(trouble.size, _LARGE) ** 2 * min(length + 1, _LASTING) ** 0.5
        return float(weight * trouble.size / np.hypot(trouble.size, stayed) / (_NEAR + distance))

    def _stayed(self, trouble: _Trouble) -> Floats:
        """How far each column was off both before a trouble's end and after it; else 0."""
        before, later = self._off(trouble.last), self._values[trouble.last + 1 :]
        if not trouble.ended:
            return np.zeros(len(before))
        # At once and for good, since the next trouble may follow closely.
        after = np.min(
            [np.sign(before) * np.median(later[:count], axis=0) for count in (_SHORT, _LONG)], axis=0
        )
        return np.where(after > np.maximum(np.abs(before) / 2, self._limits[_LONG][trouble.last]), after, 0)

    def _unrelated(self, trouble: _Trouble, first: int) -> Floats:
        """What stayed off and was so before the trouble too, since its own channels may be slow to return."""
        stayed, before = self._stayed(trouble), self._off(trouble.last)
        # Other wear may still be slight where a long run-up begins, so look where that became plain.
        earlier = self._values[: max(first, trouble.plain * (first < self._first))]
        if len(earlier) < _LONG:
            return 0 * stayed
        levels = [np.sign(before) * np.median(earlier[-count:], axis=0) for count in (_SHORT, _LONG)]
        was_off = np.min(levels, axis=0) > np.maximum(self._limits[_LONG][len(earlier) - 1], _SURELY_OFF / 2)
        return np.where(was_off & (stayed > np.abs(before) * 2 / 3), stayed, 0)

    def _raised_alarm(self, trouble: _Trouble) -> bool:
        """Whether the baseline saw it, and not only some other trouble that was there all along."""
        alarmed = self._trace.alarmed
        around = alarmed[max(trouble.first - _LONG, 0) : trouble.last + 2 * _LONG]
        return bool(alarmed[trouble.plain : trouble.last + 1].sum() >= _SHORT and not around.all())

    def _falls(self, count: int) -> np.ndarray:
        """For each row after which some channel stays well below its latest peak, by how much; else 0."""
        levels, found = self._levels[count], np.zeros(len(self._trace))
        off = np.abs(levels) > self._limits[count] * 2 / 3
        for sign in (1, -1):
            columns = (off & (sign * levels > 0)).any(axis=0)
            own = np.pad(sign * levels[:, columns], ((_LONG - 1, _LONG), (0, 0)), "edge")
            highest = np.lib.stride_tricks.sliding_window_view(own, _LONG, axis=0).max(axis=2)
            peak, later, now = highest[:-_LONG], highest[_LONG:], own[_LONG - 1 : -_LONG]
            fell = (peak > self._limits[count][:, columns]) & (now >= peak * 2 / 3) & (later < peak * 2 / 3)
            found = np.maximum(found, ((peak - later) * fell).max(axis=1, initial=0))
        found[-max(count // 2, _SHORT) :] = 0
        return found

    def _ending_at(self, row: int) -> _Trouble | None:
        after, before = np.median(self._values[row + 1 :][:_LONG], axis=0), self._off(row)
        fall = np.abs(before) - np.sign(before) * after
        back = (fall > np.abs(before) / 3) & (fall > self._limits[_LONG][row])
        # Away from the order's own time, a fall part of the way is more likely the trouble's ups and downs.
        share = 1 / 3 if self._first - _SHORT <= row <= self._last + _SHORT else 2 / 3
        if not (back & (before != 0) & (fall > share * np.abs(before))).any():
            return None
        moved = np.where(back, np.sign(before) * np.minimum(fall, np.abs(before)), 0)
        along = self._along(moved)
        level, running = running_median(along, _SHORT)[:, 0], self._trace.running
        half = float((before + after) @ moved / np.linalg.norm(moved)) / 2
        # The longer level blurs the moment, so take the one that best parts high rows from low ones.
        low = max(row - _LONG // 2, 0)
        sides = np.sign(along[low : row + _LONG // 2, 0] - half)
        row = low + int(np.where(sides > 0, sides.cumsum(), -np.inf).argmax())
        trouble = self._traced(row, moved, after, ended=True)
        soon = (running > running[row]) & (running <= running[row] + _LULL * self._length(trouble))
        returned = (level[soon] > half).sum() > max(soon.sum() / 4, _SHORT)
        return None if returned and row != self._last else trouble

    def _traced(self, last: int, moved: Floats, after: Floats, *, ended: bool) -> _Trouble:
        """Follow a trouble back from its `last` row. `after` is what was left when it had ended."""
        along, size = self._along(moved), float(np.linalg.norm(moved))
        left = max(float(after @ moved) / size, 0)
        limit = float(self._limit(running_median(along, _LONG), _LONG)[0])
        plainly = left + min(limit, size / 2)
        # Another order's repair bounds this trouble, unless this one was there right after it.
        ends = [row + 1 for row, _ in self._reported if 0 <= row < min(last, self._first) - 1]
        if _SHORT <= self._first <= last and not self._label.has_one_time:
            ends.append(self._first - _SHORT)  # So does an interval's start, if it was not there just before.
        bound = max((row for row in ends if np.median(along[row : row + _SHORT]) < plainly), default=0)
        bound = min(max(bound, self._earliest), last)

        plain = self._extent(along, np.arange(last, bound - 1, -1), plainly)
        first = plain if left > limit else self._run_up(along[:, 0], bound, plain, last, limit / _SIGMAS)
        return _Trouble(first, plain, last, moved, ended)

    def _extent(self, along: Floats, rows: np.ndarray, level: float) -> int:
        """The furthest of `rows` up to which the trouble was above `level`, but for lulls."""
        lengths = np.gradient(self._trace.running)[rows]
        gains = (np.clip(2 * (along[rows, 0] / level - 1), -1, 1) * lengths).cumsum()
        best = np.maximum.accumulate(gains)
        over = best - gains > np.maximum(_LULL * best, (_SHORT - 1) * lengths)
        return int(rows[gains[: over.argmax() if over.any() else None].argmax()])

    def _run_up(self, along: Floats, bound: int, first: int, last: int, scatter: float) -> int:
        """Go further back for as long as the level was still raised, and lower again before that."""
        running = self._trace.running
        while first > bound:
            length = running[last] - running[first]
            near, far = (
                max(min(int(running.searchsorted(running[first] - share * length)), first - rows), 0)
                for share, rows in ((0.1, 2 * _SHORT), (0.6, 2 * _LONG))
            )
            near, earlier = max(near, bound), along[max(far, bound) : near]
            floor = max(float(np.median(earlier)), 0) if len(earlier) else 0
            if np.median(along[near:first]) - floor < max(scatter / 2, 1.5 / (first - near) ** 0.5):
                break
            first = near
        return first

    def _off(self, row: int) -> Floats:
        """The level up to `row` of each column that was off then, and else 0."""
        found, row = np.zeros(self._values.shape[1]), min(row, len(self._trace) - 1)
        for count in (_LONG, _SHORT):
            level = self._levels[count][max(row - count // 2, 0)]
            found = np.where(np.abs(level) > self._limits[count][max(row - 2, 0)], level, found)
        return found

    def _limit(self, levels: Floats, count: int) -> Floats:
        """Beyond which a level over `count` rows is off. Noise averages away, and a slow wander does not."""
        quiet = levels[~self._trace.alarmed]
        scatter = 1.48 * np.median(np.abs(quiet), axis=0) if len(quiet) else np.zeros(levels.shape[1])
        result: Floats = np.minimum(_SIGMAS * np.maximum(scatter, 1.25 / count**0.5), _SURELY_OFF)
        return result

    def _along(self, moved: Floats) -> Floats:
        """(n, 1) how far each row lies in the direction of a trouble."""
        result: Floats = self._values @ (moved / np.linalg.norm(moved))[:, None]
        return result

    def _length(self, trouble: _Trouble) -> float:
        return self._trace.lasted(trouble.first, trouble.last)

    def _names(self, sizes: Floats) -> list[str]:
        """The channels that have a size in either of their columns, the largest first."""
        largest = np.abs(sizes).reshape(2, -1).max(axis=0)
        return [self._trace.names[c] for c in np.argsort(-largest, kind="stable") if largest[c]]
