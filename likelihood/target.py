"""What the engine samples: a prior, a full likelihood, and a surrogate that costs far less."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bhpop.likelihood.evaluator import Evaluation
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.model import Model
from bhpop.runtime.errors import FitError, ModelError
from bhpop.runtime.user_code import call_user

type Evaluate = Callable[[Draws], Evaluation]


@dataclass
class Target:
    """`surrogate` steers a sampler, and `full` alone decides its answer. `places` are events."""

    model: Model
    full: Evaluate
    surrogate: Evaluate
    places: Sequence[str] = ()

    def focus(self, draws: Draws, rng: np.random.Generator) -> None:
        """Make `surrogate` accurate near `draws`."""

    def refine(self, draws: Draws, rng: np.random.Generator) -> bool:
        """Strengthen `surrogate` wherever it is rough over `draws`; False if it is nowhere so."""
        return False

    def resolve(self, draws: Draws) -> None:
        """Make `full` accurate at `draws`."""

    def grow(self) -> None:
        """Spend more on `surrogate`, which has steered badly."""

    def why_nothing_fits(self, draws: Draws, max_variance: float) -> FitError:
        """The error to raise if the likelihood is zero at nearly all of these prior draws."""
        return FitError(f"the likelihood is zero over almost all of the prior of {self.model.name}")


class ProductTarget(Target):
    """Independent sets of events, each with its own selection term."""

    def __init__(self, parts: Sequence[Target]) -> None:
        # A method here would make a cycle, and its samples would wait for the garbage collector.
        full, surrogate = (partial(_product, parts, version) for version in ("full", "surrogate"))
        super().__init__(
            parts[0].model, full, surrogate, [p for part in parts for p in part.places]
        )
        self.parts = parts

    def focus(self, draws: Draws, rng: np.random.Generator) -> None:
        for part in self.parts:
            part.focus(draws, rng)

    def refine(self, draws: Draws, rng: np.random.Generator) -> bool:
        return sum(part.refine(draws, rng) for part in self.parts) > 0

    def resolve(self, draws: Draws) -> None:
        for part in self.parts:
            part.resolve(draws)

    def grow(self) -> None:
        for part in self.parts:
            part.grow()


def _product(parts: Sequence[Target], version: str, draws: Draws) -> Evaluation:
    each: list[Evaluation] = [getattr(part, version)(draws) for part in parts]
    sizes = np.array([len(part.places) for part in parts])
    return Evaluation(
        np.sum([e.log_likelihood for e in each], axis=0),
        np.sum([e.variance for e in each], axis=0),
        np.hstack([e.effective_samples for e in each]),
        1 / ((sizes / sizes.sum()) ** 2 @ [1 / e.effective_injections for e in each]),
        np.logaddexp.reduce([e.log_detections for e in each]),
        np.hstack([e.event_log_likelihood for e in each]),
    )


def function_target(model: Model, function: Callable[[Draws], Any]) -> Target:
    """For a user's function from columns of parameter values to a column of ln L."""

    def evaluate(draws: Draws) -> Evaluation:
        allowed = model.allowed(draws)
        values, zeros = np.full(len(allowed), -np.inf), np.zeros(len(allowed))
        if allowed.any():
            given = np.asarray(call_user(function, select_draws(draws, allowed)), float)
            if given.shape != (allowed.sum(),) or not np.all(given < np.inf):
                raise ModelError("the likelihood must return one ln L for each draw, and never NaN")
            values[allowed] = given
        no_events = np.empty((len(values), 0))
        return Evaluation(values, zeros, no_events, zeros + np.inf, zeros, no_events)

    return Target(model, evaluate, evaluate)
