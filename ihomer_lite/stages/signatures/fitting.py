"""From an episode's rows to its signature: its process, and its direction if it kept to one."""

from typing import NamedTuple

import numpy as np

from ihomer_lite.stages.signatures.direction_kernel import ALONE, KINDS, Directions
from ihomer_lite.stages.signatures.recent_kernel import DEPARTURE, LEVEL, symptoms
from ihomer_lite.state import Array

PARENTS = 12
#: A channel's parents are among so many channels beside it, which keeps the cost linear in the channels.
BLOCK = 64
#: An episode's covariance is drawn toward health's by this share, and further if it has few rows.
SHRINKAGE, FEW_ROWS = 0.3, 24
#: Added to each variance: a share of itself, some noise, and a lasting error in the expected value.
RIDGE, NOISE, OFFSET = 0.003, 0.002, 0.05
#: That error, in spreads, on a sound machine that has aged or has a new part.
DRIFT = 1.0
#: A level may wander by this many spreads, however still it held in one episode.
LEAST_RANGE = 0.3
#: A direction is that of the rows above this quantile of strength. Slight ones have this share of theirs.
STRONG, SLIGHT = 0.6, 0.35
#: The root mean square change of level, compressed, that gives an episode phases.
EVOLVED = 2
#: New rows are predicted this much worse than those that were fitted, in variance.
OPTIMISM = 1.44


class Signature(NamedTuple):
    """Of the process's variables, 2c is channel c's level, and 2c + 1 its departure."""

    centres: Array  # (variables)
    parents: Array  # (channels, PARENTS) the variables from which each departure is predicted
    weights: Array  # (channels, PARENTS)
    scales: Array  # (channels) of the prediction's error
    ranges: Array  # (channels) the spread of the level
    usual: Array  # (channels) the mean square of the errors, in scales
    directions: Array  # (2 * channels) of the symptoms; zeros if it had none


def unremarkable(channels: int) -> Signature:
    """Of channels that are noise about their expected values."""
    links, pairs = (channels, PARENTS), 2 * channels
    return Signature(
        np.zeros(pairs, np.float32),
        np.zeros(links, np.float32),
        np.zeros(links, np.float32),
        np.ones(channels, np.float32),
        np.ones(channels, np.float32),
        np.ones(channels, np.float32),
        np.zeros(pairs, np.float16),
    )


def fit(rows: Array, healthy: Array, *, directed: bool, drifted: bool = False) -> Signature:
    """Both are (n, PARTS, channels), and may have gaps."""
    signature = unremarkable(rows.shape[2])
    if directed:
        signature.directions[:], rows = _direction(rows)
    present = np.flatnonzero((~np.isnan(rows[:, DEPARTURE])).mean(axis=0) >= 0.5)
    block: Array
    for block in np.array_split(present, -(-len(present) // BLOCK)) if len(present) else ():
        variables: Array = (2 * block[:, None] + np.arange(2)).ravel()
        centres, own = _centred(rows[:, :, block])
        covariance = _covariance(own, _centred(healthy[:, :, block])[1], DRIFT if drifted else OFFSET)
        parents = _parents(covariance)
        targets = np.arange(len(covariance))[1::2]
        among, toward = (
            covariance[parents[:, :, None], parents[:, None]],
            covariance[parents, targets[:, None]],
        )
        weights = np.linalg.solve(among, toward[..., None])[..., 0]
        scales = np.sqrt(covariance[targets, targets] - (weights * toward).sum(axis=1))
        errors = (own[:, targets] - (own[:, parents] * weights).sum(axis=2)) / scales
        signature.centres[variables], signature.scales[block] = centres, scales
        signature.parents[block, : parents.shape[1]] = variables[parents]
        signature.weights[block, : parents.shape[1]] = weights
        signature.ranges[block] = np.sqrt(np.diag(covariance)[::2] + LEAST_RANGE**2)
        trust = len(own) / (len(own) + 4)
        signature.usual[block] = trust * OPTIMISM * (errors.clip(-4, 4) ** 2).mean(axis=0) + 1 - trust
    return signature


def phases(rows: Array) -> list[Array]:
    """The thirds of an episode that went far in most channels, as a runaway does. One process fits none."""
    parts = np.array_split(rows, 3)
    if len(parts[-1]) < FEW_ROWS / 2:
        return []
    first, last = (np.nan_to_num(part[:, LEVEL]).mean(axis=0) for part in parts[::2])
    # A start that is still near health would claim the start of any other trouble.
    parts = parts[int(np.sqrt(np.mean(first**2)) < EVOLVED) :]
    return parts if np.sqrt(np.mean((last - first) ** 2)) > EVOLVED else []


def _centred(rows: Array) -> tuple[Array, Array]:
    values = rows[:, [LEVEL, DEPARTURE]].transpose(0, 2, 1).reshape(len(rows), -1)
    centres = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)
    return centres, np.nan_to_num(values - centres)


def _covariance(own: Array, healthy: Array, offset: float) -> Array:
    share = max(SHRINKAGE, FEW_ROWS / (FEW_ROWS + len(own)))
    mixed = (1 - share) * own.T @ own / len(own) + share * healthy.T @ healthy / len(healthy)
    offsets = np.kron(np.eye(len(mixed) // 2), np.full((2, 2), offset**2))
    return np.asarray(mixed + np.diag(RIDGE * np.diag(mixed) + NOISE) + offsets)


def _parents(covariance: Array) -> Array:
    """Forward selection for all departures at once, from every level and from the departures before each."""
    variables = np.arange(len(covariance))
    targets, each = variables[1::2], np.arange(len(covariance) // 2)
    allowed = (variables % 2 == 0) | (variables < targets[:, None])
    toward, variances = covariance[targets], np.tile(np.diag(covariance), (len(each), 1))
    factors, chosen = np.empty((0, *toward.shape)), []
    for _ in range(min(PARENTS, len(each))):
        best = np.where(allowed, toward**2 / variances.clip(1e-12), -1).argmax(axis=1)
        factor = covariance[best] - np.einsum("mc,mcv->cv", factors[:, each, best], factors)
        factor /= np.sqrt(variances[each, best])[:, None]
        toward, variances = toward - factor * factor[each, targets][:, None], variances - factor**2
        factors, allowed[each, best] = np.concatenate([factors, factor[None]]), False
        chosen.append(best)
    return np.column_stack(chosen)


def _direction(rows: Array) -> tuple[Array, Array]:
    """The median one, if it accounts for most of the stronger rows: a fault that only wanders has none.

    Also returns the rows without the slight start of wear, which looks like that of any other fault.
    """
    shown = np.empty((len(rows), 2 * rows.shape[2]))
    symptoms(np.ascontiguousarray(rows), shown)
    known = np.nan_to_num(shown)
    lengths = np.linalg.norm(known, axis=1)
    strong = lengths >= np.quantile(lengths, STRONG)
    direction = np.median(known[strong] / lengths[strong, None].clip(1e-9), axis=0)
    direction /= np.abs(direction).max().clip(1e-9)
    chances = np.zeros((len(rows), KINDS, 1))
    Directions(direction[None], np.ones((1, 1))).explain(shown, chances)
    if (chances[strong, ALONE] > 0.5).mean() <= 0.7:
        return 0 * direction, rows
    return direction, rows[lengths >= SLIGHT * np.median(lengths[strong])]
