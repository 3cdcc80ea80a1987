"""A target whose surrogate is a compressed copy of its own samples."""

from dataclasses import replace
from math import ceil

import numpy as np

from bhpop.likelihood.compression.bins import on_grid
from bhpop.likelihood.compression.picks import compressed, importance_at
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.sums import EMPTY
from bhpop.likelihood.target import Target
from bhpop.populations.core.formula import Draws, draw_count, select_draws
from bhpop.populations.core.population import CHUNK_DRAWS
from bhpop.runtime.errors import FitError, MonteCarloError

PER_EVENT = 64
# An event is rough if, in over this share of the draws, its term rests on under four picks.
ROUGH_SHARE, ROUGH_VARIANCE = 0.015, 0.25
# The injections are rough if their picks scatter ln L by more than this. A share of draws tells.
ROUGH_SCATTER, SCATTER_SHARE = 0.7, 0.1


def rough_events(
    picks: Evaluator, draws: Draws, limit: float, spare: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The events whose picks often have a variance above `limit`, and the worst rows of `draws`.

    Only the sums that have samples to `spare` count.
    """
    few = picks.samples
    assert few.inclusion is not None
    # Squares are weighted by `inclusion`. By its complement, they give the picks' variance.
    left_out = replace(picks, samples=replace(few, inclusion=1 - few.inclusion))
    variance = 1 / left_out(draws).effective_samples
    shares = np.mean(variance > limit, axis=0) * spare[:-1]
    rough = np.argsort(-shares)[: np.sum(shares > ROUGH_SHARE)]
    worst = variance[:, rough[:CHUNK_DRAWS]].argmax(axis=0)
    return rough, np.unique(worst)


class CatalogTarget(Target):
    """The surrogate keeps `picks` samples of each event, and as many injections for each.

    Attributes:
        thrift: It keeps so many times fewer until the posterior is found, or it is told to grow.
    """

    full: Evaluator
    surrogate: Evaluator
    thrift = 1

    def __init__(self, full: Evaluator, picks: int = PER_EVENT) -> None:
        super().__init__(full.model, full, full, full.samples.places[:-1])
        self.picks, events = picks, len(self.places)
        self.quotas = picks * np.append(np.ones(events, int), max(events, 64))

    def focus(self, draws: Draws, rng: np.random.Generator) -> None:
        self._compress(importance_at(self.full, draws), rng)

    def _compress(self, importance: np.ndarray, rng: np.random.Generator) -> None:
        full, self.importance = self.full, importance
        quotas, width = self.quotas // self.thrift, self.picks // self.thrift
        # The picks' own scatter is no error of the likelihood, so they do not count as stratified.
        few = compressed(replace(full.samples, stratified=False), importance, quotas, rng)
        self.surrogate = on_grid(
            replace(full, population=full.population.coarse(), samples=few, width=width)
        )

    def refine(self, draws: Draws, rng: np.random.Generator) -> bool:
        """Where a mass edge leaves an event few picks, the surrogate soon ends, and cuts a tail."""
        spare = self.quotas < self.full.samples.sizes
        rough, rows = rough_events(self.surrogate, draws, ROUGH_VARIANCE, spare)
        if spare[-1] and len(worst := self._rough_selection(draws)):
            rough, rows = np.append(rough, -1), np.union1d(rows, worst)
        if len(rough):
            self.quotas[rough] *= 4
            edges = importance_at(self.full, select_draws(draws, rows))
            self._compress(np.hypot(self.importance, edges), rng)
        return len(rough) > 0

    def _rough_selection(self, draws: Draws) -> np.ndarray:
        """The rows of `draws` at which the injections' picks err most, if they err much.

        All events share that error, so a narrow population that slips between the picks is a spike.
        """
        some = select_draws(draws, np.s_[: ceil(SCATTER_SHARE * draw_count(draws))])
        exact = self.full(some).log_detections.clip(EMPTY)
        # Coarse tables err alike in every sum, which cancels, and more picks would not mend it.
        # Fine ones must be compiled for the picks, so they only confirm.
        for picks in (self.surrogate, replace(self.surrogate, population=self.full.population)):
            gaps = picks(some).log_detections.clip(EMPTY) - exact
            errors = len(self.places) * np.abs(gaps - np.median(gaps))
            if not (rough := np.mean(errors**2) > ROUGH_SCATTER**2):
                break
        return np.argsort(-errors)[: CHUNK_DRAWS // 2 * rough]

    def resolve(self, draws: Draws) -> None:
        self.full, self.thrift = self.full.resolved(draws), 1

    def grow(self) -> None:
        self.quotas, self.thrift = 4 * self.quotas, 1

    def why_nothing_fits(self, draws: Draws, max_variance: float) -> FitError:
        evaluation, name = self.full(draws), self.model.name
        supported = evaluation.event_log_likelihood > -np.inf
        rarest = int(supported.sum(axis=0).argmin())
        if not supported.all(axis=1).any():
            how = "almost no" if supported[:, rarest].any() else "no"
            return FitError(
                f"{self.places[rarest]}: has {how} support under {name}; "
                "widen the priors, or leave it out with --exclude"
            )
        if np.isfinite(max_variance) and np.isfinite(evaluation.log_likelihood).any():
            return MonteCarloError(
                f"almost none of the prior has a variance of ln L below {max_variance:g}; "
                "use more posterior samples or more injections"
            )
        return MonteCarloError(
            f"{self.full.samples.places[-1]}: too few injections: {name} needs more than "
            f"{4 * len(self.places)} effective ones and has at most "
            f"{evaluation.effective_injections.max():.0f}; use more injections"
        )
