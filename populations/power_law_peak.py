"""Power Law + Peak, the LVK's GWTC-3 mass model, with gwpopulation's parameter names."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bhpop.populations.binaries import Limits
from bhpop.populations.model import Model
from bhpop.populations.numerics import (
    Array,
    log_planck_taper,
    log_power_integral,
    log_truncated_normal,
    look_up,
    planck_divisor,
)
from bhpop.populations.parts import log_density
from bhpop.populations.priors import POSITIVE, SOLAR_MASS, Parameter

NEAREST_TO_EDGE = 1e-4  # solar masses above mmin where tables start
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


@log_density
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


@log_density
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


@log_density
def power_law_rate(log1p_redshift: Array, lamb: Array) -> Array:
    return lamb * log1p_redshift


def _mass(low: float, high: float, typical: float, description: str) -> Parameter:
    return Parameter(dist.Uniform(low, high), typical, SOLAR_MASS, description, POSITIVE)


MODEL = Model(
    "power-law-peak",
    power_law_and_peak,
    tapered_power_law_pairing,
    power_law_rate,
    parameters={
        "alpha": Parameter(dist.Uniform(-4, 12), 3.5, "", "m1 falls as m1^−alpha"),
        "beta": Parameter(dist.Uniform(-2, 7), 1.5, "", "slope of the mass ratio"),
        "mmin": _mass(2, 10, 5.2, "lightest black hole"),
        "mmax": _mass(30, 100, 86.0, "end of the power law"),
        "lam": Parameter(dist.Uniform(0, 1), 0.035, "", "share in the peak", (0.0, 1.0)),
        "mpp": _mass(20, 50, 34.0, "centre of the peak"),
        "sigpp": _mass(1, 10, 3.5, "width of the peak"),
        "delta_m": _mass(0, 10, 4.6, "width of the low-mass taper"),
        "lamb": Parameter(dist.Uniform(-10, 10), 3.0, "", "the rate grows as (1 + z)^lamb"),
    },
    normalised=True,
    description="the LVK's GWTC-3 model: a tapered power law and a Gaussian peak",
)
