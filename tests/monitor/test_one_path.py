"""The same inputs give the same events, however they are batched and wherever the monitor restarts."""

from itertools import pairwise

import msgspec
import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.monitor import Monitor
from agent.simulator.machine import simulate
from agent.simulator.scenario import Scenario
from agent.simulator.settings import monitor_settings
from agent.store.history import SqliteHistory
from ihomer_lite import IHomerPlus
from tests.support.monitors import CHANNELS, Rig, settings

MACHINE = simulate(Scenario(duration="45d", fault_every="8d", wear_time="3d", order_share=1, quiet="12d"))
SETTINGS = msgspec.structs.replace(monitor_settings(), windows={"vibration": 12})


def events_of(batch, restart=False):
    monitor, frames = Monitor(SETTINGS, SqliteHistory(None, 2**24)), MACHINE.frames(labelled=False)
    due = {int(np.searchsorted(frames.ts, order.arrived)): order.label for order in MACHINE.orders}
    events = []
    for start, end in pairwise(sorted({*range(0, len(frames), batch), *due, len(frames)})):
        if start in due:
            monitor.label(due[start])
        if start == 0:
            monitor.shelve("abnormal", 14 * 86400)
        if restart:
            monitor = monitor.reconfigured(SETTINGS)
        events += monitor.process(frames[start:end]).events
    return events


def test_batches_and_restarts_change_nothing():
    events = events_of(10_000)
    assert {"fault", "abnormal"} <= {event.kind for event in events}
    assert events_of(1) == events_of(37) == events_of(211, restart=True) == events


def test_labelled_frames_score_as_the_library_does():
    rig = Rig(Monitor(settings(labels=["bearing"]), label_delay=20))
    readings = rig.readings(1500)
    labels = readings[:, [1]] > 2.1
    outcome = rig.send(readings, labels)
    probabilities, decisions = IHomerPlus(CHANNELS, ["bearing"]).test_then_train(readings, labels, delay=20)
    assert (outcome.probabilities == probabilities).all()
    assert (outcome.decisions == decisions).all()
    timed = Rig(Monitor(settings(labels=["bearing"]), label_delay=1200.0))
    assert (timed.send(readings, labels).probabilities == probabilities).all()


@pytest.mark.parametrize("part", Monitor.PARTS)
def test_damaged_state_is_refused_or_safe(part):
    rig = Rig(
        Monitor(settings(labels=["bearing"], learner={"memory_budget": 2**18}), SqliteHistory(None, 2**20))
    )
    rig.run(450), rig.run(10, vib=20)
    good, refused = rig.monitor.save(part), 0
    for _ in range(200):
        data = bytearray(good)
        data[rig.rng.integers(min(len(data), 400))] = rig.rng.integers(256)
        try:
            Monitor(rig.monitor.settings, saved={part: bytes(data[: rig.rng.choice([len(data), 50])])})
        except ValueError:
            refused += 1
    assert refused > 50
    with pytest.raises(ValueError, match="format 3"):
        Monitor(rig.monitor.settings, saved={part: msgspec.msgpack.encode([3, {}])})


def test_a_change_of_learner_never_discards_a_model_silently():
    rig = Rig(Monitor(settings(labels=["bearing"])))
    rig.run(10, 0)
    with pytest.raises(InputError, match="has learnt 10 rows"):
        rig.monitor.reconfigured(settings(labels=["bearing"], learner={"name": "ahbag"}))
    assert rig.monitor.reconfigured(settings()).reconfigured(rig.monitor.settings).model.rows_learnt == 10


def test_frames_that_only_report_faults_give_the_same_result_in_any_batches():
    def probabilities(batch):
        rig = Rig(Monitor(settings(labels=["bearing"]), SqliteHistory(None, 2**20)))
        faulty = (np.arange(900) % 400 < 120)[:, None]
        readings, labels = rig.readings(900) + faulty * [0, 1, 0, 0], np.where(faulty, 1, np.nan)
        parts = [rig.send(readings[at : at + batch], labels[at : at + batch]) for at in range(0, 900, batch)]
        return np.concatenate([part.probabilities for part in parts]).tolist()

    assert probabilities(1) == probabilities(37) == probabilities(900)


def test_a_label_cannot_take_the_name_of_a_channels_alarm():
    with pytest.raises(msgspec.ValidationError, match="cannot be called 'sensor:vib'"):
        settings(labels=["sensor:vib"])


def test_windows_and_categories_become_features():
    history = SqliteHistory(None, 2**20)
    chosen = settings(channels=["x", "mode"], categories={"mode": ["a", "b"]}, windows={"x": 3})
    builder = FrameBuilder(chosen)
    for x, mode in ((1, "a"), (3, "b"), (8, "b"), (None, None)):
        builder.add({"x": x, "mode": mode})
    Monitor(chosen, history).process(builder.take())
    rows = history.select(["mode=a", "mode=b", "x:mean", "x:spread", "x:slope"], 0, 1e9, 9, alarmed=False)
    expected = [[0, 1, 4, np.std([1, 3, 8], ddof=1), 3.5], [0, 1, 19 / 3, np.std([3, 8, 8], ddof=1), 2.5]]
    np.testing.assert_allclose(rows.features.rows[2:], expected, rtol=1e-6)
