"""Takes the rows of readings out of a model's arrays, for a checkpoint that others may read.

Each row is replaced by a blend of itself and the nearest rows with the same labels, with random weights that
are not kept. Blends of separate groups would lie in clumps, among which the neighbours vote badly. Copies of
a row count as one, since a work order's few frames are learnt many times over.
"""

import random
import zlib
from collections.abc import Iterable
from itertools import chain

import numpy as np

from ihomer_lite.stages.memory.memory_kernel import ring_length
from ihomer_lite.state import LARGEST_READING, Array, Arrays

#: The distinct rows in a blend, and the most weight that one of them has.
GROUP = 3
MOST_WEIGHT = 0.5
#: The noise on the rows of a fault that has too few for a blend, as a share of each feature's scale.
BLUR = 0.25
_BLOCK = 256  # the most rows among which the nearest are sought, which bounds the time
_COLUMNS = 16  # worked on at once, which bounds the memory
_DIMENSIONS = 64  # in which rows are compared


def copies(arrays: Arrays, names: Iterable[str]) -> Arrays:
    """The named arrays and what else ``summarise`` needs. Of the memory's readings, only those in use."""
    if "memory.raw" in arrays:
        stored = min(int(arrays["memory.added"][0]), len(arrays["memory.raw"]))
        in_use = {name: arrays[name][:stored] for name in ("memory.raw", "memory.sketches")}
        arrays, names = arrays | in_use, {*names, *in_use}
    return {name: arrays[name].copy() for name in names}


def summarise(arrays: Arrays) -> None:
    """Rewrite ``copies`` of a model's arrays. The same model gives the same result."""
    _average_runs(arrays["scaler.sample"])
    if "memory.raw" not in arrays or not arrays["memory.added"][0]:
        return
    raw = arrays["memory.raw"]
    truth = arrays["memory.truth"][: len(raw)]
    chance = random.Random(zlib.crc32(raw.data))  # a seed that the checkpoint does not give away
    _, distinct, original = np.unique(_digests(raw), return_index=True, return_inverse=True)
    classes = np.zeros((len(distinct), truth.shape[1], 2), bool)  # whether a row is known without, and with
    for kind in (0, 1):
        rows, labels = np.nonzero(truth == kind)
        classes[original[rows], labels, kind] = True
    scarce = classes.sum(axis=0) < GROUP
    lone = (classes & scarce).any(axis=(1, 2))

    kinds = _kinds(classes[~lone, :, 1])
    grouped = distinct[~lone][kinds >= 0]
    _blur(raw, distinct[lone], arrays["scaler.scale"], chance)
    left_out = np.zeros(len(distinct), bool)
    left_out[~lone] = kinds < 0
    raw[distinct[left_out]] = np.nan
    truth[left_out[original]] = -1
    if len(grouped):
        points = _folded(arrays.pop("memory.sketches"), grouped, 100 * (truth[grouped] == 1).view(np.uint8))
        _blend(raw, grouped, _nearest(points, kinds[kinds >= 0]), chance)
    places = _shuffled_places(arrays, len(raw), chance)
    sources, hardness = distinct[original][places], arrays["memory.hardness"]
    hardness[: len(raw)] = hardness[places]
    for start in range(0, raw.shape[1], _COLUMNS):
        raw[:, start : start + _COLUMNS] = raw[sources, start : start + _COLUMNS]
    if "ridge.means" in arrays:  # The mean of one row is that row, and that of none may be the first row.
        few = (scarce & classes.any(axis=0)) | (arrays["ridge.counts"][0] < GROUP)
        for label, kind in np.argwhere(few):
            arrays["ridge.means"][:, label, kind] = _mean_of(raw[truth[:, label] == kind], arrays)


def blended(rows: Array) -> Array:
    """Rows of one kind, in units of their spread, as others may read them. The same rows give the same."""
    _, distinct, original = np.unique(_digests(rows), return_index=True, return_inverse=True)
    raw = rows[distinct].astype(np.float32)
    chance, every = random.Random(zlib.crc32(raw.data)), np.arange(len(raw))
    if len(raw) < GROUP:
        _blur(raw, every, np.ones(raw.shape[1]), chance)
    else:
        points = np.arcsinh(np.nan_to_num(raw))  # so that squares of huge values cannot overflow
        _blend(raw, every, _nearest(points, np.zeros(len(raw), int)), chance)
    return np.asarray(raw[np.sort(original)])  # in the order of their digests, which is not that of time


def _average_runs(sample: Array) -> None:
    """The scaler uses each column alone and in any order, so values of like size are averaged."""
    sample.sort(axis=0)  # Missing values go last, where the scaler expects them.
    for column in sample.T:
        values = column[: np.count_nonzero(column == column)]
        starts = np.arange(0, len(values) - GROUP + 1, GROUP)
        sizes = np.diff(starts, append=len(values))
        means = np.add.reduceat(values.astype(float), starts) / sizes
        values[:] = means.repeat(sizes) if len(means) else np.nan


def _kinds(positives: Array) -> Array:
    """A number for each row's set of labels. Rare sets share one, or have -1 if they are still too few."""
    _, kinds, counts = np.unique(
        np.packbits(positives, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    rare = counts[kinds.ravel()] < GROUP
    return np.where(rare, len(counts) if rare.sum() >= GROUP else -1, kinds.ravel())


def _folded(sketches: Array, rows: Array, labels: Array) -> Array:
    """Where each row lies. Further columns are added onto the first, which keeps near rows near."""
    points = np.zeros((len(rows), min(sketches.shape[1] + labels.shape[1], _DIMENSIONS)), np.float32)
    for index, column in enumerate(chain((column[rows] for column in sketches.T), labels.T)):
        points[:, index % _DIMENSIONS] += column
    return points


def _nearest(points: Array, kinds: Array) -> Array:
    """For each point, the ``GROUP`` nearest of its kind. It is among them, unless so many others coincide."""
    members = np.empty((len(points), GROUP), int)
    order = np.argsort(kinds, kind="stable")
    blocks = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
    while blocks:
        block = blocks.pop()
        centred = points[block]
        centred -= centred.mean(axis=0)
        if len(block) > _BLOCK:
            blocks += np.array_split(block[np.argsort(_along_longest_axis(centred), kind="stable")], 2)
        else:
            products = np.einsum("ik,jk->ij", centred, centred)
            members[block] = block[np.argpartition(products.diagonal() - 2 * products, GROUP - 1)[:, :GROUP]]
    return members


def _along_longest_axis(centred: Array) -> Array:
    along = np.einsum("ij,j->i", centred, centred[np.einsum("ij,ij->i", centred, centred).argmax()])
    for _ in range(2):  # power iteration, from the farthest point
        axis = np.einsum("ij,i->j", centred, along)
        along = np.einsum("ij,j->i", centred, axis / (np.abs(axis).max() + 1e-20))
    return np.asarray(along)


def _blend(raw: Array, rows: Array, members: Array, chance: random.Random) -> None:
    # What each member's weight differs from an equal share.
    shifts = _noise(chance, len(rows), GROUP)
    shifts -= shifts.mean(axis=1, keepdims=True)
    shifts *= (MOST_WEIGHT - 1 / GROUP) / (np.abs(shifts).max(axis=1, keepdims=True) + 1e-9)
    for start in range(0, raw.shape[1], _COLUMNS):
        block = raw[rows, start : start + _COLUMNS]
        missing = np.isnan(block)
        block[missing] = 0
        counts = (~missing)[members].sum(axis=1, dtype=np.uint8)
        means = sum(block[member] for member in members.T) / counts.clip(1)
        blends = means.copy()
        for member, shift in zip(members.T, shifts.T, strict=True):
            blends += shift[:, None] * (block[member] - means) * ~missing[member]
        blends[missing | (counts < 2)] = np.nan  # A value that one member alone has is its reading.
        raw[rows, start : start + _COLUMNS] = blends.clip(-LARGEST_READING, LARGEST_READING, out=blends)


def _blur(raw: Array, rows: Array, scale: Array, chance: random.Random) -> None:
    noise = BLUR * scale * _noise(chance, len(rows), len(scale))
    raw[rows] = (raw[rows] + noise).clip(-LARGEST_READING, LARGEST_READING)


def _shuffled_places(arrays: Arrays, stored: int, chance: random.Random) -> Array:
    """For each place, one that the memory treats alike. In their order, blends would trace the readings."""
    ring = np.arange(stored) < ring_length(len(arrays["memory.truth"]))
    traits = [ring, *(arrays[f"memory.{name}"][:stored] for name in ("group", "truth", "former"))]
    alike = _digests(np.column_stack(traits))
    places = np.empty(stored, int)
    places[np.argsort(alike, kind="stable")] = np.lexsort((_noise(chance, stored, 1)[:, 0], alike))
    return places


def _digests(rows: Array) -> Array:
    """A number that equal rows share. Sorting the rows themselves would copy them twice."""
    return np.array([zlib.crc32(row) << 32 | zlib.adler32(row) for row in map(bytes, rows)], np.uint64)


def _mean_of(rows: Array, arrays: Arrays) -> Array:
    """As the scaler would have them: a missing value is the centre."""
    centre = arrays["scaler.centre"]
    return np.asarray(centre + np.nan_to_num(rows - centre).sum(axis=0) / max(len(rows), 1))


def _noise(chance: random.Random, rows: int, columns: int) -> Array:
    """Uniform, of variance 1. Importing NumPy's own generators would cost the process megabytes."""
    draws = np.frombuffer(chance.randbytes(2 * rows * columns), "<i2").reshape(rows, columns)
    return np.asarray(draws * np.float32(3**0.5 / 2**15))
