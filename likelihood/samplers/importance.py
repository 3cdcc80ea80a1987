"""Importance sampling in two phases, the quickest way with few parameters.

Many draws are weighted by the surrogate. A subsample of them, picked by those weights, is then
weighted by the full likelihood over its chance of being picked. No chance is zero, so the result
is exact however poor the surrogate is; that only costs time.
"""

import numpy as np

from bhpop.catalogs.weights import (
    REPORTED,
    effective_size,
    quantile_error,
    relative_weights,
    systematic_counts,
    weighted_quantiles,
)
from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.evaluator import Evaluation
from bhpop.likelihood.proposals.adaptation import MOST_TERMS, AdaptiveSampler, Round, pooled
from bhpop.runtime.progress import progress_bar

# The standard error aimed at for every reported quantile, as a share of the 90% width, times
# the root of the effective draws asked for. A normal posterior has 0.64; flat tails have more.
QUANTILE_ERROR = 0.7
# With fewer effective draws than this, that error cannot be told from noise.
MIN_QUANTILE_DRAWS = 300
# Surrogate calls for each effective draw: at most, to make quantiles precise, and in any case.
CALLS_FOR_QUANTILES, MAX_SURROGATE_CALLS = 40, 200
MAX_REFITS = 2
UNIFORM_SHARE = 0.02
MAX_ATTEMPTS, MAX_WAVES = 4, 4
# With this share of the effective draws, the first attempt lacked draws, not a better surrogate.
NEAR_MISS = 0.7


def sample(request: Request) -> PosteriorDraws:
    """Draws, with the evidence. A surrogate that steers badly is enlarged, and tried again."""
    return finish(AdaptiveSampler(request).temper(), request.effective_draws)


def finish(search: AdaptiveSampler, wanted: int, refits: int = MAX_REFITS) -> PosteriorDraws:
    """From a proposal that follows the posterior. It may be refitted for sharper quantiles."""
    for attempt in range(1, MAX_ATTEMPTS + 1):
        search.refine(2 * wanted)
        draws = _exact_phase(search, _surrogate_phase(search, attempt * wanted, refits), wanted)
        if draws.ess >= wanted:
            break
        search.refuse_spike()
        if draws.ess > 20:
            search.typical = draws.latent[draws.rows]
        if draws.ess < NEAR_MISS * wanted or attempt > 1:
            search.target.grow()
        search.refresh()
    return draws


def _surrogate_phase(search: AdaptiveSampler, wanted: int, refits: int) -> list[Round]:
    """Draws from one fixed proposal, enough for `wanted` effective ones and precise quantiles."""
    rounds: list[Round] = []
    count, first = 5 * wanted, len(search.rounds)
    with progress_bar("Sampling", None, "draws") as bar:
        while True:
            rounds.append(search.draw_checked(count))
            bar.update(count)
            latent, log_ratio, log_likelihood = pooled(rounds)
            weights = relative_weights(log_ratio + log_likelihood)
            if not weights.any():
                return rounds
            columns = _columns(search, latent) if wanted >= MIN_QUANTILE_DRAWS else []
            error = max((quantile_error(column, weights) for column in columns), default=0)
            too_few = 2 * wanted / effective_size(weights)
            shortfall = max(too_few, wanted * (error / QUANTILE_ERROR) ** 2)
            limit = wanted * (MAX_SURROGATE_CALLS if too_few > 1 else CALLS_FOR_QUANTILES)
            if shortfall <= 1 or len(latent) >= limit:
                return rounds
            count = int(
                min(len(latent) * np.clip(1.1 * shortfall - 1, 0.2, 2), limit - len(latent))
            )
            if too_few > 6:
                search.refuse_spike()
            if shortfall > 3 and refits + (too_few > 3) > 0:
                # The draws that teach the proposal are dropped, since it would bias their weights.
                search.learn(len(search.rounds) - first + 3)
                # A richer mixture takes more effective draws to fit.
                count = min(len(rounds[0].latent) * (2 if too_few > 3 else 1), 10 * wanted)
                rounds, refits = [], refits - 1
            elif too_few * len(latent) > 2 * limit:
                raise search.lost()


def _exact_phase(search: AdaptiveSampler, rounds: list[Round], wanted: int) -> PosteriorDraws:
    target, rng, wave = search.target, search.rng, int(1.08 * wanted) + 8
    latent, log_ratio, log_surrogate = pooled(rounds)
    weights = relative_weights(log_ratio + log_surrogate) + 1e-300
    order = _balancing_order(_columns(search, latent), weights)
    chance = (1 - UNIFORM_SHARE) * weights / weights.sum() + UNIFORM_SHARE / len(weights)
    counts, picks = np.zeros(len(latent), int), 0
    done, evaluations = np.empty(0, int), []
    step = np.clip(MOST_TERMS // (len(target.places) + 1), 128, 1024)
    with progress_bar("Exact likelihood", wanted, "effective draws") as bar:
        for _ in range(MAX_WAVES):
            counts[order] += systematic_counts(wave * chance[order], rng)
            picks += wave
            fresh = np.setdiff1d(np.flatnonzero(counts), done)
            for part in np.array_split(fresh, len(fresh) // step + 1) if len(fresh) else []:
                evaluations.append(target.full(search.values(latent[part])))
                bar.update(min(len(part), wanted - bar.n))
            done = np.append(done, fresh)
            evaluations = [evaluation := Evaluation.joined(evaluations)]
            log_ratios = evaluation.cut(search.max_variance) + (log_ratio - np.log(chance))[done]
            exact = relative_weights(log_ratios) * counts[done]
            if not exact.any():
                return PosteriorDraws(target.model, latent[done], evaluation, np.empty(0, int), 0.0)
            expected = exact * (2 * picks / exact.sum())
            rank = np.argsort(np.argsort(order)[done])
            repeats = systematic_counts(expected[rank], rng)
            ess = effective_size(repeats.astype(float))
            if ess >= wanted or ess < wanted / 5:
                break
            wave = int(picks * max(1.05 * wanted / ess - 1, 0.05)) + 8
    ratios = relative_weights(log_ratios)
    mean = exact.sum() / picks
    variance = 1 / effective_size(weights) - 1 / len(weights)
    variance += counts[done] @ (ratios / mean - 1) ** 2 / picks**2
    log_evidence = log_ratios.max() + np.log(mean / len(latent)) - target.model.log_allowed_share
    return PosteriorDraws(
        target.model,
        latent[done],
        evaluation,
        rng.permutation(np.repeat(rank, repeats)),
        ess,
        log_evidence=float(log_evidence),
        log_evidence_error=float(np.sqrt(max(variance, 0))),
        proposal=search.proposal,
        diagnostics={"sampler": "importance", "cheap_calls": search.calls, "full_calls": len(done)},
    )


def _columns(search: AdaptiveSampler, latent: np.ndarray) -> list[np.ndarray]:
    values = search.values(latent)
    return list(np.column_stack([values[name] for name in search.target.model.free_parameters]).T)


def _balancing_order(columns: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Draws grouped by the tails that they lie in, the least certain parameter first.

    Picking at even steps along this order keeps the first phase's precision in the quantiles.
    """
    columns = sorted(columns, key=lambda column: quantile_error(column, weights))
    tails = [np.searchsorted(weighted_quantiles(c, weights, REPORTED[::2]), c) for c in columns]
    return np.lexsort([columns[-1], *tails])
