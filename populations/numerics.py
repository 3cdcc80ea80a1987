"""Table look-ups and stable closed forms that the models share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

# NumPy at load time and JAX in compiled code run the same equations.
type Array = Any

HALF_LOG_2PI = 0.5 * float(np.log(2 * np.pi))


def namespace(*arrays: Array) -> Any:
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


def log_power_integral(slope: Array, log_span: Array) -> Array:
    """ln of the integral of x^slope from 1 to exp(log_span) > 1; smooth through slope −1."""
    exponent = (slope + 1) * log_span
    size = jnp.abs(exponent)
    small = size < 0.02
    safe = jnp.where(small, 1.0, size)
    mean = jnp.where(small, 1 + exponent * (1 / 2 + exponent / 6), (1 - jnp.exp(-safe)) / safe)
    return jnp.where(small, 0.0, jnp.maximum(exponent, 0)) + jnp.log(mean * log_span)


def log_normal(x: Array, mean: Array, width: Array) -> Array:
    return -0.5 * ((x - mean) * (1 / width)) ** 2 - (jnp.log(width) + HALF_LOG_2PI)


def log_truncated_normal(x: Array, mean: Array, width: Array, low: Array, high: Array) -> Array:
    start, stop = (low - mean) / width, (high - mean) / width
    # The CDF keeps its digits only in the lower tail, so an upper tail is mirrored.
    start, stop = jnp.where(start > 0, -stop, start), jnp.where(start > 0, -start, stop)
    log_share = log_ndtr(stop) + jnp.log(-jnp.expm1(log_ndtr(start) - log_ndtr(stop)))
    return jnp.where((x >= low) & (x <= high), log_normal(x, mean, width) - log_share, -jnp.inf)


def planck_divisor(mass: Array, start: Array, width: Array) -> Array:
    """One over the window of `log_planck_taper`, for masses above `start`."""
    # The window is within 1e-17 of 0 or 1 beyond these ends, and exp cannot overflow inside them.
    x = jnp.clip((mass - start) * (1 / jnp.maximum(width, 1e-6)), 0.024, 0.976)
    return 1 + jnp.exp((1 - 2 * x) / (x * (1 - x)))


def log_planck_taper(mass: Array, start: Array, width: Array) -> Array:
    """ln of a window that rises smoothly from 0 at `start` to 1 at `start + width`."""
    return jnp.where(mass > start, -jnp.log(planck_divisor(mass, start, width)), -jnp.inf)


def midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def even_points(count: int, dimensions: int, rows: slice = np.s_[:]) -> np.ndarray:
    """Points that fill the unit cube evenly, also along each axis (a Kronecker sequence)."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / dimensions) if dimensions > 1 else 1.0
    steps = ratio ** -np.arange(1, dimensions)
    index = np.arange(*rows.indices(count))
    return np.column_stack([(index + 0.5) / count, (0.5 + np.outer(index, steps)) % 1])
