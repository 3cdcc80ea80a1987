"""Both routes on many mock catalogs, judged against the truth and against each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sbi.diagnostics import check_tarp
from sbi.utils.metrics import c2st

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.weights import log_unit_normal
from bhpop.likelihood.compression.surrogate import CatalogTarget
from bhpop.likelihood.engine import PosteriorDraws, sample_posterior
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.target import Target, function_target
from bhpop.populations.model import Model
from bhpop.runtime.runner import task_generator
from bhpop.runtime.user_code import call_user
from bhpop.sbi_runs.bank import simulate_summaries
from bhpop.sbi_runs.estimator import Estimator, NeuralPosterior
from bhpop.simulators.mock.catalog import MockCatalog
from bhpop.studies.validation.mock_fits import (
    EFFECTIVE_DRAWS,
    MockSeries,
    split_failures,
    with_enough_data,
)
from bhpop.studies.validation.ranks import LOG_LIKELIHOOD, by_name, calibration, rank, tarp_rank
from bhpop.studies.validation.sizing import MockData
from bhpop.studies.validation.two_routes import agreement, weigh
from bhpop.studies.validation.verdict import CONTRAST, verdict

# Called as `bhpop.Likelihood` is, and returns a function from parameter columns to ln L.
type LikelihoodMaker = Callable[[Model, Catalog, Injections], Any]
ROUTES = ("exact", "neural")
CLASSIFIED_DRAWS = 200
COVERAGE_DRAWS = 250


@dataclass(frozen=True)
class CrosscheckJob:
    """Infers the catalog of a given number by both routes."""

    series: MockSeries
    estimator: Estimator
    make_likelihood: LikelihoodMaker = Likelihood

    def __call__(self, number: int) -> dict[str, Any]:
        return self.series.record(number, self._compare)

    def _sample(
        self, rng: np.random.Generator, data: MockData
    ) -> tuple[Target, PosteriorDraws, Catalog]:
        """The sampler starts from the prior: the network must not shape its own judge."""
        model = self.estimator.model
        made = call_user(self.make_likelihood, model, data.events, data.injections)
        # Only bhpop's own class has a surrogate, and only its own data are sized for it.
        target = (
            CatalogTarget(made.full) if type(made) is Likelihood else function_target(model, made)
        )
        foreign = self.make_likelihood is not Likelihood
        return (
            target,
            sample_posterior(target, EFFECTIVE_DRAWS, rng, noise_allowed=foreign),
            data.events,
        )

    def _compare(
        self, mock: MockCatalog, truth: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        target, sampled, events = with_enough_data(mock, rng, partial(self._sample, rng))
        model, prior_map = target.model, target.model.prior_map
        neural = self.estimator.given(self.estimator.summaries.of_events(events))
        weighed = weigh(neural, target.full, rng)
        true_value = target.full(prior_map.values(truth[None])).log_likelihood
        latent = {"exact": sampled.latent[sampled.rows], "neural": weighed.latent}
        values = {
            "exact": sampled.evaluation.log_likelihood[sampled.rows],
            "neural": weighed.log_likelihood,
        }
        ranks = {
            route: _ranks(model, truth, latent[route], rng)
            | {LOG_LIKELIHOOD: rank(true_value[0], values[route], rng)}
            for route in ROUTES
        }
        contrasts = _contrast(
            neural, np.vstack([truth, latent["exact"]]), np.append(true_value, values["exact"])
        )
        ranks["exact"][CONTRAST] = rank(contrasts[0], contrasts[1:], rng)
        posteriors = [
            Posterior(model.reported(prior_map.values(latent[route]))) for route in ROUTES
        ]
        return {
            "ranks": ranks,
            "tarp": {route: tarp_rank(truth, latent[route], rng) for route in ROUTES},
            "agreement": agreement(*posteriors),
            "efficiency": weighed.efficiency,
            "classifier_accuracy": _classifier_accuracy(sampled, weighed.latent, rng),
        }


def _ranks(
    model: Model, truth: np.ndarray, latent: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
    return {name: rank(truth[i], latent[:, i], rng) for i, name in enumerate(model.latent_names())}


def _contrast(
    neural: NeuralPosterior, latent: np.ndarray, log_likelihood: np.ndarray
) -> np.ndarray:
    return np.asarray(neural.log_density(latent) - log_unit_normal(latent) - log_likelihood)


def _classifier_accuracy(
    exact: PosteriorDraws, neural: np.ndarray, rng: np.random.Generator
) -> float:
    """0.5 if a random forest cannot tell the routes apart. A repeated draw would give one away."""
    rows, counts = np.unique(exact.rows, return_counts=True)
    size = min(CLASSIFIED_DRAWS, len(rows) // 2)
    distinct = exact.latent[rng.choice(rows, size, replace=False, p=counts / counts.sum())]
    pair = (torch.as_tensor(draws[:size]) for draws in (distinct, neural))
    forest = {"n_estimators": 30, "min_samples_leaf": 3}
    return float(c2st(*pair, n_folds=3, classifier_kwargs=forest))


def _tarp(ranks: np.ndarray) -> dict[str, float]:
    levels = np.linspace(0, 1, max(len(ranks), 20) + 1)
    coverage = np.searchsorted(np.sort(ranks), levels) / len(ranks)
    area, p_value = check_tarp(torch.as_tensor(coverage), torch.as_tensor(levels), len(ranks))
    return {"area_to_curve": area, "p_value": p_value}


def network_coverage(
    estimator: Estimator, catalogs: int, n_events: int, seed: int
) -> dict[str, Any]:
    """The network alone needs no fit, so it can be tested on far more catalogs."""
    rng, rows, tarp = task_generator(seed, 0, n_events), [], []
    for size in np.diff([*range(0, catalogs, 128), catalogs]):
        simulated = simulate_summaries(
            estimator.model, estimator.plan, estimator.summaries, (size, n_events), rng
        )
        for truth, features in zip(*simulated, strict=True):
            latent = estimator.given(features).draw_allowed(COVERAGE_DRAWS, rng)
            rows.append(_ranks(estimator.model, truth, latent, rng))
            tarp.append(tarp_rank(truth, latent, rng))
    return {
        "catalogs": catalogs,
        "parameters": calibration(by_name(rows)),
        "tarp": _tarp(np.array(tarp)),
    }


def _at_one_size(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Medians over catalogs; the shift is taken without its sign."""
    return {
        "catalogs": len(records),
        **{
            key: float(np.median([r[key] for r in records]))
            for key in ("efficiency", "classifier_accuracy")
        },
        "parameters": {
            name: {
                key: float(np.median(np.abs(column)))
                for key, column in by_name([r["agreement"][name] for r in records]).items()
            }
            for name in records[0]["agreement"]
        },
    }


def summarise_crosscheck(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The verdict, and each route's calibration, from the catalogs' records."""
    finished, failed = split_failures(records)
    ranks = {route: by_name([record["ranks"][route] for record in finished]) for route in ROUTES}
    by_size = {
        str(size): _at_one_size([record for record in finished if record["n_events"] == size])
        for size in sorted({record["n_events"] for record in finished})
    }
    widest = max(p["width_ratio"] for row in by_size.values() for p in row["parameters"].values())
    return {
        "verdict": verdict(ranks["exact"], ranks["neural"], widest),
        "catalogs": len(records),
        "failed": len(failed),
        "by_size": by_size,
        "calibration": {route: calibration(ranks[route]) for route in ROUTES},
        "tarp": {route: _tarp(np.array([r["tarp"][route] for r in finished])) for route in ROUTES},
        "failures": failed,
    }
