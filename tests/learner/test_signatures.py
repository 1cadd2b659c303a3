"""Signatures of episodes: their kernels against plain NumPy, their upkeep, and their checkpoints."""

import re
from dataclasses import fields, replace
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

from ihomer_lite import LEARNERS, extras, from_bytes
from ihomer_lite.naming import Namer
from ihomer_lite.signatures import HEALTH, MOST_EPISODES, Signatures
from ihomer_lite.stages.signatures import direction_kernel, naming_kernel, process_kernel, recent_kernel
from ihomer_lite.stages.signatures.recent_kernel import DEPARTURE, LEVEL, PARTS, ROUGHNESS, SIZE

CHANNELS, FAULTS = ("a", "b", "c", "d"), ("wear", "leak")
SHIFTS = {"wear": [10, 5, 0, 0], "leak": [0, 0, -10, 0], "unknown": [0, 0, 0, 10], HEALTH: [0, 0, 0, 0]}


def with_constants(kernel):
    """A compiled kernel hides those that it declares, so they are read from its source."""
    source = Path(kernel.__file__).with_name(kernel.__name__.rpartition(".")[2] + ".py").read_text()
    declared = re.findall(r"(?m)^(\w+) = cython.declare\(cython.\w+, ([\d.e-]+)\)", source)
    return SimpleNamespace(**vars(kernel) | {name: float(value) for name, value in declared})


def described(departures, counted=None, span=4):
    count, width = departures.shape
    out, state = np.empty((count, PARTS, width)), np.full((PARTS, width), np.nan)
    counted = np.ones(count, np.uint8) if counted is None else counted.view(np.uint8)
    recent_kernel.describe(departures, counted, np.full(width, float(span)), state, out)
    return out


def rows(kind, count=96, seed=0):
    return described(np.random.default_rng(seed).normal(SHIFTS[kind], 1, (count, len(CHANNELS))))


@pytest.fixture(scope="module")
def signatures():
    found, healthy = Signatures.empty(), rows(HEALTH, 300)
    for fault in FAULTS:
        found = found.with_episode(fault, [fault], CHANNELS, rows(fault, seed=1), healthy)
    return found.with_episode(HEALTH, (), CHANNELS, healthy, healthy)


def named(signatures, rows, channels=CHANNELS, learnt=0.9):
    probabilities, decisions = np.full((len(rows), 2), learnt), np.ones((len(rows), 2), bool)
    Namer(signatures, channels, FAULTS).name(rows, np.ones(len(rows), bool), probabilities, decisions)
    return probabilities, decisions


def smoothed(values, share, start):
    return lfilter([share], [1, share - 1], values, axis=0, zi=(1 - share) * start[None])[0]


def test_descriptions_are_running_averages_of_compressed_departures():
    k, departures = with_constants(recent_kernel), np.random.default_rng(0).normal(2, 5, (60, 3))
    values, found = k.KNEE * np.arcsinh(departures / k.KNEE), described(departures, span=5)
    steps = np.diff(values, axis=0, prepend=values[:1])
    sizes = smoothed(values**2 + k.LEAST_SIZE, 0.1, np.maximum(values[0] ** 2, 1))
    roughness = smoothed(steps**2 / 2 + k.LEAST_ROUGHNESS, 0.1, np.ones(3))
    np.testing.assert_allclose(found[:, DEPARTURE], values)
    np.testing.assert_allclose(found[1:, LEVEL], smoothed(values, 0.2, values[0])[:-1])
    np.testing.assert_allclose(found[:, SIZE], np.log(sizes))
    np.testing.assert_allclose(found[:, ROUGHNESS], np.log(roughness))


def test_a_description_starts_afresh_after_a_gap_and_passes_over_uncounted_rows():
    rng = np.random.default_rng(0)
    departures, counted = rng.normal(0, 3, (40, 2)), rng.random(40) < 0.7
    np.testing.assert_array_equal(described(departures, counted)[counted], described(departures[counted]))
    departures[20] = np.nan
    np.testing.assert_array_equal(described(departures)[21:], described(departures[21:]))


def test_the_filter_over_processes_is_a_forward_pass_with_students_t(signatures):
    k, s = with_constants(process_kernel), signatures
    sample = np.vstack([rows(kind, 20, seed=2) for kind in SHIFTS])
    values = sample[:, [LEVEL, DEPARTURE]].transpose(0, 2, 1).reshape(len(sample), -1)
    shares, mean, square, expected = np.zeros(3), np.zeros(4), np.ones(4), []
    for row in values:
        own = row - s.centres
        predicted = (own[np.arange(3)[:, None, None], s.parents.astype(int)] * s.weights).sum(axis=2)
        errors = (own[:, 1::2] - predicted) / s.scales
        scores = -(k.FREEDOM + 4) / 2 * np.log1p((errors**2).sum(axis=1) / k.FREEDOM)
        scores -= np.log(s.scales).sum(axis=1)
        shares = (shares + k.SWITCHING * (1 / 3 - shares)) * np.exp(scores / k.TEMPERATURE)
        shares, best = shares / shares.sum(), shares.argmax()
        usual = s.usual[best] + k.LEAST_VARIANCE
        error = errors[best].clip(-k.LARGEST_ERROR, k.LARGEST_ERROR) / np.sqrt(usual)
        mean += (error - mean) / k.SPAN
        square += (error**2 + k.LEAST_VARIANCE / usual - square) / k.SPAN
        far = np.minimum(np.abs(own[best, ::2]) / s.ranges[best], 2 * k.REACH)
        divergence = ((square - 1 - np.log(square - mean**2)) / 2) ** 2 + (far**2 - k.REACH**2).clip(0) / 2
        fit = 1 / (1 + (divergence.sum() / (4 * k.DIVERGENCE + 2 * k.DIVERGENCE_OF_FEW)) ** 4)
        expected.append(fit * shares @ s.faults)
    np.testing.assert_allclose(Namer(s, CHANNELS, FAULTS).resemblance(sample)[0], expected, atol=1e-4)


def test_directions_are_chosen_by_weighted_least_squares_alone_and_in_pairs():
    k, rng = with_constants(direction_kernel), np.random.default_rng(0)
    directions = rng.normal(size=(3, 8))
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    symptoms = rng.uniform(8, 40, (60, 3)) * (rng.random((60, 3)) < 0.5) @ directions + rng.normal(
        size=(60, 8)
    )
    found = np.zeros((60, k.KINDS, 3))
    k.Directions(directions, np.eye(3)).explain(symptoms, found)

    def cost(seen, chosen):
        floor = k.NOISE**2 + (k.LARGEST_SHARE * np.abs(seen).max()) ** 2
        roots, basis = (floor + (k.OWN_SHARE * seen) ** 2) ** -0.5, directions[list(chosen)].T
        strengths = (
            np.linalg.lstsq(basis * roots[:, None], seen * roots, rcond=None)[0] if chosen else np.zeros(0)
        )
        if len(chosen) == 2 and (strengths <= 0).any():
            return np.inf
        predicted = basis @ strengths.clip(0)
        errors = (seen - predicted) ** 2 / (floor + k.OWN_SHARE**2 * (seen * predicted).clip(0))
        return (errors - 1).clip(0).sum() + [0, k.PRICE, k.PRICE + k.SECOND_PRICE][len(chosen)]

    for seen, chances in zip(symptoms, found, strict=True):
        costs = {chosen: cost(seen, chosen) for size in range(3) for chosen in combinations(range(3), size)}
        unknown = min(k.UNKNOWN, k.PRICE + k.UNEXPLAINED * costs[()])
        for fault in range(3):
            without = min(unknown, *(cost for chosen, cost in costs.items() if fault not in chosen))
            for kind, size in ((k.ALONE, 1), (k.IN_PAIR, 2)):
                least = min(cost for chosen, cost in costs.items() if fault in chosen and len(chosen) == size)
                expected = expit((without - least) / 2) * (costs[()] >= 1)
                assert chances[kind, fault] == pytest.approx(expected, abs=1e-6)
    assert (found[:, [k.ALONE, k.IN_PAIR]] > 0.5).any(axis=(0, 2)).all()


def test_a_name_is_a_smoothed_chance_with_hysteresis():
    k, rng, count = with_constants(naming_kernel), np.random.default_rng(0), 300
    by_process, learnt = rng.random((2, count, 1)) ** 2
    counted, probabilities = np.ones(count, np.uint8), np.hstack([np.full((count, 1), 7.0), learnt])
    decisions, nothing = np.zeros((count, 2), np.uint8), np.zeros((count, direction_kernel.KINDS, 1))
    state, columns = np.zeros((2, 1)), np.array([1], np.intp)
    k.name(by_process, np.ones(count), nothing, counted, columns, 0.5, state, probabilities, decisions)
    support = k.LEAST_SUPPORT_OF_PROCESS + (1 - k.LEAST_SUPPORT_OF_PROCESS) * learnt
    chances = np.maximum(np.sqrt(by_process * support), k.LEAST_SHARE * learnt)
    expected, stands = smoothed(chances, 1 / k.SPAN, np.zeros(1))[:, 0], [False]
    for chance in expected:
        stands.append(chance > 0.5 * (k.KEPT_TO if stands[-1] else 1))
    np.testing.assert_allclose(probabilities, np.column_stack([np.full(count, 7), expected]))
    assert decisions[:, 1].tolist() == stands[1:] != (expected > 0.5).tolist()


@pytest.mark.parametrize("kind", SHIFTS)
def test_a_learner_that_suspects_everything_names_only_what_fits(signatures, kind):
    decisions = named(signatures, rows(kind, seed=5))[1][20:]
    assert (decisions == [fault == kind for fault in FAULTS]).all()


def test_channels_are_matched_by_name(signatures):
    sample = rows("wear", seed=5)
    shuffled = np.ascontiguousarray(sample[:, :, [3, 0, 2, 1, 0]])
    expected = named(signatures, sample)[0]
    np.testing.assert_array_equal(named(signatures, shuffled, ("d", "new", "c", "b", "a"))[0], expected)
    assert named(signatures, sample[:, :, :3].copy(), CHANNELS[:3])[1][20:, 0].all()


@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("value", [0, 1e300, np.inf, np.nan])
def test_odd_episodes_and_rows_give_probabilities(signatures, count, value):
    departures = np.random.default_rng(0).normal(size=(count, 4))
    departures[:, 1:] = value
    odd = described(departures)
    grown = signatures.with_episode("odd", ["leak"], CHANNELS, odd, rows(HEALTH))
    probabilities = named(grown, np.vstack([odd, rows("wear"), odd * np.nan]))[0]
    assert ((probabilities >= 0) & (probabilities <= 1)).all()


def test_a_runaway_has_a_signature_for_each_later_phase_and_loses_them_all_with_its_key(signatures):
    rng = np.random.default_rng(0)
    runaway = described(rng.standard_normal((96, 4)) + np.repeat([0, 20, 200], 32)[:, None] * [1, -1, 1, 1])
    grown = signatures.with_episode("wo", ["leak"], CHANNELS, runaway, rows(HEALTH))
    assert len(grown.keys) == len(signatures.keys) + 3
    assert grown.without(["wo"]).keys == signatures.keys


def test_a_slight_shapeless_change_goes_to_drifted_health_and_not_to_the_mildest_fault():
    rng, healthy = np.random.default_rng(0), rows(HEALTH, 300)
    wandering = described(rng.standard_normal((96, 4)) + np.repeat(rng.normal(0, 2, (8, 4)), 12, axis=0))
    taught = Signatures.empty().with_episode("wo", ["hunting"], CHANNELS, wandering, healthy)
    aged = described(rng.standard_normal((200, 4)) + np.array([1.5, -1.5, 1.5, 1]))
    plain, both = (
        taught.with_episode(HEALTH, (), CHANNELS, healthy, healthy),
        taught.with_health(CHANNELS, healthy),
    )
    before, after = (Namer(x, CHANNELS, ["hunting"]).resemblance(aged)[0].mean() for x in (plain, both))
    assert after < 0.3 < 0.7 < before


def test_a_namer_refuses_no_signature_and_rows_of_another_width(signatures):
    with pytest.raises(ValueError, match="no signature"):
        Namer(signatures.within(0), CHANNELS, FAULTS)
    with pytest.raises(ValueError, match="must have the shape"):
        Namer(signatures, CHANNELS, FAULTS).resemblance(np.zeros((1, PARTS, 3)))


def test_the_commonest_fault_gives_way_first_and_health_last(signatures):
    full, sample = signatures, rows("wear", 8)
    for number in range(MOST_EPISODES):
        full = full.with_episode(f"wo-{number}", ["wear"], CHANNELS, sample, sample)
    assert len(full.keys) == MOST_EPISODES
    assert full.nbytes <= (MOST_EPISODES + 1) * Signatures.episode_bytes(4, 2)
    assert full.within(signatures.nbytes + 8).keys == ("leak", HEALTH, f"wo-{MOST_EPISODES - 1}")
    assert full.within(signatures.without(FAULTS).nbytes).keys == (HEALTH,)
    assert full.without_labels(["wear"]).keys == ("leak", HEALTH)


def carrying(signatures):
    model = LEARNERS["mlfsgd"](CHANNELS, FAULTS, memory_budget=2**17).with_room(2**13)
    model.attach(signatures)
    return model


@pytest.mark.parametrize("compact", [False, True])
def test_they_travel_whole_in_a_checkpoint(signatures, compact):
    loaded, sample = (
        from_bytes(carrying(signatures).to_bytes(compact)).extra(Signatures),
        rows("leak", seed=5),
    )
    np.testing.assert_array_equal(named(loaded, sample)[0], named(signatures, sample)[0])


def damaged(value):
    """Ways in which a field may be wrong."""
    if isinstance(value, tuple):
        return [value[1:], (*value, "more"), np.zeros(len(value), np.float32)]
    shapes = [value[1:], value[..., 1:], value[None], ("text",)]
    return [*shapes, *(np.full_like(value, bad) for bad in (np.nan, np.inf))]


@pytest.mark.parametrize("name", [field.name for field in fields(Signatures)])
def test_a_checkpoint_with_a_damaged_field_is_refused(signatures, name):
    impossible = {"parents": (-1, 8), "scales": (0,), "ranges": (0,), "usual": (-1,), "faults": (2,)}
    value = getattr(signatures, name)
    for wrong in [*damaged(value), *(np.full_like(value, bad) for bad in impossible.get(name, ()))]:
        broken = replace(signatures)
        model = carrying(broken)
        object.__setattr__(broken, name, wrong)
        with pytest.raises(ValueError, match="signatures"):
            from_bytes(model.to_bytes())


def test_any_numbers_that_are_accepted_give_probabilities(signatures):
    rng, sample, accepted = np.random.default_rng(0), np.vstack([rows(kind, 10) for kind in SHIFTS]), 0
    sample[::3, :, 1] = np.nan
    for _ in range(400):
        stored = extras.encoded([signatures])
        field = rng.choice([plain for plain in stored["signatures"].values() if isinstance(plain, dict)])
        data = np.frombuffer(field["data"], np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        field["data"] = data.tobytes()
        for name in ("channels", "labels", "keys"):
            stored["signatures"][name] = list(stored["signatures"][name])
        try:
            with np.errstate(invalid="ignore"):
                (loaded,) = extras.decoded(stored)
        except ValueError:
            continue
        probabilities, accepted = named(loaded, sample)[0], accepted + 1
        assert ((probabilities >= 0) & (probabilities <= 1 + 1e-9)).all()
    assert accepted > 100
