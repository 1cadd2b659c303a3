"""What goes wrong between the sensors and the log."""

import math
from collections.abc import Iterator

from numpy.random import Generator

from agent.simulator.draft import Draft
from agent.simulator.scenario import DAY, HOUR
from agent.simulator.truth import Glitch, GlitchKind

_GAP_EVERY = 45 * DAY
_LONGEST = 4  # frames of one bad reading

# Kind -> (the mean time between them, the value that is read).
_BAD_READINGS: dict[GlitchKind, tuple[float, float]] = {
    "probe": (20 * DAY, -127.0),  # a 1-Wire probe that does not answer
    "register": (30 * DAY, 32767.0),  # a Modbus register with no reading
    "dropped": (7 * DAY, math.nan),
}
_PROBES = ("motor_temp", "bearing_temp", "ambient")
_REGISTERS = ("speed", "flow", "suction", "pressure", "current", "energy_total")


def gaps(rng: Generator, run: Draft) -> None:
    """The logger is away for a while, and its frames are lost."""
    for first in _strikes(rng, run, _GAP_EVERY):
        rows = slice(first, first + math.ceil(rng.uniform(1 / 3, 2) * HOUR / run.interval))
        if _note(run, "gap", None, rows):
            run.recorded[rows] = False


def bad_readings(rng: Generator, run: Draft) -> None:
    """One channel reads an error value, or nothing, for a few frames."""
    victims = {"probe": _PROBES, "register": _REGISTERS, "dropped": tuple(run.readings)}
    for (kind, (every, value)), own in zip(_BAD_READINGS.items(), rng.spawn(len(victims)), strict=True):
        for first in _strikes(own, run, every):
            channel = str(own.choice(victims[kind]))
            rows = slice(first, first + int(own.integers(_LONGEST)) + 1)
            if _note(run, kind, channel, rows):
                run.readings[channel][rows] = value


def _strikes(rng: Generator, run: Draft, every: float) -> Iterator[int]:
    """Rows at random times, so that a faster logger has no more glitches in a year than a slow one."""
    moment = run.ts[0]
    while (moment := moment + rng.exponential(every)) <= run.ts[-1]:
        yield run.rows(moment).start


def _note(run: Draft, kind: GlitchKind, channel: str | None, rows: slice) -> bool:
    """Record a glitch, unless it overlaps another: each one in the truth shows whole in the log."""
    start, end = (run.scenario.start + run.interval * int(row) for row in (rows.start, rows.stop))
    if any(other.start < end and start < other.end for other in run.glitches):
        return False
    run.glitches.append(Glitch(kind, channel, start, end))
    return True
