"""Table look-ups and stable sums that the models share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# NumPy at load time and JAX in compiled code run the same equations.
type Array = Any


def namespace(*arrays: Array) -> Any:
    """jax.numpy if any of these is JAX's, and otherwise NumPy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def bracket(x: Array, low: Array, high: Array, size: int) -> tuple[Array, Array]:
    """The node below `x`, of `size` even ones on [low, high], and how far it is to the next."""
    xp = namespace(x, low, high)
    position = xp.clip((x - low) * ((size - 1) / (high - low)), 0, size - 1)
    index = xp.minimum(position.astype(xp.int32), size - 2)
    return index, position - index


def _take(table: Array, index: Array, xp: Any) -> Array:
    return xp.take(table, index, mode="clip")


def look_up(table: Array, x: Array, low: Array, high: Array) -> Array:
    """Interpolate a table whose nodes are even on [low, high]; constant beyond the ends."""
    xp = namespace(table, x)
    index, fraction = bracket(x, low, high, len(table))
    return _take(table, index, xp) + fraction * _take(xp.diff(table), index, xp)


def look_up_2d(
    table: Array, x: Array, x_range: tuple[Array, Array], y: Array, y_range: tuple[Array, Array]
) -> Array:
    """Bilinear `look_up`, with `x` along the rows."""
    xp = namespace(table, x, y)
    rows, columns = table.shape
    row, down = bracket(x, *x_range, rows)
    column, across = bracket(y, *y_range, columns)
    flat, first = table.ravel(), row * columns + column
    a, b, c, d = (_take(flat, first + step, xp) for step in (0, 1, columns, columns + 1))
    return (1 - down) * (a + across * (b - a)) + down * (c + across * (d - c))


def tabulated(function: Callable[[Array], Array], x: Array, high: float, nodes: int = 256) -> Array:
    """A smooth, costly `function` of x in [0, high], worked out at few nodes, not every sample."""
    if jnp.ndim(x) == 0:
        return function(x)
    return look_up(function(jnp.linspace(0, high, nodes)), x, 0, high)


def log_or_minus_infinity(value: Array) -> Array:
    """ln(value), with a finite gradient at zero. A negative value stays NaN."""
    zero = value == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1.0, value)))


def log_sum(terms: Array | list[Array]) -> Array:
    """ln Σ exp over the first axis, with a finite gradient where every term is −∞."""
    if isinstance(terms, list):
        # XLA fuses a chain of these into the loop over samples, and not a reduction.
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, terms, -1e30))
        return peak + log_or_minus_infinity(sum(jnp.exp(term - peak) for term in terms))
    peak = jax.lax.stop_gradient(jnp.maximum(terms.max(axis=0), -1e30))
    return peak + log_or_minus_infinity(jnp.exp(terms - peak).sum(axis=0))


def apart(value: Array) -> Array:
    """`value`, from a loop of its own. A processor cannot overlap the steps of a very long one."""
    return jax.lax.optimization_barrier(value)


def midpoints(count: int) -> np.ndarray:
    """The centres of `count` even cells of the unit interval."""
    return (np.arange(count) + 0.5) / count


def even_points(count: int, dimensions: int, rows: slice = np.s_[:]) -> np.ndarray:
    """Points that fill the unit cube evenly, also along each axis (a Kronecker sequence)."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / dimensions) if dimensions > 1 else 1.0
    steps = ratio ** -np.arange(1, dimensions)
    index = np.arange(*rows.indices(count))
    return np.column_stack([(index + 0.5) / count, (0.5 + np.outer(index, steps)) % 1])
