"""What a forecast is asked: two hypotheses and a plan, from a model's values or from fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import COSMOLOGICAL
from bhpop.runtime.errors import InputError
from bhpop.simulators.detector.plans import Run, plan_identity
from bhpop.simulators.mock.observing import inside_horizon
from bhpop.studies.forecast.effects import Evolution
from bhpop.studies.forecast.hypotheses import Hypothesis, Values, from_values
from bhpop.studies.forecast.targets import Data
from bhpop.studies.validation.mock_fits import draws_digest


def nested_rival(model: Model, fixed: Values, evolution: Evolution | None) -> Model | None:
    """`model` with those values `fixed` or, given none, with its evolution stopped."""
    if fixed:
        return model.with_priors(**fixed)
    return evolution.steady if evolution else None


@dataclass(frozen=True)
class Question:
    """Whether `plan` will tell the hypotheses apart. With `match`, the rival is yet to be set."""

    hypotheses: Sequence[Hypothesis]
    plan: Sequence[Run]
    evolution: Evolution | None
    data: Data | None = None
    match: bool = False

    def __post_init__(self) -> None:
        truths = self.identity()["hypothesis"]
        if truths[1:] == truths[:1]:
            raise InputError("the two hypotheses are the same")
        if len({h.model.population.spin_columns for h in self.hypotheses}) > 1:
            raise InputError("the two hypotheses must have laws for the same spins")
        first, *others = (set(h.model.population.cosmological) for h in self.hypotheses)
        for name in set().union(*others) - first:
            raise InputError(f"the rival has a prior on {name}, so the truth needs one too")

    @classmethod
    def of_model(
        cls,
        model: Model,
        plan: Sequence[Run],
        values: Values,
        shift: float | None,
        rate: float | None,
        rival: Model | Values | None,
        rival_values: Values,
    ) -> Question:
        """With no events so far.

        Args:
            shift: In M☉, of the model's feature from z = 0 to 1.
            rival: A model, or values to fix in this one. With none of those, its evolution stops.
        """
        # Cosmological values that have no prior are known, under both hypotheses.
        known = {n: x for n, x in values.items() if n in COSMOLOGICAL and n not in model.parameters}
        model, values = (
            registry.model(model, priors=known),
            {name: value for name, value in values.items() if name not in known},
        )
        if isinstance(rival, Model):
            own = {name: value for name, value in known.items() if name not in rival.parameters}
            rival = registry.model(rival, priors=own)
        model = inside_horizon(model, [run.detector for run in plan])
        if evolution := Evolution.of(model, needed=shift is not None):
            values = values if shift is None else evolution.values_for(values, shift)
            evolution = evolution if isinstance(rival, Model) else evolution.widened(values)
            model, truth = evolution.model, evolution.model.complete(values)
            if rival == {} and all(abs(truth[name]) < 1e-9 for name in evolution.names):
                raise InputError(
                    "the truth does not evolve, so no catalog can tell it from its rival; give "
                    "another effect, or --precision-only"
                )
        if isinstance(rival, Mapping):
            rival = nested_rival(model, rival, evolution)
        if rival_values and rival is None:
            raise InputError(
                "a true value under the rival needs a rival: give --against-model or --against-fix "
                "too (in Python, against=)"
            )
        hypotheses = from_values(model, rival, values, rival_values, rate)
        return cls(hypotheses, plan, evolution, match=rival is not None and not rival_values)

    def identity(self) -> dict[str, Any]:
        """All that must be the same for a forecast to resume."""
        truths = [[registry.fingerprint(h.model), draws_digest(h.truths)] for h in self.hypotheses]
        digests = self.data and [part.digest() for part in self.data]
        return {"hypothesis": truths, "detector": plan_identity(self.plan), "data": digests}
