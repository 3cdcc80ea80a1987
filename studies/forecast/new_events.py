"""The events that a forecast simulates: their sums, and how many samples each one needs."""

from collections.abc import Iterable

import numpy as np

from bhpop.catalogs.samples import Samples
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.model import Model
from bhpop.simulators.mock.future import Future

MOST_DOUBLINGS = 5


def event_sums(model: Model, groups: Iterable[Samples]) -> WeightedSamples:
    """One sum for each event, from groups of (events, samples)."""
    return WeightedSamples.joined(
        [WeightedSamples.of(model, g.flat(), "a new event", "single", len(g)) for g in groups]
    )


def samples_needed(future: Future, model: Model, least: int, effective: int) -> np.ndarray:
    """For each event: `least`, doubled until about so many are `effective` at the truth."""
    counts = np.full(len(future.years), least)
    sums = event_sums(model, [g for run in future.even_samples(counts).values() for g in run])
    evaluator = Evaluator(model, model.population, sums)
    squares = np.add.reduceat(next(evaluator.normalised_weights(future.truth))[0] ** 2, sums.starts)
    # An event with no supported sample counts as having one.
    shortfall = effective * np.where(squares > 0, squares, 1)[future.places(counts)]
    return np.asarray(counts << np.ceil(np.log2(shortfall)).clip(0, MOST_DOUBLINGS).astype(int))
