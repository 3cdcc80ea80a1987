"""A whole fit of one catalog: the engine's draws, with their rates and diagnostics."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.runs import runs_without_events
from bhpop.catalogs.weights import REPORTED
from bhpop.likelihood.compression.surrogate import CatalogTarget
from bhpop.likelihood.compression.thinning import catalog_target
from bhpop.likelihood.engine import (
    SPIKE_FACTOR,
    PosteriorDraws,
    blame,
    sample_posterior,
    variance_limit,
)
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.proposals.warped import Distribution
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.core.marginals import log_reference_rate, log_total_rate
from bhpop.runtime.compute import random_generator, warming_up
from bhpop.runtime.errors import FitError, SpikeError, require_count, require_positive

UNCUT_DRAWS = 500
# The LVK's cut is applied unasked only if it moves no quantile by this share of its 90% width.
HARMLESS_SHIFT = 0.08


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
    sampler: str = "auto",
    max_variance: float | None = None,
    start: Distribution | None = None,
    noise_allowed: bool = False,
) -> ExactFit:
    """The arguments are those of `sample_posterior`, but for the default of `max_variance`.

    That is the model's cut or, if it has none, the LVK's wherever that is needed and harmless.
    """
    require_count("the number of effective draws", effective_draws, 100, 200_000)
    if max_variance not in (None, np.inf):
        require_positive("the variance cut", max_variance)
    target = catalog_target(likelihood, rng := random_generator(seed))
    full, one, events = target.full, likelihood.model.draw_prior(1), likelihood.events
    usual, own, spikes = variance_limit(len(events)), likelihood.model.max_variance, False
    limit, loose = max_variance or (own and own * usual), SPIKE_FACTOR * usual
    sample = partial(sample_posterior, target, effective_draws, rng, sampler=sampler)
    with warming_up(
        lambda: full(one),
        lambda: log_total_rate(full.population, one),
        lambda: log_reference_rate(full.population, one),
    ):
        allowed = noise_allowed or limit is None
        try:
            draws = sample(start=start, max_variance=limit or np.inf, noise_allowed=allowed)
        except SpikeError:
            if limit is not None:
                raise
            draws = sample(start=start, max_variance=loose, noise_allowed=True)
            spikes = True
    cut: dict[str, Any] = {} if limit in (None, np.inf) else {"limit": limit}
    if limit is None and (draws.too_noisy or spikes) and not noise_allowed:
        cut = _effect_of_cut(draws, usual) | {"automatic": True}
        if not cut["largest_shift"] <= HARMLESS_SHIFT:
            raise blame(draws, target, cut["largest_shift"])
        draws = sample(start=draws.proposal, max_variance=usual)
    elif cut and cut["limit"] < loose and max_variance not in (None, own):
        # Spikes of noise can defeat even a looser cut, and that is no fault of this fit.
        with suppress(FitError):
            looser: dict[str, Any] = {"start": draws.proposal, "max_variance": loose}
            uncut = sample_posterior(
                CatalogTarget(target.full), UNCUT_DRAWS, rng, noise_allowed=True, **looser
            )
            cut = _effect_of_cut(uncut, cut["limit"])
    likelihood.full = target.full
    diagnostics = {
        "sampler": sampler,
        **draws.diagnostics,
        "terms_summed": int(target.full.samples.sizes.sum()),
        "monte_carlo": _monte_carlo_error(draws, events.names),
        "shares_beyond_limits": likelihood.beyond_limits,
        "runs_without_events": runs_without_events(likelihood.injections.runs, events),
    }
    diagnostics |= {"variance_cut": cut} if cut else {}
    return ExactFit(likelihood, draws, _with_rates(likelihood, draws, rng), diagnostics)


def largest_shift(before: Draws, after: Draws) -> float:
    """Of any column's 5%, 50% or 95% quantile, over its earlier 90% width."""
    pairs = (np.array([np.quantile(d[name], REPORTED) for d in (before, after)]) for name in before)
    return float(max(np.abs(new - old).max() / np.ptp(old) for old, new in pairs))


def _effect_of_cut(uncut: PosteriorDraws, limit: float) -> dict[str, Any]:
    """`largest_shift` is of any quantile, over its 90% width; 1 if the cut leaves nothing."""
    posterior, kept = uncut.posterior, uncut.evaluation.variance[uncut.rows] <= limit
    shift = (
        largest_shift(posterior.draws, select_draws(posterior.draws, kept)) if kept.any() else 1.0
    )
    return {
        "limit": limit,
        "removed_share": float(1 - kept.mean()),
        "largest_shift": shift,
        "without_cut": posterior.quantiles(),
    }


def _monte_carlo_error(draws: PosteriorDraws, names: list[str]) -> dict[str, Any]:
    some = draws.rows[:: len(draws.rows) // 500 + 1]
    variance, samples, injections = (np.median(c[some], 0) for c in draws.evaluation[1:4])
    return {
        "median_variance": float(variance),
        "median_variance_from_injections": float(len(names) ** 2 / injections),
        "share_above_one": float(draws.noisy.mean()),
        "median_effective_injections": float(injections),
        "median_effective_samples": dict(
            zip(names, samples.astype(float).round(1).tolist(), strict=True)
        ),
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
        "fewest_effective_samples": evaluation.effective_samples.min(axis=1)[rows],
    }
    return replace(posterior := draws.posterior, draws={**posterior.draws, **rates}, stats=stats)
