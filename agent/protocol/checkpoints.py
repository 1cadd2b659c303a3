"""A model in parts: retained under a manifest on its way out, and as commands on its way in."""

import hashlib
import uuid
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.config.checking import typed
from agent.errors import InputError
from agent.protocol.limits import MAX_MODEL_BYTES, MAX_PART_BYTES, decode_object
from agent.protocol.requests import ModelPart, Sha256
from agent.protocol.topics import Topics

MAX_PARTS = -(-MAX_MODEL_BYTES // MAX_PART_BYTES)
PUSHED_PART_BYTES = 44_000  # in base64 and an envelope, still a command of at most 60,000 bytes


class Manifest(Struct, frozen=True, kw_only=True):
    """`checkpoint/N` has the hash `parts[N]`, and the parts joined in order are a model file."""

    format: int
    sha256: Sha256
    size: Annotated[int, Meta(ge=1, le=MAX_MODEL_BYTES)]
    parts: Annotated[list[Sha256], Meta(min_length=1, max_length=MAX_PARTS)]
    frames: int
    ts: float | None


def checkpoint_messages(
    topics: Topics, asset: str, model: bytes, *, frames: int, ts: float | None, parts_before: int = 0
) -> tuple[list[tuple[str, bytes]], int]:
    """The retained messages to publish in order, and the number of parts: the next call's `parts_before`.

    Parts left over from a longer checkpoint are cleared. A model over the limit raises `InputError`.
    """
    parts = _split(model, MAX_PART_BYTES)
    hashes = [_sha256(part) for part in parts]
    manifest = Manifest(format=1, sha256=_sha256(model), size=len(model), parts=hashes, frames=frames, ts=ts)
    messages = [(topics.checkpoint_part(asset, index), part) for index, part in enumerate(parts)]
    messages.append((topics.checkpoint(asset), msgspec.json.encode(manifest)))
    messages += [(topics.checkpoint_part(asset, index), b"") for index in range(len(parts), parts_before)]
    return messages, len(parts)


class CheckpointAssembler:
    """Joins one asset's retained checkpoint from messages in any order, and never from two versions."""

    def __init__(self, topics: Topics, asset: str) -> None:
        self._topic = topics.checkpoint(asset)
        self.filter = f"{self._topic}/#"
        self.manifest: Manifest | None = None
        self._parts: dict[int, tuple[str, bytes]] = {}

    @property
    def missing(self) -> list[int]:
        """The parts that the manifest lists and that have not come with the right hash."""
        wanted = self.manifest.parts if self.manifest else []
        return [index for index, digest in enumerate(wanted) if self._parts.get(index, ("",))[0] != digest]

    def add(self, topic: str, payload: bytes) -> bytes | None:
        """The model, once it is whole."""
        number = topic.removeprefix(self._topic + "/")
        if topic == self._topic:
            self.manifest = _manifest(payload) if payload else None
        elif number.isdecimal() and int(number[:9]) < MAX_PARTS and len(payload) <= MAX_PART_BYTES:
            self._parts[int(number[:9])] = _sha256(payload), payload
        if self.manifest is None or self.missing:
            return None
        return _joined([self._parts[n][1] for n in range(len(self.manifest.parts))], self.manifest.sha256)


def push_commands(asset: str, model: bytes) -> list[ModelPart]:
    parts, digest = _split(model, PUSHED_PART_BYTES), _sha256(model)
    return [
        ModelPart(id=uuid.uuid4().hex, asset=asset, sha256=digest, index=index, parts=len(parts), data=data)
        for index, data in enumerate(parts)
    ]


class PushAssembler:
    """The device's side of a push. Answer every part, the last one with what came of adopting the model."""

    def __init__(self) -> None:
        self._pending: dict[tuple[str, str], list[bytes]] = {}

    def add(self, part: ModelPart) -> bytes | None:
        """The model after its last part, and None before. Raises `InputError` if a part went missing."""
        transfer = part.asset, part.sha256
        received = self._pending.pop(transfer, [])[: part.index]
        if len(received) != part.index or part.index >= part.parts:
            raise InputError(
                f"part {part.index + 1} of {part.parts} came without those before it; push again"
            )
        received.append(part.data)
        if len(received) == part.parts:
            return _joined(received, part.sha256)
        self._pending[transfer] = received
        while sum(map(len, self._pending.values())) * PUSHED_PART_BYTES > MAX_MODEL_BYTES:
            del self._pending[next(iter(self._pending))]  # the push that has waited longest
        return None


def _manifest(payload: bytes) -> Manifest:
    try:
        fields = decode_object(payload, MAX_PART_BYTES)
        if fields.get("format", 1) != 1:
            raise InputError(f"it has format {fields['format']!r:.20}, and this version reads format 1")
        return typed(fields, Manifest)
    except InputError as error:
        raise InputError(f"cannot read the checkpoint's manifest: {error}") from None


def _split(model: bytes, size: int) -> list[bytes]:
    if not 0 < len(model) <= MAX_MODEL_BYTES:
        raise InputError(f"a model of {len(model)} bytes cannot travel; the limit is {MAX_MODEL_BYTES}")
    return [model[start : start + size] for start in range(0, len(model), size)]


def _joined(parts: list[bytes], sha256: str) -> bytes:
    model = b"".join(parts)
    if _sha256(model) != sha256:
        raise InputError("the model's parts do not add up to its hash")
    return model


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
