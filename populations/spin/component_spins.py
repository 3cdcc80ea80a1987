"""Laws of both spin magnitudes and both tilts."""

import jax.numpy as jnp
from jax.scipy.special import betaln

from bhpop.populations.core.blocks import log_truncated_normal
from bhpop.populations.core.components import log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import POSITIVE, uniform

FRACTION = (0.0, 1.0)
_ALIGNED_SHARE = uniform(0, 1, 0.65, r"\xi", "share with tilts from the normal", domain=FRACTION)


def _log_tilts(cosines: tuple[Array, Array], share: Array, mean: Array, width: Array) -> Array:
    """Both tilts of a binary are isotropic, or both are from one truncated normal."""
    normal = sum(log_truncated_normal(cosine, mean, width, -1.0, 1.0) for cosine in cosines)
    return jnp.log((1 - share) / 4 + share * jnp.exp(normal) + 1e-30)


@log_density(normalised=True)
def fiducial(a_1: Array, a_2: Array, cos_tilt_1: Array, cos_tilt_2: Array) -> Array:
    """Small magnitudes; 80% of binaries have both tilts drawn around alignment (G Appendix B)."""
    magnitudes = sum(log_truncated_normal(a, 0.0, 0.3, 0.0, 1.0) for a in (a_1, a_2))
    return magnitudes + _log_tilts((cos_tilt_1, cos_tilt_2), 0.8, 1.0, 1.9)


@log_density(
    normalised=True,
    mu_chi=uniform(0, 1, 0.085, r"\mu_\chi", "centre of the spin magnitudes"),
    sigma_chi=uniform(0.005, 1, 0.33, r"\sigma_\chi", "their width", domain=POSITIVE),
    xi_spin=_ALIGNED_SHARE,
    mu_spin=uniform(-1, 1, 0.43, r"\mu_t", "centre of that normal, in cos(tilt)"),
    sigma_spin=uniform(0.01, 4, 1.2, r"\sigma_t", "its width", domain=POSITIVE),
)
def gaussian_components(
    a_1: Array,
    a_2: Array,
    cos_tilt_1: Array,
    cos_tilt_2: Array,
    mu_chi: Array,
    sigma_chi: Array,
    xi_spin: Array,
    mu_spin: Array,
    sigma_spin: Array,
) -> Array:
    """The LVK's GWTC-4.0 spins: truncated normal magnitudes, and normal or isotropic tilts."""
    magnitudes = sum(log_truncated_normal(a, mu_chi, sigma_chi, 0.0, 1.0) for a in (a_1, a_2))
    return magnitudes + _log_tilts((cos_tilt_1, cos_tilt_2), xi_spin, mu_spin, sigma_spin)


def _beta_shapes(mean: Array, variance: Array) -> tuple[Array, Array]:
    total = mean * (1 - mean) / variance - 1
    return mean * total, (1 - mean) * total


def beta_is_finite_at_both_ends(mu_chi: Array, sigma_chi: Array) -> Array:
    """Whether both of its shapes are above 1, as the LVK requires."""
    alpha, beta = _beta_shapes(mu_chi, sigma_chi)
    return (alpha > 1) & (beta > 1)


@log_density(
    normalised=True,
    mu_chi=uniform(0, 1, 0.283, r"\mu_\chi", "mean of the spin magnitudes", domain=FRACTION),
    sigma_chi=uniform(
        *(0.005, 0.25, 0.0299, r"\sigma_\chi^2", "their variance"),
        domain=POSITIVE,
        constraint=beta_is_finite_at_both_ends,
    ),
    xi_spin=_ALIGNED_SHARE,
    sigma_spin=uniform(0.1, 4, 1.54, r"\sigma_t", "its width in cos(tilt)", domain=POSITIVE),
)
def beta_components(
    a_1: Array,
    a_2: Array,
    cos_tilt_1: Array,
    cos_tilt_2: Array,
    mu_chi: Array,
    sigma_chi: Array,
    xi_spin: Array,
    sigma_spin: Array,
) -> Array:
    """The LVK's GWTC-3 spins: Beta magnitudes, and tilts that are near alignment or isotropic."""
    alpha, beta = (jnp.maximum(shape, 1e-3) for shape in _beta_shapes(mu_chi, sigma_chi))
    slow, fast = (jnp.log(jnp.maximum(x, 1e-30)) for x in (a_1 * a_2, (1 - a_1) * (1 - a_2)))
    magnitudes = (alpha - 1) * slow + (beta - 1) * fast - 2 * betaln(alpha, beta)
    return magnitudes + _log_tilts((cos_tilt_1, cos_tilt_2), xi_spin, 1.0, sigma_spin)
