"""Event posteriors with the fitted population in place of their sampling prior."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bhpop.catalogs.posterior import Posterior
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.sums import EMPTY
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import require_count

POPULATION_DRAWS, MEMBERSHIP_DRAWS = 256, 512


def picked_sources(
    likelihood: Likelihood, values: Draws, owners: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Source-frame columns as (draws, owners): a row of each of those sums, by its weight."""
    points, model, picks = likelihood.full.samples, likelihood.model, []
    first, last = points.starts[owners], (points.starts + points.sizes - 1)[owners]
    for some in likelihood.full.resolved(values).normalised_weights(values):
        for shares in some:
            running = np.cumsum(shares, dtype=float)
            before = running[first] - shares[first]
            levels = before + rng.random(len(owners)) * (running[last] - before)
            picks.append(np.searchsorted(running, levels).clip(first, last))
    names, rows = ("mass_1", "mass_2", "redshift", *model.population.spin_columns), np.array(picks)
    return model.frames.true_columns(
        {n: points.columns[n][rows].astype(float) for n in names}, values
    )


def reweighted_events(
    likelihood: Likelihood, posterior: Posterior, count: int, seed: int | np.random.Generator
) -> dict[str, dict[str, np.ndarray]]:
    """Normalising within each population draw keeps an event from counting twice."""
    require_count("the number of samples", count, 1, 1_000_000)
    rng, names = random_generator(seed), likelihood.events.names
    rows = rng.choice(len(posterior), POPULATION_DRAWS)
    values = likelihood.model.values_of(select_draws(posterior.draws, rows))
    owners = np.arange(len(names)).repeat(-(-count // POPULATION_DRAWS))
    columns = picked_sources(likelihood, values, owners, rng)
    tables = {name: column.T.reshape(len(names), -1)[:, :count] for name, column in columns.items()}
    return {event: select_draws(tables, place) for place, event in enumerate(names)}


def memberships(likelihood: Likelihood, posterior: Posterior) -> dict[str, dict[str, float]]:
    """For each channel of a mixture, the probability that each event came from it."""
    full = likelihood.full
    values = likelihood.model.values_of(posterior.spread(MEMBERSHIP_DRAWS).draws)
    each = [
        replace(full, population=channel)(values) for channel in full.population.channels.values()
    ]
    totals = [e.log_detections.clip(EMPTY)[:, None] for e in each]
    terms = [e.event_log_likelihood + total for e, total in zip(each, totals, strict=True)]
    chances = softmax(terms, axis=0).mean(axis=1).round(4).tolist() if each else []
    return {
        name: dict(zip(likelihood.events.names, row, strict=True))
        for name, row in zip(full.population.channels, chances, strict=True)
    }
