"""The merger rate at one redshift, integrated over one mass or both."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.binaries import Limits
from bhpop.populations.numerics import Array, even_points, midpoints
from bhpop.populations.parts import Draws
from bhpop.populations.population import Population, Values
from bhpop.runtime.compute import KERNEL_OPTIONS, in_batches, over_draws

RATE_REDSHIFT = 0.2
REFERENCE_MASS = 30.0
PRIMARY_NODES, SECONDARY_NODES, RATIO_NODES = 192, 24, 32
MASS_RATIOS = midpoints(RATIO_NODES)


class Marginals(NamedTuple):
    """One row for each draw. Densities are shares of the total rate."""

    log_total: Array  # ln R(z), in the model's own normalisation
    log_reference: Array  # ln of m1 dR/(dm1 dq) at m1 = 30, q = 1, z = 0, likewise (G eq. A6)
    mass_edges: Array  # cells in m1 that span the draw's support
    mass_shares: Array  # the share of mergers in each cell
    ratio_density: Array  # p(q) at MASS_RATIOS

    def mass_density(self, masses: np.ndarray) -> np.ndarray:
        """p(m1) at `masses`."""
        rows = []
        for edges, shares in zip(self.mass_edges, self.mass_shares, strict=True):
            density = np.interp(masses, np.sqrt(edges[1:] * edges[:-1]), shares / np.diff(edges))
            rows.append(np.where((masses >= edges[0]) & (masses <= edges[-1]), density, 0))
        return np.array(rows)

    def _cumulative(self) -> np.ndarray:
        return np.pad(np.cumsum(self.mass_shares, axis=1, dtype=float), [(0, 0), (1, 0)])

    def share_below(self, mass: float) -> np.ndarray:
        rows = zip(self.mass_edges, self._cumulative(), strict=True)
        return np.clip([np.interp(mass, edges, below) for edges, below in rows], 0, 1)

    def mass_quantile(self, share: float) -> np.ndarray:
        rows = zip(self.mass_edges, self._cumulative(), strict=True)
        return np.array([np.interp(share, below, edges) for edges, below in rows])


def rate_redshift(limits: Limits) -> float:
    """Where the total rate is quoted."""
    return min(RATE_REDSHIFT, limits.max_redshift)


def marginals(population: Population, draws: Draws, redshift: float) -> Marginals:
    function = partial(_marginals, population, np.float32(redshift))
    result: Marginals = in_batches(function, draws, 64)
    return result


def _support(population: Population, redshift: Array, values: Values) -> tuple[Array, Array]:
    """ln of the lightest and heaviest masses, so that no hard edge falls inside a cell."""
    limits = population.limits
    low, high = math.log(limits.min_mass), math.log(limits.max_mass)
    diagonal = np.repeat(midpoints(2048)[:, None], 2, axis=1)
    points = low + (high - low) * np.sort(np.vstack([diagonal, even_points(1024, 2)]), axis=1)
    lighter, heavier = np.exp(points.T)
    empty = population.log_rate(heavier, lighter, redshift, values) == -jnp.inf
    half_step = (high - low) / len(diagonal) / 2
    start = jnp.where(empty, high, points[:, 0]).min() - half_step
    stop = jnp.where(empty, low, points[:, 1]).max() + half_step
    return jnp.maximum(start, low), jnp.clip(stop, start + half_step, high)


@partial(jax.jit, static_argnums=0, compiler_options=KERNEL_OPTIONS)
def _marginals(population: Population, redshift: Array, draws: Values) -> Marginals:
    nodes, weights = np.polynomial.legendre.leggauss(SECONDARY_NODES)
    # Cells crowd towards the light end, where steep spectra and tapers hold most mergers.
    places = np.linspace(0, 1, PRIMARY_NODES + 1)
    places = places * (0.3 + 0.7 * places)

    def one(values: Values) -> Marginals:
        start, stop = _support(population, redshift, values)
        edges = start + (stop - start) * places
        log_m1 = ((edges[1:] + edges[:-1]) / 2)[:, None]
        log_m2 = start + (log_m1 - start) * (nodes + 1) / 2
        # One call for every grid, so that the model is compiled once.
        log_seconds = jnp.hstack([log_m2, log_m1 + np.log(MASS_RATIOS)])
        log_rates = population.log_rate(jnp.exp(log_m1), jnp.exp(log_seconds), redshift, values)
        log_cells = log_rates + log_m1 + log_seconds
        reference = jnp.asarray(REFERENCE_MASS)
        log_scale = jnp.maximum(log_cells.max(), -1e30)
        cells = jnp.exp(log_cells - log_scale) * jnp.diff(edges)[:, None]
        by_mass = cells[:, :SECONDARY_NODES] @ weights * (log_m1[:, 0] - start) / 2
        total = jnp.maximum(by_mass.sum(), 1e-30)
        return Marginals(
            jnp.log(by_mass.sum()) + log_scale,
            population.log_rate(reference, reference, jnp.zeros(()), values)
            + 2 * math.log(REFERENCE_MASS),
            jnp.exp(edges),
            by_mass / total,
            cells[:, SECONDARY_NODES:].sum(axis=0) / MASS_RATIOS / total,
        )

    result: Marginals = over_draws(one, draws)
    return result
