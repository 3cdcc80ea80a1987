"""The density that uniform, isotropic spins give to chi_eff and chi_p."""

from functools import cache
from itertools import pairwise

import numpy as np

from bhpop.populations.core.binaries import precession_weight
from bhpop.populations.core.numerics import Array, look_up_2d

# The table is even in the square roots of q and |chi_eff|, where the density bends most.
_ROOT_RATIO_RANGE, _ROOT_SPIN_RANGE = (0.05, 1.0), (0.0, 0.9995)
# Rounding puts a few samples where isotropic spins cannot be, and they would get infinite weight.
_LEAST_JOINT_DENSITY = 1e-4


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
    fractions, weights = _crowded_nodes()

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


@cache
def _crowded_nodes() -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule on [0, 1], crowded towards logarithmic singularities at both ends."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    t = (nodes + 1) / 2
    return t**3 * (10 - 15 * t + 6 * t**2), 15 * weights * t**2 * (1 - t) ** 2


def log_isotropic_chi_eff_chi_p(
    chi_eff: Array, chi_p: Array, mass_ratio: Array, max_spin: float
) -> np.ndarray:
    """ln p(chi_eff, chi_p | q) for the same spins. Either body may be the one that sets chi_p."""
    q, weight = mass_ratio, precession_weight(mass_ratio)
    total, across = (1 + q) * chi_eff / max_spin, np.clip(chi_p / max_spin, 1e-6, 0.999)
    density = _one_sets_chi_p(total, 1.0, across, q, across / weight)
    density += _one_sets_chi_p(total, q, across / weight, 1.0, across) / weight
    return np.log(np.maximum((1 + q) * density / max_spin**2, _LEAST_JOINT_DENSITY))


def _one_sets_chi_p(total: Array, mass: Array, across: Array, other: Array, most: Array) -> Array:
    """The density that a body has the in-plane spin `across`, and the other less than `most`.

    Their aligned spins, times `mass` and `other`, add up to `total`. The integral is over the first
    body's angle from the plane, in which isotropic spins of one in-plane size are uniform.
    """
    reach = np.sqrt(np.maximum(1 - across**2, 0))
    edges = (
        np.arctan(((total + n * other) / mass).clip(-reach, reach) / across) for n in (-1, 0, 1)
    )
    density = 0.0
    for start, stop in pairwise(edges):
        for fraction, weight in zip(*_crowded_nodes(), strict=True):
            along = across * np.tan(start + (stop - start) * fraction)
            square = ((total - mass * along) / other) ** 2 + 1e-30
            density += weight * (stop - start) * np.log(np.minimum(most**2 + square, 1) / square)
    return density / (8 * other)
