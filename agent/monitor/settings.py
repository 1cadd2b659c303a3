"""What a user can set about one asset's monitoring."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent.errors import InputError
from agent.times import Duration, seconds

Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Hertz = Annotated[float, Meta(gt=0, le=10_000_000)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]

MAX_INPUTS = 2048
FRAME_KEYS = ("ts", "labels")
BUILT_IN_ALARMS = ("abnormal", "no-data")


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the config."""


class LearnerSettings(Section, frozen=True):
    """The model that names faults."""

    name: Literal["ihomer", "ahbag", "mlfsgd", "granular-knn"] = "ihomer"
    memory_budget: Annotated[int, Meta(ge=1, le=2**30)] = 4 * 2**20
    max_depth: Annotated[int, Meta(ge=1, le=24)] = 8
    seed: Annotated[int, Meta(ge=0, le=2**31)] = 0
    recall_bias: Annotated[float, Meta(ge=-1, le=1)] = 0.0


class AlarmSettings(Section, frozen=True):
    """Delays are in frames. A raised alarm holds until its value is `deadband` (a share) inside its limit."""

    on_delay: Count = 3
    off_delay: Count = 10
    deadband: Annotated[float, Meta(ge=0, lt=1)] = 0.1


class BaselineSettings(Section, frozen=True):
    """The baseline freezes once it has both `duration` of running time and `frames` frames."""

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
        if self.low is not None and self.high is not None and not self.low < self.high:
            raise InputError(f"low ({self.low}) must be below high ({self.high})")


class SensorSettings(Section, frozen=True):
    """When a sensor is not to be believed. Counts are frames, and grow if it often repeats or skips."""

    ranges: dict[str, Range] = {}
    stuck_after: Count = 60
    silent_after: Count = 30
    hide_stuck: bool = True  # from the fault model, and bridge gaps; off, it sees channels as they came


class RunGate(Section, frozen=True):
    """The machine runs while `channel` is above `above`, and is judged from `settle` after each start."""

    channel: str
    above: float = 0.5
    settle: Duration = "5m"

    def __post_init__(self) -> None:
        seconds(self.settle)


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
    context: list[Name] | None = None
    categories: dict[str, Annotated[list[Name], Meta(min_length=1, max_length=64)]] = {}
    waveforms: dict[Name, Waveform] = {}
    windows: dict[str, Annotated[int, Meta(ge=2, le=4096)]] = {}
    limits: dict[str, Range] = {}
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
        """The columns of `Frames.readings`: the channels, then each waveform's features."""
        return self.channels + [
            part for name, wave in self.waveforms.items() for part in wave.feature_names(name)
        ]

    @property
    def numeric_inputs(self) -> list[str]:
        return [name for name in self.inputs if name not in self.categories]

    def __post_init__(self) -> None:
        seconds(self.horizon)
        seconds(self.no_data_after or 0)
        inputs = self.inputs
        if not 1 <= len(inputs) <= MAX_INPUTS:
            raise InputError(f"an asset needs from 1 to {MAX_INPUTS} channels, and has {len(inputs)}")
        _require_distinct("channel", [*inputs, *self.waveforms], FRAME_KEYS)
        channel_alarms = (f"{kind}:{name}" for kind in ("limit", "sensor") for name in inputs)
        _require_distinct("label", self.labels, (*BUILT_IN_ALARMS, *channel_alarms))
        numeric = self.numeric_inputs
        _require_known("categories", list(self.categories), self.channels)
        _require_known("context", self.context or [], inputs)
        _require_known("windows", list(self.windows), numeric)
        _require_known("limits", list(self.limits), numeric)
        _require_known("sensors.ranges", list(self.sensors.ranges), numeric)
        _require_known("thresholds", list(self.thresholds), self.labels)
        if self.run:
            _require_known("run.channel", [self.run.channel], numeric)
        if self.regime:
            _require_known("regime.channel", [self.regime.channel], inputs)
            if bool(self.regime.edges) == (self.regime.channel in self.categories):
                raise InputError("regime needs either edges, or a channel that has categories")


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
