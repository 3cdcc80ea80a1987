"""Priors as a map from independent unit normals, where samplers and flows work best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import ndtr

from bhpop.populations.core.numerics import Array, bracket, namespace
from bhpop.populations.core.priors import (
    DependentPrior,
    Parameter,
    Prior,
    describe_prior,
    unwrapped,
)
from bhpop.runtime.compute import in_batches, using
from bhpop.runtime.errors import InputError

REACH = 6.0  # standard deviations; the prior beyond, 2e-9, is folded onto the ends
NODES = np.linspace(-REACH, REACH, 8193)
# From a parameter's latent numbers, along the last axis, and its parents' values to its own.
type Transform = Callable[..., Array]


class PriorMap:
    """Each free number has one latent axis, except the last share of a Dirichlet."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = parameters
        try:
            order = TopologicalSorter({n: p.parents for n, p in parameters.items()}).static_order()
            self._order = list(order)
        except CycleError as error:
            raise InputError(
                f"the priors of {' and '.join(error.args[1][1:])} form a loop"
            ) from None
        self._transforms, self.medians = {}, dict[str, np.ndarray]()
        self.sizes = sizes = dict[str, int]()
        for name in self._order:
            parents = [self.medians[parent] for parent in parameters[name].parents]
            try:
                sizes[name], self._transforms[name] = _transform(name, parameters[name], parents)
                middle = self._transforms[name](
                    np.zeros((1, sizes[name])), *(p[None] for p in parents)
                )
            except (NotImplementedError, ImportError) as error:
                raise InputError(
                    f"the prior of {name} needs an icdf method; without parents, a cdf will do"
                ) from error
            self.medians[name] = middle[0]
        ends = np.cumsum([sizes[name] for name in parameters]).tolist()
        self._axes = {
            n: slice(end - sizes[n], end) for n, end in zip(parameters, ends, strict=True)
        }
        self.dimensions = sum(sizes.values())
        self._check()

    def _check(self) -> None:
        latent = np.random.default_rng(0).normal(size=(64, self.dimensions))
        latent[:3] = np.array([-REACH, 0, REACH])[:, None]
        for name, column in self.values(latent).items():
            parameter, (low, high) = self.parameters[name], self.parameters[name].domain
            start = f"the prior of {name}, {describe_prior(parameter.prior)},"
            # Reversed ends, or a negative width, would turn the order of the draws around.
            rising = parameter.fixed or parameter.parents or column[0].flat[0] < column[2].flat[0]
            if not (np.isfinite(column).all() and rising):
                where = f" at some values of {' and '.join(parameter.parents)}"
                raise InputError(f"{start} is not a distribution{where * bool(parameter.parents)}")
            if column.min() < low or column.max() > high:
                raise InputError(
                    f"{start} leaves the range where the model has meaning, {low:g} to {high:g}; "
                    "truncate it"
                )

    def values(self, latent: Array) -> dict[str, Array]:
        """Every parameter, fixed ones too, for each row of unit normals."""
        values: dict[str, Array] = {}
        for name in self._order:
            parents = (values[parent] for parent in self.parameters[name].parents)
            values[name] = self._transforms[name](latent[:, self._axes[name]], *parents)
        return {name: values[name] for name in self.parameters}

    def sample(self) -> dict[str, Array]:
        """Every parameter's value, from `numpyro.sample` unless it is fixed."""
        values: dict[str, Array] = {}
        for name in self._order:
            prior = (parameter := self.parameters[name]).prior
            if isinstance(prior, DependentPrior):
                prior = prior.function(*(values[parent] for parent in prior.parents))
            values[name] = jnp.asarray(prior) if parameter.fixed else numpyro.sample(name, prior)
        return values


def _transform(name: str, parameter: Parameter, parents: list[Array]) -> tuple[int, Transform]:
    """The number of latent axes, and the map from them."""
    prior = example = parameter.prior
    if parameter.fixed:
        return 0, lambda latent: np.full((len(latent), *np.shape(prior)), prior)
    if isinstance(prior, DependentPrior):
        example = prior.function(*parents)
    if (
        not isinstance(example, dist.Distribution)
        or example.is_discrete
        or len(example.shape()) > 1
    ):
        raise InputError(f"the prior of {name} must be a continuous one, of a number or a vector")
    shape, base = example.shape(), unwrapped(example)
    if example is prior and isinstance(base, dist.Dirichlet):
        alphas = np.asarray(base.concentration, float)
        sticks = dist.Beta(alphas[:-1], alphas[::-1].cumsum()[-2::-1])
        return shape[0] - 1, partial(_broken_stick, _Quantiles.of(sticks, (shape[0] - 1,)))
    if example is prior and not base.event_shape:
        return math.prod(shape), _Quantiles.of(base, shape)
    function = prior.function if example is not prior else lambda: prior
    compiled = jax.jit(jax.vmap(lambda z, *values: _from_normals(function(*values), z)))

    def transform(*columns: Array) -> Array:
        if namespace(*columns) is not np:
            return compiled(*columns)
        return in_batches(lambda rows: compiled(*rows), columns, 512, "double")

    return math.prod(shape), transform


def _from_normals(prior: Prior, latent: Array) -> Array:
    """In closed form, for one draw."""
    latent, base = latent.reshape(prior.shape()), unwrapped(prior)
    if isinstance(base, dist.Normal):
        return base.loc + base.scale * latent
    if isinstance(base, dist.GaussianRandomWalk):
        return base.scale * jnp.cumsum(latent)
    if isinstance(base, dist.MultivariateNormal | dist.LowRankMultivariateNormal):
        return base.loc + base.scale_tril @ latent
    if type(base) is dist.TransformedDistribution:
        return dist.transforms.ComposeTransform(base.transforms)(
            _from_normals(base.base_dist, latent)
        )
    value = base.icdf(jax.scipy.special.ndtr(latent))
    # With its ends reversed, a uniform prior would still give numbers.
    return jnp.where(base.icdf(0.25) <= base.icdf(0.75), value, jnp.nan)


def _broken_stick(fractions: _Quantiles, latent: Array) -> Array:
    xp, cuts = namespace(latent), fractions(latent)
    left = xp.cumprod(1 - cuts, axis=1)
    return xp.hstack([cuts[:, :1], cuts[:, 1:] * left[:, :-1], left[:, -1:]])


@dataclass(frozen=True)
class _Quantiles:
    """Independent elements' values at `NODES`, which NumPy can look up without compiling."""

    table: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of(cls, prior: Prior, shape: tuple[int, ...]) -> _Quantiles:
        # Whole numbers in a prior would each be one more type to compile for.
        prior, levels = jax.tree.map(np.float64, prior), ndtr(NODES)[:, None]
        with using("double"):
            try:
                table = _closed_form_quantiles(prior, levels)
            except NotImplementedError, ImportError:
                # numpyro inverts Beta, Gamma and Student-t only with TensorFlow Probability.
                table = _bisected_quantiles(prior, levels * np.ones(prior.batch_shape))
        return cls(np.broadcast_to(table, (len(NODES), math.prod(shape))).copy(), shape)

    def __call__(self, latent: Array) -> Array:
        xp, size = namespace(latent), self.table.shape[1]
        row, fraction = bracket(latent, -REACH, REACH, len(NODES))
        below, above = (xp.take(self.table, (row + n) * size + np.arange(size)) for n in (0, 1))
        return (below + fraction * (above - below)).reshape(len(latent), *self.shape)


# Run once on a few numbers, so not worth optimising.
@partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _closed_form_quantiles(prior: Prior, probabilities: Array) -> Array:
    return prior.icdf(probabilities)


@jax.jit
def _bisected_quantiles(prior: Prior, probabilities: Array) -> Array:
    def value(position: Array) -> Array:
        return dist.biject_to(prior.support)(jnp.sinh(position))

    def halve(step: Array, position: Array) -> Array:
        return position + jnp.where(prior.cdf(value(position)) < probabilities, 8, -8) * 0.5**step

    return value(jax.lax.fori_loop(0, 56, halve, jnp.zeros_like(probabilities)))
