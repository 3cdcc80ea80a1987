"""How the merger rate changes with redshift."""

import jax.numpy as jnp
import numpyro.distributions as dist

from bhpop.populations.numerics import Array
from bhpop.populations.parts import log_density
from bhpop.populations.priors import POSITIVE, Parameter


@log_density
def power_law_rate(log1p_redshift: Array, kappa: Array) -> Array:
    """(1 + z)^kappa."""
    return kappa * log1p_redshift


@log_density
def madau_dickinson_rate(
    log1p_redshift: Array, lambda_z: Array, dkappa: Array, z_peak: Array
) -> Array:
    """A power law that turns over near z_peak (G eq. 8)."""
    turnover = (lambda_z + dkappa) * (log1p_redshift - jnp.log1p(z_peak))
    return lambda_z * log1p_redshift - jnp.log(1 + jnp.exp(turnover))


POWER_LAW_RATE_PARAMETERS = {
    "kappa": Parameter(dist.Uniform(-6, 6), 2.7, "", "the rate grows as (1 + z)^kappa"),
}
MADAU_DICKINSON_PARAMETERS = {
    "lambda_z": Parameter(
        dist.TruncatedNormal(2.7, 2, low=-1.3, high=6.7), 4.0, "", "low-redshift slope of the rate"
    ),
    "dkappa": Parameter(
        dist.TruncatedNormal(2.9, 2, low=1, high=6.9), 3.0, "", "fall of the rate beyond its peak"
    ),
    "z_peak": Parameter(
        dist.TruncatedNormal(1.9, 1, low=0, high=3.9), 1.9, "", "redshift of the peak", POSITIVE
    ),
}
