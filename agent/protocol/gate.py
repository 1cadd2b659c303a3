"""Admits or refuses every message on `config/set`, `commands` and an asset's `labels`.

::

    gate = Gate(config.device, config.trust, key, saved)   # key: None if there is none; saved: `gate.save()`
    match gate.admit(topic, payload, retained=..., now=time.monotonic()):
        case None: ...                    # nothing to do or say
        case Result() as refusal: ...     # publish it on `topics.result`
        case request: ...                 # apply it, and publish `answer(request, status, message)`

Store `gate.save()` with the effect of each request but a `NewLabel`, before its message is acknowledged, and
also at the first start. Publish `config_state(active, gate)` on each connect, and after such a request.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import get_args

import msgspec

from agent.config.checking import typed
from agent.config.documents import Document
from agent.config.schema import Trust
from agent.errors import InputError
from agent.protocol import limits
from agent.protocol.ledger import Ledger
from agent.protocol.limits import RateLimit, decode_object
from agent.protocol.requests import (
    Cause,
    NewLabel,
    Request,
    Result,
    parse_command,
    parse_config_push,
    parse_label,
)
from agent.protocol.signing import DeviceClock, Envelope
from agent.protocol.topics import Topics
from agent.times import CALENDAR_END, iso


class _Refusal(InputError):
    def __init__(self, cause: Cause, message: str, clock: DeviceClock | None = None) -> None:
        super().__init__(message)
        self.cause, self.clock = cause, clock


class RequestGate:
    """`counters` is for `health`. A damaged `saved` raises `ValueError`; starting without it is safe."""

    def __init__(
        self,
        device: str,
        trust: Trust,
        key: bytes | None,
        saved: bytes | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._clock = clock
        self.topics = Topics(device)
        self.trust = trust
        self.key = key
        self.ledger = Ledger(saved)
        self.identity: str | None = None  # under which the ledger has the request that was just admitted
        self.counters: Counter[str] = Counter()
        self._requests = RateLimit(*limits.REQUEST_RATE)
        self._refusals = {cause: RateLimit(*limits.REFUSAL_RATE) for cause in get_args(Cause)}

    @property
    def filters(self) -> list[str]:
        """What to subscribe to, at QoS 1."""
        return [self.topics.config_set, self.topics.commands, self.topics.labels("+")]

    def save(self, unfinished: Iterable[str] = ()) -> bytes:
        return self.ledger.save(unfinished)

    def admit(self, topic: str, payload: bytes, *, retained: bool, now: float) -> Request | Result | None:
        """The request in a message, or its refusal. The asset that it names may not exist."""
        if not payload:  # a retained message being cleared
            return None
        asset, self.identity = self.topics.asset_of(topic), None
        body: Document = {}
        try:
            if asset is not None:
                body = decode_object(payload, limits.MAX_LABEL_BYTES)
                request: Request = NewLabel(asset, parse_label(body))
            else:
                is_config = topic == self.topics.config_set
                body = decode_object(
                    payload, limits.MAX_CONFIG_BYTES if is_config else limits.MAX_COMMAND_BYTES
                )
                envelope = _envelope(payload) if "signature" in body else None
                if envelope:
                    body = typed(body["body"], Document, ("body",))
                self._authorise(topic, envelope, retained)
                request = parse_config_push(body) if is_config else parse_command(body)
                self._use_once(request.id, envelope, now)
        except InputError as error:
            return self._refused(topic, body, error, now)
        self.counters["requests_admitted"] += 1
        return request

    def _authorise(self, topic: str, envelope: Envelope | None, retained: bool) -> None:
        if self.trust == "broker":
            if retained:
                raise _Refusal(
                    "retained", "a retained request would apply again at each connect; send it plain"
                )
        elif envelope is None:
            raise _Refusal(
                "unsigned", "the request is not signed; send it with the ihomer command and the key"
            )
        elif self.key is None:
            raise _Refusal("signature", "the device has no command key, so it takes no request as signed")
        elif not envelope.is_signed_by(self.key, topic):
            raise _Refusal("signature", "bad signature: the request is not signed with this device's key")

    def _use_once(self, request_id: str | None, envelope: Envelope | None, now: float) -> None:
        signed = envelope if self.trust == "key" else None
        identity = request_id or (signed and signed.signature)
        is_resumed = identity and self.ledger.is_unfinished(identity)
        if identity and not is_resumed and self.ledger.has_seen(identity):
            raise _Refusal("repeat", "a replay: this request was handled already, and is not applied again")
        if signed and not is_resumed and not self.ledger.is_current(signed.epoch, signed.counter):
            raise _Refusal("stale", "a replay, or signed for an earlier state of the device; send it again")
        if signed:
            self._require_unexpired(signed, request_id)
        if not self._requests.allow(now):
            raise _Refusal("rate", "too many requests; send it again later")
        if identity:
            self.ledger.record(identity, signed.counter if signed else None)
            self.identity = identity

    def _require_unexpired(self, signed: Envelope, request_id: str | None) -> None:
        """A clock that is behind refuses nothing. The refusal tells the time, in case it is ahead."""
        ts = int(min(self._clock(), CALENDAR_END))
        if signed.expires is not None and ts > signed.expires:
            assert self.key
            raise _Refusal(
                "expired",
                f"the request expired at {iso(signed.expires)}, and the device's clock reads {iso(ts)}; "
                "send it again if it is still wanted",
                DeviceClock.signed(self.key, request_id, ts),
            )

    def _refused(self, topic: str, body: Document, error: InputError, now: float) -> Result | None:
        cause, clock = (error.cause, error.clock) if isinstance(error, _Refusal) else ("invalid", None)
        self.counters[f"requests_refused_{cause}"] += 1
        asset = self.topics.asset_of(topic)
        # Someone waits to hear of each work order, and of each request that may be sent again as it is.
        is_owed = (asset is not None and bool(body)) or cause in ("rate", "expired")
        if not is_owed and not self._refusals[cause].allow(now):
            self.counters["refusals_unanswered"] += 1
            return None
        command = body.get("command") if topic == self.topics.commands else "label" if asset else "config"
        return Result(
            id=_short(body.get("id")),
            command=_short(command),
            asset=_short(asset or body.get("asset")),
            status="refused",
            cause=cause,
            message=limits.clipped(str(error)),
            clock=clock,
        )


def _envelope(payload: bytes) -> Envelope:
    try:
        return msgspec.json.decode(payload, type=Envelope)
    except ValueError as error:
        raise _Refusal("signature", f"the request is not signed properly: {error}") from None


def _short(value: object) -> str | None:
    """A work order's id may be a number."""
    return str(value)[:128] if type(value) in (str, int) else None
