"""What a device remembers so that no request is applied twice, without a clock.

A signed request carries the device's counter plus one. Requests that are queued while the device is down all
carry the same number, so a counter stays valid until a higher one is used, and those that share it are told
apart by id. The epoch is drawn anew with the state folder, so a replaced device takes nothing that was signed
for its predecessor.

A counter that stands still would keep a withheld request valid for ever, so it also moves on by itself while
the device is connected. That takes no calendar, and time spent down does not count against a queued request.
"""

import hashlib
import secrets
from collections.abc import Iterable

import msgspec

from agent.saved import decode_saved

REMEMBERED = 1024
ADVANCE_AFTER = 6 * 3600.0


class _Saved(msgspec.Struct):
    format: int
    epoch: str
    counter: int
    recent: dict[str, int | None]  # oldest first: a request's digest -> its counter, None if unsigned
    unfinished: set[str] = set()  # those of them whose effect was not stored, which the broker sends again


class Ledger:
    def __init__(self, saved: bytes | None = None) -> None:
        self._age = 0.0  # seconds spent connected since the counter was last used or moved
        if saved is None:
            self._state = _Saved(1, secrets.token_hex(8), 0, {})
        else:
            self._state = decode_saved(saved, _Saved, "the stored command counter")

    @property
    def epoch(self) -> str:
        return self._state.epoch

    @property
    def counter(self) -> int:
        return self._state.counter

    def is_current(self, epoch: str, counter: int) -> bool:
        return epoch == self.epoch and counter in (self.counter, self.counter + 1)

    def has_seen(self, identity: str) -> bool:
        return _digest(identity) in self._state.recent

    def is_unfinished(self, identity: str) -> bool:
        """Whether an earlier run took it and did not finish it, so that it may be taken once more."""
        return _digest(identity) in self._state.unfinished

    def record(self, identity: str, counter: int | None) -> None:
        state = self._state
        state.recent[_digest(identity)] = counter
        state.unfinished.discard(_digest(identity))
        if counter is not None:
            state.counter, self._age = max(counter, state.counter), 0.0
        if len(state.recent) > REMEMBERED and state.recent.pop(next(iter(state.recent))) == state.counter:
            state.counter += 1  # the forgotten request must not be valid again

    def age(self, seconds: float) -> bool:
        """Count time spent connected. True if the counter has moved on, and must be stored and published."""
        self._age += seconds
        if self._age < ADVANCE_AFTER:
            return False
        self._state.counter += 1
        self._state.unfinished.clear()
        self._age = 0.0
        return True

    def save(self, unfinished: Iterable[str] = ()) -> bytes:
        digests = self._state.unfinished.union(map(_digest, unfinished))
        return msgspec.json.encode(msgspec.structs.replace(self._state, unfinished=digests))


def _digest(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
