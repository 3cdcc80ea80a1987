"""The hierarchical likelihood of a catalog, with the rate marginalised under a 1/R prior."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.catalogs.coverage import require_no_holes, shares_beyond_limits
from bhpop.catalogs.events import Catalog, require_read
from bhpop.catalogs.injections import Injections
from bhpop.likelihood.evaluator import Evaluation, Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import select_draws
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.quadrature import log_total
from bhpop.populations.model import Model
from bhpop.populations.validation import check_model
from bhpop.runtime.compilations import keep_compilations
from bhpop.runtime.compute import Precision, lone_kernel, using
from bhpop.runtime.errors import InputError, unknown


class Details(NamedTuple):
    """What `Likelihood.as_jax(details=True)` gives at one set of parameter values."""

    log_likelihood: Array
    variance: Array  # of ln L, from the finite samples and injections
    expected_count: Array  # of detections, at the `rate` given, or per unit rate


class Likelihood:
    """The exact likelihood of `events` under `model`, with the selection of `injections`.

    Parameter values are numbers or equally long arrays; those left out are fixed or typical.
    ln L includes a constant from the events' sampling priors, so compare only on the same data.
    """

    def __init__(
        self, model: Model, events: Catalog, injections: Injections, precision: Precision = "single"
    ) -> None:
        if precision not in ("single", "double"):
            raise unknown("precision", precision, ("single", "double"))
        require_read(events, Catalog, "read_events")
        require_read(injections, Injections, "read_injections")
        injections.require_cover(events)
        events.require_samples()
        keep_compilations()
        coverage = injections.coverage(model.cosmology)
        model = model.ending_by(coverage.max_mass)
        self.model = model.with_default_redshift(injections.redshift_limit(model))
        self.events, self.injections, self.precision = events, injections, precision
        # What the sums go over. A cure for Monte Carlo error puts smoother data here.
        self.summed = events, injections
        check_model(self.model, self.model.draw_prior(32), coverage)
        self.beyond_limits = shares_beyond_limits(self.model, events, injections)
        require_no_holes(model, events, injections)

    @cached_property
    def full(self) -> Evaluator:
        """The sums over all samples and injections, which a fit of large data never needs."""
        model, precision = self.model, self.precision
        samples = WeightedSamples.of_catalog(model, *self.summed, precision)
        return Evaluator(model, model.population, samples, precision)

    def evaluate(self, values: Mapping[str, Any]) -> Evaluation:
        """ln L with its variance and the effective sample sizes, one row for each draw."""
        draws = self.model.complete(values)
        self.full = self.full.resolved(draws)
        return self.full(draws)

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        """ln L, one value for each draw."""
        return self.evaluate(values).log_likelihood

    def value_and_gradient(self, values: Mapping[str, Any]) -> tuple[float, dict[str, Any]]:
        """ln L and its gradient at one point. It cannot see a hard edge move across samples."""
        full, point = self.full, select_draws(self.model.complete(values), 0)
        with using(full.precision):
            value, slopes = jax.device_get(_value_and_gradient(full, point, full.stack))
        return float(value) + full.offset, {name: slopes[name].tolist() for name in point}

    def as_jax(self, details: bool = False) -> Callable[[Mapping[str, Any]], Any]:
        """A pure function from a dict of the free parameters to ln L, for `jit`, `grad` and `vmap`.

        With `details` it returns `log_likelihood`, its Monte Carlo `variance`, and the
        `expected_count` of detections. That count is for the dict's `rate`, in Gpc⁻³ yr⁻¹ at
        z = 0.2; without one, for a rate of 1.
        """
        model = self.model
        full = self.full = self.full.resolved(model.draw_prior(64))
        if full.precision == "double" and not jax.config.values["jax_enable_x64"]:
            raise InputError("double precision needs numpyro.enable_x64() before as_jax()")
        fixed = {n: np.array(p.prior) for n, p in model.parameters.items() if p.fixed}

        @jax.jit
        def evaluate(values: Mapping[str, Any], stack: Any) -> Any:
            value, variance, log_detections = full.traced(values, stack)
            # In single precision the constant would take digits that a sampler needs.
            value = value.astype(float) + full.offset
            if not details:
                return value
            total = log_total(full.population.component, full.population.scope({}, values))
            return Details(value, variance, values.get("rate", 1) * jnp.exp(log_detections - total))

        def log_likelihood(values: Mapping[str, Any]) -> Any:
            given = {name: jnp.asarray(x, float) for name, x in {**fixed, **values}.items()}
            for name in given.keys() - {*model.parameters, "rate"}:
                raise unknown("parameter", name, model.parameters)
            for name, median in model.prior_map.medians.items():
                # A hyperparameter of the priors alone does not enter the likelihood.
                if name not in given and name in full.population.inputs:
                    raise InputError(f"give a value for {name}")
                if name in given and given[name].shape != median.shape:
                    raise InputError(
                        f"{name} has the shape {given[name].shape}, and one draw of it has "
                        f"{median.shape}"
                    )
            return evaluate(given, full.stack)

        return log_likelihood


@partial(lone_kernel, static_argnums=0)
def _value_and_gradient(full: Evaluator, point: Mapping[str, Any], stack: Any) -> Any:
    return jax.value_and_grad(lambda values: full.traced(values, stack)[0])(point)
