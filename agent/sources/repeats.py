"""Telling a message that came twice from two messages that say the same."""

from collections import deque

from agent.times import CALENDAR_START

_IN_FLIGHT = 1024  # more than a broker sends before it waits for acknowledgements
_STAMPED = 64  # and more than a sensor does


class Repeats:
    def __init__(self) -> None:
        self._deliveries: deque[int] = deque(maxlen=_IN_FLIGHT)
        self._stamped: dict[object, int] = {}
        self._stamps_differ = True

    def redelivered(self, topic: str, payload: bytes, mid: int, duplicate: bool) -> bool:
        """Whether the broker sends this again. It flags that, but also where the first try was lost."""
        delivery = hash((topic, payload, mid))
        if duplicate and delivery in self._deliveries:
            return True
        self._deliveries.append(delivery)
        return False

    def resent(self, topic: str, payload: bytes, ts: object) -> bool:
        """Whether the sensor sends this again, which only an equal message with a calendar time shows."""
        dated = type(ts) is str or (isinstance(ts, int | float) and ts >= CALENDAR_START)
        if not dated or not self._stamps_differ:
            return False
        earlier = self._stamped.get((topic, ts))
        if earlier is None:
            self._stamped[topic, ts] = hash(payload)
            if len(self._stamped) > _STAMPED:
                del self._stamped[next(iter(self._stamped))]
        elif earlier != hash(payload):
            self._stamps_differ = False  # a clock this coarse cannot tell frames apart
        return earlier == hash(payload)
