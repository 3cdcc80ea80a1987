"""A simulator's posterior with its merger rate, and the checks that stand in for an exact route."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import RBFInterpolator

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import PLAN
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.marginals import log_total_rate
from bhpop.runtime.runner import Scheduler
from bhpop.sbi_runs.bank import simulate_at
from bhpop.sbi_runs.estimator import Estimator
from bhpop.simulators.detector.plans import stated_runs
from bhpop.studies.posterior.curves import Band
from bhpop.studies.posterior.likeness import likeness
from bhpop.studies.validation.ranks import by_name, calibration, normal_scores, rank

# The simulator is run at so many draws. Their sensitive volumes are interpolated to the rest.
SIMULATED_DRAWS = 200
CALIBRATION_CATALOGS, RANKED_DRAWS, FALSE_ALARM = 200, 128, 0.01
# The events that stand for the best fit, as (catalogs, events); and the catalogs picked of them.
REFERENCE, LIKENESS_CATALOGS = (16, 1024), 2000


@dataclass(frozen=True)
class _Simulations:
    estimator: Estimator
    rng: np.random.Generator
    scheduler: Scheduler

    def at(self, latent: np.ndarray, n_events: int) -> list[np.ndarray]:
        own = self.estimator.model, self.estimator.plan, self.estimator.summaries
        return simulate_at(*own, latent, n_events, self.rng, self.scheduler)

    def calibration(self, features: np.ndarray) -> dict[str, Any] | None:
        """Calibration near this posterior.

        Each truth is drawn from the posterior of a random half of the events, and new events from
        that truth. It must then rank evenly in the posterior of both together.
        """
        own, rng, (fewest, most) = self.estimator, self.rng, self.estimator.event_range
        size, ranks = max(len(features) // 2, fewest), []
        if not (new := min(size, most - size)):
            return None
        halves = [rng.permutation(features)[:size] for _ in range(CALIBRATION_CATALOGS)]
        truths = np.vstack([own.given(kept).draw_allowed(1, rng) for kept in halves])
        for truth, kept, added in zip(truths, halves, self.at(truths, new)[0], strict=True):
            draws = own.given(np.vstack([kept, added])).draw_allowed(RANKED_DRAWS, rng)
            axes = zip(own.model.latent_names(), truth, draws.T, strict=True)
            ranks.append({name: rank(value, column, rng) for name, value, column in axes})
        tests = calibration(columns := by_name(ranks))
        for name, column in columns.items():
            tests[name]["offset"] = -float(normal_scores(column).mean())
        passes = all(test["p_value"] > FALSE_ALARM / len(tests) for test in tests.values())
        return {"parameters": tests, "passes": passes}


def check_likeness(
    estimator: Estimator, features: np.ndarray, rng: np.random.Generator, cluster: Scheduler
) -> dict[str, Any]:
    """`likeness`, against the events of the network's best fit."""
    posterior, estimates = estimator.given(features), estimator.summaries.estimates
    latent = posterior.draw_allowed(SIMULATED_DRAWS, rng)
    best = latent[[posterior.log_density(latent).argmax()] * REFERENCE[0]]
    pool = np.concatenate(list(_Simulations(estimator, rng, cluster).at(best, REFERENCE[1])[0]))
    picks = rng.integers(len(pool), size=(LIKENESS_CATALOGS, len(features)))
    fits = estimator.centres(np.concatenate([features[None], pool[picks]]))
    return likeness(estimates(features), estimates(pool), picks, fits)


def checked_posterior(
    estimator: Estimator, events: Catalog, count: int, rng: np.random.Generator, cluster: Scheduler
) -> tuple[Posterior, dict[str, Any]]:
    """`count` draws, each with its rate."""
    model, summaries = estimator.model, estimator.summaries
    latent, features = estimator.latent_draws(events, count, rng)
    estimator.require_trained("the network")
    simulations = _Simulations(estimator, rng, cluster)
    some = estimator.given(features).draw_allowed(SIMULATED_DRAWS, rng)
    predicted, log_detections = simulations.at(some, len(events))
    log_volumes = log_detections - log_total_rate(model.population, model.prior_map.values(some))
    spread = some.std(axis=0)
    log_volumes = RBFInterpolator(some / spread, log_volumes, smoothing=1.0)(latent / spread)
    # A mock states its own time, which may differ from the training's.
    trained = sum(run.years for run in estimator.plan)
    years = sum(t for _, t in stated_runs(events.events[0].origin.get(PLAN))) or trained
    # Under a 1/R prior the expected number of detections is a Gamma(N, 1) draw.
    rate = rng.gamma(len(events), size=count) / np.exp(log_volumes) * trained / years
    observed, shares = summaries.estimates(features), (np.arange(len(events)) + 0.5) / len(events)
    checks = {
        "years": years,
        "likeness": check_likeness(estimator, features, rng, cluster),
        "calibration": simulations.calibration(features),
        "predictions": {
            name: Band(shares, np.sort(column)).table() | {"observed": np.sort(observed[name])}
            for name, column in summaries.estimates(predicted).items()
        },
    }
    return Posterior(model.reported(model.prior_map.values(latent)) | {"rate": rate}), checks
