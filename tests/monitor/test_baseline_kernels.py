"""The baseline's kernels, against plain NumPy versions of what they should compute."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.conditions_kernel import CLOCK, Conditions
from agent.monitor.baseline.expectation import fit_expectation
from agent.monitor.baseline.limits import Limits, fit_relations
from agent.monitor.baseline.steps import Steps
from agent.monitor.baseline.tracker_kernel import Tracker
from agent.monitor.signals.checks import Checked
from agent.monitor.signals.gate_kernel import STOPPED


def believed(value, level, troubled, cut, reach, novelty):
    standing = level * troubled
    value = np.where((standing != 0) & (novelty > 10), standing, standing + (value - standing) / novelty)
    low = np.minimum(np.minimum(level, 0) - reach, 2.5 * cut)
    value = value.clip(low, np.maximum(np.maximum(level, 0) + reach, 2.5 * cut))
    return value, np.where(np.abs(value - level) >= 0.999 * reach, value, 0)


def naive_scores(departures, novelty, steps, steady, limits):
    size = departures.shape[1]
    averages, sums, cut = np.zeros((5, size)), np.zeros((2, size)), np.zeros((2, size))
    count, waited, previous, troubled = np.zeros((4, size))
    passed, scores = 0, []
    for departure, widening, step, counts in zip(departures, novelty, steps, steady, strict=True):
        there = ~np.isnan(departure)
        if counts:
            known = np.where(there, departure, averages[0])
            for gone in np.flatnonzero(~there):
                known[gone] -= known @ limits.relations[:, gone] / limits.relations[gone, gone]
            for kind, value in enumerate((known, known @ limits.relations)):
                value, far = believed(
                    value, averages[3 * kind], troubled, cut[kind], limits.reach[kind], widening
                )
                sums[kind, there], cut[kind, there] = (sums[kind] + value)[there], far[there]
            passed, count = passed + step, count + there
        ends = passed >= 0.999
        level, unexplained = sums / np.maximum(count, 1)
        change = np.minimum((level - previous) ** 2, 2.5 * (limits.roughness + limits.widths[1, 4]) ** 2)
        values = np.array([level, level, level, unexplained, change if ends else averages[4]])
        span = np.maximum(passed + waited, 1)
        weights = np.minimum(span / np.c_[[4, 20, 480, 4, 12]], 1 / np.c_[[4, 12, 24, 4, 12]])
        now = averages + min(passed, 1) * weights * (values - averages)
        for test in (1, 2):
            low, high = now[test - 1] - limits.slack[test - 1], now[test - 1] + limits.slack[test - 1]
            now[test] = now[test].clip(np.minimum(low, 0), np.maximum(high, 0))
        now = np.where(count > 0, now, averages)
        tests = np.vstack([now[:4], np.sqrt(now[4]) - limits.roughness])
        scores.append((np.abs(tests) / np.where(tests > 0, limits.widths[1], limits.widths[0])).max(axis=0))
        if ends:
            troubled = (scores[-1] > 1) | ((troubled > 0) & (scores[-1] > 0.5))
            averages, previous = now, np.where(count > 0, level, previous)
            waited, passed = np.where(count > 0, 0, waited + passed), 0
            sums, count = np.zeros((2, size)), np.zeros(size)
    return np.array(scores)


@pytest.mark.parametrize("step", [0.07, 1 / 3, 1, 20])
def test_the_tracker_scores_as_its_naive_twin(step):
    rng, count, size = np.random.default_rng(0), 1500, 4
    departures = rng.standard_normal((count, size)) + rng.standard_normal((count, 1))
    relations = fit_relations(departures)
    departures[400:700, 0] += 12
    departures[900:1000, 1] *= 9
    departures[rng.random((count, size)) < 0.003] = 1e6
    departures[rng.random((count, size)) < [0, 0.05, 0.05, 0.7]] = np.nan
    novelty = np.select([rng.random(count) < 0.05, rng.random(count) < 0.2], [30, 2.5], 1)
    steady, steps = rng.random(count) > 0.05, step * rng.uniform(0.5, 1.5, count)
    widths, ones = rng.uniform(1, 3, (2, 5, size)), np.ones(size)
    widths[0, 4] = np.inf
    limits = Limits(
        ones,
        widths,
        1.4 * ones,
        ones,
        ones / 30,
        rng.uniform(3, 6, (2, size)),
        np.full((2, size), 0.6),
        relations,
        np.empty((0, size + 1)),
    )

    names, zeros = list("abcd"), np.zeros(count)
    frames = Checked.steady(zeros, 0, departures)
    frames.phases[~steady] = STOPPED
    findings, ended, conditions = (
        np.zeros((4, count, size)),
        Steps.blank(names, count),
        np.zeros((count, 4, size + 1)),
    )
    Tracker(limits, ChannelState(names), np.zeros(2), 1).track(
        frames,
        steps,
        zeros + 1,
        conditions,
        np.zeros((count, size)),
        novelty,
        findings,
        ended.stamps,
        ended.values,
        0,
    )
    assert findings[0].max() > 3
    np.testing.assert_allclose(
        findings[0], naive_scores(departures, novelty, steps, steady, limits), rtol=1e-6, atol=1e-9
    )


@pytest.mark.parametrize(
    ("steady", "hours"), [([1, 2, 2, 9, 10], [0, 1, 7, 8, 9]), ([1, 2, 2, 3, 4], [0, 1, 7, 3, 4])]
)
def test_a_gap_ages_the_asset_once_and_only_if_it_is_borne_out(steady, hours):
    frames = Checked.steady(3600.0 * np.array(steady), 3600, np.zeros((5, 1)))
    frames, ages = replace(frames, gaps=3600.0 * np.array([0, 1, 6, 1, 1])), np.empty(5)
    conditions = Conditions(np.full((5, 2), np.nan), np.zeros(CLOCK), 86400, 400)
    conditions.advance(frames, np.empty(5), ages, np.empty((5, 4, 2)))
    assert (ages / 3600).tolist() == hours


def test_the_lags_follow_the_median_of_three_readings_and_cool_in_a_gap():
    rng, count = np.random.default_rng(0), 40
    readings, running = rng.standard_normal((count, 2)), np.arange(count) % 13 < 10
    ts = 1e9 + 600.0 * np.arange(count) + 7200 * (np.arange(count) >= 25)
    steps, ages, out = np.empty(count), np.empty(count), np.empty((count, 4, 3))
    frames = replace(Checked.steady(ts, 600, readings), gaps=np.diff(ts, prepend=ts[0]))
    frames.phases[~running] = STOPPED
    Conditions(np.full((5, 3), np.nan), np.zeros(CLOCK), 86400, 400).advance(frames, steps, ages, out)
    seconds = np.c_[[900, 3600, 18000]]
    weights, lags, warmth, seen = 1 - np.exp(-600 / seconds), np.full((3, 2), np.nan), 1, []
    for row in range(count):
        if running[row]:
            seen.append(readings[row])
            early = np.maximum(weights, 600 / (ts[row] - ts[0] + 600))
            median = np.median(seen[-3:], axis=0) if len(seen) > 2 else np.nan
            lags = np.where(np.isnan(lags), median, lags + early * (median - lags))
        warmth = warmth * np.exp(-(7800 - 3 * 600) * (row == 25) / seconds)
        warmth = warmth + weights * (running[row] - warmth)
        np.testing.assert_allclose(out[row], [[*seen[-1], running[row]], *np.hstack([lags, warmth])])
    np.testing.assert_allclose([steps, ages], [np.full(count, 600 / 180), ts - ts[0]])


def test_each_channel_is_a_ridge_regression_on_its_own_rows_and_novelty_is_leverage():
    rng, count = np.random.default_rng(0), 300
    conditions, context = rng.normal(50, 5, (count + 20, 4, 5)), np.array([0, 2])
    conditions[count:] += 12
    readings = conditions[:count, 1, :4] @ rng.standard_normal((4, 4)) + rng.standard_normal((count, 4))
    readings[rng.random((count, 4)) < [0, 0, 0.3, 0.6]] = np.nan
    expected, novelty = fit_expectation(conditions[:count], context, readings)(conditions)

    now = conditions[:count, 0, context]
    spread = np.sqrt(((conditions[:count, :, context] - now.mean(axis=0)) ** 2).mean(axis=(0, 1)))
    scaled = (conditions[:, :, context] - now.mean(axis=0)) / spread
    bends = (conditions[:, 1, context] - np.sort(now, axis=0)[269]).clip(0) / spread
    terms = np.hstack([scaled.reshape(-1, 8), bends, 2 * conditions[:, 1:, -1]])
    # A term's penalty grows as its channel varies less for its size; scale the terms to match.
    origins = np.array([*[now.mean(axis=0)] * 4, np.sort(now, axis=0)[269]])
    still = np.append((0.005 * origins / spread) ** 2, [1e-4] * 3)
    terms, penalty = terms / np.sqrt((0.007 + still) * count + 1), 1
    for channel, column in enumerate(readings.T):
        rows = np.flatnonzero(~np.isnan(column))
        np.testing.assert_allclose(
            expected[:, channel], Ridge(penalty).fit(terms[rows], column[rows]).predict(terms), atol=1e-7
        )
    centred = terms[:, :10] - terms[:count, :10].mean(axis=0)
    inverse = np.linalg.inv(centred[:count].T @ centred[:count] + penalty * np.eye(10))
    leverage = np.einsum("ni,ij,nj->n", centred, inverse, centred)
    familiar = np.sort(leverage[:count])[270] + 1 / count
    np.testing.assert_allclose(novelty, np.sqrt((leverage / familiar).clip(1)))
