"""How black holes pair up."""

import jax.numpy as jnp

from bhpop.populations.numerics import Array, log_power_integral
from bhpop.populations.parts import log_density


@log_density
def total_mass_pairing(log_total_mass: Array, beta: Array) -> Array:
    """(m1 + m2)^beta (G eq. 7)."""
    return beta * log_total_mass


def log_power_law_pairing(log_mass_1: Array, log_mass_2: Array, m_min: Array, beta: Array) -> Array:
    """ln p(m2 | m1), a power law from m_min to m1 (F eq. 5)."""
    log_min = jnp.log(m_min)
    span = jnp.maximum(log_mass_1 - log_min, 1e-6)
    log_p = beta * (log_mass_2 - log_min) - log_min - log_power_integral(beta, span)
    return jnp.where(log_mass_2 >= log_min, log_p, -jnp.inf)


power_law_pairing = log_density(log_power_law_pairing)
