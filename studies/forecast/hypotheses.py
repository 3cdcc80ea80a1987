"""What a forecast takes to be true: a model, with values from a fit or from the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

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
    """`truths` has each parameter's column, and the `rate` in Gpc⁻³ yr⁻¹ at z = 0.2."""

    label: str
    model: Model
    truths: Draws
    cures: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, values: Draws, rate: np.ndarray | float) -> Hypothesis:
        """From the values of every parameter: a posterior's, or one row."""
        if not model.free_parameters:
            raise InputError(f"every parameter of {model.name} is fixed: nothing to fit")
        rates = np.full(draw_count(values), rate)
        return cls(model.name, model, model.flattened(values) | {"rate": rates})

    def some_values(self, count: int) -> Draws:
        """`count` rows of `truths`, as every parameter's values."""
        rows = np.linspace(0, draw_count(self.truths) - 1, count).astype(int)
        columns = self.model.column_names(self.model.parameters)
        return self.model.complete(select_draws({n: self.truths[n] for n in columns}, rows))


def from_fits(fits: Sequence[PosteriorCurves]) -> list[Hypothesis]:
    """Hypotheses whose truths are draws of these posteriors."""
    values = [fit.model.values_of(fit.posterior.draws) for fit in fits]
    pairs = zip(fits, values, strict=True)
    return _labelled([Hypothesis.of(fit.model, v, fit.posterior["rate"]) for fit, v in pairs])


def from_values(
    model: Model,
    rival: Model | None,
    values: Values,
    rival_values: Values,
    rate: float | None,
    plan: Sequence[Run],
) -> list[Hypothesis]:
    """A rival with the same masses takes the truth's values, unless it is given its own."""
    require_positive("the rate", rate := TYPICAL_RATE if rate is None else rate)
    model = inside_horizon(model, [run.detector for run in plan])
    chosen = [(model, values)]
    if rival is not None:
        names = [*rival.free_parameters, *rival.column_names()] if rival.mass == model.mass else []
        shared = {name: value for name, value in values.items() if name in names}
        chosen.append(
            (rival.with_default_redshift(model.limits.max_redshift), shared | dict(rival_values))
        )
    return _labelled([Hypothesis.of(m, m.complete(given), rate) for m, given in chosen])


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
