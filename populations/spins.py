"""Spin distributions, and the density that uniform isotropic spins give them."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bhpop.populations.model import Model
from bhpop.populations.numerics import Array, log_truncated_normal, look_up_2d
from bhpop.populations.parts import Part, log_density
from bhpop.populations.priors import POSITIVE, Parameter
from bhpop.runtime.errors import unknown


@log_density
def gaussian_chi_eff(chi_eff: Array, mu_chi_eff: Array, sigma_chi_eff: Array) -> Array:
    """F Table 2."""
    return log_truncated_normal(chi_eff, mu_chi_eff, sigma_chi_eff, -1.0, 1.0)


@log_density
def fiducial(a_1: Array, a_2: Array, cos_tilt_1: Array, cos_tilt_2: Array) -> Array:
    """Small magnitudes; 80% of binaries have both tilts drawn around alignment (G Appendix B)."""
    magnitudes = sum(log_truncated_normal(a, 0.0, 0.3, 0.0, 1.0) for a in (a_1, a_2))
    aligned = sum(log_truncated_normal(c, 1.0, 1.9, -1.0, 1.0) for c in (cos_tilt_1, cos_tilt_2))
    return magnitudes + jnp.log(0.2 / 4 + 0.8 * jnp.exp(aligned))


SPINS: dict[str, tuple[Part | None, dict[str, Parameter]]] = {
    "none": (None, {}),
    "gaussian-chi-eff": (
        gaussian_chi_eff,
        {
            "mu_chi_eff": Parameter(dist.Uniform(-0.5, 0.5), 0.06, "", "mean of chi_eff"),
            "sigma_chi_eff": Parameter(dist.Uniform(0.02, 1), 0.12, "", "its width", POSITIVE),
        },
    ),
    "fiducial": (fiducial, {}),
}


def with_spin(model: Model, name: str) -> Model:
    """A copy of `model` with one of the built-in spin distributions."""
    choice = name.replace("_", "-")
    if choice not in SPINS:
        raise unknown("spin model", name, SPINS)
    part, added = SPINS[choice]
    kept = replace(model.population, spin=None).inputs
    parameters = {name: p for name, p in model.parameters.items() if name in kept}
    return replace(model, spin=part, parameters=parameters | added)


# The table is even in the square roots of q and |chi_eff|, where the density bends most.
_ROOT_RATIO_RANGE, _ROOT_SPIN_RANGE = (0.05, 1.0), (0.0, 0.9995)


def log_isotropic_chi_eff(chi_eff: Array, mass_ratio: Array, max_spin: float) -> np.ndarray:
    """ln p(chi_eff | q) for isotropic spins, uniform up to `max_spin` (Callister 2021).

    It stays finite at and beyond `max_spin`, where released files hold a few samples.
    """
    size = np.minimum(np.abs(chi_eff) / max_spin, _ROOT_SPIN_RANGE[1] ** 2)
    smooth = look_up_2d(
        _isotropic_table(), np.sqrt(mass_ratio), _ROOT_RATIO_RANGE, np.sqrt(size), _ROOT_SPIN_RANGE
    )
    return smooth + 3 * np.log1p(-size) - np.log(max_spin)


@cache
def _isotropic_table() -> np.ndarray:
    """The convolution of the two aligned components, without its fall as (1 − |chi_eff|)³."""
    q = np.linspace(*_ROOT_RATIO_RANGE, 64)[:, None, None] ** 2
    chi = np.linspace(*_ROOT_SPIN_RANGE, 192)[None, :, None] ** 2
    nodes, weights = np.polynomial.legendre.leggauss(24)
    # This substitution crowds the nodes towards the logarithmic singularities at each end.
    t = (nodes + 1) / 2
    fractions, weights = t**3 * (10 - 15 * t + 6 * t**2), 15 * weights * t**2 * (1 - t) ** 2

    def aligned(spin: Array) -> Array:
        return -0.5 * np.log(np.clip(np.abs(spin), 1e-300, 1))

    total = (1 + q) * chi
    low = np.maximum(-1, (total - 1) / q)
    cuts = [low, np.maximum(low, 0), np.clip(total / q, low, 1), np.ones_like(low)]
    density = 0
    for start, stop in pairwise(cuts):
        secondary = start + (stop - start) * fractions
        integrand = (1 + q) * (stop - start) * aligned(secondary) * aligned(total - q * secondary)
        density = density + integrand @ weights
    return np.log(density) - 3 * np.log1p(-chi[..., 0])
