"""An order on one machine teaches its sisters, whatever becomes of the order afterwards."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.monitor import Monitor
from agent.monitor.saving import Table, pack
from agent.monitor.sisters import MOST_BORROWED, MOST_NAMING, choose, learn_from, lessons_given
from agent.protocol.lessons import exported, imported
from agent.store.history import SqliteHistory
from ihomer_lite.summaries import blended
from tests.support.monitors import LEVELS, START, Rig, settings

KEYS = {"labels": ["bearing", "leak"], "context": [], "learner": {"memory_budget": 2**19}}


def machine(seed, history=None, **keys):
    """Each runs at levels of its own."""
    monitor = Monitor(settings(**KEYS | keys), history or SqliteHistory(None, 2**22))
    rig = Rig(monitor, seed, LEVELS * (1 + seed / 4))
    rig.run(800)
    return rig


def teach(rig, name="wo-1", fault="bearing", **shifts):
    label = Label(name, *rig.run(100, **shifts or {"vib": 12}), {fault: True})
    rig.run(200)
    rig.monitor.label(label)
    rig.monitor.finish_training()
    return label


def names(rig, **shifts):
    rig.monitor.finish_training()
    rig.raised()
    rig.run(60, **shifts)
    rig.run(200)
    return set(rig.raised()) & {"bearing", "leak"}


def share(giver, taker):
    return learn_from(taker.monitor, lessons_given("pump1", giver.monitor))


@pytest.fixture(scope="module")
def lesson():
    giver = machine(0)
    teach(giver)
    return lessons_given("pump1", giver.monitor)[0]


def test_a_sister_follows_an_order_that_is_sent_amended_and_retracted():
    giver, taker = machine(0), machine(1)
    label = teach(giver)
    assert names(taker, vib=12) == set()
    assert share(giver, taker)
    assert not share(giver, taker)
    assert names(taker, vib=12) == {"bearing"}
    assert names(taker, temp=12) == set()

    giver.monitor.amend(replace(label, labels={"leak": True}))
    giver.monitor.finish_training()
    assert share(giver, taker)
    assert names(taker, vib=12) == {"leak"}

    giver.monitor.retract(label.id)
    assert share(giver, taker)
    assert names(taker, vib=12) == set()
    assert taker.monitor.counters["lessons_borrowed"] == 0


def test_two_sisters_with_the_same_order_number_teach_each_other_and_come_to_rest():
    rigs = {"pump1": machine(0), "pump2": machine(1)}
    teach(rigs["pump1"])
    teach(rigs["pump2"], fault="leak", temp=12)

    def one_round():
        changes = []
        for name, other in (("pump1", "pump2"), ("pump2", "pump1")):
            changes.append(learn_from(rigs[name].monitor, lessons_given(other, rigs[other].monitor)))
            rigs[name].monitor.finish_training()
        return changes

    assert [one_round(), one_round()] == [[True, True], [False, False]]
    for rig in rigs.values():
        assert rig.monitor.counters["labels_standing"] == 1
        assert (names(rig, vib=12), names(rig, temp=12)) == ({"bearing"}, {"leak"})


def test_a_lesson_leaves_the_baseline_alone(lesson):
    taker, alone = machine(1), machine(1)
    learn_from(taker.monitor, [lesson])
    outcomes = [rig.send(rig.readings(600, vib=1)) for rig in (taker, alone)]
    np.testing.assert_array_equal(outcomes[0].severity, outcomes[1].severity)


def test_a_denial_or_a_dismissal_gives_no_lesson():
    giver = machine(0)
    teach(giver)
    giver.monitor.label(Label("sound", *giver.run(100), {"bearing": False}))
    giver.run(60, vib=12)
    giver.monitor.dismiss("bearing")
    giver.monitor.finish_training()
    assert giver.monitor.counters["labels_standing"] == 3
    assert [each.heading.label.id for each in giver.monitor.lessons()] == ["wo-1"]


def test_a_lesson_outlasts_a_restart_that_lost_the_model_and_so_does_its_withdrawal(lesson, tmp_path):
    history = SqliteHistory(tmp_path / "h.db", 2**22)
    taker = machine(1, history)

    def restart(*parts):
        nonlocal history
        history.close()
        history = SqliteHistory(tmp_path / "h.db", 2**22)
        saved = {part: taker.monitor.save(part) for part in ("signals", "alarms")} | dict(parts)
        taker.monitor = Monitor(taker.monitor.settings, history, saved=saved)

    learn_from(taker.monitor, [lesson])
    restart()
    assert not learn_from(taker.monitor, [lesson])
    assert names(taker, vib=12) == {"bearing"}
    taught = taker.monitor.save("learning")
    learn_from(taker.monitor, [])
    restart(("learning", taught))
    assert names(taker, vib=12) == set()


@pytest.mark.parametrize(
    ("keys", "objection"),
    [
        ({"labels": ["leak"]}, "labels lack bearing"),
        ({"channels": ["temp", "shake", "flow", "amps"]}, "showed on vib"),
    ],
)
def test_a_sister_without_the_fault_or_its_channel_passes_the_lesson_over(lesson, keys, objection):
    monitor = machine(1, **keys).monitor
    assert not learn_from(monitor, [lesson])
    with pytest.raises(InputError, match=objection):
        monitor.borrow([lesson])


def test_a_sister_with_other_channels_and_labels_besides_learns_it(lesson):
    taker = machine(1, channels=["oil", "vib", "flow", "amps"], labels=["belt", "bearing"])
    assert learn_from(taker.monitor, [lesson])
    assert (names(taker), names(taker, vib=12)) == (set(), {"bearing"})


def test_a_large_fleet_gives_few_names_that_keep_their_places_and_many_run_ups(lesson):
    def of(number, fault="bearing"):
        label = Label("wo-1", START + number, START + number, {fault: True})
        return Heading(f"pump{number}", label, f"{number:024x}", ("vib",), True)

    monitor, first = machine(1).monitor, [replace(of(number), has_run_up=False) for number in range(3)]
    learn_from(monitor, [Lesson(heading, lesson.rows, None) for heading in first])
    chosen = choose(monitor.borrowed, [*first, of(3, "leak"), *map(of, range(4, 1000))])
    naming = [heading.origin for heading in chosen if heading.shown_on]
    assert naming == [f"pump{number}" for number in (2, 1, 0, 999, 998, 997, 3)]
    assert (len(naming), len(chosen)) == (MOST_NAMING + 1, MOST_BORROWED)


def test_a_copy_counts_once_beside_the_sister_s_lesson_and_outlasts_it(lesson):
    taker = machine(1)
    learn_from(taker.monitor, [lesson])
    assert taker.monitor.borrow([imported(exported(lesson, "pi-01/pump1"))])
    assert len(taker.monitor.borrowed.standing()) == 1
    assert learn_from(taker.monitor, [])
    assert names(taker, vib=12) == {"bearing"}


@pytest.mark.parametrize("distinct", [1, 2, 3, 7, 96])
def test_no_row_leaves_as_it_was(distinct):
    rows = np.random.default_rng(distinct).normal(5, 1, (distinct, 6)).astype(np.float32)
    rows[:, -1] = np.nan
    sent = blended(rows[np.arange(96) % distinct])
    assert sent.shape == (96, 6)
    assert np.isnan(sent[:, -1]).all()
    assert np.abs(sent[:, None, :-1] - rows[None, :, :-1]).max(axis=2).min() > 0.02
    np.testing.assert_allclose(sent[:, :-1].mean(axis=0), rows[:, :-1].mean(axis=0), atol=0.6)


def test_a_lesson_that_is_damaged_or_too_large_is_refused(lesson):
    data = exported(lesson, "pi-01/pump1")
    whole = imported(data)
    heading, columns = whole.heading, whole.rows.names
    assert not np.isin(whole.rows.rows, lesson.rows.rows).all(axis=1).any()
    mistakes = [
        replace(whole, rows=None),
        replace(whole, rows=Table(columns, np.ones((97, len(columns))))),
        replace(whole, rows=Table(columns, np.full((9, len(columns)), 1e18))),
        replace(whole, rows=Table(columns, np.full((9, len(columns)), np.nan))),
        replace(whole, heading=replace(heading, origin="pump1")),
        replace(whole, heading=replace(heading, is_copy=False)),
        replace(whole, heading=replace(heading, label=replace(heading.label, labels={"bearing": False}))),
    ]
    for bad in [b"", data[:-9], pack(whole, 2), bytes(5_000_000), msgspec.msgpack.encode([1, {}])]:
        with pytest.raises(InputError):
            imported(bad)
    for mistake in mistakes:
        with pytest.raises(InputError, match="cannot read the lesson"):
            imported(pack(mistake))


def test_a_machine_that_lost_its_model_gives_the_same_lesson_before_any_frame():
    history = SqliteHistory(None, 2**22)
    giver = machine(0, history)
    teach(giver)
    again = Monitor(giver.monitor.settings, history, saved={"signals": giver.monitor.save("signals")})
    again.resume()
    assert again.lesson("wo-1").heading == giver.monitor.lesson("wo-1").heading


def test_a_model_that_labelled_frames_taught_names_a_sisters_fault_too():
    giver, taker = machine(0), machine(1)
    taker.run(100, [np.nan, 1], flow=-12), taker.run(200, [np.nan, 0])
    teach(giver)
    taker.monitor.borrow(giver.monitor.lessons())
    assert (names(taker, vib=12), names(taker, flow=-12)) == ({"bearing"}, {"leak"})
