"""A small weighted subset of the points, whose sums stand in for the full ones while sampling.

Points are ordered along a space-filling curve and picked at even steps of their importance,
so every sum stays unbiased and errs far less than under independent picks.
"""

from dataclasses import replace

import numpy as np

from bhpop.likelihood.exact import Evaluator, Likelihood
from bhpop.likelihood.points import Points
from bhpop.populations.parts import Draws

PER_EVENT = 64
INJECTIONS_PER_EVENT = 64
MIN_INJECTIONS = 4096
UNIFORM_SHARE = 0.15
RANK_BITS = 10


class Subsets:
    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        points = likelihood.points
        self.order = _curve_order(points, likelihood.model.population.spin_columns)
        events = len(points.sizes) - 1
        injections = max(INJECTIONS_PER_EVENT * events, MIN_INJECTIONS)
        self.quotas = np.append(np.full(events, PER_EVENT), injections)

    def grow(self) -> None:
        self.quotas = 4 * self.quotas

    def around(self, draws: Draws, rng: np.random.Generator) -> Evaluator:
        """A cheap likelihood that is accurate near `draws`."""
        likelihood, subset = self.likelihood, self.pick(self.importance(draws), self.quotas, rng)
        coarse = likelihood.full.population.coarse()
        return Evaluator(likelihood.model, coarse, subset, likelihood.precision, PER_EVENT)

    def importance(self, draws: Draws) -> np.ndarray:
        """Each point's root-sum-square share of its sum, along the curve."""
        squares = np.zeros(len(self.order), np.float32)
        for shares in self.likelihood.shares(draws, self.likelihood.full.population.coarse()):
            squares += np.einsum("dp,dp->p", shares, shares)
        return np.asarray(np.sqrt(squares)[self.order])

    def pick(self, importance: np.ndarray, quotas: np.ndarray, rng: np.random.Generator) -> Points:
        points = self.likelihood.points
        rows, chances = [], []
        for start, size, quota in zip(points.starts, points.sizes, quotas, strict=True):
            picked, chance = _pick(importance[start : start + size], quota, rng)
            rows.append(self.order[start + picked])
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


def _curve_order(points: Points, spin_columns: tuple[str, ...]) -> np.ndarray:
    """Morton order within each sum, on each coordinate scaled to its range there."""
    columns = points.columns
    coordinates = [np.log(columns["mass_1"]), columns["redshift"], np.log(columns["mass_2"])]
    coordinates += [columns[name] for name in spin_columns[:1]]
    dimensions = len(coordinates)
    levels = np.arange(2**RANK_BITS)
    spread = sum(((levels >> bit) & 1) << (dimensions * bit) for bit in range(RANK_BITS))
    key = points.owners << (dimensions * RANK_BITS)
    for axis, x in enumerate(coordinates):
        low, high = (f.reduceat(x, points.starts) for f in (np.minimum, np.maximum))
        scale = (2**RANK_BITS - 1) / np.maximum(high - low, 1e-6)
        level = (x - np.repeat(low, points.sizes)) * np.repeat(scale, points.sizes)
        key |= np.take(spread, level.astype(int)) << (dimensions - 1 - axis)
    return np.argsort(key)
