"""The merger rate at one redshift, integrated over one mass or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    REDSHIFT_COLUMNS,
    SPIN_RANGES,
    Limits,
    binary_columns,
)
from bhpop.populations.core.formula import Draws, describe_draw, draw_count, select_draws
from bhpop.populations.core.numerics import Array, even_points, midpoints
from bhpop.populations.core.population import Population
from bhpop.populations.core.quadrature import MassNodes, rate_redshift
from bhpop.runtime.compute import kernel, over_some_draws
from bhpop.runtime.errors import ModelError
from bhpop.runtime.staging import BATCH_DRAWS, LANES, Prepared, Staged

REFERENCE_MASS = 30.0
PRIMARY_CELLS, SECONDARY_NODES, RATIO_NODES = 320, 32, 32
# The factors on those nodes that are tried in turn, until bending the grid leaves ln R alone.
FINENESS, BENDS = (1, 4, 16), (0.0, -0.21, -0.13, 0.08, 0.17, 0.27)
PROBED_DRAWS, TOTAL_TOLERANCE = 16, 0.02
# Each value of a spin is paired with this many sets of masses and other spins.
SPIN_NODES, SPIN_PARTNERS = 128, 1024
# A simulator's binaries at each draw, and the cells in m1 that they are counted in.
DRAWN, DRAWN_CELLS = 2**16, 64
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
        """The share of mergers whose m1 is below `mass`, in M☉."""
        rows = zip(self.mass_edges, self._cumulative(), strict=True)
        return np.clip([np.interp(mass, edges, below) for edges, below in rows], 0, 1)

    def mass_quantile(self, share: float) -> np.ndarray:
        """The m1, in M☉, below which `share` of mergers lie."""
        rows = zip(self.mass_edges, self._cumulative(), strict=True)
        return np.array([np.interp(share, below, edges) for edges, below in rows])


def marginals(
    population: Population, draws: Draws, redshift: float, fineness: int = 1, bend: float = 0.0
) -> Marginals:
    """With `fineness` times the usual nodes in each mass, which `bend` moves."""
    if population.black_box:
        return _drawn_marginals(population, draws, redshift)
    function = partial(_marginals, fineness, np.float32(bend))
    return Marginals(*_for_each(function, population, draws, redshift))


def _drawn_marginals(population: Population, draws: Draws, redshift: float) -> Marginals:
    """Histograms of a simulator's draws. One seed for all keeps its noise out of their spread."""
    limits, box, z, rows = population.limits, population.black_box, np.array([redshift]), []
    assert box is not None
    edges = np.geomspace(limits.min_mass, limits.max_mass, DRAWN_CELLS + 1)
    for row, log_rate in enumerate(population.log_rate_law(z, draws)[:, 0]):
        drawn = box.draw(np.random.default_rng(0), z.repeat(DRAWN), select_draws(draws, [row]))
        mass_1, mass_2 = drawn["mass_1"], drawn["mass_2"]
        weights = drawn["weight"] * limits.contain(mass_1, mass_2, redshift)
        shares = weights / (total := weights.sum() + 1e-300)
        by_mass = np.histogram(mass_1, edges, weights=shares)[0]
        by_ratio = np.histogram(mass_2 / mass_1, RATIO_NODES, (0, 1), weights=shares)[0]
        log_total = log_rate + np.log(total / DRAWN)
        rows.append((log_total, edges, by_mass, RATIO_NODES * by_ratio, shares.max()))
    return Marginals(*map(np.array, zip(*rows, strict=True)))


def needed_fineness(population: Population, draws: Draws) -> int:
    """The least at which no peak of a few of these draws falls between the nodes."""
    if population.black_box:
        return 1
    if channels := population.channels.values():
        return max(needed_fineness(channel, draws) for channel in channels)
    probes = select_draws(draws, np.s_[:: draw_count(draws) // PROBED_DRAWS + 1])
    for fineness in FINENESS:
        at = partial(marginals, population, probes, rate_redshift(population.limits), fineness)
        totals = np.array([at(bend).log_total for bend in BENDS]).clip(-1e30)
        if (spread := np.ptp(totals, axis=0)).max() < TOTAL_TOLERANCE:
            return fineness
    raise _too_narrow(probes, spread.argmax())


def _too_narrow(draws: Draws, row: np.intp) -> ModelError:
    at = describe_draw(draws, int(row))
    return ModelError(f"the masses lie in too narrow a range to integrate the rate, at {at}")


def log_total_rate(population: Population, draws: Draws) -> np.ndarray:
    """ln R where the rate is quoted, in the model's own normalisation."""
    if channels := population.channels.values():
        # One channel's edge is a jump inside the others' support.
        return np.asarray(np.logaddexp.reduce([log_total_rate(c, draws) for c in channels]))
    redshift = rate_redshift(population.limits)
    found = marginals(population, draws, redshift, needed_fineness(population, draws))
    log_total, narrow = found.log_total, np.flatnonzero(~(found.largest_share < 0.5))
    if len(narrow):
        found = marginals(population, select_draws(draws, narrow), redshift, FINENESS[-1])
        log_total[narrow] = found.log_total
    for row in np.flatnonzero(~(found.largest_share < 0.5)):
        raise _too_narrow(draws, narrow[row])
    return np.asarray(log_total)


def log_reference_rate(population: Population, draws: Draws) -> np.ndarray:
    """ln of m1 dR/(dm1 dq) at m1 = 30, q = 1, z = 0, on the scale of `log_total` (G eq. A6)."""
    return _for_each(_reference, population, draws, 0.0)[0]


def spin_marginal(
    population: Population, draws: Draws, spin: str, redshift: float
) -> tuple[np.ndarray, np.ndarray]:
    """Values of `spin`, and its density there for each draw, summed over all other variables."""
    limits, (low, high) = population.limits, SPIN_RANGES[spin]
    others = [name for name in population.spin_columns if name != spin]
    even = even_points(SPIN_PARTNERS, 2 + len(others)).repeat(SPIN_NODES, axis=0).T
    mass_2, mass_1 = limits.min_mass * (limits.max_mass / limits.min_mass) ** np.sort(even[:2], 0)
    grid = low + (high - low) * midpoints(SPIN_NODES)
    columns = binary_columns(BINARY_COLUMNS, mass_1, mass_2, np.full_like(mass_1, redshift))
    columns |= {
        n: np.interp(u, (0, 1), SPIN_RANGES[n]) for n, u in zip(others, even[2:], strict=True)
    }
    columns[spin], rows = np.tile(grid, SPIN_PARTNERS), []
    for start in range(0, draw_count(draws), 64):
        terms = population.tabulate(columns, select_draws(draws, slice(start, start + 64)))
        terms += np.log(mass_1 * mass_2, dtype=np.float32)
        terms = np.exp(terms - terms.max(axis=1, keepdims=True))
        rows += list(terms.reshape(len(terms), -1, SPIN_NODES).sum(axis=1))
    return grid, rows / np.mean(rows, axis=1, keepdims=True) / (high - low)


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
    # The likelihood's first stage is reused, unless a single redshift spares it most of its work.
    shared = not population.masses_evolve or bool(population.stars and population.stars.history)
    density = population.spinless.staged(one_redshift=not shared)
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


@partial(kernel, static_argnums=(0, 2))
def _marginals(
    fineness: int, bend: Array, population: _Slice, redshift: Array, batch: Prepared
) -> Marginals:
    cells, secondaries = fineness * PRIMARY_CELLS, fineness * SECONDARY_NODES
    # Each cell in m1 serves a quarter of the mass ratios, in turn.
    ratios = np.tile(MASS_RATIOS.reshape(4, -1), (cells // 4, 1))

    def one(prepared: list[Array]) -> Marginals:
        log_rate = partial(population.log_rate, redshift, prepared)
        nodes = MassNodes.over(log_rate, population.limits, cells, secondaries, bend)
        edges, log_m1 = nodes.edges, nodes.log_mass_1
        log_m2 = jnp.hstack([nodes.log_mass_2, log_m1 + np.log(ratios)])
        log_terms = log_rate(jnp.exp(log_m1), jnp.exp(log_m2)) + log_m1 + log_m2
        log_scale = jnp.maximum(log_terms.max(), -1e30)
        terms, at_ratios = jnp.split(jnp.exp(log_terms - log_scale), [secondaries], axis=1)
        by_node, at_ratios = terms * nodes.areas, at_ratios * jnp.diff(edges)[:, None]
        by_mass = by_node.sum(axis=1)
        by_ratio = 4 * at_ratios.reshape(cells // 4, -1).sum(axis=0) / MASS_RATIOS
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
