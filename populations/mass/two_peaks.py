"""Broken Power Law + 2 Peaks, the LVK's GWTC-4.0 mass model (arXiv:2508.18083, Appendix B)."""

import jax.numpy as jnp
import numpyro.distributions as dist

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import (
    log_broken_power_law,
    log_truncated_normal,
)
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import POSITIVE, SOLAR_MASS, Parameter, uniform, uniform_mass
from bhpop.populations.mass.tapers import log_tapered, tapered_power_law_pairing
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import lvk_power_law_rate

# Over the peak's own mass. Integrals over mass could miss a narrower one.
NARROWEST_PEAK = 0.01
FRACTION = (0.0, 1.0)


@log_density(
    alpha_1=uniform(-4, 12, 1.728, r"\alpha_1", "m1 falls as m1^−alpha_1 below the break"),
    alpha_2=uniform(-4, 12, 4.512, r"\alpha_2", "and as m1^−alpha_2 above it"),
    break_mass=uniform_mass(20, 50, 35.622, r"m_\mathrm{break}", "where the slope changes"),
    mpp_1=uniform_mass(5, 20, 9.764, r"\mu_1", "centre of the low peak"),
    sigpp_1=uniform_mass(0, 10, 0.649, r"\sigma_1", "its width"),
    mpp_2=uniform_mass(25, 60, 32.763, r"\mu_2", "centre of the high peak"),
    sigpp_2=uniform_mass(0, 10, 3.918, r"\sigma_2", "its width"),
    # Together these two are flat over the triangle of shares.
    lam_0=Parameter("Beta(1, 2)", 0.361, "", "share in the power law", FRACTION, r"\lambda_0"),
    lam_1=Parameter(
        lambda lam_0: dist.Uniform(0, 1 - lam_0),
        0.586,
        description="share in the low peak, flat up to 1 − lam_0",
        domain=FRACTION,
        label=r"\lambda_1",
    ),
    mlow_1=uniform_mass(3, 10, 5.059, r"m_{1,\mathrm{low}}", "lightest primary"),
    delta_m_1=uniform_mass(0, 10, 4.321, r"\delta_{m,1}", "width of its taper"),
)
def broken_power_law_and_two_peaks(
    mass_1: Array,
    log_mass_1: Array,
    limits: Limits,
    alpha_1: Array,
    alpha_2: Array,
    break_mass: Array,
    mpp_1: Array,
    sigpp_1: Array,
    mpp_2: Array,
    sigpp_2: Array,
    lam_0: Array,
    lam_1: Array,
    mlow_1: Array,
    delta_m_1: Array,
) -> Array:
    """p(m1) up to the model's limit. Each part is normalised, and their sum is then tapered."""
    high = limits.max_mass
    power_law = log_broken_power_law(log_mass_1, mlow_1, break_mass, high, -alpha_1, -alpha_2)
    peaks = ((lam_1, mpp_1, sigpp_1), (jnp.maximum(1 - lam_0 - lam_1, 0), mpp_2, sigpp_2))
    density = lam_0 * jnp.exp(power_law)
    for share, mean, width in peaks:
        width = jnp.maximum(width, NARROWEST_PEAK * mean)
        density += share * jnp.exp(log_truncated_normal(mass_1, mean, width, mlow_1, high))
    return log_tapered(density, mass_1, mlow_1, delta_m_1)


def shares_and_edges_are_in_order(
    lam_0: Array, lam_1: Array, mlow_1: Array, mlow_2: Array
) -> Array:
    """The default priors always are. Others, and set values, need not be."""
    return (lam_0 + lam_1 <= 1) & (mlow_2 <= mlow_1)


MODELS = [
    Model(
        "broken-power-law-two-peaks",
        broken_power_law_and_two_peaks,
        tapered_power_law_pairing.renamed(mmin="mlow_2", delta_m="delta_m_2"),
        lvk_power_law_rate,
        parameters={
            "beta": uniform(-2, 7, 1.171, r"\beta", "slope of the mass ratio"),
            "mlow_2": Parameter(
                "Uniform(3, mlow_1)",
                3.551,
                SOLAR_MASS,
                "lightest secondary",
                POSITIVE,
                r"m_{2,\mathrm{low}}",
            ),
            "delta_m_2": uniform_mass(0, 10, 4.91, r"\delta_{m,2}", "width of its taper"),
            "lamb": uniform(-10, 10, 3.166, r"\kappa", "the rate grows as (1 + z)^lamb"),
        },
        mass_range=(2, 300),
        follows_injections=True,
        max_variance=1.0,
        feature=lambda mpp_2: mpp_2,
        constraint=shares_and_edges_are_in_order,
        description="the LVK's GWTC-4.0 model: a broken power law and two peaks, tapered",
    )
]
