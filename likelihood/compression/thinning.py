"""A target for data that hold far more samples than a posterior needs.

It keeps a fixed number of picks for each event, of its samples and of the injections. Their error
in a posterior does not grow with the catalog: √N times as much noise acts over a range √N narrower.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from bhpop.catalogs.coverage import covered
from bhpop.catalogs.events import MAX_SAMPLES
from bhpop.likelihood.compression.bins import BinnedEvaluator, on_checked_grid
from bhpop.likelihood.compression.picks import compressed, importance_at
from bhpop.likelihood.compression.surrogate import CatalogTarget, rough_events
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.core.population import CHUNK_DRAWS
from bhpop.runtime.compute import threaded

SAMPLE_PICKS, INJECTION_PICKS = 2048, 1024
# Past this many events they have fewer, down to a quarter, to spare memory.
MANY_EVENTS = 1000
# The search for the posterior takes its picks from every so many samples, down to this many.
SEARCH_SAMPLES = 8192
# Data of fewer rows are used whole. Larger ones are gone through in parts of the second size.
WHOLE_ROWS, PART_ROWS = 2_000_000, 500_000
# An event keeps more samples if its term rests on under 25 of them.
ROUGH_VARIANCE, CHECKED_DRAWS = 0.04, 128


def catalog_target(likelihood: Likelihood, rng: np.random.Generator) -> CatalogTarget:
    """On all samples and injections, unless thinning would save most of the work."""
    sizes, quotas = _sizes_and_quotas(likelihood)
    if sizes.sum() > max(WHOLE_ROWS, 2 * np.minimum(sizes, quotas).sum()):
        return ThinnedTarget(likelihood, rng)
    return FitTarget(likelihood.full)


def _sizes_and_quotas(likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray]:
    events, injections = likelihood.summed
    sizes = [len(event.samples) for event in events]
    quotas = [SAMPLE_PICKS] * len(sizes) + [INJECTION_PICKS * max(len(sizes), 200)]
    share = np.clip(MANY_EVENTS / len(sizes), 0.25, 1)
    return np.array([*sizes, len(injections)]), (share * np.array(quotas)).astype(int)


class FitTarget(CatalogTarget):
    """Once the posterior is found, `full` is binned too, wherever that is precise enough."""

    def resolve(self, draws: Draws) -> None:
        super().resolve(draws)
        if self.full.precision == "single" and not isinstance(self.full, BinnedEvaluator):
            self.full = on_checked_grid(self.full, draws)


class ThinnedTarget(FitTarget):
    """`full` is picked for the prior at first, and again for the posterior once that is found."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.sizes, self.kept = _sizes_and_quotas(likelihood)
        broad = self._thinned(likelihood.model.draw_prior(CHUNK_DRAWS, rng), SEARCH_SAMPLES)
        super().__init__(broad)
        # Tempering scales the surrogate's error down, and is most of a large catalog's work.
        self.thrift = 4 if len(self.places) > MANY_EVENTS else 1

    def resolve(self, draws: Draws) -> None:
        checked, rows = select_draws(draws, np.s_[:CHECKED_DRAWS]), np.arange(CHUNK_DRAWS)
        while True:
            self.full = self._thinned(select_draws(checked, rows))
            rough, edges = rough_events(self.full, checked, ROUGH_VARIANCE, self.kept < self.sizes)
            if not len(rough):
                return super().resolve(draws)
            self.kept[rough] *= 16
            rows = np.union1d(rows, edges)

    def _thinned(self, draws: Draws, enough: int = MAX_SAMPLES) -> Evaluator:
        model, precision = self.likelihood.model, self.likelihood.precision
        events, injections = self.likelihood.summed[0].events, self.likelihood.summed[1]
        limits = covered(model, injections)

        def picked(
            parts: Sequence[WeightedSamples], quotas: np.ndarray, rng: np.random.Generator
        ) -> WeightedSamples:
            joined = WeightedSamples.joined(parts)
            importance = importance_at(Evaluator(model, model.population, joined), draws)
            return compressed(joined, importance, quotas, rng)

        def of_events(task: tuple[Sequence[int], np.random.Generator]) -> WeightedSamples:
            chosen = [events[place] for place in task[0]]
            some = [(e.samples[:: max(len(e.samples) // enough, 1)], e.place) for e in chosen]
            parts = [WeightedSamples.of(model, *own, precision, covered=limits) for own in some]
            return picked([part.ordered() for part in parts], self.kept[list(task[0])], task[1])

        def of_injections(task: tuple[int, np.random.Generator]) -> WeightedSamples:
            # Every so many rows are a fair sample, however the file is sorted.
            some = replace(injections, samples=injections.samples[task[0] :: strides])
            part = WeightedSamples.of_injections(model, some, precision)
            return picked([part], self.kept[-1:] // strides, task[1])

        groups = list(
            batched(range(len(events)), int(PART_ROWS / self.sizes[:-1].mean()) + 1, strict=False)
        )
        strides = -(-int(self.sizes[-1]) // PART_ROWS)
        parts = threaded(of_events, zip(groups, self.rng.spawn(len(groups)), strict=True))
        found = WeightedSamples.joined(threaded(of_injections, enumerate(self.rng.spawn(strides))))
        samples = WeightedSamples.joined([*parts, found.as_one_sum()])
        return Evaluator(model, model.population, samples, precision)
