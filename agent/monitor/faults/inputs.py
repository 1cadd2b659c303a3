"""What the fault model sees: departures if work orders taught it first, and else aligned readings."""

from contextlib import suppress

import numpy as np

from agent.monitor.faults.alignment import ALIGNED, Alignment
from agent.monitor.faults.departures import SUFFIXES, Departures
from agent.monitor.faults.history import Rows
from agent.monitor.faults.run_up_set import share_of
from agent.monitor.frames import Floats
from agent.monitor.settings import MonitorSettings
from ihomer_lite import LEARNERS, Learner, StoredModel
from ihomer_lite.signatures import MOST_EPISODES, Signatures
from ihomer_lite.stages.signatures.recent_kernel import DEPARTURE, LEVEL, ROUGHNESS, SIZE

# A wide asset's model sees fewer parts of each channel's description, so as to leave room for stored rows.
_CHOICES = ([DEPARTURE, LEVEL, SIZE, ROUGHNESS], [LEVEL, ROUGHNESS], [LEVEL])
_MOST_FEATURES = 2048
_MOST_SIGNATURE_BYTES = 2**20


class Inputs:
    def __init__(
        self, settings: MonitorSettings, readings: list[str], alignment: Alignment, departures: Departures
    ) -> None:
        self._settings, self.readings = settings, readings
        self.alignment, self.departures = alignment, departures
        learner, labels, width = settings.learner, len(settings.labels), len(departures.channels)
        most = (MOST_EPISODES + 1) * Signatures.episode_bytes(width, labels)
        self._signature_bytes = min(most, learner.memory_budget // 8, _MOST_SIGNATURE_BYTES)
        # A status has no expected value to depart from. A regime is no symptom.
        regime = settings.regime.channel if settings.regime else None
        self._states = [
            f"{name}={text}"
            for name, texts in settings.categories.items()
            if name != regime
            for text in texts
        ]
        self._state_columns = [readings.index(name) for name in self._states]
        self._parts = next(filter(self._fits, _CHOICES), _CHOICES[-1])
        self._names = [channel + SUFFIXES[part] for part in self._parts for channel in departures.channels]
        self._names += self._states if self._names else []
        self._not_a_reading = set(readings).isdisjoint

    def sees_departures(self, model: Learner | StoredModel) -> bool:
        return model.features[0].endswith(SUFFIXES) and self._not_a_reading(model.features[:1])

    def names_for(self, model: Learner | StoredModel | None) -> list[str]:
        """The features that `model` should have on this asset."""
        return self._names if model and self._names and self.sees_departures(model) else self.readings

    def channels_of(self, model: Learner | StoredModel) -> tuple[set[str], set[str]]:
        """What `model` was taught on, and what this asset has of that kind."""
        if not self.sees_departures(model):
            return set(model.features), set(self.readings)
        theirs = {name.rpartition(":")[0] if name.endswith(SUFFIXES) else name for name in model.features}
        return theirs, {*self.departures.channels, *self._states}

    def are_states(self, standing_out: list[str]) -> bool:
        """Whether an episode stood out on categories alone, of which a signature says nothing."""
        return bool(standing_out) and all(name.startswith(tuple(self._states)) for name in standing_out)

    def on_departures(self, old: Learner) -> Learner:
        """A model that has learnt nothing, with the extras of `old`; or `old`, if there can be none."""
        if not self._names or self.sees_departures(old):
            return old
        shape = old.memory_budget, old.max_depth, old.seed, old.recall_bias
        new = self.with_room(LEARNERS[old.name](self._names, old.labels, *shape))
        for extra in old.extras:
            with suppress(ValueError):
                new.attach(extra)
        return new

    def with_room(self, model: Learner) -> Learner:
        """For its signatures and its run-ups, as far as the budget allows."""
        wanted = self._signature_bytes + share_of(model.memory_budget)
        for eighths in range(8, 0, -1):
            with suppress(ValueError):
                return model.with_room(wanted * eighths // 8)
        return model

    def carrying(self, model: Learner, signatures: Signatures) -> Learner:
        """`model` or a roomier one, with as many of `signatures` as it can hold in place of its own."""
        model.detach(Signatures)
        if signatures.faults.any():
            model = self.with_room(model)
            if (fitted := signatures.within(min(self._signature_bytes, model.room))).faults.any():
                model.attach(fitted)
        return model

    def of_frames(
        self, model: Learner, features: Floats, described: Floats | None, baseline_id: int
    ) -> tuple[Floats, int]:
        """The rows, and the baseline from which they have yet to be aligned."""
        if described is None or not self.sees_departures(model):
            return features, baseline_id
        return self._flat(described, features[:, self._state_columns]), ALIGNED

    def of_rows(self, model: Learner, rows: Rows, described: Floats) -> Floats:
        if self.sees_departures(model):
            return self._flat(described, rows.features.under(self._states))
        features = rows.features.under(self.readings)
        # A counter tells an episode from health only by its date.
        features[:, self.alignment.counter_columns()] = np.nan
        return self.alignment.apply_each(model, rows.baseline_ids, features)

    def to_compare(self, model: Learner, rows: Rows, described: Floats) -> tuple[list[str], Floats]:
        """The columns in which an episode must stand out from health."""
        if self.sees_departures(model):
            columns = described[:, DEPARTURE], rows.features.under(self._states)
            return self.departures.channels + self._states, np.hstack(columns)
        return self.readings, self.of_rows(model, rows, described)

    def _flat(self, described: Floats, states: Floats) -> Floats:
        chosen = described if self._parts == _CHOICES[0] else described[:, self._parts]
        flat = chosen.reshape(len(described), len(self._names) - len(self._states))
        return np.hstack([flat, states]) if self._states else flat

    def _fits(self, parts: list[int]) -> bool:
        learner = self._settings.learner
        features = len(parts) * len(self.departures.channels) + len(self._states)
        if not 0 < features <= _MOST_FEATURES:
            return False
        least = LEARNERS[learner.name].least_budget(
            features, len(self._settings.labels), max_depth=learner.max_depth
        )
        return least <= learner.memory_budget / 2
