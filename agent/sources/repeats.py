"""Telling a message that came twice from two messages that say the same."""

from agent.times import CALENDAR_START

_STAMPED = 64  # more than a sensor sends before it waits for acknowledgements


class Repeats:
    def __init__(self) -> None:
        self._stamped: dict[object, int] = {}
        self._stamps_differ = True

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
