"""Evolution for a model that has none: all of its masses scale with redshift."""

from dataclasses import dataclass, replace

from bhpop.populations.core.binaries import MASS_COLUMNS, binary_columns
from bhpop.populations.core.components import Component, Product, Wrapper
from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array, namespace
from bhpop.populations.core.priors import uniform
from bhpop.populations.model import Model
from bhpop.runtime.errors import InputError

STRETCH = uniform(-0.4, 0.4, 0.0, "s", "ln of the factor on every mass at z = 1")


def mass_factor(redshift: Array, stretch: Array) -> Array:
    """1 at z = 0, and exp(stretch) at z = 1. It levels off, as in Golomb et al. 2024, eq. 10."""
    return namespace(redshift, stretch).exp(stretch * 2 * redshift / (1 + redshift))


@dataclass(frozen=True)
class Stretched(Wrapper):
    """A density over both masses, with each multiplied by `mass_factor`."""

    @property
    def inputs(self) -> tuple[str, ...]:
        others = (name for name in self.inner.inputs if name not in MASS_COLUMNS)
        return tuple(dict.fromkeys(("mass_1", "mass_2", "redshift", "stretch", *others)))

    def log_density(self, scope: Scope) -> Array:
        factor = mass_factor(scope["redshift"], scope["stretch"])
        masses = scope["mass_1"] / factor, scope["mass_2"] / factor
        local = binary_columns(MASS_COLUMNS, *masses, None)
        return self.inner.log_density({**scope, **local}) - 2 * namespace(factor).log(factor)

    def without_spins(self) -> Component:
        return self.mapped(lambda inner: inner.without_spins())


def stretched(model: Model) -> Model:
    """`model` with the further parameter `stretch`. It is cut off at the same limits."""
    if "stretch" in model.parameters:
        raise InputError(f"{model.name} has a parameter called stretch; rename it to give a shift")
    return replace(
        model,
        name=f"stretched {model.name}",
        mass=Stretched(Product.of(filter(None, (model.mass, model.pairing)))),
        pairing=None,
        parameters={**model.parameters, "stretch": STRETCH},
        mass_range=(model.limits.min_mass, model.limits.max_mass),
        normalised=False,
        growth=lambda stretch: stretch,
    )
