import numpy as np
import pytest

from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.replay.scorecard import Scorecard
from agent.replay.timeline import MOST_POINTS, Timeline


def test_thinning_keeps_a_one_row_spike_and_a_one_row_fault():
    rows, settings = 20_000, MonitorSettings(channels=["temp"], labels=["leak"])
    readings, labels = np.random.default_rng(0).normal(size=(rows, 1)), np.zeros((rows, 1))
    readings[777], readings[15_001], labels[4321] = 90, -80, 1
    frames = Frames(np.full(rows, np.nan), np.full(rows, np.nan), readings, labels)
    monitor, card, timeline = Monitor(settings), Scorecard(settings, 0, []), Timeline(settings)
    for start in range(0, rows, 999):
        batch = frames[start : start + 999]
        timeline.update(card.update(batch, monitor.process(batch)))

    series, size = timeline.series(), timeline.rows_per_point
    assert len(timeline.first_rows) <= MOST_POINTS
    assert (series["high"][0, 777 // size], series["low"][0, 15_001 // size]) == (90, -80)
    assert np.flatnonzero(series["faults"]).tolist() == [4321 // size]
    assert series["mean"][0, 5] == pytest.approx(readings[5 * size : 6 * size].mean())
    so_far, _ = timeline.micro_f1(window=10)
    assert so_far[2, -1] == pytest.approx(2 / (2 + rows - 1))
