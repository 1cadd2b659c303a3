"""What an asset has learnt about faults, on its way to or from the disk or to its next monitor.

A model may be most of the device's memory, so none of these ways makes more than one copy of it.
"""

import io
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import msgspec

from agent.monitor.faults.trainer import SavedTrainer
from agent.monitor.saving import pack, unpack
from ihomer_lite import Learner, StoredModel
from ihomer_lite.checkpoint import Buffer, bin_header

_MODEL_KEY = msgspec.msgpack.encode("model")


class SavedFaults(msgspec.Struct):
    model: memoryview  # of the bytes that it was decoded from
    trainer: SavedTrainer | None = msgspec.field(name="teacher")


class Learnt(NamedTuple):
    """The model in use, not a copy, and its trainer's state."""

    model: Learner
    trainer: SavedTrainer | None

    def snapshot(self) -> Iterable[Buffer]:
        """A packed `SavedFaults` as of now, in pieces that any thread may go through, once."""
        model, empty = self.model.snapshot(), msgspec.msgpack.encode(b"")
        before, _, after = pack(SavedFaults(memoryview(b""), self.trainer)).partition(_MODEL_KEY + empty)
        return chain([before, _MODEL_KEY, bin_header(model.nbytes)], model, [after])


def packed(learning: bytes | Learnt) -> bytes:
    if isinstance(learning, bytes):
        return learning
    out = io.BytesIO()
    out.writelines(learning.snapshot())
    return out.getvalue()


def unpacked(learning: bytes | Learnt) -> tuple[Learner | StoredModel | None, SavedTrainer | None]:
    if isinstance(learning, Learnt):
        return learning
    saved: SavedFaults | None = unpack(learning, SavedFaults | None)  # type: ignore[arg-type]
    return (StoredModel(saved.model), saved.trainer) if saved else (None, None)
