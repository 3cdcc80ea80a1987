"""Event posteriors with the fitted population in place of their sampling prior."""

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.likelihood.exact import Likelihood
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import require_count

POPULATION_DRAWS = 256


def reweighted_events(
    likelihood: Likelihood, posterior: Posterior, count: int, seed: int | np.random.Generator
) -> dict[str, dict[str, np.ndarray]]:
    """Normalising within each population draw keeps an event from counting twice."""
    require_count("the number of samples", count, 1, 1_000_000)
    rng, points = random_generator(seed), likelihood.points
    rows = rng.choice(len(posterior), POPULATION_DRAWS)
    values = likelihood.model.values_of({n: column[rows] for n, column in posterior.draws.items()})
    likelihood.resolve(values)
    shares = np.zeros(len(points.log_weight))
    for some in likelihood.shares(values, likelihood.full.population):
        shares += some.sum(axis=0)
    names = ("mass_1", "mass_2", "redshift", *likelihood.model.population.spin_columns)
    events = {}
    for event, own_rows in zip(likelihood.events, points.rows, strict=False):
        own = shares[own_rows]
        picked = own_rows.start + rng.choice(len(own), count, p=own / own.sum())
        events[event.name] = {name: points.columns[name][picked].astype(float) for name in names}
    return events
