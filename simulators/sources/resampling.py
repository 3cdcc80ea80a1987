"""Detections predicted by real searches: found injections, resampled by population weight."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.catalogs.weights import effective_size, relative_weights
from bhpop.populations.core.formula import Draws, draw_count, select_draws
from bhpop.populations.core.population import CHUNK_DRAWS
from bhpop.populations.model import Model
from bhpop.populations.validation import check_model
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import MonteCarloError, require_count

EFFECTIVE_PER_DRAW = 4


def each_population_weight(
    model: Model, draws: Draws, samples: Samples, place: str
) -> Iterator[np.ndarray]:
    """For each draw: ln(mergers per detector year, over the density that `samples` came from)."""
    columns, log_weight, inside = samples.under(model, place)
    population = model.population.resolved(draws).apparent
    for start in range(0, draw_count(draws), 2 * CHUNK_DRAWS):
        some = select_draws(draws, slice(start, start + 2 * CHUNK_DRAWS))
        for log_density in population.tabulate(columns, some):
            yield np.where(inside, log_density + log_weight, -np.inf)


def resample_injections(
    model: Model,
    values: Mapping[str, Any] | None,
    injections: Injections,
    n_events: int,
    seed: int | np.random.Generator = 0,
) -> dict[str, np.ndarray]:
    """Source-frame columns as (sets of values, events), drawn with replacement.

    Raises `MonteCarloError` unless there are four effective injections for each event.
    """
    require_count("the number of events", n_events, 1, len(injections))
    model = model.taking(values)
    model = model.with_default_redshift(injections.redshift_limit(model))
    rng, draws, rows = random_generator(seed), model.complete(values), []
    check_model(model, {n: c[:32] for n, c in draws.items()}, injections.coverage(model.cosmology))
    for log_weights in each_population_weight(model, draws, injections.samples, injections.place):
        weights = relative_weights(log_weights)
        effective = effective_size(weights)
        if not effective >= EFFECTIVE_PER_DRAW * n_events:
            raise MonteCarloError(
                f"{injections.place}: {effective:.0f} effective injections are too few to draw "
                f"{n_events} events from; it takes {EFFECTIVE_PER_DRAW * n_events}, so use "
                "more injections or a calibrated detector"
            )
        rows.append(rng.choice(len(weights), n_events, p=weights / weights.sum()))
    chosen = injections.samples[np.array(rows)]
    source = chosen.source_frame(model.cosmology)
    columns = {"mass_1": source.mass_1, "mass_2": source.mass_2, "redshift": source.redshift}
    return model.frames.true_columns(columns, draws) | chosen.spin_columns(
        model.population.spin_columns, injections.place
    )
