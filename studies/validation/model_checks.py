"""The checks that every model should pass: the built-in ones, and yours."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.components import Component
from bhpop.populations.core.formula import Draws, describe_draw, draw_count, select_draws
from bhpop.populations.core.marginals import FINENESS, marginals
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.population import Values
from bhpop.populations.model import Model
from bhpop.populations.validation import check_model, explain_invalid, probe_columns
from bhpop.runtime.compilations import keep_compilations
from bhpop.runtime.compute import random_generator, using
from bhpop.runtime.errors import ModelError
from bhpop.studies.validation.goodness_of_fit import draws_against_density

PRIOR_DRAWS = 64
# Power laws are singular at slope −1, which a model may write with either sign.
AWKWARD_VALUES = (-1.0, 0.0, 1.0)
FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class Trial:
    """A model, and the parameter values to check it at."""

    model: Model
    draws: Draws
    rng: np.random.Generator


def support(trial: Trial) -> str:
    """The density is valid, and ends within its limits."""
    check_model(trial.model, trial.draws)
    return "a valid density that ends within its limits"


def normalisation(trial: Trial) -> str:
    """The masses integrate to 1, if the model claims so."""
    model = trial.model
    if not model.normalised:
        return "not claimed"
    masses = model.population.of(model.population.masses)
    redshifts = (0.0, model.limits.max_redshift / 2, model.limits.max_redshift)
    areas = np.exp([marginals(masses, trial.draws, z, FINENESS[1]).log_total for z in redshifts])
    worst = areas.flat[np.argmax(np.abs(areas - 1))]
    if not abs(worst - 1) < 0.01:
        raise ModelError(f"{model.name} claims to be normalised, but integrates to {worst:.3g}")
    return f"within {abs(worst - 1):.1e} of 1"


def finite_gradients(trial: Trial) -> str:
    """Values and gradients are finite. If not, the component to blame is named."""
    model, limits = trial.model, trial.model.limits
    columns = probe_columns(limits.min_mass, limits.max_mass, limits.max_redshift, 2048)
    population = model.population.coarse()

    def faults(component: Component) -> list[tuple[str, int]]:
        def log_total(values: Values) -> Array:
            scope = population.scope(jax.tree.map(jnp.asarray, columns), values)
            return jax.nn.logsumexp(component.log_density(scope))

        with using("single"):
            totals, slopes = jax.device_get(
                jax.jit(jax.vmap(jax.value_and_grad(log_total)))(trial.draws)
            )
        if not np.all(totals < np.inf):
            explain_invalid(model.name, population, columns, trial.draws)
        flat = model.flattened({name: slopes[name] for name in model.free_parameters})
        return [
            (n, row)
            for n, c in flat.items()
            for row in np.flatnonzero(~np.isfinite(c) & np.isfinite(totals)).tolist()
        ]

    if found := faults(population.component):
        culprit = next(filter(faults, population.component.leaves()), population.component)
        raise ModelError(
            f"{model.name}: the gradient of {culprit.name} in {found[0][0]} is not finite at "
            + describe_draw(trial.draws, found[0][1])
        )
    return f"finite at {draw_count(trial.draws)} draws, slopes of −1 included"


def forward_draws(trial: Trial) -> str:
    """Simulated mergers follow the density."""
    model = trial.model
    points = [{}, *(select_draws(trial.draws, row) for row in range(2))]
    chance = min(draws_against_density(model, point, 50_000, trial.rng) for point in points)
    if chance < FALSE_ALARM / len(points):
        raise ModelError(f"{model.name}: forward draws differ from its density (p = {chance:.1g})")
    return f"match the density (smallest p = {chance:.2g})"


CHECKS: dict[str, Callable[[Trial], str]] = {
    check.__name__: check for check in (support, normalisation, finite_gradients, forward_draws)
}


def trial_of(model: Model, seed: int = 0) -> Trial:
    """Prior draws, then typical values with each parameter in turn at each awkward value."""
    rng = random_generator(seed)
    draws, typical = model.draw_prior(PRIOR_DRAWS, rng), model.complete()
    many = model.draw_prior(4096)
    for name, value in product(model.free_parameters, AWKWARD_VALUES):
        point = typical | {name: np.array([value])}
        inside = many[name].ndim == 1 and many[name].min() < value < many[name].max()
        if inside and model.allowed(point).all():
            draws = {key: np.concatenate([column, point[key]]) for key, column in draws.items()}
    return Trial(model, draws, rng)


def verify_model(model: Model, seed: int = 0) -> dict[str, str]:
    """Run every check, and return what each found.

    If any fails, the `ModelError` lists the findings of all.
    """
    keep_compilations()
    trial, findings, failed = trial_of(model, seed), {}, []
    for name, check in CHECKS.items():
        try:
            findings[name] = check(trial)
        except ModelError as error:
            findings[name] = f"FAILS: {error}"
            failed.append(name)
    if failed:
        lines = (f"{name.replace('_', ' ')}: {finding}." for name, finding in findings.items())
        raise ModelError("\n".join([f"{len(failed)} of {len(CHECKS)} checks failed.", *lines]))
    return findings
