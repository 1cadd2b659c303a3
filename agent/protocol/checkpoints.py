"""A model in parts: retained under a manifest on its way out, and as commands on its way in."""

import hashlib
import io
import uuid
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from agent.config.checking import typed
from agent.errors import InputError, NewerFormatError, refuse_newer_format
from agent.protocol.limits import MAX_MODEL_BYTES, MAX_PART_BYTES, decode_object
from agent.protocol.requests import ModelPart, Part, Sha256
from agent.protocol.topics import Topics

FORMAT = 1
MAX_PARTS = -(-MAX_MODEL_BYTES // MAX_PART_BYTES)
PUSHED_PART_BYTES = 44_000  # in base64 and an envelope, still a command of at most 60,000 bytes
_SETTINGS_BYTES = 2**18  # what a model file holds beside its arrays
_MAX_TRANSFERS = 256  # one for each asset

P = TypeVar("P", bound=Part)


class Manifest(Struct, frozen=True, kw_only=True):
    """`checkpoint/N` has the hash `parts[N]`, and the parts joined in order are a model file."""

    format: Annotated[int, Meta(ge=1)]
    sha256: Sha256
    size: Annotated[int, Meta(ge=1, le=MAX_MODEL_BYTES)]
    parts: Annotated[list[Sha256], Meta(min_length=1, max_length=MAX_PARTS)]
    frames: int
    ts: float | None
    epoch: str = ""  # as in `config/state`, so that a device knows its own checkpoint


def checkpoint_messages(
    topics: Topics,
    asset: str,
    model: bytes,
    *,
    frames: int,
    ts: float | None,
    epoch: str = "",
    parts_before: int = 0,
) -> tuple[list[tuple[str, bytes]], int]:
    """The retained messages to publish in order, and the number of parts: the next call's `parts_before`.

    Parts left over from a longer checkpoint are cleared. A model over the limit raises `InputError`.
    """
    parts = _split(model, MAX_PART_BYTES)
    hashes = [sha256(part) for part in parts]
    manifest = Manifest(
        format=FORMAT, sha256=sha256(model), size=len(model), parts=hashes, frames=frames, ts=ts, epoch=epoch
    )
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
            self.manifest = read_manifest(payload) if payload else None
        elif number.isdecimal() and int(number[:9]) < MAX_PARTS and len(payload) <= MAX_PART_BYTES:
            self._parts[int(number[:9])] = sha256(payload), payload
        if self.manifest is None or self.missing:
            return None
        return _checked(
            b"".join(self._parts[n][1] for n in range(len(self.manifest.parts))), self.manifest.sha256
        )


def push_commands(asset: str, model: bytes) -> list[ModelPart]:
    return in_parts(ModelPart, asset, model)


def in_parts(kind: type[P], asset: str, whole: bytes) -> list[P]:
    parts, digest = _split(whole, PUSHED_PART_BYTES), sha256(whole)
    return [
        kind(id=uuid.uuid4().hex, asset=asset, sha256=digest, index=index, parts=len(parts), data=data)
        for index, data in enumerate(parts)
    ]


@dataclass
class _Transfer:
    data: io.BytesIO = field(default_factory=io.BytesIO)
    ends: list[int] = field(default_factory=lambda: [0])  # of the data, after each number of parts


class PushAssembler:
    """The device's side of a push. Answer every part, the last one with what came of adopting the model."""

    def __init__(self) -> None:
        self._pending: dict[tuple[str, str], _Transfer] = {}

    def add(self, part: Part, max_budget: int = MAX_MODEL_BYTES) -> bytes | None:
        """The model after its last part, and None before. Raises `InputError` if a part went missing.

        All unfinished pushes together hold no more than a model of `max_budget` takes.
        """
        key, most = (part.asset, part.sha256), min(max_budget + _SETTINGS_BYTES, MAX_MODEL_BYTES)
        transfer = self._pending.pop(key, None) or _Transfer()
        if part.index >= min(len(transfer.ends), part.parts):
            raise InputError(
                f"part {part.index + 1} of {part.parts} came without those before it; push again"
            )
        start = transfer.ends[part.index]  # A push that starts again writes over its earlier parts.
        if (end := start + len(part.data)) > most:
            raise InputError(f"it is over the limit of {most} bytes; of a model, push the compact form")
        while end + sum(each.ends[-1] for each in self._pending.values()) > most or (
            len(self._pending) >= _MAX_TRANSFERS
        ):
            del self._pending[next(iter(self._pending))]  # the push that has waited longest
        transfer.data.truncate(transfer.data.seek(start))
        transfer.data.write(part.data)
        transfer.ends[part.index + 1 :] = [end]
        if part.index + 1 == part.parts:
            return _checked(transfer.data.getvalue(), part.sha256)
        self._pending[key] = transfer
        return None


def read_manifest(payload: bytes) -> Manifest:
    """Raises `NewerFormatError` for a later release's, and `InputError` for anything else that is wrong."""
    try:
        fields = decode_object(payload, MAX_PART_BYTES)
        if isinstance(found := fields.get("format"), int):
            refuse_newer_format("the checkpoint's manifest", found, FORMAT)
        return typed(fields, Manifest)
    except NewerFormatError:
        raise
    except InputError as error:
        raise InputError(f"cannot read the checkpoint's manifest: {error}") from None


def _split(model: bytes, size: int) -> list[bytes]:
    if not 0 < len(model) <= MAX_MODEL_BYTES:
        raise InputError(f"a model of {len(model)} bytes cannot travel; the limit is {MAX_MODEL_BYTES}")
    return [model[start : start + size] for start in range(0, len(model), size)]


def _checked(model: bytes, digest: str) -> bytes:
    if sha256(model) != digest:
        raise InputError("its parts do not add up to its hash")
    return model


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
