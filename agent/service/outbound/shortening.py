"""Cutting an event, an advisory or an answer down to what the broker takes."""

from contextlib import suppress

import msgspec

_DETAILS = ("evidence", "moved", "message")  # each has its weightiest part first
_WHOLES = ("lessons", "part")  # which would mislead if they were cut


def shortened(payload: bytes, max_bytes: int) -> bytes:
    """The payload with as much of its details as fits, or with none. Its other fields stay as they are."""
    if len(payload) > max_bytes:
        with suppress(ValueError, TypeError, RecursionError):  # damaged on disk
            fields = msgspec.json.decode(payload, type=dict[str, object])
            if [fields.pop(name) for name in _WHOLES if name in fields]:
                payload = msgspec.json.encode(fields)
            for name in _DETAILS:
                while (
                    len(payload) > max_bytes and isinstance(detail := fields.get(name), list | str) and detail
                ):
                    fields[name] = detail[: len(detail) * 7 // 8]
                    payload = msgspec.json.encode(fields)
    return payload
