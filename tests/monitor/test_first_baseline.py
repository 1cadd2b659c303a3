"""The first baseline: how long it waits, how much it keeps, and what it makes of little running."""

import numpy as np

from agent.monitor.baseline.first_baseline import rehearse
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import SHORT
from agent.monitor.monitor import Monitor
from tests.support.monitors import Rig, settings, watch


def test_a_long_first_baseline_does_not_grow_without_bound():
    rig, sizes = Rig(Monitor(settings(baseline={"duration": "90d"})), interval=180), []
    for _ in range(2):
        rig.run(15_000)
        sizes.append(len(rig.monitor.save("signals")))
    assert sizes[1] < 1.3 * sizes[0]


def test_a_slow_machine_does_not_make_do_with_a_small_share_of_the_frames_asked_for():
    temp = 60 + np.random.default_rng(0).standard_normal(9 * 24)
    monitor, _ = watch({"temp": temp}, 3600, baseline={"frames": 5000})
    assert monitor.state().condition == "learning"


def test_a_few_brief_runs_are_no_baseline_however_many_frames_they_hold():
    ts = (np.arange(20)[:, None] * 86400.0 + np.arange(0, 600, 10)).ravel()
    monitor, _ = watch({"temp": 60 + np.random.default_rng(0).standard_normal(len(ts))}, ts=1.7e9 + ts)
    assert monitor.state().condition == "learning"


def test_a_channel_that_joins_an_older_baseline_raises_nothing_once_it_is_related_to_the_others():
    rig = Rig(Monitor(settings(baseline={"frames": 150}, context=["amps"])), interval=600)
    rig.run(20 * 144)
    rig.monitor = rig.monitor.reconfigured(settings(baseline={"frames": 150}, context=[]))
    rig.run(40 * 144)
    assert not rig.raised()


def rehearsed(load, temp):
    """The short average of `temp`'s departures over a first baseline."""
    steps = Steps.blank(["load", "temp"], len(load))
    steps.values[:] = np.column_stack([load, temp, np.ones(len(load))])[:, None]
    return rehearse(steps, np.array([0]), np.array([False, True]), 180)[0].slot(1 + SHORT)[:, 1]


def test_a_drift_that_only_coincides_with_the_load_counts_as_error():
    load = np.repeat([0, 1, 0, 1], 100)
    assert np.abs(rehearsed(load, np.repeat([0, 1, 0, 3], 100))).max() > 1.5


def test_a_load_met_only_once_does_not_pass_for_a_large_usual_error():
    load = np.random.default_rng(0).standard_normal(400) + 10 * (np.arange(400) >= 300)
    assert np.abs(rehearsed(load, np.minimum(load, 3))).max() < 2
