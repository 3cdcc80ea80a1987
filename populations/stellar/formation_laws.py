"""When stars form, how metal-rich they are, how many of their binaries merge, and how soon.

Metallicities are absolute metal fractions, and their densities are over ln Z. Times are in Myr.
"""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from bhpop.populations.core.blocks import log_normal
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import Parameter, uniform

SOLAR_METALLICITY = 0.017
# The shortest delay turns on over this share of itself, so that a fit has no hard edge.
DELAY_EDGE = 0.01


def _log_star_formation(log1p_redshift: Array, a: float, b: float, c: float, d: float) -> Array:
    return math.log(a) + b * log1p_redshift - jax.nn.softplus(d * (log1p_redshift - math.log(c)))


@log_density
def madau_dickinson_star_formation(log1p_redshift: Array) -> Array:
    """In M☉ per year and Mpc³ (Madau & Dickinson 2014)."""
    return _log_star_formation(log1p_redshift, 0.015, 2.7, 2.9, 5.6)


@log_density
def madau_fragos_star_formation(log1p_redshift: Array) -> Array:
    """In M☉ per year and Mpc³ (Madau & Fragos 2017)."""
    return _log_star_formation(log1p_redshift, 0.01, 2.6, 3.2, 6.2)


@log_density
def van_son_star_formation(log1p_redshift: Array) -> Array:
    """In M☉ per year and Mpc³: the fit of van Son et al. 2023 to the simulation TNG100."""
    return _log_star_formation(log1p_redshift, 0.02, 1.48, 4.44, 5.9)


@log_density
def madau_fragos_metallicities(metallicity: Array, redshift: Array) -> Array:
    """log₁₀(Z/0.017) is normal, about 0.153 − 0.074 z^1.34 and 0.5 wide (Madau & Fragos 2017)."""
    centre = math.log(SOLAR_METALLICITY) + math.log(10) * (0.153 - 0.074 * redshift**1.34)
    return log_normal(jnp.log(metallicity), centre, 0.5 * math.log(10))


@log_density
def van_son_metallicities(metallicity: Array, redshift: Array) -> Array:
    """ln Z is skew-normal, as in the fit of van Son et al. 2023 to the simulation TNG100."""
    mean, width, skew = 0.025 * 10 ** (-0.049 * redshift), 1.122 * 10 ** (0.049 * redshift), -1.778
    place = jnp.log(mean / 2) - log_ndtr(skew / math.hypot(1, skew) * width) - width**2 / 2
    score = (jnp.log(metallicity) - place) / width
    return jnp.log(2 / width) + log_normal(score, 0.0, 1.0) + log_ndtr(skew * score)


@log_density(
    log10_metal_cut=uniform(
        -3.5,
        -1.5,
        -2.3,
        r"\log_{10} Z_\mathrm{cut}",
        "log₁₀ Z at which the yield has halved",
        domain=(-7.0, -0.5),
    )
)
def metal_poor_yield(metallicity: Array, log10_metal_cut: Array) -> Array:
    """1/(1 + (Z/Z_cut)²): the winds of metal-rich stars widen their orbits."""
    return -jax.nn.softplus(2 * (jnp.log(metallicity) - math.log(10) * log10_metal_cut))


@log_density(
    delay_slope=uniform(0, 2.5, 1.0, r"\alpha_\tau", "delays fall as τ^−delay_slope"),
    delay_min=Parameter(
        dist.LogUniform(10, 2000), 50.0, "Myr", "shortest delay", (3.0, 1e4), r"\tau_\mathrm{min}"
    ),
)
def power_law_delays(delay_time: Array, delay_slope: Array, delay_min: Array) -> Array:
    """p(τ) ∝ τ^−delay_slope, above delay_min."""
    log_ratio = jnp.log(delay_time) - jnp.log(delay_min)
    return jax.nn.log_sigmoid(log_ratio / DELAY_EDGE) - delay_slope * log_ratio
