"""A target for data that hold far more samples than a posterior needs.

It keeps a fixed number of picks for each event, of its samples and of the injections. Their error
in a posterior does not grow with the catalog: √N times as much noise acts over a range √N narrower.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from bhpop.likelihood.compression.picks import compressed, importance_at
from bhpop.likelihood.compression.surrogate import CatalogTarget, rough_events
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.core.population import CHUNK_DRAWS
from bhpop.runtime.compute import threaded

SAMPLE_PICKS, INJECTION_PICKS = 2048, 1024
# Data of fewer rows are used whole. Larger ones are gone through in parts of the second size.
WHOLE_ROWS, PART_ROWS = 2_000_000, 500_000
# An event keeps more samples if its term rests on under 25 of them.
ROUGH_VARIANCE, CHECKED_DRAWS = 0.04, 128


def catalog_target(likelihood: Likelihood, rng: np.random.Generator) -> CatalogTarget:
    """On all samples and injections, unless thinning would save most of the work."""
    sizes, quotas = _sizes_and_quotas(likelihood)
    if sizes.sum() > max(WHOLE_ROWS, 2 * np.minimum(sizes, quotas).sum()):
        return ThinnedTarget(likelihood, rng)
    return CatalogTarget(likelihood.full)


def _sizes_and_quotas(likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray]:
    sizes = [len(event.samples) for event in likelihood.events]
    quotas = [SAMPLE_PICKS] * len(sizes) + [INJECTION_PICKS * max(len(sizes), 200)]
    return np.array([*sizes, len(likelihood.injections)]), np.array(quotas)


class ThinnedTarget(CatalogTarget):
    """`full` is picked for the prior at first, and again for the posterior once that is found."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.sizes, self.kept = _sizes_and_quotas(likelihood)
        super().__init__(self._thinned(likelihood.model.draw_prior(CHUNK_DRAWS, rng)))

    def resolve(self, draws: Draws) -> None:
        checked, rows = select_draws(draws, np.s_[:CHECKED_DRAWS]), np.arange(CHUNK_DRAWS)
        while True:
            self.full = self._thinned(select_draws(checked, rows))
            rough, edges = rough_events(self.full, checked, ROUGH_VARIANCE, self.kept < self.sizes)
            if not len(rough):
                return super().resolve(draws)
            self.kept[rough] *= 16
            rows = np.union1d(rows, edges)

    def _thinned(self, draws: Draws) -> Evaluator:
        made, events = self.likelihood, self.likelihood.events.events
        model, precision = made.model, made.precision

        def picked(
            parts: Sequence[WeightedSamples], quotas: np.ndarray, rng: np.random.Generator
        ) -> WeightedSamples:
            joined = WeightedSamples.joined(parts)
            importance = importance_at(Evaluator(model, model.population, joined), draws)
            return compressed(joined, importance, quotas, rng)

        def of_events(task: tuple[Sequence[int], np.random.Generator]) -> WeightedSamples:
            chosen = [events[place] for place in task[0]]
            parts = [WeightedSamples.of(model, e.samples, e.place, precision) for e in chosen]
            return picked([part.ordered() for part in parts], self.kept[list(task[0])], task[1])

        def of_injections(task: tuple[int, np.random.Generator]) -> WeightedSamples:
            # Every so many rows are a fair sample, however the file is sorted.
            some = replace(made.injections, samples=made.injections.samples[task[0] :: strides])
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
