"""What went wrong in the service: counted for `health`, and logged at a limited rate."""

import logging
import sys
import time
from collections import Counter, defaultdict

from agent.protocol.limits import RateLimit
from agent.terminal import printable

LOG_RATE = (1 / 60, 10)  # lines a second and burst, for each kind of trouble
LOG_LINE = 1000  # characters

log = logging.getLogger("ihomer")


class Diagnostics:
    """`counters` only rise. `problems` need a person, and stand until their cause has gone."""

    def __init__(self, prefix: str = "") -> None:
        self.counters: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        self._prefix = prefix
        self._rates: dict[str, RateLimit] = defaultdict(lambda: RateLimit(*LOG_RATE))

    def count(self, counter: str, message: str, amount: int = 1, *, trace: bool = False) -> None:
        self.counters[counter] += amount
        if self._rates[counter].allow(time.monotonic()):
            line = f"{self._prefix}{printable(message[:LOG_LINE])} ({counter}: {self.counters[counter]})"
            log.warning("%s", line, exc_info=sys.exception() if trace else None)

    def report(
        self, counter: str, message: str, amount: int = 1, *, about: str = "", trace: bool = False
    ) -> None:
        """Count, and keep as a problem until `resolve` is called with the same `counter` and `about`."""
        self.problems[counter + about] = self._prefix + message
        self.count(counter, message, amount, trace=trace)

    def resolve(self, counter: str, *, about: str = "") -> None:
        self.problems.pop(counter + about, None)
