"""Two rules for summing over progenitors: one for smooth remnant maps, one for jagged ones.

Masses are natural logarithms of solar masses throughout.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.numerics import Array

# Lighter remnants hardly scatter into black holes, so the map's course below this is ignored.
LOG_LIGHTEST = math.log(2.0)
# How far a smooth map may rise and fall in all. One hump from nothing to 100 M☉ takes 7.8.
MAX_TRAVEL = 8.0
# A jump is placed to half of this: 2% of the narrowest stretches in published tables.
EVEN_STEP = 2e-4


def nodes_along_map(
    log_remnant: Callable[[Array], Array], scouts: Array, cells: int
) -> tuple[Array, Array]:
    """Nodes and weights of two-point Gauss rules, laid out from the map's values at `scouts`.

    Cells are even in the curve's length and bending, so steep stretches, turnovers and jumps
    get their share of nodes without being declared.
    """
    rises = jnp.diff(jnp.fmax(log_remnant(scouts), LOG_LIGHTEST))
    bends = jnp.pad(jnp.minimum(jnp.abs(jnp.diff(rises)), 0.05), 1)
    squares = rises**2 + (jnp.diff(scouts) / 2) ** 2 + 0.3 * jnp.maximum(bends[1:], bends[:-1])
    length = jnp.cumsum(jnp.append(0.0, jnp.sqrt(jax.lax.stop_gradient(squares))))
    edges = jnp.interp(jnp.linspace(0, length[-1], cells + 1), length, scouts)
    centres, halves = (edges[1:] + edges[:-1]) / 2, jnp.diff(edges) / 2
    offsets = halves / math.sqrt(3)
    return jnp.append(centres - offsets, centres + offsets), jnp.tile(halves, 2)


def is_jagged(log_remnants: np.ndarray, scouts: int) -> bool:
    """Whether any of these finely sampled maps is too much for `nodes_along_map`.

    That rule runs out of nodes on a map with many jumps, and misses what lies between its scouts.
    """
    curves = np.fmax(log_remnants, LOG_LIGHTEST)
    scouted = curves[..., np.linspace(0, curves.shape[-1] - 1, scouts).astype(int)]
    travel, seen = (np.abs(np.diff(curve)).sum(axis=-1) for curve in (curves, scouted))
    return bool(np.any((travel > MAX_TRAVEL) | (travel - seen > 0.1)))


def pooled(
    counts: Array, log_remnants: Array, max_mass: float, bins: int
) -> tuple[Array, Array, Array]:
    """The count, mean and variance of the remnants in each of `bins` even bins.

    A normal with those moments stands for a bin's many nodes. It is exact for a pile-up at one
    mass, wherever in the bin that lies.
    """
    # From the lightest neutron stars to well above the limit: both can scatter inside.
    width = math.log(8 * max_mass) / bins
    index = jnp.floor(jax.lax.stop_gradient(log_remnants) / width)
    offsets = log_remnants - (index + 0.5) * width
    terms = counts[:, None] * jnp.stack([jnp.ones_like(offsets), offsets, offsets**2], axis=1)
    total, first, second = jax.ops.segment_sum(terms, index.astype(jnp.int32), bins).T
    mean, square = first / (total + 1e-12), second / (total + 1e-12)
    return total, (np.arange(bins) + 0.5) * width + mean, square - mean**2


def spread_on_grid(
    counts: Array, log_remnants: Array, max_mass: float, nodes: int
) -> tuple[Array, Array, float]:
    """The counts at even nodes, those nodes, and the variance that moving there has added.

    Rows on one grid share the costly part of their scatter. Each remnant goes to three nodes by a
    quadratic spline, which keeps its mean and adds the same variance wherever it lies.
    """
    step = math.log(4 * max_mass) / nodes
    index = jnp.round(jax.lax.stop_gradient(log_remnants) / step)
    offsets = log_remnants / step - index
    shares = jnp.stack([(0.5 - offsets) ** 2 / 2, 0.75 - offsets**2, (0.5 + offsets) ** 2 / 2], 1)
    below, at, above = jax.ops.segment_sum(counts[:, None] * shares, index.astype(int), nodes).T
    total = at + jnp.pad(below[1:], (0, 1)) + jnp.pad(above[:-1], (1, 0))
    return total, step * np.arange(nodes), step**2 / 4
