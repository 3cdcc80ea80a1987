"""A population model: parts, parameters with priors, limits and a cosmology."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bhpop.populations.binaries import (
    BINARY_COLUMNS,
    COMPONENT_SPINS,
    SPIN_RANGES,
    Limits,
    binary_columns,
)
from bhpop.populations.cosmology import LVK_NAME, choose_cosmology
from bhpop.populations.numerics import Array
from bhpop.populations.parts import Draws, Formula, Part, draw_count
from bhpop.populations.population import Population
from bhpop.populations.prior_map import PriorMap
from bhpop.populations.priors import Parameter, as_prior, describe_prior
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import InputError, ModelError, unknown

RATE_NAMES = ("rate", "reference_rate")
RESERVED = (*BINARY_COLUMNS, *RATE_NAMES, "limits", "progenitor_mass", "chain", "draw")
MAX_REDSHIFT = 20.0


@dataclass(frozen=True, eq=False)
class Model:
    """Mergers per comoving volume and source time, as the product of up to four parts.

    Attributes:
        mass: A density over (mass_1, mass_2), or over mass_1 if `pairing` covers mass_2.
        pairing: A further factor in the masses.
        rate: The factor in redshift alone.
        spin: A normalised density over chi_eff, or over both magnitudes and tilt cosines.
            Without it, spins are uniform and isotropic.
        parameters: For each parameter a `Parameter`, a numpyro distribution or a fixed number.
        mass_range: Masses at which the population is cut off. Without it, the parts themselves
            must end between 2 and 100 solar masses.
        max_redshift: Where the population ends; by default the injections or detector decide.
        normalised: Claims that mass × pairing integrates to 1 at each redshift.
        derived: Functions of the parameters, saved with a posterior.
        constraint: A function of the parameters that is false where the prior is zero.
        growth: A function of the parameters, positive where the mass scale grows with redshift.
    """

    name: str
    mass: Part
    pairing: Part | None = None
    rate: Part | None = None
    spin: Part | None = None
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

    def __post_init__(self) -> None:
        parameters = {name: _parameter(name, given) for name, given in self.parameters.items()}
        object.__setattr__(self, "parameters", parameters)
        object.__setattr__(self, "cosmology", choose_cosmology(self.cosmology))
        self._check_limits()
        self._check_parts()
        self._check_names()

    def _check_limits(self) -> None:
        if not 0 < self.limits.min_mass < self.limits.max_mass < math.inf:
            raise InputError(f"the mass range must be positive and rising, not {self.mass_range}")
        if not 0.01 <= self.limits.max_redshift <= MAX_REDSHIFT:
            raise InputError(f"the redshift limit must be from 0.01 to {MAX_REDSHIFT:g}")

    def _check_parts(self) -> None:
        for role in ("mass", "pairing", "rate", "spin"):
            part = getattr(self, role)
            if part is None and role != "mass":
                continue
            if not isinstance(part, Part):
                raise ModelError(
                    f"{self.name}: decorate the {role} function with @bhpop.density or "
                    "@bhpop.log_density"
                )
            spins = set(part.inputs) & set(SPIN_RANGES)
            if role != "spin" and spins:
                raise ModelError(f"{self.name}: only the spin part may use {min(spins)}")
            if role == "spin" and spins != {"chi_eff"} and not spins <= set(COMPONENT_SPINS):
                raise ModelError(f"{self.name}: use chi_eff or the component spins, not both")

    def _check_names(self) -> None:
        extras = [f for f in (self.constraint, self.growth, *self.derived.values()) if f]
        for name in [*self.parameters, *self.derived]:
            if name in RESERVED or not name.isidentifier():
                raise ModelError(f"{self.name}: {name!r} cannot be the name of a parameter")
        for name in self.derived.keys() & self.parameters.keys():
            raise ModelError(f"{self.name}: {name} is both a parameter and derived")
        needed = [name for name in self.population.inputs if name not in BINARY_COLUMNS]
        for name in needed + [name for f in extras for name in Formula(f).inputs]:
            if name not in self.parameters and name != "limits":
                raise ModelError(
                    f"{self.name}: the argument {name!r} is neither a parameter with a prior nor "
                    f"one of the columns {', '.join(BINARY_COLUMNS)}"
                )
        for name in self.parameters.keys() - set(needed):
            raise ModelError(
                f"{self.name}: no part takes the parameter {name!r} (an argument with a default "
                "value counts as a constant)"
            )

    @property
    def limits(self) -> Limits:
        default = Limits()
        low, high = self.mass_range or (default.min_mass, default.max_mass)
        redshift = default.max_redshift if self.max_redshift is None else self.max_redshift
        return Limits(float(low), float(high), float(redshift))

    @cached_property
    def population(self) -> Population:
        return Population(self.mass, self.pairing, self.rate, self.spin, self.limits)

    @cached_property
    def prior_map(self) -> PriorMap:
        return PriorMap.of(self.parameters)

    @property
    def free_parameters(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if not parameter.fixed]

    def with_priors(self, **priors: Any) -> Model:
        """A copy with other priors: numpyro distributions, their text, or numbers to fix."""
        self._require_known(priors)
        changed = {name: replace(self.parameters[name], prior=p) for name, p in priors.items()}
        return replace(self, parameters={**self.parameters, **changed})

    def with_default_redshift(self, max_redshift: float) -> Model:
        """A copy that ends at `max_redshift`, unless this model states its own limit."""
        return self if self.max_redshift is not None else replace(self, max_redshift=max_redshift)

    def _require_known(self, names: Mapping[str, Any]) -> None:
        for name in names:
            if name not in self.parameters:
                raise unknown(f"{self.name} parameter", name, self.parameters)

    def complete(self, values: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """`values` as equally long columns, with fixed or typical values for the rest.

        Values may lie outside the priors, but not where the model has no meaning.
        """
        values = values or {}
        self._require_known(values)
        given = [values[name] if name in values else self.typical(name) for name in self.parameters]
        try:
            columns = np.broadcast_arrays(*(np.ravel(np.asarray(x, float)) for x in given))
        except (ValueError, TypeError) as error:
            raise InputError("parameter values must be numbers, or equally long lists") from error
        draws = dict(zip(self.parameters, columns, strict=True))
        for name, column in draws.items():
            _check_domain(name, column, self.parameters[name].domain)
        if self.constraint and not self.allowed(draws).all():
            raise InputError(
                f"these values break {self.name}'s rule {Formula(self.constraint).name}"
            )
        return draws

    def typical(self, name: str) -> float:
        parameter: Parameter = self.parameters[name]
        if parameter.fixed:
            return float(parameter.prior)
        if parameter.typical is not None:
            return parameter.typical
        return float(np.median(self.prior_map.quantiles[name]))

    def allowed(self, draws: Draws) -> np.ndarray:
        """Which draws meet the model's constraint."""
        if self.constraint is None:
            return np.ones(draw_count(draws), bool)
        return np.asarray(self.meets_constraint(draws), bool)

    def meets_constraint(self, values: Mapping[str, Array]) -> Array:
        return self.constraint is None or Formula(self.constraint)(
            {**values, "limits": self.limits}
        )

    def evaluate(self, function: Callable[..., Array], draws: Draws) -> np.ndarray:
        return np.asarray(Formula(function)({**draws, "limits": self.limits}))

    def derive(self, draws: Draws) -> dict[str, np.ndarray]:
        return {name: self.evaluate(function, draws) for name, function in self.derived.items()}

    def reported(self, values: Draws) -> dict[str, np.ndarray]:
        """The columns of a posterior: free parameters, and derived ones that vary."""
        derived = {name: column for name, column in self.derive(values).items() if np.ptp(column)}
        return {name: values[name] for name in self.free_parameters} | derived

    def values_of(self, draws: Draws) -> dict[str, np.ndarray]:
        """Every parameter's column, from draws that lack fixed ones and hold derived ones."""
        return self.complete({name: draws[name] for name in self.free_parameters})

    def draw_prior(self, count: int, seed: int | np.random.Generator = 0) -> dict[str, np.ndarray]:
        rng = random_generator(seed)
        scores = np.empty((0, self.prior_map.dimensions))
        for _ in range(1000):
            fresh = rng.standard_normal((count, self.prior_map.dimensions))
            scores = np.vstack([scores, fresh[self.allowed(self.prior_map.values(fresh))]])
            if len(scores) >= count:
                return self.prior_map.values(scores[:count])
        raise ModelError(f"{self.name}: its constraint excludes nearly all of the prior")

    def log_rate(
        self, values: Mapping[str, Any], mass_1: Any, mass_2: Any, redshift: Any, **spins: Any
    ) -> np.ndarray:
        """ln dR/(dm1 dm2) up to a constant, as (draws, binaries); per spin too, if given."""
        draws = self.complete(values)
        given = np.broadcast_arrays(mass_1, mass_2, redshift, *spins.values())
        m1, m2, z, *spin_columns = (np.ravel(column).astype(float) for column in given)
        population = (self.population if spins else replace(self.population, spin=None)).resolved(
            draws
        )
        columns = binary_columns(BINARY_COLUMNS, m1, m2, z) | dict(
            zip(spins, spin_columns, strict=True)
        )
        inside = self.limits.contain(m1, m2, z)
        return np.where(inside, population.tabulate(columns, draws), -np.inf).astype(float)

    def settings(self) -> dict[str, Any]:
        """All that defines this model besides its code, as plain data."""
        return {
            "name": self.name,
            **self.origin,
            "spin": None if self.spin is None else self.spin.name,
            "priors": {name: describe_prior(p.prior) for name, p in self.parameters.items()},
            "units": {name: p.unit for name, p in self.parameters.items() if p.unit},
            "limits": vars(self.limits),
            "cosmology": self.cosmology.name,
            "growth_measure": self._growth_measure(),
        }

    def _growth_measure(self) -> str | None:
        if self.growth is not None:
            return " and ".join(Formula(self.growth).inputs)
        return "the 99th percentile of m₁" if self.population.masses_evolve else None


def _parameter(name: str, given: Any) -> Parameter:
    parameter = given if isinstance(given, Parameter) else Parameter(given)
    parameter = replace(parameter, prior=as_prior(name, parameter.prior))
    if parameter.fixed:
        _check_domain(name, np.array([parameter.prior]), parameter.domain)
    return parameter


def _check_domain(name: str, column: np.ndarray, domain: tuple[float, float]) -> None:
    # Single precision holds nothing larger.
    low, high = np.clip(domain, -1e38, 1e38)
    bad = ~((column >= low) & (column <= high))
    if bad.any():
        raise InputError(
            f"{name} = {column[bad][0]:g} has no meaning; it must be a finite number from "
            f"{low:g} to {high:g}"
        )
