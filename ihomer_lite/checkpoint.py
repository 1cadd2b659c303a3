"""The checkpoint format: msgpack ``[MAGIC, VERSION, settings, arrays, crc]``.

``arrays`` maps each field's name to its little-endian bytes. ``crc`` is four bytes, the last of the
checkpoint: the big-endian CRC-32 of all before them. A compact checkpoint deflates each array, leaves out
those that can be rebuilt, and keeps stored readings as one byte each.
"""

import io
import math
import zlib
from typing import Any

import msgpack
import numpy as np

from ihomer_lite.state import Array, Arrays, Field, FieldTable

MAGIC = "ihomer-model"
VERSION = 1
_LEVELS = 127  # of a coarse column; the byte after them means NaN


def write(settings: dict[str, Any], table: FieldTable, arrays: Arrays) -> bytes:
    compact = settings["compact"]
    fields = _saved(table, compact)
    packer, out = msgpack.Packer(), io.BytesIO()
    out.write(packer.pack_array_header(5) + packer.pack(MAGIC) + packer.pack(VERSION) + packer.pack(settings))
    out.write(packer.pack_map_header(len(fields)))
    for name, field in fields.items():  # one array at a time, so that the peak is little over one copy
        data: Any = arrays[name].astype("<" + field.dtype, copy=False).reshape(-1).view(np.uint8).data
        if compact:
            data = zlib.compress(_SHRINK[field.saved](arrays[name]) if field.saved in _SHRINK else data, 1)
        out.write(packer.pack(name))
        out.write(packer.pack(data))
    out.write(packer.pack(bytes(4))[:-4])
    out.write(zlib.crc32(out.getbuffer()).to_bytes(4))
    return out.getvalue()


def read(data: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the envelope, and return the settings and the arrays' bytes."""
    try:
        magic, version, *rest = msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ValueError("not a model checkpoint, or one that was cut short") from error
    if magic != MAGIC:
        raise ValueError("not a model checkpoint")
    if version != VERSION:
        raise ValueError(f"the checkpoint has format version {version!r:.20}; this release reads {VERSION}")
    if zlib.crc32(memoryview(data)[:-4]).to_bytes(4) != data[-4:]:
        raise ValueError("the checkpoint is damaged: its checksum does not match")
    if [type(part) for part in rest] != [dict, dict, bytes]:
        raise ValueError("the checkpoint is damaged: its settings or arrays are missing")
    return rest[0], rest[1]


def check_sizes(stored: dict[str, Any], compact: bool, table: FieldTable) -> None:
    """Refuse arrays that are too short for the model that the settings describe, before it is allocated."""
    fields = _saved(table, compact)
    if stored.keys() != fields.keys():
        raise ValueError("it does not hold this learner's arrays")
    for name, field in fields.items():
        data, count = stored[name], math.prod(field.shape)
        try:
            size = len(zlib.decompressobj().decompress(data, count + 1) if compact else data)
        except (TypeError, zlib.error):
            size = -1
        if size < count:  # every encoding takes a byte a value, or more
            raise ValueError(f"its arrays do not fit them, for {name} is too short")


def restore(stored: dict[str, Any], compact: bool, table: FieldTable, arrays: Arrays) -> None:
    """Fill ``arrays``, refusing any value outside its field's range."""
    for name, field in _saved(table, compact).items():
        try:
            arrays[name][...] = _decode(stored.pop(name), field, compact)
        except (ValueError, TypeError, IndexError, zlib.error) as error:
            raise ValueError(f"the checkpoint is damaged: {name} cannot be read") from error
        if not field.admits(arrays[name]):
            raise ValueError(f"the checkpoint is damaged: {name} holds a value out of range")


def _saved(table: FieldTable, compact: bool) -> FieldTable:
    left_out = ("never", "full") if compact else ("never",)
    return {name: field for name, field in table.items() if field.saved not in left_out}


def _decode(data: bytes, field: Field, compact: bool) -> Array:
    if compact:
        codebooks = field.shape[-1] * 4 * _LEVELS
        data = zlib.decompressobj().decompress(data, field.nbytes + codebooks + 1)
        if field.saved == "coarse":
            return _refine(data, *field.shape)
        if field.saved == "half":
            return np.frombuffer(data, "<f2").reshape(field.shape)
    return np.frombuffer(data, "<" + field.dtype).reshape(field.shape)


def _coarsen(rows: Array) -> bytes:
    """Each column as a codebook of its own values and a byte a row.

    Levels are spread by the root of the gaps between values: close where rows are many, and yet some
    for a few rows far out.
    """
    levels = np.zeros((rows.shape[1], _LEVELS), "<f4")
    codes = np.full(rows.shape[::-1], _LEVELS, np.uint8)
    for index, column in enumerate(rows.T):
        present = ~np.isnan(column)
        values, _ = np.unique(column[present], return_counts=True)  # Without counts it imports 1 MB of np.ma.
        if values.size:
            spread = np.sqrt(np.diff(values.astype(float), prepend=values[0])).cumsum()
            nearest = np.interp(np.linspace(0, spread[-1], _LEVELS), spread, np.arange(values.size))
            levels[index] = values[nearest.round().astype(int)]
            borders = (levels[index, 1:].astype(float) + levels[index, :-1]) / 2
            codes[index, present] = np.searchsorted(borders, column[present])
    return levels.tobytes() + codes.tobytes()


def _halve(values: Array) -> bytes:
    return values.clip(-6e4, 6e4).astype("<f2").tobytes()


_SHRINK = {"coarse": _coarsen, "half": _halve}


def _refine(data: bytes, rows: int, columns: int) -> Array:
    levels = np.full((columns, _LEVELS + 1), np.nan, np.float32)
    levels[:, :-1] = np.frombuffer(data, "<f4", columns * _LEVELS).reshape(columns, _LEVELS)
    codes = np.frombuffer(data, np.uint8, offset=4 * columns * _LEVELS).reshape(columns, rows)
    return np.take_along_axis(levels, codes, axis=1).T
