"""The density that uniform, isotropic spins give to chi_eff."""

from functools import cache
from itertools import pairwise

import numpy as np

from bhpop.populations.core.numerics import Array, look_up_2d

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
