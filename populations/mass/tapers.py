"""Mass laws that rise smoothly from their lightest mass, as the LVK's do."""

import math

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import log_planck_taper, planck_divisor
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array, look_up
from bhpop.populations.core.priors import uniform, uniform_mass

NEAREST_TO_EDGE = 1e-4  # solar masses above mmin where tables start

FALLING_SLOPE = uniform(-4, 12, 3.5, r"\alpha", "m1 falls as m1^−alpha")
TAPER_WIDTH = uniform_mass(0, 10, 4.6, r"\delta_m", "width of the low-mass taper")
POWER_LAW_END = uniform_mass(30, 100, 86.0, r"m_\mathrm{max}", "end of the power law")


def log_tapered(density: Array, mass: Array, start: Array, width: Array) -> Array:
    """ln of `density` times the taper, with one logarithm for both."""
    tapered = density * (1 / planck_divisor(mass, start, width))
    log_p = jnp.log(jnp.maximum(tapered, 1e-36))
    return jnp.where((mass <= start) | (tapered < 1e-36), -jnp.inf, log_p)


@log_density(
    normalised=True,
    beta=uniform(-2, 7, 1.5, r"\beta", "slope of the mass ratio"),
    mmin=uniform_mass(2, 10, 5.2, r"m_\mathrm{min}", "lightest black hole"),
    delta_m=TAPER_WIDTH,
)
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
