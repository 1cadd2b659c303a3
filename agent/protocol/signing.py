"""The signed envelope around a command or a config."""

import hmac
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

Count = Annotated[int, Meta(ge=0, le=2**53)]
Signature = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$")]


class Envelope(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A signed request. `epoch` comes from `config/state`, and `counter` is the one there plus 1.

    After `expires`, in Unix seconds, the device refuses it.
    """

    epoch: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$")]
    counter: Count
    signature: Signature
    body: Raw  # signed byte for byte, so that no canonical JSON is needed
    expires: Count | None = None

    def is_signed_by(self, key: bytes, topic: str) -> bool:
        expected = _signature(key, topic, self.epoch, self.counter, self.expires, bytes(self.body))
        return hmac.compare_digest(expected, self.signature)


class DeviceClock(Struct, frozen=True):
    """What the device's clock read when it found a request expired.

    It is signed, or whoever forged it would be sent a request that lasts for years.
    """

    ts: int
    signature: Signature

    @classmethod
    def signed(cls, key: bytes, request_id: str | None, ts: int) -> "DeviceClock":
        return cls(ts, hmac.digest(key, f"clock\n{ts}\n{request_id}".encode(), "sha256").hex())

    def is_signed_by(self, key: bytes, request_id: str | None) -> bool:
        return hmac.compare_digest(self.signed(key, request_id, self.ts).signature, self.signature)


def sign(key: bytes, topic: str, epoch: str, counter: int, body: bytes, expires: int | None = None) -> bytes:
    """The payload for `topic`, whose name binds the signature to one device."""
    signature = _signature(key, topic, epoch, counter, expires, body)
    return msgspec.json.encode(Envelope(epoch, counter, signature, Raw(body), expires))


def _signature(key: bytes, topic: str, epoch: str, counter: int, expires: int | None, body: bytes) -> str:
    # On the counter's line, the expiry cannot be passed off as the start of the body.
    validity = f"{counter}" if expires is None else f"{counter} {expires}"
    return hmac.digest(key, f"{topic}\n{epoch}\n{validity}\n".encode() + body, "sha256").hex()
