"""Components: factors of a merger rate that multiply, are renamed, and stay components."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bhpop.populations.core.binaries import BINARY_COLUMNS, MASS_COLUMNS, SPIN_RANGES, Limits
from bhpop.populations.core.formula import Draws, Formula, Scope
from bhpop.populations.core.numerics import Array, even_points, log_or_minus_infinity, log_sum
from bhpop.populations.core.priors import Parameter, as_parameters, with_parents
from bhpop.runtime.errors import ModelError, unknown

if TYPE_CHECKING:
    from bhpop.populations.core.black_box import BlackBox
    from bhpop.populations.stellar.population import ProgenitorPopulation

type Change = Callable[[Component], Component]


@dataclass(frozen=True)
class Component:
    """A factor of the merger rate: a function of source columns and named parameters.

    `a * b`, `mixture(a=a, b=b)`, `renamed` and `prefixed` all give components. Equal components
    share their compiled code, whatever their priors.

    Attributes:
        normalised: It integrates to 1 over the spins that it takes or, if none, over its masses.
        parameters: Default priors, which a model uses unless it is given others.
    """

    normalised: bool = field(default=False, kw_only=True)
    parameters: Mapping[str, Parameter] = field(default_factory=dict, kw_only=True, compare=False)

    @property
    def name(self) -> str:
        """What error messages call it."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns and parameters that it takes, and `limits` if it takes those."""
        raise NotImplementedError

    def log_density(self, scope: Scope) -> Array:
        """ln of this factor, at the columns and parameter values in `scope`."""
        raise NotImplementedError

    def __mul__(self, other: Component) -> Component:
        return Product.of([self, other])

    def renamed(self, **names: str) -> Component:
        """A copy whose parameters have other names, given as old="new"."""
        for name in names.keys() - self._parameter_names():
            raise unknown("parameter", name, self._parameter_names())
        return self._renamed(names, "")

    def prefixed(self, prefix: str) -> Component:
        """A copy with `prefix` before each parameter's name, so that it shares none."""
        return self._renamed({n: prefix + n for n in self._parameter_names()}, prefix.strip("_"))

    def _parameter_names(self) -> set[str]:
        return {*self.inputs, *self.parameters} - {*BINARY_COLUMNS, "limits"}

    def _renamed(self, names: Mapping[str, str], tag: str) -> Component:
        parameters = {names.get(n, n): p.renamed(names, tag) for n, p in self.parameters.items()}
        outer = tuple(names.get(name, name) for name in self.inputs)
        return _Renamed(self, outer, normalised=self.normalised, parameters=parameters)

    def with_parameters(self, parameters: Mapping[str, Parameter]) -> Component:
        """A copy whose default priors are those of `parameters` that it needs."""
        changed = self.mapped(lambda part: part.with_parameters(parameters))
        return replace(changed, parameters=with_parents(self.inputs, parameters))

    def takes(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that are among its inputs."""
        return set(self.inputs).intersection(names)

    def mapped(self, change: Change) -> Component:
        """A copy with `change` applied to each component directly inside it."""
        return self

    @property
    def factors(self) -> tuple[Component, ...]:
        """The components whose product this is."""
        return (self,)

    @property
    def channels(self) -> dict[str, Component]:
        """The named components whose sum this is; none unless it holds a mixture."""
        return {}

    @property
    def progenitor_population(self) -> ProgenitorPopulation | None:
        """The stars that a simulator can draw in the place of this density, if any."""
        return None

    @property
    def black_box(self) -> BlackBox | None:
        """The user's function that draws its binaries, if it has that and no density."""
        return None

    def among(self, others: tuple[Component, ...]) -> Component:
        """This component as a factor beside `others`, which only a mixture needs to know."""
        return self

    def without_spins(self) -> Component:
        """Integrated over the spins that it takes."""
        if not self.takes(SPIN_RANGES):
            return self
        return Product(()) if self.normalised else _SpinIntegral(self)

    def leaves(self) -> list[Component]:
        """The factors of every channel, each once, for error messages."""
        terms = self.channels.values() or [self]
        return list(dict.fromkeys(factor for term in terms for factor in term.factors))

    def is_negative(self, scope: Scope) -> bool:
        """Whether a function inside returns a negative density, which shows as NaN."""
        return False

    def coarse(self) -> Component:
        """A cheaper approximation, good enough to steer a sampler."""
        return self.mapped(lambda part: part.coarse())

    def resolved(self, draws: Draws, limits: Limits) -> Component:
        """A copy with any tables fine enough for the parameter values in `draws`."""
        return self.mapped(lambda part: part.resolved(draws, limits))


@dataclass(frozen=True)
class Density(Component):
    """A component made of one function."""

    formula: Formula
    logarithmic: bool

    @property
    def name(self) -> str:
        return self.formula.name

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.formula.inputs

    def log_density(self, scope: Scope) -> Array:
        value = self.formula(scope)
        return value if self.logarithmic else log_or_minus_infinity(value)

    def is_negative(self, scope: Scope) -> bool:
        return not self.logarithmic and bool(np.any(self.formula(scope) < 0))


def density(function: Any = None, *, normalised: bool = False, **parameters: Any) -> Any:
    """Make a component of a function that returns a density: zero or positive, of any scale.

    Write `@density`, or `@density(normalised=True, alpha="Uniform(0, 4)")`.

    Args:
        normalised: It integrates to 1 over its spins or, if it takes none, over its masses.
            That spares bhpop the integral.
        parameters: Default priors, as for `Model`.
    """
    if function is None:
        return partial(density, normalised=normalised, **parameters)
    priors = as_parameters(parameters)
    return Density(Formula(function), False, normalised=normalised, parameters=priors)


def log_density(function: Any = None, *, normalised: bool = False, **parameters: Any) -> Any:
    """`density`, for a function that returns ln(density), which cannot underflow."""
    if function is None:
        return partial(log_density, normalised=normalised, **parameters)
    return replace(density(function, normalised=normalised, **parameters), logarithmic=True)


def require_component(given: Any, role: str) -> Component:
    """`given`, if it is a component."""
    if hasattr(given, "component") or getattr(given, "__name__", "") == "component":
        raise ModelError(f"for the {role} component, write emulator.component()")
    if not isinstance(given, Component):
        raise ModelError(f"decorate the {role} function with @bhpop.density or @bhpop.log_density")
    return given


@dataclass(frozen=True)
class Product(Component):
    """Components multiplied together. The product of none is 1."""

    parts: tuple[Component, ...]

    @classmethod
    def of(cls, components: Iterable[Component]) -> Product:
        """A flat product, in which each mixture knows the factors beside it."""
        parts = [f for c in components for f in require_component(c, "multiplied").factors]
        bound = (p.among((*parts[:i], *parts[i + 1 :])) for i, p in enumerate(parts))
        return cls(tuple(bound), parameters=merged_parameters(parts))

    @property
    def name(self) -> str:
        return " × ".join(part.name for part in self.parts)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.inputs))

    def log_density(self, scope: Scope) -> Array:
        return sum((part.log_density(scope) for part in self.parts), 0.0)

    def _renamed(self, names: Mapping[str, str], tag: str) -> Component:
        return self.mapped(lambda part: part._renamed(names, tag))

    def mapped(self, change: Change) -> Component:
        return Product.of(map(change, self.parts))

    @property
    def factors(self) -> tuple[Component, ...]:
        return self.parts

    @property
    def channels(self) -> dict[str, Component]:
        sums: dict[str, tuple[Component, ...]] = {"": ()}
        for part in self.parts:
            sums = {
                f"{first}.{name}".strip("."): (*factors, *term.factors)
                for first, factors in sums.items()
                for name, term in (part.channels or {"": part}).items()
            }
        return {name: Product(factors) for name, factors in sums.items() if name}

    def without_spins(self) -> Component:
        spinning = tuple(part for part in self.parts if part.takes(SPIN_RANGES))
        columns = [name for part in spinning for name in part.takes(SPIN_RANGES)]
        if len(columns) == len(set(columns)):
            return self.mapped(lambda part: part.without_spins())
        others = (part for part in self.parts if part not in spinning)
        return Product.of([*others, _SpinIntegral(Product(spinning))])

    def split_at_masses(self) -> tuple[Product, Product]:
        """The factors that take a mass, and the others."""
        masses = tuple(part for part in self.parts if part.takes(MASS_COLUMNS))
        return Product(masses), Product(tuple(p for p in self.parts if p not in masses))


def merged_parameters(parts: Iterable[Component]) -> dict[str, Parameter]:
    """Components that use one name share that parameter. The first default prior stands.

    It has meaning only where it has for all of them.
    """
    merged: dict[str, Parameter] = {}
    for name, own in (pair for part in parts for pair in part.parameters.items()):
        first = merged.setdefault(name, own)
        domain = max(first.domain[0], own.domain[0]), min(first.domain[1], own.domain[1])
        merged[name] = first if domain == first.domain else replace(first, domain=domain)
    return merged


@dataclass(frozen=True)
class Wrapper(Component):
    """A component that changes one other."""

    inner: Component

    @property
    def name(self) -> str:
        return self.inner.name

    def mapped(self, change: Change) -> Component:
        return replace(self, inner=change(self.inner))


@dataclass(frozen=True)
class _Renamed(Wrapper):
    """`outer` has the new name of each of the inner component's inputs."""

    outer: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.outer))

    def _inside(self, scope: Scope) -> dict[str, Any]:
        pairs = zip(self.inner.inputs, self.outer, strict=True)
        return {**scope, **{own: scope[name] for own, name in pairs if name in scope}}

    def log_density(self, scope: Scope) -> Array:
        return self.inner.log_density(self._inside(scope))

    def is_negative(self, scope: Scope) -> bool:
        return self.inner.is_negative(self._inside(scope))

    def resolved(self, draws: Draws, limits: Limits) -> Component:
        return replace(self, inner=self.inner.resolved(self._inside(draws), limits))


@dataclass(frozen=True)
class _SpinIntegral(Wrapper):
    """By Gauss's rule over one spin, and on even points over more."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inner.inputs if name not in SPIN_RANGES)

    def log_density(self, scope: Scope) -> Array:
        names = sorted(self.inner.takes(SPIN_RANGES))
        nodes, weights = np.polynomial.legendre.leggauss(64)
        places, shares = (nodes[:, None] + 1) / 2, weights / 2
        if len(names) > 1:
            places, shares = even_points(1024, len(names)), np.full(1024, 1 / 1024)
        low, high = np.array([SPIN_RANGES[name] for name in names]).T

        def term(spins: Array, log_weight: Array) -> Array:
            at = dict(zip(names, spins, strict=True))
            return self.inner.log_density({**scope, **at}) + log_weight

        log_weights = np.log(shares * np.prod(high - low))
        return log_sum(jax.vmap(term)(low + (high - low) * places, log_weights))
