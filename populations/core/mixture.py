"""Mixtures of channels, whose weights are branching fractions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bhpop.populations.core.binaries import BINARY_COLUMNS, MASS_COLUMNS, SPIN_RANGES
from bhpop.populations.core.components import (
    Change,
    Component,
    Product,
    merged_parameters,
    require_component,
)
from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array, log_or_minus_infinity, log_sum
from bhpop.populations.core.priors import Parameter
from bhpop.populations.core.quadrature import log_total
from bhpop.runtime.errors import ModelError


def mixture(**channels: Component) -> Component:
    """The sum of named channels, weighted by the vector parameter `fractions`.

    Each channel is normalised, so `fractions[NAME]` is its share of all mergers at z = 0.2. The
    default prior is flat over all shares that add up to 1. Channels share any parameter that they
    both name; `prefixed` keeps them apart.
    """
    parts = tuple(require_component(part, name) for name, part in channels.items())
    if len(parts) < 2:
        raise ModelError("a mixture needs two or more channels, as in mixture(field=a, cluster=b)")
    if len({frozenset(part.takes(SPIN_RANGES)) for part in parts}) > 1:
        raise ModelError(f"the channels {' and '.join(channels)} must take the same spins")
    if any("fractions" in part.inputs for part in parts):
        raise ModelError('give an inner mixture its own weights, with .renamed(fractions="...")')
    prior, meaning = dist.Dirichlet(np.ones(len(parts))), "each channel's share of all mergers"
    fractions = Parameter(prior, None, "", meaning, (0.0, 1.0), "f", tuple(channels))
    parameters = merged_parameters(parts) | {"fractions": fractions}
    return Mixture(tuple(channels), parts, parameters=parameters)


@dataclass(frozen=True)
class Mixture(Component):
    """`beside` are the mass laws that multiply it, and so count in each channel's total."""

    names: tuple[str, ...]
    parts: tuple[Component, ...]
    weights: str = "fractions"
    beside: tuple[Component, ...] = ()

    @property
    def name(self) -> str:
        return " + ".join(self.names)

    @property
    def inputs(self) -> tuple[str, ...]:
        return Product(self._terms).inputs

    @property
    def _terms(self) -> tuple[Component, ...]:
        return tuple(
            Product.of([part, _Weight(self.weights, place, Product.of([part, *self.beside]))])
            for place, part in enumerate(self.parts)
        )

    def log_density(self, scope: Scope) -> Array:
        return log_sum([term.log_density(scope) for term in self._terms])

    def _renamed(self, names: Mapping[str, str], tag: str) -> Component:
        parts = tuple(part._renamed(names, tag) for part in self.parts)
        parameters = super()._renamed(names, tag).parameters
        weights = names.get(self.weights, self.weights)
        return Mixture(self.names, parts, weights, parameters=parameters)

    def mapped(self, change: Change) -> Component:
        return replace(self, parts=tuple(map(change, self.parts)))

    @property
    def channels(self) -> dict[str, Component]:
        return {
            f"{name}.{inner}".strip("."): channel
            for name, term in zip(self.names, self._terms, strict=True)
            for inner, channel in (term.channels or {"": term}).items()
        }

    def among(self, others: tuple[Component, ...]) -> Component:
        # Channels that differ in spin alone have equal totals, whatever multiplies them.
        shaped = Product(self.parts).mapped(lambda part: part.without_spins()).takes(MASS_COLUMNS)
        laws = (o for o in others if shaped and not o.channels and o.takes(MASS_COLUMNS))
        return replace(self, beside=tuple(law.without_spins() for law in laws))

    def without_spins(self) -> Component:
        return self.mapped(lambda part: part.without_spins())


@dataclass(frozen=True)
class _Weight(Component):
    """A channel's fraction, over its total."""

    weights: str
    place: int
    channel: Component

    @property
    def name(self) -> str:
        return f"the total of {self.channel.name}"

    @property
    def inputs(self) -> tuple[str, ...]:
        own = (name for name in self.channel.inputs if name not in BINARY_COLUMNS)
        return tuple(dict.fromkeys((*own, self.weights, "limits")))

    def log_density(self, scope: Scope) -> Array:
        fractions, total = scope[self.weights], log_total(self.channel, scope)
        log_fraction = log_or_minus_infinity(fractions[self.place] / fractions.sum())
        return jnp.where(total == -jnp.inf, -jnp.inf, log_fraction - total)

    def mapped(self, change: Change) -> Component:
        return replace(self, channel=change(self.channel))
