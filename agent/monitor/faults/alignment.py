"""Maps features from the asset's own baseline onto the one that the fault model was taught against.

The first baseline that freezes becomes the model's reference, so until there is a second one (another
regime, a repair, a sister machine) the map changes nothing.
"""

import math
import weakref
from typing import NamedTuple

import numpy as np

from agent.monitor.baseline.baseline import Baseline
from agent.monitor.baseline.reference import Reference, Usual
from agent.monitor.frames import Floats
from agent.monitor.signals.features import Features
from ihomer_lite import Learner

ALIGNED = -1  # the baseline id of rows that are in the model's space already


class _Map(NamedTuple):
    gains: Floats
    offsets: Floats
    unsure: list[int]  # the features whose units and normal level are not known yet
    usual: list[float]  # what each of those reads in the model's own normal


class Alignment:
    def __init__(self, features: Features, baseline: Baseline, regime_channel: str | None) -> None:
        self._features, self.baseline, self._regime_channel = features, baseline, regime_channel
        self._maps: dict[int, _Map | None] = {}
        self._mapped_for: tuple[int, weakref.ref[Learner]] | None = None

    def ready(self, model: Learner, baseline_id: int) -> bool:
        """False for a baseline's first frames, when its normal level could still be mistaken for a fault."""
        self._refresh(model)
        own = self.baseline.references.get(baseline_id, Reference())
        return bool(own.channels) or own.begun or not model.reference

    def apply(self, model: Learner, baseline_id: int, rows: Floats) -> Floats:
        if baseline_id == ALIGNED:
            return rows
        self._refresh(model)
        if baseline_id not in self._maps:
            self._maps[baseline_id] = self._map(model, baseline_id)
        found = self._maps[baseline_id]
        return rows * found.gains + found.offsets if found else rows

    def apply_live(self, model: Learner, baseline_id: int, rows: Floats, labels: Floats) -> Floats:
        """A channel that cannot be aligned yet reads as normal, but not in frames that will be learnt."""
        rows, found = self.apply(model, baseline_id, rows), self._maps.get(baseline_id)
        if found and found.unsure:
            rows[np.argwhere(np.isnan(labels).all(axis=1)), found.unsure] = found.usual
        return rows

    def counter_columns(self) -> list[int]:
        counters, origins = set(self.baseline.roles.counters), self._features.origins
        return [
            column
            for column, name in enumerate(self._features.names)
            if origins.get(name, ("", False))[0] in counters
        ]

    def apply_each(self, model: Learner, baseline_ids: np.ndarray, rows: Floats) -> Floats:
        aligned = np.empty_like(rows)
        for baseline_id in set(baseline_ids.tolist()):
            aligned[baseline_ids == baseline_id] = self.apply(
                model, int(baseline_id), rows[baseline_ids == baseline_id]
            )
        return aligned

    def _refresh(self, model: Learner) -> None:
        revision = self.baseline.revision
        if self._mapped_for and self._mapped_for[0] == revision and self._mapped_for[1]() is model:
            return
        self._mapped_for, self._maps = (revision, weakref.ref(model)), {}
        anchor: dict[str, Usual] = {}
        kept = dict(model.reference)
        for reference in self.baseline.references.values():
            final = reference.final
            anchor = final | anchor
            # The model was taught this baseline's readings as they came, whatever was thought normal.
            kept |= {name: final[name] for name in _relearnt(reference, kept) if name in final}
        anchor |= kept
        model.reference = {name: anchor[name] for name in model.features if name in anchor}

    def _map(self, model: Learner, baseline_id: int) -> _Map | None:
        if not (own := self.baseline.references.get(baseline_id)):
            return None
        size, final = len(self._features.names), own.final
        found = _Map(np.ones(size), np.zeros(size), [], [])
        as_they_come = {self._regime_channel, *_relearnt(own, model.reference)}
        for column, name in enumerate(self._features.names):
            channel, has_level = self._features.origins.get(name, ("", False))
            if channel in as_they_come or channel not in model.reference:
                continue
            theirs = model.reference[channel]
            if ours := own.channels.get(channel):
                gain = _gain(ours, theirs) if channel in final else _early_gain(ours, theirs)
                if gain is None:
                    continue
                found.gains[column], found.offsets[column] = gain, (theirs[0] - gain * ours[0]) * has_level
            if channel not in final and not own.estimates.get(channel):
                found.unsure.append(column)
                found.usual.append(theirs[0] if has_level else theirs[1] * name.endswith(":spread"))
        return found if found.unsure or found.offsets.any() or (found.gains != 1).any() else None


def _relearnt(reference: Reference, anchor: dict[str, Usual]) -> list[str]:
    """The channels for which `anchor` is what `reference` was, before it had to be learnt again."""
    return [
        name
        for name, usual in reference.former.items()
        if name in anchor and all(map(math.isclose, anchor[name], usual))
    ]


def _moved(ours: Usual, theirs: Usual) -> bool:
    return abs(ours[0] - theirs[0]) >= 3 * theirs[1]


def _gain(ours: Usual, theirs: Usual) -> float:
    """A sensor with another gain scales level and spread alike.

    Spreads alone are too rough to magnify by. But noise that is much wider than the model's would pass for
    a fault, as in units that also have another zero.
    """
    gain = theirs[1] / ours[1]
    alike = not 0.5 < gain < 2 and abs(gain * ours[0] - theirs[0]) < abs(theirs[0]) / 2
    return gain if alike or gain < (2 / 3 if _moved(ours, theirs) else 1 / 3) else 1


def _early_gain(ours: Usual, theirs: Usual) -> float | None:
    """The least that an unfinished baseline allows; None if it is too like the model's to be corrected."""
    gain = theirs[1] / ours[1]
    if not _moved(ours, theirs):
        return gain if gain < 0.5 else None
    return min(gain, abs(theirs[0] / ours[0]) if ours[0] else 1, 1)
