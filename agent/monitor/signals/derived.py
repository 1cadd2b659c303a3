"""Computes derived channels, a batch at a time."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from agent.monitor.frames import Codes, Floats
from agent.monitor.settings import MonitorSettings
from agent.monitor.signals.expressions import Expression, Operation, channels_in, parse_all
from agent.monitor.signals.sensors_kernel import SILENT, STUCK
from agent.monitor.signals.values_kernel import LARGEST_READING


def _finite(values: Floats) -> Floats:
    """An infinity must not turn into a number further on, as it would in `min(a / 0, 1)`."""
    return np.where(np.isinf(values), np.nan, values)


def _power(base: Floats, exponent: Floats) -> Floats:
    missing = np.isnan(base) | np.isnan(exponent)  # NaN ** 0 and 1 ** NaN are 1
    return np.where(missing, np.nan, _finite(np.float_power(base, exponent)))


_OPERATIONS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda above, below: _finite(np.divide(above, below)),
    "**": _power,
    "negate": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}


class DerivedChannels:
    """Widens arrays from the columns of `settings.inputs` to those of `settings.signals`."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._column = {name: column for column, name in enumerate(settings.signals)}
        self._steps = [
            (self._column[name], expression, [self._column[used] for used in channels_in(expression)])
            for name, expression in parse_all(settings.derived).items()
        ]

    def values(self, inputs: Floats) -> Floats:
        """With no regard to the sensors' health."""
        values = np.empty((len(inputs), len(self._column)))
        values[:, : inputs.shape[1]] = inputs
        with np.errstate(all="ignore"):
            for column, expression, _ in self._steps:
                result = self._evaluate(expression, values)
                values[:, column] = np.where(np.abs(result) <= LARGEST_READING, result, np.nan)
        return values

    def checked(self, inputs: Floats, input_health: Codes) -> tuple[Floats, Codes]:
        """A derived channel is as healthy as the worst that it uses, and silent where it has no result."""
        values = self.values(inputs)
        health = np.zeros(values.shape, np.uint8)
        health[:, : inputs.shape[1]] = input_health
        for column, _, used in self._steps:
            undefined = np.isnan(values[:, column]) & ~np.isnan(values[:, used]).any(axis=1)
            health[:, column] = np.where(undefined, SILENT, health[:, used].max(axis=1))
            values[health[:, column] >= STUCK, column] = np.nan
        return values, health

    def _evaluate(self, expression: Expression, values: Floats) -> Any:
        if isinstance(expression, Operation):
            return _OPERATIONS[expression.name](*(self._evaluate(one, values) for one in expression.operands))
        return values[:, self._column[expression]] if isinstance(expression, str) else expression
