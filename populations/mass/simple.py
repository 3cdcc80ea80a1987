"""Plain mass laws, to mix into channels."""

import math

import jax.numpy as jnp

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import log_power_law, log_truncated_normal
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import uniform_mass
from bhpop.populations.mass.pairing import LIGHTEST, power_law_pairing
from bhpop.populations.mass.tapers import FALLING_SLOPE


@log_density(
    normalised=True,
    alpha=FALLING_SLOPE,
    m_min=LIGHTEST,
    m_max=uniform_mass(30, 100, 80.0, r"m_\mathrm{max}", "end of the power law"),
)
def power_law_primary(log_mass_1: Array, alpha: Array, m_min: Array, m_max: Array) -> Array:
    """p(m1) ∝ m1^−alpha, from m_min to m_max."""
    return log_power_law(log_mass_1, -alpha, jnp.log(m_min), jnp.log(m_max))


power_law_mass = power_law_primary * power_law_pairing


@log_density(
    normalised=True,
    mu_m=uniform_mass(20, 50, 32.0, r"\mu_m", "centre of both masses"),
    sigma_m=uniform_mass(3, 20, 6.0, r"\sigma_m", "their width"),
)
def gaussian_mass(
    mass_1: Array, mass_2: Array, limits: Limits, mu_m: Array, sigma_m: Array
) -> Array:
    """p(m1, m2) for two independent draws of one normal, cut to the model's limits."""
    span = limits.min_mass, limits.max_mass
    return math.log(2) + sum(
        log_truncated_normal(m, mu_m, sigma_m, *span) for m in (mass_1, mass_2)
    )
