"""How the merger rate changes with redshift."""

import jax.numpy as jnp

from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import POSITIVE, bounded_normal, uniform


@log_density(kappa=uniform(-6, 6, 2.7, r"\kappa", "the rate grows as (1 + z)^kappa"))
def power_law_rate(log1p_redshift: Array, kappa: Array) -> Array:
    """(1 + z)^kappa."""
    return kappa * log1p_redshift


# Under the name and the prior that the LVK's models give it.
lvk_power_law_rate = power_law_rate.renamed(kappa="lamb").with_parameters(
    {"lamb": uniform(-10, 10, 3.0, r"\kappa", "the rate grows as (1 + z)^lamb")}
)


@log_density(
    lambda_z=bounded_normal(2.7, 2, -1.3, 6.7, 4.0, r"\lambda", "low-redshift slope of the rate"),
    dkappa=bounded_normal(2.9, 2, 1, 6.9, 3.0, r"\kappa - \lambda", "its fall beyond the peak"),
    z_peak=bounded_normal(
        1.9, 1, 0, 3.9, 1.9, r"z_\mathrm{peak}", "redshift of the peak", domain=POSITIVE
    ),
)
def madau_dickinson_rate(
    log1p_redshift: Array, lambda_z: Array, dkappa: Array, z_peak: Array
) -> Array:
    """A power law that turns over near z_peak (G eq. 8)."""
    turnover = (lambda_z + dkappa) * (log1p_redshift - jnp.log1p(z_peak))
    return lambda_z * log1p_redshift - jnp.log(1 + jnp.exp(turnover))
