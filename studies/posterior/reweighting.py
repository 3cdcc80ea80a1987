"""Event posteriors with the fitted population in place of their sampling prior."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bhpop.catalogs.posterior import Posterior
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.sums import EMPTY
from bhpop.populations.core.formula import select_draws
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import require_count

POPULATION_DRAWS, MEMBERSHIP_DRAWS = 256, 512


def reweighted_events(
    likelihood: Likelihood, posterior: Posterior, count: int, seed: int | np.random.Generator
) -> dict[str, dict[str, np.ndarray]]:
    """Normalising within each population draw keeps an event from counting twice."""
    require_count("the number of samples", count, 1, 1_000_000)
    rng, model, points = random_generator(seed), likelihood.model, likelihood.full.samples
    values = model.values_of(
        select_draws(posterior.draws, rng.choice(len(posterior), POPULATION_DRAWS))
    )
    weights = likelihood.full.resolved(values).normalised_weights(values)
    shares = np.asarray(sum(some.sum(axis=0, dtype=float) for some in weights))
    names = ("mass_1", "mass_2", "redshift", *likelihood.model.population.spin_columns)
    events = {}
    for event, own_rows in zip(likelihood.events, points.rows, strict=False):
        own = shares[own_rows]
        picked = own_rows.start + rng.choice(len(own), count, p=own / own.sum())
        events[event.name] = {name: points.columns[name][picked].astype(float) for name in names}
    return events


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
