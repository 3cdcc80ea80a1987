"""Mass laws that let the data find their shape (Edelman et al. 2022 and 2023)."""

import math
from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.interpolate import BSpline, CubicSpline

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import log_planck_taper
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array, look_up
from bhpop.populations.core.priors import POSITIVE, Parameter, uniform
from bhpop.populations.mass.tapers import (
    FALLING_SLOPE,
    POWER_LAW_END,
    tapered_power_law_pairing,
)
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import lvk_power_law_rate

KNOTS, KNOT_SPAN = 20, (math.log(2), math.log(100))
# Where the B-splines begin: in M☉, in q, and in redshift. The rate's is constant nearer than that.
LIGHTEST, LOWEST_RATIO, NEAREST = 5.0, 0.05, 0.01
# Samples look a spline up in a table with this many steps between two knots.
STEPS = 24


def _times(matrix: np.ndarray, vectors: Array) -> Array:
    """In the precision of `vectors`. JAX would remember the one that it first saw `matrix` in."""
    return vectors @ matrix.T.astype(vectors.dtype)


@cache
def _through_knots(count: int) -> np.ndarray:
    """From the heights at `count` inner knots to a natural spline that is zero at both ends."""
    spline = CubicSpline(np.arange(count + 2), np.eye(count + 2)[:, 1:-1], bc_type="natural")
    return spline(np.arange((count + 1) * STEPS + 1) / STEPS)


@cache
def _b_splines(count: int) -> np.ndarray:
    """From `count` coefficients to a cubic spline, on even knots that go on past both ends."""
    places = np.arange((count - 3) * STEPS + 1) / STEPS
    return BSpline.design_matrix(places, np.arange(-3, count + 1), 3).toarray()


def b_spline(x: Array, coefficients: Array, low: float, high: float) -> Array:
    """A cubic B-spline on even knots from `low` to `high`, and constant beyond them."""
    return look_up(_times(_b_splines(len(coefficients)), coefficients), x, low, high)


class _Rotation(dist.transforms.Transform):
    """To the eigenvectors of `_bending`, along which a smoothing prior is independent."""

    domain = codomain = dist.constraints.real_vector

    def __call__(self, x: Array) -> Array:
        return _times(_bending(x.shape[-1])[1], x)

    def _inverse(self, y: Array) -> Array:
        return _times(_bending(y.shape[-1])[1].T, y)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Array:
        return jnp.zeros(x.shape[:-1])

    def tree_flatten(self) -> tuple:
        return (), ((), {})


@cache
def _bending(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and vectors of the sum of squared second differences."""
    differences = np.diff(np.eye(count), 2, axis=0)
    sizes, vectors = np.linalg.eigh(differences.T @ differences)
    return sizes.clip(0), vectors


def smoothing_prior(count: int, width: float, stiffness: Array) -> dist.Distribution:
    """Independent normals of that `width`, times exp(−½ stiffness Σ (second difference)²)."""
    widths = (width**-2 + stiffness * jnp.array(_bending(count)[0].tolist())) ** -0.5
    return dist.TransformedDistribution(dist.Normal(0, widths).to_event(1), _Rotation())


def _stiffness(low: float, high: float, name: str) -> Parameter:
    text = f"how smooth the spline in {name} is"
    return uniform(low, high, (low + high) / 2, rf"\tau_{{{name[0]}}}", text, domain=POSITIVE)


@log_density(
    alpha=FALLING_SLOPE,
    mmax=POWER_LAW_END,
    heights=Parameter(
        dist.Normal(0, 1).expand([KNOTS - 2]),
        description="ln(excess over the power law), at even knots in ln m1 from 2 to 100 M☉",
        label="f",
    ),
)
def power_law_and_spline(
    mass_1: Array,
    log_mass_1: Array,
    alpha: Array,
    mmin: Array,
    mmax: Array,
    delta_m: Array,
    heights: Array,
) -> Array:
    """p(m1): a tapered power law, times the exponential of a cubic spline."""
    excess = look_up(_times(_through_knots(len(heights)), heights), log_mass_1, *KNOT_SPAN)
    log_p = excess - alpha * (log_mass_1 - jnp.log(mmin)) + log_planck_taper(mass_1, mmin, delta_m)
    return jnp.where(mass_1 <= mmax, log_p, -jnp.inf)


@log_density(
    tau_m=_stiffness(2, 1000, "m1"),
    c_m=Parameter(
        lambda tau_m: smoothing_prior(64, 6, tau_m),
        description="coefficients of ln p(m1)",
        label="c^m",
    ),
    tau_q=_stiffness(1, 100, "q"),
    c_q=Parameter(
        lambda tau_q: smoothing_prior(18, 4, tau_q),
        description="coefficients of ln p(q)",
        label="c^q",
    ),
)
def b_spline_masses(
    log_mass_1: Array, mass_2: Array, mass_ratio: Array, limits: Limits, c_m: Array, c_q: Array
) -> Array:
    """p(m1) p(q), from 5 M☉ to the model's limit. Each is the exponential of a B-spline."""
    span = math.log(LIGHTEST), math.log(limits.max_mass)
    log_p = b_spline(log_mass_1, c_m, *span) + b_spline(mass_ratio, c_q, LOWEST_RATIO, 1.0)
    inside = (mass_2 >= LIGHTEST) & (mass_ratio >= LOWEST_RATIO)
    return jnp.where(inside, log_p - log_mass_1, -jnp.inf)


@log_density(
    lamb=Parameter("Normal(0, 3)", 2.7, "", "slope of the rate in 1 + z", label=r"\kappa"),
    tau_z=_stiffness(1, 10, "z"),
    c_z=Parameter(
        lambda tau_z: smoothing_prior(18, 1, tau_z),
        description="coefficients of ln(its excess)",
        label="c^z",
    ),
)
def b_spline_rate(
    redshift: Array, log1p_redshift: Array, limits: Limits, lamb: Array, c_z: Array
) -> Array:
    """(1 + z)^lamb, times the exponential of a B-spline in ln z."""
    span = math.log(NEAREST), math.log(max(limits.max_redshift, 2 * NEAREST))
    return lamb * log1p_redshift + b_spline(jnp.log(jnp.maximum(redshift, NEAREST)), c_z, *span)


MODELS = [
    Model(
        "power-law-spline",
        power_law_and_spline,
        tapered_power_law_pairing,
        lvk_power_law_rate,
        max_variance=1.0,
        description="a tapered power law, with a spline for what departs from it",
    ),
    Model(
        "b-spline",
        b_spline_masses,
        rate=b_spline_rate,
        mass_range=(2, 100),
        max_variance=1.0,
        description="smoothed B-splines in m1, q and redshift",
    ),
]
