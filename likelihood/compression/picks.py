"""The one compression scheme: picks at even steps of importance, along a space-filling curve.

Every sum stays unbiased, and errs far less than under independent picks.
"""

from dataclasses import replace

import numpy as np

from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import Draws
from bhpop.populations.core.numerics import Array

UNIFORM_SHARE = 0.15


def importance_at(evaluator: Evaluator, draws: Draws) -> np.ndarray:
    """Each term's root-sum-square share of its sum, over `draws`."""
    coarse = replace(evaluator, population=evaluator.population.coarse())
    squares: Array = sum(np.einsum("dp,dp->p", w, w) for w in coarse.normalised_weights(draws))
    return squares**0.5


def compressed(
    samples: WeightedSamples, importance: np.ndarray, quotas: np.ndarray, rng: np.random.Generator
) -> WeightedSamples:
    """At most `quotas` terms of each sum, each weighted by one over its chance of being kept."""
    sizes, starts = samples.sizes, samples.starts

    def totals(column: np.ndarray) -> np.ndarray:
        return np.add.reduceat(column, starts, dtype=float)

    chance = importance + (UNIFORM_SHARE * totals(importance) / sizes + 1e-30).repeat(sizes)
    # The second pass hands on what the terms that are certain to be kept did not need.
    for _ in range(2):
        chance *= np.where(sizes <= quotas, 1e30, quotas / totals(chance)).repeat(sizes)
        np.minimum(chance, 1, out=chance)
    room, offsets = totals(chance), rng.uniform(1e-4, 1 - 1e-4, len(sizes))
    counts = np.ceil(room - offsets).astype(int)
    # Pick k of a sum lies at k plus its offset, along that sum's running total of chances.
    shifts = np.cumsum(room - counts) - (room - counts) + offsets
    rows = np.searchsorted(np.cumsum(chance), np.arange(counts.sum()) + shifts.repeat(counts))
    kept, inclusion = samples.taken(rows, counts), chance[rows]
    log_weight = (kept.log_weight - np.log(inclusion)).astype(kept.log_weight.dtype)
    inclusion *= 1 if kept.inclusion is None else kept.inclusion
    return replace(kept, log_weight=log_weight, inclusion=None if kept.stratified else inclusion)
