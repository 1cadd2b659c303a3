"""Names in the log each alarm that rises, escalates or clears."""

import logging
from collections import defaultdict

from agent.diagnostics import LOG_LINE, log
from agent.monitor.events import AlarmEvent
from agent.protocol.limits import RateLimit
from agent.protocol.wording import WORSE, transition
from agent.terminal import printable

# Lines a second, and the burst.
ALARM_RATE = (1 / 300, 10)
ASSET_RATE = (1, 200)


class AlarmLog:
    """One asset's. Past its rate, an alarm's latest transition waits, and stands for those before it."""

    def __init__(self, asset: str) -> None:
        self._asset = asset
        self._rate = RateLimit(*ASSET_RATE)
        self._rates: dict[str, RateLimit] = defaultdict(lambda: RateLimit(*ALARM_RATE))
        self._waiting: dict[str, tuple[AlarmEvent, int]] = {}  # with how many it stands for

    def add(self, event: AlarmEvent, now: float) -> None:
        if event.change in (*WORSE, "cleared"):
            _, count = self._waiting.get(event.alarm, (event, 0))
            self._waiting[event.alarm] = event, count + 1
            self._write_if_allowed(event.alarm, now)

    def tick(self, now: float) -> None:
        for alarm in list(self._waiting):
            self._write_if_allowed(alarm, now)

    def flush(self) -> None:
        for alarm in list(self._waiting):
            self._write(alarm)

    def _write_if_allowed(self, alarm: str, now: float) -> None:
        if self._rate.has_room(now) and self._rates[alarm].allow(now) and self._rate.allow(now):
            self._write(alarm)

    def _write(self, alarm: str) -> None:
        event, count = self._waiting.pop(alarm)
        skipped = f" (the last of {count} changes since its previous line)" if count > 1 else ""
        level = logging.WARNING if event.change in WORSE else logging.INFO
        log.log(level, "%s: %s%s", self._asset, printable(transition(event)[:LOG_LINE]), skipped)
