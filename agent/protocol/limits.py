"""Limits on what is sent to a device, other than frames."""

from typing import Any

import msgspec

from agent.config.documents import MAX_DEPTH, require_plain
from agent.errors import InputError

MAX_LABEL_BYTES = 32_000
MAX_COMMAND_BYTES = 60_000
MAX_CONFIG_BYTES = 512_000
MAX_PART_BYTES = 60_000
MAX_MODEL_BYTES = 32_000_000
MAX_LESSON_BYTES = 4_000_000
MAX_MESSAGE_LENGTH = 1000  # characters of an answer or a problem

# (per second, burst). A burst holds the 1,000 messages that Mosquitto queues for a device that is down.
REQUEST_RATE = (50, 2000)
REFUSAL_RATE = (5, 200)  # answers to junk, for each cause


class RateLimit:
    """A token bucket, on the monotonic time that is passed in."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second, self._burst = per_second, burst
        self._tokens, self._last = float(burst), 0.0

    def has_room(self, now: float) -> bool:
        return self._tokens_at(now) >= 1

    def allow(self, now: float) -> bool:
        self._tokens, self._last = self._tokens_at(now), now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def _tokens_at(self, now: float) -> float:
        return min(self._burst, self._tokens + max(0.0, now - self._last) * self._per_second)


def clipped(text: str, length: int = MAX_MESSAGE_LENGTH) -> str:
    """Cut at a space if there is one, since half of a host's name would not be recognised and hidden."""
    return (
        text
        if len(text) <= length
        else (text[: length - 4].rpartition(" ")[0] or text[: length - 4]) + " ..."
    )


def require_size(payload: bytes, max_bytes: int) -> None:
    if len(payload) > max_bytes:
        raise InputError(f"the payload is {len(payload)} bytes, over the limit of {max_bytes}")


def decode_object(payload: bytes, max_bytes: int) -> dict[str, Any]:
    """A JSON object within the limits of size and nesting."""
    require_size(payload, max_bytes)
    try:
        value = msgspec.json.decode(payload.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except RecursionError:
        raise InputError(f"nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise InputError(f"the payload is not a JSON object: {error}") from None
    require_plain(value)
    return value
