"""What a user can set about one asset's monitoring."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from agent.errors import InputError
from agent.hints import nearest
from agent.monitor.signals.expressions import channels_in, parse_all
from agent.times import Duration, seconds

Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Hertz = Annotated[float, Meta(gt=0, le=10_000_000)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Delay = Count | str  # frames, or running time with a unit
ErrorValues = Annotated[list[float], Meta(max_length=32)]

MAX_INPUTS = 2048
MOST_CONTEXT = 32
FRAME_KEYS = ("ts", "labels")
BUILT_IN_ALARMS = ("abnormal", "changed", "no-data", "not-judged")


class Span(NamedTuple):
    """It has passed once both its frames and its running time have."""

    frames: float
    seconds: float

    @classmethod
    def of(cls, delay: Delay) -> "Span":
        if isinstance(delay, int):
            return cls(delay, 0)
        return cls(1, max(seconds(delay) - 1e-4, 0))  # Differences of Unix times are not exact.


def _require_delays(**delays: Delay) -> None:
    for key, delay in delays.items():
        with suppress(InputError):
            # Without a unit, text could mean frames as well as seconds.
            if isinstance(delay, int) or (delay.strip()[-1:].isalpha() and Span.of(delay)):
                continue
        raise InputError(
            f'{key} is {delay!r:.40}; write a whole number of frames, or a duration such as "30s" or "10m"'
        )


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the config."""


class LearnerSettings(Section, frozen=True):
    """The model that names faults."""

    name: Literal["ihomer", "ihomer-paper", "ahbag", "mlfsgd", "granular-knn"] = "ihomer"
    memory_budget: Annotated[int, Meta(ge=1, le=2**30)] = 4 * 2**20
    max_depth: Annotated[int, Meta(ge=1, le=24)] = 8
    seed: Annotated[int, Meta(ge=0, le=2**31)] = 0
    recall_bias: Annotated[float, Meta(ge=-1, le=1)] = 0.0


class AlarmSettings(Section, frozen=True):
    """A raised alarm holds until its value is `deadband` (a share) inside its limit."""

    on_delay: Delay = 3
    off_delay: Delay = 10
    deadband: Annotated[float, Meta(ge=0, lt=1)] = 0.1

    def __post_init__(self) -> None:
        _require_delays(on_delay=self.on_delay, off_delay=self.off_delay)


class BaselineSettings(Section, frozen=True):
    """The first baseline is complete once it has both `duration` of running time and `frames` frames."""

    duration: Duration = "24h"
    frames: Annotated[int, Meta(ge=20, le=1_000_000_000)] = 400
    sensitivity: Annotated[float, Meta(ge=0.1, le=10)] = 1.0

    def __post_init__(self) -> None:
        seconds(self.duration)


class Range(Section, frozen=True):
    """Allowed values of a channel; either end may be left out."""

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        _require_rising(low=self.low, high=self.high)


class Limit(Range, frozen=True):
    """Fixed limits of a channel, with warnings inside them. Any may be left out."""

    warn_low: float | None = None
    warn_high: float | None = None

    def __post_init__(self) -> None:
        _require_rising(low=self.low, warn_low=self.warn_low, warn_high=self.warn_high, high=self.high)

    def tier(self, kind: str) -> Range:
        """The bounds of the channel's `limit` or `warning` alarm."""
        return Range(self.warn_low, self.warn_high) if kind == "warning" else Range(self.low, self.high)


class SensorSettings(Section, frozen=True):
    """When a sensor is not to be believed. The delays grow if it often repeats or skips."""

    ranges: dict[str, Range] = {}
    error_values: ErrorValues | dict[str, ErrorValues] = []  # of every channel, or of each
    stuck_after: Delay = 60
    silent_after: Delay = 30
    hide_stuck: bool = True  # from the fault model, and bridge gaps; off, it sees channels as they came

    def __post_init__(self) -> None:
        _require_delays(stuck_after=self.stuck_after, silent_after=self.silent_after)


class RunGate(Section, frozen=True):
    """The machine runs while `channel` is above `above`, and is judged from `settle` after each start.

    A stop that outlasts `longest_stop` is a problem, since a sensor that has died at zero looks the same.
    """

    channel: str
    above: float = 0.5
    settle: Duration = "5m"
    longest_stop: Duration = "3d"

    def __post_init__(self) -> None:
        seconds(self.settle)
        seconds(self.longest_stop)


class Regime(Section, frozen=True):
    """A baseline for each band of `channel` between `edges`, or for each of its categories."""

    channel: str
    edges: Annotated[list[float], Meta(max_length=15)] = []
    settle: Duration = "1m"

    def __post_init__(self) -> None:
        seconds(self.settle)


class Waveform(Section, frozen=True):
    """A burst of acceleration samples. `bands` and bearing `lines` are named, in Hz."""

    rate: Hertz
    unit: Literal["g", "m/s2"] = "g"
    bands: dict[Name, tuple[float, float]] = {}
    lines: dict[Name, Hertz] = {}

    def feature_names(self, name: str) -> list[str]:
        general = ["rms", "peak", "crest", "kurtosis", "velocity"]
        parts = general + [f"band_{band}" for band in self.bands] + [f"line_{line}" for line in self.lines]
        return [f"{name}_{part}" for part in parts]


class MonitorSettings(Section, frozen=True):
    """One asset. A channel listed in `categories` carries text; `windows` are in frames."""

    channels: list[Name] = []
    labels: Annotated[list[Name], Meta(max_length=256)] = []
    context: Annotated[list[Name], Meta(max_length=MOST_CONTEXT)] | None = None
    categories: dict[str, Annotated[list[Name], Meta(min_length=1, max_length=64)]] = {}
    waveforms: dict[Name, Waveform] = {}
    derived: Annotated[dict[Name, str], Meta(max_length=256)] = {}
    windows: dict[str, Annotated[int, Meta(ge=2, le=4096)]] = {}
    limits: dict[str, Limit] = {}
    thresholds: dict[str, Annotated[float, Meta(gt=0, lt=1)]] = {}
    run: RunGate | None = None
    regime: Regime | None = None
    horizon: Duration = 0
    no_data_after: Duration | None = None
    history_bytes: Annotated[int, Meta(ge=2**18, le=2**34)] = 32 * 2**20
    learner: LearnerSettings = LearnerSettings()
    alarms: AlarmSettings = AlarmSettings()
    baseline: BaselineSettings = BaselineSettings()
    sensors: SensorSettings = SensorSettings()

    @property
    def inputs(self) -> list[str]:
        """What the sender gives, as in `Frames.readings`: the channels, then each waveform's features."""
        return self.channels + [
            part for name, wave in self.waveforms.items() for part in wave.feature_names(name)
        ]

    @property
    def numeric_inputs(self) -> list[str]:
        return [name for name in self.inputs if name not in self.categories]

    @property
    def signals(self) -> list[str]:
        """What is monitored, as in `Checked.readings`: the inputs, then the derived channels."""
        return [*self.inputs, *self.derived]

    @property
    def numeric_signals(self) -> list[str]:
        return [*self.numeric_inputs, *self.derived]

    @property
    def derived_from(self) -> dict[str, list[str]]:
        """The inputs behind each derived channel, also by way of other derived channels."""
        made_from: dict[str, list[str]] = {}
        for name, expression in parse_all(self.derived).items():
            behind = (one for used in channels_in(expression) for one in made_from.get(used, [used]))
            made_from[name] = list(dict.fromkeys(behind))
        return made_from

    def __post_init__(self) -> None:
        seconds(self.horizon)
        seconds(self.no_data_after or 0)
        signals, numeric = self.signals, self.numeric_signals
        if not 1 <= len(signals) <= MAX_INPUTS:
            raise InputError(f"an asset needs from 1 to {MAX_INPUTS} channels, and has {len(signals)}")
        self._check_derived()
        _require_distinct("channel", [*signals, *self.waveforms], FRAME_KEYS)
        channel_alarms = (f"{kind}:{name}" for kind in ("limit", "warning", "sensor") for name in signals)
        _require_distinct("label", self.labels, (*BUILT_IN_ALARMS, *channel_alarms))
        _require_known("categories", list(self.categories), self.channels)
        self._check_context()
        _require_known("windows", list(self.windows), numeric)
        _require_known("limits", list(self.limits), numeric)
        _require_known("sensors.ranges", list(self.sensors.ranges), self.numeric_inputs)
        if isinstance(self.sensors.error_values, dict):
            _require_known("sensors.error_values", list(self.sensors.error_values), self.numeric_inputs)
        _require_known("thresholds", list(self.thresholds), self.labels)
        if self.run:
            _require_known("run.channel", [self.run.channel], numeric)
        if self.regime:
            _require_known("regime.channel", [self.regime.channel], signals)
            if bool(self.regime.edges) == (self.regime.channel in self.categories):
                raise InputError("regime needs either edges, or a channel that has categories")

    def _check_context(self) -> None:
        context = self.context or []
        if text := next((name for name in context if name in self.categories), None):
            raise InputError(
                f"context: {text!r} carries categories, not numbers; make it the regime's channel"
            )
        _require_known("context", context, self.numeric_signals)
        _require_distinct("context channel", context, ())
        if context and len(context) == len(self.numeric_signals):
            raise InputError("context names every channel, which leaves none to be watched")

    def _check_derived(self) -> None:
        taken, numeric = {*self.inputs, *self.waveforms, *FRAME_KEYS}, set(self.numeric_signals)
        if clash := next((name for name in self.derived if name in taken), None):
            raise InputError(f"derived.{clash}: a frame has a key of that name; choose another")
        for name, expression in parse_all(self.derived).items():
            for used in channels_in(expression):
                if used in self.categories:
                    raise InputError(f"derived.{name}: {used!r} carries categories, not numbers")
                if used not in numeric:
                    hint = nearest(used, sorted(numeric - {name}))
                    raise InputError(f"derived.{name}: there is no channel {used!r:.80}; {hint}")


def _require_rising(**bounds: float | None) -> None:
    given = [(key, value) for key, value in bounds.items() if value is not None]
    for (lower_key, lower), (upper_key, upper) in pairwise(given):
        if not lower < upper:
            raise InputError(f"{lower_key} ({lower}) must be below {upper_key} ({upper})")


def _require_distinct(what: str, names: list[str], reserved: tuple[str, ...]) -> None:
    for name, count in Counter(names).items():
        if name in reserved:
            raise InputError(f"a {what} cannot be called {name!r}: the agent uses that name")
        if count > 1:
            raise InputError(f"{what} {name!r} is listed twice")


def _require_known(key: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{key} names {name!r}, which is not one of: {', '.join(known)}")
