"""Spin distributions."""

from dataclasses import replace

import jax.numpy as jnp

from bhpop.populations.core.binaries import SPIN_RANGES
from bhpop.populations.core.blocks import log_truncated_normal
from bhpop.populations.core.components import Component, Product, log_density
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import POSITIVE, uniform, with_parents
from bhpop.populations.model import Model
from bhpop.runtime.errors import InputError, unknown


@log_density(
    normalised=True,
    mu_chi_eff=uniform(-0.5, 0.5, 0.06, r"\mu_\mathrm{eff}", "mean of chi_eff"),
    sigma_chi_eff=uniform(0.02, 1, 0.12, r"\sigma_\mathrm{eff}", "its width", domain=POSITIVE),
)
def gaussian_chi_eff(chi_eff: Array, mu_chi_eff: Array, sigma_chi_eff: Array) -> Array:
    """A normal in chi_eff, cut to [−1, 1] (F Table 2)."""
    return log_truncated_normal(chi_eff, mu_chi_eff, sigma_chi_eff, -1.0, 1.0)


@log_density(normalised=True)
def fiducial(a_1: Array, a_2: Array, cos_tilt_1: Array, cos_tilt_2: Array) -> Array:
    """Small magnitudes; 80% of binaries have both tilts drawn around alignment (G Appendix B)."""
    magnitudes = sum(log_truncated_normal(a, 0.0, 0.3, 0.0, 1.0) for a in (a_1, a_2))
    aligned = sum(log_truncated_normal(c, 1.0, 1.9, -1.0, 1.0) for c in (cos_tilt_1, cos_tilt_2))
    return magnitudes + jnp.log(0.2 / 4 + 0.8 * jnp.exp(aligned))


SPINS: dict[str, Component | None] = {
    "none": None,
    "gaussian-chi-eff": gaussian_chi_eff,
    "fiducial": fiducial,
}


def with_spin(model: Model, name: str) -> Model:
    """A copy of `model` with one of the built-in spin distributions."""
    choice = name.replace("_", "-")
    if choice not in SPINS:
        raise unknown("spin model", name, SPINS)
    others, spin = Product.of(filter(None, (model.mass, model.pairing, model.rate))), SPINS[choice]
    if others.takes(SPIN_RANGES):
        raise InputError(f"{model.name} has spins among its own components, so it takes no others")
    parameters = with_parents(others.inputs, model.parameters)
    return replace(model, spin=spin, parameters=parameters | dict(spin.parameters if spin else {}))
