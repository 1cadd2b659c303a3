"""Maps features from the asset's own baseline onto the one that the fault model was taught against.

The first baseline that freezes becomes the model's reference, so until there is a second one (another
regime, a repair, a sister machine) the map changes nothing.
"""

import numpy as np

from agent.monitor.baseline.baseline import Baseline
from agent.monitor.baseline.first_baseline import Reference
from agent.monitor.frames import Floats
from agent.monitor.signals.features import Features
from ihomer_lite import Learner

ALIGNED = -1  # the baseline id of rows that are in the model's space already


class Alignment:
    def __init__(self, features: Features, baseline: Baseline, regime_channel: str | None) -> None:
        self._features, self._baseline, self._regime_channel = features, baseline, regime_channel
        self._maps: dict[int, tuple[Floats, Floats] | None] = {}
        self._mapped_for: tuple[int, Learner] | None = None

    def ready(self, model: Learner, baseline_id: int) -> bool:
        """False for a baseline's first frames, when its normal level could still be mistaken for a fault."""
        self._refresh(model)
        return bool(self._baseline.references.get(baseline_id, Reference()).channels) or not model.reference

    def apply(self, model: Learner, baseline_id: int, rows: Floats) -> Floats:
        self._refresh(model)
        if baseline_id not in self._maps:
            self._maps[baseline_id] = self._map(model, baseline_id)
        line = self._maps[baseline_id]
        return rows * line[0] + line[1] if line else rows

    def counter_columns(self) -> list[int]:
        counters, origins = set(self._baseline.roles.counters), self._features.origins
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
        if self._mapped_for == (self._baseline.revision, model):
            return
        self._mapped_for, self._maps = (self._baseline.revision, model), {}
        anchor: dict[str, tuple[float, float]] = {}
        for reference in self._baseline.references.values():
            if reference.frozen:
                anchor = reference.channels | anchor
        anchor |= model.reference
        model.reference = {name: anchor[name] for name in model.features if name in anchor}

    def _map(self, model: Learner, baseline_id: int) -> tuple[Floats, Floats] | None:
        own = self._baseline.references.get(baseline_id, Reference())
        gains, offsets = np.ones(len(self._features.names)), np.zeros(len(self._features.names))
        for column, name in enumerate(self._features.names):
            channel, has_level = self._features.origins.get(name, ("", False))
            if (
                channel == self._regime_channel
                or channel not in own.channels
                or channel not in model.reference
            ):
                continue
            (centre, spread), (model_centre, model_spread) = own.channels[channel], model.reference[channel]
            if not own.frozen and abs(centre - model_centre) < 3 * model_spread:
                continue  # An early estimate is too rough for a small correction.
            # A sensor with another gain scales level and spread alike. Spreads alone are too rough.
            gain = model_spread / spread
            if (
                own.frozen
                and not 0.5 < gain < 2
                and abs(gain * centre - model_centre) < abs(model_centre) / 2
            ):
                gains[column] = gain
            offsets[column] = (model_centre - gains[column] * centre) * has_level
        return (gains, offsets) if offsets.any() or (gains != 1).any() else None
