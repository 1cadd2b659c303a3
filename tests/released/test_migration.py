"""A baseline of format 1 goes on from its old limits, and then outgrows them."""

import msgspec
import numpy as np

from agent.monitor.baseline.format1 import OldBaseline, migrate
from agent.monitor.monitor import Monitor
from agent.monitor.saved_watch import load_watch
from tests.support.monitors import Rig, settings, wander

DAY = 480  # frames, three minutes apart


def migrated(names, limit=1, lag=0, level=0, correlation=0):
    """Each channel had a mean of 60 and a scale of 1. `limit` and its recent `level` are in scales."""
    size, chosen = len(names), settings(channels=names, baseline={})
    channels, signals, state = np.zeros((6, size)), np.zeros((3, 2 * size)), np.zeros((10, 2 * size))
    channels[0], channels[1], channels[2], signals[1], state[1] = 60, 1, lag, limit, level
    precision = np.linalg.inv(correlation + (1 - correlation) * np.eye(size))
    relations = precision / np.sqrt(np.diag(precision))
    fit = {"names": names, "channels": channels, "signals": signals, "relations": relations}
    regimes = {0: {"groups": [{"fit": fit, "state": state}], "sample": None}}
    old = {"regime": None, "categories": [], "epoch": 0, "regimes": regimes, "references": {}}
    watch = load_watch(Monitor(chosen).save("signals"), chosen)
    watch.baseline = migrate(msgspec.convert(old, OldBaseline), chosen, 180)
    return Rig(Monitor(chosen, saved={"signals": watch.packed()}), interval=180)


def alarms(rig, *departures):
    rig.send(60 + np.column_stack(departures))
    return "abnormal" in rig.raised()


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count)


def test_the_old_limit_holds_at_first_and_fades_as_real_running_is_learnt():
    rig = migrated(["temp"], limit=8)
    assert not alarms(rig, noise(2 * DAY) + 4 * (np.arange(2 * DAY) // 100 == 7))
    assert not alarms(rig, noise(40 * DAY))
    assert alarms(rig, noise(DAY) + 4)


def test_the_old_limit_loses_the_part_that_the_context_explains():
    rig, load = migrated(["load", "temp"], limit=20, correlation=0.99), noise(DAY)
    assert alarms(rig, load, load + 0.14 * noise(DAY, 1) + 8)


def test_a_total_becomes_a_counter_only_if_it_moved_like_one():
    rig = migrated(["energy_total", "particle_count", "temp"], lag=[0.999, 0.2, 0.999])
    assert rig.monitor.state().counters == ["energy_total"]


def test_roughness_is_learnt_from_real_running():
    rig = migrated(["slow", "quick"], limit=4, lag=[0.999, 0])
    assert not alarms(rig, wander(np.random.default_rng(0), DAY, 0.999), noise(DAY, 1))


def test_a_fault_that_stood_is_abnormal_from_the_first_frames():
    assert alarms(migrated(["temp"], level=15), noise(3) + 15)


def test_a_channel_that_drifted_is_still_expected_to():
    assert not alarms(migrated(["temp"], lag=0.9), wander(np.random.default_rng(1), 2 * DAY, 0.9))
