"""A population as it appears in a reference cosmology that is not its own.

Data are converted to the reference's source frame once. That frame is just another set of
coordinates for the detector's, so a fit of the cosmology leaves the data alone, and moves the
density.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from bhpop.populations.core.components import Wrapper
from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array, apart
from bhpop.populations.redshift.cosmology import REDSHIFT_RANGE, Cosmology

# The change of frame is a polynomial in (1 + z)^(−1/2), which costs less than a table look-up.
TERMS = 13
_LOWEST = (1 + REDSHIFT_RANGE[1]) ** -0.5
_PLACES = chebyshev.chebpts1(TERMS)
_REDSHIFTS = np.interp(_PLACES, (-1, 1), (_LOWEST, 1)) ** -2 - 1
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_PLACES, TERMS - 1))
_TO_POWERS = np.column_stack(
    [np.pad(chebyshev.cheb2poly(row), (0, TERMS - 1 - k)) for k, row in enumerate(np.eye(TERMS))]
)


def _through(values: Array) -> Callable[[Array], Array]:
    """The function of redshift that has these values at `_REDSHIFTS`."""
    # As one matrix, the two would lose the digits of single precision.
    highest, *others = (_TO_POWERS @ (_TO_SERIES @ values))[::-1]

    def polynomial(redshift: Array) -> Array:
        place, total = (jax.lax.rsqrt(1 + redshift) - _LOWEST) * (2 / (1 - _LOWEST)) - 1, highest
        for coefficient in others:
            total = total * place + coefficient
        return apart(total)

    return polynomial


@dataclass(frozen=True)
class Apparent(Wrapper):
    """Its columns are those of `reference`, and its limits apply in the scope's own cosmology."""

    reference: Cosmology

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(("mass_1", "mass_2", "redshift", *self.inner.inputs)))

    def log_density(self, scope: Scope) -> Array:
        own, limits, seen = scope["cosmology"], scope["limits"], scope["redshift"]
        z = own.redshift(np.exp(self.reference.log_distance(_REDSHIFTS)))
        # Mergers per unit of detector-frame mass and distance are the same in both descriptions.
        true, apparent = (
            cosmology.log_spacetime_volume(at) - cosmology.log_frame_jacobian(at)
            for cosmology, at in ((own, z), (self.reference, _REDSHIFTS))
        )
        shift = _through(jnp.log1p(z) - np.log1p(_REDSHIFTS))(seen)
        factor = apart(jnp.exp(-shift))
        mass_1, mass_2 = scope["mass_1"] * factor, scope["mass_2"] * factor
        redshift = jnp.maximum((1 + seen) / factor - 1, 0)
        inside = limits.contain(mass_1, mass_2, redshift)
        moved = {"mass_1": mass_1, "mass_2": mass_2, "redshift": redshift}
        signs = {"log_mass_1": -1, "log_mass_2": -1, "log_total_mass": -1, "log1p_redshift": 1}
        moved |= {name: scope[name] + sign * shift for name, sign in signs.items() if name in scope}
        log_density = self.inner.log_density({**scope, **moved}) + _through(true - apparent)(seen)
        return jnp.where(inside, log_density, -jnp.inf)
