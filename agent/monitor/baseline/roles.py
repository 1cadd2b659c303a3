"""Which channels are context, which only count up, and which are judged: by their names, then their data."""

import re
from typing import Literal

import numpy as np

from agent.monitor.baseline.expectation import CONDITIONS
from agent.monitor.baseline.robust import filled, mean, root_mean_square
from agent.monitor.frames import Floats
from agent.monitor.settings import MOST_CONTEXT, MonitorSettings

# What a channel's readings showed it to be. A driver leads others, as load leads heat.
Kind = Literal["sensor", "counter", "switch", "driver", "steady power"]

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _words(name: str) -> set[str]:
    words = [word.lower() for word in _WORDS.findall(name)]
    whole = re.findall("[a-z]+", name.lower())  # such as kW
    return {*words, *whole, *(["setpoint"] if "set point" in " ".join(words) else [])}


_WEATHER = _words("amb ambient outdoor outside oat weather humidity room irradiance")
_INTAKE, _FLUIDS = _words("intake inlet"), _words("air water avg mean c f k deg")
_SETTINGS = _words("setpoint sp setting demand command cmd mode")
# Power is the load of a machine whose load varies. On a steady one, it is wear that would move it.
_POWER = _words("power pwr kw mw torque")
_LOAD = _POWER | _words(
    "speed rpm rotational freq frequency load duty throttle throughput pitch direction position opening "
    "volt volts voltage cos wind windspeed rh"
)
_HEAT = _words("temp temperature tmp thermocouple")
_SHAKING = _words("vib vibration accel acceleration accelerometer shock noise kurtosis crest")
_MEASURED = _HEAT | _SHAKING | _words("pressure dp level velocity current amps flow")
# A name with one of these speaks of the machine's own state, whatever else it says.
_PARTS = _words("oil bearing bear brg winding battery")
_ERRORS = _words("rise above over delta diff error deviation ripple loss specific efficiency imbalance")
_TOTALS = _words(
    "total totaliser totalizer count counter cycles starts hours uptime runtime odometer kwh mwh energy"
)
_FLAGS = _words("switch status state flag alarm running")

_STEADY = 0.05  # of its level
_MOST_SWITCH_VALUES = 8
_MOST_UNEXPLAINED = 0.15  # of a channel that is to count as following another
_MOST_CANDIDATES = 64


class Roles:
    """`kinds` holds what the data has shown so far, and `classify` adds to it."""

    def __init__(self, settings: MonitorSettings, kinds: dict[str, Kind]) -> None:
        self._settings, self.kinds = settings, kinds
        self._words = {name: _words(name) for name in settings.numeric_signals}
        features = {part for name, wave in settings.waveforms.items() for part in wave.feature_names(name)}
        # Wear makes these rise, and they are never context unless their names say so.
        self.symptoms = features | {name for name, words in self._words.items() if words & (_HEAT | _SHAKING)}
        regime = settings.regime.channel if settings.regime else None
        sent = {
            name: words
            for name, words in self._words.items()
            if not (name in features or name in settings.derived or words & _ERRORS)
        }
        self._loads = {
            name
            for name, words in sent.items()
            if (words & _LOAD and not words & (_MEASURED | _PARTS))
            or (name == regime and name not in self.symptoms)
        }
        self._named = self._loads | {
            name
            for name, words in sent.items()
            if words & _SETTINGS
            or (words & _WEATHER and not words & (_PARTS | _SHAKING))
            or (words & _INTAKE and words & _HEAT and not _others(name, _INTAKE | _HEAT | _FLUIDS))
        }

    @property
    def context(self) -> list[str]:
        if self._settings.context is not None:
            return self._settings.context
        sensors = [name for name in self._words if self.kinds.get(name) != "counter"]
        named = {name for name in self._named if self.kinds.get(name) != "steady power"}
        found = [name for name in sensors if name in named or self.kinds.get(name) in ("switch", "driver")]
        # With nothing else to watch, it is these that the user means.
        return found[:MOST_CONTEXT] if len(found) < len(sensors) else []

    @property
    def counters(self) -> list[str]:
        return [name for name in self._words if self.kinds.get(name) == "counter"]

    @property
    def judged(self) -> list[str]:
        """Those that are to be judged, as far as is known."""
        context = set(self.context)
        rest = [name for name in self._words if name not in context and self.kinds.get(name) != "counter"]
        return [name for name in rest if self.kinds.get(name) != "switch"] or rest

    def classify(self, names: list[str], frames: Floats) -> list[str]:
        """Learn the kinds of channels from their readings. Returns those that it cannot tell yet."""
        unclear = []
        for name, column in zip(names, frames.T, strict=True):
            if name not in self.kinds:
                if kind := self._kind(name, column[~np.isnan(column)]):
                    self.kinds[name] = kind
                else:
                    unclear.append(name)
        judged = set(self.judged)
        if not any(name in judged for name in self.kinds):
            self.kinds |= dict.fromkeys(unclear, "sensor")
            return []
        return unclear

    def find_driver(self, names: list[str], conditions: Floats) -> None:
        """If no name says what the load is, look for a channel that others follow with a lag."""
        if self._settings.context is not None or self._loads or "driver" in self.kinds.values():
            return
        judged = set(self.judged)
        columns = [column for column, name in enumerate(names) if name in judged][:_MOST_CANDIDATES]
        if len(columns) < 2 or len(conditions) < 100:
            return
        # It must hold in each half, since one step that two channels happen to share proves nothing.
        halves = [_lead(half) for half in np.array_split(conditions[:, :CONDITIONS, columns], 2)]
        follows, with_lags = halves[0][0] & halves[1][0], np.maximum(halves[0][1], halves[1][1])
        follows[[names[column] in self.symptoms for column in columns]] = False
        # It must account for the machine as a whole, not for one control loop.
        explains = np.where(follows.any(axis=1), (1 - with_lags).sum(axis=1) - 1, 0) / (len(columns) - 1)
        if explains.max() > 0.25:
            self.kinds[names[columns[int(explains.argmax())]]] = "driver"

    def _kind(self, name: str, values: Floats) -> Kind | None:
        words, changes = self._words[name], np.diff(values)
        moves = changes[changes != 0] * (1 if (changes > 0).sum() >= (changes < 0).sum() else -1)
        onward, back = np.sort(moves[moves > 0]), -moves[moves < 0]
        # A counter turns back only seldom, and then by far: it is reset, or rolls over.
        one_way = not len(back) or back.min() > 4 * onward[len(onward) // 2]
        if words & _TOTALS and len(onward) and (one_way or back.sum() < onward.sum() / 2):
            return "counter"
        if (name in self.symptoms or words & _MEASURED) and not words & (_TOTALS | _FLAGS | _SETTINGS):
            return "sensor"
        if one_way and len(onward) >= 8 + 10 * len(back) and name not in self._named:
            return "counter"
        if words & _POWER and not words & _SETTINGS and values.std() < _STEADY * np.abs(values.mean()):
            return "steady power"
        levels = np.sort(values)
        levels = levels[np.append(True, np.diff(levels) > 0)]
        if not len(back) and not (levels % 1).any():
            return None  # Whole numbers that have hardly moved may be a flag, a count or a set point.
        if len(levels) == 1:
            return "sensor"
        held = len(moves) < len(changes) / 4 or set(levels.tolist()) == {0, 1}
        coarse = len(levels) <= _MOST_SWITCH_VALUES and np.diff(levels).min() >= 0.05 * np.abs(levels).max()
        return "switch" if held and coarse else "sensor"


def _others(name: str, known: set[str]) -> set[str]:
    return {word.lower() for word in _WORDS.findall(name)} - known


def names_a_total(name: str) -> bool:
    return bool(_words(name) & _TOTALS)


def _lead(conditions: Floats) -> tuple[np.ndarray, Floats]:
    """For each pair [a, b]: whether b follows a, and the share of b's variance that a and its lags leave."""
    lagged = conditions - mean(conditions)
    lagged = filled(lagged) / np.maximum(root_mean_square(lagged)[0], 1e-30)
    now = lagged[:, 0]
    at_once = 1 - (now.T @ now / len(now)) ** 2
    with_lags = np.array([_unexplained(lagged[:, :, column], now) for column in range(now.shape[1])])
    pace = root_mean_square(np.diff(now, axis=0))
    explained = with_lags < np.minimum(np.minimum(at_once, with_lags.T) / 2, _MOST_UNEXPLAINED)
    return explained & (pace[:, None] > 1.5 * pace) & (pace > 0), np.where(pace > 0, with_lags, 1)


def _unexplained(terms: Floats, targets: Floats) -> Floats:
    weights = np.linalg.solve(terms.T @ terms + np.eye(terms.shape[1]), terms.T @ targets)
    result: Floats = ((targets - terms @ weights) ** 2).mean(axis=0)
    return result
