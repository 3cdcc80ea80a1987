"""The merger rate at one redshift, integrated over one mass or both."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.binaries import BINARY_COLUMNS, REDSHIFT_COLUMNS, Limits, binary_columns
from bhpop.populations.numerics import Array, even_points, midpoints
from bhpop.populations.parts import Draws
from bhpop.populations.population import Population
from bhpop.runtime.compute import kernel, over_some_draws
from bhpop.runtime.errors import ModelError
from bhpop.runtime.staging import BATCH_DRAWS, LANES, Prepared, Staged

RATE_REDSHIFT = 0.2
REFERENCE_MASS = 30.0
PRIMARY_CELLS, SECONDARY_NODES, RATIO_NODES = 320, 32, 32
MASS_RATIOS = midpoints(RATIO_NODES)


class Marginals(NamedTuple):
    """One row for each draw. Densities are shares of the total rate."""

    log_total: Array  # ln R(z), in the model's own normalisation
    mass_edges: Array  # cells in m1 that span the draw's support
    mass_shares: Array  # the share of mergers in each cell
    ratio_density: Array  # p(q) at MASS_RATIOS
    largest_share: Array  # of the total, at one node of either mass

    def mass_density(self, masses: np.ndarray) -> np.ndarray:
        """p(m1) at `masses`."""
        rows = []
        for edges, shares in zip(self.mass_edges, self.mass_shares, strict=True):
            density = np.interp(masses, np.sqrt(edges[1:] * edges[:-1]), shares / np.diff(edges))
            # The ends are found to a few parts in a million, and belong to the support.
            inside = (masses >= edges[0] * (1 - 1e-5)) & (masses <= edges[-1] * (1 + 1e-5))
            rows.append(np.where(inside, density, 0))
        return np.array(rows)

    def _cumulative(self) -> np.ndarray:
        return np.pad(np.cumsum(self.mass_shares, axis=1, dtype=float), [(0, 0), (1, 0)])

    def share_below(self, mass: float | np.ndarray) -> np.ndarray:
        rows = zip(self.mass_edges, self._cumulative(), strict=True)
        return np.clip([np.interp(mass, edges, below) for edges, below in rows], 0, 1)

    def mass_quantile(self, share: float) -> np.ndarray:
        rows = zip(self.mass_edges, self._cumulative(), strict=True)
        return np.array([np.interp(share, below, edges) for edges, below in rows])


def rate_redshift(limits: Limits) -> float:
    """Where the total rate is quoted."""
    return min(RATE_REDSHIFT, limits.max_redshift)


def marginals(
    population: Population, draws: Draws, redshift: float, cells: int = PRIMARY_CELLS
) -> Marginals:
    """`cells` in m1 limit the accuracy only where the density jumps inside its support."""
    return Marginals(*_for_each(partial(_marginals, cells), population, draws, redshift))


def log_total_rate(population: Population, draws: Draws) -> np.ndarray:
    """ln R where the rate is quoted, in the model's own normalisation."""
    found = marginals(population, draws, rate_redshift(population.limits))
    for row in np.flatnonzero(~(found.largest_share < 0.5)):
        at = ", ".join(f"{name} = {column[row]:.4g}" for name, column in draws.items())
        raise ModelError(f"the masses lie in too narrow a range to integrate the rate, at {at}")
    return np.asarray(found.log_total)


def log_reference_rate(population: Population, draws: Draws) -> np.ndarray:
    """ln of m1 dR/(dm1 dq) at m1 = 30, q = 1, z = 0, on the scale of `log_total` (G eq. A6)."""
    return _for_each(_reference, population, draws, 0.0)[0]


@dataclass(frozen=True)
class _Slice:
    """A population at one redshift."""

    density: Staged
    limits: Limits

    def log_rate(
        self, redshift: Array, prepared: list[Array], mass_1: Array, mass_2: Array
    ) -> Array:
        binaries = jnp.broadcast_arrays(mass_1, mass_2, redshift)
        log_density = self.density.finish(binary_columns(BINARY_COLUMNS, *binaries), prepared)
        return jnp.where(self.limits.contain(*binaries), log_density, -jnp.inf)


def _for_each(
    function: Callable[[_Slice, Array, Prepared], Sequence[Array]],
    population: Population,
    draws: Draws,
    redshift: float,
) -> list[np.ndarray]:
    # Masses that do not evolve reuse the likelihood's first stage; others need it at one redshift.
    density = replace(population, spin=None).staged(one_redshift=population.masses_evolve)
    values = {**draws, **binary_columns(REDSHIFT_COLUMNS, None, None, np.array(redshift))}

    def batch(_: slice, prepared: Prepared) -> list[np.ndarray]:
        columns = function(_Slice(density, population.limits), np.float32(redshift), prepared)
        return [np.asarray(column)[: prepared.length] for column in columns]

    return [np.concatenate(c) for c in zip(*density.in_batches(batch, values), strict=True)]


@partial(kernel, static_argnums=0)
def _reference(population: _Slice, redshift: Array, batch: Prepared) -> list[Array]:
    masses = np.full(LANES, REFERENCE_MASS)

    def one(prepared: list[Array]) -> Array:
        return population.log_rate(redshift, prepared, masses, masses)[0]

    return [over_some_draws(one, batch.rows, 0, batch.length, BATCH_DRAWS) + 2 * np.log(masses[0])]


def _support(log_rate: Callable[[Array, Array], Array], limits: Limits) -> tuple[Array, Array]:
    """ln of the lightest and heaviest masses, so that neither edge falls inside a cell."""
    low, high = math.log(limits.min_mass), math.log(limits.max_mass)
    lattice = low + (high - low) * np.sort(even_points(512, 2), axis=1).T
    steps = np.linspace(0, 1, 256)

    def zoom(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ends, reach = state
        equal = jnp.clip(jnp.append(ends[0] - reach * steps, ends[1] + reach * steps), low, high)
        lighter, heavier = jnp.hstack([lattice, jnp.stack([equal, equal])])
        empty = log_rate(jnp.exp(heavier), jnp.exp(lighter)) == -jnp.inf
        start = jnp.minimum(ends[0], jnp.where(empty, high, lighter).min())
        stop = jnp.maximum(ends[1], jnp.where(empty, low, heavier).max())
        return jnp.stack([start, stop]), reach / 128

    (start, stop), _ = jax.lax.fori_loop(0, 3, zoom, (jnp.array([high, low]), high - low))
    return start, jnp.maximum(stop, start + 1e-3)


@partial(kernel, static_argnums=(0, 1))
def _marginals(cells: int, population: _Slice, redshift: Array, batch: Prepared) -> Marginals:
    # Nodes crowd towards the light end, where steep spectra and tapers hold most mergers.
    places = np.linspace(0, 1, cells + 1)
    places = places * (0.3 + 0.7 * places)
    nodes, weights = np.polynomial.legendre.leggauss(SECONDARY_NODES)
    heights, weights = ((nodes + 1) / 2) ** 1.5, 0.75 * weights * ((nodes + 1) / 2) ** 0.5
    # Each cell in m1 serves a quarter of the mass ratios, in turn.
    ratios = np.tile(MASS_RATIOS.reshape(4, -1), (cells // 4, 1))

    def one(prepared: list[Array]) -> Marginals:
        log_rate = partial(population.log_rate, redshift, prepared)
        start, stop = _support(log_rate, population.limits)
        edges = start + (stop - start) * places
        log_m1 = ((edges[1:] + edges[:-1]) / 2)[:, None]
        log_m2 = jnp.hstack([start + (log_m1 - start) * heights, log_m1 + np.log(ratios)])
        log_terms = log_rate(jnp.exp(log_m1), jnp.exp(log_m2)) + log_m1 + log_m2
        log_scale = jnp.maximum(log_terms.max(), -1e30)
        terms = jnp.exp(log_terms - log_scale) * jnp.diff(edges)[:, None]
        by_node = terms[:, :SECONDARY_NODES] * weights * (log_m1 - start)
        by_mass = by_node.sum(axis=1)
        by_ratio = 4 * terms[:, SECONDARY_NODES:].reshape(cells // 4, -1).sum(axis=0) / MASS_RATIOS
        total = jnp.maximum(by_mass.sum(), 1e-30)
        return Marginals(
            jnp.log(by_mass.sum()) + log_scale,
            jnp.exp(edges),
            by_mass / total,
            by_ratio / total,
            jnp.maximum(by_mass.max(), by_node.sum(axis=0).max()) / total,
        )

    result: Marginals = over_some_draws(one, batch.rows, 0, batch.length, BATCH_DRAWS)
    return result
