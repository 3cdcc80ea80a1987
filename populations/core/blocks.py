"""The densities of `bhpop.blocks`, and their parts."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from bhpop.populations.core.numerics import Array

HALF_LOG_2PI = 0.5 * float(np.log(2 * np.pi))


def log_power_law(log_x: Array, slope: Array, log_low: Array, log_high: Array) -> Array:
    """ln p(x) ∝ x^slope between two ends. It takes logarithms, as of the column `log_mass_1`."""
    span = jnp.maximum(log_high - log_low, 1e-6)
    log_p = slope * (log_x - log_low) - log_low - log_power_integral(slope, span)
    return jnp.where((log_x >= log_low) & (log_x <= log_high + 1e-6), log_p, -jnp.inf)


def log_broken_power_law(
    log_x: Array, low: Array, knee: Array, high: Array, slope_1: Array, slope_2: Array
) -> Array:
    """ln p(x) ∝ x^slope_1 from `low` to `knee`, and x^slope_2 from there to `high`."""
    knee = jnp.clip(knee, low, high)
    shape = log_broken_shape(log_x, low, jnp.log(knee), high, slope_1, slope_2)
    return shape - log_broken_area(low, knee, high, slope_1, slope_2)


def log_broken_shape(
    log_x: Array, low: Array, log_knee: Array, high: Array, slope_1: Array, slope_2: Array
) -> Array:
    """ln of a broken power law that is 1 at its knee."""
    inside, offset = (log_x >= jnp.log(low)) & (log_x <= jnp.log(high)), log_x - log_knee
    return jnp.where(inside, jnp.where(offset < 0, slope_1, slope_2) * offset, -jnp.inf)


def log_broken_area(low: Array, knee: Array, high: Array, slope_1: Array, slope_2: Array) -> Array:
    """ln of the integral of that shape."""
    below, above = (jnp.maximum(jnp.log(ratio), 1e-7) for ratio in (knee / low, high / knee))
    # Below the knee, x → knee/x turns slope_1 into −slope_1 − 2.
    pieces = log_power_integral(-slope_1 - 2, below), log_power_integral(slope_2, above)
    return jnp.log(knee) + jnp.logaddexp(*pieces)


def log_power_integral(slope: Array, log_span: Array) -> Array:
    """ln of the integral of x^slope from 1 to exp(log_span) > 1; smooth through slope −1."""
    exponent = (slope + 1) * log_span
    size = jnp.abs(exponent)
    small = size < 0.02
    safe = jnp.where(small, 1.0, size)
    mean = jnp.where(small, 1 + exponent * (1 / 2 + exponent / 6), (1 - jnp.exp(-safe)) / safe)
    return jnp.where(small, 0.0, jnp.maximum(exponent, 0)) + jnp.log(mean * log_span)


def log_normal(x: Array, mean: Array, width: Array) -> Array:
    """ln of a normal density, whose standard deviation is `width`."""
    return -0.5 * ((x - mean) * (1 / width)) ** 2 - (jnp.log(width) + HALF_LOG_2PI)


def log_normal_share(mean: Array, width: Array, low: Array, high: Array) -> Array:
    """ln of a normal's probability between two ends."""
    start, stop = (low - mean) / width, (high - mean) / width
    # The CDF keeps its digits only in the lower tail, so an upper tail is mirrored.
    start, stop = jnp.where(start > 0, -stop, start), jnp.where(start > 0, -start, stop)
    return log_ndtr(stop) + jnp.log(-jnp.expm1(log_ndtr(start) - log_ndtr(stop)))


def log_truncated_normal(x: Array, mean: Array, width: Array, low: Array, high: Array) -> Array:
    """ln of a normal density cut to [low, high], with `mean` and `width` as before the cut."""
    log_p = log_normal(x, mean, width) - log_normal_share(mean, width, low, high)
    return jnp.where((x >= low) & (x <= high), log_p, -jnp.inf)


def planck_divisor(mass: Array, start: Array, width: Array) -> Array:
    """One over the window of `log_planck_taper`, for masses above `start`."""
    # The window is within 1e-17 of 0 or 1 beyond these ends, and exp cannot overflow inside them.
    x = jnp.clip((mass - start) * (1 / jnp.maximum(width, 1e-6)), 0.024, 0.976)
    return 1 + jnp.exp((1 - 2 * x) / (x * (1 - x)))


def log_planck_taper(mass: Array, start: Array, width: Array) -> Array:
    """ln of a window that rises smoothly from 0 at `start` to 1 at `start + width`."""
    return jnp.where(mass > start, -jnp.log(planck_divisor(mass, start, width)), -jnp.inf)
