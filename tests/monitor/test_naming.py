"""One work order teaches a name, which goes to that fault and to no other trouble."""

import gzip
import shutil
import tomllib
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from agent.monitor.faults.labels import Label
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.store.history import SqliteHistory
from ihomer_lite import LEARNERS, StoredModel
from ihomer_lite.signatures import Signatures
from tests.released.machine import HIGH, LOW, Machine
from tests.support.monitors import CHANNELS, LEVELS, SIGMAS
from tests.support.naming import BEARING, FAULTS, LEAK, UNKNOWN, Workshop, taught


def verdicts(shop):
    return [shop.names(**shifts) for shifts in (BEARING, LEAK, UNKNOWN)]


RIGHT = [{"bearing"}, {"leak"}, set()]


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_fault_gets_its_own_name_and_an_unknown_trouble_none(learner):
    shop = taught(learner={"name": learner, "memory_budget": 2**18})
    assert shop.alarms(**BEARING) == {"abnormal", "bearing"}
    assert shop.names(**LEAK) == {"leak"}
    for unknown in (UNKNOWN, {"vib": -12}, {"amps": 12, "temp": -12}):
        assert shop.alarms(**unknown) == {"abnormal"}
    assert shop.names(**BEARING, **LEAK) == {"bearing", "leak"}
    assert shop.monitor.model.nbytes <= 2**18


@pytest.mark.parametrize("strength", [6, 40])
def test_a_fault_is_named_once_at_another_strength(strength):
    shop = taught()
    shop.raised()
    shop.run(300, vib=strength)
    shop.run(200)
    assert [change for alarm, change in shop.changes() if alarm in FAULTS] == ["raised", "cleared"]


def test_a_name_outlasts_an_unknown_trouble_that_joins_it():
    shop = taught()
    shop.run(80, **BEARING)
    shop.run(80, **BEARING, **UNKNOWN)
    assert [change for change in shop.changes() if change[0] in FAULTS] == [("bearing", "raised")]


def test_a_name_is_held_while_the_machine_runs_in_a_regime_that_does_not_show_it():
    shop = Workshop(regime={"channel": "amps", "edges": [16], "settle": 0})
    shop.run(800, amps=20)
    shop.teach("bearing", **BEARING)
    shop.raised()
    for _ in range(3):
        shop.run(40, **BEARING), shop.run(40, amps=20)
    shop.run(200)
    assert [change for alarm, change in shop.changes() if alarm == "bearing"] == ["raised", "cleared"]


def test_a_fault_too_slight_for_abnormal_raises_no_alarm_by_itself():
    shop = Workshop(baseline={"duration": 0, "frames": 400, "sensitivity": 0.1})
    shop.teach("bearing", vib=4.5)
    shop.raised()
    assert shop.send(shop.readings(80, vib=4.5)).decisions[:, 0].mean() > 0.5
    assert shop.raised() == []


def test_one_odd_frame_on_the_date_of_an_order_is_no_episode():
    shop = Workshop()
    shop.interval = 3600
    shop.run(100)
    day = shop.now
    shop.run(10), shop.run(1, vib=12), shop.run(100)
    shop.monitor.label(Label("wo", day, day + 86399, {"bearing": True}))
    assert shop.monitor.label_report("wo").outcome == "nothing"


def test_a_trouble_that_outlasts_a_repair_is_no_part_of_its_lesson():
    shop = Workshop()
    times = shop.run(120, vib=24, flow=-12)
    shop.run(120, vib=12), shop.run(200)
    shop.order(times, "leak")
    assert shop.names(vib=12, flow=-12) == {"leak"}
    (direction,) = (signatures := shop.monitor.model.extra(Signatures)).directions[
        signatures.faults.any(axis=1)
    ]
    assert direction[::2] == pytest.approx([0, 1, -1, 0], abs=0.2)


def test_an_order_that_omits_a_usual_companion_does_not_unteach_it():
    shop = Workshop()
    for faults in (("bearing", "leak"), ("bearing", "leak"), ("bearing",)):
        shop.teach(*faults, **BEARING, **LEAK)
    assert shop.names(**BEARING, **LEAK) == {"bearing", "leak"}
    assert shop.send(shop.readings(80, **BEARING, **LEAK)).probabilities[40:, 1].mean() > 0.85


def test_a_companion_is_not_named_where_its_symptoms_were_absent_too():
    shop = Workshop()
    for _ in range(2):
        shop.teach("bearing", "leak", **BEARING, **LEAK)
    shop.teach("bearing", **BEARING)
    assert shop.names(**BEARING, **LEAK) == {"bearing", "leak"}
    assert shop.names(**BEARING) == {"bearing"}


def test_two_orders_for_one_trouble_teach_both_names_until_one_is_retracted():
    shop = Workshop()
    times = shop.trouble(**BEARING, **LEAK)
    shop.order(times, "bearing")
    second = shop.order(times, "leak")
    assert shop.names(**BEARING, **LEAK) == {"bearing", "leak"}
    shop.monitor.retract(second.id)
    assert shop.names(**BEARING, **LEAK) == {"bearing"}


def test_a_lesson_holds_under_another_load():
    shop = Workshop(sound=1, context=["amps"])

    def run(count, load, **shifts):
        loads = load + shop.rng.uniform(-5, 5, count)
        start = shop.now + shop.interval
        shop.send(shop.readings(count, **shifts) + SIGMAS * loads[:, None] * [0.8, 0.3, -1, 1])
        return start, shop.now

    for load in [0, 30, 15, -15] * 5:
        run(40, load)
    times = run(80, -15, **BEARING)
    run(160, -15)
    shop.order(times, "bearing")
    shop.raised()
    run(200, 30)
    assert shop.raised() == []
    run(80, 30, **BEARING)
    assert set(shop.raised()) == {"abnormal", "bearing"}


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("history", [True, False])
def test_a_pushed_model_names_faults_in_other_units(compact, history):
    class Imperial(Workshop):
        def readings(self, count, **shifts):
            return super().readings(count, **shifts) * [1.8, 0.039, 4.4, 1] + [32, 0, 0, 5]

    shop = Imperial(seed=1, sound=1)
    if not history:
        shop.monitor = Monitor(shop.monitor.settings)
    shop.monitor.adopt(StoredModel(taught().monitor.model.to_bytes(compact)))
    shop.run(800)
    assert shop.raised() == []
    assert verdicts(shop) == RIGHT


def test_what_a_pushed_model_knows_outlasts_a_retracted_order_of_the_same_id():
    shop = Workshop(seed=1)
    shop.monitor.adopt(StoredModel(taught().monitor.model.to_bytes()))
    label = shop.teach("bearing", **UNKNOWN)
    assert verdicts(shop) == [{"bearing"}, {"leak"}, {"bearing"}]
    shop.monitor.retract(label.id)
    assert verdicts(shop) == RIGHT


@pytest.mark.parametrize(
    ("failure", "channel"), [("silent", "temp"), ("silent", "flow"), ("stuck", "flow"), ("slow", "flow")]
)
def test_a_failing_sensor_neither_hides_nor_invents_a_name(failure, channel):
    shop, column = taught(), CHANNELS.index(channel)
    sound = shop.readings

    def readings(count, **shifts):
        values = sound(count, **shifts)
        kept = np.arange(count) % 10 == 0 if failure == "slow" else np.zeros(count, bool)
        values[~kept, column] = LEVELS[column] if failure == "stuck" else np.nan
        return values

    shop.readings = readings
    assert shop.names() == set()
    assert shop.names(**BEARING) == {"bearing"}
    assert shop.names(amps=12) == set()
    assert shop.names(**LEAK) == ({"leak"} if channel == "temp" or failure == "slow" else set())


def test_names_follow_an_order_that_is_amended_retracted_and_sent_anew():
    shop = Workshop()
    label = shop.teach("bearing", **BEARING)
    shop.teach("leak", **LEAK)
    shop.monitor.amend(replace(label, labels={"clog": True}))
    assert verdicts(shop) == [{"clog"}, {"leak"}, set()]
    shop.monitor.retract(label.id)
    assert verdicts(shop) == [set(), {"leak"}, set()]
    shop.order(label.span, "bearing")
    assert verdicts(shop) == RIGHT
    assert shop.advisories == []


def test_a_dismissed_name_stays_away_from_that_trouble_only():
    shop, lookalike = taught(), {"vib": 12, "temp": 4}
    shop.run(80, **lookalike)
    assert "bearing" in shop.raised()
    shop.monitor.label(Label("no", shop.now - 79 * shop.interval, shop.now, {"bearing": False}))
    shop.run(160)
    assert shop.names(**lookalike) == set()
    assert verdicts(shop) == RIGHT


def test_a_dismissed_name_stays_off_its_trouble_until_that_is_undone():
    shop = taught()
    shop.run(80, **BEARING)
    assert "bearing" in shop.raised()
    shop.monitor.dismiss("bearing")
    for _ in range(2):
        shop.restart()
        shop.run(100, **BEARING)
    assert "bearing" not in shop.raised()
    shop.monitor.undo()
    shop.run(60, **BEARING)
    assert "bearing" in shop.raised()
    shop.run(200)
    assert verdicts(shop) == RIGHT


def test_recall_bias_and_thresholds_move_how_soon_growing_wear_is_named():
    def named_at(**keys):
        shop = taught(**keys)
        shop.send(shop.readings(400) + np.outer(np.linspace(0, 12, 400), SIGMAS * [0, 1, 0, 0]))
        (rise, *_) = [event.frame for event in shop.events if getattr(event, "alarm", "") == "bearing"]
        return rise

    eager, wary = (named_at(learner={"memory_budget": 2**19, "recall_bias": bias}) for bias in (1, -1))
    low, high = (named_at(thresholds={"bearing": threshold}) for threshold in (0.1, 0.9))
    assert eager < named_at() < wary
    assert low < named_at() < high


@cache
def life(batch, restarts):
    """Everything that a machine reports while orders come and go."""
    shop, found = Workshop(sound=1), []

    def run(count, labels=np.nan, **shifts):
        start, readings = shop.now + shop.interval, shop.readings(count, **shifts)
        for first in range(0, count, batch):
            found.append(shop.send(readings[first : first + batch], labels).probabilities)
        if restarts:
            shop.restart()
        return start, shop.now

    run(200)
    early = run(40, **BEARING)
    run(60)
    shop.monitor.label(Label("early", *early, {"bearing": True}))
    for count in (5, 90, *[10] * 8, 200):  # The first baseline is completed among these.
        run(count)
    leak = run(60, **LEAK)
    run(70)
    shop.monitor.label(Label("leak", leak[1], leak[1], {"leak": True}))
    for count, shifts in ((3, {}), (30, BEARING), (30, BEARING | LEAK), (50, {}), (7, LEAK)):
        run(count, **shifts)
    for name in ("leak", "early"):
        shop.monitor.retract(name)
    run(9, **LEAK)
    shop.monitor.amend(Label("leak", *leak, {"clog": True}))
    run(40, **LEAK)
    run(20, [1, np.nan, np.nan], **BEARING)
    run(60)
    return np.vstack(found), shop.events


@pytest.mark.parametrize(("batch", "restarts"), [(1, False), (1000, True)])
def test_names_depend_neither_on_batches_nor_on_restarts(batch, restarts):
    (probabilities, events), expected = life(batch, restarts), life(1000, False)
    assert {"bearing", "leak", "clog"} <= {getattr(event, "alarm", "") for event in events}
    np.testing.assert_allclose(probabilities, expected[0], atol=1e-9)
    assert events == expected[1]


@pytest.mark.parametrize(
    "channels", [CHANNELS[::-1], CHANNELS[:3], ["extra", *CHANNELS]], ids=["reordered", "removed", "added"]
)
def test_names_outlast_a_change_of_channels(channels):
    shop = taught()
    shop.restart(channels=channels)
    four = shop.readings

    def readings(count, **shifts):
        values = dict(zip(CHANNELS, four(count, **shifts).T, strict=True))
        return np.column_stack([values.get(name, shop.rng.normal(7, 1, count)) for name in channels])

    shop.readings = readings
    assert verdicts(shop) == RIGHT
    shop.teach("clog", **UNKNOWN)
    assert verdicts(shop) == [{"bearing"}, {"leak"}, {"clog"}]


def test_names_outlast_a_change_of_labels():
    shop = taught()
    shop.restart(labels=["leak", "heat"])
    assert verdicts(shop) == [set(), {"leak"}, set()]
    shop.teach("heat", **UNKNOWN)
    assert verdicts(shop) == [set(), {"leak"}, {"heat"}]
    shop.restart(labels=["heat", "bearing", "leak"])
    assert verdicts(shop) == [{"bearing"}, {"leak"}, {"heat"}]


@pytest.mark.parametrize("frames_first", [True, False])
def test_labelled_frames_and_orders_teach_side_by_side(frames_first):
    shop = Workshop()

    def label_frames():
        for _ in range(2):
            shop.run(60, [np.nan, 1, np.nan], **LEAK)
            shop.run(160, [np.nan, 0, np.nan])

    lessons = [label_frames, lambda: shop.teach("bearing", **BEARING)]
    for lesson in lessons if frames_first else lessons[::-1]:
        lesson()
    assert shop.names(**BEARING) == {"bearing"}
    assert shop.names(**LEAK) == {"leak"}
    assert "bearing" not in shop.names(**UNKNOWN)


def test_a_few_labelled_frames_do_not_let_a_name_go_to_unknown_troubles():
    shop = taught()
    shop.run(5, [1, np.nan, np.nan], **BEARING)
    shop.run(160)
    assert verdicts(shop) == RIGHT
    assert shop.names(vib=12, temp=-30, amps=30) == set()


def test_frames_teach_a_fault_another_look_than_its_order_did():
    shop = taught()
    for _ in range(2):
        shop.run(60, [1, np.nan, np.nan], **UNKNOWN)
        shop.run(160, [0, np.nan, np.nan])
    assert verdicts(shop) == [{"bearing"}, {"leak"}, {"bearing"}]


def test_a_fault_that_shows_in_a_category_alone_is_named():
    class WithStatus(Workshop):
        def readings(self, count, state=0, **shifts):
            return np.column_stack([super().readings(count, **shifts), np.full(count, state)])

    shop = WithStatus(channels=[*CHANNELS, "state"], categories={"state": ["ok", "tripped"]})
    shop.teach("bearing", **BEARING)
    shop.teach("clog", state=1)
    sister = WithStatus(seed=1, **shop.keys)
    sister.monitor.adopt(StoredModel(shop.monitor.model.to_bytes()))
    for each in (shop, sister):
        assert [each.names(**x) for x in ({"state": 1}, BEARING, UNKNOWN)] == [{"clog"}, {"bearing"}, set()]


@pytest.mark.parametrize(("width", "budget"), [(60, 2**18), (300, 2**22)])
def test_a_wide_asset_has_room_for_signatures(width, budget):
    class Wide(Workshop):
        def readings(self, count, columns=()):
            return self.rng.normal(50, 1, (count, width)) + 15 * np.isin(np.arange(width), columns)

    shop = Wide(sound=500, channels=[f"c{n}" for n in range(width)], learner={"memory_budget": budget})
    shop.teach("bearing", columns=[0, 1])
    assert shop.names(columns=[0, 1]) == {"bearing"}
    assert shop.names(columns=[0, 20, 21]) == set()
    assert shop.monitor.model.nbytes <= budget


def test_signatures_without_an_episode_leave_the_names_to_the_model():
    model = taught().monitor.model
    model.attach(model.extra(Signatures).within(0))
    shop = Workshop(seed=1, sound=1)
    shop.monitor = Monitor(shop.monitor.settings)
    shop.monitor.adopt(StoredModel(model.to_bytes()))
    shop.run(800)
    assert shop.names(**BEARING) == {"bearing"}


def test_a_released_state_folder_learns_a_new_order_and_keeps_its_old_one(tmp_path):
    v1 = Path(__file__).parents[1] / "released/v1"
    folder = shutil.copytree(v1 / "state/assets/pump1", tmp_path / "pump1")
    asset = tomllib.loads((v1 / "ihomer.toml").read_text())["assets"]["pump1"]
    saved = {part: gzip.decompress((folder / part).read_bytes()) for part in ("signals", "learning")}
    history = SqliteHistory(folder / "history.db", 2**22)
    monitor = Monitor(msgspec.convert(asset, MonitorSettings), history, saved=saved)
    machine = Machine(seed=7, sent=monitor.frames)

    def run(count, load=HIGH, **shifts):
        """Returns the frames' times, and the faults that are named at their end."""
        table = np.array([list(frame.values()) for frame in machine.run(count, load, **shifts)])
        monitor.process(
            Frames(table[:, 0], np.full(count, np.nan), table[:, 1:], np.full((count, 2), np.nan))
        )
        return table[[0, -1], 0].tolist(), set(monitor.state().alarms) & {"bearing", "leak"}

    run(300)
    times, _ = run(80, temp=-15)
    run(200)
    monitor.label(Label("new", *times, {"leak": True}))
    for load in (HIGH, LOW):
        for shifts, named in (({"vib": 2}, {"bearing"}), ({"temp": -15}, {"leak"}), ({"vib": -1}, set())):
            assert run(1500, load)[1] == set()
            assert run(60, load, **shifts)[1] == named
    history.close()
