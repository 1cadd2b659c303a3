"""Which frames a history keeps as they come, so that neither fast nor wide ones wear the disk."""

from agent.monitor.faults.departures import SUFFIXES
from agent.store.history_file import stored_bytes

_BURST = 20_000.0  # frames that are all kept, at a start or after a pause
_MOST_CREDIT = 0.8 * _BURST  # With what they earn meanwhile, that lets the burst pass at any share from 0.2.
_SUSPECT_COST = 0.25  # of a quiet frame's
_MARGIN = 0.9  # Wide rows cost more writes for each byte that is kept.
_RESERVE, _SAVED = 2000.0, 1 / 8  # suspect frames that need no credit, and the share of it that refills them


def share_kept(names: list[str]) -> float:
    """Of frames with these columns, the share that takes as many bytes as all would without departures."""
    readings = sum(not name.endswith(SUFFIXES) for name in names)
    return _MARGIN * stored_bytes(readings) / stored_bytes(len(names)) if readings < len(names) else 1


class Thinning:
    """Two token buckets in a row.

    The first passes a frame a second, or four suspect ones. The second passes `share` of those, or all if
    they are slow enough for it, and has a reserve for the start of an alarm.
    """

    def __init__(self) -> None:
        self._allowance, self._credit, self._reserve = _BURST, _MOST_CREDIT, _RESERVE
        self._seen_at = self._passed_at = 0.0

    def keeps(self, now: float, suspect: bool, share: float) -> bool:
        self._allowance = min(self._allowance + max(now - self._seen_at, 0), _BURST)
        self._seen_at, cost = now, _SUSPECT_COST if suspect else 1
        if self._allowance < cost:
            return False
        self._allowance -= cost
        if share == 1:
            return True
        earned, self._passed_at = share * max(now - self._passed_at, 1), now
        if self._reserve < _RESERVE:
            self._reserve = min(self._reserve + earned * _SAVED, _RESERVE)
            earned *= 1 - _SAVED
        self._credit = min(self._credit + earned, _MOST_CREDIT)
        if self._credit >= 1:
            self._credit -= 1
        elif suspect and self._reserve >= 1:
            self._reserve -= 1
        else:
            return False
        return True
