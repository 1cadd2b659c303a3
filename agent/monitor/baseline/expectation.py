"""What each channel should read in the present conditions: a ridge regression on the context and its lags."""

import msgspec
import numpy as np

from agent.monitor.baseline.conditions_kernel import LAG_SECONDS, make_terms, measure_novelty, multiply
from agent.monitor.baseline.robust import counts, filled, mean, quantiles, root_mean_square
from agent.monitor.frames import Floats

CONDITIONS = 1 + len(LAG_SECONDS)  # for each channel: its reading, then its lags
_KNOT = 0.9  # the quantile of a context channel at which the response may bend, as it does near full load
_RIDGE = 0.007
_STILL = 0.005  # A context channel that moves by this share of its level has not moved: it explains little.
_FAMILIAR = 0.9  # the share of the learnt conditions that count as wholly familiar


class Expectation(msgspec.Struct, frozen=True):
    recipe: np.ndarray  # (5, terms) for `make_terms`; the terms for warming up come last
    weights: np.ndarray  # (terms, channels)
    intercepts: np.ndarray  # (channels,)
    root: np.ndarray  # of the context terms' inverse covariance, scaled so that 1 is the edge of the familiar

    def __post_init__(self) -> None:
        terms, channels = self.weights.shape
        places = self.recipe[:1]
        if (
            (self.recipe.shape, self.intercepts.shape) != ((5, terms), (channels,))
            or self.root.shape != (terms - len(LAG_SECONDS),) * 2
            or not ((places >= 0) & (places < CONDITIONS * (channels + 1))).all()
        ):
            raise ValueError("the arrays of a baseline's regression do not match")

    def __call__(self, conditions: Floats) -> tuple[Floats, Floats]:
        """The expected readings, and the novelty of the conditions, which is 1 where they are familiar."""
        terms, count = _terms(conditions, self.recipe), len(conditions)
        expected, novelty = np.empty((count, len(self.intercepts))), np.empty(count)
        expected[:] = self.intercepts
        multiply(terms, self.weights, expected)
        measure_novelty(terms, self.root, novelty)
        return expected, novelty

    def effects(self, conditions: Floats) -> Floats:
        """(context, channels) how far each context channel moves each channel over these conditions."""
        terms, count = _terms(conditions, self.recipe), len(self.root) // (CONDITIONS + 1)
        own = [slice(first, len(self.root), count) for first in range(count)]
        effects = [(terms[:, part] @ self.weights[part]).std(axis=0) for part in own]
        return np.array(effects).reshape(count, len(self.intercepts))


def fit_expectation(
    conditions: Floats, context: np.ndarray, readings: Floats, unproven: tuple[Floats, Floats] | None = None
) -> Expectation:
    """`conditions` is (n, CONDITIONS, channels + 1), and `context` has the columns of it that explain.

    Each channel is fitted on the rows where `readings` has it. One with no readings is expected to be 0.
    `unproven` are more readings and the rows' ages. Wear may be in them, so only how they vary about their
    own trend is learnt: that shows the response to a first winter, and says nothing of the level.
    """
    recipe = _recipe(conditions, context)
    terms = _terms(conditions, recipe)
    recipe[4] = terms.mean(axis=0)
    terms -= recipe[4]
    still = (_STILL * recipe[1] / recipe[2]) ** 2
    gram = terms.T @ terms + np.diag((_RIDGE + still) * len(terms) + 1)

    known, levels = counts(readings), mean(readings)
    products = terms.T @ filled(readings - levels)
    weights = np.linalg.solve(gram, products)
    for channel in np.flatnonzero((known > 0) & (known < len(terms))):
        absent = terms[np.isnan(readings[:, channel])]
        centre = -absent.sum(axis=0) / known[channel]
        own = gram - absent.T @ absent - known[channel] * np.outer(centre, centre)
        product = products[:, channel]
        if unproven and (rows := ~np.isnan(unproven[0][:, channel])).sum() > 2:
            varied = _detrended(np.column_stack([terms[rows], unproven[0][rows, channel]]), unproven[1][rows])
            moments = varied[:, :-1].T @ varied
            own, product = own + moments[:, :-1], product + moments[:, -1]
        weights[:, channel] = np.linalg.solve(own, product)
        levels[channel] -= centre @ weights[:, channel]

    # Warming up is no novelty, or every outage of the network would blunt the tests for hours.
    size = terms.shape[1] - len(LAG_SECONDS)
    root = np.linalg.cholesky(np.linalg.inv(gram[:size, :size]))
    leverage = np.sort(((terms[:, :size] @ root) ** 2).sum(axis=1))
    root /= np.sqrt(leverage[int(_FAMILIAR * len(terms))] + 1 / len(terms))
    return Expectation(recipe, np.ascontiguousarray(weights), levels, np.ascontiguousarray(root))


def _detrended(rows: Floats, ages: Floats) -> Floats:
    rows, ages = rows - rows.mean(axis=0), ages - ages.mean()
    result: Floats = rows - np.outer(ages, ages @ rows / (ages @ ages + 1e-9))
    return result


def _terms(conditions: Floats, recipe: Floats) -> Floats:
    terms = np.empty((len(conditions), recipe.shape[1]))
    make_terms(conditions.reshape(len(conditions), -1), recipe, terms)
    return terms


def _recipe(conditions: Floats, context: np.ndarray) -> Floats:
    width, now = conditions.shape[2], conditions[:, 0, context]
    centre = mean(now)
    spread = root_mean_square((conditions[:, :, context] - centre).reshape(CONDITIONS * len(now), -1))
    scale = np.maximum(spread, 1e-3 * np.abs(centre) + 1e-9)
    blocks = [(lag * width + context, centre, scale, -1e6) for lag in range(CONDITIONS)]
    blocks.append((width + context, quantiles(now, (_KNOT,))[0], scale, 0))
    blocks.append((np.arange(2, CONDITIONS + 1) * width - 1, np.ones(1), np.full(1, 0.5), -1e6))
    return np.hstack([np.array(np.broadcast_arrays(*block, 0.0)) for block in blocks])
