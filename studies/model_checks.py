"""The checks that every model should pass: the built-in ones, and yours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.marginals import marginals
from bhpop.populations.model import Model
from bhpop.populations.numerics import Array
from bhpop.populations.parts import Draws
from bhpop.populations.validation import check_model, explain_invalid, probe_columns
from bhpop.runtime.compilations import keep_compilations
from bhpop.runtime.compute import random_generator, using
from bhpop.runtime.errors import ModelError
from bhpop.studies.goodness_of_fit import draws_against_density

PRIOR_DRAWS = 64
# Power laws are singular at slope −1, which a model may write with either sign.
AWKWARD_VALUES = (-1.0, 0.0, 1.0)
FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class Trial:
    model: Model
    draws: Draws
    rng: np.random.Generator


def support(trial: Trial) -> str:
    check_model(trial.model, trial.draws)
    return "a valid density that ends within its limits"


def normalisation(trial: Trial) -> str:
    model = trial.model
    if not model.normalised:
        return "not claimed"
    masses = replace(model.population, rate=None)
    redshifts = (0.0, model.limits.max_redshift / 2, model.limits.max_redshift)
    areas = np.exp([marginals(masses, trial.draws, z, 2048).log_total for z in redshifts])
    worst = areas.flat[np.argmax(np.abs(areas - 1))]
    if not abs(worst - 1) < 0.01:
        raise ModelError(f"{model.name} claims to be normalised, but integrates to {worst:.3g}")
    return f"within {abs(worst - 1):.1e} of 1"


def finite_gradients(trial: Trial) -> str:
    model, limits = trial.model, trial.model.limits
    columns = probe_columns(limits.min_mass, limits.max_mass, limits.max_redshift, 2048)
    population = model.population.coarse()

    def log_total(values: Mapping[str, Array]) -> Array:
        log_density = population.log_density(jax.tree.map(jnp.asarray, columns), values)
        return jax.nn.logsumexp(log_density)

    with using("single"):
        totals, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_total)))(trial.draws)
    if not np.all(np.asarray(totals) < np.inf):
        explain_invalid(model.name, population, columns, trial.draws)
    for name in model.free_parameters:
        bad = ~np.isfinite(np.asarray(slopes[name])) & np.isfinite(np.asarray(totals))
        if bad.any():
            at = ", ".join(f"{key} = {column[bad][0]:.4g}" for key, column in trial.draws.items())
            raise ModelError(f"{model.name}: the gradient in {name} is not finite at {at}")
    return f"finite at {len(totals)} draws, slopes of −1 included"


def forward_draws(trial: Trial) -> str:
    model = trial.model
    points = [{}, *({n: c[row] for n, c in trial.draws.items()} for row in range(2))]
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
    for name, table in model.prior_map.quantiles.items():
        for value in AWKWARD_VALUES:
            point = typical | {name: np.array([value])}
            if table[0] < value < table[-1] and model.allowed(point).all():
                draws = {key: np.append(column, point[key]) for key, column in draws.items()}
    return Trial(model, draws, rng)


def verify_model(model: Model, seed: int = 0) -> dict[str, str]:
    """Run every check, and return what each found. Raises `ModelError` at the first failure."""
    keep_compilations()
    trial = trial_of(model, seed)
    return {name: check(trial) for name, check in CHECKS.items()}
