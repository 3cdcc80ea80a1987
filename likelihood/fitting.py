"""A whole fit: sample, judge the Monte Carlo error, and add the rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.runs import runs_without_events
from bhpop.likelihood.adaptation import Search
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.importance import Sampled, importance_sample
from bhpop.likelihood.nuts import nuts_sample
from bhpop.likelihood.proposal import Distribution
from bhpop.likelihood.target import CatalogTarget
from bhpop.populations.marginals import log_reference_rate, log_total_rate, marginals
from bhpop.runtime.compute import random_generator, serial_blas, warming_up
from bhpop.runtime.errors import (
    InputError,
    MonteCarloError,
    require_count,
    require_positive,
    unknown,
)

SAMPLERS = ("importance", "nuts")
VARIANCE_LIMIT, NOISY_SHARE_LIMIT = 1.0, 0.05


@dataclass(frozen=True)
class ExactFit:
    posterior: Posterior
    ess: float
    log_evidence: float | None
    log_evidence_error: float | None
    diagnostics: dict[str, Any]


def fit_exactly(
    likelihood: Likelihood,
    sampler: str = "importance",
    effective_draws: int = 2000,
    max_variance: float | None = None,
    seed: int | np.random.Generator = 0,
    proposal: Distribution | None = None,
    noise_allowed: bool = False,
) -> ExactFit:
    """Raises `FitError` rather than return draws that cannot be trusted.

    A `proposal` that is known to follow the posterior spares the search for one. With
    `noise_allowed`, Monte Carlo error is only measured, and the caller must report it.
    """
    if sampler not in SAMPLERS:
        raise unknown("sampler", sampler, SAMPLERS)
    require_count("the number of effective draws", effective_draws, 100, 200_000)
    if not likelihood.model.free_parameters:
        raise InputError(f"every parameter of {likelihood.model.name} is fixed: nothing to fit")
    rng = random_generator(seed)
    extras: dict[str, Any] = {}
    if max_variance is not None:
        require_positive("the variance cut", max_variance)
        if sampler == "nuts":
            raise InputError("NUTS cannot see the edge of a variance cut; use the default sampler")
    draw, population = likelihood.model.draw_prior(1), likelihood.full.population
    with (
        serial_blas(),
        warming_up(
            lambda: likelihood.full(draw),
            lambda: marginals(population, draw, 0.0),
            lambda: log_reference_rate(population, draw),
        ),
    ):
        if max_variance is not None:
            sampled, extras = _sample_with_cut(likelihood, effective_draws, max_variance, rng)
        elif sampler == "nuts":
            sampled = nuts_sample(likelihood, effective_draws, rng)
        else:
            sampled = _sample(likelihood, effective_draws, np.inf, rng, proposal)
    monte_carlo = judge_monte_carlo_error(likelihood, sampled, noise_allowed)
    return ExactFit(
        _posterior(likelihood, sampled, rng),
        sampled.ess,
        sampled.log_evidence,
        sampled.log_evidence_error,
        {
            "sampler": sampler,
            **sampled.diagnostics,
            **extras,
            "monte_carlo": monte_carlo,
            "shares_beyond_limits": likelihood.beyond_limits,
            "runs_without_events": runs_without_events(
                likelihood.injections.runs, likelihood.events
            ),
        },
    )


def _sample(
    likelihood: Likelihood,
    effective_draws: int,
    max_variance: float,
    rng: np.random.Generator,
    proposal: Distribution | None = None,
) -> Sampled:
    search = Search(CatalogTarget(likelihood), max_variance, rng, proposal)
    return importance_sample(search if proposal else search.temper(), effective_draws)


def _sample_with_cut(
    likelihood: Likelihood, effective_draws: int, max_variance: float, rng: np.random.Generator
) -> tuple[Sampled, dict[str, Any]]:
    """The cut posterior, and how it differs from a short run without the cut."""
    sampled = _sample(likelihood, effective_draws, max_variance, rng)
    uncut = _sample(likelihood, 500, np.inf, rng)
    removed = float(np.mean(uncut.evaluation.variance[uncut.rows] > max_variance))
    draws = likelihood.model.prior_map.values(uncut.scores[uncut.rows])
    before = Posterior({name: draws[name] for name in likelihood.model.free_parameters})
    report = {"limit": max_variance, "removed_share": removed, "without_cut": before.quantiles()}
    return sampled, {"variance_cut": report}


def judge_monte_carlo_error(
    likelihood: Likelihood, sampled: Sampled, noise_allowed: bool = False
) -> dict[str, Any]:
    evaluation, rows, names = sampled.evaluation, sampled.rows, likelihood.events.names
    variance = evaluation.variance[rows]
    injections = evaluation.effective_injections[rows]
    samples = np.median(evaluation.effective_samples[rows], axis=0)
    from_injections = len(names) ** 2 / injections
    noisy = variance > VARIANCE_LIMIT
    if noisy.mean() > NOISY_SHARE_LIMIT and not noise_allowed:
        share = np.mean(from_injections[noisy] / variance[noisy])
        raise MonteCarloError(
            f"the fit is dominated by Monte Carlo error: {noisy.mean():.0%} of the posterior has a "
            f"variance of ln L above {VARIANCE_LIMIT:g} ({share:.0%} of it from the injections; "
            f"{names[samples.argmin()]} has the fewest effective samples, {samples.min():.0f}); "
            "use more posterior samples, more injections, or --max-variance 1 to cut that region"
        )
    return {
        "median_variance": float(np.median(variance)),
        "median_variance_from_injections": float(np.median(from_injections)),
        "share_above_one": float(noisy.mean()),
        "median_effective_injections": float(np.median(injections)),
        "median_effective_samples": dict(zip(names, samples.round(1).tolist(), strict=True)),
    }


def _posterior(likelihood: Likelihood, sampled: Sampled, rng: np.random.Generator) -> Posterior:
    model, evaluation, rows = likelihood.model, sampled.evaluation, sampled.rows
    distinct, repeats = np.unique(rows, return_inverse=True)
    values = model.prior_map.values(sampled.scores[distinct])
    log_total = log_total_rate(likelihood.full.population, values)
    log_reference = log_reference_rate(likelihood.full.population, values)
    # Under a 1/R prior the expected number of detections is a Gamma(N, 1) draw.
    log_scale = np.log(rng.gamma(len(likelihood.events), size=len(rows)))
    log_scale -= evaluation.log_detections[rows]
    rates = {
        "rate": np.exp(log_scale + log_total[repeats]),
        "reference_rate": np.exp(log_scale + log_reference[repeats]),
    }
    stats = {
        "log_likelihood": evaluation.log_likelihood[rows],
        "log_likelihood_variance": evaluation.variance[rows],
        "effective_injections": evaluation.effective_injections[rows],
        "fewest_effective_samples": evaluation.effective_samples[rows].min(axis=1),
    }
    draws = {name: column[repeats] for name, column in model.reported(values).items()}
    return Posterior(draws | rates, stats, sampled.chains)
