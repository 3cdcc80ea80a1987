"""How black holes pair up."""

import jax.numpy as jnp
import numpyro.distributions as dist

from bhpop.populations.core.blocks import log_power_law
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import Parameter, uniform, uniform_mass

LIGHTEST = uniform_mass(2, 10, 6.0, r"m_\mathrm{min}", "lightest black hole")
RATIO_SLOPE = uniform(-4, 12, 1.3, r"\beta", "slope of the mass ratio")
_TOTAL_MASS_SLOPE = Parameter(
    dist.Normal(0, 2), -2.0, "", "pairing goes as (m1 + m2)^beta", label=r"\beta"
)


@log_density(beta=_TOTAL_MASS_SLOPE)
def total_mass_pairing(log_total_mass: Array, beta: Array) -> Array:
    """(m1 + m2)^beta (G eq. 7)."""
    return beta * log_total_mass


@log_density(normalised=True, m_min=LIGHTEST, beta=RATIO_SLOPE)
def power_law_pairing(log_mass_1: Array, log_mass_2: Array, m_min: Array, beta: Array) -> Array:
    """p(m2 | m1) ∝ m2^beta, from m_min to m1 (F eq. 5)."""
    return log_power_law(log_mass_2, beta, jnp.log(m_min), log_mass_1)
