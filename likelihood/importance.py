"""The default sampler: importance sampling, screened by the cheap likelihood.

A draw goes on to the full likelihood with a chance that follows its cheap weight, and its full
weight is divided by that chance. No chance is zero, so the result is exact however poor the
cheap likelihood is; that only costs time.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bhpop.likelihood.adaptation import PILOT_DRAWS, Adaptation, adapt, cut
from bhpop.likelihood.exact import Evaluation, Likelihood
from bhpop.likelihood.mixture import Mixture, effective_size, log_unit_normal, relative_weights
from bhpop.runtime.errors import FitError
from bhpop.runtime.progress import progress_bar

MIN_CHANCE = 0.02
MAX_ATTEMPTS = 4
MAX_PROPOSALS_PER_DRAW = 100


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


@dataclass
class _Run:
    scores: list[np.ndarray] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    log_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    proposed: int = 0


def importance_sample(
    likelihood: Likelihood, effective_draws: int, max_variance: float, rng: np.random.Generator
) -> Sampled:
    adaptation = adapt(likelihood, max_variance, rng)
    values, full_calls = likelihood.model.prior_map.values, 0
    for attempt in range(MAX_ATTEMPTS):
        run, rows = _attempt(likelihood, adaptation, effective_draws, max_variance, rng, attempt)
        scores, weights = np.vstack(run.scores), relative_weights(run.log_weights)
        adaptation.calls += run.proposed
        full_calls += len(scores)
        if rows is not None:
            break
        # Learn from the exact weights, then start afresh so that no draw is chosen by its own.
        if effective_size(weights) > 10:
            tamed = np.minimum(weights, np.quantile(weights[weights > 0], 0.98))
            adaptation.proposal = Mixture.fit(scores, tamed, rng)
            adaptation.typical = scores[rng.choice(len(scores), 256, p=tamed / tamed.sum())]
        adaptation.subsets.grow()
        pilot = values(adaptation.typical[: 2 * PILOT_DRAWS])
        adaptation.cheap = adaptation.subsets.around(pilot, rng)
    else:
        raise FitError(
            f"the fit did not converge: {effective_size(weights):.0f} effective draws of the "
            f"{effective_draws} wanted; narrow the priors, use more samples and injections, or "
            "try --sampler nuts"
        )
    log_evidence = run.log_weights.max() + np.log(weights.sum() / run.proposed)
    return Sampled(
        scores,
        Evaluation(*map(np.concatenate, zip(*run.evaluations, strict=True))),
        rng.permutation(rows),
        effective_size(np.bincount(rows).astype(float)),
        log_evidence=float(log_evidence - _log_allowed_share(likelihood)),
        log_evidence_error=float(np.sqrt(max(1 / effective_size(weights) - 1 / run.proposed, 0))),
        diagnostics={"cheap_calls": adaptation.calls, "full_calls": full_calls},
    )


def _attempt(
    likelihood: Likelihood,
    adaptation: Adaptation,
    wanted: int,
    max_variance: float,
    rng: np.random.Generator,
    attempt: int,
) -> tuple[_Run, np.ndarray | None]:
    """Draw until there are `wanted` effective draws, or until starting afresh looks quicker."""
    values, run = likelihood.model.prior_map.values, _Run()
    count, log_level = 2048, None
    with progress_bar("Exact likelihood", wanted, "effective draws") as bar:
        while run.proposed < MAX_PROPOSALS_PER_DRAW * wanted:
            scores = adaptation.proposal.draw(count, rng)
            log_ratio = log_unit_normal(scores) - adaptation.proposal.log_density(scores)
            log_cheap = log_ratio + cut(adaptation.cheap(values(scores)), max_variance)
            log_level = _log_level(log_cheap) if log_level is None else log_level
            chance = np.exp(np.clip(log_cheap - log_level, np.log(MIN_CHANCE), 0))
            passed = rng.random(count) < chance
            evaluation = likelihood.full(values(scores[passed]))
            log_weights = cut(evaluation, max_variance) + (log_ratio - np.log(chance))[passed]
            run.scores.append(scores[passed])
            run.evaluations.append(evaluation)
            run.log_weights = np.append(run.log_weights, log_weights)
            run.proposed += count
            weights = relative_weights(run.log_weights)
            if not weights.any():
                break
            rows = _resample(weights, 2 * wanted, rng)
            effective = effective_size(np.bincount(rows).astype(float))
            bar.update(int(min(effective, wanted)) - bar.n)
            if effective >= wanted:
                return run, rows
            if effective < len(weights) * 0.25 / 2**attempt and effective < wanted / 2:
                break
            missing = 1.02 * wanted / effective - 1
            count = 128 * int(np.clip(missing * run.proposed / 128 + 1, 4, run.proposed / 64))
    return run, None


def _log_level(log_weights: np.ndarray) -> float:
    """The cheap weight above which a draw always goes on; 40% of the posterior lies above."""
    ordered = np.sort(log_weights)
    cumulative = np.cumsum(relative_weights(ordered))
    level = ordered[np.searchsorted(cumulative, 0.6 * cumulative[-1])]
    return float(max(min(level, ordered[-len(ordered) // 16]), -1e300))


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling, which adds the least noise."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + rng.random()) * (cumulative[-1] / count))


def _log_allowed_share(likelihood: Likelihood) -> float:
    """A constraint removes part of the prior; the rest must still integrate to one."""
    model = likelihood.model
    if model.constraint is None:
        return 0.0
    scores = np.random.default_rng(0).standard_normal((100_000, model.prior_map.dimensions))
    return float(np.log(model.allowed(model.prior_map.values(scores)).mean()))
