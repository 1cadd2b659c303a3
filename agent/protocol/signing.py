"""The signed envelope around a command or a config."""

import hmac
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct


class Envelope(Struct, frozen=True, forbid_unknown_fields=True):
    """A signed request. `epoch` comes from `config/state`, and `counter` is the one there plus 1."""

    epoch: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$")]
    counter: Annotated[int, Meta(ge=0, le=2**53)]
    signature: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$")]
    body: Raw  # signed byte for byte, so that no canonical JSON is needed

    def is_signed_by(self, key: bytes, topic: str) -> bool:
        expected = _signature(key, topic, self.epoch, self.counter, bytes(self.body))
        return hmac.compare_digest(expected, self.signature)


def sign(key: bytes, topic: str, epoch: str, counter: int, body: bytes) -> bytes:
    """The payload for `topic`, whose name binds the signature to one device."""
    signature = _signature(key, topic, epoch, counter, body)
    return msgspec.json.encode(Envelope(epoch, counter, signature, Raw(body)))


def _signature(key: bytes, topic: str, epoch: str, counter: int, body: bytes) -> str:
    return hmac.digest(key, f"{topic}\n{epoch}\n{counter}\n".encode() + body, "sha256").hex()
