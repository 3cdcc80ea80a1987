"""Power Law + Peak, the LVK's GWTC-3 mass model, with gwpopulation's parameter names."""

import math

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import (
    log_planck_taper,
    log_power_integral,
    log_truncated_normal,
    planck_divisor,
)
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array, look_up
from bhpop.populations.core.priors import uniform, uniform_mass
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import power_law_rate

NEAREST_TO_EDGE = 1e-4  # solar masses above mmin where tables start
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


@log_density(normalised=True)
def power_law_and_peak(
    mass_1: Array,
    log_mass_1: Array,
    limits: Limits,
    alpha: Array,
    mmin: Array,
    mmax: Array,
    lam: Array,
    mpp: Array,
    sigpp: Array,
    delta_m: Array,
) -> Array:
    """p(m1): a power law and a normal peak, tapered together at low masses."""
    log_min = jnp.log(mmin)
    log_area = log_min + log_power_integral(-alpha, jnp.log(mmax / mmin))

    def untapered(mass: Array, log_mass: Array) -> Array:
        power_law = jnp.where(mass <= mmax, jnp.exp(-alpha * (log_mass - log_min) - log_area), 0)
        peak = jnp.exp(log_truncated_normal(mass, mpp, sigpp, mmin, limits.max_mass))
        return (1 - lam) * power_law + lam * peak

    # The mixture has unit area, so only what the taper removes needs a quadrature.
    nodes = mmin + delta_m * (_NODES + 1) / 2
    removed = -jnp.expm1(log_planck_taper(nodes, mmin, delta_m)) * untapered(nodes, jnp.log(nodes))
    log_norm = jnp.log1p(-delta_m / 2 * (removed @ _WEIGHTS))
    tapered = untapered(mass_1, log_mass_1) * (1 / planck_divisor(mass_1, mmin, delta_m))
    log_p = jnp.log(jnp.maximum(tapered, 1e-36)) - log_norm
    return jnp.where((mass_1 <= mmin) | (tapered < 1e-36), -jnp.inf, log_p)


@log_density(normalised=True)
def tapered_power_law_pairing(
    mass_1: Array,
    mass_2: Array,
    log_mass_2: Array,
    limits: Limits,
    beta: Array,
    mmin: Array,
    delta_m: Array,
) -> Array:
    """ln p(m2 | m1): a power law times the taper, normalised between mmin and m1."""
    log_min = jnp.log(mmin)
    # The normalisation is smooth in ln(m1 − mmin), however narrow the taper.
    span = (math.log(NEAREST_TO_EDGE), math.log(limits.max_mass))
    log_gaps = np.linspace(*span, 511)
    masses = mmin + np.exp(log_gaps)
    log_terms = beta * (jnp.log(masses) - log_min) + log_planck_taper(masses, mmin, delta_m)
    terms = jnp.exp(log_terms + log_gaps)
    simpson = (terms[:-2:2] + 4 * terms[1::2] + terms[2::2]) * ((log_gaps[1] - log_gaps[0]) / 3)
    table = jnp.log(jnp.cumsum(jnp.append(terms[0], simpson)))
    log_gap = jnp.log(jnp.maximum(mass_1 - mmin, NEAREST_TO_EDGE))
    log_norm = look_up(table, log_gap, *span)
    return beta * (log_mass_2 - log_min) + log_planck_taper(mass_2, mmin, delta_m) - log_norm


POWER_LAW_PEAK = Model(
    "power-law-peak",
    power_law_and_peak,
    tapered_power_law_pairing,
    power_law_rate.renamed(kappa="lamb"),
    parameters={
        "alpha": uniform(-4, 12, 3.5, r"\alpha", "m1 falls as m1^−alpha"),
        "beta": uniform(-2, 7, 1.5, r"\beta", "slope of the mass ratio"),
        "mmin": uniform_mass(2, 10, 5.2, r"m_\mathrm{min}", "lightest black hole"),
        "mmax": uniform_mass(30, 100, 86.0, r"m_\mathrm{max}", "end of the power law"),
        "lam": uniform(
            0, 1, 0.035, r"\lambda_\mathrm{peak}", "share in the peak", domain=(0.0, 1.0)
        ),
        "mpp": uniform_mass(20, 50, 34.0, r"\mu_m", "centre of the peak"),
        "sigpp": uniform_mass(1, 10, 3.5, r"\sigma_m", "width of the peak"),
        "delta_m": uniform_mass(0, 10, 4.6, r"\delta_m", "width of the low-mass taper"),
        "lamb": uniform(-10, 10, 3.0, r"\kappa", "the rate grows as (1 + z)^lamb"),
    },
    normalised=True,
    description="the LVK's GWTC-3 model: a tapered power law and a Gaussian peak",
)
MODELS = [POWER_LAW_PEAK]
