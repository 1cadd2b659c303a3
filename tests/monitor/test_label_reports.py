"""An order's answer, or a later message, says what it taught or why nothing. No order blocks another."""

import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.monitor import Monitor
from agent.store.history import SqliteHistory
from tests.monitor.test_late_labels import BEARING, LEAK, names, plant
from tests.support.monitors import START, Rig, settings

YEAR = 365 * 86400


def send(rig, name, start, end, **faults):
    rig.monitor.label(Label(name, start, end, faults or {"bearing": True}))
    return rig.monitor.label_report(name)


def restart(rig):
    saved = {part: rig.monitor.save(part) for part in Monitor.PARTS}
    rig.monitor = Monitor(rig.monitor.settings, rig.monitor._history, saved=saved)


def later(rig):
    return [(report.id, report.outcome) for report in rig.monitor.take_label_reports()]


def test_the_answer_says_how_many_frames_stood_out_and_where():
    rig = plant()
    report = send(rig, "wo", *rig.run(40, vib=12, flow=-9))
    assert report.outcome == "taught"
    assert report.message.startswith("it teaches bearing from 40 of the 40 frames")
    assert "vib (high), flow (low)" in report.message
    rig.run(100), restart(rig)
    assert (later(rig), rig.monitor.label_report("wo")) == ([], report)


def test_the_answer_says_why_it_taught_nothing():
    rig = plant()
    report = send(rig, "wo", *rig.run(40))
    assert report.outcome == "nothing" and "none of the 40 frames kept for it stood out" in report.message
    assert "absence of leak" in send(rig, "check", START, START + 600, leak=False).message
    rig.monitor.retract("wo")
    assert "retracted" in rig.monitor.label_report("wo").message


def test_an_order_that_waits_for_health_is_a_problem_and_reports_once_across_restarts():
    rig = Rig(Monitor(settings(labels=["bearing"]), SqliteHistory(None, 2**22)), interval=7200)
    report = send(rig, "wo", *rig.run(60, **BEARING))
    assert report.outcome == "pending" and "waits for healthy running" in report.message
    rig.run(14), restart(rig)
    assert "'wo' has taught nothing" in rig.monitor.problems["label waiting"]
    rig.run(100), restart(rig)
    revision = rig.monitor.revision("learning")
    assert later(rig) == [("wo", "taught")] and rig.monitor.revision("learning") > revision
    restart(rig), rig.run(100)
    assert (later(rig), rig.monitor.problems) == ([], {})


def test_each_order_of_a_backlog_is_told_its_outcome():
    rig = plant()
    span = rig.run(60, **BEARING)
    answers = [send(rig, f"wo-{number}", *span) for number in range(40)]
    queued = [report.id for report in answers if report.outcome == "pending"]
    assert queued and "queued" in answers[-1].message
    rig.run(600)
    assert later(rig) == [(name, "taught") for name in queued]


def test_an_open_order_teaches_the_rest_when_it_ends():
    rig = plant()
    report = send(rig, "wo", rig.run(5)[0], rig.now + 60 * 60)
    assert report.outcome == "pending" and "it is open until" in report.message
    rig.run(60, **BEARING), restart(rig), rig.run(100)
    assert later(rig) == [("wo", "taught")]
    assert names(rig, BEARING) == ["bearing"]


@pytest.mark.parametrize("fault", ["leak", "bearing"])
@pytest.mark.parametrize("typos", [1, 3])
def test_an_order_with_a_mistyped_span_blocks_no_other_and_is_a_problem(fault, typos):
    rig = plant()
    span = rig.run(60, **BEARING)
    rig.run(200)
    for number in range(typos):
        typo = send(rig, f"typo-{number}", START - YEAR, START + YEAR, **{fault: True})
        assert typo.outcome == "pending" and "learns nothing until 2027-01-01" in typo.message
    assert send(rig, "good", *span).outcome == "taught"
    assert (names(rig, BEARING), names(rig, LEAK)) == (["bearing"], [])
    assert "'typo-0' calls the machine faulty until 2027" in rig.monitor.problems["label open"]


def test_an_order_that_was_compared_with_a_fault_is_learnt_again_once_that_is_reported():
    rig = Rig(Monitor(settings(labels=["bearing"], baseline={}), SqliteHistory(None, 2**22)))
    first, second = rig.run(60, **BEARING), rig.run(200, **BEARING)
    assert send(rig, "first", *first).outcome == "nothing"
    send(rig, "second", *second), rig.run(300)
    assert sorted(later(rig)) == [("first", "taught"), ("second", "taught")]
    assert names(rig, BEARING) == ["bearing"]


def test_an_order_for_sound_running_on_a_young_asset_keeps_no_other_waiting():
    rig = Rig(Monitor(settings(labels=["bearing", "leak"]), SqliteHistory(None, 2**22)))
    span = rig.run(100, **BEARING)
    send(rig, "wrong", *rig.run(20), leak=True), rig.run(500)
    assert "leak" not in rig.monitor.state().alarms
    send(rig, "wo", span[0], span[1] + 40 * 60), rig.run(600)
    assert "bearing" in names(rig, BEARING)


def test_a_start_that_is_no_date_is_refused():
    with pytest.raises(InputError, match="starts at 20260103, which is not a date"):
        send(plant(), "wo", 20260103, START + 6000)
