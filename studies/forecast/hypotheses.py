"""What a forecast takes to be true: a model, with values from a fit or from the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.populations.core.formula import Draws, draw_count, select_draws
from bhpop.populations.model import Model
from bhpop.runtime.errors import InputError, require_positive
from bhpop.simulators.detector.plans import Run
from bhpop.simulators.mock.observing import inside_horizon
from bhpop.studies.posterior.curves import PosteriorCurves

type Values = Mapping[str, float]
TYPICAL_RATE = 30.0


@dataclass(frozen=True)
class Hypothesis:
    """`truths` has each parameter's column, and the `rate` in Gpc⁻³ yr⁻¹ at z = 0.2.

    Attributes:
        fitted: The model as it was fitted to the observed events, with `cures` and `max_variance`.
    """

    label: str
    model: Model
    truths: Draws
    fitted: Model | None = None
    cures: Mapping[str, bool] = field(default_factory=dict)
    max_variance: float = np.inf

    @classmethod
    def of(cls, model: Model, values: Draws, rate: np.ndarray | float) -> Hypothesis:
        """From the values of every parameter: a posterior's, or one row."""
        if not model.free_parameters:
            raise InputError(f"every parameter of {model.name} is fixed: nothing to fit")
        truths = model.flattened(values) | {"rate": np.full(draw_count(values), rate)}
        return cls(model.name, model, select_draws(truths, model.allowed(values)))

    def at(self, values: Draws) -> Hypothesis:
        """With one other row of values, and the same rate."""
        return replace(self, truths={**self.truths, **self.model.flattened(values)})

    @cached_property
    def typical(self) -> dict[str, float]:
        """The row of `truths` that is nearest their mean."""
        table = np.column_stack(list(self.truths.values()))
        scores = (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-12)
        row = np.linalg.norm(scores, axis=1).argmin()
        return {name: float(column[row]) for name, column in self.truths.items()}

    def some_values(self, count: int) -> Draws:
        """`count` rows of `truths`, as every parameter's values."""
        rows = np.linspace(0, draw_count(self.truths) - 1, count).astype(int)
        columns = self.model.column_names(self.model.parameters)
        return self.model.complete(select_draws({n: self.truths[n] for n in columns}, rows))

    @cached_property
    def latent(self) -> np.ndarray:
        """The latent row of `typical`."""
        return nearest_latent(self.model, self.typical)[0]

    def starts(self, other: Hypothesis, truth: Values) -> np.ndarray:
        """Latent rows that may fit a truth of `other`: first its own, if the masses are shared."""
        values = {**self.typical, **truth} if self.model.mass == other.model.mass else self.typical
        return np.array([nearest_latent(self.model, values, self.latent)[0], self.latent])


def nearest_latent(
    model: Model, values: Values, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The latent row for these free columns, and by how much of its prior's width each misses."""
    from scipy.optimize import least_squares

    names, prior = model.column_names(), model.flattened(model.draw_prior(256))

    def misses(latent: np.ndarray) -> np.ndarray:
        found = model.flattened(model.prior_map.values(latent[None]))
        return np.array([(found[n][0] - values[n]) / np.ptp(prior[n]) for n in names])

    start = np.zeros(model.prior_map.dimensions) if start is None else start
    found = least_squares(misses, start, bounds=(-5, 5), gtol=1e-14, ftol=1e-14, xtol=1e-14)
    return found.x, np.abs(found.fun)


def from_fits(
    fits: Sequence[PosteriorCurves], injections: Injections, plan: Sequence[Run]
) -> list[Hypothesis]:
    """Truths are draws of these posteriors. A limit that the injections set follows the plan."""
    hypotheses = []
    for fit in fits:
        model = fit.model
        if model.limits.max_redshift == injections.redshift_limit(model):
            farther = inside_horizon(replace(model, max_redshift=None), [r.detector for r in plan])
            model = max(model, farther, key=lambda m: m.limits.max_redshift)
        values = fit.model.values_of(fit.posterior.draws)
        hypotheses.append(
            replace(Hypothesis.of(model, values, fit.posterior["rate"]), fitted=fit.model)
        )
    return _labelled(hypotheses)


def from_values(
    model: Model, rival: Model | None, values: Values, rival_values: Values, rate: float | None
) -> list[Hypothesis]:
    """A rival with the same masses takes the truth's values, unless it is given its own."""
    require_positive("the rate", rate := TYPICAL_RATE if rate is None else rate)
    chosen = [(model, values)]
    if rival is not None:
        names = [*rival.free_parameters, *rival.column_names()] if rival.mass == model.mass else []
        shared = {name: value for name, value in values.items() if name in names}
        chosen.append((rival.ending_with(model), shared | dict(rival_values)))
    hypotheses = [Hypothesis.of(m, m.complete(given), rate) for m, given in chosen]
    misses = nearest_latent(model, truth := hypotheses[0].typical)[1]
    if misses.max() > 1e-3:
        name = model.column_names()[misses.argmax()]
        raise InputError(
            f"the true {name} = {truth[name]:g} lies outside its prior, so no fit could find it; "
            "widen that with --prior"
        )
    return _labelled(hypotheses)


def _labelled(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Two hypotheses of one name are told apart by the priors in which they differ."""
    if len(hypotheses) == 1 or hypotheses[0].label != hypotheses[1].label:
        return hypotheses
    first, second = (hypothesis.model.settings()["priors"] for hypothesis in hypotheses)
    changes = ", ".join(f"{n} = {prior}" for n, prior in second.items() if first.get(n) != prior)
    return [
        hypotheses[0],
        replace(hypotheses[1], label=f"{hypotheses[1].label} with {changes or 'other settings'}"),
    ]
