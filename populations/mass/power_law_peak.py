"""Power Law + Peak, the LVK's GWTC-3 mass model, with gwpopulation's parameter names."""

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import (
    log_planck_taper,
    log_power_integral,
    log_truncated_normal,
)
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import uniform, uniform_mass
from bhpop.populations.mass.tapers import (
    FALLING_SLOPE,
    POWER_LAW_END,
    TAPER_WIDTH,
    log_tapered,
    tapered_power_law_pairing,
)
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import lvk_power_law_rate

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
    log_area_left = jnp.log1p(-delta_m / 2 * (removed @ _WEIGHTS))
    return log_tapered(untapered(mass_1, log_mass_1), mass_1, mmin, delta_m) - log_area_left


POWER_LAW_PEAK = Model(
    "power-law-peak",
    power_law_and_peak,
    tapered_power_law_pairing,
    lvk_power_law_rate,
    parameters={
        "alpha": FALLING_SLOPE,
        **{name: tapered_power_law_pairing.parameters[name] for name in ("beta", "mmin")},
        "mmax": POWER_LAW_END,
        "lam": uniform(
            0, 1, 0.035, r"\lambda_\mathrm{peak}", "share in the peak", domain=(0.0, 1.0)
        ),
        "mpp": uniform_mass(20, 50, 34.0, r"\mu_m", "centre of the peak"),
        "sigpp": uniform_mass(1, 10, 3.5, r"\sigma_m", "width of the peak"),
        "delta_m": TAPER_WIDTH,
        **lvk_power_law_rate.parameters,
    },
    normalised=True,
    feature=lambda mpp: mpp,
    description="the LVK's GWTC-3 model: a tapered power law and a Gaussian peak",
)
MODELS = [POWER_LAW_PEAK]
