"""How far a model's masses evolve, in solar masses, and the parameters that make them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import numpyro.distributions as dist

from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.binaries import REDSHIFT_COLUMNS, binary_columns
from bhpop.populations.core.formula import Draws, Formula, draw_count, select_draws
from bhpop.populations.core.marginals import marginals
from bhpop.populations.mass.stretch import mass_factor, stretched
from bhpop.populations.model import Model
from bhpop.populations.registry import BUILT_IN
from bhpop.populations.validation import probe_columns
from bhpop.runtime.errors import InputError
from bhpop.studies.posterior.curves import PosteriorCurves

# A built-in prior is widened to shifts of this many M☉ either way, or twice the true one.
PRIOR_SHIFT = 20.0
# Mass distributions are the same if ln(density) differs by less, within so much of its peak.
SAME_SHAPE, DEPTH = 0.02, 15.0


@dataclass(frozen=True)
class Evolution:
    """The free parameters, `names`, without which the masses of `model` would not evolve.

    Attributes:
        base: The model that `model` is a stretched copy of, or else `model` itself.
    """

    model: Model
    names: tuple[str, ...]
    base: Model

    @classmethod
    def of(cls, model: Model, needed: bool = False) -> Evolution | None:
        """None if zeros do not stop the evolution. If `needed`, steady masses are stretched."""
        if needed and not model.population.masses_evolve:
            return cls(stretched(model), ("stretch",), model)
        names = _evolving_parameters(model) if model.population.masses_evolve else ()
        if needed and not names:
            raise InputError(
                f"{model.name} has no free parameter that stops its evolution at 0, so it takes no "
                "shift; set its own parameters"
            )
        return cls(model, names, model) if names else None

    @property
    def steady(self) -> Model:
        """The model with no evolution."""
        return self.model.with_priors(**dict.fromkeys(self.names, 0.0))

    @property
    def has_feature(self) -> bool:
        """Whether the model names one, or has a pile-up that metallicity moves."""
        stars = self.base.population.stars
        return bool(self.base.feature or (stars and stars.history))

    def feature_mass(self, draws: Draws, redshift: float) -> np.ndarray:
        """In source-frame M☉, for each draw."""
        base, z = self.base, np.full(draw_count(draws), redshift)
        if base.feature:
            mass = base.evaluate(base.feature, {**draws, "redshift": z})
        elif self.has_feature:
            curves = PosteriorCurves(base, Posterior(base.flattened(draws)))
            mass = curves.largest_remnant([redshift]).draws[:, 0]
        else:
            mass = marginals(base.population, draws, redshift).mass_quantile(0.99)
        return np.asarray(mass if base is self.model else mass * mass_factor(z, draws["stretch"]))

    def shift(self, draws: Draws) -> np.ndarray:
        """How far the feature moves from z = 0 to z = 1, in M☉."""
        return np.asarray(self.feature_mass(draws, 1.0) - self.feature_mass(draws, 0.0))

    def _response(self, values: Mapping[str, float]) -> tuple[str, np.ndarray, np.ndarray]:
        """The parameter that moves the feature most; rising shifts; and its value at each."""
        model, steps, curves = self.model, np.sinh(np.linspace(-3, 3, 241)), []
        draws, prior = select_draws(model.complete(values), [0] * len(steps)), model.draw_prior(256)
        for name in self.names:
            grid = (np.ptp(prior[name]) * steps).clip(*model.parameters[name].domain)
            curves.append((name, self.shift(draws | {name: grid}), grid))
        middle = len(steps) // 2
        name, shifts, grid = max(curves, key=lambda c: abs(c[1][middle + 20] - c[1][middle - 20]))
        order = np.s_[:: 1 if shifts[middle + 20] > shifts[middle - 20] else -1]
        # Only the stretch about zero along which the feature keeps moving one way.
        stops = np.flatnonzero(~(np.diff(shifts[order]) >= 0))
        rising = np.s_[
            stops[stops < middle].max(initial=-1) + 1 : stops[stops >= middle].min(
                initial=len(steps)
            )
            + 1
        ]
        return name, shifts[order][rising], grid[order][rising]

    def values_for(self, values: Mapping[str, float], shift: float) -> dict[str, float]:
        """`values`, with the one that moves the feature by `shift` M☉."""
        name, shifts, grid = self._response(values)
        if name in values:
            raise InputError(f"a shift sets {name}; give only one of the two")
        lowest = max(shifts[0], -self.feature_mass(self.model.complete(values), 0.0)[0])
        if not lowest < shift < shifts[-1]:
            raise InputError(
                f"{name} cannot move the feature by {shift:g} M☉; its range is about "
                f"{lowest:.3g} to {shifts[-1]:.3g} M☉"
            )
        return {**values, name: float(np.interp(shift, shifts, grid))}

    def widened(self, values: Mapping[str, float]) -> Evolution:
        """With a prior on the effect that leaves the answer to the data. A user's own is kept."""
        name, shifts, grid = self._response(values)
        model, original = self.model, BUILT_IN.get(self.model.name)
        untouched = original and original.parameters.get(name) == model.parameters[name]
        if not (untouched or self.base is not model):
            return self
        widest = max(PRIOR_SHIFT, 2 * abs(self.shift(model.complete(values))[0]))
        ends = np.interp(
            [max(-widest, 0.6 * shifts[0]), min(widest, 0.9 * shifts[-1])], shifts, grid
        )
        own = model.parameters[name].prior
        low, high = (float(f"{x:.2g}") for x in (min(*ends, own.low), max(*ends, own.high)))
        wider = model.with_priors(**{name: dist.Uniform(low, high)})
        return replace(self, model=wider, base=wider if self.base is model else self.base)


def _evolving_parameters(model: Model) -> tuple[str, ...]:
    """Those that leave the masses at z = 0 alone, if their all being 0 stops the evolution.

    Failing those, the ones that measure the model's growth.
    """
    limits, population, draws = model.limits, model.population.spinless, model.draw_prior(4)
    columns = probe_columns(limits.min_mass, limits.max_mass, limits.max_redshift)

    def table(values: Draws, redshift: float) -> np.ndarray:
        z = np.full_like(columns["mass_1"], redshift)
        found = population.tabulate(
            columns | binary_columns(REDSHIFT_COLUMNS, None, None, z), values
        )
        return np.asarray((found - found.max(axis=1, keepdims=True)).clip(-DEPTH))

    def stops(names: tuple[str, ...]) -> bool:
        zeros = draws | {name: np.zeros(4) for name in names}
        gaps = table(zeros, min(1.0, limits.max_redshift)) - table(zeros, 0.0)
        return bool(names and np.abs(gaps).max() < SAME_SHAPE)

    local, growth = table(draws, 0.0), Formula(model.growth).inputs if model.growth else ()
    domains = {name: model.parameters[name].domain for name in model.free_parameters}
    names = [n for n, (low, high) in domains.items() if low <= 0 <= high and draws[n].ndim == 1]
    names = [name for name in names if name in population.masses.inputs]
    swapped = {name: table(draws | {name: np.roll(draws[name], 1)}, 0.0) for name in names}
    idle = tuple(name for name in names if np.abs(swapped[name] - local).max() < SAME_SHAPE)
    return next(filter(stops, (idle, tuple(name for name in names if name in growth))), ())
