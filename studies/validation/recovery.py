"""Injection and recovery: fit many mock catalogs, and see where their truths fall."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.likelihood.engine import SPIKE_FACTOR, variance_limit
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import fit_exactly
from bhpop.populations.model import Model
from bhpop.simulators.mock.catalog import MockCatalog
from bhpop.studies.validation.mock_fits import (
    EFFECTIVE_DRAWS,
    MockSeries,
    split_failures,
    with_enough_data,
)
from bhpop.studies.validation.ranks import LOG_LIKELIHOOD, by_name, calibration, rank
from bhpop.studies.validation.sizing import PILOT_SAMPLES, MockData

if TYPE_CHECKING:
    from bhpop.sbi_runs.estimator import Estimator

FALSE_ALARM = 0.01
NEURAL_DRAWS, RANKED_NEURAL_DRAWS = 4 * EFFECTIVE_DRAWS, 128


@dataclass(frozen=True)
class RecoveryJob:
    """With an `estimator`, the posteriors are its uncorrected draws."""

    series: MockSeries
    model: Model
    same_physics: bool
    estimator: Estimator | None = None

    def __call__(self, number: int) -> dict[str, Any]:
        return self.series.record(number, self._recover)

    def _posterior(self, rng: np.random.Generator, data: MockData) -> tuple[Likelihood, Posterior]:
        likelihood = Likelihood(self.model, data.events, data.injections)
        if self.estimator is None:
            # The LVK's cut would bias the ranks, and a mock's data can be enlarged instead.
            loose = SPIKE_FACTOR * variance_limit(len(data.events))
            return likelihood, fit_exactly(
                likelihood, EFFECTIVE_DRAWS, rng, max_variance=loose
            ).posterior
        posterior = self.estimator.posterior(data.events, NEURAL_DRAWS, rng)
        some = self.model.values_of(posterior.spread(RANKED_NEURAL_DRAWS).draws)
        return likelihood, replace(posterior, stats={"log_likelihood": likelihood(some)})

    def _recover(
        self, mock: MockCatalog, _: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        if self.estimator and self.model.population.black_box:
            events = mock.events(PILOT_SAMPLES, rng)
            likelihood, posterior = None, self.estimator.posterior(events, NEURAL_DRAWS, rng)
        else:
            likelihood, posterior = with_enough_data(mock, rng, partial(self._posterior, rng))
        shared = [name for name in posterior.draws if name in mock.truth]
        ranks = {name: rank(mock.truth[name], posterior[name], rng) for name in shared}
        if likelihood and self.same_physics:
            ranks[LOG_LIKELIHOOD] = rank(
                likelihood.full(mock.values).log_likelihood[0],
                posterior.stats["log_likelihood"],
                rng,
            )
        parameters = {
            name: quantiles | {"mean": posterior[name].mean(), "sd": posterior[name].std()}
            for name, quantiles in posterior.quantiles().items()
        }
        return {"ranks": ranks, "parameters": parameters}


def _by_parameter(records: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    rows = calibration(by_name([record["ranks"] for record in records]))
    for name in records[0]["parameters"]:
        fits = by_name([record["parameters"][name] for record in records])
        row = rows.setdefault(name, {})
        row["median_width_90"] = float(np.median(fits["q95"] - fits["q05"]))
        if name in records[0]["truth"]:
            errors = fits["mean"] - [record["truth"][name] for record in records]
            row["bias"] = float(errors.mean())
            row["bias_error"] = (
                float(errors.std(ddof=1) / len(errors) ** 0.5) if len(errors) > 1 else None
            )
    return rows


def summarise_recovery(records: Sequence[dict[str, Any]], from_prior: bool) -> dict[str, Any]:
    """Ranks must be uniform only if the truths came `from_prior` of the fitted model."""
    finished, failed = split_failures(records)
    tests = calibration(by_name([record["ranks"] for record in finished]))
    smallest = min((test["p_value"] for test in tests.values()), default=1.0)
    limit = FALSE_ALARM / max(len(tests), 1)
    return {
        "catalogs": len(records),
        "failed": len(failed),
        "calibrated": smallest > limit if from_prior else None,
        "smallest_p_value": smallest,
        "p_value_limit": limit,
        "rank_tests": tests,
        "by_size": {
            str(size): _by_parameter([record for record in finished if record["n_events"] == size])
            for size in sorted({record["n_events"] for record in finished})
        },
        "failures": failed,
    }
