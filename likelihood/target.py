"""What the importance sampler needs of a likelihood: a full version, and a cheap stand-in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bhpop.likelihood.exact import Evaluation, Likelihood
from bhpop.likelihood.subset import Subsets
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws
from bhpop.populations.population import CHUNK_DRAWS
from bhpop.runtime.errors import FitError, ModelError, MonteCarloError
from bhpop.runtime.user_code import call_user

type Evaluate = Callable[[Draws], Evaluation]
# An event is rough if, in over this share of the draws, its term rests on under four picks.
ROUGH_SHARE, ROUGH_VARIANCE = 0.015, 0.25


@dataclass
class Target:
    """`cheap` steers the sampler, and `full` alone decides its answer."""

    model: Model
    full: Evaluate
    cheap: Evaluate

    def focus(self, draws: Draws, rng: np.random.Generator) -> None:
        """Make `cheap` accurate near `draws`."""

    def mend(self, draws: Draws, rng: np.random.Generator) -> bool:
        """Strengthen `cheap` wherever it is rough over `draws`; False if it is nowhere so."""
        return False

    def resolve(self, draws: Draws) -> None:
        """Make `full` accurate at `draws`."""

    def grow(self) -> None:
        """Spend more on `cheap`, which has steered badly."""

    def why_nothing_fits(self, draws: Draws, max_variance: float) -> FitError:
        return FitError(f"the likelihood is zero over almost all of the prior of {self.model.name}")


class ProductTarget(Target):
    """Independent sets of events, each with its own selection term."""

    def __init__(self, parts: Sequence[Target]) -> None:
        super().__init__(
            parts[0].model, partial(self._product, "full"), partial(self._product, "cheap")
        )
        self.parts = parts

    def _product(self, version: str, draws: Draws) -> Evaluation:
        factors = [getattr(part, version)(draws)[:2] for part in self.parts]
        return Evaluation.bare(*np.sum(factors, axis=0))

    def focus(self, draws: Draws, rng: np.random.Generator) -> None:
        for part in self.parts:
            part.focus(draws, rng)

    def mend(self, draws: Draws, rng: np.random.Generator) -> bool:
        return sum(part.mend(draws, rng) for part in self.parts) > 0

    def resolve(self, draws: Draws) -> None:
        for part in self.parts:
            part.resolve(draws)

    def grow(self) -> None:
        for part in self.parts:
            part.grow()


def function_target(model: Model, function: Callable[[Draws], Any]) -> Target:
    """For a user's function from columns of parameter values to a column of ln L."""

    def evaluate(draws: Draws) -> Evaluation:
        allowed = model.allowed(draws)
        values = np.full(len(allowed), -np.inf)
        if allowed.any():
            given = np.asarray(
                call_user(function, {n: column[allowed] for n, column in draws.items()}), float
            )
            if given.shape != (allowed.sum(),) or not np.all(given < np.inf):
                raise ModelError("the likelihood must return one ln L for each draw, and never NaN")
            values[allowed] = given
        return Evaluation.bare(values, np.zeros(len(values)))

    return Target(model, evaluate, evaluate)


class CatalogTarget(Target):
    """The exact likelihood, steered by subsets of its own points."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood.model, likelihood.full, likelihood.full)
        self.likelihood, self.subsets = likelihood, Subsets(likelihood)

    def focus(self, draws: Draws, rng: np.random.Generator) -> None:
        self._pick(self.subsets.importance(draws), rng)

    def _pick(self, importance: np.ndarray, rng: np.random.Generator) -> None:
        self.importance = importance
        self.subset = self.subsets.pick(importance, self.subsets.quotas, rng)
        self.cheap = self.subsets.evaluator(self.subset)

    def mend(self, draws: Draws, rng: np.random.Generator) -> bool:
        """Where a mass edge leaves an event few picks, `cheap` soon ends, and cuts off a tail."""
        variance = self.subsets.picking_variance(self.subset, draws)
        shares = np.mean(variance > ROUGH_VARIANCE, axis=0)
        rough = np.argsort(-shares)[: np.sum(shares > ROUGH_SHARE)]
        if len(rough):
            self.subsets.quotas[rough] *= 4
            rows = np.unique(variance[:, rough[:CHUNK_DRAWS]].argmax(axis=0))
            edges = self.subsets.importance({name: c[rows] for name, c in draws.items()})
            self._pick(np.hypot(self.importance, edges), rng)
        return len(rough) > 0

    def resolve(self, draws: Draws) -> None:
        self.likelihood.resolve(draws)
        self.full = self.likelihood.full

    def grow(self) -> None:
        self.subsets.grow()

    def why_nothing_fits(self, draws: Draws, max_variance: float) -> FitError:
        likelihood = self.likelihood
        evaluation, name = likelihood.full(draws), likelihood.model.name
        supported = evaluation.event_log_likelihood > -np.inf
        rarest = int(supported.sum(axis=0).argmin())
        if not supported.all(axis=1).any():
            how = "almost no" if supported[:, rarest].any() else "no"
            return FitError(
                f"{likelihood.events.events[rarest].place}: has {how} support under {name}; "
                "widen the priors, or leave it out with --exclude"
            )
        if np.isfinite(max_variance) and np.isfinite(evaluation.log_likelihood).any():
            return MonteCarloError(
                f"almost none of the prior has a variance of ln L below {max_variance:g}; "
                "use more posterior samples or more injections"
            )
        return MonteCarloError(
            f"{likelihood.injections.place}: too few injections: {name} needs more than "
            f"{4 * len(likelihood.events)} effective ones and has at most "
            f"{evaluation.effective_injections.max():.0f}; use more injections"
        )
