"""A whole fit of one catalog: the engine's draws, with their rates and diagnostics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.runs import runs_without_events
from bhpop.likelihood.compression.surrogate import CatalogTarget
from bhpop.likelihood.engine import PosteriorDraws, sample_posterior
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.proposals.warped import Distribution
from bhpop.populations.core.marginals import log_reference_rate, log_total_rate
from bhpop.runtime.compute import random_generator, warming_up
from bhpop.runtime.errors import require_count, require_positive

UNCUT_DRAWS = 500


@dataclass(frozen=True)
class ExactFit:
    """`posterior` has the engine's `draws` with their rates, in Gpc⁻³ yr⁻¹."""

    likelihood: Likelihood
    draws: PosteriorDraws
    posterior: Posterior
    diagnostics: dict[str, Any]


def fit_exactly(
    likelihood: Likelihood,
    effective_draws: int = 2000,
    seed: int | np.random.Generator = 0,
    sampler: str = "importance",
    max_variance: float | None = None,
    start: Distribution | None = None,
    noise_allowed: bool = False,
) -> ExactFit:
    """The arguments are those of `sample_posterior`."""
    require_count("the number of effective draws", effective_draws, 100, 200_000)
    if max_variance is not None:
        require_positive("the variance cut", max_variance)
    rng, target = random_generator(seed), CatalogTarget(full := likelihood.full)
    one, events = likelihood.model.draw_prior(1), likelihood.events
    with warming_up(
        lambda: full(one),
        lambda: log_total_rate(full.population, one),
        lambda: log_reference_rate(full.population, one),
    ):
        draws = sample_posterior(
            target,
            effective_draws,
            rng,
            sampler=sampler,
            start=start,
            max_variance=max_variance or np.inf,
            noise_allowed=noise_allowed,
        )
    likelihood.full = target.full
    diagnostics = {
        "sampler": sampler,
        **draws.diagnostics,
        "monte_carlo": _monte_carlo_error(draws, events.names),
        "shares_beyond_limits": likelihood.beyond_limits,
        "runs_without_events": runs_without_events(likelihood.injections.runs, events),
    }
    if max_variance is not None:
        uncut = sample_posterior(CatalogTarget(target.full), UNCUT_DRAWS, rng, noise_allowed=True)
        diagnostics["variance_cut"] = {
            "limit": max_variance,
            "removed_share": float(np.mean(uncut.evaluation.variance[uncut.rows] > max_variance)),
            "without_cut": uncut.posterior.quantiles(),
        }
    return ExactFit(likelihood, draws, _with_rates(likelihood, draws, rng), diagnostics)


def _monte_carlo_error(draws: PosteriorDraws, names: list[str]) -> dict[str, Any]:
    _, variance, samples, injections, *_ = (np.median(c[draws.rows], 0) for c in draws.evaluation)
    return {
        "median_variance": float(variance),
        "median_variance_from_injections": float(len(names) ** 2 / injections),
        "share_above_one": float(draws.noisy.mean()),
        "median_effective_injections": float(injections),
        "median_effective_samples": dict(zip(names, samples.round(1).tolist(), strict=True)),
    }


def _with_rates(
    likelihood: Likelihood, draws: PosteriorDraws, rng: np.random.Generator
) -> Posterior:
    population, evaluation, rows = likelihood.full.population, draws.evaluation, draws.rows
    distinct, repeats = np.unique(rows, return_inverse=True)
    values = draws.model.prior_map.values(draws.latent[distinct])
    # Under a 1/R prior the expected number of detections is a Gamma(N, 1) draw.
    log_scale = np.log(rng.gamma(len(likelihood.events), size=len(rows)))
    log_scale -= evaluation.log_detections[rows]
    rates = {
        "rate": np.exp(log_scale + log_total_rate(population, values)[repeats]),
        "reference_rate": np.exp(log_scale + log_reference_rate(population, values)[repeats]),
    }
    stats = {
        "log_likelihood": evaluation.log_likelihood[rows],
        "log_likelihood_variance": evaluation.variance[rows],
        "effective_injections": evaluation.effective_injections[rows],
        "fewest_effective_samples": evaluation.effective_samples[rows].min(axis=1),
    }
    return replace(posterior := draws.posterior, draws={**posterior.draws, **rates}, stats=stats)
