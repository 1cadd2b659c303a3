"""Which histories of a channel's level are a lasting step, or the work of a repair."""

import numpy as np
import pytest

from agent.monitor.baseline.conditions_kernel import DAY
from agent.monitor.baseline.known_faults import KnownFaults
from agent.monitor.baseline.level_log import LevelLog
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import AGE, TS

LEAST = np.ones(1)


def logged(*stretches, each_day=4):
    """A stretch is (days, level)."""
    log = LevelLog.empty(["temp"])
    levels = np.concatenate([np.full(int(days * each_day), float(level)) for days, level in stretches])
    for number, level in enumerate(levels, 1):
        steps = Steps.blank(["temp"], 1)
        steps.stamps[:, [TS, AGE]], steps.values[:] = number * DAY / each_day, level
        log.add(steps, np.ones(1))
    return log


def repaired(log, start, end, spans=2):
    """The new level after an order from day `start` to day `end`."""
    found = log.repaired((start * DAY, end * DAY), KnownFaults({}), DAY, spans, LEAST, np.zeros(1))
    return "too soon" if found is None else "none" if np.isnan(found[0]) else found[0]


def test_the_log_stays_small_and_drops_what_is_too_old_to_matter():
    log = logged((200, 0))
    assert log.levels.rows.size < 200
    assert repaired(logged((5, 20), (200, -8)), 4, 5) == "none"


def test_a_channel_that_often_has_no_reading_still_shows_its_step():
    log = logged(*[(1 / 24, np.nan if hour % 6 else 10 * (hour > 480)) for hour in range(1000)], each_day=24)
    assert log.lasting_steps(1000 / 24 * DAY, LEAST) == pytest.approx([10])


@pytest.mark.parametrize(("before", "after", "lasting"), [(0, 10, True), (7, 10, False), (0, 0.5, False)])
def test_a_lasting_step_is_sizeable_and_no_pause_in_a_long_climb(before, after, lasting):
    assert np.isnan(logged((25, before), (22, after)).lasting_steps(46.5 * DAY, LEAST)[0]) != lasting


def test_a_repair_is_judged_on_days_of_running_not_on_its_first_hours():
    assert repaired(logged((5, 20), (1, -8)), 4, 5) == "too soon"
    assert repaired(logged((5, 20), (3, -8)), 4, 5) == -8


def test_a_repair_is_found_though_its_order_was_closed_later():
    assert repaired(logged((5, 20), (5, -8)), 4, 6) == -8


def test_an_earlier_fault_is_not_what_a_repair_is_measured_against():
    assert repaired(logged((2, 50), (8, 20), (3, 20)), 9, 10) == "none"


def test_wear_that_begins_days_after_a_repair_is_not_part_of_its_level():
    assert repaired(logged((5, 20), (3, -8), (10, -4)), 4, 5) == -8


def test_a_level_that_did_not_last_until_a_late_order_is_not_adopted():
    assert repaired(logged((5, 0), (3, -8), (5, 0)), 4, 5) == "none"


def test_a_level_that_the_load_moves_is_adopted_after_a_week_and_wear_is_not():
    uneven = logged((5, 20), *[(0.25, 5), (0.5, 3), (0.25, 1)] * 10)
    assert repaired(uneven, 4, 5) == "none"
    assert repaired(uneven, 4, 5, spans=7) == pytest.approx(3, abs=0.5)
    assert repaired(logged((5, 40), *[(1, day) for day in range(10)]), 4, 5, spans=7) == "none"


def test_a_week_of_faults_that_come_and_go_is_no_level():
    assert repaired(logged((5, 200), *[(0.25, 60), (0.5, 20), (0.25, 0)] * 10), 4, 5, spans=7) == "none"


def test_a_sound_channel_may_move_either_way_in_a_repair():
    assert [repaired(logged((5, 0.3), (3, level)), 4, 5) for level in (-8, 8)] == [-8, 8]
