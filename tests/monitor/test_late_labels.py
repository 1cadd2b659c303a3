import numpy as np
import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from ihomer_lite import from_bytes
from tests.support.monitors import LEVELS, START, Rig, settings

BEARING, LEAK = {"vib": 12, "temp": 5}, {"flow": -12}


def plant(history=None, seed=0, levels=LEVELS, **keys):
    monitor = Monitor(settings(labels=["bearing", "leak"], **keys), history or SqliteHistory(None, 2**24))
    rig = Rig(monitor, seed, levels)
    rig.run(600)
    return rig


def names(rig, shifts):
    """The faults raised by an episode between healthy stretches."""
    rig.run(100), rig.raised()
    rig.run(40, **shifts), rig.run(100)
    return [alarm for alarm in rig.raised() if alarm != "abnormal"]


def taught(rig, fault="bearing", shifts=BEARING, frames=60):
    label = Label(f"wo-{rig.now}", *rig.run(frames, **shifts), {fault: True})
    rig.run(300)
    assert rig.monitor.label(label)
    return label


@pytest.mark.parametrize("baseline", [{"duration": 0}, {"duration": "30d"}], ids=["frozen", "learning"])
@pytest.mark.parametrize("frames", [4, 60, 5000, 40_000])
def test_one_work_order_names_the_fault_when_it_returns_and_not_before(baseline, frames):
    rig = plant(baseline=baseline)
    assert names(rig, BEARING) == []
    taught(rig, frames=frames)
    rig.raised(), rig.run(2000)
    assert rig.raised() == []
    assert rig.monitor.model.rows_learnt < 1000  # taught once, or again when its end was found
    assert names(rig, BEARING) == ["bearing"]
    assert names(rig, LEAK) == []


def test_two_faults_taught_apart_are_named_apart_and_together():
    rig = plant()
    taught(rig), taught(rig, "leak", LEAK)
    assert names(rig, BEARING) == ["bearing"]
    assert names(rig, LEAK) == ["leak"]
    assert sorted(names(rig, BEARING | LEAK)) == ["bearing", "leak"]


def test_a_resend_changes_nothing_and_other_content_is_refused():
    rig = plant()
    label = taught(rig)
    rig.run(50)
    before = rig.monitor.save("learning")
    assert not rig.monitor.label(label)
    with pytest.raises(InputError, match="amend"):
        rig.monitor.label(Label(label.id, label.start, label.end, {"leak": True}))
    assert rig.monitor.save("learning") == before


def test_a_retracted_fault_is_no_longer_named_and_the_others_are():
    rig = plant()
    label = taught(rig)
    taught(rig, "leak", LEAK), rig.run(50)
    assert rig.monitor.retract(label.id)
    assert not rig.monitor.label(label)
    assert (names(rig, BEARING), names(rig, LEAK)) == ([], ["leak"])


def test_retracting_keeps_what_other_orders_and_labelled_frames_taught():
    rig = plant()
    for _ in range(4):
        rig.run(80, [0, 0]), rig.run(30, [0, 1], **LEAK)
    taught(rig)
    wrong = Label("wrong", *rig.run(50, amps=15), {"bearing": True, "leak": True})
    rig.monitor.label(wrong), rig.run(50)
    rig.monitor.retract("wrong")
    assert [names(rig, shifts) for shifts in (BEARING, LEAK, {"amps": 15})] == [["bearing"], ["leak"], []]


def test_an_amended_order_renames_the_fault_after_its_history_has_thinned():
    rig = plant(SqliteHistory(None, 2**18))
    label = taught(rig, frames=20)
    rig.run(40_000)
    rig.monitor.amend(Label(label.id, label.start, label.end, {"leak": True}))
    assert names(rig, BEARING) == ["leak"]


def test_a_label_outside_the_history_is_refused_with_the_range_held():
    with pytest.raises(InputError, match="holds 2026-01-01T00:01:00Z to 2026-01-01T10:00:00Z"):
        plant().monitor.label(Label("old", START - 9000, START - 8000, {"bearing": True}))


def test_an_order_over_healthy_time_does_not_make_health_a_fault():
    rig = plant()
    taught(rig, shifts={})
    rig.run(2000)
    assert rig.raised() == []
    assert rig.monitor.counters["labels_without_signal"] == 1


def test_a_rough_interval_teaches_only_its_faulty_part():
    rig = plant()
    start, _ = rig.run(200)
    _, end = rig.run(40, **BEARING)
    rig.run(200)
    rig.monitor.label(Label("rough", start, end + 6000, {"bearing": True}))
    rig.raised(), rig.run(2000)
    assert rig.raised() == []
    assert names(rig, BEARING) == ["bearing"]


@pytest.mark.parametrize("saved_after", [None, 0, 2])
def test_a_label_is_learnt_after_a_restart_whenever_the_model_was_saved(tmp_path, saved_after):
    history = SqliteHistory(tmp_path / "history.db", 2**24)
    rig = plant(history)
    saved = {part: rig.monitor.save(part) for part in Monitor.PARTS}
    taught(rig)
    if saved_after is not None:
        for _ in range(saved_after):
            rig.run(1)
        saved = {part: rig.monitor.save(part) for part in Monitor.PARTS}
    history.close()
    rig.monitor = Monitor(rig.monitor.settings, SqliteHistory(tmp_path / "history.db", 2**24), saved=saved)
    assert names(rig, BEARING) == ["bearing"]


@pytest.mark.parametrize(("before", "frames"), [(600, 1), (600, 2000), (0, 60)])
def test_frames_that_only_ever_say_true_do_not_make_health_a_fault(before, frames):
    rig = Rig(Monitor(settings(labels=["bearing", "leak"]), SqliteHistory(None, 2**24)))
    if before:
        rig.run(before)
    rig.run(frames, [1, np.nan], **BEARING), rig.run(100)
    assert rig.monitor.state().alarms == []
    assert names(rig, BEARING) == ["bearing"]


def test_a_fault_is_named_when_each_frame_carries_one_channel():
    rig = Rig(Monitor(settings(labels=["bearing"]), SqliteHistory(None, 2**24)))
    whole = rig.readings
    rig.readings = lambda count, **shifts: np.where(
        np.arange(count)[:, None] % 4 == np.arange(4), whole(count, **shifts), np.nan
    )
    rig.run(600), taught(rig)
    assert names(rig, BEARING) == ["bearing"]


def test_a_fault_that_kept_coming_on_the_first_day_is_learnt_from_one_order():
    rig = Rig(Monitor(settings(labels=["bearing"], baseline={}), SqliteHistory(None, 2**24)))
    for _ in range(5):
        rig.run(60, **BEARING), rig.run(70)
    taught(rig)
    assert names(rig, BEARING) == ["bearing"]


def test_a_reported_stretch_is_left_out_of_the_baseline_and_made_up_for():
    rig = Rig(Monitor(settings(labels=["bearing"]), SqliteHistory(None, 2**24)))
    rig.run(100)
    rig.monitor.label(Label("wo", *rig.run(280, **BEARING), {"bearing": True}))
    assert rig.monitor.state().progress == 0.25
    rig.run(300), rig.run(30, vib=12)
    assert "abnormal" in rig.raised()


def test_a_label_that_returns_to_the_config_is_relearnt_from_its_orders():
    rig = plant()
    taught(rig), rig.run(50)
    rig.monitor = rig.monitor.reconfigured(settings(labels=["leak"])).reconfigured(rig.monitor.settings)
    assert names(rig, BEARING) == ["bearing"]


def test_a_backlog_of_orders_is_learnt_to_the_last_in_bounded_memory():
    rig = plant()
    last = Label("last", *rig.run(60, **BEARING), {"bearing": True})
    empty = len(rig.monitor.save("learning"))
    for number in range(100):
        rig.monitor.label(Label(f"check-{number}", START, START + 600, {"leak": False}))
    rig.monitor.label(last)
    assert len(rig.monitor.save("learning")) < empty + 500_000
    rig.monitor.finish_training()
    assert names(rig, BEARING) == ["bearing"]


def test_the_run_up_brings_the_alarm_forward_with_or_without_a_horizon():
    def frames_to_name(horizon):
        rig = plant(horizon=horizon)
        wear = np.linspace(0, 4, 600)[:, None] * [0, 1, 0, 0]
        rig.send(rig.readings(600) + wear)
        failure = rig.now
        rig.run(1000)
        rig.monitor.label(Label("wo", failure - 600, failure, {"bearing": True}))
        rig.run(100)
        return rig.send(rig.readings(600) + wear).decisions[:, 0].argmax()

    assert 0 < frames_to_name("10h") < 300 and 0 < frames_to_name(0) < 300


def test_a_model_moves_to_a_sister_with_other_levels():
    rig = plant()
    taught(rig), rig.run(50)
    for frames_before in (0, 600):
        sister = Rig(Monitor(rig.monitor.settings), 1, LEVELS + np.array([8, 1.5, -30, 2]))
        if frames_before:
            sister.run(frames_before)
        sister.monitor.adopt(from_bytes(rig.monitor.model.to_bytes(compact=True)))
        sister.run(600)
        assert sister.raised() == []
        assert names(sister, BEARING) == ["bearing"]


def test_a_mismatched_model_is_refused_by_name():
    other = Monitor(settings(channels=["temp", "rpm"], labels=["bearing", "leak"])).model
    with pytest.raises(
        InputError, match="only in the model: rpm; channels only on the asset: amps, flow, vib"
    ):
        plant().monitor.adopt(other)


def test_faults_are_still_named_after_a_rebaseline_at_a_new_level():
    rig = plant()
    taught(rig), rig.run(50), rig.monitor.rebaseline(), rig.raised()
    rig.levels = LEVELS + np.array([3, 1, 0, 0])
    rig.run(600)
    assert rig.raised() == []
    assert names(rig, BEARING) == ["bearing"]


def test_a_first_baseline_full_of_faults_does_not_magnify_a_later_one():
    rig = Rig(Monitor(settings(labels=["bearing", "leak"], baseline={}), SqliteHistory(None, 2**24)))
    rig.run(300)
    order = Label("wo", *rig.run(400, vib=12), {"bearing": True})
    rig.run(3000), rig.monitor.label(order), rig.run(100), rig.monitor.rebaseline()
    rig.raised(), rig.run(3000)
    assert rig.raised() == []


def test_a_model_moves_to_a_sister_whose_sensors_have_another_gain():
    rig = plant()
    taught(rig), rig.run(50)
    sister = Rig(Monitor(rig.monitor.settings), 1)
    sister.send(sister.readings(600) / 10)
    sister.monitor.adopt(from_bytes(rig.monitor.model.to_bytes()))
    sister.send(np.vstack([sister.readings(300), sister.readings(40, **BEARING)]) / 10)
    assert {(event.alarm, event.frame >= 900) for event in sister.events} == {
        ("abnormal", True),
        ("bearing", True),
    }
