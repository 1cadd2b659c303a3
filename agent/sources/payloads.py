"""An MQTT payload as JSON data, whether it is JSON, msgpack or a bare word."""

import codecs
from itertools import count
from typing import Any

import msgpack
import msgspec

from agent.errors import InputError
from firmware_bridge.decoder import MAX_BYTES, Refusal, excerpt
from firmware_bridge.values import MAX_CONTAINERS, parse_json

_MAX_WORD = 200


def parse_payload(payload: bytes) -> Any:
    if len(payload) > MAX_BYTES:
        raise InputError(f"a message of {len(payload)} bytes is past the limit of {MAX_BYTES}")
    text = payload.removeprefix(codecs.BOM_UTF8).strip()
    try:
        if not text:
            raise Refusal("an empty message")
        if text[0] in b'{["':
            return parse_json(text if text.isascii() else text.decode(errors="replace").encode())
        if text[0] >= 0x80:  # as every msgpack map and list begins
            return _parse_msgpack(payload)
        if len(text) > _MAX_WORD:
            raise Refusal("neither JSON, msgpack nor one value")
        return text.decode(errors="replace")
    except Refusal as refusal:
        raise InputError(f"{refusal}: {excerpt(payload)}") from None


def _parse_msgpack(payload: bytes) -> Any:
    containers = count(1)

    def counted(container: object) -> object:
        if next(containers) > MAX_CONTAINERS:
            raise Refusal(f"more than {MAX_CONTAINERS} objects and lists")
        return container

    try:
        value = msgpack.unpackb(
            payload,
            timestamp=1,
            strict_map_key=False,
            unicode_errors="replace",
            object_hook=lambda pairs: counted({str(key): _no_bytes(item) for key, item in pairs.items()}),
            list_hook=counted,
            ext_hook=lambda code, data: f"msgpack extension {code}",
        )
        # By way of JSON, so that the monitor sees exactly what a recording will hold.
        return msgspec.json.decode(msgspec.json.encode(value))
    except Refusal:
        raise
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Refusal(f"not valid msgpack ({str(error) or type(error).__name__:.80})") from None


def _no_bytes(value: object) -> object:
    """As JSON, bytes would turn into base64, which can read as a number."""
    return f"{len(value)} bytes" if type(value) is bytes else value
