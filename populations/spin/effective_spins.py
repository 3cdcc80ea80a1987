"""Laws of the effective spins."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erf

from bhpop.populations.core.blocks import (
    HALF_LOG_2PI,
    log_normal,
    log_normal_share,
    log_truncated_normal,
)
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array, log_sum, tabulated
from bhpop.populations.core.priors import POSITIVE, Parameter, uniform

_MEAN = uniform(-0.5, 0.5, 0.06, r"\mu_\mathrm{eff}", "mean of chi_eff")
_WIDTH = uniform(0.02, 1, 0.12, r"\sigma_\mathrm{eff}", "its width", domain=POSITIVE)


@log_density(normalised=True, mu_chi_eff=_MEAN, sigma_chi_eff=_WIDTH)
def gaussian_chi_eff(chi_eff: Array, mu_chi_eff: Array, sigma_chi_eff: Array) -> Array:
    """A normal in chi_eff, cut to [−1, 1] (F Table 2)."""
    return log_truncated_normal(chi_eff, mu_chi_eff, sigma_chi_eff, -1.0, 1.0)


@log_density(
    normalised=True,
    mu_chi_eff=_MEAN,
    sigma_chi_eff=_WIDTH,
    mu_chi_p=uniform(0.05, 1, 0.2, r"\mu_p", "centre of chi_p", domain=(0.0, 1.0)),
    sigma_chi_p=uniform(0.07, 1, 0.2, r"\sigma_p", "its width", domain=POSITIVE),
    spin_covariance=uniform(
        -0.75, 0.75, 0.0, r"\rho", "their correlation coefficient", domain=(-0.99, 0.99)
    ),
)
def gaussian_chi_eff_chi_p(
    chi_eff: Array,
    chi_p: Array,
    mu_chi_eff: Array,
    sigma_chi_eff: Array,
    mu_chi_p: Array,
    sigma_chi_p: Array,
    spin_covariance: Array,
) -> Array:
    """A bivariate normal, cut to [−1, 1] in chi_eff and [0, 1] in chi_p."""
    slope = spin_covariance * sigma_chi_eff / sigma_chi_p
    width = sigma_chi_eff * jnp.sqrt(1 - spin_covariance**2)
    low, high = (jnp.clip(mu_chi_p + side * sigma_chi_p, 0, 1) for side in (-6, 6))
    nodes, weights = np.polynomial.legendre.leggauss(48)
    places = low + (high - low) * (nodes + 1) / 2
    inside = log_normal_share(mu_chi_eff + slope * (places - mu_chi_p), width, -1.0, 1.0)
    terms = log_normal(places, mu_chi_p, sigma_chi_p) + inside + np.log(weights / 2)
    log_p = log_normal(chi_eff, mu_chi_eff + slope * (chi_p - mu_chi_p), width)
    return log_p + log_normal(chi_p, mu_chi_p, sigma_chi_p) - (log_sum(terms) + jnp.log(high - low))


@log_density(
    normalised=True,
    mu_chi_eff=uniform(-1, 1, 0.0, r"\mu_\mathrm{eff}", "peak of chi_eff", domain=(-1.0, 1.0)),
    sigma_chi_eff=Parameter(
        dist.LogUniform(0.01, 4), 0.11, "", "its mean width", POSITIVE, r"\sigma_\mathrm{eff}"
    ),
    eps_chi_eff=uniform(
        -1, 1, -0.4, r"\epsilon", "negative for a longer upper tail", domain=(-1.0, 1.0)
    ),
)
def skew_chi_eff(
    chi_eff: Array, mu_chi_eff: Array, sigma_chi_eff: Array, eps_chi_eff: Array
) -> Array:
    """Two half normals that meet at their peak, cut to [−1, 1] (Banagiri et al. 2025)."""
    left, right = (sigma_chi_eff * jnp.maximum(1 + side * eps_chi_eff, 1e-4) for side in (1, -1))
    halves = ((left, 1 + mu_chi_eff), (right, 1 - mu_chi_eff))
    area = sum(width * erf(reach / (2**0.5 * width)) for width, reach in halves) / 2
    offset = chi_eff - mu_chi_eff
    score = offset * jnp.where(offset < 0, 1 / left, 1 / right)
    return -0.5 * score**2 - (jnp.log(area) + HALF_LOG_2PI)


@log_density(
    normalised=True,
    mu_chi_eff=uniform(-1, 1, 0.19, r"\mu_{\chi,0}", "mean of chi_eff at q = 0.5"),
    log10_sigma_chi_eff=uniform(
        -1.5, 0.5, -1.05, r"\log_{10}\sigma_{\chi,0}", "log10 of its width there"
    ),
    mu_chi_eff_slope=uniform(-2.5, 1, -0.46, r"\alpha_\chi", "the mean's change per unit q"),
    log10_sigma_chi_eff_slope=uniform(-2, 1.5, -0.5, r"\beta_\chi", "likewise for log10(width)"),
)
def q_chi_eff(
    chi_eff: Array,
    mass_ratio: Array,
    mu_chi_eff: Array,
    log10_sigma_chi_eff: Array,
    mu_chi_eff_slope: Array,
    log10_sigma_chi_eff_slope: Array,
) -> Array:
    """A truncated normal in chi_eff whose mean and width follow q (Callister et al. 2021)."""

    def shape(q: Array) -> tuple[Array, Array]:
        log_width = np.log(10) * (log10_sigma_chi_eff + log10_sigma_chi_eff_slope * (q - 0.5))
        return mu_chi_eff + mu_chi_eff_slope * (q - 0.5), log_width

    def log_area(q: Array) -> Array:
        mean, log_width = shape(q)
        return log_width + HALF_LOG_2PI + log_normal_share(mean, jnp.exp(log_width), -1.0, 1.0)

    # A mean beyond ±1 makes both terms large. Only their difference at the edge is smooth in q.
    def log_height(chi: Array, q: Array) -> Array:
        mean, log_width = shape(q)
        return -0.5 * ((chi - mean) ** 2 - (mean.clip(-1, 1) - mean) ** 2) * jnp.exp(-2 * log_width)

    def log_scale(q: Array) -> Array:
        return log_area(q) + log_height(shape(q)[0], q)

    return log_height(chi_eff, mass_ratio) - tabulated(log_scale, mass_ratio, 1.0)
