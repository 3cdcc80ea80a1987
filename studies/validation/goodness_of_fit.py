"""Whether the simulator's draws follow the density that the likelihood uses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import chdtrc

from bhpop.populations.core.numerics import even_points
from bhpop.populations.model import Model
from bhpop.simulators.sources.mergers import draw_mergers
from bhpop.simulators.stages import STAGES, Stages

# Nested quantile cells in redshift, m1 and ln(m1/m2). The outer ones reach far into the tails.
SPLITS = (
    (0.01, 0.1, 0.3, 0.6),
    (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    (0.25, 0.5, 0.75),
)
POINTS_PER_DRAW = 4


def draws_against_density(
    model: Model,
    values: Mapping[str, Any],
    count: int,
    rng: np.random.Generator,
    stages: Stages = STAGES,
) -> float:
    """The p-value of a χ² test in (m1, m2, z), with cells laid out from the density alone."""
    places, weights = _quadrature(model, values, max(POINTS_PER_DRAW * count, 2**19))
    drawn = draw_mergers(model, values, count, None, rng, stages)
    gap = np.log(drawn.mass_1 / drawn.mass_2)
    points = np.vstack([drawn.redshift, drawn.mass_1, gap])
    cells = [(np.flatnonzero(weights > 0), np.arange(count))]
    for axis, shares in enumerate(SPLITS):
        finer = []
        for nodes, draws in cells:
            nodes = nodes[np.argsort(places[axis, nodes])]
            below = np.cumsum(weights[nodes]) / weights[nodes].sum()
            cuts = np.setdiff1d(np.searchsorted(below, shares), [0, len(nodes)])
            side = np.searchsorted(places[axis, nodes[cuts]], points[axis, draws])
            finer += [(part, draws[side == i]) for i, part in enumerate(np.split(nodes, cuts))]
        cells = finer
    weights *= count / weights.sum()
    expected = np.array([weights[nodes].sum() for nodes, _ in cells])
    observed = np.array([len(draws) for _, draws in cells])
    # The quadrature errs too: like random points in a small cell, and less so in a large one.
    noise = [
        (weights[nodes] ** 2).sum() * min(1, 1.5 / len(nodes) ** (1 / 3)) for nodes, _ in cells
    ]
    sparse = expected < 10
    excess, variance = (
        np.append(x[~sparse], x[sparse].sum()) for x in (observed - expected, expected + noise)
    )
    return float(chdtrc(np.sum(variance > 0) - 1, (excess**2 / np.maximum(variance, 5)).sum()))


def _quadrature(
    model: Model, values: Mapping[str, Any], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Even points in (z, m1, gap), spread along each axis roughly as the mergers are."""
    limits, grid = model.limits, np.linspace(0, 1, 257)
    span = np.log(limits.max_mass / limits.min_mass)
    cosmology = model.population.cosmology_at(model.complete(values))
    spacings = np.tile(grid, (3, 1))
    for size in (2**15, 2**16, count):
        even = even_points(size, 3).T
        cube = np.array([np.interp(u, grid, s) for u, s in zip(even, spacings, strict=True)])
        stretch = np.take_along_axis(np.diff(spacings), (even * 256).astype(int), axis=1).prod(0)
        z, mass_1 = limits.max_redshift * cube[0], limits.min_mass * np.exp(span * cube[1])
        gap = span * cube[2] ** 3
        log_rate = model.log_rate(values, mass_1, mass_1 * np.exp(-gap), z)[0]
        log_rate += cosmology.log_spacetime_volume(z) - gap
        weights = np.exp(log_rate - log_rate.max()) * (mass_1 * cube[2]) ** 2 * stretch
        for axis, column in enumerate(cube):
            shares = np.histogram(column, grid, weights=weights)[0] / weights.sum()
            # Points must be dense on both sides of an edge, where the density may diverge.
            cumulative = np.append(0, np.cumsum(maximum_filter1d(shares, 3) ** 0.7 + 2e-4))
            spacings[axis] = np.interp(grid, cumulative / cumulative[-1], grid)
    return np.array([z, mass_1, gap]), weights
