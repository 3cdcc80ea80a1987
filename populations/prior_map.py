"""Priors as a map from independent unit normals, where samplers and flows work best."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to
from scipy.special import ndtr

from bhpop.populations.numerics import Array, look_up
from bhpop.populations.priors import Parameter, Prior, describe_prior
from bhpop.runtime.compute import using
from bhpop.runtime.errors import InputError

REACH = 6.0  # standard deviations; the prior beyond, 2e-9, is folded onto the ends
SCORES = np.linspace(-REACH, REACH, 8193)


@dataclass(frozen=True)
class PriorMap:
    quantiles: dict[str, np.ndarray]
    fixed: dict[str, float]

    @classmethod
    def of(cls, parameters: Mapping[str, Parameter]) -> PriorMap:
        return cls(
            {name: _checked_quantiles(name, p) for name, p in parameters.items() if not p.fixed},
            {name: p.prior for name, p in parameters.items() if p.fixed},
        )

    @property
    def dimensions(self) -> int:
        return len(self.quantiles)

    def values(self, scores: Array) -> dict[str, Array]:
        """Every parameter, fixed ones too, at unit-normal `scores` (last axis: free parameters)."""
        free = {
            name: look_up(table, scores[..., axis], -REACH, REACH)
            for axis, (name, table) in enumerate(self.quantiles.items())
        }
        return free | {name: np.full(scores.shape[:-1], x) for name, x in self.fixed.items()}

    def scores(self, values: Mapping[str, Any]) -> np.ndarray:
        columns = [np.interp(values[name], table, SCORES) for name, table in self.quantiles.items()]
        return np.stack(columns, axis=-1)


# Run once on a few numbers, so not worth optimising.
@partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _closed_form_quantiles(prior: Prior, probabilities: Array) -> Array:
    return prior.icdf(probabilities)


@jax.jit
def _bisected_quantiles(prior: Prior, probabilities: Array) -> Array:
    def value(position: Array) -> Array:
        return biject_to(prior.support)(jnp.sinh(position))

    def halve(step: Array, position: Array) -> Array:
        return position + jnp.where(prior.cdf(value(position)) < probabilities, 8, -8) * 0.5**step

    return value(jax.lax.fori_loop(0, 56, halve, jnp.zeros_like(probabilities)))


def _checked_quantiles(name: str, parameter: Parameter) -> np.ndarray:
    # Whole numbers in a prior would each be one more type to compile for.
    prior = jax.tree.map(np.float64, parameter.prior)
    with using("double"):
        try:
            table = np.asarray(_closed_form_quantiles(prior, ndtr(SCORES)))
        except NotImplementedError, ImportError:
            # numpyro inverts Beta, Gamma and Student-t only with TensorFlow Probability.
            try:
                table = np.asarray(_bisected_quantiles(prior, ndtr(SCORES)))
            except NotImplementedError as error:
                raise InputError(f"the prior of {name} needs a cdf or an icdf method") from error
    if not (np.isfinite(table).all() and table[0] < table[len(table) // 2] < table[-1]):
        raise InputError(f"the prior of {name}, {describe_prior(prior)}, is not a distribution")
    low, high = parameter.domain
    if table[0] < low or table[-1] > high:
        raise InputError(
            f"the prior of {name}, {describe_prior(prior)}, leaves the range where the model "
            f"has meaning, {low:g} to {high:g}; truncate it"
        )
    return table
