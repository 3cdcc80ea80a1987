"""A simulator's posterior with its merger rate, and the checks that stand in for an exact route."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import PLAN
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.marginals import log_total_rate
from bhpop.runtime.progress import progress_bar
from bhpop.runtime.runner import Scheduler, run_tasks, task_generator
from bhpop.sbi_runs.bank import simulate_features
from bhpop.sbi_runs.estimator import Estimator
from bhpop.simulators.detector.plans import stated_runs
from bhpop.studies.posterior.curves import Band
from bhpop.studies.posterior.likeness import likeness
from bhpop.studies.validation.ranks import by_name, calibration, normal_scores, rank

TASK_DRAWS = 20
CALIBRATION_CATALOGS, RANKED_DRAWS, FALSE_ALARM = 200, 128, 0.01
# The events that stand for the best fit, as (catalogs, events).
REFERENCE = (16, 1024)


@dataclass(frozen=True)
class _Runs:
    """The simulator at each row of `latent`: a catalog, and ln VT in Gpc³ yr if `rated`."""

    estimator: Estimator
    latent: np.ndarray
    n_events: int
    rated: bool
    seed: int

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        own, rng = self.estimator, task_generator(self.seed, number)
        values = own.model.prior_map.values(self.latent[number * TASK_DRAWS :][:TASK_DRAWS])
        found = simulate_features(own.model, own.plan, own.summaries, values, self.n_events, rng)
        log_total = log_total_rate(own.model.population, values) if self.rated else np.nan
        return found[0], found[1] - log_total


@dataclass(frozen=True)
class _Simulations:
    estimator: Estimator
    rng: np.random.Generator
    scheduler: Scheduler

    def at(self, latent: np.ndarray, n_events: int, rated: bool = False) -> list[np.ndarray]:
        job = _Runs(self.estimator, latent, n_events, rated, int(self.rng.integers(2**62)))
        count = -(-len(latent) // TASK_DRAWS)
        tasks = run_tasks(job, range(count), self.scheduler)
        done = dict(progress_bar("Simulating", count, "parts", tasks))
        return [np.concatenate(part) for part in zip(*map(done.get, range(count)), strict=True)]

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


def checked_posterior(
    estimator: Estimator, events: Catalog, count: int, rng: np.random.Generator, cluster: Scheduler
) -> tuple[Posterior, dict[str, Any]]:
    """The simulator is run at each of `count` draws, which gives that draw its rate."""
    model, summaries = estimator.model, estimator.summaries
    latent, features = estimator.latent_draws(events, count, rng)
    simulations = _Simulations(estimator, rng, cluster)
    predicted, log_volumes = simulations.at(latent, len(events), rated=True)
    # A mock states its own time, which may differ from the training's.
    trained = sum(run.years for run in estimator.plan)
    years = sum(t for _, t in stated_runs(events.events[0].origin.get(PLAN))) or trained
    # Under a 1/R prior the expected number of detections is a Gamma(N, 1) draw.
    rate = rng.gamma(len(events), size=count) / np.exp(log_volumes) * trained / years
    best = latent[[estimator.given(features).log_density(latent).argmax()] * REFERENCE[0]]
    reference = simulations.at(best, REFERENCE[1])[0].reshape(-1, features.shape[1])
    observed, shares = summaries.estimates(features), (np.arange(len(events)) + 0.5) / len(events)
    checks = {
        "years": years,
        "likeness": likeness(observed, summaries.estimates(reference), rng),
        "calibration": simulations.calibration(features),
        "predictions": {
            name: Band(shares, np.sort(column)).table() | {"observed": np.sort(observed[name])}
            for name, column in summaries.estimates(predicted).items()
        },
    }
    return Posterior(model.reported(model.prior_map.values(latent)) | {"rate": rate}), checks
