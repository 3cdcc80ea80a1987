"""Integrals over both masses, inside compiled code."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import BINARY_COLUMNS, REDSHIFT_COLUMNS, Limits, binary_columns
from bhpop.populations.core.components import Component, Product
from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array, even_points, log_sum

RATE_REDSHIFT = 0.2
# A channel's total is worked out for every draw, so it has few nodes.
TOTAL_NODES = (192, 12)
# ln dR/(dm1 dm2) at two source-frame masses.
type LogRate = Callable[[Array, Array], Array]


def rate_redshift(limits: Limits) -> float:
    """Where the total rate and branching fractions are quoted."""
    return min(RATE_REDSHIFT, limits.max_redshift)


class MassNodes(NamedTuple):
    """Cells in ln(m1), each with Gauss nodes in ln(m2); and their areas in those logarithms."""

    edges: Array
    log_mass_1: Array
    log_mass_2: Array
    areas: Array

    @classmethod
    def over(
        cls, log_rate: LogRate, limits: Limits, cells: int, secondaries: int, bend: Array = 0.0
    ) -> MassNodes:
        """Nodes that span the masses at which `log_rate` is not −∞.

        A small `bend` gives other nodes that are as good, to test an integral with.
        """
        # Nodes crowd towards the light end, where steep spectra and tapers hold most mergers.
        places = np.linspace(0, 1, cells + 1)
        nodes, weights = np.polynomial.legendre.leggauss(secondaries)
        heights, weights = ((nodes + 1) / 2) ** 1.5, 0.75 * weights * ((nodes + 1) / 2) ** 0.5
        weights = weights * (1 + bend * (1 - 2 * heights))
        places, heights = (x * (1 + bend * (1 - x)) for x in (places, heights))
        lightest, start, stop = _support(lambda *m: jax.lax.stop_gradient(log_rate(*m)), limits)
        edges = start + (stop - start) * places * (0.3 + 0.7 * places)
        spans = ((edges[1:] + edges[:-1]) / 2 - lightest)[:, None]
        areas = jnp.diff(edges)[:, None] * spans * weights
        return cls(edges, lightest + spans, lightest + spans * heights, areas)


def _support(log_rate: LogRate, limits: Limits) -> tuple[Array, Array, Array]:
    """ln of the lightest m2, and the lightest and heaviest m1: no edge may fall inside a cell."""
    low, high = math.log(limits.min_mass), math.log(limits.max_mass)
    lattice = low + (high - low) * np.sort(even_points(512, 2), axis=1).T
    steps = np.linspace(0, 1, 192)

    def zoom(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        lightest, partner, start, stop, reach = state
        equal = jnp.append(start - reach * steps, stop + reach * steps)
        lighter = jnp.hstack([lattice[0], equal, lightest - reach * steps]).clip(low, high)
        heavier = jnp.hstack([lattice[1], equal, partner + 0 * steps]).clip(low, high)
        empty = log_rate(jnp.exp(heavier), jnp.exp(lighter)) == -jnp.inf
        lighter = jnp.where(empty, high, lighter)
        start = jnp.minimum(start, jnp.where(empty, high, heavier).min())
        stop = jnp.maximum(stop, jnp.where(empty, low, heavier).max())
        return lighter.min(), heavier[lighter.argmin()], start, stop, reach / 32

    ends = (*jnp.array([high, high, high, low]), high - low)
    lightest, _, start, stop, _ = jax.lax.fori_loop(0, 4, zoom, ends)
    return jnp.minimum(lightest, start), start, jnp.maximum(stop, start + 1e-3)


def log_total(component: Component, scope: Scope) -> Array:
    """ln of the integral over masses and spins, at the redshift where rates are quoted."""
    if channels := component.channels:
        return log_sum([log_total(channel, scope) for channel in channels.values()])
    limits, z = scope["limits"], np.array(rate_redshift(scope["limits"]))
    scope = {**scope, **binary_columns(REDSHIFT_COLUMNS, None, None, z)}
    masses, others = Product(component.without_spins().factors).split_at_masses()
    if all(factor.normalised for factor in masses.factors):
        return others.log_density(scope)

    def log_rate(mass_1: Array, mass_2: Array) -> Array:
        mass_1, mass_2 = jnp.broadcast_arrays(mass_1, mass_2)
        columns = binary_columns(BINARY_COLUMNS, mass_1, mass_2, z)
        return masses.log_density({**scope, **columns})

    _, log_m1, log_m2, areas = MassNodes.over(log_rate, limits, *TOTAL_NODES)
    terms = log_rate(jnp.exp(log_m1), jnp.exp(log_m2)) + log_m1 + log_m2 + jnp.log(areas)
    return others.log_density(scope) + log_sum(terms.ravel())
