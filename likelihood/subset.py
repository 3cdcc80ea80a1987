"""A small weighted subset of the points, whose sums stand in for the full ones while sampling.

Points are ordered along a space-filling curve and picked at even steps of their importance,
so every sum stays unbiased and errs far less than under independent picks.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from bhpop.likelihood.exact import Evaluator, Likelihood
from bhpop.likelihood.points import Points
from bhpop.populations.parts import Draws
from bhpop.runtime.compute import threaded

PER_EVENT = 64
INJECTIONS_PER_EVENT = 64
MIN_INJECTIONS = 4096
UNIFORM_SHARE = 0.15
RANK_BITS = 10


class Subsets:
    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        points = likelihood.points
        spins = likelihood.model.population.spin_columns[:1]
        self.orders = threaded(partial(_curve_order, points.columns, spins), points.rows)
        events = len(points.sizes) - 1
        injections = max(INJECTIONS_PER_EVENT * events, MIN_INJECTIONS)
        self.quotas = np.append(np.full(events, PER_EVENT), injections)

    def grow(self) -> None:
        self.quotas = 4 * self.quotas

    def evaluator(self, subset: Points) -> Evaluator:
        likelihood, coarse = self.likelihood, self.likelihood.full.population.coarse()
        return Evaluator(likelihood.model, coarse, subset, likelihood.precision, PER_EVENT)

    def picking_variance(self, subset: Points, draws: Draws) -> np.ndarray:
        """The relative variance that `subset` adds to each event's term, as (draws, events)."""
        assert subset.inclusion is not None
        # The evaluator weights the squares by `inclusion`; here, by the chance of being left out.
        left_out = replace(subset, inclusion=1 - subset.inclusion + 1e-9)
        return np.asarray(1 / self.evaluator(left_out)(draws).effective_samples)

    def importance(self, draws: Draws) -> np.ndarray:
        """Each point's root-sum-square share of its sum."""
        squares = np.zeros(len(self.likelihood.points.log_weight), np.float32)
        for shares in self.likelihood.shares(draws, self.likelihood.full.population.coarse()):
            squares += np.einsum("dp,dp->p", shares, shares)
        return np.asarray(np.sqrt(squares))

    def pick(self, importance: np.ndarray, quotas: np.ndarray, rng: np.random.Generator) -> Points:
        points = self.likelihood.points
        rows, chances = [], []
        for own, order, quota in zip(points.rows, self.orders, quotas, strict=True):
            picked, chance = _pick(importance[own][order], quota, rng)
            rows.append(own.start + order[picked])
            chances.append(chance)
        kept, inclusion = np.concatenate(rows), np.concatenate(chances)
        return replace(
            points,
            columns={name: column[kept] for name, column in points.columns.items()},
            log_weight=(points.log_weight[kept] - np.log(inclusion)).astype(
                points.log_weight.dtype
            ),
            sizes=np.minimum(points.sizes, quotas),
            inclusion=inclusion,
            draw_weight=None if points.draw_weight is None else points.draw_weight[kept],
        )


def _pick(importance: np.ndarray, quota: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Exactly `quota` distinct rows, with each one's chance of being picked."""
    if len(importance) <= quota:
        return np.arange(len(importance)), np.ones(len(importance))
    weights = importance.astype(float) + (UNIFORM_SHARE * importance.mean(dtype=float) + 1e-30)
    chance = weights * (quota / weights.sum())
    while chance.max() > 1:
        certain = chance >= 1
        chance = np.where(certain, 1, weights * (quota - certain.sum()) / weights[~certain].sum())
    rows = np.searchsorted(np.cumsum(chance), np.arange(quota) + rng.uniform(1e-6, 1 - 1e-6))
    return rows, chance[rows]


def _curve_order(columns: Draws, spins: tuple[str, ...], rows: slice) -> np.ndarray:
    """Morton order within `rows`, on each coordinate scaled to its range there."""
    mass_1, z, mass_2, *spin = (columns[n][rows] for n in ("mass_1", "redshift", "mass_2", *spins))
    key = np.zeros(len(z), int)
    for x in (np.log(mass_1), z, np.log(mass_2), *spin):
        level = (x - x.min()) * ((2**RANK_BITS - 1) / max(np.ptp(x), 1e-6))
        key = key << 1 | np.take(_spread_bits(3 + len(spins)), level.astype(int))
    return np.argsort(key).astype(np.int32)


@cache
def _spread_bits(dimensions: int) -> np.ndarray:
    levels = np.arange(2**RANK_BITS)
    return np.sum([((levels >> bit) & 1) << (dimensions * bit) for bit in range(RANK_BITS)], axis=0)
