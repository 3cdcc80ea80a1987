"""A population model: components, parameters with priors, limits and a cosmology."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    COMPONENT_SPINS,
    EFFECTIVE_SPINS,
    MAX_REDSHIFT,
    SPIN_RANGES,
    Limits,
    binary_columns,
)
from bhpop.populations.core.components import Component, Product, require_component
from bhpop.populations.core.formula import Draws, Formula, draw_count
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.population import Population
from bhpop.populations.core.prior_map import PriorMap
from bhpop.populations.core.priors import (
    Parameter,
    as_parameters,
    describe_prior,
    upright,
    with_parents,
    without_unit,
)
from bhpop.populations.redshift.cosmology import COSMOLOGICAL, LVK_NAME, choose_cosmology
from bhpop.populations.redshift.frames import Frames
from bhpop.runtime.compute import random_generator, using
from bhpop.runtime.errors import InputError, ModelError, unknown

RATE_NAMES = ("rate", "reference_rate")
RESERVED = (*BINARY_COLUMNS, *RATE_NAMES, "limits", "progenitor_mass", "chain", "draw")
ROLES = ("mass", "pairing", "rate", "spin")
_NOT_NUMBERS = "parameter values must be numbers, or equally long lists"


@dataclass(frozen=True, eq=False)
class Model:
    """Mergers per comoving volume and source time, as a product of components.

    Attributes:
        mass: A density over (mass_1, mass_2). It may be the whole population, spins and rate law
            included; the next three are optional further factors.
        pairing: A further factor in the masses.
        rate: A factor in redshift.
        spin: A normalised density over chi_eff, over it and chi_p, or over both magnitudes and
            tilt cosines. If no component takes spins, they are uniform and isotropic.
        parameters: For each parameter a `Parameter`, or just its prior. Components' default
            priors serve for the rest.
        mass_range: Source-frame masses, in M☉, at which the population is cut off. Without it,
            the components themselves must end between 2 and 100.
        max_redshift: Where the population ends; by default the injections or detector decide.
        cosmology: As for `bhpop.model`. The parameters H0, Om0 and w0 change it, unless a
            component takes them as its own.
        follows_injections: Where the injections stop short of `mass_range`, it ends with them.
        max_variance: By default, a fit removes the region where the variance of ln L is above this.
        normalised: Claims that the factors in mass integrate to 1 at each redshift.
        derived: Functions of the parameters, saved with a posterior.
        constraint: A function of the parameters that is false where the prior is zero.
        growth: A function of the parameters, positive where the mass scale grows with redshift.
        feature: A function of the parameters and `redshift`: the mass, in M☉, that a forecast's
            `shift` moves. Default: the 99th percentile of m1.
    """

    name: str
    mass: Component
    pairing: Component | None = None
    rate: Component | None = None
    spin: Component | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    mass_range: tuple[float, float] | None = None
    max_redshift: float | None = None
    cosmology: Any = LVK_NAME
    normalised: bool = False
    derived: Mapping[str, Callable[..., Array]] = field(default_factory=dict)
    constraint: Callable[..., Array] | None = None
    growth: Callable[..., Array] | None = None
    description: str = ""
    origin: Mapping[str, str] = field(default_factory=dict)
    follows_injections: bool = False
    max_variance: float | None = None
    feature: Callable[..., Array] | None = None

    def __post_init__(self) -> None:
        given = {role: getattr(self, role) for role in ROLES}
        parts = {r: require_component(c, r) for r, c in given.items() if c or r == "mass"}
        defaults = (product := Product.of(parts.values())).parameters
        cosmological = {n: p for n, p in COSMOLOGICAL.items() if n not in product.inputs}
        parameters = as_parameters(self.parameters, {**cosmological, **defaults})
        if missing := with_parents(product.inputs, {**defaults, **parameters}).keys() - parameters:
            kept = {n: p for n, p in defaults.items() if n in missing or n in parameters}
            parameters = kept | parameters
        if "spin" in parts:
            parts["spin"] = replace(parts["spin"], normalised=True)
        changes = {role: part.with_parameters(parameters) for role, part in parts.items()}
        vars(self).update(
            changes, parameters=parameters, cosmology=choose_cosmology(self.cosmology)
        )
        self._check_limits()
        self._check_names(product)

    def _check_limits(self) -> None:
        if not 0 < self.limits.min_mass < self.limits.max_mass < math.inf:
            raise InputError(f"the mass range must be positive and rising, not {self.mass_range}")
        if not 0.01 <= self.limits.max_redshift <= MAX_REDSHIFT:
            raise InputError(f"the redshift limit must be from 0.01 to {MAX_REDSHIFT:g}")

    def _check_names(self, product: Component) -> None:
        if product.takes(EFFECTIVE_SPINS) and product.takes(COMPONENT_SPINS):
            raise ModelError(f"{self.name}: use chi_eff and chi_p or the component spins, not both")
        for name in [*self.parameters, *self.derived]:
            if name in RESERVED or not name.isidentifier():
                raise ModelError(f"{self.name}: {name!r} cannot be the name of a parameter")
        for name in self.derived.keys() & self.parameters.keys():
            raise ModelError(f"{self.name}: {name} is both a parameter and derived")
        needed = [name for name in product.inputs if name not in BINARY_COLUMNS]
        needed += self.parameters.keys() & COSMOLOGICAL.keys()
        for name, parameter in self.parameters.items():
            needed += parameter.parents
            for parent in set(parameter.parents) - self.parameters.keys():
                cause = unknown("parameter", parent, self.parameters)
                raise ModelError(f"{self.name}: the prior of {name} has an {cause}")
        extras = [f for f in (self.growth, *self.derived.values()) if f]
        formulas = [*self.constraints, *map(Formula, extras)]
        inputs = [name for formula in formulas for name in formula.inputs]
        inputs += set(Formula(self.feature).inputs) - {"redshift"} if self.feature else ()
        for name in needed + inputs:
            if name not in self.parameters and name != "limits":
                raise ModelError(
                    f"{self.name}: the argument {name!r} is neither a parameter with a prior nor "
                    f"one of the columns {', '.join(BINARY_COLUMNS)}"
                )
        for name, parameter in self.parameters.items():
            if parameter.fixed:
                _check_domain(name, np.ravel(parameter.prior), parameter)
                # An unused value is harmless, unless it was meant to fix another parameter.
                if name not in needed and get_close_matches(
                    name, self.free_parameters, cutoff=0.85
                ):
                    raise ModelError(
                        f"{self.name}: {unknown('parameter', name, self.free_parameters)}"
                    )
            elif name not in needed:
                raise ModelError(
                    f"{self.name}: no part takes the parameter {name!r} (an argument with a "
                    "default value counts as a constant)"
                )

    @property
    def limits(self) -> Limits:
        """Where the population ends."""
        default = Limits()
        low, high = self.mass_range or (default.min_mass, default.max_mass)
        redshift = default.max_redshift if self.max_redshift is None else self.max_redshift
        return Limits(float(low), float(high), float(redshift))

    @cached_property
    def population(self) -> Population:
        """The physics without the priors."""
        product = Product.of(filter(None, (getattr(self, role) for role in ROLES)))
        shapes = ((name, np.shape(x)) for name, x in self.prior_map.medians.items() if np.ndim(x))
        names = (n for n in COSMOLOGICAL if n in self.parameters and n not in product.inputs)
        return Population(product, self.limits, self.cosmology, tuple(names), tuple(sorted(shapes)))

    @cached_property
    def frames(self) -> Frames:
        """The cosmologies that its priors allow."""
        return Frames.of(self.cosmology, self.population.cosmological, self.prior_map)

    @cached_property
    def prior_map(self) -> PriorMap:
        """The map from unit normals to the priors."""
        prior_map = PriorMap(self.parameters)
        for name, median in prior_map.medians.items():
            if (labels := self.parameters[name].elements) and median.shape != (len(labels),):
                raise InputError(f"{name} needs one value for each of {', '.join(labels)}")
        return prior_map

    @property
    def free_parameters(self) -> list[str]:
        """The names of those that are not fixed."""
        return [name for name, parameter in self.parameters.items() if not parameter.fixed]

    def column_names(self, names: Iterable[str] | None = None) -> list[str]:
        """Parameters, by default the free ones, with a vector as NAME[ELEMENT] for each element."""
        columns = []
        for name in self.free_parameters if names is None else names:
            shape, labels = np.shape(self.prior_map.medians[name]), self.parameters[name].elements
            columns += [f"{name}[{e}]" for e in labels or range(shape[0])] if shape else [name]
        return columns

    def latent_names(self) -> list[str]:
        """The column that each latent axis of `prior_map` moves first."""
        sizes = self.prior_map.sizes
        return [
            c for name in self.free_parameters for c in self.column_names([name])[: sizes[name]]
        ]

    def flattened(self, draws: Draws) -> dict[str, np.ndarray]:
        """`draws` with one column for each element of a vector."""
        table = np.column_stack(list(draws.values()))
        return dict(zip(self.column_names(draws), table.T.copy(), strict=True))

    def with_priors(self, **priors: Any) -> Model:
        """A copy with other priors, given as for `Parameter`."""
        known = COSMOLOGICAL | dict(self.parameters)
        for name in priors.keys() - known.keys():
            raise unknown("parameter", name, known)
        changed = {name: replace(known[name], prior=prior) for name, prior in priors.items()}
        copy = replace(self, parameters={**self.parameters, **changed})
        for name in priors:
            listed = isinstance(copy.parameters[name].prior, tuple)
            if listed and not np.shape(self.prior_map.medians.get(name, 0)):
                raise InputError(f'{name} is one number; for a range, write "Uniform(low, high)"')
        return copy

    def taking(self, values: Mapping[str, Any] | None) -> Model:
        """A copy with default priors for any cosmological `values` that it has no parameter for."""
        priors = {}
        for name in [n for n in COSMOLOGICAL if n in (values or {}) and n not in self.parameters]:
            usual, given = COSMOLOGICAL[name], _numbers((values or {})[name])
            _check_domain(name, given, usual)
            priors[name] = dist.Uniform(min(usual.prior.low, *given), max(usual.prior.high, *given))
        return self.with_priors(**priors) if priors else self

    def with_default_redshift(self, max_redshift: float) -> Model:
        """A copy that ends at `max_redshift`, unless this model states its own limit."""
        return self if self.max_redshift is not None else replace(self, max_redshift=max_redshift)

    def ending_with(self, simulated: Model) -> Model:
        """A copy that reaches as far as the mocks of `simulated`, unless it states its limit."""
        end = simulated.limits.max_redshift
        return self.with_default_redshift(
            end if simulated.population.cosmological else self.frames.farthest(end)
        )

    def ending_by(self, heaviest: float) -> Model:
        """A copy that ends near the `heaviest` injection, in M☉, if it `follows_injections`."""
        end = min(float(f"{heaviest:.2g}"), self.limits.max_mass)
        if not self.follows_injections:
            return self
        return replace(self, mass_range=(self.limits.min_mass, end), follows_injections=False)

    def complete(self, values: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """`values` with one row for each draw, and fixed or typical values for the rest.

        Values may lie outside the priors, except cosmological ones, but not where the model has no
        meaning. A vector is given whole, or by element as NAME[ELEMENT]; a Dirichlet's other
        shares then fill up to 1.
        """
        values = {name: without_unit(name, value) for name, value in (values or {}).items()}
        known = [*self.parameters, *self.column_names(self.parameters)]
        for name in values.keys() - known:
            raise unknown("parameter", name, dict.fromkeys(known))
        if not self.parameters:
            raise ModelError(f"{self.name} has no parameters; give it a rate law")
        try:
            draws = {name: self._column(name, values) for name in self.parameters}
            (count,) = np.broadcast_shapes(*(column.shape[:1] for column in draws.values()))
        except (ValueError, TypeError) as error:
            raise InputError(_NOT_NUMBERS) from error
        self.frames.require_within(draws)
        draws = {n: np.broadcast_to(c, (count, *c.shape[1:])).copy() for n, c in draws.items()}
        for rule in self.constraints:
            if not self.evaluate(rule, draws).all():
                raise InputError(f"these values break {self.name}'s rule {rule.name}")
        return draws

    def _column(self, name: str, values: Mapping[str, Any]) -> np.ndarray:
        parameter, shape = self.parameters[name], np.shape(self.prior_map.medians[name])
        column = np.asarray(values[name] if name in values else self.typical(name), float)
        if shape and column.shape[-1:] != shape:
            raise InputError(
                f"{name} takes {shape[0]} values: {', '.join(self.column_names([name]))}"
            )
        column = column.reshape(-1, *shape)
        if shape:
            pairs = list(zip(self.column_names([name]), column.T, strict=True))
            given = np.array([key in values for key, _ in pairs])
            elements = (np.ravel(values.get(key, element)).astype(float) for key, element in pairs)
            column = np.column_stack(np.broadcast_arrays(*elements))
        if isinstance(parameter.prior, dist.Dirichlet):
            if given.any() and not given.all():
                rest = (1 - column[:, given].sum(axis=1)) / column[:, ~given].sum(axis=1)
                column[:, ~given] *= rest[:, None]
            if not np.allclose(column.sum(axis=1), 1, atol=1e-3) or column.min() < 0:
                raise InputError(f"the shares in {name} must be positive, and add up to 1")
        _check_domain(name, column, parameter)
        return column

    def typical(self, name: str) -> Any:
        """A parameter's fixed value, its stated typical one, or the middle of its prior."""
        parameter, middle = self.parameters[name], self.prior_map.medians[name]
        if isinstance(parameter.prior, dist.Dirichlet):
            middle = np.asarray(parameter.prior.concentration, float)
            middle = middle / middle.sum()
        if name in self.frames.ranges:
            return float(np.clip(self.cosmology.values[name], *self.frames.ranges[name]))
        stated = parameter.prior if parameter.fixed else parameter.typical
        return middle.tolist() if stated is None else stated

    @cached_property
    def constraints(self) -> list[Formula]:
        """The model's own, and those of its parameters."""
        rules = (self.constraint, *(p.constraint for p in self.parameters.values()))
        return [Formula(rule) for rule in rules if rule]

    def allowed(self, draws: Draws) -> np.ndarray:
        """Which draws meet every constraint."""
        verdicts = [self.evaluate(rule, draws) for rule in self.constraints]
        return np.all([np.ones(draw_count(draws)), *verdicts], axis=0)

    @cached_property
    def log_allowed_share(self) -> float:
        """ln of the share of the prior that the constraints leave. An evidence is over it."""
        if not self.constraints:
            return 0.0
        latent = np.random.default_rng(0).standard_normal((100_000, self.prior_map.dimensions))
        return float(np.log(self.allowed(self.prior_map.values(latent)).mean()))

    def evaluate(self, function: Formula | Callable[..., Array], draws: Draws) -> np.ndarray:
        """A function of the parameters, for each draw."""
        formula = function if isinstance(function, Formula) else Formula(function)

        def one(values: Draws) -> Array:
            return formula.call({**values, "limits": self.limits})

        vectors = any(np.ndim(draws.get(name, 0)) > 1 for name in formula.inputs)
        with using("double"):
            result = np.asarray(jax.vmap(one)(draws) if vectors else one(draws))
        if result.shape not in ((), (draw_count(draws),)):
            raise ModelError(f"{formula.name} must return one number for each set of parameters")
        return np.broadcast_to(result, draw_count(draws)).copy()

    def derive(self, draws: Draws) -> dict[str, np.ndarray]:
        """The derived parameters of each draw."""
        return {name: self.evaluate(function, draws) for name, function in self.derived.items()}

    def reported(self, values: Draws) -> dict[str, np.ndarray]:
        """The columns of a posterior: free parameters, and derived ones that vary."""
        derived = {name: column for name, column in self.derive(values).items() if np.ptp(column)}
        return self.flattened({name: values[name] for name in self.free_parameters}) | derived

    def values_of(self, draws: Draws) -> dict[str, np.ndarray]:
        """Every parameter's values, from the columns of a posterior."""
        return self.complete({name: draws[name] for name in self.column_names()})

    def draw_latent(self, count: int, seed: int | np.random.Generator = 0) -> np.ndarray:
        """Rows of the unit normals that `prior_map` turns into allowed draws of the prior."""
        rng, latent = random_generator(seed), np.empty((0, self.prior_map.dimensions))
        for _ in range(1000):
            fresh = rng.standard_normal((count, self.prior_map.dimensions))
            latent = np.vstack([latent, fresh[self.allowed(self.prior_map.values(fresh))]])
            if len(latent) >= count:
                return latent[:count]
        raise ModelError(f"{self.name}: its constraint excludes nearly all of the prior")

    def even_latent(self, count: int, seed: int = 0) -> np.ndarray:
        """The allowed ones of `count` rows that fill the prior evenly; so do the first few."""
        from scipy.stats import norm, qmc

        sequence = qmc.Sobol(self.prior_map.dimensions, rng=random_generator(seed))
        latent = norm.ppf(sequence.random_base2(math.ceil(math.log2(count)))[:count] + 2.0**-31)
        return np.asarray(
            latent[self.allowed(self.prior_map.values(latent))] if self.constraints else latent
        )

    def draw_prior(self, count: int, seed: int | np.random.Generator = 0) -> dict[str, np.ndarray]:
        """Every parameter's values, for `count` draws of the prior."""
        return self.prior_map.values(self.draw_latent(count, seed))

    def sample_priors(self) -> dict[str, Array]:
        """Inside a numpyro model: every parameter's value, with one site for each free one."""
        return self.prior_map.sample()

    def log_rate(
        self, values: Mapping[str, Any], mass_1: Any, mass_2: Any, redshift: Any, **spins: Any
    ) -> np.ndarray:
        """ln dR/(dm1 dm2) up to a constant, as (draws, binaries); per spin too, if given.

        Masses are in the source frame, in M☉.
        """
        draws = self.complete(values)
        given = np.broadcast_arrays(mass_1, mass_2, redshift, *spins.values())
        m1, m2, z, *spin_columns = (np.ravel(column).astype(float) for column in given)
        population = (self.population if spins else self.population.spinless).resolved(draws)
        columns = binary_columns(BINARY_COLUMNS, m1, m2, z)
        columns |= zip(spins, spin_columns, strict=True)
        inside = self.limits.contain(m1, m2, z)
        return np.where(inside, population.tabulate(columns, draws), -np.inf).astype(float)

    def labels(self) -> dict[str, str]:
        """The LaTeX label of each column of a posterior, without dollar signs."""
        labels = {}
        for column in self.column_names(self.parameters):
            name, _, element = column.removesuffix("]").partition("[")
            label = self.parameters[name].label or upright(name)
            labels[column] = f"{{{label}}}_{{{upright(element)}}}" if element else label
        return labels

    def settings(self) -> dict[str, Any]:
        """All that defines this model besides its code, as plain data."""
        spins = [f.name for f in self.population.component.factors if f.takes(SPIN_RANGES)]
        return {
            "name": self.name,
            **self.origin,
            "spin": " × ".join(spins) or None,
            "priors": {name: describe_prior(p.prior) for name, p in self.parameters.items()},
            "units": {
                column: p.unit
                for name, p in self.parameters.items()
                for column in self.column_names([name])
                if p.unit
            },
            "limits": vars(self.limits),
            "cosmology": self.cosmology.name,
            "cosmological": list(self.population.cosmological),
            "growth_measure": self._growth_measure(),
        }

    def _growth_measure(self) -> str | None:
        if self.growth is not None:
            return " and ".join(Formula(self.growth).inputs)
        return "the 99th percentile of m₁" if self.population.masses_evolve else None


def _numbers(given: Any) -> np.ndarray:
    try:
        return np.ravel(given).astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(_NOT_NUMBERS) from error


def _check_domain(name: str, column: np.ndarray, parameter: Parameter) -> None:
    # Single precision holds nothing larger.
    low, high = np.clip(parameter.domain, -1e38, 1e38)
    bad = ~((column >= low) & (column <= high))
    if bad.any():
        raise InputError(
            f"{name} = {column[bad][0]:g} has no meaning; it must be a finite number from "
            f"{low:g} to {high:g} {parameter.unit}".rstrip()
        )
