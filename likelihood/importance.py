"""The default sampler: importance sampling in two phases.

Many draws are weighted by the cheap likelihood. A subsample of them, picked by those weights, is
then weighted by the full likelihood over its chance of being picked. No chance is zero, so the
result is exact however poor the cheap likelihood is; that only costs time.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from bhpop.catalogs.weights import (
    REPORTED,
    effective_size,
    quantile_error,
    relative_weights,
    systematic_counts,
    weighted_quantiles,
)
from bhpop.likelihood.adaptation import Round, Search, cut, pooled
from bhpop.likelihood.exact import Evaluation
from bhpop.populations.model import Model
from bhpop.runtime.errors import FitError
from bhpop.runtime.progress import progress_bar

# The standard error aimed at for every reported quantile, as a share of the 90% width, times
# the root of the effective draws asked for. A normal posterior has 0.64; flat tails have more.
QUANTILE_ERROR = 0.7
MAX_CHEAP_PER_DRAW = 40
MAX_REFITS = 2
UNIFORM_SHARE = 0.02
MAX_ATTEMPTS, MAX_WAVES = 4, 4


@dataclass(frozen=True)
class Sampled:
    """Equally weighted draws, as `rows` of the distinct ones."""

    scores: np.ndarray
    evaluation: Evaluation
    rows: np.ndarray
    ess: float
    chains: int = 1
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)


def importance_sample(
    search: Search, effective_draws: int, quantile_target: float = QUANTILE_ERROR
) -> Sampled:
    best = 0.0
    for _ in range(MAX_ATTEMPTS):
        search.mend()
        rounds = _cheap_phase(search, effective_draws, quantile_target)
        sampled = _exact_phase(search, rounds, effective_draws, int(1.08 * effective_draws))
        if sampled.ess >= effective_draws:
            return sampled
        best = max(best, sampled.ess)
        if sampled.ess > 20:
            search.typical = sampled.scores[sampled.rows]
        search.target.grow()
        search.refresh()
    raise FitError(
        f"the fit did not converge: {best:.0f} effective draws of the {effective_draws} wanted; "
        "narrow the priors, fix some parameters, or use more samples and injections"
    )


def quick_sample(search: Search, picks: int, tolerance: float) -> Sampled:
    """The evidence to `tolerance` in its logarithm, if possible with about `picks` full calls."""
    sampled = _exact_phase(search, [search.draw(4 * picks)], picks // 3, picks)
    if sampled.log_evidence_error is not None and sampled.log_evidence_error <= tolerance:
        return sampled
    search.learn()
    return importance_sample(search, picks // 2, quantile_target=np.inf)


def _cheap_phase(search: Search, wanted: int, quantile_target: float) -> list[Round]:
    """Draws from one fixed proposal, enough for `wanted` effective ones and precise quantiles."""
    rounds: list[Round] = []
    count, refits, limit = 5 * wanted, 0, max(MAX_CHEAP_PER_DRAW * wanted, 20_000)
    with progress_bar("Sampling", None, "draws") as bar:
        while True:
            rounds.append(search.draw(count))
            bar.update(count)
            scores, log_ratio, log_likelihood = pooled(rounds)
            weights = relative_weights(log_ratio + log_likelihood)
            if not weights.any():
                return rounds
            error = max(
                quantile_error(column, weights) for column in search.values(scores).values()
            )
            shortfall = wanted * max(2 / effective_size(weights), (error / quantile_target) ** 2)
            if shortfall <= 1 or len(scores) >= limit:
                return rounds
            count = int(
                min(len(scores) * np.clip(1.1 * shortfall - 1, 0.2, 2), limit - len(scores))
            )
            if shortfall > 3 and refits < MAX_REFITS:
                # The draws that teach the proposal are dropped, since it would bias their weights.
                search.learn(len(rounds) + 3)
                rounds, refits, count = [], refits + 1, len(rounds[0].scores)


def _exact_phase(search: Search, rounds: list[Round], wanted: int, wave: int) -> Sampled:
    target, rng = search.target, search.rng
    scores, log_ratio, log_cheap = pooled(rounds)
    weights = relative_weights(log_ratio + log_cheap) + 1e-300
    values = search.values(scores)
    order = _balancing_order([values[name] for name in target.model.free_parameters], weights)
    chance = (1 - UNIFORM_SHARE) * weights / weights.sum() + UNIFORM_SHARE / len(weights)
    counts, picks = np.zeros(len(scores), int), 0
    done, evaluations = np.empty(0, int), []
    with progress_bar("Exact likelihood", wanted, "effective draws") as bar:
        for _ in range(MAX_WAVES):
            counts[order] += systematic_counts(wave * chance[order], rng)
            picks += wave
            fresh = np.setdiff1d(np.flatnonzero(counts), done)
            for part in np.array_split(fresh, len(fresh) // 1024 + 1) if len(fresh) else []:
                evaluations.append(target.full(search.values(scores[part])))
                bar.update(min(len(part), wanted - bar.n))
            done = np.append(done, fresh)
            evaluation = Evaluation(*map(np.concatenate, zip(*evaluations, strict=True)))
            log_ratios = cut(evaluation, search.max_variance) + (log_ratio - np.log(chance))[done]
            exact = relative_weights(log_ratios) * counts[done]
            if not exact.any():
                return Sampled(scores[done], evaluation, np.empty(0, int), 0.0)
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
    log_evidence = log_ratios.max() + np.log(mean / len(scores)) - _log_allowed_share(target.model)
    return Sampled(
        scores[done],
        evaluation,
        rng.permutation(np.repeat(rank, repeats)),
        ess,
        log_evidence=float(log_evidence),
        log_evidence_error=float(np.sqrt(max(variance, 0))),
        diagnostics={"cheap_calls": search.calls, "full_calls": len(done)},
    )


def _balancing_order(columns: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Draws grouped by the tails that they lie in, the least certain parameter first.

    Picking at even steps along this order keeps the first phase's precision in the quantiles.
    """
    columns = sorted(columns, key=lambda column: quantile_error(column, weights))
    tails = [np.searchsorted(weighted_quantiles(c, weights, REPORTED[::2]), c) for c in columns]
    return np.lexsort([columns[-1], *tails])


@lru_cache(8)
def _log_allowed_share(model: Model) -> float:
    """A constraint removes part of the prior; the rest must still integrate to one."""
    if model.constraint is None:
        return 0.0
    scores = np.random.default_rng(0).standard_normal((100_000, model.prior_map.dimensions))
    return float(np.log(model.allowed(model.prior_map.values(scores)).mean()))
