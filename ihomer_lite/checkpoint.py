"""The checkpoint format: msgpack ``[MAGIC, VERSION, settings, arrays, crc]``.

``arrays`` maps each field's name to its little-endian bytes. ``crc`` is four bytes, the last of the
checkpoint: the big-endian CRC-32 of all before them. A compact checkpoint deflates each array, leaves out
those that can be rebuilt, and keeps stored readings as one byte each. A model's extras are among its
settings. A full checkpoint that has none is written as version 1, which every release reads.

msgpack would copy every array twice, so the arrays' headers are written and read here.
"""

import io
import math
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, TypeVar

import msgpack
import numpy as np

from ihomer_lite import coarse
from ihomer_lite.coarse import CoarseRows
from ihomer_lite.state import Array, Arrays, Field, FieldTable

MAGIC = "ihomer-model"
VERSION = 2
_PIECE = 2**16
_BIN8, _BIN16, _BIN32 = 0xC4, 0xC5, 0xC6
_CRC_HEADER = bytes([_BIN8, 4])
# What the settings may take: far more than the most names need, and little once decoded.
_MOST_BYTES, _LONGEST_LIST, _MOST_ITEMS = 2**22, 4096, 2**16

Buffer = bytes | memoryview
_Container = TypeVar("_Container", bound=Sized)


class NewerFormatError(ValueError):
    """A later release wrote the checkpoint. It is not damaged, and that release can still read it."""


class DamageError(ValueError):
    """An array holds what no model could have written."""


class Snapshot:
    """A full checkpoint as of one moment, which another thread may write out while the model goes on.

    Iterate over it once, for ``nbytes`` bytes in pieces. Unused parts of the model take no memory here.
    """

    def __init__(self, settings: dict[str, Any], table: FieldTable, arrays: Arrays) -> None:
        self._pieces: deque[bytes] = deque()
        last = b""
        for piece in map(bytes, _pieces(settings, _raw(table, arrays))):
            last = last if piece == last else piece  # Unused stretches repeat one value.
            self._pieces.append(last)
        self.nbytes = sum(map(len, self._pieces)) + 4

    def __iter__(self) -> Iterator[Buffer]:
        return _sealed(self._pieces.popleft() for _ in range(len(self._pieces)))


def write(settings: dict[str, Any], table: FieldTable, arrays: Arrays) -> bytes:
    encoded = _deflated(table, arrays) if settings["compact"] else _raw(table, arrays)
    out = io.BytesIO()
    out.writelines(_sealed(_pieces(settings, encoded)))
    return out.getvalue()


def bin_header(length: int) -> bytes:
    """What msgpack puts before so many bytes."""
    return bytes([_BIN32]) + length.to_bytes(4)


def read(data: Buffer) -> tuple[dict[str, Any], dict[str, memoryview], int]:
    """The settings, a view of each array's bytes, and the version if it is compact, or else 0."""
    cursor = _Cursor(data)
    try:
        cursor.next("read_array_header")
        magic, version = cursor.next(), cursor.next()
    except ValueError as error:
        raise ValueError("not a model checkpoint, or one that was cut short") from error
    if magic != MAGIC:
        raise ValueError("not a model checkpoint")
    if not _is_sealed(data):
        # A later format may be sealed otherwise. But it may also be only the version that is damaged.
        if not any(_is_sealed(data, as_version=known) for known in range(1, VERSION + 1)):
            _refuse_newer(version)
        raise ValueError("the checkpoint is damaged or cut short: its checksum does not match")
    _refuse_newer(version)
    try:
        settings, count = cursor.next(), cursor.next("read_map_header")
        stored = {cursor.next(): cursor.view() for _ in range(min(count, _LONGEST_LIST))}
        if type(version) is not int or version < 1 or type(settings) is not dict or cursor.left != 6:
            raise ValueError
    except (ValueError, TypeError) as error:
        raise ValueError("the checkpoint is damaged: its settings or arrays cannot be read") from error
    return settings, stored, version if settings.pop("compact", False) else 0


def check_sizes(stored: Mapping[str, memoryview], compact: int, table: FieldTable) -> None:
    """Refuse arrays that are too short for the model that the settings describe, before it is allocated."""
    fields = saved_fields(table, compact)
    if stored.keys() != fields.keys():
        raise ValueError("it does not hold this learner's arrays")
    for name, field in fields.items():
        count = math.prod(field.shape)  # every encoding takes a byte a value, or more
        if not (_inflates_to(stored[name], count) if compact else len(stored[name]) >= count):
            raise ValueError(f"its arrays do not fit them, for {name} is too short")


def view(name: str, data: memoryview, field: Field, compact: bool) -> Array | CoarseRows:
    """An array's values, to be read only, in as little memory as may be. Refuses any outside its range."""
    values: Array | CoarseRows
    try:
        if not compact:
            values = _shaped(data, field.dtype, field)
        elif field.saved == "coarse":
            values = CoarseRows(_inflated(data, coarse.size(*field.shape)), *field.shape)
        else:
            values = _shaped(
                _inflated(data, field.nbytes), "f2" if field.saved == "half" else field.dtype, field
            )
    except (ValueError, TypeError, zlib.error) as error:
        raise DamageError(f"the checkpoint is damaged: {name} cannot be read") from error
    if not field.admits(values.levels if isinstance(values, CoarseRows) else values):
        raise DamageError(f"the checkpoint is damaged: {name} holds a value out of range")
    return values


def saved_fields(table: FieldTable, compact: int) -> FieldTable:
    """Those of a compact checkpoint of this version, or with 0 those of a full one."""
    return {
        name: field
        for name, field in table.items()
        if field.saved != "never"
        and not (compact and (field.saved == "full" or field.compact_since > compact))
    }


class _Cursor:
    """Steps through a checkpoint's values. Raises ``ValueError`` for what is not msgpack, or is too much."""

    def __init__(self, data: Buffer) -> None:
        self._data, self._at, self._items = memoryview(data), 0, 0

    @property
    def left(self) -> int:
        return len(self._data) - self._at

    def next(self, how: str = "unpack") -> Any:
        unpacker = msgpack.Unpacker(
            max_array_len=_LONGEST_LIST,
            max_map_len=_LONGEST_LIST,
            list_hook=self._counted,
            object_hook=self._counted,
            read_size=1024,
        )
        for start in range(self._at, min(self._at + _MOST_BYTES, len(self._data)), 1024):
            unpacker.feed(self._data[start : start + 1024])
            try:
                value = getattr(unpacker, how)()
            except msgpack.OutOfData:
                continue
            self._at += unpacker.tell()
            return value
        raise ValueError("a value does not end")

    def view(self) -> memoryview:
        if not self.left or not _BIN8 <= self._data[self._at] <= _BIN32:
            raise ValueError("expected bytes")
        start = self._at + 1 + 2 ** (self._data[self._at] - _BIN8)
        self._at = min(start + int.from_bytes(self._data[self._at + 1 : start]), len(self._data))
        return self._data[start : self._at]

    def _counted(self, container: _Container) -> _Container:
        self._items += 1 + len(container)
        if self._items > _MOST_ITEMS:
            raise ValueError("too many values")
        return container


def _pieces(settings: dict[str, Any], encoded: Mapping[str, Buffer]) -> Iterator[Buffer]:
    """All but the checksum's four bytes."""
    packer = msgpack.Packer()
    yield _opening(VERSION if settings["compact"] or "extras" in settings else 1)
    yield packer.pack(settings) + packer.pack_map_header(len(encoded))
    for name, data in encoded.items():
        yield packer.pack(name) + bin_header(len(data))
        yield from (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
    yield _CRC_HEADER


def _refuse_newer(version: Any) -> None:
    if type(version) is int and version > VERSION:
        raise NewerFormatError(
            f"the checkpoint has format version {version}, from a later release; this one reads {VERSION}"
        )


def _opening(version: int) -> bytes:
    return bytes(msgpack.Packer().pack_array_header(5) + msgpack.packb(MAGIC) + msgpack.packb(version))


def _sealed(pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
        yield piece
    yield crc.to_bytes(4)


def _is_sealed(data: Buffer, as_version: int | None = None) -> bool:
    """Whether the checksum matches; with ``as_version``, whether only the version number is damaged."""
    opening = _opening(as_version) if as_version else b""
    return zlib.crc32(memoryview(data)[len(opening) : -4], zlib.crc32(opening)).to_bytes(4) == data[-4:]


def _raw(table: FieldTable, arrays: Arrays) -> dict[str, Buffer]:
    return {name: _bytes_of(arrays[name], field.dtype) for name, field in saved_fields(table, 0).items()}


def _deflated(table: FieldTable, arrays: Arrays) -> dict[str, Buffer]:
    return {
        name: zlib.compress(_shrunk(arrays[name], field), 1)
        for name, field in saved_fields(table, VERSION).items()
    }


def _bytes_of(array: Array, dtype: str) -> Buffer:
    return array.astype("<" + dtype, copy=False).reshape(-1).view(np.uint8).data


def _inflates_to(data: memoryview, size: int) -> bool:
    inflater = zlib.decompressobj()
    try:
        for start in range(0, len(data), 1024):  # each gives at most a megabyte
            if (size := size - len(inflater.decompress(data[start : start + 1024]))) <= 0:
                return True
    except zlib.error:
        pass
    return False


def _inflated(data: memoryview, size: int) -> bytes:
    return zlib.decompressobj().decompress(data, size + 1)


def _shaped(data: Buffer, dtype: str, field: Field) -> Array:
    return np.frombuffer(data, "<" + dtype).reshape(field.shape)


def _shrunk(values: Array, field: Field) -> Buffer:
    if field.saved == "coarse":
        return memoryview(coarse.encode(values, field.shape[0]))
    if field.saved == "half":
        return _bytes_of(np.clip(values, -6e4, 6e4, out=np.empty(values.shape, "f2")), "f2")
    return _bytes_of(values, field.dtype)
